"""What is known of a mask file before it is opened."""

from collections.abc import Mapping
from dataclasses import dataclass, field
from typing import Any

from curate.formats import Source
from curate.model import Role


@dataclass(frozen=True, slots=True)
class Entry:
    case: str
    rater: str
    mask: Source
    image: Source | None = None
    role: Role = Role.RATER
    read: str = "1"
    structure: str = ""
    """Empty if the file's content must say."""
    segments: tuple[str, ...] = ()
    """The label values or names that make the structure, if not all of the file does."""
    slices: tuple[int, ...] = ()
    """The numbers in the names of a stack's files."""
    problem: str = ""
    line: str = ""
    """The row of the table that lists it."""
    extra: Mapping[str, Any] = field(default_factory=dict)


def identity(source: Source) -> tuple[object, ...]:
    """A key under which equal sources meet."""
    return source.format, source.files[0], len(source.files), source.files[-1], repr(sorted(source.options.items()))
