"""Reading and writing voxels as a stream, a few slices at a time, so that no whole volume is ever held."""

import struct
from collections.abc import Iterable, Iterator, Sequence
from functools import lru_cache
from typing import IO, Any

import numpy as np
from zlib_ng import zlib_ng

from curate.errors import InputError
from curate.grid import Array, Box
from curate_adapters.files import CUT_OFF

_SLAB_VOXELS = 2**20
_COMPRESSION_LEVEL = 2
"""At level 1, zlib-ng is no faster on masks and makes them eight times as large."""
_GZIP_HEADER = b"\x1f\x8b\x08\0\0\0\0\0\0\xff"
"""It names deflate, and no file, time or system (RFC 1952)."""


def slabs(shape: Sequence[int]) -> Iterator[Box]:
    """Yield a volume of this shape in runs of whole slices that fit the processor's cache."""
    slices, rows, columns = shape[:3]
    depth = max(1, _SLAB_VOXELS // (rows * columns))
    for first in range(0, slices, depth):
        yield Box((first, 0, 0), (min(first + depth, slices), rows, columns))


def read_slabs(stream: IO[bytes], shape: tuple[int, ...], dtype: np.dtype[Any]) -> Iterator[tuple[int, Array]]:
    """Yield the stream's next array of this shape in slabs, each with the index of its first slice.

    One buffer serves all slabs, since fresh pages of memory cost more than gzip does.
    """
    boxes = list(slabs(shape))
    buffer = np.empty((*Box.around(boxes[:1]).shape, *shape[3:]), dtype)
    for box in boxes:
        values = buffer[: box.shape[0]]
        if stream.readinto(values.reshape(-1).view(np.uint8)) < values.nbytes:  # type: ignore[attr-defined]
            raise InputError(CUT_OFF)
        yield box.start[0], values


def is_blank(values: Array) -> bool:
    """Return whether every byte of a contiguous array is zero."""
    return not values.view(np.uint8).max()


def write_parts(file: IO[bytes], parts: Iterable[Array | int], zipped: bool) -> None:
    """Write the bytes of arrays, plainly or as one gzip member that depends on nothing but them.

    A number stands for so many zeros. Most slabs of a mask are blank, and after a full flush deflate refers to nothing
    earlier, so the blocks of one blank slab serve for all.
    """
    flat = (part if isinstance(part, int) else np.ascontiguousarray(part).reshape(-1).view(np.uint8) for part in parts)
    if not zipped:
        file.writelines(bytes(part) if isinstance(part, int) else part.data for part in flat)
        return
    file.write(_GZIP_HEADER)
    deflater, checksum, length = _deflater(), 0, 0
    is_flushed = True
    for part in flat:
        size = part if isinstance(part, int) else part.size
        if isinstance(part, int) or is_blank(part):
            blocks, own_checksum = _deflated_zeros(size)
            file.write(blocks if is_flushed else deflater.flush(zlib_ng.Z_FULL_FLUSH) + blocks)
            checksum, is_flushed = zlib_ng.crc32_combine(checksum, own_checksum, size), True
        else:
            file.write(deflater.compress(part.data))
            checksum, is_flushed = zlib_ng.crc32(part.data, checksum), False
        length += size
    file.write(deflater.flush() + struct.pack("<II", checksum, length % 2**32))


def _deflater() -> Any:
    return zlib_ng.compressobj(_COMPRESSION_LEVEL, wbits=-zlib_ng.MAX_WBITS)


@lru_cache(maxsize=4)
def _deflated_zeros(count: int) -> tuple[bytes, int]:
    """Return the blocks that hold so many zeros, and their checksum."""
    deflater, zeros = _deflater(), bytes(count)
    return deflater.compress(zeros) + deflater.flush(zlib_ng.Z_FULL_FLUSH), zlib_ng.crc32(zeros)
