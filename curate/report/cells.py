"""Table rows as the templates take them."""

from typing import TYPE_CHECKING, Any

from curate.text import natural

if TYPE_CHECKING:
    from pandas import DataFrame

type Cells = dict[str, Any]
"""One row of an audit table by column name, with None for every kind of null."""


def cells_of(table: DataFrame) -> list[Cells]:
    names = table.columns.tolist()
    return [dict(zip(names, row)) for row in table.to_numpy(object, copy=True, na_value=None).tolist()]


def alphabetical(name: str | None) -> list[tuple[int, str]]:
    """Return a sort key that ignores letter case, and puts rater 2 before rater 10."""
    return natural((name or "").casefold())
