"""Summing up the scores: each method's mean over cases, its interval, and a paired test against the best method."""

from collections.abc import Iterator, Mapping, Sequence
from typing import Any

import numpy as np
import pandas as pd

from curate.comparison.result import FEWEST_CASES_TO_COMPARE
from curate.grid import Array
from curate.metrics.registry import COMPARED, MEASURES, Measure
from curate.metrics.statistics import mean_intervals, paired_tests, patient_numbers, unseen_differences, unseen_values

FIGURES = ("mean", "low", "high", "best", "difference", "difference_low", "difference_high", "p")
COLUMNS = ("structure", "measure", "unit", "method", "cases", *FIGURES)


def summarise(scores: pd.DataFrame, methods: Sequence[str], patients: Mapping[str, str]) -> pd.DataFrame:
    """Return rows for all structures together, whose `structure` is null, and then for each if there are several.

    `patients` names the patient of each case. A case that it lacks is a patient of its own.
    """
    groups = [(None, scores)]
    if scores["structure"].nunique() > 1:
        groups += scores.groupby("structure")
    rows = []
    for structure, own in groups:
        for name in COMPARED:
            by_unit = own.groupby("unit") if MEASURES[name].depends_on_spacing else [(None, own)]
            for unit, alike in by_unit:
                values = alike.groupby(["case", "method"])[name].mean().unstack()[list(methods)].dropna()
                labels = {"structure": structure, "measure": name, "unit": unit, "cases": len(values)}
                numbers = patient_numbers(values.index, patients)
                for method, figures in zip(methods, _figures(values.to_numpy(), MEASURES[name], numbers)):
                    rows.append(labels | {"method": method} | figures)
    return pd.DataFrame(rows, columns=COLUMNS).astype({"structure": "string", "unit": "string"})


def _figures(values: Array, measure: Measure, patients: Array) -> Iterator[dict[str, Any]]:
    """Yield the `FIGURES` of each method, from (case, method) values."""
    if not len(values):
        return
    means = values.mean(axis=0)
    best = np.abs(means - measure.ideal).argmin()
    is_best = np.arange(len(means)) == best
    p = low = high = difference_low = difference_high = np.full(len(means), np.nan)
    if len(set(patients)) >= FEWEST_CASES_TO_COMPARE:
        p = paired_tests(values, patients)[best]
        low, high = mean_intervals(values.T, unseen_values(measure), patients)[1:].clip(*measure.bounds)
        ends = mean_intervals(values.T - values[:, best], unseen_differences(measure, values), patients)[1:]
        difference_low, difference_high = np.where(is_best, 0, ends)
    for figures in zip(means, low, high, is_best, means - means[best], difference_low, difference_high, p):
        yield dict(zip(FIGURES, figures))
