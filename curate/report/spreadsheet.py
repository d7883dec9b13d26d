"""Tables as CSV files that a spreadsheet opens safely."""

import csv
import io
import re
from collections.abc import Iterable
from typing import TYPE_CHECKING

if TYPE_CHECKING:
    from pandas import DataFrame

FORMULA = re.compile(r"[\t\r\n]|\s*[=+\-@＝＋－＠]")
"""A spreadsheet runs a cell that starts like this as a formula."""


def to_csv(table: DataFrame) -> bytes:
    """Return the table in UTF-8, with the byte order mark that Excel needs, and with no cell that would be run."""
    safe = table.rename(columns=guarded)
    for column in safe.select_dtypes(exclude=["number", "bool"]):
        safe[column] = safe[column].astype(object).map(guarded)
    text: str = safe.to_csv(index=False, lineterminator="\r\n")
    return text.encode("utf-8-sig")


def rows_to_csv(rows: Iterable[Iterable[object]]) -> bytes:
    """Return what `to_csv` does, from rows of which the first is the header."""
    text = io.StringIO()
    csv.writer(text).writerows(map(guarded, row) for row in rows)
    return text.getvalue().encode("utf-8-sig")


def guarded(cell: object) -> object:
    """Return the cell, with an apostrophe in front if it is text that a spreadsheet would run as a formula."""
    if isinstance(cell, str) and FORMULA.match(cell):
        return f"'{cell}"
    return cell


def unguarded(cell: str) -> str:
    """Undo `guarded`."""
    if cell.startswith("'") and FORMULA.match(cell[1:]):
        return cell[1:]
    return cell
