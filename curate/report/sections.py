"""The audit's tables, cut to what a page can hold and arranged as it shows them."""

import re
from collections import defaultdict
from typing import TYPE_CHECKING, Any

from curate.findings import KINDS
from curate.report.plots import Axis, spread
from curate.report.privacy import without_paths
from curate.report.summary import FAULTS, Tables, some, standings
from curate.text import sentence

if TYPE_CHECKING:
    from pandas import DataFrame

MAX_ROWS = 1000
"""Of the queue, of the findings, and of all structures' rater tables together. The CSV files have the rest."""

MAX_MATRIX = 40
"""Raters in an agreement matrix."""

Row = dict[str, Any]


def records(table: DataFrame) -> list[Row]:
    """Plain rows, with None for every kind of null."""
    rows: list[Row] = table.astype(object).where(table.notna(), None).to_dict("records")
    return rows


def natural(name: str | None) -> list[str]:
    """Sorts rater 2 before rater 10."""
    return [part.zfill(20) if part.isdigit() else part for part in re.split(r"(\d+)", (name or "").casefold())]


def with_best_dice(tables: Tables) -> Tables:
    """The page shows one Dice for a rater: the adjusted one, or the plain mean where that is undefined."""
    raters = tables["raters"]
    plain = raters["adjusted_dice"].isna()
    columns = {
        f"adjusted_{name}": raters[f"adjusted_{name}"].mask(plain, raters[name])
        for name in ("dice", "dice_low", "dice_high")
    }
    return {**tables, "raters": raters.assign(**columns)}


def overview(tables: Tables) -> list[Row]:
    """Each rater over all structures, with the structures on which they stand out."""
    raters, found, standing = tables["raters"], tables["findings"], standings(tables["pairs"])
    traits = {
        "agrees more than most": standing[standing["ahead"]],
        "agrees less than most": standing[standing["behind"]],
        "draws large": found[found["kind"] == "large"],
        "draws small": found[found["kind"] == "small"],
    }
    where = {trait: dict(list(rows.groupby("rater")["structure"])) for trait, rows in traits.items()}
    cases = tables["ratings"].groupby("rater")["case"].nunique()
    faults = found.loc[found["kind"].isin(FAULTS), "rater"].value_counts()
    rows = [
        {
            "rater": rater,
            "cases": cases[rater],
            "dice": float(dice.mean()) if len(dice := own.dropna()) else None,
            "by_structure": dice.to_dict(),
            "faults": faults.get(rater, 0),
            "traits": {trait: some(who[rater], "structure") for trait, who in where.items() if rater in who},
        }
        for rater, own in raters.set_index("structure").groupby("rater")["adjusted_dice"]
    ]
    return _best_first(rows, "dice")[-MAX_ROWS:]


def structures(tables: Tables) -> list[Row]:
    """The raters of each structure; if they are too many, of the structures with least agreement."""
    raters, pairs, ratings = (dict(list(tables[name].groupby("structure"))) for name in ("raters", "pairs", "ratings"))
    sections: list[Row] = []
    room = MAX_ROWS
    for name in tables["agreement"].sort_values(["dice", "structure"])["structure"]:
        if name not in raters or (sections and len(raters[name]) > room):
            continue
        rows = _best_first(records(raters[name]), "adjusted_dice")[-room:]
        room -= len(rows)
        sections.append(
            {
                "name": name,
                "rows": rows,
                "unit": rows[0]["unit"] or "",
                "axis": Axis.up_to_one(raters[name][["adjusted_dice", "adjusted_dice_low"]].min()),
                "matrix": _matrix(pairs[name]) if name in pairs and len(rows) <= MAX_MATRIX else None,
                "volume_bias": _bias(rows, ratings[name], "volume_bias", least=0.1),
                "boundary_bias": _bias(
                    rows, ratings[name][ratings[name]["unit"] == rows[0]["unit"]], "boundary_bias", 1
                ),
            }
        )
    return sorted(sections, key=lambda section: natural(section["name"]))


def findings(tables: Tables, failed: bool) -> list[Row]:
    """The failures, or all the other findings; most urgent first."""
    table, urgency = tables["findings"], {kind: place for place, kind in enumerate(KINDS)}
    rows = records(table[(table["kind"] == "failed") == failed])
    if failed:
        rows = [{**row, "message": sentence(without_paths(row["message"]))} for row in rows]
    return sorted(
        rows,
        key=lambda row: (urgency.get(row["kind"], 0), *(natural(row[key]) for key in ("case", "structure", "rater"))),
    )


def queue(tables: Tables, found: list[Row]) -> list[Row]:
    """The head of the review queue, each entry with the message and kind of its findings, each told once."""
    by_entry: dict[tuple[str, str], dict[str, str]] = defaultdict(dict)
    for finding in found:
        by_entry[finding["case"], finding["structure"]][finding["message"]] = finding["kind"]
    return [
        {**row, "found": list(by_entry[row["case"], row["structure"]].items())}
        for row in records(tables["cases"][:MAX_ROWS])
    ]


def _best_first(rows: list[Row], measure: str) -> list[Row]:
    return sorted(rows, key=lambda row: (row[measure] is None, -round(row[measure] or 0, 9), natural(row["rater"])))


def _matrix(pairs: DataFrame) -> Row:
    dice = {}
    for rater, other, value in pairs.dropna(subset="dice")[["rater", "other_rater", "dice"]].itertuples(index=False):
        dice[rater, other] = dice[other, rater] = value
    return {"dice": dice, "axis": Axis.up_to_one(dice.values())}


def _bias(rows: list[Row], ratings: DataFrame, measure: str, least: float) -> Row | None:
    if all(row[measure] is None for row in rows):
        return None
    cases = {rater: spread(values.to_numpy()) for rater, values in ratings.groupby("rater")[measure]}
    # One wild case must not squeeze everything else into the middle.
    reach = [ratings[measure].abs().quantile(0.9), *(1.2 * (row[measure] or 0) for row in rows)]
    return {"measure": measure, "axis": Axis.about_zero(reach, least), "cases": cases}
