"""The cells of a CSV, TSV, xlsx or Parquet table, under its header, wherever on the sheet that is."""

import csv
import io
import math
import re
import warnings
from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from curate.errors import InputError
from curate.ingestion.text_files import read_text
from curate.manifest.parquet import read_columns
from curate.text import listed

MAX_ROWS = 2_000_000
MAX_XLSX_BYTES = 2**30
"""The limit on a workbook's size when it is unpacked."""

_TITLE_ROWS = 50
"""How many rows may stand above the header."""

_SEPARATORS = ",;\t|"


@dataclass(frozen=True)
class Sheet:
    """The header of a table, and the rows below it."""

    header: list[str]
    rows: list[tuple[int, list[Any]]]
    """Each row with the number that a spreadsheet shows beside it. Blank cells are None."""


def read_sheet(path: Path, is_header: Callable[[Sequence[str]], bool], wanted: str) -> Sheet:
    """Return the one table in the file whose header `is_header` accepts. `wanted` describes that header to users."""
    widest_row: list[str] = []
    sheets = []
    for candidate in _candidate_tables(path):
        rows = ((number, [_cell(cell) for cell in row]) for number, row in enumerate(candidate, 1))
        for number, row in rows:
            names = ["" if cell is None else str(cell) for cell in row]
            if is_header(names):
                sheets.append(Sheet(names, list(_body(path, rows, names))))
                break
            widest_row = max(widest_row, list(filter(None, names)), key=len)
            if number > _TITLE_ROWS:
                break
    if len(sheets) > 1:
        raise InputError(f"{path}: several of its sheets list annotations. Put them all on one, or save one alone.")
    if not sheets:
        found = f"its widest row holds {listed(map(repr, widest_row), 8)}" if widest_row else "it is empty"
        raise InputError(f"{path}: it needs a header row with {wanted}; {found}.")
    return sheets[0]


def _candidate_tables(path: Path) -> Iterable[Iterable[Sequence[Any]]]:
    """Return the rows of each sheet of a workbook, or of a text file as split by each separator."""
    suffix = path.suffix.lower()
    if suffix in (".xls", ".ods", ".numbers", ".xlsb"):
        raise InputError(f"{path}: {suffix} files cannot be read. Save it as .xlsx or as CSV UTF-8.")
    if suffix in (".xlsx", ".xlsm"):
        return _workbook(path)
    return _parquet(path) if suffix == ".parquet" else _text(path)


def _body(path: Path, rows: Iterable[tuple[int, list[Any]]], header: Sequence[str]) -> Iterator[tuple[int, list[Any]]]:
    """Yield the rows as wide as the header, without blank rows and repeats of the header."""
    for number, row in rows:
        if number > MAX_ROWS:
            raise InputError(f"{path}: it has more than {MAX_ROWS:,} rows, which is the limit. Split the cohort.")
        if any(cell is not None for cell in row[len(header) :]):
            raise InputError(
                f"{path}, row {number}: it has more cells than the header. Put quotes around a cell that holds the "
                "separator, or name the column."
            )
        cells = (row + [None] * len(header))[: len(header)]
        if any(cell is not None for cell in cells) and [cell or "" for cell in cells] != header:
            yield number, cells


def _cell(value: Any) -> Any:
    """Return the value without spaces and invisible characters around it, or None if it is blank or not a number."""
    if isinstance(value, str):
        return value.strip().strip("\u200b\ufeff") or None
    return None if isinstance(value, float) and math.isnan(value) else value


def _text(path: Path) -> Iterator[Iterator[list[str]]]:
    """Return the file's rows as split by each separator in turn; only the right one gives a header."""
    text = read_text(path, 'Save it from the spreadsheet as "CSV UTF-8" or as .xlsx.')

    def rows(separator: str) -> Iterator[list[str]]:
        reader = csv.reader(io.StringIO(text), delimiter=separator, skipinitialspace=True)
        try:
            yield from reader
        except csv.Error as error:
            raise InputError(f"{path}, row {reader.line_num}: {error}. Look for a quote that is not closed.") from error

    return map(rows, _SEPARATORS)


def _parquet(path: Path) -> list[Iterable[Sequence[Any]]]:
    columns = read_columns(path)
    return [[list(columns), *zip(*columns.values())]]


def _workbook(path: Path) -> list[Iterable[Sequence[Any]]]:
    import zipfile

    import openpyxl

    try:
        with path.open("rb") as stream, warnings.catch_warnings(action="ignore"):
            if sum(member.file_size for member in zipfile.ZipFile(stream).infolist()) > MAX_XLSX_BYTES:
                raise InputError("it unpacks to more than the limit of 1 GiB. Save the list alone as CSV UTF-8.")
            # A formula that no spreadsheet has calculated yet has no value, and must not pass for a blank.
            values, formulas = (
                openpyxl.load_workbook(stream, read_only=True, data_only=only) for only in (True, False)
            )
            return [
                [list(map(_shown, *cells)) for cells in zip(_rows(sheet), _rows(formulas[sheet.title]))]
                for sheet in values.worksheets
                if sheet.sheet_state == "visible"
            ]
    except InputError as error:
        raise InputError(f"{path}: {error}") from error
    except Exception as error:
        raise InputError(f"{path}: it cannot be read as xlsx ({error}). Save it again, without a password.") from error


def _rows(sheet: Any) -> Any:
    """Return all rows of a worksheet, whatever size the program that wrote it claims."""
    sheet.reset_dimensions()
    return sheet.iter_rows()


def _shown(cell: Any, formula: Any) -> Any:
    """Return a cell's value as it is shown: 7 in the format 000 is the 007 that its user sees."""
    if cell.value is None and formula.data_type == "f" and cell.data_type != "str":
        raise InputError(f"its formula in {formula.coordinate} has no value yet. Open it in a spreadsheet and save it.")
    if type(cell.value) is int and re.fullmatch("00+", cell.number_format or ""):
        return f"{cell.value:0{len(cell.number_format)}}"
    return cell.value
