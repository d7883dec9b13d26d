"""Users' text: comparing it, and listing it in messages."""

import re
import unicodedata
from collections.abc import Iterable, Sequence
from functools import lru_cache


def composed(text: str) -> str:
    """macOS stores é as two characters, and keyboards type it as one."""
    return unicodedata.normalize("NFC", text)


@lru_cache(maxsize=2**14)
def plain(name: str) -> str:
    """What is left of a name without its letter case and its choice of separators."""
    return re.sub(r"[\s_-]+", " ", composed(name).casefold()).strip()


def compact(name: str) -> str:
    """`Spinal Cord` is `SpinalCord`, but `rib 1 2` is not `rib 12`."""
    return re.sub(r"(?<!\d) | (?!\d)", "", plain(name))


def natural(text: str) -> list[tuple[int, str]]:
    """A sort key that puts 2 before 10."""
    return [(int(part), "") if part.isdecimal() else (-1, part) for part in re.split(r"(\d{1,100})", text)]


def without_numbers(text: str) -> str:
    """Return the text with a # for each number, which is the same for all names of a numbered series."""
    return re.sub(r"\d+", "#", text)


def listed(items: Iterable[object], limit: int = 5) -> str:
    texts = sorted({str(item) for item in items}, key=lambda text: (natural(text), text))
    return ", ".join(texts[:limit]) + (f" and {len(texts) - limit:,} more" if len(texts) > limit else "")


def counted(count: int, noun: str) -> str:
    return f"{count:,} {noun}{'' if count == 1 else 's'}"


def joined(items: Sequence[str]) -> str:
    """All the items in their order, as in "a, b and c"."""
    return " and ".join(filter(None, [", ".join(items[:-1]), *items[-1:]]))


def named(*raters: str) -> str:
    """The raters as sentences name them, as in "rater 'a' and rater 'b'"."""
    return joined([f"rater '{rater}'" for rater in raters])


def sentence(text: str) -> str:
    return text[:1].upper() + text[1:]
