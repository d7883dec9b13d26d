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


@dataclass(frozen=True)
class AgreementMatrix:
    dice: dict[tuple[str, str], float]
    """The Dice of each pair of raters, in both orders."""
    axis: Axis


@dataclass(frozen=True)
class BiasPlot:
    measure: str
    axis: Axis
    single_cases: dict[str, list[float]]
    """The values that are marked beside each rater's mean."""


@dataclass(frozen=True)
class StructureSection:
    name: str
    rows: list[Cells]
    """Rows of the table `raters`, best first."""
    unit: str
    is_open: bool
    measures: list[Measure]
    """The measures that are not zero, undefined or, for objects, perfect for all these raters."""
    dice_axis: Axis
    consistency_axis: Axis
    matrix: AgreementMatrix | None
    volume_bias: BiasPlot | None
    boundary_bias: BiasPlot | None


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
        rows = sorted(cells_of(raters[name]), key=lambda row: _best_first(row["adjusted_dice"], row["rater"]))[-room:]
        room -= len(rows)
        unit = rows[0]["unit"] or ""
        section = StructureSection(
            name=name,
            rows=rows,
            unit=unit,
            is_open=len(raters) <= ALL_OPEN or not sections or name in with_laggard,
            measures=_telling_measures(rows),
            dice_axis=Axis.up_to_one(raters[name][["adjusted_dice", "adjusted_dice_low"]].min()),
            consistency_axis=Axis.from_zero(raters[name][["self_consistency", "self_consistency_high"]].max(), 0.01),
            matrix=_matrix(pairs[name]) if name in pairs and len(rows) <= MAX_MATRIX else None,
            volume_bias=_bias_plot(rows, ratings[name], "volume_bias", least=0.1),
            boundary_bias=_bias_plot(rows, ratings[name][ratings[name]["unit"] == unit], "boundary_bias", least=1),
        )
        sections.append(section)
    return sorted(sections, key=lambda section: alphabetical(section.name))


def _with_shown_dice(raters: DataFrame) -> DataFrame:
    """Fill in the plain mean Dice where the adjusted one is undefined, since the page shows only one."""
    undefined = raters["adjusted_dice"].isna()
    columns = ("dice", "dice_low", "dice_high")
    return raters.assign(
        **{f"adjusted_{name}": raters[f"adjusted_{name}"].mask(undefined, raters[name]) for name in columns}
    )


def _telling_measures(rows: list[Cells]) -> list[Measure]:
    def tells(measure: Measure) -> bool:
        values = {row[measure.name] for row in rows} - {None}
        return bool(values - {measure.ideal}) if measure.by_object else any(values)

    return [measure for name, measure in AUDITED.items() if name not in NOT_TABULATED and tells(measure)]


def _best_first(dice: float | None, rater: str) -> tuple[object, ...]:
    # Rounding keeps the order of equal raters from depending on the last bits of a sum.
    return dice is None, -round(dice or 0, 9), alphabetical(rater)


def _matrix(pairs: DataFrame) -> AgreementMatrix:
    dice = {}
    for rater, other, value in pairs.dropna(subset="dice")[["rater", "other_rater", "dice"]].itertuples(index=False):
        dice[rater, other] = dice[other, rater] = value
    return AgreementMatrix(dice, Axis.up_to_one(dice.values()))


def _bias_plot(rows: list[Cells], ratings: DataFrame, measure: str, least: float) -> BiasPlot | None:
    if all(row[measure] is None for row in rows):
        return None
    single_cases = {rater: spread(values.to_numpy()) for rater, values in ratings.groupby("rater")[measure]}
    # The axis holds every mean and nine in ten cases, so that one wild case cannot squeeze the rest into the middle.
    reach = [ratings[measure].abs().quantile(0.9), *(1.2 * (row[measure] or 0) for row in rows)]
    return BiasPlot(measure, Axis.about_zero(reach, least), single_cases)
