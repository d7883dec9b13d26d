"""Python lists to Parquet columns and back. `pyarrow.array` and `read_table` import pandas, which takes a second."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq

from curate.errors import InputError

_NUMBERS = {bool: pa.bool_(), int: pa.int64(), float: pa.float64()}


def write_columns(columns: Mapping[str, Sequence[Any]], kinds: Mapping[str, Any], path: Path) -> None:
    """`kinds` holds types such as `str` or `[int]`; other columns take the type of their values."""
    arrays = [_array(values, kinds.get(name) or _kind(values)) for name, values in columns.items()]
    # Without Arrow's own schema, readers see plain text where we hold dictionaries.
    pq.write_table(pa.Table.from_arrays(arrays, list(columns)), path, store_schema=False, compression="zstd")


def read_columns(path: Path) -> dict[str, list[Any]]:
    """Equal texts come back as one object."""
    try:
        with path.open("rb") as stream:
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


def _kind(values: Sequence[Any]) -> Any:
    """None if the values are of a rarer type."""
    types = {type(value) for value in values if value is not None}
    if types and types <= {list, tuple}:
        inner = _kind([item for value in values for item in value or ()])
        return inner and [inner]
    return next((kind for kind in (str, bool, int) if types <= {kind}), float if types <= {int, float} else None)


def _array(values: Sequence[Any], kind: Any) -> Any:
    if kind is None:
        try:
            return pa.array(values)
        except (pa.ArrowException, OverflowError):
            return _array([None if value is None else str(value) for value in values], str)
    present = _bits([value is not None for value in values])
    if isinstance(kind, list):
        items = _array([item for value in values for item in value or ()], kind[0])
        ends = _offsets([value or () for value in values])
        return pa.Array.from_buffers(pa.list_(items.type), len(values), [present, ends], children=[items])
    if kind is str:
        codes: dict[str, int] = {}
        indices = _array([None if value is None else codes.setdefault(value, len(codes)) for value in values], int)
        texts = [text.encode() for text in codes]
        buffers = [None, _offsets(texts), pa.py_buffer(b"".join(texts))]
        return pa.DictionaryArray.from_arrays(indices, pa.Array.from_buffers(pa.string(), len(texts), buffers))
    numbers = np.array([value or 0 for value in values], kind)
    data = _bits(numbers) if kind is bool else pa.py_buffer(numbers)
    return pa.Array.from_buffers(_NUMBERS[kind], len(values), [present, data])


def _bits(flags: Any) -> Any:
    return pa.py_buffer(np.packbits(np.asarray(flags, bool), bitorder="little"))


def _offsets(values: Sequence[Any]) -> Any:
    return pa.py_buffer(np.cumsum([0, *map(len, values)]).astype(np.int32))
