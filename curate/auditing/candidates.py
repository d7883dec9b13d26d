"""Whether a candidate is as good as the raters, and how near everybody comes to the reference."""

from collections.abc import Iterator, Mapping
from enum import StrEnum
from typing import Any

import numpy as np
import pandas as pd

from curate.auditing.means import TOO_FEW, explain_intervals, means_over_cases
from curate.auditing.options import Study
from curate.auditing.tables import Row
from curate.grid import Array
from curate.metrics.registry import AGAINST_OTHERS, MEASURES, OF_CANDIDATES, Direction, Measure, Unit
from curate.metrics.statistics import MOST_PLANNED_CASES, Estimate, cases_to_decide, mean_of, unseen_losses
from curate.model import Role

MOST_UNDEFINED = 0.05
"""The share of turns by which a measure may be undefined more often for the candidate than for the raters.

An empty mask has no distance, and a structure that is missing from a candidate's masks of a case has no measure at all.
Beyond this share, the candidate's mean would owe too much to the cases that it left out.
"""


class Verdict(StrEnum):
    NON_INFERIOR = "non-inferior"
    INFERIOR = "inferior"
    UNDECIDED = "undecided"


def verdict_on(loss: Estimate, margin: float) -> Verdict:
    """Return the verdict on how much worse a candidate is. It takes the whole interval on one side to decide."""
    if loss.high is not None and loss.high < margin:
        return Verdict.NON_INFERIOR
    if loss.low is not None and loss.low > margin:
        return Verdict.INFERIOR
    return Verdict.UNDECIDED


def candidate_rows(
    turns: pd.DataFrame, ratings: pd.DataFrame, units: Mapping[str, str], study: Study
) -> Iterator[dict[str, Any]]:
    """Yield the rows of the table `candidates`, from `candidate_ratings` and the raters' first reads."""
    rated = ratings[ratings.others > 0].groupby("structure").case.unique()
    drawn = ratings[ratings.dice.notna()].groupby("structure").case.unique()
    given = turns.groupby("candidate").case.unique()
    for (candidate, structure), own in turns.groupby(["candidate", "structure"]):
        scored = own[own.rater.notna()]
        missing = len(set(rated.get(structure, ())) - set(scored.case))
        omitted = len(set(drawn.get(structure, ())) & (set(given[candidate]) - set(own.case)))
        for measure in OF_CANDIDATES.values():
            row = Row(candidate=candidate, structure=structure, measure=measure.name, unit=units[structure])
            row["missing_cases"] = missing
            in_unit = scored[scored.unit == row["unit"]] if measure.depends_on_spacing else scored
            _compare(row, in_unit, measure, study.margin_of(measure, structure), omitted)
            yield row.done()


def reference_rows(scores: pd.DataFrame, units: Mapping[str, str], study: Study) -> Iterator[dict[str, Any]]:
    """Yield the rows of the table `references`, from `reference_ratings`."""
    dice, given = MEASURES["dice"], scores.groupby(["role", "name"]).case.unique()
    for structure, of_structure in scores.groupby("structure"):
        raters = of_structure[(of_structure.role == Role.RATER) & of_structure.sound.to_numpy(bool)]
        raters = raters[["case", "dice"]].rename(columns={"dice": "rater_dice"})
        for (role, name), own in of_structure.groupby(["role", "name"]):
            row = Row(structure=structure, role=role, name=name, unit=units[structure])
            if Role(role).is_candidate:
                omitted = len(set(raters.dropna().case) & (set(given[role, name]) - set(own.case)))
                _compare(row, own.merge(raters, on="case"), dice, study.margin_of(dice, structure), omitted)
            row.explain("only candidates are compared", "difference", "margin", "verdict", "cases_needed")
            row |= {"cases": len(own), **means_over_cases(own, AGAINST_OTHERS, row["unit"])}
            row.explain("no case has a value; the reference ratings say why", *AGAINST_OTHERS)
            explain_intervals(row)
            yield row.done()


def _compare(row: Row, turns: pd.DataFrame, measure: Measure, margin: float | None, omitted: int) -> None:
    """Fill in the paired difference and the verdict, from rows that hold both a candidate's and a rater's value.

    In `omitted` further cases, the candidate gave other structures and not this one.
    """
    sides = paired_values(turns, measure)
    # A case counts once, as the mean of its turns.
    cases = sides.dropna().groupby("case").mean()
    higher_is_better = measure.direction is Direction.HIGHER
    losses = (cases.raters - cases.candidate if higher_is_better else cases.candidate - cases.raters).to_numpy()
    patients = cases.patient.to_numpy()
    unseen = unseen_losses(measure, cases[["candidate", "raters"]].to_numpy())
    row |= {"cases": len(cases), "patients": cases.patient.nunique(), "margin": margin, "verdict": Verdict.UNDECIDED}
    if len(cases):
        row |= {"mean": cases.candidate.mean(), "raters_mean": cases.raters.mean()}
    widest = measure.bounds[1] - measure.bounds[0]
    loss = mean_of(losses, unseen, patients)
    row |= (Estimate(0, 0, 0).minus(loss) if higher_is_better else loss).columns("difference", -widest, widest)
    row.explain("no case has a value for both the candidate and a rater", "mean", "raters_mean", "difference")
    explain_intervals(row)
    if margin is None:
        row.explain("this measure has no margin unless one is given", "margin", "cases_needed")
        return

    row["verdict"] = verdict_on(loss, margin)
    more_undefined = sides.candidate.isna().sum() - sides.raters.isna().sum()
    if row["verdict"] is not Verdict.INFERIOR and more_undefined > MOST_UNDEFINED * len(sides):
        row["verdict"] = Verdict.UNDECIDED
        row.explain("the measure is undefined too often for the candidate, as with empty masks", "cases_needed")
    elif row["verdict"] is Verdict.NON_INFERIOR and omitted > MOST_UNDEFINED * (len(cases) + omitted):
        row["verdict"] = Verdict.UNDECIDED
        row.explain("the structure is too often missing among the candidate's masks of a case", "cases_needed")
    elif row["verdict"] is not Verdict.UNDECIDED:
        row.explain("it is decided", "cases_needed")
    elif row["difference_low"] is None:
        row.explain(TOO_FEW, "cases_needed")
    else:
        row["cases_needed"] = cases_to_decide(losses, patients, unseen, margin)
        row.explain(f"so near the margin, it would take over {MOST_PLANNED_CASES:,} cases", "cases_needed")


def paired_values(turns: pd.DataFrame, measure: Measure) -> pd.DataFrame:
    """Return the `case` and `patient` of each turn, and the values of the `candidate` and the `raters` to compare."""
    # Where nobody drew anything there is nothing to compare, and many such cases would dilute any difference.
    turns = turns[turns.dice.notna() | turns.rater_dice.notna()]
    sides = {"candidate": _comparable(turns, measure), "raters": _comparable(turns, measure, "rater_")}
    return pd.DataFrame(sides | {name: turns[name].to_numpy() for name in ("case", "patient")})


def _comparable(turns: pd.DataFrame, measure: Measure, prefix: str = "") -> Array:
    """Return one side's values such that an empty mask earns what it deserves, and is not simply left out."""
    values: Array = turns[prefix + measure.name].to_numpy(float, copy=True)
    if measure.compute:
        if measure.symmetric and measure.unit is Unit.SHARE:
            values[np.isnan(values)] = 0
        # Dice is undefined only where both the mask and its yardstick are empty, which is exactly right.
        values[turns[f"{prefix}dice"].isna().to_numpy()] = measure.ideal
    return np.abs(values) if measure.direction is Direction.ZERO else values
