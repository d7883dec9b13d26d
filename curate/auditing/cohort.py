"""From the records of single cases to the audit's tables. The order of the records changes nothing."""

import math
from array import array
from collections import Counter, defaultdict
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import asdict
from typing import Any

import numpy as np
import pandas as pd

from curate.auditing.queue import queue
from curate.auditing.ranking import Standing
from curate.auditing.raters import NO_THIRD_RATER, explain_intervals, habits, rater_row, standings_of
from curate.auditing.ratings import PAIRED_SURFACES
from curate.auditing.tables import NUMBER, TABLES, Row, table
from curate.findings import KINDS, Finding
from curate.grid import Array
from curate.metrics.statistics import Estimate, icc_of, mean_of, volume_sums

BATCH = 20_000
"""Ratings are turned into columns this many at a time; as dictionaries they take ten times the memory."""
RATING_TYPES = {
    **{name: column.dtype for name, column in TABLES["ratings"].items()},
    **dict.fromkeys(("first", "misplaced", "excess", "independent"), NUMBER),
}


def audit_cohort(
    records: Iterable[Mapping[str, Any]], failures: Sequence[Finding] = (), seed: int = 0
) -> dict[str, pd.DataFrame]:
    """The tables that `curate.auditing.tables` lists, from the records of `audit_case`, read once."""
    ratings, pairs, cases, findings = _gathered(records)
    first_reads = dict(list(ratings[ratings["first"] == 1].groupby("structure")))
    by_structure = defaultdict(list)
    for row in cases:
        by_structure[row["structure"]].append(row)

    rater_rows, pair_rows, agreement_rows = [], [], []
    for structure, own_cases in sorted(by_structure.items()):
        own = first_reads.get(structure, ratings[:0])
        unit, standings = _commonest(row["unit"] for row in own_cases), standings_of(own, seed)
        for rater, rated in own.groupby("rater"):
            rater_rows.append(rater_row(rated, standings.get(rater), unit, seed))
            findings += habits(rated, seed)
        for (rater, other), values in sorted(pairs.pop(structure, {}).items()):
            row = Row(structure=structure, rater=rater, other_rater=other, unit=unit)
            pair_rows.append(_pair_row(row, np.reshape(values, (-1, 4)), standings, seed))
        agreement_rows.append(_agreement_row(Row(structure=structure, raters=own.rater.nunique()), own_cases, seed))

    named = Counter((finding.structure, finding.rater) for finding in findings)
    return {
        "ratings": table("ratings", ratings),
        "raters": table("raters", [row | {"findings": named[row["structure"], row["rater"]]} for row in rater_rows]),
        "pairs": table("pairs", pair_rows),
        "cases": table("cases", queue(cases, findings)),
        "findings": table("findings", _finding_rows(findings, failures)),
        "agreement": table("agreement", agreement_rows),
    }


def _gathered(records: Iterable[Mapping[str, Any]]) -> tuple[pd.DataFrame, dict[str, Any], list[Any], list[Finding]]:
    def columns(rows: list[Any]) -> pd.DataFrame:
        return pd.DataFrame(rows, columns=list(RATING_TYPES)).astype(RATING_TYPES)

    frames, rows, cases, findings = [], [], [], []
    pairs: dict[str, Any] = defaultdict(lambda: defaultdict(lambda: array("d")))
    for record in records:
        rows += record["ratings"]
        cases += record["cases"]
        findings += [Finding(**finding) for finding in record["findings"]]
        for structure, rater, other, unit, *values in record["pairs"]:
            pairs[structure][rater, other].extend([unit == "mm", *(math.nan if v is None else v for v in values)])
        if len(rows) >= BATCH:
            frames.append(columns(rows))
            rows = []
    frames += [columns(rows)] if rows or not frames else []
    ratings = pd.concat(frames, ignore_index=True).sort_values(["case", "structure", "rater", "read"])
    return ratings, pairs, sorted(cases, key=lambda row: row["case"]), findings


def _pair_row(row: Row, values: Array, standings: Mapping[str, Standing], seed: int) -> dict[str, Any]:
    in_mm, dice, *distances = values.T
    row |= {"cases": len(dice)} | mean_of(dice, seed).columns("dice", 0, 1)
    for name, own in zip(("hausdorff_95", "mean_surface_distance"), distances):
        kept = own[(in_mm == (row["unit"] == "mm")) & ~np.isnan(own)]
        row[name] = math.fsum(kept) / len(kept) if len(kept) else None
        row.explain(f"it takes two drawn masks in {row['unit']}, in a case of up to {PAIRED_SURFACES} raters", name)
    differences = standings[row["rater"]].differences if row["rater"] in standings else {}
    difference, separable = differences.get(row["other_rater"], (Estimate(), False))
    row |= difference.columns("difference", -1, 1) | {"separable": separable}
    row.explain("neither marked anything", "dice")
    row.explain(NO_THIRD_RATER, "difference")
    explain_intervals(row)
    return row.done()


def _agreement_row(row: Row, cases: Sequence[Mapping[str, Any]], seed: int) -> dict[str, Any]:
    row["cases"] = len(cases)
    for name, least in ("dice", 0), ("alpha", -1):
        row |= mean_of([case.get(name, math.nan) for case in cases], seed).columns(name, least, 1)
    row.explain("no case has two independent masks and something marked", "dice", "alpha")
    # Areas and volumes, or pixels and millimetres, would pass for differences between cases.
    scale = _commonest((case["unit"], case["flat"]) for case in cases)
    volumes = [case["volumes"] for case in cases if (case["unit"], case["flat"]) == scale and len(case["volumes"]) > 1]
    row |= (icc_of(volume_sums(volumes), seed) if len(volumes) > 1 else Estimate()).columns("icc", -1, 1)
    if not row["raters"]:
        row.explain("pooled votes do not give each rater's volume", "icc")
    row.explain("it takes two cases that two raters annotated in full, and volumes that differ", "icc")
    explain_intervals(row)
    return row.done()


def _commonest(values: Iterable[Any]) -> Any:
    return Counter(sorted(values)).most_common(1)[0][0]


def _finding_rows(findings: Sequence[Finding], failures: Sequence[Finding]) -> list[dict[str, Any]]:
    rows = [*map(asdict, findings), *(asdict(failure) | {"kind": "failed"} for failure in failures)]
    order = ("case", "structure", "rater", "message")
    return sorted(rows, key=lambda row: (list(KINDS).index(row["kind"]), *(row[name] or "" for name in order)))
