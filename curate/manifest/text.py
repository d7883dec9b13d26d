"""Users' text: reading it, comparing it, and listing it in messages."""

from __future__ import annotations

import re
import unicodedata
from collections.abc import Iterable
from functools import lru_cache
from pathlib import Path

from curate.errors import InputError

MAX_TEXT_BYTES = 500 * 2**20


def read_text(path: Path, remedy: str) -> str:
    try:
        if path.stat().st_size > MAX_TEXT_BYTES:
            raise InputError(f"{path}: it is over the limit of {MAX_TEXT_BYTES >> 20} MB. Is it the right file?")
        text = path.read_text(encoding="utf-8-sig")
    except UnicodeDecodeError as error:
        raise InputError(f"{path}: it is not UTF-8 text (see byte {error.start}). {remedy}") from error
    except OSError as error:
        raise InputError(f"{path}: it cannot be opened ({error.strerror}). Check the path.") from error
    if "\0" in text:
        raise InputError(f"{path}: it is not UTF-8 text (it holds zero bytes). {remedy}")
    return text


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


def listed(items: Iterable[object], limit: int = 5) -> str:
    texts = sorted({str(item) for item in items}, key=natural)
    return ", ".join(texts[:limit]) + (f" and {len(texts) - limit:,} more" if len(texts) > limit else "")


def counted(count: int, noun: str) -> str:
    return f"{count:,} {noun}{'' if count == 1 else 's'}"
