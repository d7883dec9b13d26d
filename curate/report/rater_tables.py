"""The audit arranged by rater: an overview, and each structure's table and plots, cut to what a page can hold."""

from dataclasses import dataclass
from typing import TYPE_CHECKING

from curate.metrics.registry import AUDITED, Measure
from curate.report.cells import Cells, alphabetical, cells_of
from curate.report.plots import Axis, spread
from curate.report.summary import Tables, some, standings, suspect_masks

if TYPE_CHECKING:
    from pandas import DataFrame

MAX_ROWS = 1000
"""A table shows this many rows, and so do all structures' rater tables together. The CSV files have the rest."""
MAX_MATRIX = 40
"""An agreement matrix is drawn for up to this many raters."""
ALL_OPEN = 6
"""Up to this many structures, every table is open. Beyond, only those in which a rater is clearly behind."""
NOT_TABULATED = ("dice", "jaccard", "hausdorff", "object_sensitivity", "object_precision")
"""Dice has a column and a plot of its own, and the others say little that their neighbours do not."""


@dataclass(frozen=True)
class RaterOverview:
    """One rater over all structures."""

    rater: str
    cases: int
    dice: float | None
    """The mean over the structures."""
    dice_by_structure: dict[str, float | None]
    suspect_masks: int
    traits: dict[str, str]
    """Each way in which the rater stands out, with the structures concerned."""


class BiasPlot:
    """One measure of bias, with the single cases that are marked beside each rater's mean."""

    def __init__(self, rows: list[Cells], ratings: DataFrame, measure: str, least: float) -> None:
        self.measure = measure
        self.has_values = any(row[measure] is not None for row in rows)
        self.single_cases = {rater: spread(values.to_numpy()) for rater, values in ratings.groupby("rater")[measure]}
        # The axis holds every mean and nine in ten cases, so that one wild case cannot squeeze the rest together.
        reach = [ratings[measure].abs().quantile(0.9), *(1.2 * (row[measure] or 0) for row in rows)]
        self.axis = Axis.about_zero(reach, least)


class StructureSection:
    """One structure's table of raters, best first, and its plots. Beyond `room` raters, the best are left out."""

    def __init__(
        self, raters: DataFrame, ratings: DataFrame, pairs: DataFrame | None, room: int, is_open: bool
    ) -> None:
        self.rows = sorted(cells_of(raters), key=lambda row: _best_first(row["adjusted_dice"], row["rater"]))[-room:]
        self.name, self.unit, self.is_open = self.rows[0]["structure"], self.rows[0]["unit"] or "", is_open
        self.measures = _telling_measures(self.rows)
        self.dice_axis = Axis.up_to_one(raters[["adjusted_dice", "adjusted_dice_low"]].min())
        self.consistency_axis = Axis.from_zero(raters[["self_consistency", "self_consistency_high"]].max(), 0.01)
        self.volume_bias = BiasPlot(self.rows, ratings, "volume_bias", least=0.1)
        self.boundary_bias = BiasPlot(self.rows, ratings[ratings["unit"] == self.unit], "boundary_bias", least=1)
        self.pair_dice: dict[tuple[str, str], float] = {}
        if pairs is not None and len(self.rows) <= MAX_MATRIX:
            for rater, other, dice in pairs.dropna(subset="dice")[["rater", "other_rater", "dice"]].to_numpy():
                self.pair_dice[rater, other] = self.pair_dice[other, rater] = dice
        self.pair_axis = Axis.up_to_one(self.pair_dice.values())


def overview(tables: Tables) -> list[RaterOverview]:
    """Return the raters by their mean Dice, best first. If they are too many, the best are left out."""
    findings, standing = tables["findings"], standings(tables["pairs"])
    traits = {
        "agrees more than most": standing[standing["ahead"]],
        "agrees less than most": standing[standing["behind"]],
        "draws large": findings[findings["kind"] == "large"],
        "draws small": findings[findings["kind"] == "small"],
    }
    structures = {trait: dict(list(rows.groupby("rater")["structure"])) for trait, rows in traits.items()}
    cases = tables["ratings"].groupby("rater")["case"].nunique()
    suspect = suspect_masks(findings)
    rows = []
    for rater, dice in _with_shown_dice(tables["raters"]).set_index("structure").groupby("rater")["adjusted_dice"]:
        dice = dice.dropna()
        own_traits = {trait: some(where[rater], "structure") for trait, where in structures.items() if rater in where}
        mean = float(dice.mean()) if len(dice) else None
        rows.append(RaterOverview(rater, cases[rater], mean, dice.to_dict(), suspect.get(rater, 0), own_traits))
    return sorted(rows, key=lambda row: _best_first(row.dice, row.rater))[-MAX_ROWS:]


def structure_sections(tables: Tables) -> list[StructureSection]:
    """Return a section for each structure, or for those with least agreement if their raters are too many."""
    raters = dict(list(_with_shown_dice(tables["raters"]).groupby("structure")))
    pairs = dict(list(tables["pairs"].groupby("structure")))
    ratings = dict(list(tables["ratings"].groupby("structure")))
    standing = standings(tables["pairs"])
    with_laggard = set(standing.loc[standing["behind"], "structure"])

    sections: list[StructureSection] = []
    room = MAX_ROWS
    for name in tables["agreement"].sort_values(["dice", "structure"])["structure"]:
        if name not in raters or (sections and len(raters[name]) > room):
            continue
        is_open = len(raters) <= ALL_OPEN or not sections or name in with_laggard
        sections.append(StructureSection(raters[name], ratings[name], pairs.get(name), room, is_open))
        room -= len(sections[-1].rows)
    return sorted(sections, key=lambda section: alphabetical(section.name))


def _with_shown_dice(raters: DataFrame) -> DataFrame:
    """Fill in the plain mean Dice where the adjusted one is undefined, since the page shows only one."""
    undefined = raters["adjusted_dice"].isna()
    columns = ("dice", "dice_low", "dice_high")
    return raters.assign(
        **{f"adjusted_{name}": raters[f"adjusted_{name}"].mask(undefined, raters[name]) for name in columns}
    )


def _telling_measures(rows: list[Cells]) -> list[Measure]:
    """Return the measures that are not zero, undefined or, for objects, perfect for all these raters."""

    def tells(measure: Measure) -> bool:
        values = {row[measure.name] for row in rows} - {None}
        return bool(values - {measure.ideal}) if measure.by_object else any(values)

    return [measure for name, measure in AUDITED.items() if name not in NOT_TABULATED and tells(measure)]


def _best_first(dice: float | None, rater: str) -> tuple[object, ...]:
    # Rounding keeps the order of equal raters from depending on the last bits of a sum.
    return dice is None, -round(dice or 0, 9), alphabetical(rater)
