"""What a command tells its caller."""

from collections.abc import Mapping
from dataclasses import dataclass
from enum import StrEnum
from pathlib import Path

from curate.findings import Finding, failure


class Action(StrEnum):
    """What a run does with a case's consensus."""

    ADDED = "added"
    CHANGED = "changed"
    RENAMED = "renamed"
    STALE = "stale"
    RESTORED = "restored"
    WITHDRAWN = "withdrawn"


@dataclass(frozen=True)
class Change:
    """What became of one case's consensus, or would in a dry run, and why."""

    case: str
    action: Action
    reason: str


@dataclass(frozen=True)
class Outcome:
    """What a command did."""

    output: Path
    """The file or folder that was written."""
    cases: int
    computed: int = 0
    """The number of cases that were worked on. The others were up to date, or failed."""
    failed: tuple[Finding, ...] = ()
    """Each case, or rater, that could not be used, with the cause."""
    notes: tuple[str, ...] = ()
    """Sentences on what was decided and found."""
    unmatched: tuple[Path, ...] = ()
    """The files that ingest had no use for."""
    changes: tuple[Change, ...] = ()
    """The cases whose consensus is not as it was before the run."""
    dry_run: bool = False
    """Whether all of this is only what would happen."""

    @property
    def succeeded(self) -> int:
        """The number of cases that did not fail."""
        return self.cases - len({found.case for found in self.failed if found.case is not None})


def failures(messages: Mapping[str, str]) -> tuple[Finding, ...]:
    """Return a finding for each failed case, from the causes by case."""
    return tuple(failure(case, message) for case, message in sorted(messages.items()))
