"""95% intervals from resampling cases. Plain percentile intervals are too narrow for ten or twenty cases."""

import math
from collections.abc import Sequence
from functools import lru_cache
from typing import NamedTuple

import numpy as np
from numpy.typing import ArrayLike
from scipy.special import gammaincinv, stdtrit

from curate.grid import Array

FEWEST_CASES = 3
RESAMPLES = 1000
RESAMPLED_CASES = 500
"""With more cases, the bootstrap has converged on Student's interval, which costs nothing."""


class Estimate(NamedTuple):
    value: float | None = None
    low: float | None = None
    high: float | None = None

    def columns(self, name: str, least: float = -math.inf, most: float = math.inf) -> dict[str, float | None]:
        clipped = (None if end is None else min(max(end, least), most) for end in self)
        return dict(zip((name, f"{name}_low", f"{name}_high"), clipped))


def student(cases: ArrayLike, comparisons: int = 1) -> Array:
    """How many standard errors make 95% confidence, in all of that many comparisons at once."""
    errors: Array = stdtrit(np.subtract(cases, 1), 1 - 0.025 / comparisons)
    return errors


def mean_of(values: ArrayLike, seed: int, cases: int | None = None) -> Estimate:
    """The mean of the values that are not NaN, with its bootstrap-t interval, once to twice as wide as Student's.

    `cases` is the number that really bear on the mean, if that is not all of them.
    """
    sample = np.sort(np.asarray(values, float))
    sample = sample[~np.isnan(sample)]
    size = len(sample)
    if (cases or size) < FEWEST_CASES:
        return Estimate(float(sample.mean()) if size else None)
    mean, error = float(sample.mean()), float(sample.std(ddof=1)) / math.sqrt(size)
    below = above = float(student(cases or size))
    if size <= RESAMPLED_CASES and sample[0] < sample[-1]:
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
    """As `mean_of`, but no narrower than Poisson's exact interval: a rare event may not have happened yet."""
    mean, low, high = mean_of(counts, seed)
    if low is None or high is None:
        return Estimate(mean)
    total, size = np.nansum(counts), np.isfinite(counts).sum()
    least, most = np.nan_to_num(gammaincinv([total, total + 1], [0.025, 0.975])) / size
    return Estimate(mean, min(low, float(least)), max(high, float(most)))


def volume_sums(cases: Sequence[Sequence[float]]) -> Array:
    """What each case adds to the analysis of variance behind `icc`."""
    centre = np.mean([np.mean(case) for case in cases])
    centred = [np.subtract(case, centre) for case in cases]
    return np.array([(1, len(v), len(v) ** 2, v.sum(), v.sum() ** 2 / len(v), v.var() * len(v)) for v in centred])


def icc(sums: Array) -> Array:
    """ICC(1) from `volume_sums` added over cases, along the last axis. Cases may have different raters."""
    cases, ratings, squares, total, between, within = np.moveaxis(sums, -1, 0)
    with np.errstate(invalid="ignore", divide="ignore"):
        between, within = (between - total**2 / ratings) / (cases - 1), within / (ratings - cases)
        per_case = (ratings - squares / ratings) / (cases - 1)
        value: Array = (between - within) / (between + (per_case - 1) * within)
    return value


def icc_of(sums: Array, seed: int) -> Estimate:
    """From a row of `volume_sums` for each case. The interval is made on Fisher's scale, from jackknife values."""
    size, total = len(sums), sums.sum(axis=0)
    value = float(icc(total))
    if math.isnan(value):
        return Estimate()
    raters = total[1] / size

    def fisher(correlation: Array) -> Array:
        bounded = np.clip(correlation, 1e-9 - 1 / (raters - 1), 1 - 1e-9)
        scaled: Array = np.log((1 + (raters - 1) * bounded) / (1 - bounded))
        return scaled

    without = fisher(icc(total - sums))
    _, low, high = mean_of(fisher(icc(total)) + (size - 1) * (without.mean() - without), seed)
    if low is None or high is None:
        return Estimate(value)
    return Estimate(value, *(1 - raters / (math.exp(min(end, 50)) + raters - 1) for end in (low, high)))


@lru_cache(maxsize=16)
def _resamples(size: int, seed: int) -> Array:
    """The share of each resample that each case makes up."""
    drawn = np.random.default_rng([abs(seed), size]).integers(size, size=(RESAMPLES, size))
    counts = np.bincount((drawn + size * np.arange(RESAMPLES)[:, None]).ravel(), minlength=RESAMPLES * size)
    return counts.reshape(RESAMPLES, size) / size
