"""Masks as packed bits on a shared box, where one operation handles eight voxels or more."""

from collections.abc import Iterable

import numpy as np

from curate.grid import Array, Box
from curate.mask import Mask


def padded(mask: Mask, box: Box) -> Array:
    """`Mask.packed` with one more column, so that each row ends in an empty bit."""
    return mask.packed(Box(box.start, (*box.stop[:2], box.stop[2] + 1)))


def around(masks: Iterable[Mask]) -> Box:
    return Box.around(mask.box for mask in masks)


def count(bits: Array) -> int:
    flat = bits.reshape(-1)
    whole = flat.size // 8 * 8
    return int(np.bitwise_count(flat[:whole].view(np.uint64)).sum() + np.bitwise_count(flat[whole:]).sum())


def count_by_slice(bits: Array) -> Array:
    counts: Array = np.bitwise_count(bits).sum(axis=tuple(range(1, bits.ndim)), dtype=np.int64)
    return counts


def moved_right(bits: Array) -> Array:
    """Every voxel one column on. Unless rows are `padded`, their last voxel may enter the next row."""
    flat = bits.reshape(-1)
    moved = flat >> 1
    moved[1:] |= flat[:-1] << 7
    return moved.reshape(bits.shape)


def edges(mask: Mask, box: Box) -> Array:
    """Where a voxel differs from the one to its left and from the one above: (slice, which, row, byte).

    The box's own border is no edge, since raters share the border of the image without agreeing.
    """
    voxels = mask.packed(box)
    found = np.zeros((len(voxels), 2, *voxels.shape[1:]), np.uint8)
    found[:, 0] = (voxels ^ moved_right(voxels)) & np.packbits(np.arange(box.shape[2]) > 0)
    np.bitwise_xor(voxels[:, 1:], voxels[:, :-1], out=found[:, 1, 1:])
    return found


def positions(bits: Array) -> Array:
    """The flat indices of the set bits, in order."""
    flat = bits.reshape(-1)
    filled = np.flatnonzero(flat != 0)
    within = np.flatnonzero(np.unpackbits(flat[filled]).view(bool))
    found: Array = filled[within >> 3] * 8 + (within & 7)
    return found
