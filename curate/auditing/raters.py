"""One structure's raters across the cohort: their means, their standing, and biases that no single case shows."""

import math
from collections import Counter
from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any

import pandas as pd

from curate.auditing.means import explain_intervals, means_over_cases
from curate.auditing.ranking import Standing, standings
from curate.auditing.tables import Row
from curate.findings import Finding, Names
from curate.metrics.effects import Effect, rater_effects
from curate.metrics.registry import AUDITED
from curate.metrics.statistics import LARGEST_EXPONENT, Estimate, Unseen, mean_of, student
from curate.text import sentence

NO_THIRD_RATER = "two raters cannot be separated by agreement alone, and no case has three independent ones"
NO_HABIT = "it takes three linked raters who share out the cases; where all read the same ones, volume_bias says it"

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


def standings_of(ratings: pd.DataFrame) -> dict[str, Standing]:
    """Return the raters' standings from the first reads of one structure."""
    # In a case with two raters both have the same Dice, which would pull every difference towards nothing.
    usable = ratings[(ratings.independent > 2) & ratings.dice.notna()]
    return standings(
        usable.case.tolist(), usable.rater.tolist(), usable.dice.to_numpy(float), usable.patient.to_numpy()
    )


def habit_columns(ratings: pd.DataFrame) -> dict[str, dict[str, float | None]]:
    """Return each rater's `habit` and `overlap_group`, from the first reads of one structure.

    A rater's plain size bias depends on who happened to share their cases. The habit allows for that.
    """
    sized = ratings[ratings.log_size.notna()]
    effects = rater_effects(sized.case.to_numpy(str), sized.rater.to_numpy(str), sized.log_size.to_numpy(float))
    members = Counter(effect.group for effect in effects.values())
    is_shared_out = len(ratings) < ratings.case.nunique() * ratings.rater.nunique()
    columns: dict[str, dict[str, float | None]] = {}
    for rater, effect in effects.items():
        habit = _as_share(effect) if is_shared_out and members[effect.group] > 2 else Estimate()
        columns[rater] = {**habit.columns("habit"), "overlap_group": effect.group + 1}
    return columns


def _as_share(effect: Effect) -> Estimate:
    """Return the effect on the logarithm of the size as a share of the size: 0.1 is 10% larger."""
    if math.isnan(effect.error):
        return Estimate(math.expm1(effect.estimate))
    reach = float(student(effect.freedom + 1)) * effect.error
    return Estimate(*(math.expm1(min(effect.estimate + side * reach, LARGEST_EXPONENT)) for side in (0, -1, 1)))


def rater_row(ratings: pd.DataFrame, standing: Standing | None, habit: Mapping[str, Any], unit: str) -> dict[str, Any]:
    """Return a row of the table `raters`, less its verdict, from one rater's first reads of one structure."""
    row = Row(structure=ratings.structure.iloc[0], rater=ratings.rater.iloc[0], cases=len(ratings), unit=unit)
    if standing:
        row |= standing.adjusted.columns("adjusted_dice", 0, 1)
        row["rank"] = standing.rank
    else:
        row.explain(NO_THIRD_RATER, "adjusted_dice", "rank")
    row |= means_over_cases(ratings, AUDITED, unit)
    row |= habit
    row.explain("no object was drawn by this rater and another", "overlap_group")
    row.explain(NO_HABIT, "habit")
    row.explain("no case was read twice", "repeat_dice")
    row.explain("no case has an image that it could be scored on", "self_consistency")
    row.explain("no case has a value; the ratings say why", *AUDITED)
    explain_intervals(row, "rank")
    return row.done()


def size_bias(ratings: pd.DataFrame, row: Mapping[str, Any]) -> Finding | None:
    """Return the finding that a rater consistently draws large or small, from their first reads and their row.

    Its figures are the row's `volume_bias`, so that the finding, the table and the plot all give one number.
    """
    bias = Estimate(row["volume_bias"], row["volume_bias_low"], row["volume_bias_high"])
    # The bias alone would make the rest look small beside one colleague who draws large. The excess does not.
    usable = ratings[ratings.excess.notna() & ~ratings.misplaced.astype(bool)]
    excess = mean_of(usable.excess, Unseen(), usable.patient)
    if len(usable) < SIZE_BIAS_CASES or not bias.excludes_zero or not excess.excludes_zero:
        return None
    mean, low, high = (end or 0 for end in bias)
    sign = math.copysign(1, mean)
    times = int((usable.excess * sign > 0).sum())
    if sign * (excess.value or 0) < math.log(SIZE_BIAS_RATIO) or times < SIZE_BIAS_SHARE * len(usable):
        return None
    values = {
        "times": times,
        "cases": len(usable),
        "one_other": bool(usable.independent.max() == 2),
        "bias": abs(mean),
        "low": min(abs(low), abs(high)),
        "high": max(abs(low), abs(high)),
    }
    return Finding(None, row["structure"], row["rater"], "large" if mean > 0 else "small", values)
