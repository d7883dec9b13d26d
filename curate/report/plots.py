"""Where the marks of the small plots go; the templates draw them."""

import math
from collections.abc import Iterable
from dataclasses import dataclass

import numpy as np

from curate.grid import Array

MAX_TICKS = 25
"""Single cases marked beside a rater's mean."""


def round_below(value: float) -> float:
    """The largest of 1, 2, 5, 10, 20 and so on, at any scale, that is at most `value`."""
    power = 10.0 ** math.floor(math.log10(value))
    return power * max(step for step in (1, 2, 5) if step == 1 or step * power <= value)


@dataclass(frozen=True)
class Axis:
    low: float
    high: float

    @staticmethod
    def about_zero(values: Iterable[float], least: float) -> Axis:
        """Symmetric, and at least `least` each way so that a negligible bias looks negligible."""
        reach = max([least, *(abs(value) for value in values if math.isfinite(value))])
        step = round_below(reach / 2)
        reach = math.ceil(reach / step) * step
        return Axis(-reach, reach)

    @staticmethod
    def up_to_one(values: Iterable[float]) -> Axis:
        lowest = min([0.9, *(value for value in values if math.isfinite(value))])
        return Axis(max(math.floor(lowest * 10) / 10, 0), 1)

    def at(self, value: float) -> float:
        """As a percentage of the way along; values beyond either end lie on it."""
        return round(100 * min(max((value - self.low) / (self.high - self.low), 0), 1), 1)


def spread(values: Array) -> list[float]:
    """The defined values, or evenly spaced quantiles of them if they are many."""
    values = values[np.isfinite(values)]
    if len(values) > MAX_TICKS:
        values = np.quantile(values, (np.arange(MAX_TICKS) + 0.5) / MAX_TICKS)
    return sorted(values.tolist())
