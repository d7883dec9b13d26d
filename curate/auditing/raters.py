"""One structure's raters across the cohort: their means, their standing, and biases that no single case shows."""

import math
from dataclasses import dataclass
from typing import Any

import numpy as np
import pandas as pd

from curate.auditing.ranking import Standing, standings
from curate.auditing.tables import Row
from curate.findings import Finding, Names
from curate.metrics.registry import AUDITED, Direction, Measure, Unit
from curate.metrics.statistics import FEWEST_CASES, Estimate, mean_count, mean_of, mean_relative
from curate.text import sentence

NO_THIRD_RATER = "two raters cannot be separated by agreement alone, and no case has three independent ones"

SIZE_BIAS_CASES = 5
"""A rater is called consistently large or small from this many cases, because fewer show no habit."""
SIZE_BIAS_SHARE = 0.75
"""The share of the rater's cases that must lie on that side, so that a few gross ones do not decide."""
SIZE_BIAS_RATIO = 1.1
"""The least ratio of sizes that is worth telling the rater about."""


@dataclass(frozen=True)
class RaterVerdict:
    """What the column `verdict` of the table `raters` is written from."""

    standing: Standing | None
    has_colleagues: bool

    def describe(self, names: Names) -> str:
        if self.standing:
            return self.standing.describe(names)
        if self.has_colleagues:
            return f"{sentence(NO_THIRD_RATER)}."
        return "No other rater to compare with."


def standings_of(ratings: pd.DataFrame, seed: int) -> dict[str, Standing]:
    """Return the raters' standings from the first reads of one structure."""
    # In a case with two raters both have the same Dice, which would pull every difference towards nothing.
    usable = ratings[(ratings.independent > 2) & ratings.dice.notna()]
    return standings(usable.case.tolist(), usable.rater.tolist(), usable.dice.to_numpy(float), seed)


def rater_row(ratings: pd.DataFrame, standing: Standing | None, unit: str, seed: int) -> dict[str, Any]:
    """Return a row of the table `raters`, less its verdict, from one rater's first reads of one structure."""
    row = Row(structure=ratings.structure.iloc[0], rater=ratings.rater.iloc[0], cases=len(ratings), unit=unit)
    if standing:
        row |= standing.adjusted.columns("adjusted_dice", 0, 1)
        row["rank"] = standing.rank
    else:
        row.explain(NO_THIRD_RATER, "adjusted_dice", "rank")
    for name, measure in AUDITED.items():
        row |= _mean(ratings, measure, unit, seed).columns(name, *measure.bounds)
    row.explain("no case was read twice", "repeat_dice")
    row.explain("no case has an image that it could be scored on", "self_consistency")
    row.explain("no case has a value; the ratings say why", *AUDITED)
    explain_intervals(row, "rank")
    return row.done()


def _mean(ratings: pd.DataFrame, measure: Measure, unit: str, seed: int) -> Estimate:
    kept = np.ones(len(ratings), bool)
    if measure.depends_on_spacing:
        kept &= (ratings.unit == unit).to_numpy(bool)
    if measure.direction is Direction.ZERO:
        # A bias is a habit of drawing, about which a misplaced mask says nothing.
        kept &= ~ratings.misplaced.to_numpy(bool)
    values = ratings[measure.name].to_numpy(float)[kept]
    match measure.unit:
        case Unit.COUNT:
            return mean_count(values, seed)
        case Unit.RELATIVE:
            return mean_relative(values, seed)
    return mean_of(values, seed)


def explain_intervals(row: Row, *other_columns: str) -> None:
    """Give too few cases as the reason for the missing interval of each value, and for the other columns."""
    ends = [name for name in row if name.endswith(("_low", "_high")) and row[name.rpartition("_")[0]] is not None]
    row.explain(f"it takes {FEWEST_CASES} cases", *other_columns, *ends)


def size_bias(ratings: pd.DataFrame, seed: int) -> Finding | None:
    """Return the finding that a rater consistently draws large or small, from their first reads of one structure."""
    ratings = ratings[ratings.excess.notna() & ~ratings.misplaced.astype(bool)]
    excess = ratings.excess.to_numpy(float)
    mean, low, high = mean_of(excess, seed)
    if len(excess) < SIZE_BIAS_CASES or mean is None or low is None or high is None or low <= 0 <= high:
        return None
    times = int(np.count_nonzero(excess * mean > 0))
    if abs(mean) < math.log(SIZE_BIAS_RATIO) or times < SIZE_BIAS_SHARE * len(excess):
        return None
    least, most = sorted(abs(math.expm1(end)) for end in (low, high))
    values = {
        "times": times,
        "cases": len(excess),
        "one_other": bool(ratings.independent.max() == 2),
        "bias": abs(math.expm1(mean)),
        "low": least,
        "high": most,
    }
    return Finding(None, ratings.structure.iloc[0], ratings.rater.iloc[0], "large" if mean > 0 else "small", values)
