"""What the checks can have against a reading."""

from collections.abc import Mapping
from dataclasses import dataclass, field
from enum import Enum, auto
from typing import Any


class Severity(Enum):
    """How sure an objection is, which decides what follows from it."""

    EXCLUDES = auto()
    """Its rater is surely no rater, and is left out."""
    STOPS = auto()
    """The result would be wrong, so ingest asks, whoever wrote the patterns."""
    WARNS = auto()
    """It is enough to ask about a guess. Of the user's own patterns it is only reported."""
    DOUBTS = auto()
    """It is enough to ask about a guess, and means nothing where the user has spoken."""
    REPORTS = auto()
    """The reading is right, and the user should know."""


@dataclass(frozen=True)
class Objection:
    """One way in which a reading does not fit the files."""

    severity: Severity
    text: str
    """What was seen, as a sentence without its capital and full stop."""
    rater: str | None = None
    remedy: Mapping[str, Any] = field(default_factory=dict)
    """The config settings that answer it in the likeliest way."""
    otherwise: str = ""
    """A sentence on how to give the other answer."""
