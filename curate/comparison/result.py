"""The result of a comparison: each method's mean, its interval and a test against the best, and the same in words."""

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass
from typing import Any, NamedTuple

import numpy as np
import pandas as pd

from curate.findings import Finding
from curate.grid import Array
from curate.metrics.registry import COMPARED, MEASURES, Measure
from curate.metrics.statistics import (
    LEVEL,
    mean_intervals,
    paired_tests,
    patient_numbers,
    unseen_differences,
    unseen_values,
)
from curate.text import counted, joined

FEWEST_CASES_TO_COMPARE = 5
"""Fewer cases give no intervals and no tests."""

_AGAINST = {"reference": "the reference", "raters": "raters left out", "own consensus": "each method's own consensus"}
FIGURES = ("mean", "low", "high", "best", "difference", "difference_low", "difference_high", "p")
COLUMNS = ("structure", "measure", "unit", "method", "cases", *FIGURES)


class Overall(NamedTuple):
    """One measure over all structures."""

    measure: str
    unit: str
    """`mm`, `px`, or `%` for what the tables hold as a fraction."""
    figures: pd.DataFrame
    """The columns `mean`, `low`, `high`, `best` and `p`, indexed by method."""


@dataclass(frozen=True, eq=False)
class Comparison:
    scores: pd.DataFrame
    """A row for each case, structure and method, with its mean over the raters and draws that scored it."""
    summary: pd.DataFrame
    """A row for each structure, measure and method. A null structure stands for all of them together."""
    notes: tuple[str, ...]
    failures: tuple[Finding, ...]

    @property
    def methods(self) -> list[str]:
        """The methods by their mean Dice, the best first."""
        return list(self._dice().sort_values("mean", ascending=False, kind="stable").index)

    @property
    def verdict(self) -> str:
        """A sentence that names the best method, and those that the data cannot tell from it."""
        dice = self.summary[self.summary["structure"].isna() & (self.summary["measure"] == "dice")]
        best = dice[dice["best"]].iloc[0]
        against = " or ".join(_AGAINST[own] for own in sorted(set(self.scores["against"])))
        setting = f"Against {against} on {counted(int(best['cases']), 'case')}"
        if len(dice) == 1:
            return f"{setting}, {best['method']} has a mean Dice of {best['mean']:.1%}."
        if (dice["difference"] == 0).all():
            return f"{setting}, all methods have the same mean Dice, {best['mean']:.1%}."
        lead = f"{setting}, {best['method']} has the highest mean Dice, {best['mean']:.1%}"
        if dice["p"].isna().all():
            return f"{lead}, but fewer than {FEWEST_CASES_TO_COMPARE} cases cannot tell methods apart."
        close = list(dice.loc[dice["p"] >= LEVEL, "method"])
        if not close:
            return f"{lead}, clearly above the rest."
        if len(close) > 2 and len(close) == len(dice) - 1:
            return f"{lead}, but these data cannot tell it from any of the others."
        return f"{lead}, but these data cannot tell it from {joined(close)}."

    def overall(self) -> list[Overall]:
        """Return each measure's figures for all structures together, with fractions in per cent."""
        parts = []
        rows = self.summary[self.summary["structure"].isna()].fillna({"unit": "%"})
        for (measure, unit), own in rows.groupby(["measure", "unit"], sort=False):
            figures = own.set_index("method")[["mean", "low", "high", "best", "p"]]
            if unit == "%":
                figures[["mean", "low", "high"]] *= 100
            parts.append(Overall(measure, unit, figures))
        return parts

    def table(self) -> pd.DataFrame:
        """Return the overall means as text for printing, and for Dice also the interval and p against the best."""
        dice = self._dice()
        means = {f"{COMPARED[name]} ({unit})": own["mean"].map("{:.1f}".format) for name, unit, own in self.overall()}
        table = dice[[]].assign(**means)
        if dice["low"].notna().all():
            table.insert(1, "95% interval", [f"{own.low:.1f} to {own.high:.1f}" for own in dice.itertuples()])
            table.insert(2, "p", ["best" if own.best else _format_p(own.p) for own in dice.itertuples()])
        return table.loc[self.methods].reset_index()

    def _dice(self) -> pd.DataFrame:
        return next(part.figures for part in self.overall() if part.measure == "dice")


def _format_p(value: float) -> str:
    return "<0.001" if value < 0.001 else f"{value:.3f}"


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
