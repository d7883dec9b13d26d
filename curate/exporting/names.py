"""File names for cases, raters and structures, whatever users called them."""

import hashlib
import re
from collections import Counter
from collections.abc import Iterable

from curate.text import composed

_RESERVED = re.compile(r"con|prn|aux|nul|com\d|lpt\d", re.IGNORECASE)
"""Windows takes these names for devices."""

_MAX_CHARACTERS = 50
"""A file name has 255 bytes, a character may take four, and formats add a suffix."""


def file_names(names: Iterable[str]) -> dict[str, str]:
    """Return a harmless path component for each name. They differ even where letter case is ignored."""
    harmless = {name: _harmless(name) for name in set(names)}
    counts = Counter(text.casefold() for text in harmless.values())
    result = {}
    for name, text in harmless.items():
        is_distinct = counts[text.casefold()] == 1 and len(name) <= _MAX_CHARACTERS
        result[name] = text if is_distinct else f"{text}-{_short_hash(name)}"
    return result


def _harmless(name: str) -> str:
    text = re.sub(r"[^\w+-]|^-", "_", composed(name)[:_MAX_CHARACTERS])
    return f"_{text}" if not text or _RESERVED.fullmatch(text) else text


def _short_hash(name: str) -> str:
    return hashlib.sha256(name.encode(errors="backslashreplace")).hexdigest()[:8]
