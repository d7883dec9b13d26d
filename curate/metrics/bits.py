"""Operations on masks that are packed to one bit a voxel, so that one instruction handles eight voxels or more."""

from collections.abc import Iterable

import numpy as np

from curate.grid import Array, Box
from curate.mask import Mask


def padded(mask: Mask, box: Box) -> Array:
    """Return `mask.packed(box)` with one more column, so that each row ends in an empty bit."""
    return mask.packed(Box(box.start, (*box.stop[:2], box.stop[2] + 1)))


def around(masks: Iterable[Mask]) -> Box:
    """Return the smallest box that holds all the masks."""
    return Box.around(mask.box for mask in masks)


def count_by_slice(bits: Array) -> Array:
    """Return the number of set bits on each slice."""
    counts: Array = np.bitwise_count(bits).sum(axis=tuple(range(1, bits.ndim)), dtype=np.int64)
    return counts


def moved_right(bits: Array) -> Array:
    """Return the voxels moved on by one column. Unless rows are `padded`, their last voxel may enter the next row."""
    flat = bits.reshape(-1)
    moved = flat >> 1
    moved[1:] |= flat[:-1] << 7
    return moved.reshape(bits.shape)


def moved_left(bits: Array) -> Array:
    """Return the voxels moved back by one column. The first voxel of a row enters the row before."""
    flat = bits.reshape(-1)
    moved = flat << 1
    moved[:-1] |= flat[1:] >> 7
    return moved.reshape(bits.shape)


def edges(mask: Mask, box: Box) -> Array:
    """Return the voxels that differ from their neighbour, as packed bits with the axes (slice, side, row, byte).

    Side 0 compares a voxel with the one to its left, and side 1 with the one above. The border of the box is no edge,
    because two masks that both end at the border of the image have not thereby agreed on an outline.
    """
    voxels = mask.packed(box)
    found = np.zeros((len(voxels), 2, *voxels.shape[1:]), np.uint8)
    has_left_neighbour = np.packbits(np.arange(box.shape[2]) > 0)
    found[:, 0] = (voxels ^ moved_right(voxels)) & has_left_neighbour
    np.bitwise_xor(voxels[:, 1:], voxels[:, :-1], out=found[:, 1, 1:])
    return found


def positions(bits: Array) -> Array:
    """Return the flat indices of the set bits, in order. Only the bytes that hold any are unpacked."""
    flat = bits.reshape(-1)
    filled_bytes = np.flatnonzero(flat != 0)
    set_bits = np.flatnonzero(np.unpackbits(flat[filled_bytes]).view(bool))
    found: Array = filled_bytes[set_bits >> 3] * 8 + (set_bits & 7)
    return found
