"""Reading and writing Parquet files as lists of Python values, one list a column."""

import os
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq

from curate.errors import InputError
from curate.grid import Array

type Columns = dict[str, list[Any]]

type ColumnType = type | list[type]
"""The type of a column's cells, such as `str`, or `[int]` for lists of whole numbers."""

_NUMBER_TYPES = {bool: pa.bool_(), int: pa.int64(), float: pa.float64()}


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
    """Return a column from its buffers. `pa.array` imports pandas, which is a fifth of a small `ingest` or `fuse`."""
    cell_type = cell_type or _type_of(values)
    if cell_type is str:
        return _text_array(values)
    if isinstance(cell_type, list):
        items = [item for value in values for item in value or ()]
        child = _strings(items) if cell_type == [str] else _array(items, cell_type[0])
        return _from_buffers(pa.list_(child.type), values, _offsets(values), children=[child])
    if cell_type not in _NUMBER_TYPES:
        try:
            return pa.array(values)
        except pa.ArrowException, OverflowError:
            return _text_array(values)
    numbers: Array = np.array([0 if value is None else value for value in values], cell_type)
    return _from_buffers(_NUMBER_TYPES[cell_type], values, _bits(numbers) if cell_type is bool else numbers)


def _type_of(values: Sequence[Any]) -> ColumnType:
    """Return the type that holds all the values unchanged, which is text if no other does."""
    types = {type(value) for value in values if value is not None}
    if types and types <= {list, tuple}:
        item_types = {type(item) for value in values for item in value or ()} or {str}
        return [item_types.pop()] if item_types in ({str}, {float}) else list
    if types in ({int}, {int, float}):
        limit = 2**63 if types == {int} else 2**53
        if any(abs(value) >= limit for value in values if isinstance(value, int)):
            return str
        return int if types == {int} else float
    return types.pop() if len(types) == 1 and dict not in types else str


def _text_array(values: Sequence[Any]) -> pa.Array:
    """Return the values as text that is stored once each, since many rows name the same long list of slices."""
    codes: dict[str, int] = {}
    indices = [None if value is None else codes.setdefault(str(value), len(codes)) for value in values]
    return pa.DictionaryArray.from_arrays(_array(indices, int), _strings(list(codes)))


def _strings(texts: Sequence[str | None]) -> pa.Array:
    encoded = [(text or "").encode() for text in texts]
    return _from_buffers(pa.string(), texts, _offsets(encoded), b"".join(encoded))


def _from_buffers(arrow_type: pa.DataType, values: Sequence[Any], *buffers: Any, children: Any = None) -> pa.Array:
    is_present = _bits([value is not None for value in values])
    stored = [pa.py_buffer(buffer) for buffer in (is_present, *buffers)]
    return pa.Array.from_buffers(arrow_type, len(values), stored, children=children)


def _offsets(parts: Sequence[Any]) -> Array:
    return np.cumsum([0, *(len(part or ()) for part in parts)], dtype=np.int32)


def _bits(flags: Any) -> Array:
    return np.packbits(np.asarray(flags, bool), bitorder="little")
