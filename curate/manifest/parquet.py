"""Python lists to Parquet columns and back. `pyarrow.array` and `read_table` import pandas, which takes a second."""

from __future__ import annotations

import itertools
import json
import os
from collections.abc import Mapping, Sequence
from contextlib import suppress
from datetime import date, datetime
from pathlib import Path
from typing import Any

import pyarrow as pa
import pyarrow.json as arrow_json
import pyarrow.parquet as pq

from curate.errors import InputError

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
        ends = _array([0, *itertools.accumulate(len(value or ()) for value in values)], pa.int32())
        return pa.ListArray.from_arrays(ends, items, mask=_array([value is None for value in values], pa.bool_()))
    if wanted == pa.string():
        # A dictionary, since many rows name the same long list of slices.
        codes: dict[str, int] = {}
        indices = [None if value is None else codes.setdefault(str(value), len(codes)) for value in values]
        return pa.DictionaryArray.from_arrays(_array(indices, pa.int32()), _array(list(codes), wanted))
    with suppress(TypeError, pa.ArrowInvalid):
        return _array(values, wanted)
    # JSON has no dates and no infinity.
    return _column(values, str).cast(pa.string()).cast(wanted)


def _array(values: Sequence[Any], wanted: Any) -> Any:
    """Through JSON, which takes Python values into Arrow without importing pandas."""
    text = pa.BufferOutputStream()  # Arrow's own memory, for the reason in `read_columns`.
    size = text.write(json.dumps({"values": values}).encode())
    reading = arrow_json.ReadOptions(use_threads=False, block_size=size + 1)
    parsing = arrow_json.ParseOptions(explicit_schema=pa.schema({"values": pa.list_(wanted)}))
    return arrow_json.read_json(pa.BufferReader(text.getvalue()), reading, parsing)["values"].chunk(0).values
