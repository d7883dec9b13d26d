"""Every interval and test that curate reports. Intervals are 95% intervals over cases."""

import math
from collections.abc import Sequence
from functools import lru_cache
from typing import NamedTuple

import numpy as np
from numpy.typing import ArrayLike
from scipy.special import gammaincinv, stdtr, stdtrit

from curate.grid import Array

LEVEL = 0.05
"""How often an interval may miss, or a test find a difference that is not there."""
FEWEST_CASES = 3
"""Fewer cases give no interval."""
RESAMPLES = 1000
MOST_RESAMPLED_CASES = 500
"""With more cases, the bootstrap has converged on Student's interval, which costs nothing."""
PERCENTILE_RESAMPLES = 2000
LARGEST_EXPONENT = 50
"""An interval on a logarithmic scale is cut here on its way back, so that it stays finite."""


class Estimate(NamedTuple):
    """A value and the ends of its interval. What the data cannot give is None."""

    value: float | None = None
    low: float | None = None
    high: float | None = None

    def columns(self, name: str, least: float = -math.inf, most: float = math.inf) -> dict[str, float | None]:
        """Return the columns `name`, `name_low` and `name_high` of a table, kept within the given bounds."""
        clipped = (None if end is None else min(max(end, least), most) for end in self)
        return dict(zip((name, f"{name}_low", f"{name}_high"), clipped))


def student(cases: ArrayLike, comparisons: int = 1) -> Array:
    """Return how many standard errors give 95% confidence, in all of that many comparisons at once."""
    errors: Array = stdtrit(np.subtract(cases, 1), 1 - LEVEL / 2 / comparisons)
    return errors


def mean_of(values: ArrayLike, seed: int, cases: int | None = None) -> Estimate:
    """Return the mean of the values that are not NaN, with its bootstrap-t interval.

    The interval is once to twice as wide as Student's. `cases` is the number of cases that really bear on the mean,
    if that is not all of them.
    """
    sample = np.sort(np.asarray(values, float))
    sample = sample[~np.isnan(sample)]
    size = len(sample)
    if (cases or size) < FEWEST_CASES:
        return Estimate(float(sample.mean()) if size else None)
    mean, error = float(sample.mean()), float(sample.std(ddof=1)) / math.sqrt(size)
    below = above = float(student(cases or size))
    if size <= MOST_RESAMPLED_CASES and sample[0] < sample[-1]:
        weights, scaled = _resamples(size, seed), (sample - mean) / error
        means = weights @ scaled
        variances = (weights @ scaled**2 - means**2) / (size - 1)
        # A resample of one repeated value has no spread, and says nothing.
        varied = variances > 1e-9
        low, high = np.quantile(means[varied] / np.sqrt(variances[varied]), (0.025, 0.975)).tolist()
        # Resamples that miss a lone wild value would stretch the interval absurdly, and cover no more often.
        below, above = min(max(below, high), 2 * below), min(max(above, -low), 2 * above)
    return Estimate(mean, mean - below * error, mean + above * error)


def mean_count(counts: Array, seed: int) -> Estimate:
    """Return `mean_of` counts, no narrower than Poisson's exact interval: a rare event may not have happened yet."""
    mean, low, high = mean_of(counts, seed)
    if low is None or high is None:
        return Estimate(mean)
    total, size = np.nansum(counts), np.isfinite(counts).sum()
    least, most = np.nan_to_num(gammaincinv([total, total + 1], [0.025, 0.975])) / size
    return Estimate(mean, min(low, float(least)), max(high, float(most)))


def mean_relative(changes: Array, seed: int) -> Estimate:
    """Return the geometric mean of relative changes, by which twice and half the size cancel.

    A change of -1 is an empty mask, which has no size to compare and is left out.
    """
    ends = mean_of(np.log1p(changes[changes > -1]), seed)
    return Estimate(*(None if end is None else math.expm1(min(end, LARGEST_EXPONENT)) for end in ends))


def volume_sums(cases: Sequence[Sequence[float]]) -> Array:
    """Return a row for each case with what its raters' volumes add to the analysis of variance behind `icc`."""
    centre = np.mean([np.mean(case) for case in cases])
    rows = []
    for case in cases:
        volumes, raters = np.subtract(case, centre), len(case)
        rows.append((1, raters, raters**2, volumes.sum(), volumes.sum() ** 2 / raters, volumes.var() * raters))
    return np.array(rows)


def icc(sums: Array) -> Array:
    """Return ICC(1) from `volume_sums` added over cases, along the last axis. Cases may have different raters."""
    cases, ratings, squared_raters, total, between, within = np.moveaxis(sums, -1, 0)
    with np.errstate(invalid="ignore", divide="ignore"):
        mean_square_between = (between - total**2 / ratings) / (cases - 1)
        mean_square_within = within / (ratings - cases)
        raters = (ratings - squared_raters / ratings) / (cases - 1)
        value: Array = (mean_square_between - mean_square_within) / (
            mean_square_between + (raters - 1) * mean_square_within
        )
    return value


def icc_of(sums: Array, seed: int) -> Estimate:
    """Return the ICC of `volume_sums`. Its interval is made on Fisher's scale, from jackknife values."""
    size, total = len(sums), sums.sum(axis=0)
    value = float(icc(total))
    if math.isnan(value):
        return Estimate()
    raters = total[1] / size

    def to_fisher(correlation: Array) -> Array:
        bounded = np.clip(correlation, 1e-9 - 1 / (raters - 1), 1 - 1e-9)
        scaled: Array = np.log((1 + (raters - 1) * bounded) / (1 - bounded))
        return scaled

    def from_fisher(scaled: float) -> float:
        return float(1 - raters / (math.exp(min(scaled, LARGEST_EXPONENT)) + raters - 1))

    without_each = to_fisher(icc(total - sums))
    _, low, high = mean_of(to_fisher(icc(total)) + (size - 1) * (without_each.mean() - without_each), seed)
    if low is None or high is None:
        return Estimate(value)
    return Estimate(value, from_fisher(low), from_fisher(high))


def paired_tests(values: Array) -> Array:
    """Return the p of the paired t-test between every two columns of (case, method) values, with Holm's correction.

    All pairs count in the correction, though only the best method's are shown, because the same scores chose the best.
    """
    cases, methods = values.shape
    first, second = np.triu_indices(methods, 1)
    differences = values[:, first] - values[:, second]
    errors = np.maximum(differences.std(axis=0, ddof=1) / np.sqrt(cases), 1e-12)
    uncorrected = 2 * stdtr(cases - 1, -np.abs(differences.mean(axis=0)) / errors)
    order = uncorrected.argsort()
    corrected = np.maximum.accumulate(uncorrected[order] * np.arange(len(order), 0, -1)).clip(max=1)
    result = np.full((methods, methods), np.nan)
    result[first[order], second[order]] = result[second[order], first[order]] = corrected
    return result


def percentile_intervals(values: Array, seed: int) -> Array:
    """Return the low and the high ends of the bootstrap percentile intervals of the columns' means."""
    cases = len(values)
    drawn = np.random.default_rng(seed % 2**32).multinomial(cases, np.full(cases, 1 / cases), PERCENTILE_RESAMPLES)
    ends: Array = np.quantile(drawn / cases @ values, [LEVEL / 2, 1 - LEVEL / 2], axis=0)
    return ends


@lru_cache(maxsize=16)
def _resamples(size: int, seed: int) -> Array:
    """Return the share of each resample (row) that each case (column) makes up."""
    drawn = np.random.default_rng([abs(seed), size]).integers(size, size=(RESAMPLES, size))
    counts = np.bincount((drawn + size * np.arange(RESAMPLES)[:, None]).ravel(), minlength=RESAMPLES * size)
    return counts.reshape(RESAMPLES, size) / size
