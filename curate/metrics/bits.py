"""Masks as packed bits on a shared box, where one operation handles eight voxels or more."""

from __future__ import annotations

from collections.abc import Iterable

import numpy as np

from curate.grid import Array, Box
from curate.mask import Mask


def packed(mask: Mask, box: Box) -> Array:
    """The mask on a box that contains it, as (slice, row, byte), each row padded with at least one empty bit."""
    slices, rows, columns = box.shape
    result = np.zeros((slices, rows, columns // 8 + 1), np.uint8)
    if mask:
        own = np.frombuffer(mask.bits, np.uint8).reshape(*mask.box.shape[:2], -1)
        first, shift = divmod(mask.box.start[2] - box.start[2], 8)
        target = result[mask.box.within(box)[:2]][:, :, first : first + own.shape[2] + 1]
        target[:, :, : own.shape[2]] = own >> shift
        if shift:
            target[:, :, 1:] |= own[:, :, : target.shape[2] - 1] << (8 - shift)
    return result


def unpacked(bits: Array, box: Box) -> Mask:
    """The inverse of `packed`."""
    return Mask.of(np.unpackbits(bits, axis=2, count=box.shape[2]).view(bool), box.start)


def around(masks: Iterable[Mask]) -> Box:
    return Box.around(mask.box for mask in masks)


def count(bits: Array) -> int:
    flat = bits.reshape(-1)
    whole = flat.size // 8 * 8
    return int(np.bitwise_count(flat[:whole].view(np.uint64)).sum() + np.bitwise_count(flat[whole:]).sum())


def count_by_slice(bits: Array) -> Array:
    counts: Array = np.bitwise_count(bits).sum(axis=(1, 2), dtype=np.int64)
    return counts


def moved_right(bits: Array) -> Array:
    """Every voxel one column on. The empty bit that ends each row keeps it out of the next."""
    flat = bits.reshape(-1)
    moved = flat >> 1
    moved[1:] |= flat[:-1] << 7
    return moved.reshape(bits.shape)


def positions(bits: Array) -> Array:
    """The flat indices of the set bits, in order."""
    flat = bits.reshape(-1)
    filled = np.flatnonzero(flat != 0)
    within = np.flatnonzero(np.unpackbits(flat[filled]).view(bool))
    found: Array = filled[within >> 3] * 8 + (within & 7)
    return found
