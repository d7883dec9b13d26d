"""Reading one of the user's columns from a manifest, to give results for each of its values."""

import math
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Any

from curate.errors import UsageError
from curate.manifest.row import CaseRows
from curate.text import compact, listed

MOST_GROUPS = 200
"""A column with more values names cases or days, not groups, and its table would be too long to read."""


@dataclass(frozen=True)
class Grouping:
    """The values of one column. It may describe cases, as a site does, or single masks, as a drawing tool does."""

    column: str
    of_cases: Mapping[str, str]
    """The value of each case whose rows agree on it."""
    of_masks: Mapping[tuple[str, str, bool, str], str]
    """The value by case, structure, whether the author is a candidate, and the author's name."""

    def value_of(self, case: str, structure: str, is_candidate: bool, name: str) -> str | None:
        return self.of_masks.get((case, structure, is_candidate, name), self.of_cases.get(case))


def grouping_by(name: str, cases: Sequence[CaseRows]) -> Grouping:
    """Return the values of the named column, or refuse a column that is missing or has too many."""
    columns = {column for case in cases for row in case.rows for column in row.extra}
    matching = [name] if name in columns else sorted(column for column in columns if compact(column) == compact(name))
    if not matching:
        remedy = f"It has: {listed(columns, 20)}." if columns else "Give it in a table to `curate ingest --table`."
        raise UsageError(f"--by names no column '{name}' of your own in the manifest. {remedy}")
    column = matching[0]
    of_cases, of_masks = {}, {}
    for case in cases:
        filled = [(row, _text(row.extra.get(column))) for row in case.rows if _text(row.extra.get(column))]
        shared = {value for row, value in filled if row.role.votes} or {value for _, value in filled}
        if len(shared) == 1:
            of_cases[case.name] = shared.pop()
        # A rater's first read is written last, and so decides.
        for row, value in reversed(filled):
            of_masks[case.name, row.structure.name, row.role.is_candidate, row.rater] = value
    count = len(set(of_masks.values()))
    if count > MOST_GROUPS:
        raise UsageError(
            f"The column '{column}' has {count:,} values, and --by takes up to {MOST_GROUPS}. "
            "Add a coarser one, such as the month in place of the day."
        )
    return Grouping(column, of_cases, of_masks)


def _text(cell: Any) -> str:
    """Return a cell as text. pandas turns a column of whole numbers with a gap into floats, with NaN for the gap."""
    if cell is None or (isinstance(cell, float) and math.isnan(cell)):
        return ""
    if isinstance(cell, float) and cell.is_integer():
        return str(int(cell))
    return str(cell).strip()
