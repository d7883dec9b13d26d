"""The review queue: conflicts first, then cases with a faulty mask, then the rest; least agreement first in each."""

from collections import defaultdict
from collections.abc import Sequence
from typing import Any

from curate.findings import KINDS, Finding
from curate.text import counted, named

TIERS = {"conflict": 0, "skipped_slices": 2}
FAULTY, SOUND = 1, 2


def queue(cases: Sequence[dict[str, Any]], findings: Sequence[Finding]) -> list[dict[str, Any]]:
    """The rows of `cases` in order, with their rank, reason and number of findings."""
    found = defaultdict(list)
    for finding in sorted(findings, key=lambda finding: list(KINDS).index(finding.kind)):
        found[finding.case, finding.structure].append(finding)

    def urgency(row: dict[str, Any]) -> tuple[Any, ...]:
        tier = min((TIERS.get(one.kind, FAULTY) for one in found[row["case"], row["structure"]]), default=SOUND)
        return tier, row.get("dice", 2), row["case"], row["structure"]

    ranked = [(row, found[row["case"], row["structure"]]) for row in sorted(cases, key=urgency)]
    return [
        row | {"rank": rank, "reason": _reason(row, own), "findings": len(own)}
        for rank, (row, own) in enumerate(ranked, 1)
    ]


def _reason(row: dict[str, Any], findings: Sequence[Finding]) -> str:
    if findings:
        more = len({finding.message for finding in findings}) - 1
        return findings[0].message + f" The case has {counted(more, 'more finding')}." * bool(more)
    if "dice" not in row:
        return "There is only one mask." if row["raters"] == 1 else "The raters marked nothing that can be compared."
    text = f"The raters dispute {row['disputed']:.0%} of what was marked."
    if furthest := row.get("furthest"):
        text += f" Furthest from the others is {named(furthest[1])}, with a Dice of {furthest[0]:.2f}."
    return text
