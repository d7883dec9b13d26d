"""Reading and writing voxels as a stream, a few slices at a time, so that no whole volume is ever held."""

from collections.abc import Iterable, Iterator
from contextlib import AbstractContextManager
from typing import IO, Any, cast

import numpy as np
from zlib_ng import gzip_ng

from curate.errors import InputError
from curate.grid import Array, Box, triple
from curate_adapters.labelmaps.splitting import CUT_OFF, slabs

_COMPRESSION_LEVEL = 2
"""At level 1, zlib-ng is no faster on masks and makes them eight times as large."""


def read_slabs(stream: IO[bytes], shape: tuple[int, ...], dtype: np.dtype[Any]) -> Iterator[tuple[int, Array]]:
    """Yield the stream's next array of this shape in slabs, each with the index of its first slice.

    One buffer serves all slabs, since fresh pages of memory cost more than gzip does.
    """
    boxes = list(slabs(Box((0, 0, 0), triple(shape[:3]))))
    buffer = np.empty((*Box.around(boxes[:1]).shape, *shape[3:]), dtype)
    for box in boxes:
        values = buffer[: box.shape[0]]
        if stream.readinto(values.reshape(-1).view(np.uint8)) < values.nbytes:  # type: ignore[attr-defined]
            raise InputError(CUT_OFF)
        yield box.start[0], values


def is_blank(values: Array) -> bool:
    """Return whether every byte of a contiguous array is zero."""
    return not values.view(np.uint8).max()


def compressing(file: IO[bytes]) -> AbstractContextManager[IO[bytes]]:
    """Return a stream that writes gzip into the file, with the same bytes for the same content."""
    return cast(IO[bytes], gzip_ng.GzipNGFile("", "wb", _COMPRESSION_LEVEL, file, mtime=0))


def write_parts(stream: IO[bytes], parts: Iterable[Array], dtype: np.dtype[Any]) -> None:
    for part in parts:
        stream.write(np.ascontiguousarray(part, dtype).reshape(-1).view(np.uint8).data)
