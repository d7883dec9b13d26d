"""The manifest, and its form on disk: one Parquet file whose paths are relative to itself."""

import itertools
import json
import os
from collections.abc import Callable, Mapping, Sequence
from functools import cache
from pathlib import Path, PurePath
from typing import TYPE_CHECKING, Any

from curate.errors import InputError, UsageError
from curate.files import atomic
from curate.formats import Source
from curate.manifest.parquet import read_columns, write_columns
from curate.manifest.row import CaseRows, Row
from curate.model import Code, Role, Structure

if TYPE_CHECKING:
    import pandas

VERSION = 1

_SOURCE = ("path", "format", "files", "options")
_REQUIRED: dict[str, Any] = {
    **dict.fromkeys(("case", "structure", "rater", "read", "role"), str),
    **{f"mask_{part}": str for part in _SOURCE},
    "keys": [str],
    "unannotated": [int],
    **{f"image_{part}": str for part in _SOURCE},
    "problem": str,
    "version": int,
}
COLUMNS: dict[str, Any] = _REQUIRED | {
    **dict.fromkeys(("mask_hash", "image_hash", "unit"), str),
    "shape": [int],
    "spacing": [float],
    "label": int,
    "colour": [int],
    **{name: [str] for name in ("code", "category", "modifier")},
}


class Manifest:
    """A cohort's annotations: a row per case, structure, rater and read, sorted by case."""

    def __init__(self, rows: Sequence[Row]) -> None:
        self.rows = tuple(sorted(rows, key=lambda row: (row.case, row.structure.name, row.rater, row.read, row.role)))

    def __repr__(self) -> str:
        return f"<Manifest: {len(self.rows)} rows, {len({row.case for row in self.rows})} cases>"

    def cases(self) -> list[CaseRows]:
        return [CaseRows(name, tuple(rows)) for name, rows in itertools.groupby(self.rows, lambda row: row.case)]

    def to_pandas(self) -> pandas.DataFrame:
        """The stored columns with absolute paths, so that the table may be filtered and saved anywhere."""
        import pandas

        return pandas.DataFrame(self._columns(Path.as_posix))

    def write(self, path: str | os.PathLike[str], home: Path | None = None) -> None:
        """`home` is the folder that the file will lie in, if it is to be moved there."""
        target = Path(path).absolute()
        columns = self._columns(_relative_to(home.absolute() if home else target.parent))
        with atomic(target) as partial:
            write_columns(columns, COLUMNS, partial)

    @staticmethod
    def read(path: str | os.PathLike[str]) -> Manifest:
        path = Path(path)
        if path.is_dir():
            raise UsageError(
                f"{path}: it is a folder, not a manifest. Make one with: curate ingest {path} -o M.parquet"
            )
        try:
            columns = read_columns(path)
        except InputError as error:
            raise InputError(f"{error} A manifest is the file that `curate ingest` writes.") from error
        try:
            _check_columns(columns)
            source = _source_reader(path.parent.resolve())
            structure = cache(_structure)
            return Manifest([_row(dict(zip(columns, cells)), source, structure) for cells in zip(*columns.values())])
        except InputError as error:
            raise InputError(f"{path}: {error}") from error
        except (TypeError, ValueError) as error:
            raise InputError(f"{path}: a column holds the wrong kind of value ({error}). Ingest again.") from error

    def _columns(self, spell: Callable[[Path], str]) -> dict[str, list[Any]]:
        extras = list(dict.fromkeys(name for row in self.rows for name in row.extra))
        if taken := [name for name in extras if name in COLUMNS]:
            raise UsageError(f"The manifest has a column '{taken[0]}' of its own. Give yours another name.")
        known: dict[int, tuple[str | None, ...]] = {}

        def source(value: Source | None) -> tuple[str | None, ...]:
            if id(value) not in known:
                known[id(value)] = _source_cells(value, spell) if value else (None,) * len(_SOURCE)
            return known[id(value)]

        columns: dict[str, list[Any]] = {name: [] for name in (*COLUMNS, *extras)}
        for row in self.rows:
            what = row.structure
            cells = (
                *(
                    row.case,
                    what.name,
                    row.rater,
                    row.read,
                    str(row.role),
                    *source(row.mask),
                    row.keys,
                    row.unannotated,
                ),
                *(*source(row.image), row.problem or None, VERSION, row.mask_hash or None, row.image_hash or None),
                *(row.unit, row.shape, row.spacing, what.label, what.colour, what.code, what.category, what.modifier),
                *map(row.extra.get, extras),
            )
            for column, cell in zip(columns.values(), cells):
                column.append(cell)
        return columns


def _relative_to(folder: Path) -> Callable[[Path], str]:
    real = folder.resolve()

    def spell(path: Path) -> str:
        path = path.absolute()
        if path.anchor != real.anchor:
            return path.as_posix()
        # ".." leads to the parent of the real folder, not of a link to it.
        return PurePath(os.path.relpath(path, folder if path.is_relative_to(folder) else real)).as_posix()

    return spell


def _source_cells(source: Source, spell: Callable[[Path], str]) -> tuple[str | None, ...]:
    path = source.path
    names = ["/".join(file.parts[len(path.parts) :]) for file in source.files]
    files = json.dumps(names, separators=(",", ":")) if len(names) > 1 else None
    options = json.dumps(dict(source.options), sort_keys=True) if source.options else None
    return spell(path), source.format, files, options


def _source_reader(folder: Path) -> Callable[..., Source]:
    """Rows that name the same files share one `Source`."""
    parsed = cache(json.loads)

    @cache
    def source(path: str, format: str, files: str | None, options: str | None) -> Source:
        place = Path(os.path.normpath(folder / path))
        found = tuple(place / name for name in json.loads(files)) if files else (place,)
        return Source(format, found, parsed(options or "{}"))

    return source


def _check_columns(columns: Mapping[str, Sequence[Any]]) -> None:
    if not {"version", "mask_path"} & set(columns):
        raise InputError("it is not a curate manifest. If it lists annotations, give it to `curate ingest --table`.")
    newest = max((int(version) for version in set(columns.get("version", ())) if version is not None), default=VERSION)
    if newest > VERSION:
        raise InputError(f"it is a manifest of version {newest}; this curate reads up to {VERSION}. Upgrade curate.")
    if missing := [name for name in _REQUIRED if name not in columns]:
        raise InputError(
            f"it lacks the manifest's columns {', '.join(missing)}. Keep them when you filter a manifest; "
            "if it is your own list of annotations, give it to `curate ingest --table`."
        )
    for name in ("case", "structure", "rater", "read", "mask_path", "mask_format", "keys"):
        if None in columns[name]:
            raise InputError(f"its column '{name}' is empty in row {columns[name].index(None) + 1}. Fill it in.")
    if unknown := set(columns["role"]) - set(Role):
        raise InputError(f"'{unknown.pop()}' is not a role. Choose from: {', '.join(Role)}.")


def _structure(name: Any, label: Any, colour: Any, *codes: Any) -> Structure:
    code, category, modifier = (Code(*parts) if parts else None for parts in codes)
    return Structure(str(name), None if label is None else int(label), colour, code, category, modifier)


def _row(cells: dict[str, Any], source: Callable[..., Source], structure: Callable[..., Structure]) -> Row:
    def listed(name: str) -> Any:
        if isinstance(cells.get(name), str):
            raise TypeError(f"'{name}' is text, not a list")
        return tuple(map(COLUMNS[name][0], cells[name])) if cells.get(name) else None

    def files(prefix: str) -> Source:
        return source(*(cells[f"{prefix}_{part}"] for part in _SOURCE))

    return Row(
        case=str(cells["case"]),
        structure=structure(
            cells["structure"], cells.get("label"), *map(listed, ("colour", "code", "category", "modifier"))
        ),
        rater=str(cells["rater"]),
        mask=files("mask"),
        keys=listed("keys") or (),
        read=str(cells["read"]),
        role=Role(cells["role"]),
        mask_hash=cells.get("mask_hash") or "",
        image=files("image") if cells["image_path"] else None,
        image_hash=cells.get("image_hash") or "",
        shape=listed("shape"),
        spacing=listed("spacing"),
        unit=cells.get("unit"),
        unannotated=listed("unannotated") or (),
        problem=cells["problem"] or "",
        extra={name: value for name, value in cells.items() if name not in COLUMNS},
    )
