"""Python lists to Parquet columns and back, without `pyarrow.array` and `read_table`, which import pandas."""

import itertools
import os
from collections.abc import Iterable, Mapping, Sequence, Sized
from datetime import date, datetime
from pathlib import Path
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq
from numpy.typing import ArrayLike

from curate.errors import InputError
from curate.grid import Array

_TYPES = {
    str: pa.string(),
    bool: pa.bool_(),
    int: pa.int64(),
    float: pa.float64(),
    date: pa.date32(),
    datetime: pa.timestamp("us"),
}


def write_columns(columns: Mapping[str, Sequence[Any]], kinds: Mapping[str, Any], path: Path) -> None:
    """`kinds` holds types such as `str` or `[int]`; other columns take the type of their values."""
    arrays = [_column(values, kinds.get(name)) for name, values in columns.items()]
    # Without Arrow's own schema, readers see plain text where we hold dictionaries.
    pq.write_table(pa.Table.from_arrays(arrays, list(columns)), path, store_schema=False, compression="zstd")


def read_columns(path: Path) -> dict[str, list[Any]]:
    """Equal texts come back as one object."""
    try:
        # Not a Python file: an Arrow thread that lets go of a Python object while Python exits aborts the process.
        with pa.OSFile(os.fsencode(path)) as stream:
            schema = pq.ParquetFile(stream).schema_arrow
            texts = [field.name for field in schema if field.type in (pa.string(), pa.large_string())]
            table = pq.ParquetFile(stream, read_dictionary=texts).read(use_threads=False)
    except FileNotFoundError as error:
        raise InputError(f"{path}: there is no such file.") from error
    except (pa.ArrowException, OSError) as error:
        raise InputError(f"{path}: it cannot be read as a Parquet file ({str(error).strip()}).") from error
    return {
        name: [value for chunk in column.chunks for value in _values(chunk)]
        for name, column in zip(table.column_names, table.columns)
        if not name.startswith("__index_level_")
    }


def _values(chunk: Any) -> list[Any]:
    if not pa.types.is_dictionary(chunk.type):
        return list(chunk.to_pylist())
    distinct = chunk.dictionary.to_pylist()
    return [None if index is None else distinct[index] for index in chunk.indices.to_pylist()]


def _type(values: Sequence[Any]) -> Any:
    """Values that Arrow has no one type for are kept as text."""
    types = {type(value) for value in values if value is not None}
    if types and types <= {list, tuple}:
        return pa.list_(_type([item for value in values for item in value or ()]))
    if types == {int, float}:
        return pa.float64()
    too_long = types == {int} and max(abs(value or 0) for value in values) >= 2**63
    if too_long or (types == {datetime} and any(value and value.tzinfo for value in values)):
        return pa.string()
    return _TYPES.get(types.pop(), pa.string()) if len(types) == 1 else pa.string()


def _column(values: Sequence[Any], kind: Any) -> Any:
    wanted = (pa.list_(_TYPES[kind[0]]) if isinstance(kind, list) else _TYPES[kind]) if kind else _type(values)
    if pa.types.is_list(wanted):
        items = _column([item for value in values for item in value or ()], kind and kind[0])
        return _array(pa.list_(items.type), values, _offsets(value or () for value in values), children=[items])
    if wanted == pa.string():
        # A dictionary, since many rows name the same long list of slices.
        codes: dict[str, int] = {}
        indices = [None if value is None else codes.setdefault(str(value), len(codes)) for value in values]
        texts = [text.encode() for text in codes]
        return pa.DictionaryArray.from_arrays(
            _column(indices, int), _array(wanted, texts, _offsets(texts), b"".join(texts))
        )
    if pa.types.is_temporal(wanted):
        return pa.array(values, wanted)
    numbers = np.array([value or 0 for value in values], np.float64 if wanted == pa.float64() else np.int64)
    return _array(wanted, values, _bits(numbers) if wanted == pa.bool_() else numbers)


def _array(wanted: Any, values: Sequence[Any], *buffers: Any, children: Any = None) -> Any:
    present = _bits([value is not None for value in values])
    return pa.Array.from_buffers(wanted, len(values), [*map(pa.py_buffer, (present, *buffers))], children=children)


def _offsets(parts: Iterable[Sized]) -> Array:
    return np.array([0, *itertools.accumulate(map(len, parts))], np.int32)


def _bits(flags: ArrayLike) -> Array:
    return np.packbits(np.asarray(flags, bool), bitorder="little")
