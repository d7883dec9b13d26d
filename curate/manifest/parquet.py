"""Reading and writing Parquet files as lists of Python values, one list a column."""

import os
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any

import pyarrow as pa
import pyarrow.parquet as pq

from curate.errors import InputError

type Columns = dict[str, list[Any]]

type ColumnType = type | list[type]
"""The type of a column's cells, such as `str`, or `[int]` for lists of whole numbers."""

_ARROW_TYPES = {str: pa.string(), bool: pa.bool_(), int: pa.int64(), float: pa.float64()}


def write_columns(
    columns: Mapping[str, Sequence[Any]],
    types: Mapping[str, ColumnType],
    path: Path,
    metadata: Mapping[str, str] | None = None,
) -> None:
    """Write a Parquet file. A column that `types` does not list takes the type of its values."""
    arrays = {name: _array(values, types.get(name)) for name, values in columns.items()}
    # Without Arrow's own schema in the file, readers see the dictionary columns as plain text.
    table = pa.table(arrays)
    with pq.ParquetWriter(path, table.schema, store_schema=False, compression="zstd") as writer:
        writer.write_table(table)
        if metadata:
            writer.add_key_value_metadata(dict(metadata))


def read_columns(path: Path) -> Columns:
    """Read a Parquet file. Equal texts in a column share one object, which saves memory on long lists of slices."""
    try:
        # Arrow opens the file itself: one of its threads that frees a Python file at exit would abort the process.
        with pa.OSFile(os.fsencode(path)) as stream:
            schema = pq.ParquetFile(stream).schema_arrow
            texts = [field.name for field in schema if field.type in (pa.string(), pa.large_string())]
            # Reading ahead would start a thread, and only a process without threads can fork its workers.
            table = pq.ParquetFile(stream, read_dictionary=texts, pre_buffer=False).read(use_threads=False)
    except FileNotFoundError as error:
        raise InputError(f"{path}: there is no such file.") from error
    except (pa.ArrowException, OSError) as error:
        raise InputError(f"{path}: it cannot be read as a Parquet file ({str(error).strip()}).") from error
    return columns_of(table)


def columns_of(table: pa.Table) -> Columns:
    """Return the columns of an Arrow table, without the unnamed index that pandas saves after filtering."""
    return {
        name: [value for chunk in column.chunks for value in _values(chunk)]
        for name, column in zip(table.column_names, table.columns)
        if not name.startswith("__index_level_")
    }


def _values(chunk: pa.Array) -> list[Any]:
    if not pa.types.is_dictionary(chunk.type):
        return list(chunk.to_pylist())
    distinct = chunk.dictionary.to_pylist()
    return [None if index is None else distinct[index] for index in chunk.indices.to_pylist()]


def _array(values: Sequence[Any], cell_type: ColumnType | None) -> pa.Array:
    if cell_type is None:
        return _inferred_array(values)
    if isinstance(cell_type, list):
        return pa.array(values, pa.list_(_ARROW_TYPES[cell_type[0]]))
    if cell_type is str:
        return _text_array(values)
    return pa.array(values, _ARROW_TYPES[cell_type])


def _inferred_array(values: Sequence[Any]) -> pa.Array:
    """Return the values in their own type, or as text if no one type holds them all unchanged."""
    types = {type(value) for value in values if value is not None}
    has_one_type = len(types) == 1 or types in ({int, float}, {list, tuple})
    if not has_one_type or types & {str, dict}:
        return _text_array(values)
    try:
        return pa.array(values)
    except pa.ArrowException, OverflowError:
        return _text_array(values)


def _text_array(values: Sequence[Any]) -> pa.Array:
    """Return the values as text that is stored once each, since many rows name the same long list of slices."""
    codes: dict[str, int] = {}
    indices = [None if value is None else codes.setdefault(str(value), len(codes)) for value in values]
    return pa.DictionaryArray.from_arrays(pa.array(indices, pa.int64()), pa.array(list(codes), pa.string()))
