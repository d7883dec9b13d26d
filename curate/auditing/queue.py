"""The review queue: structures that few drew, conflicts, faulty masks, and the rest; least agreement first in each."""

import math
from collections import defaultdict
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Any

from curate.findings import KINDS, Finding, Names
from curate.text import counted

MINORITY, CONFLICT, FAULTY, SOUND = range(4)
TIERS = {"minority": MINORITY, "conflict": CONFLICT, "skipped_slices": SOUND}
"""The tier into which a kind of finding puts its case. Any other kind makes it `FAULTY`."""


@dataclass(frozen=True)
class QueueEntry:
    """One structure of one case, with what decides its place in the queue."""

    agreement: Mapping[str, Any]
    """Its row from `audit_case`."""
    findings: Sequence[Finding]
    """Its findings, the most urgent first."""

    @property
    def case(self) -> str:
        return str(self.agreement["case"])

    @property
    def structure(self) -> str:
        return str(self.agreement["structure"])

    @property
    def urgency(self) -> tuple[int, float, str, str]:
        """The key by which the queue is sorted."""
        tier = min((TIERS.get(finding.kind, FAULTY) for finding in self.findings), default=SOUND)
        return tier, self.agreement.get("dice", math.inf), self.case, self.structure

    def describe(self, names: Names) -> str:
        """Return the reason for the entry's place, with raters spelled as `names` says."""
        row = self.agreement
        if self.findings:
            text = self.findings[0].describe(names)
            # A copy or a conflict is a finding for each of its raters, with one message.
            more = len({finding.message for finding in self.findings}) - 1
            return f"{text} The case has {counted(more, 'more finding')}." if more else text
        if "dice" not in row and row["raters"] == 1:
            return "There is only one mask."
        if "dice" not in row:
            return "The raters marked nothing that can be compared."
        text = f"The raters dispute {row['disputed']:.0%} of what was marked."
        if row.get("furthest"):
            dice, rater = row["furthest"]
            text += f" Furthest from the others is {names.raters(rater)}, with a Dice of {dice:.2f}."
        return text


def review_queue(cases: Sequence[Mapping[str, Any]], findings: Sequence[Finding]) -> list[QueueEntry]:
    """Return an entry for each row of `cases`, the first to be reviewed first."""
    found = defaultdict(list)
    for finding in sorted(findings, key=lambda finding: list(KINDS).index(finding.kind)):
        found[finding.case, finding.structure].append(finding)
    entries = [QueueEntry(row, found[row["case"], row["structure"]]) for row in cases]
    return sorted(entries, key=lambda entry: entry.urgency)
