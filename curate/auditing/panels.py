"""How far the raters of one structure agree over the cohort: all of them together, and pair by pair."""

from typing import Any

import numpy as np
import pandas as pd

from curate.auditing.case import WHY_NO_PAIR
from curate.auditing.means import commonest, explain_intervals, means_over_cases, patients_of
from curate.auditing.ranking import Difference, Standing
from curate.auditing.raters import NO_THIRD_RATER
from curate.auditing.tables import Row
from curate.metrics.registry import PANEL, SYMMETRIC
from curate.metrics.statistics import Estimate, Unseen, icc_of, limits_of_agreement, mean_of, share_of


def pair_row(scores: pd.DataFrame, standing: Standing | None, unit: str) -> dict[str, Any]:
    """Return a row of the table `pairs`, from the pair's rows of `case_pairs` and its first rater's standing."""
    row = Row(**{name: scores[name].iloc[0] for name in ("structure", "rater", "other_rater")})
    row |= {"cases": len(scores), "unit": unit, **means_over_cases(scores, SYMMETRIC, unit)}
    if row["dice"] is None:
        row.explain("neither marked anything", *SYMMETRIC)
    row.explain(f"{WHY_NO_PAIR}, measured in {unit}", *SYMMETRIC)
    difference = standing.differences.get(row["other_rater"], Difference()) if standing else Difference()
    row |= difference.estimate.columns("difference", -1, 1)
    row["separable"] = difference.separable
    row.explain(NO_THIRD_RATER, "difference")
    _add_bland_altman(row, _on_one_scale(scores, unit))
    explain_intervals(row)
    return row.done()


def _add_bland_altman(row: Row, scores: pd.DataFrame) -> None:
    scores = scores[scores.sound.to_numpy(bool) & (scores.volume + scores.other_volume > 0)]
    row["volume_cases"] = len(scores)
    absolute = (scores.volume - scores.other_volume).to_numpy()
    relative = 2 * absolute / (scores.volume + scores.other_volume).to_numpy()
    for kind, differences in ("volume", absolute), ("relative", relative):
        limits = f"{kind}_lower_limit", f"{kind}_upper_limit"
        row |= mean_of(differences, Unseen(), patients_of(scores)).columns(f"{kind}_difference")
        if len(differences) > 1:
            row.update(zip(limits, limits_of_agreement(differences)))
        row.explain("too few cases have two sound masks that are annotated in full", f"{kind}_difference", *limits)


def agreement_row(cases: pd.DataFrame, raters: int, classes: pd.DataFrame, unit: str) -> dict[str, Any]:
    """Return a row of the table `agreement`, from one structure's cases and the whole cohort's matched objects."""
    compared = cases[cases.dice.notna()]
    row = Row(structure=cases.structure.iloc[0], cases=len(cases), raters=raters, unit=unit)
    row |= {"independent_cases": len(compared), "patients": compared.patient.nunique()}
    row |= {"tolerance": cases.tolerance.iloc[0], **means_over_cases(cases, PANEL, unit)}
    if row["dice"] is None:
        row.explain("no case has two independent masks and something marked", *PANEL)
    row |= _icc(_on_one_scale(cases, unit)).columns("icc", -1, 1)
    add_class_agreement(row, classes)
    if not raters:
        row.explain("pooled votes do not give each rater's mask", *PANEL, "icc")
    row.explain("no case has a value; the cases say why", *PANEL)
    row.explain("it takes two cases that two raters annotated in full, and volumes that differ", "icc")
    explain_intervals(row)
    return row.done()


def _on_one_scale(rows: pd.DataFrame, unit: str) -> pd.DataFrame:
    """Return the rows whose volumes can be compared. A mix with areas or pixels would pass for a real spread."""
    in_unit = rows[rows.unit == unit]
    return in_unit[in_unit.flat == commonest(in_unit.flat)] if len(in_unit) else in_unit


def _icc(cases: pd.DataFrame) -> Estimate:
    usable = cases[cases.volumes.map(len) > 1]
    return icc_of(usable.volumes.tolist(), patients_of(usable)) if len(usable) > 1 else Estimate()


def add_class_agreement(row: Row, classes: pd.DataFrame) -> None:
    """Fill in the agreement on the row's structure as a class, from each case's rows of `classes`."""
    objects = classes.objects.to_numpy(float)
    first, second = (classes[side].to_numpy() == row["structure"] for side in ("structure", "other_structure"))
    # Each of the two raters of a matched object gives it one label, and is confirmed by the other or not.
    labels, confirmed = objects * np.add(first, second, dtype=int), 2 * objects * (first & second)
    agreement = share_of(confirmed / 2, labels / 2, classes.patient.to_numpy()) if labels.any() else Estimate()
    row |= agreement.columns("class_agreement", 0, 1)
    row.explain("it takes several structures, and an object that two raters drew", "class_agreement")
    kappa = Estimate()
    if 0 < labels.sum() < 2 * objects.sum():
        by_chance = labels.sum() / (2 * objects.sum())
        kappa = Estimate(*(None if end is None else (end - by_chance) / (1 - by_chance) for end in agreement))
    row |= kappa.columns("class_kappa", -1, 1)
    row.explain("it takes objects of this structure and of another that two raters drew", "class_kappa")
