"""Means over cases as the cohort's tables give them: in one unit, with intervals over patients."""

from collections import Counter
from collections.abc import Iterable, Iterator, Mapping
from typing import Any

import numpy as np
import pandas as pd

from curate.auditing.tables import Row
from curate.grid import Array
from curate.metrics.registry import Direction, Measure
from curate.metrics.statistics import FEWEST_PATIENTS, mean_of

TOO_FEW = f"it takes {FEWEST_PATIENTS} cases of different patients"


def usable_values(rows: pd.DataFrame, measures: Mapping[str, Measure], unit: str) -> Iterator[tuple[Measure, Array]]:
    """Yield each measure with its column of the rows, in which the values that must not enter a mean are NaN."""
    in_other_unit = rows["unit"].to_numpy() != unit
    misplaced = rows["misplaced"].to_numpy(bool) if "misplaced" in rows else np.zeros(len(rows), bool)
    for name, measure in measures.items():
        values = rows[name].to_numpy(float, copy=True)
        if measure.depends_on_spacing:
            values[in_other_unit] = np.nan
        if measure.direction is Direction.ZERO:
            # A bias is a habit of drawing, about which a misplaced mask says nothing.
            values[misplaced] = np.nan
        yield measure, values


def means_over_cases(rows: pd.DataFrame, measures: Mapping[str, Measure], unit: str) -> dict[str, float | None]:
    """Return the columns of each measure's mean and interval, from a row for each case."""
    columns: dict[str, float | None] = {}
    patients = patients_of(rows)
    for measure, values in usable_values(rows, measures, unit):
        columns |= mean_of(values, measure, patients).columns(measure.name, *measure.bounds)
    return columns


def patients_of(rows: pd.DataFrame) -> Array | None:
    """Return the number of each row's patient, or None if no two rows share one."""
    return None if rows["patient"].is_unique else rows["patient"].to_numpy()


def explain_intervals(row: Row, *other_columns: str) -> None:
    """Give too few cases as the reason for the missing interval of each value, and for the other columns."""
    ends = [name for name in row if name.endswith(("_low", "_high")) and row[name.rpartition("_")[0]] is not None]
    row.explain(TOO_FEW, *other_columns, *ends)


def commonest(values: Iterable[Any]) -> Any:
    """Return the most frequent value; of several, the first in sorted order."""
    return Counter(sorted(values)).most_common(1)[0][0]
