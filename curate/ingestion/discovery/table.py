"""A user's list of annotations, and of what raters did not annotate."""

import os
import re
from collections import defaultdict
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import Any

from curate.errors import InputError
from curate.formats import format_of
from curate.grid import MAX_SIDE
from curate.ingestion.discovery.table_cells import read_sheet
from curate.manifest.columns import COLUMNS
from curate.manifest.splits import split_named
from curate.model import Role
from curate.text import composed, listed, plain

_HEADINGS = {
    "case": "case, case id, case name, patient, patient id, subject, subject id",
    "rater": "rater, rater id, rater name, reader, annotator, observer",
    "mask": "mask, mask path, mask file, segmentation, seg, path, file, filename, file name",
    "image": "image, image path, image file",
    "channel": "channel, channel name",
    "structure": "structure, structure name, organ",
    "segment": "segment, label value",
    "read": "read, repeat",
    "role": "role",
    "unannotated": "unannotated, not annotated, unannotated slices",
}
"""The headings that each known column may have, the preferred one first."""

_CHANNEL_HEADING = re.compile(r"(?:image|channel)[\W_]+(.+?)(?:[\W_]+(?:path|file))?", re.IGNORECASE)
"""A column such as `image_t1` holds the channel `t1`, if its cells are paths."""

_NO_CHANNELS = frozenset({"path", "file", "name", "filename", "file name", "id", "uid", "url", "folder", "dir"})
"""These words after `image` describe the case's one image."""

_SPLIT_HEADINGS = ("split", "subset", "set", "partition")
_PATIENT_HEADINGS = ("patient", "patientid", "subject", "subjectid", "participant", "participantid")

_ROLES = {role.value: role for role in Role if not role.is_pooled and not role.is_fused} | {"gold": Role.REFERENCE}
"""The roles that a table may give. A file says for itself whether it holds pooled votes or a consensus."""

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
    channels: Mapping[str, str] = field(default_factory=dict)
    """The path of each named image of the row's case."""


def read_table(path: Path, root: Path, notes: list[str]) -> list[Line]:
    """Return the rows of a table, without those that are comments. `root` is the data folder."""
    sheet = read_sheet(path, _is_header, "the columns case, rater, and mask or unannotated")
    places = _places(sheet.header)
    headings = [name for name in map(plain, sheet.header) if name]
    if twice := {name for name in headings if headings.count(name) > 1}:
        raise InputError(f"{path}: it has two columns called {listed(twice)}. Remove or rename one.")
    rows = [(number, cells) for number, cells in sheet.rows if not _is_comment(cells)]
    channel_places = _channel_places(sheet.header, [cells for _, cells in rows], (root, path.parent))
    case_places = _case_places(sheet.header, [cells for _, cells in rows], places["case"])
    extras = {
        f"table_{name}" if name in COLUMNS else name: place
        for place, name in enumerate(sheet.header)
        if name and not name.startswith("Unnamed: ") and place not in channel_places.values()
        if place == places.get("channel") or place not in places.values()
    }
    unread = [name for name, place in extras.items() if place not in (*case_places.values(), places.get("channel"))]
    if unread:
        notes.append(f"Passed through from the table, without being read: {listed(unread, 10)}.")
    extras |= case_places
    _refuse_flags(path, places, [cells for _, cells in rows])
    lines = []
    for number, cells in rows:
        where = f"{path}, row {number}"
        try:
            line = _line(where, {name: cells[place] for name, place in places.items()})
            paths = {name: _filled(cells[place], "image") for name, place in channel_places.items()}
        except InputError as error:
            raise InputError(f"{where}: {error}") from error
        channels = {**line.channels, **{name: text for name, text in paths.items() if text}}
        lines.append(replace(line, extra={name: cells[place] for name, place in extras.items()}, channels=channels))
    if not lines:
        raise InputError(f"{path}: it has no rows under its header.")
    return _with_case_channels(lines) if any(line.channels for line in lines) else lines


def _refuse_flags(path: Path, places: Mapping[str, int], rows: Sequence[Sequence[Any]]) -> None:
    """Refuse a list of masks with 0 or 1 under `unannotated` in every row, which would drop a slice of each mask."""
    if len(rows) < 2 or "mask" not in places or "unannotated" not in places:
        return
    if {str(cells[places["unannotated"]]).removesuffix(".0") for cells in rows} <= {"0", "1"}:
        raise InputError(
            f"{path}: its column unannotated holds only 0 or 1, which may mean no and yes, or slices. "
            "Write no and all, or for slices 0-0 and 1-1."
        )


def _is_comment(cells: Sequence[Any]) -> bool:
    return sum(cell is not None for cell in cells) == 1 and str(cells[0]).startswith("#")


def _channel_places(header: Sequence[str], rows: Sequence[Sequence[Any]], bases: Sequence[Path]) -> dict[str, int]:
    """Return where the column of each channel is. A column such as `image_quality` holds no paths, and is none."""

    def is_path(cell: Any) -> bool:
        if not isinstance(cell, str) or "://" in cell:
            return False
        is_folder = bool(cell.strip("./")) and any(_located(base, cell).is_dir() for base in bases)
        return is_folder or format_of(Path(cell)) is not None

    places = {}
    for place, heading in enumerate(header):
        named = _CHANNEL_HEADING.fullmatch(heading.strip())
        if named and plain(named[1]) not in _NO_CHANNELS and any(is_path(cells[place]) for cells in rows):
            places[composed(named[1])] = place
    return places


def _case_places(header: Sequence[str], rows: Sequence[Sequence[Any]], case_place: int) -> dict[str, int]:
    """Return where the columns are that give the manifest's `split` and `patient`."""
    places = {}
    for place, heading in reversed(list(enumerate(map(_letters, header)))):
        if heading in _PATIENT_HEADINGS and place != case_place:
            places["patient"] = place
        elif heading in _SPLIT_HEADINGS and any(split_named(str(cells[place])) for cells in rows):
            places["split"] = place
    # A column that has the very name keeps it.
    return places | {name: header.index(name) for name in ("split", "patient") if name in places and name in header}


def _with_case_channels(lines: Sequence[Line]) -> list[Line]:
    """Give every line all channels of its case, and leave out the lines that add nothing else."""
    channels: defaultdict[str, dict[str, str]] = defaultdict(dict)
    for line in lines:
        for name, text in line.channels.items():
            if channels[line.case].setdefault(name, text) != text:
                raise InputError(
                    f"{line.where}: the channel {name} of case {line.case} is {text}, but an earlier row has "
                    f"{channels[line.case][name]}. Correct one, or make them two cases."
                )
    kept, seen = [], set()
    for line in lines:
        # A table with a row for each channel repeats each mask.
        annotation = (line.case, line.rater, line.mask, line.structure, line.segments, line.read, line.slices)
        repeats = bool(line.mask and line.channels) and annotation in seen
        seen.add(annotation)
        if line.rater and not repeats:
            kept.append(replace(line, channels=channels[line.case]))
    return kept


def _letters(heading: str) -> str:
    return re.sub(r"[\W_]+", "", plain(heading))


def _places(header: Sequence[str]) -> dict[str, int]:
    """Return where each known column is. With both `case` and `patient`, the second is the user's own."""
    names = list(map(_letters, header))
    places = {}
    for column, headings in _HEADINGS.items():
        if found := [heading for heading in headings.replace(" ", "").split(",") if heading in names]:
            places[column] = names.index(found[0])
    # "label" is the mask's file in lists made for training, its value beside a structure, and else a diagnosis.
    if "label" in names and "mask" in places and "structure" in places:
        places.setdefault("segment", names.index("label"))
    elif "label" in names and ("image" in places or any(map(_CHANNEL_HEADING.fullmatch, header))):
        places.setdefault("mask", names.index("label"))
    return places


def _is_header(names: Sequence[str]) -> bool:
    places = set(_places(names))
    return {"case", "rater"} <= places and bool(places & {"mask", "unannotated"})


def _line(where: str, cells: Mapping[str, Any]) -> Line:
    def text(column: str) -> str | None:
        return _filled(cells.get(column), column)

    role = _ROLES.get(plain(text("role") or "rater"))
    if role is None:
        raise InputError(f"its role is '{text('role')}'. Write one of {listed(_ROLES, 10)}, or rename the column.")
    case, rater = text("case"), text("rater")
    if not rater and role.is_gold:
        rater = "reference"
    image = text("image")
    channel = text("channel") if image else None
    lists_only_an_image = bool(channel) and not text("mask")
    if not case or not (rater or lists_only_an_image):
        raise InputError(f"it has no {'rater' if case else 'case'}. Fill in every row, without merged cells or totals.")
    unannotated = (text("unannotated") or "no").casefold()
    slices = () if unannotated in _ALL | _NO else tuple(sorted(set(_slices(unannotated))))
    leaves_mask_blank = "mask" in cells and not text("mask")
    return Line(
        where=where,
        case=case,
        rater=rater or "",
        mask=text("mask"),
        image=image,
        structure=text("structure"),
        segments=tuple(filter(None, map(str.strip, re.split(r"[;+]|(?<=\d),", text("segment") or "")))),
        read=text("read"),
        role=role,
        skipped=unannotated in _ALL or (leaves_mask_blank and not slices),
        slices=slices,
        channels={channel: image} if channel and image else {},
    )


def _filled(value: Any, column: str) -> str | None:
    """Return a cell's text, or None if it stands for no value."""
    text = _text(value, column)
    # A rater may have the initials NA, but no file or slice is called so.
    may_be_blank = column not in ("case", "rater")
    return None if may_be_blank and text and text.casefold() in _BLANKS else text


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
    texts = {text for line in lines for text in (line.mask, line.image, *line.channels.values()) if text}
    alternatives = [
        {text: _located(base, text) for text in texts} for base in dict.fromkeys([root, table.parent.resolve()])
    ]
    return max(alternatives, key=lambda paths: sum(map(os.path.exists, paths.values())))


def _located(base: Path, text: str) -> Path:
    return Path(os.path.normpath(base / text.strip('"').replace("\\", "/")))
