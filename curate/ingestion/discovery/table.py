"""A user's list of annotations, and of what raters did not annotate."""

import os
import re
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import Any

from curate.errors import InputError
from curate.grid import MAX_SIDE
from curate.ingestion.discovery.table_cells import read_sheet
from curate.manifest.schema import COLUMNS
from curate.model import Role
from curate.text import composed, listed, plain

_HEADINGS = {
    "case": "case, case id, case name, patient, patient id, subject, subject id",
    "rater": "rater, rater id, rater name, reader, annotator, observer",
    "mask": "mask, mask path, mask file, segmentation, seg, path, file, filename, file name",
    "image": "image, image path, image file",
    "structure": "structure, structure name, organ",
    "segment": "segment, label value",
    "read": "read, repeat",
    "role": "role",
    "unannotated": "unannotated, not annotated, unannotated slices",
}
"""The headings that each known column may have, the preferred one first."""

_ROLES: dict[str, Role] = {"rater": Role.RATER, "reference": Role.REFERENCE, "gold": Role.REFERENCE}
_BLANKS = frozenset({"na", "n/a", "#n/a", "nan", "null", "none", "-", "–", "—", "\\n"})
"""What people and programs write in a cell that has no value."""

_ALL = frozenset({"all", "yes", "y", "true", "x"})
_NO = frozenset({"no", "n", "false"})


@dataclass(frozen=True, slots=True)
class Line:
    """One row of the table, with None for what it leaves blank."""

    where: str
    """The file and the row's number, as messages cite them."""
    case: str
    rater: str
    mask: str | None
    image: str | None
    structure: str | None
    segments: tuple[str, ...]
    read: str | None
    role: Role
    skipped: bool
    """Whether the rater did not annotate it at all."""
    slices: tuple[int, ...]
    """The slices that the rater did not annotate."""
    extra: Mapping[str, Any] = field(default_factory=dict)


def read_table(path: Path, notes: list[str]) -> list[Line]:
    """Return the rows of a table, without those that are comments."""
    sheet = read_sheet(path, _is_header, "the columns case, rater, and mask or unannotated")
    places = _places(sheet.header)
    headings = [name for name in map(plain, sheet.header) if name]
    if twice := {name for name in headings if headings.count(name) > 1}:
        raise InputError(f"{path}: it has two columns called {listed(twice)}. Remove or rename one.")
    extras = {
        f"table_{name}" if name in COLUMNS else name: place
        for place, name in enumerate(sheet.header)
        if name and place not in places.values() and not name.startswith("Unnamed: ")
    }
    if extras:
        notes.append(f"Passed through from the table, without being read: {listed(extras, 10)}.")
    lines = []
    for number, cells in sheet.rows:
        where = f"{path}, row {number}"
        if sum(cell is not None for cell in cells) == 1 and str(cells[0]).startswith("#"):
            continue
        try:
            line = _line(where, {name: cells[place] for name, place in places.items()})
        except InputError as error:
            raise InputError(f"{where}: {error}") from error
        lines.append(replace(line, extra={name: cells[place] for name, place in extras.items()}))
    if not lines:
        raise InputError(f"{path}: it has no rows under its header.")
    return lines


def _places(header: Sequence[str]) -> dict[str, int]:
    """Return where each known column is. With both `case` and `patient`, the second is the user's own."""
    names = [re.sub(r"[\W_]+", "", plain(name)) for name in header]
    places = {}
    for column, headings in _HEADINGS.items():
        if found := [heading for heading in headings.replace(" ", "").split(",") if heading in names]:
            places[column] = names.index(found[0])
    # "label" is the mask's file in lists made for training, its value beside a structure, and else a diagnosis.
    if "label" in names and "mask" in places and "structure" in places:
        places.setdefault("segment", names.index("label"))
    elif "label" in names and "image" in places:
        places.setdefault("mask", names.index("label"))
    return places


def _is_header(names: Sequence[str]) -> bool:
    places = set(_places(names))
    return {"case", "rater"} <= places and bool(places & {"mask", "unannotated"})


def _line(where: str, cells: Mapping[str, Any]) -> Line:
    def text(column: str) -> str | None:
        value = _text(cells.get(column), column)
        # A rater may have the initials NA, but no file or slice is called so.
        may_be_blank = column not in ("case", "rater")
        return None if may_be_blank and value and value.casefold() in _BLANKS else value

    role = _ROLES.get(plain(text("role") or "rater"))
    if role is None:
        raise InputError(f"its role is '{text('role')}'. Write rater or reference, or rename the column.")
    case, rater = text("case"), text("rater")
    if not rater and role.is_gold:
        rater = "reference"
    if not case or not rater:
        raise InputError(f"it has no {'rater' if case else 'case'}. Fill in every row, without merged cells or totals.")
    unannotated = (text("unannotated") or "no").casefold()
    slices = () if unannotated in _ALL | _NO else tuple(sorted(set(_slices(unannotated))))
    leaves_mask_blank = "mask" in cells and not text("mask")
    return Line(
        where=where,
        case=case,
        rater=rater,
        mask=text("mask"),
        image=text("image"),
        structure=text("structure"),
        segments=tuple(filter(None, map(str.strip, re.split(r"[;+]|(?<=\d),", text("segment") or "")))),
        read=text("read"),
        role=role,
        skipped=unannotated in _ALL or (leaves_mask_blank and not slices),
        slices=slices,
    )


def _text(value: Any, column: str) -> str | None:
    """Return a cell as the text that its user typed, or refuse it if a spreadsheet has spoilt that text."""
    if isinstance(value, float) and value.is_integer():
        value = int(value)
    if isinstance(value, list):
        return ";".join(map(str, value)) or None
    if value is not None and not isinstance(value, str | int | float):
        raise InputError(
            f"its {column} is {value}, a date or time; spreadsheets make one of text such as 3-5. "
            "Format the column as text and type it again."
        )
    text = None if value is None else composed(str(value))
    if text and "\n" in text:
        raise InputError(f"its {column} runs over several lines. Look for a quote that is not closed.")
    if text and column in ("case", "rater") and re.fullmatch(r"\d[.,]\d+E\+\d+", text):
        raise InputError(f"its {column} is {text}, a number that a spreadsheet cut short. Format the column as text.")
    if text and column in ("segment", "read", "unannotated"):
        return re.sub(r"^(\d+)\.0$", r"\1", text)
    return text and re.sub(r'^="(.*)"$', r"\1", text)


def _slices(text: str) -> Iterator[int]:
    """Yield the numbers in a list of numbers and ranges, such as `0-3; 7`."""
    for part in filter(None, re.split(r"[,;\s]+", re.sub(r"\s*(?:[-–—]|\.\.|to)\s*", "-", text.strip("[]")))):
        span = re.fullmatch(r"(\d{1,9})(?:-(\d{1,9}))?", part)
        if not span or not int(span[1]) <= int(span[2] or span[1]) < int(span[1]) + MAX_SIDE:
            raise InputError(
                f"'{text}' does not say what was not annotated. Write all, or slices such as 0-3; 7. If a spreadsheet "
                "made a date of it, format the column as text."
            )
        yield from range(int(span[1]), int(span[2] or span[1]) + 1)


def locate_paths(root: Path, table: Path, lines: Sequence[Line]) -> dict[str, Path]:
    """Return where each path leads: from the data folder, unless more of them are found from the table's."""
    texts = {text for line in lines for text in (line.mask, line.image) if text}
    alternatives = [
        {text: Path(os.path.normpath(base / text.strip('"').replace("\\", "/"))) for text in texts}
        for base in dict.fromkeys([root, table.parent.resolve()])
    ]
    return max(alternatives, key=lambda paths: sum(map(os.path.exists, paths.values())))
