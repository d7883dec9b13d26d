"""What a command tells its caller."""

from collections.abc import Mapping
from dataclasses import dataclass
from pathlib import Path

from curate.findings import Finding, failure


@dataclass(frozen=True)
class Outcome:
    output: Path
    """The file or folder that was written."""
    cases: int
    computed: int = 0
    """The cases that were worked on; the others were up to date, or failed."""
    failed: tuple[Finding, ...] = ()
    """Each case, or rater, that could not be used, with the cause."""
    notes: tuple[str, ...] = ()
    """Sentences on what was decided and found."""
    unmatched: tuple[Path, ...] = ()
    """The files that ingest had no use for."""

    @property
    def succeeded(self) -> int:
        return self.cases - len({found.case for found in self.failed if found.case is not None})


def failures(messages: Mapping[str, str]) -> tuple[Finding, ...]:
    return tuple(failure(case, message) for case, message in sorted(messages.items()))
