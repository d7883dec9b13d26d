"""From the records of single cases to the audit's tables. The order of the records changes nothing."""

import math
from array import array
from collections import Counter, defaultdict
from collections.abc import Iterable, Iterator, Mapping, Sequence
from dataclasses import asdict, dataclass, replace
from typing import Any, NamedTuple

import numpy as np
import pandas as pd

from curate.auditing.case import MOST_RATERS_FOR_PAIR_DISTANCES, CaseRecord
from curate.auditing.queue import QueueEntry, review_queue
from curate.auditing.ranking import Difference, Standing
from curate.auditing.raters import NO_THIRD_RATER, RaterVerdict, explain_intervals, rater_row, size_bias, standings_of
from curate.auditing.tables import NUMBER, TABLES, TEXT, Row, table
from curate.findings import KINDS, Finding, Names
from curate.grid import Array
from curate.metrics.statistics import Estimate, icc_of, mean_of, volume_sums

BATCH = 20_000
"""Ratings are turned into columns this many at a time, because as dictionaries they take ten times the memory."""
RATING_TYPES = {
    **{name: column.dtype for name, column in TABLES["ratings"].items()},
    **dict.fromkeys(("first", "misplaced", "excess", "independent"), NUMBER),
}


@dataclass(frozen=True, eq=False)
class Audit(Mapping[str, pd.DataFrame]):
    """The audit's tables by name, and the values from which the sentences in them were written."""

    tables: Mapping[str, pd.DataFrame]
    findings: Sequence[Finding]
    """One for each row of the table `findings`, in its order."""
    queue: Sequence[QueueEntry]
    """One for each row of the table `cases`."""
    verdicts: Sequence[RaterVerdict]
    """One for each row of the table `raters`."""

    def worded(self, names: Names) -> dict[str, pd.DataFrame]:
        """Return the tables with every sentence that names a rater or a structure spelled as `names` says."""
        sentences: dict[tuple[str, str], Sequence[Finding | QueueEntry | RaterVerdict]] = {
            ("findings", "message"): self.findings,
            ("cases", "reason"): self.queue,
            ("raters", "verdict"): self.verdicts,
        }
        tables = dict(self.tables)
        for (name, column), sources in sentences.items():
            texts = pd.array([source.describe(names) for source in sources], TEXT)
            tables[name] = tables[name].assign(**{column: texts})
        return tables

    def __getitem__(self, name: str) -> pd.DataFrame:
        return self.tables[name]

    def __iter__(self) -> Iterator[str]:
        return iter(self.tables)

    def __len__(self) -> int:
        return len(self.tables)


def audit_cohort(records: Iterable[CaseRecord], failures: Sequence[Finding] = (), seed: int = 0) -> Audit:
    """Make the tables that `curate.auditing.tables` lists from the records of `audit_case`, which are read once."""
    ratings, pairs, cases, findings = _gather(records)
    first_reads = dict(list(ratings[ratings["first"] == 1].groupby("structure")))
    cases_by_structure = defaultdict(list)
    for row in cases:
        cases_by_structure[row["structure"]].append(row)

    rater_rows, verdicts, pair_rows, agreement_rows = [], [], [], []
    for structure, own_cases in sorted(cases_by_structure.items()):
        own_ratings = first_reads.get(structure, ratings[:0])
        unit = _commonest(row["unit"] for row in own_cases)
        standings = standings_of(own_ratings, seed)
        for rater, rated in own_ratings.groupby("rater"):
            rater_rows.append(rater_row(rated, standings.get(rater), unit, seed))
            verdicts.append(RaterVerdict(standings.get(rater), has_colleagues=bool(rated.others.any())))
            if bias := size_bias(rated, seed):
                findings.append(bias)
        for (rater, other), scores in sorted(pairs.pop(structure, {}).items()):
            row = Row(structure=structure, rater=rater, other_rater=other, unit=unit)
            pair_rows.append(_pair_row(row, np.reshape(scores, (-1, 4)), standings.get(rater), seed))
        row = Row(structure=structure, cases=len(own_cases), raters=own_ratings.rater.nunique())
        agreement_rows.append(_agreement_row(row, own_cases, seed))

    queue = review_queue(cases, findings)
    case_rows = [
        {**entry.agreement, "rank": rank, "findings": len(entry.findings)} for rank, entry in enumerate(queue, 1)
    ]
    counts = Counter((finding.structure, finding.rater) for finding in findings)
    findings = sorted([*findings, *(replace(failure, kind="failed") for failure in failures)], key=_finding_order)
    tables = {
        "ratings": table("ratings", ratings),
        "raters": table("raters", [row | {"findings": counts[row["structure"], row["rater"]]} for row in rater_rows]),
        "pairs": table("pairs", pair_rows),
        "cases": table("cases", case_rows),
        "findings": table("findings", [asdict(finding) for finding in findings]),
        "agreement": table("agreement", agreement_rows),
    }
    audit = Audit(tables, findings, queue, verdicts)
    return replace(audit, tables=audit.worded(Names()))


class _Gathered(NamedTuple):
    ratings: pd.DataFrame
    pairs: dict[str, dict[tuple[str, str], array[float]]]
    """By structure and pair of raters, four numbers a case: whether its unit is mm, the Dice and the two distances."""
    cases: list[dict[str, Any]]
    findings: list[Finding]


def _gather(records: Iterable[CaseRecord]) -> _Gathered:
    def columns(rows: list[dict[str, Any]]) -> pd.DataFrame:
        return pd.DataFrame(rows, columns=list(RATING_TYPES)).astype(RATING_TYPES)

    frames, rows, cases, findings = [], [], [], []
    pairs: dict[str, dict[tuple[str, str], array[float]]] = defaultdict(lambda: defaultdict(lambda: array("d")))
    for record in records:
        rows += record["ratings"]
        cases += record["cases"]
        findings += [Finding(**finding) for finding in record["findings"]]
        for structure, rater, other, unit, *scores in record["pairs"]:
            pairs[structure][rater, other].extend([unit == "mm", *(math.nan if v is None else v for v in scores)])
        if len(rows) >= BATCH:
            frames.append(columns(rows))
            rows = []
    if rows or not frames:
        frames.append(columns(rows))
    ratings = pd.concat(frames, ignore_index=True).sort_values(["case", "structure", "rater", "read"])
    return _Gathered(ratings, pairs, sorted(cases, key=lambda row: row["case"]), findings)


def _pair_row(row: Row, scores: Array, standing: Standing | None, seed: int) -> dict[str, Any]:
    """Complete a row of the table `pairs`, from the two raters' scores and the first one's standing."""
    in_mm, dice, *distances = scores.T
    row["cases"] = len(dice)
    row |= mean_of(dice, seed).columns("dice", 0, 1)
    needs = f"it takes two drawn masks in {row['unit']}, in a case of up to {MOST_RATERS_FOR_PAIR_DISTANCES} raters"
    for name, values in zip(("hausdorff_95", "mean_surface_distance"), distances):
        kept = values[(in_mm == (row["unit"] == "mm")) & ~np.isnan(values)]
        row[name] = math.fsum(kept) / len(kept) if len(kept) else None
        row.explain(needs, name)
    difference = standing.differences.get(row["other_rater"], Difference()) if standing else Difference()
    row |= difference.estimate.columns("difference", -1, 1)
    row["separable"] = difference.separable
    row.explain("neither marked anything", "dice")
    row.explain(NO_THIRD_RATER, "difference")
    explain_intervals(row)
    return row.done()


def _agreement_row(row: Row, cases: Sequence[Mapping[str, Any]], seed: int) -> dict[str, Any]:
    """Complete a row of the table `agreement`, from the structure's rows of `cases`."""
    for name, least in ("dice", 0), ("alpha", -1):
        row |= mean_of([case.get(name, math.nan) for case in cases], seed).columns(name, least, 1)
    row.explain("no case has two independent masks and something marked", "dice", "alpha")
    # A mix of areas and volumes, or of pixels and millimetres, would pass for differences between cases.
    scale = _commonest((case["unit"], case["flat"]) for case in cases)
    volumes = [case["volumes"] for case in cases if (case["unit"], case["flat"]) == scale and len(case["volumes"]) > 1]
    icc = icc_of(volume_sums(volumes), seed) if len(volumes) > 1 else Estimate()
    row |= icc.columns("icc", -1, 1)
    if not row["raters"]:
        row.explain("pooled votes do not give each rater's volume", "icc")
    row.explain("it takes two cases that two raters annotated in full, and volumes that differ", "icc")
    explain_intervals(row)
    return row.done()


def _commonest(values: Iterable[Any]) -> Any:
    """Return the most frequent value; of several, the first in sorted order."""
    return Counter(sorted(values)).most_common(1)[0][0]


def _finding_order(finding: Finding) -> tuple[int, str, str, str, str]:
    urgency = list(KINDS).index(finding.kind)
    return urgency, finding.case or "", finding.structure or "", finding.rater or "", finding.message
