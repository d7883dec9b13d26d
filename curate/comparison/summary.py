"""Means over cases, their intervals, and paired tests against the best method."""

from collections.abc import Sequence
from functools import lru_cache

import numpy as np
import pandas as pd
from scipy.special import stdtr

from curate.comparison.measures import MEASURES
from curate.grid import Array

FEWEST_CASES = 5
"""Fewer give no intervals and no tests."""
RESAMPLES = 2000
LEVEL = 0.05

FIGURES = ("mean", "low", "high", "best", "difference", "difference_low", "difference_high", "p")
COLUMNS = ("structure", "measure", "unit", "method", "cases", *FIGURES)


def summarise(scores: pd.DataFrame, methods: Sequence[str], seed: int) -> pd.DataFrame:
    """All structures together, whose `structure` is null, and then each on its own if there are several."""
    groups = list(scores.groupby("structure")) if scores["structure"].nunique() > 1 else []
    rows = []
    for structure, own in [(None, scores), *groups]:
        for name, measure in MEASURES.items():
            for unit, alike in own.groupby("unit") if measure.is_distance else [(None, own)]:
                values = alike.groupby(["case", "method"])[name].mean().unstack()[list(methods)].dropna().to_numpy()
                if len(values):
                    figures = zip(methods, zip(*_figures(values, measure.ideal, seed)))
                    rows += [(structure, name, unit, method, len(values), *row) for method, row in figures]
    return pd.DataFrame(rows, columns=COLUMNS).astype({"structure": "string", "unit": "string"})


def paired_tests(values: Array) -> Array:
    """(method, method): p of the paired t-test on (case, method) values, with Holm's correction for all pairs.

    All pairs count, though only the best method's are shown, because the same scores chose the best.
    """
    cases, methods = values.shape
    first, second = np.triu_indices(methods, 1)
    gaps = values[:, first] - values[:, second]
    error = np.maximum(gaps.std(axis=0, ddof=1) / np.sqrt(cases), 1e-12)
    raw = 2 * stdtr(cases - 1, -np.abs(gaps.mean(axis=0)) / error)
    order, result = raw.argsort(), np.full((methods, methods), np.nan)
    corrected = np.maximum.accumulate(raw[order] * np.arange(len(raw), 0, -1)).clip(max=1)
    result[first[order], second[order]] = result[second[order], first[order]] = corrected
    return result


def _figures(values: Array, ideal: float, seed: int) -> tuple[Array, ...]:
    """Each of `FIGURES` by method, from (case, method) values."""
    means = values.mean(axis=0)
    best = np.abs(means - ideal).argmin()
    resampled, p = np.full((1, len(means)), np.nan), np.full(len(means), np.nan)
    if len(values) >= FEWEST_CASES:
        resampled, p = _resamples(len(values), seed) @ values, paired_tests(values)[best]
    bounds, gaps = np.quantile(
        [resampled, resampled - resampled[:, [best]]], [LEVEL / 2, 1 - LEVEL / 2], axis=1
    ).swapaxes(0, 1)
    return means, *bounds, np.arange(len(means)) == best, means - means[best], *gaps, p


@lru_cache(maxsize=1)
def _resamples(cases: int, seed: int) -> Array:
    """(resample, case): the weight of each case."""
    return np.random.default_rng(seed % 2**32).multinomial(cases, np.full(cases, 1 / cases), RESAMPLES) / cases
