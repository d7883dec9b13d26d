"""What a command tells its caller."""

from collections.abc import Mapping
from dataclasses import dataclass
from pathlib import Path

from curate.findings import Finding, failure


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

    @property
    def succeeded(self) -> int:
        """The number of cases that did not fail."""
        return self.cases - len({found.case for found in self.failed if found.case is not None})


def failures(messages: Mapping[str, str]) -> tuple[Finding, ...]:
    """Return a finding for each failed case, from the causes by case."""
    return tuple(failure(case, message) for case, message in sorted(messages.items()))
