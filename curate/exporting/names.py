"""File names for cases, raters and structures, whatever users called them."""

import hashlib
import re
import unicodedata
from collections import Counter
from collections.abc import Iterable

_RESERVED = re.compile(r"con|prn|aux|nul|com\d|lpt\d", re.IGNORECASE)
_LONGEST = 50
"""Characters, which may take four bytes each, and formats may repeat a name."""


def file_names(names: Iterable[str]) -> dict[str, str]:
    """A name for each that is one harmless path component, and distinct even where letter case is ignored."""
    plain = {name: _plain(name) for name in set(names)}
    uses = Counter(text.casefold() for text in plain.values())
    return {
        name: text if uses[text.casefold()] == 1 and len(name) <= _LONGEST else f"{text}-{_tag(name)}"
        for name, text in plain.items()
    }


def _plain(name: str) -> str:
    text = re.sub(r"[^\w+-]|^-", "_", unicodedata.normalize("NFC", name)[:_LONGEST])
    return f"_{text}" if not text or _RESERVED.fullmatch(text) else text


def _tag(name: str) -> str:
    return hashlib.sha256(name.encode(errors="backslashreplace")).hexdigest()[:8]
