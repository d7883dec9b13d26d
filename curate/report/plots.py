"""Where the marks of the report's small plots go. The templates draw them."""

import math
from collections.abc import Iterable
from dataclasses import dataclass

import numpy as np

from curate.grid import Array

MAX_TICKS = 25
"""At most this many single cases are marked beside a rater's mean."""


def round_below(value: float) -> float:
    """Return the largest of 1, 2, 5, 10, 20 and so on, at any scale, that is at most `value`."""
    power = 10.0 ** math.floor(math.log10(value))
    for step in (5, 2):
        if step * power <= value:
            return step * power
    return power


@dataclass(frozen=True)
class Axis:
    """The values at the two ends of a plot."""

    low: float
    high: float

    @staticmethod
    def about_zero(values: Iterable[float], least: float) -> Axis:
        """Return a symmetric axis that reaches at least `least` each way, so that a slight bias looks slight."""
        reach = max([least, *(abs(value) for value in values if math.isfinite(value))])
        step = round_below(reach / 2)
        reach = math.ceil(reach / step) * step
        return Axis(-reach, reach)

    @staticmethod
    def from_zero(values: Iterable[float], least: float) -> Axis:
        """Return an axis from zero to a round number that is at least `least`."""
        return Axis(0, Axis.about_zero(values, least).high)

    @staticmethod
    def up_to_one(values: Iterable[float]) -> Axis:
        """Return an axis for shares, which starts at the last tenth below all the values."""
        lowest = min([0.9, *(value for value in values if math.isfinite(value))])
        return Axis(max(math.floor(lowest * 10) / 10, 0), 1)

    def at(self, value: float) -> float:
        """Return the value's place as a percentage of the axis. Values beyond either end lie on that end."""
        share = (value - self.low) / (self.high - self.low)
        return round(100 * min(max(share, 0), 1), 1)


def spread(values: Array) -> list[float]:
    """Return the defined values in order, or evenly spaced quantiles of them if they are many."""
    values = values[np.isfinite(values)]
    if len(values) > MAX_TICKS:
        values = np.quantile(values, (np.arange(MAX_TICKS) + 0.5) / MAX_TICKS)
    return sorted(values.tolist())
