"""Counting a panel's votes. Packed bits settle the unanimous voxels, and only the others are read one by one."""

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass
from functools import reduce
from itertools import pairwise
from typing import NamedTuple

import numpy as np

from curate.grid import Array, Box
from curate.mask import Mask, on_bytes

SLAB_VOTES = 2**26
"""A slab is a run of slices that is counted at once. Its voxels times its raters stay below this, to bound memory."""
_SMALL_KEY_RANGE = 2**12
"""Keys within this range are always looked up in an array, which is quicker than sorting them."""


@dataclass(frozen=True, eq=False)
class SlabVotes:
    unanimous: list[Mask]
    """For each structure, the voxels that all who annotated it marked, and that nobody gave to another structure."""
    disputed: Mask
    """All other voxels that somebody marked."""
    votes: Array
    """The label that each rater gave to each disputed voxel: 0 for background, or the structure's number from 1."""


class _PackedStructure(NamedTuple):
    """One structure's masks on a slab, with eight voxels to a byte."""

    label: int
    box: Box
    place: tuple[slice, ...]
    """Where the box lies among the slab's bytes."""
    by_rater: dict[int, Array]
    marked_by_any: Array


def slabs(box: Box, group_of_slice: Array, rater_count: int) -> Iterator[Box]:
    """Cut a box into slabs, wherever the group of its slices changes and wherever the memory requires it."""
    first, last = box.start[0], box.stop[0]
    depth = max(SLAB_VOTES // (rater_count * box.shape[1] * box.shape[2]), 1)
    changes = first + 1 + np.flatnonzero(np.diff(group_of_slice[first:last]))
    for start, stop in pairwise([first, *changes.tolist(), last]):
        for index in range(start, stop, depth):
            yield box.spanning(index, min(index + depth, stop))


def count_slab(masks: Sequence[Mapping[int, Mask]], boxes: Sequence[Box], slab: Box, rater_count: int) -> SlabVotes:
    """Return the votes on one slab.

    For each structure, `masks` holds the mask of each rater who annotated it there, and `boxes` the box around them.
    """
    disputed, taken = Mask().packed(slab), Mask().packed(slab)
    structures = []
    for label, (by_rater, box) in enumerate(zip(masks, boxes), 1):
        if not by_rater or not (box & slab).size:
            continue
        aligned, place = on_bytes(box & slab, slab)
        packed = {rater: mask.packed(aligned) for rater, mask in by_rater.items()}
        marked_by_any = reduce(np.bitwise_or, packed.values())
        marked_by_all = reduce(np.bitwise_and, packed.values())
        disputed[place] |= marked_by_any & (~marked_by_all | taken[place])
        taken[place] |= marked_by_any
        structures.append(_PackedStructure(label, aligned, place, packed, marked_by_any))

    unanimous = [Mask()] * len(masks)
    for structure in structures:
        undisputed = structure.marked_by_any & ~disputed[structure.place]
        unanimous[structure.label - 1] = Mask.of_packed(undisputed, structure.box.start)
    votes = _disputed_votes(structures, disputed, len(masks), rater_count)
    return SlabVotes(unanimous, Mask.of_packed(disputed, slab.start), votes)


def _disputed_votes(
    structures: Sequence[_PackedStructure], disputed: Array, last_label: int, rater_count: int
) -> Array:
    """Return the label that each rater gave to each disputed voxel.

    The labels are gathered in packed form, with one plane for each of their binary digits. That way, only the bytes
    that hold a disputed voxel are ever unpacked.
    """
    disputed_bytes = np.flatnonzero(disputed != 0)
    position_of_byte = np.empty(disputed.shape, np.int32)
    position_of_byte.reshape(-1)[disputed_bytes] = np.arange(len(disputed_bytes))
    planes = np.zeros((last_label.bit_length(), rater_count, len(disputed_bytes)), np.uint8)
    for structure in structures:
        own_bytes = np.flatnonzero((structure.marked_by_any & disputed[structure.place]) != 0)
        positions = position_of_byte[structure.place].take(own_bytes).astype(np.intp)
        digits = [digit for digit in range(len(planes)) if (structure.label >> digit) & 1]
        for rater, packed in structure.by_rater.items():
            marks = packed.take(own_bytes)
            for digit in digits:
                planes[digit, rater][positions] |= marks

    voxels = np.flatnonzero(np.unpackbits(disputed.take(disputed_bytes)).view(bool))
    votes = np.zeros((rater_count, len(voxels)), np.min_scalar_type(last_label))
    for plane in planes[::-1]:
        votes *= 2
        votes += np.unpackbits(plane, axis=1).take(voxels, axis=1)
    return votes


def distinct_tuples(columns: Sequence[Array], sizes: Sequence[int]) -> tuple[Array, Array]:
    """Number the distinct tuples of some columns, whose values lie below `sizes`.

    Returns a position at which each distinct tuple occurs, and the number of the tuple at every position.
    """
    # Each tuple becomes one integer key, with the columns as its digits.
    keys: Array = np.zeros(len(columns[0]), np.uint8)
    key_range = 1
    for column, size in zip(columns, sizes):
        if key_range * size >= 2**63:  # Another digit would overflow, so the keys so far are renumbered.
            seen, keys = np.unique(keys, return_inverse=True)
            key_range = len(seen)
        key_range *= size
        keys = keys.astype(np.min_scalar_type(key_range))
        keys *= size
        keys += column.astype(keys.dtype, copy=False)

    if key_range > max(len(keys), _SMALL_KEY_RANGE):
        _, positions, numbers = np.unique(keys, return_index=True, return_inverse=True)
        return positions, numbers.astype(np.int32)
    keys = keys.astype(np.intp)
    position_of_key = np.full(key_range, -1, np.int32)
    position_of_key[keys] = np.arange(len(keys), dtype=np.int32)
    occurs = position_of_key >= 0
    number_of_key = np.cumsum(occurs, dtype=np.int32) - 1
    return position_of_key[occurs], number_of_key.take(keys)
