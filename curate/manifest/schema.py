"""The manifest, and its form on disk: one Parquet file whose paths are relative to itself."""

import itertools
import os
from collections.abc import Callable, Mapping, Sequence
from pathlib import Path, PurePath
from typing import TYPE_CHECKING

import pyarrow as pa

from curate.errors import InputError, UsageError
from curate.files import atomic
from curate.manifest.columns import COLUMNS, from_columns, to_columns
from curate.manifest.parquet import columns_of, read_columns, write_columns
from curate.manifest.row import CaseRows, Row

if TYPE_CHECKING:
    import pandas


class Manifest:
    """A cohort's annotations: a row for each case, structure, rater and read, sorted in that order."""

    def __init__(self, rows: Sequence[Row]) -> None:
        self.rows = tuple(sorted(rows, key=lambda row: (row.case, row.structure.name, row.rater, row.read, row.role)))

    def __repr__(self) -> str:
        return f"<Manifest: {len(self.rows)} rows, {len({row.case for row in self.rows})} cases>"

    def cases(self) -> list[CaseRows]:
        """Return the rows grouped by case."""
        return [CaseRows(name, tuple(rows)) for name, rows in itertools.groupby(self.rows, lambda row: row.case)]

    def to_pandas(self) -> pandas.DataFrame:
        """Return the stored columns with absolute paths, so that the table may be filtered and saved anywhere."""
        import pandas

        return pandas.DataFrame(to_columns(self.rows, Path.as_posix))

    @staticmethod
    def from_pandas(table: pandas.DataFrame) -> Manifest:
        """Return the manifest in a table that came from `to_pandas`, and may have been filtered or edited since."""
        try:
            columns = columns_of(pa.Table.from_pandas(table, nthreads=1))
        except (pa.ArrowException, ValueError) as error:
            raise InputError(f"The DataFrame is no manifest: {error}. Give each column one name and type.") from error
        try:
            manifest = Manifest(from_columns(columns, Path.cwd()))
        except InputError as error:
            raise InputError(f"The DataFrame cannot be used: {error}") from error
        # A stored manifest's paths start at its own folder, which a table does not know.
        for path in dict.fromkeys(columns["mask_path"]):
            if not Path(path).is_absolute() and not Path(path).exists():
                raise UsageError(
                    f"The DataFrame has the relative path {path}, which is not in the current folder. Read the "
                    "manifest with curate.read_manifest(path).to_pandas(), which makes its paths absolute."
                )
        return manifest

    def write(
        self, path: str | os.PathLike[str], home: Path | None = None, metadata: Mapping[str, str] | None = None
    ) -> None:
        """Write the Parquet file. If it will be moved to another folder afterwards, give that folder as `home`."""
        target = Path(path).absolute()
        folder = home.absolute() if home else target.parent
        columns = to_columns(self.rows, _relative_to(folder))
        with atomic(target) as partial:
            write_columns(columns, COLUMNS, partial, metadata)

    @staticmethod
    def read(path: str | os.PathLike[str]) -> Manifest:
        """Read a Parquet file of this or an earlier version."""
        path = Path(path)
        if path.is_dir():
            raise UsageError(
                f"{path}: it is a folder, not a manifest. Make one with `curate ingest {path} -o M.parquet`."
            )
        try:
            columns = read_columns(path)
        except InputError as error:
            raise InputError(f"{error} A manifest is the file that `curate ingest` writes.") from error
        try:
            return Manifest(from_columns(columns, path.parent.resolve()))
        except InputError as error:
            raise InputError(f"{path}: {error}") from error


def _relative_to(folder: Path) -> Callable[[Path], str]:
    """Return a function that writes a path as seen from `folder`, or in full if it is on another drive."""
    real_folder = folder.resolve()

    def path_text(path: Path) -> str:
        path = path.absolute()
        if path.anchor != real_folder.anchor:
            return path.as_posix()
        # If `folder` is a link, ".." leads to the parent of the real folder, so a path that leaves it starts there.
        start = folder if path.is_relative_to(folder) else real_folder
        return PurePath(os.path.relpath(path, start)).as_posix()

    return path_text
