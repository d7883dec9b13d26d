"""Running a comparison, and its result."""

from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from typing import TYPE_CHECKING, Any

import numpy as np

from curate.comparison.held_out import held_out
from curate.comparison.measures import MEASURES
from curate.comparison.options import CompareOptions
from curate.comparison.survey import survey
from curate.errors import InputError
from curate.findings import Finding
from curate.fusion.cohort import Named
from curate.model import Case
from curate.tasks import Mapper
from curate.text import counted, joined

if TYPE_CHECKING:
    import pandas as pd

_AGAINST = {"reference": "the reference", "raters": "raters left out", "own consensus": "each method's own consensus"}


@dataclass(frozen=True, eq=False)
class Comparison:
    scores: pd.DataFrame
    """A row for each case, structure and method: the mean over its judges and draws."""
    summary: pd.DataFrame
    """A row for each structure, measure and method. A null structure is all of them together."""
    verdict: str
    notes: tuple[str, ...]
    failures: tuple[Finding, ...]

    @property
    def methods(self) -> list[str]:
        """By Dice, the best first."""
        return list(self.overall()["Dice (%)"].sort_values("mean", ascending=False, kind="stable").index)

    def overall(self, brief: bool = False) -> dict[str, pd.DataFrame]:
        """By a heading for each measure: its figures for all structures by method, with shares in per cent."""
        parts, overall = {}, self.summary[self.summary["structure"].isna()].fillna({"unit": "%"})
        for (measure, unit), own in overall.groupby(["measure", "unit"], sort=False):
            figures = own.set_index("method")[["mean", "low", "high", "best", "p"]]
            figures[["mean", "low", "high"]] *= 100 if unit == "%" else 1
            parts[f"{MEASURES[measure].brief if brief else MEASURES[measure].title} ({unit})"] = figures
        return parts

    def table(self) -> pd.DataFrame:
        """The overall figures as text, for printing: means, and for Dice also the interval and p against the best."""
        parts = self.overall(brief=True)
        dice = parts["Dice (%)"]
        table = dice[[]].assign(**{heading: own["mean"].map("{:.1f}".format) for heading, own in parts.items()})
        if dice["low"].notna().all():
            table.insert(1, "95% interval", [f"{own.low:.1f} to {own.high:.1f}" for own in dice.itertuples()])
            table.insert(2, "p", ["best" if own.best else _p(own.p) for own in dice.itertuples()])
        return table.loc[self.methods].reset_index()


def compare_methods[Handle: Named](
    cases: Sequence[Handle], load: Callable[[Handle], Case], run: Mapper, options: CompareOptions
) -> Comparison:
    """Score the methods on a cohort. A case that fails is reported, and left out for all methods alike."""
    entries, failures = survey(cases, load, run, options.rules)
    if options.protocol == "classifier":
        from curate.comparison.classifier import cross_validated  # It brings in numba.

        results = cross_validated(entries, load, run, options)
    else:
        results = held_out(entries, load, run, options)
    failures += results.failures
    if not results.rows:
        reasons = [*results.notes, *(f"Case {own.case} failed: {own.message}" for own in failures[:1])]
        why = " ".join(reasons) or "Nobody drew anything."
        raise InputError(f"These data cannot compare methods. {why} {_remedy(options)}")

    # Only here, so that workers need no pandas.
    import pandas as pd

    from curate.comparison.summary import summarise

    keys = ["case", "structure", "method", "against", "unit"]
    scores = pd.DataFrame(results.rows).groupby(keys, sort=False)[list(MEASURES)].mean()
    scores = scores.reset_index().sort_values(keys[:2], kind="stable", ignore_index=True)
    summary = summarise(scores, options.methods, options.seed)
    notes = (*results.notes, *_caveats(results.rows))
    return Comparison(scores, summary, _verdict(scores, summary), notes, tuple(dict.fromkeys(failures)))


def _remedy(options: CompareOptions) -> str:
    if options.protocol == "classifier":
        return "The classifier protocol needs five cases with images."
    if options.raters is not None:
        return "Pass fewer --raters, or none."
    return "A comparison needs three raters of a case, or two and a gold mask: see ingest's --references."


def _verdict(scores: pd.DataFrame, summary: pd.DataFrame) -> str:
    from curate.comparison.summary import FEWEST_CASES, LEVEL

    dice = summary[summary["structure"].isna() & (summary["measure"] == "dice")]
    best = dice[dice["best"]].iloc[0]
    against = " or ".join(_AGAINST[own] for own in sorted(set(scores["against"])))
    setting = f"Against {against} on {counted(int(best['cases']), 'case')}"
    if len(dice) == 1:
        return f"{setting}, {best['method']} has a mean Dice of {best['mean']:.1%}."
    if (dice["difference"] == 0).all():
        return f"{setting}, all methods have the same mean Dice, {best['mean']:.1%}."
    lead = f"{setting}, {best['method']} has the highest mean Dice, {best['mean']:.1%}"
    if best["cases"] < FEWEST_CASES:
        return f"{lead}, but fewer than {FEWEST_CASES} cases cannot tell methods apart."
    close = list(dice.loc[dice["p"] >= LEVEL, "method"])
    if not close:
        return f"{lead}, clearly above the rest."
    others = "any of the others" if len(close) == len(dice) - 1 > 2 else joined(close)
    return f"{lead}, but these data cannot tell it from {others}."


def _caveats(rows: Sequence[dict[str, Any]]) -> Iterator[str]:
    if cases := {row["case"] for row in rows if np.isnan(row["hausdorff"])}:
        yield (
            f"In {counted(len(cases), 'case')}, a consensus or its judge was empty. Dice and S count that; "
            "the distances leave it out for all methods."
        )


def _p(value: float) -> str:
    return "<0.001" if value < 0.001 else f"{value:.3f}"
