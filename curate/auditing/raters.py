"""One structure's raters across the cohort: their means, their standing, and habits that no single case shows."""

import math
from collections.abc import Iterator
from typing import Any

import numpy as np
import pandas as pd

from curate.auditing.ranking import Standing, standings
from curate.auditing.tables import DISTANCES, MEASURES, Row
from curate.findings import Finding
from curate.grid import Array
from curate.metrics.statistics import FEWEST_CASES, Estimate, mean_count, mean_of
from curate.text import sentence

NO_THIRD_RATER = "two raters cannot be separated by agreement alone, and no case has three independent ones"
BOUNDS = {
    **dict.fromkeys(MEASURES, (0, math.inf)),
    **dict.fromkeys(("dice", "jaccard", "sensitivity", "precision", "surface_dice", "repeat_dice"), (0, 1)),
    **dict.fromkeys(("volume_bias", "boundary_bias", "self_consistency"), (-math.inf, math.inf)),
}
HABIT_CASES, HABIT_SHARE, HABIT_RATIO = 5, 0.75, 1.1
"""A rater is consistently large or small from this many cases, in this share of them, and by this ratio."""


def standings_of(ratings: pd.DataFrame, seed: int) -> dict[str, Standing]:
    # With two raters both have the same Dice, which would pull every difference towards nothing.
    telling = ratings[(ratings.independent > 2) & ratings.dice.notna()]
    return standings(telling.case.tolist(), telling.rater.tolist(), telling.dice.to_numpy(float), seed)


def rater_row(ratings: pd.DataFrame, standing: Standing | None, unit: str, seed: int) -> dict[str, Any]:
    """From one rater's first reads of one structure."""
    row = Row(structure=ratings.structure.iloc[0], rater=ratings.rater.iloc[0], cases=len(ratings), unit=unit)
    if standing:
        row |= standing.adjusted.columns("adjusted_dice", 0, 1) | {"rank": standing.rank, "verdict": standing.verdict}
    else:
        row["verdict"] = f"{sentence(NO_THIRD_RATER)}." if ratings.others.any() else "No other rater to compare with."
        row.explain(NO_THIRD_RATER, "adjusted_dice", "rank")
    in_unit, placed = (ratings.unit == unit).to_numpy(bool), ~ratings.misplaced.to_numpy(bool)
    for name in MEASURES:
        # A bias is a habit of drawing, about which a misplaced mask says nothing.
        kept = (in_unit | (name not in DISTANCES)) & (placed | (not name.endswith("bias")))
        values = ratings[name].to_numpy(float)[kept]
        average = mean_count if name.endswith("objects") else _mean_ratio if name == "volume_bias" else mean_of
        row |= average(values, seed).columns(name, *BOUNDS[name])
    row.explain("no case was read twice", "repeat_dice")
    row.explain("no case has an image that it could be scored on", "self_consistency")
    row.explain("no case has a value; the ratings say why", *MEASURES)
    explain_intervals(row, "rank")
    return row.done()


def explain_intervals(row: Row, *others: str) -> None:
    ends = [name for name in row if name.endswith(("_low", "_high")) and row[name.rpartition("_")[0]] is not None]
    row.explain(f"it takes {FEWEST_CASES} cases", *others, *ends)


def habits(ratings: pd.DataFrame, seed: int) -> Iterator[Finding]:
    """From one rater's first reads of one structure."""
    ratings = ratings[ratings.excess.notna() & ~ratings.misplaced.astype(bool)]
    excess = ratings.excess.to_numpy(float)
    mean, low, high = mean_of(excess, seed)
    if len(excess) < HABIT_CASES or mean is None or low is None or high is None or low * high <= 0:
        return
    times = np.count_nonzero(excess * mean > 0)
    if abs(mean) >= math.log(HABIT_RATIO) and times >= HABIT_SHARE * len(excess):
        least, most = sorted(abs(math.expm1(end)) for end in (low, high))
        values: dict[str, Any] = {
            "times": int(times),
            "cases": len(excess),
            "one_other": bool(ratings.independent.max() == 2),
        }
        values |= {"bias": abs(math.expm1(mean)), "low": least, "high": most}
        yield Finding(None, ratings.structure.iloc[0], ratings.rater.iloc[0], "large" if mean > 0 else "small", values)


def _mean_ratio(biases: Array, seed: int) -> Estimate:
    """The geometric mean, by which twice and half the size cancel. An empty mask has no size to compare."""
    ends = mean_of(np.log1p(biases[biases > -1]), seed)
    return Estimate(*(None if end is None else math.expm1(min(end, 50)) for end in ends))
