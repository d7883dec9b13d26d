"""How sentences name raters: always as `rater 'NAME'`, so that pseudonyms can take their place."""

from __future__ import annotations

import re
from collections.abc import Mapping, Sequence


def named(*raters: str) -> str:
    return listed([f"rater '{rater}'" for rater in raters])


def renamed(text: str, names: Mapping[str, str]) -> str:
    """The text with the given raters' names replaced."""
    known = "|".join(map(re.escape, sorted(names, key=len, reverse=True)))
    return re.sub(f"(?<=[Rr]ater ')({known})(?=')", lambda match: names[match[0]], text) if names else text


def listed(items: Sequence[str]) -> str:
    return " and ".join(filter(None, [", ".join(items[:-1]), *items[-1:]]))


def counted(number: int, noun: str) -> str:
    return f"{number:,} {noun}{'s' * (number != 1)}"


def sentence(text: str) -> str:
    return text[:1].upper() + text[1:]
