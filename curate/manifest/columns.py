"""The manifest's columns, and the translation between them and rows."""

import json
import os
from collections.abc import Callable, Mapping, Sequence
from functools import cache
from pathlib import Path
from typing import Any

from curate.errors import InputError, UsageError
from curate.formats import Source
from curate.manifest.no_mask import NoMask
from curate.manifest.parquet import Columns, ColumnType
from curate.manifest.row import ChannelFile, Row
from curate.model import Role, Structure

VERSION = 2

_REQUIRED: dict[str, ColumnType] = {
    "case": str,
    "structure": str,
    "rater": str,
    "read": str,
    "role": str,
    "mask_path": str,
    "mask_format": str,
    "mask_files": str,
    "mask_options": str,
    "keys": [str],
    "unannotated": [int],
    "image_path": str,
    "image_format": str,
    "image_files": str,
    "image_options": str,
    "problem": str,
    "version": int,
}
_OPTIONAL: dict[str, ColumnType] = {
    "mask_hash": str,
    "image_hash": str,
    "unit": str,
    "shape": [int],
    "spacing": [float],
    "label": int,
    "colour": [int],
    "code": [str],
    "category": [str],
    "modifier": [str],
}
_SINCE_VERSION_2: dict[str, ColumnType] = {
    "image_channels": str,
    "instances": bool,
    "no_mask": str,
    "region": [str],
    "region_modifier": [str],
    "tracking_id": str,
    "tracking_uid": str,
    "algorithm_type": str,
    "algorithm_name": str,
}
COLUMNS = _REQUIRED | _OPTIONAL | _SINCE_VERSION_2
"""Every column that curate writes, in order. docs/reference/output.md describes them."""

_NEVER_EMPTY = ("case", "structure", "rater", "read", "mask_path", "mask_format", "keys")

_SOURCE_PARTS = ("path", "format", "files", "options")
"""A `Source` is stored in four columns, such as `mask_path` and `mask_format`."""


def to_columns(rows: Sequence[Row], path_text: Callable[[Path], str]) -> Columns:
    """Return the rows as columns, with each path written as `path_text` gives it."""
    extras = list(dict.fromkeys(name for row in rows for name in row.extra))
    for name in extras:
        if name in COLUMNS:
            raise UsageError(f"The manifest has a column '{name}' of its own. Give yours another name.")
    writer = _RowWriter(path_text)
    columns: Columns = {name: [] for name in (*COLUMNS, *extras)}
    for row in rows:
        cells = {**row.extra, **writer.cells(row)}
        for name, column in columns.items():
            column.append(cells.get(name))
    return columns


def from_columns(columns: Columns, folder: Path) -> list[Row]:
    """Return the rows that the columns hold. Relative paths start at `folder`."""
    try:
        _check(columns)
        columns = _migrated(columns)
        reader = _RowReader(folder)
        return [reader.row(dict(zip(columns, cells))) for cells in zip(*columns.values())]
    except (KeyError, TypeError, ValueError) as error:
        raise InputError(f"a column holds the wrong kind of value ({error}). Ingest again.") from error


class _RowWriter:
    """Turns rows into cells. It describes each source once, since a series has many files and many rows."""

    def __init__(self, path_text: Callable[[Path], str]) -> None:
        self._path_text = path_text
        self._described: dict[int, dict[str, str | None]] = {}
        self._channel_cells: dict[int, str] = {}

    def cells(self, row: Row) -> dict[str, Any]:
        structure = {name: None if value == "" else value for name, value in row.structure.to_record().items()}
        return {
            "case": row.case,
            "structure": structure.pop("name") or "",
            "rater": row.rater,
            "read": row.read,
            "role": str(row.role),
            "keys": row.keys,
            "unannotated": row.unannotated,
            "problem": row.problem or None,
            "version": VERSION,
            "mask_hash": row.mask_hash or None,
            "image_hash": row.image_hash or None,
            "unit": row.unit,
            "shape": row.shape,
            "spacing": row.spacing,
            **structure,
            **self._source_cells("mask", row.mask),
            **self._source_cells("image", row.image),
            "instances": row.instances,
            "no_mask": json.dumps(row.no_mask, sort_keys=True, ensure_ascii=False) if row.no_mask else None,
            "image_channels": self._channels_cell(row.channels),
        }

    def _channels_cell(self, channels: Sequence[ChannelFile]) -> str | None:
        if not channels:
            return None
        if id(channels) not in self._channel_cells:
            records = [{"name": file.name, **self._describe(file.source), "hash": file.hash} for file in channels]
            self._channel_cells[id(channels)] = json.dumps(records, ensure_ascii=False)
        return self._channel_cells[id(channels)]

    def _source_cells(self, prefix: str, source: Source | None) -> dict[str, str | None]:
        if source is None:
            return {}
        if id(source) not in self._described:
            self._described[id(source)] = self._describe(source)
        return {f"{prefix}_{part}": cell for part, cell in self._described[id(source)].items()}

    def _describe(self, source: Source) -> dict[str, str | None]:
        path = source.path
        names = ["/".join(file.parts[len(path.parts) :]) for file in source.files]
        return {
            "path": self._path_text(path),
            "format": source.format,
            "files": json.dumps(names, separators=(",", ":")) if len(names) > 1 else None,
            "options": json.dumps(dict(source.options), sort_keys=True) if source.options else None,
        }


class _RowReader:
    """Turns cells into rows. Rows that name the same files share one `Source`, and equal structures one object."""

    def __init__(self, folder: Path) -> None:
        self._folder = folder
        self._shared_source = cache(self._new_source)
        self._shared_options = cache(json.loads)
        self._shared_meanings = cache(_meanings)
        self._shared_channels = cache(self._new_channels)
        self._structures: dict[Structure, Structure] = {}

    def row(self, cells: Mapping[str, Any]) -> Row:
        lists = {
            name: _items(name, cells.get(name), kind[0]) for name, kind in COLUMNS.items() if isinstance(kind, list)
        }
        structure = Structure.from_record({**cells, **lists, "name": cells["structure"]})
        return Row(
            case=str(cells["case"]),
            structure=self._structures.setdefault(structure, structure),
            rater=str(cells["rater"]),
            mask=self._source("mask", cells),
            keys=lists["keys"],
            read=str(cells["read"]),
            role=Role(cells["role"]),
            mask_hash=cells.get("mask_hash") or "",
            image=self._source("image", cells) if cells["image_path"] else None,
            image_hash=cells.get("image_hash") or "",
            shape=lists["shape"] or None,
            spacing=lists["spacing"] or None,
            unit=cells.get("unit"),
            unannotated=lists["unannotated"],
            problem=cells["problem"] or "",
            instances=bool(cells.get("instances")),
            no_mask=self._shared_meanings(cells.get("no_mask") or "{}"),
            extra={name: value for name, value in cells.items() if name not in COLUMNS},
            channels=self._shared_channels(cells.get("image_channels") or "[]"),
        )

    def _new_channels(self, cell: str) -> tuple[ChannelFile, ...]:
        return tuple(
            ChannelFile(record["name"], self._shared_source(*map(record.get, _SOURCE_PARTS)), record.get("hash") or "")
            for record in json.loads(cell)
        )

    def _source(self, prefix: str, cells: Mapping[str, Any]) -> Source:
        return self._shared_source(*(cells[f"{prefix}_{part}"] for part in _SOURCE_PARTS))

    def _new_source(self, path: str, format: str, files: str | None, options: str | None) -> Source:
        absolute = Path(os.path.normpath(self._folder / path))
        paths = tuple(absolute / name for name in json.loads(files)) if files else (absolute,)
        return Source(format, paths, self._shared_options(options or "{}"))


def _meanings(cell: str) -> dict[str, NoMask]:
    return {str(structure): NoMask(meaning) for structure, meaning in dict(json.loads(cell)).items()}


def _items(column: str, cell: Any, item_type: type) -> Any:
    """Return the tuple that a cell of a list column holds. pandas may have changed the type of its items."""
    if isinstance(cell, str):
        raise TypeError(f"'{column}' is text, not a list")
    return tuple(map(item_type, cell or ()))


def _migrated(columns: Columns) -> Columns:
    """Return the columns as this version has them.

    Version 2 only added columns, which may be left out. In a manifest of version 1, a column of such a name is the
    user's own, and is kept under the name that ingest gives a table's column in that case.
    """
    if set(columns["version"]) != {1}:
        return columns
    return {f"table_{name}" if name in _SINCE_VERSION_2 else name: cells for name, cells in columns.items()}


def _check(columns: Columns) -> None:
    """Refuse columns that are not those of a manifest that this version can read."""
    if "version" not in columns and "mask_path" not in columns:
        raise InputError("it is not a curate manifest. If it lists annotations, give it to `curate ingest --table`.")
    versions = {int(version) for version in set(columns.get("version", ())) if version is not None}
    newest = max(versions, default=VERSION)
    if newest > VERSION:
        raise InputError(f"it is a manifest of version {newest}; this curate reads up to {VERSION}. Upgrade curate.")
    missing = [name for name in _REQUIRED if name not in columns]
    if missing:
        raise InputError(
            f"it lacks the manifest's columns {', '.join(missing)}. Keep them when you filter a manifest; "
            "if it is your own list of annotations, give it to `curate ingest --table`."
        )
    for name in _NEVER_EMPTY:
        if None in columns[name]:
            raise InputError(f"its column '{name}' is empty in row {columns[name].index(None) + 1}. Fill it in.")
    unknown_roles = set(columns["role"]) - set(Role)
    if unknown_roles:
        raise InputError(f"'{unknown_roles.pop()}' is not a role. Choose from: {', '.join(Role)}.")
