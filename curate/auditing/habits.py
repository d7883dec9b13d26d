"""Each rater's habit of drawing large or small, in a team that shares out the cases."""

import math
from collections import Counter

import pandas as pd

from curate.metrics.effects import Effect, rater_effects
from curate.metrics.statistics import Estimate, student

NO_HABIT = "it takes three linked raters who share out the cases; where all read the same ones, volume_bias says it"


def habit_columns(ratings: pd.DataFrame) -> dict[str, dict[str, float | None]]:
    """Return each rater's columns of the table `raters`, from the first reads of one structure.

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
    return Estimate(*(math.expm1(min(effect.estimate + side * reach, 50)) for side in (0, -1, 1)))
