"""Counting a panel's votes: packed bits settle the unanimous voxels, and only the others are read one by one."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from functools import reduce
from itertools import pairwise

import numpy as np

from curate.grid import Array, Box
from curate.mask import Mask, on_bytes

SLAB_VOTES = 2**26
"""Voxels times raters that are looked at together."""


@dataclass(frozen=True, eq=False)
class Tally:
    """The votes on a run of slices."""

    agreed: list[Mask]
    """By structure: marked by all who annotated it there, and claimed for no other structure."""
    disputed: Mask
    said: Array
    """(rater, disputed voxel): 0 for background, or the structure's number from 1."""


def slabs(box: Box, coverage: Array, raters: int) -> Iterator[Box]:
    """Cut a box wherever `coverage`, which has a number for each slice, changes, and wherever memory requires."""
    (first, *corner), (last, *end) = box.start, box.stop
    depth = max(SLAB_VOTES // (raters * box.shape[1] * box.shape[2]), 1)
    changes = first + 1 + np.flatnonzero(np.diff(coverage[first:last]))
    for start, stop in pairwise([first, *changes.tolist(), last]):
        for index in range(start, stop, depth):
            yield Box((index, corner[0], corner[1]), (min(index + depth, stop), end[0], end[1]))


def tally(masks: Sequence[dict[int, Mask]], boxes: Sequence[Box], slab: Box, raters: int) -> Tally:
    """`masks` holds, by structure, the mask of each rater who annotated it on this slab; `boxes` surround them."""
    disputed, claimed = Mask().packed(slab), Mask().packed(slab)
    parts = []
    for label, (own, box) in enumerate(zip(masks, boxes), 1):
        if own and (box & slab).size:
            part, place = on_bytes(box & slab, slab)
            packed = {rater: mask.packed(part) for rater, mask in own.items()}
            some, every = reduce(np.bitwise_or, packed.values()), reduce(np.bitwise_and, packed.values())
            disputed[place] |= some & (~every | claimed[place])
            claimed[place] |= some
            parts.append((label, part, place, packed, some))

    # Labels stay packed too, a bit plane at a time, until the bytes without a dispute are gone.
    busy = np.flatnonzero(disputed != 0)
    rank = np.empty(disputed.shape, np.int32)
    rank.reshape(-1)[busy] = np.arange(len(busy))
    planes = np.zeros((len(masks).bit_length(), raters, len(busy)), np.uint8)
    agreed = [Mask()] * len(masks)
    for label, part, place, packed, some in parts:
        agreed[label - 1] = Mask.of_packed(some & ~disputed[place], part.start)
        mine = np.flatnonzero(some & disputed[place] != 0)
        where = rank[place].take(mine).astype(np.intp)
        for rater, rows in packed.items():
            marks = rows.take(mine)
            for bit in range(len(planes)):
                if label >> bit & 1:
                    planes[bit, rater][where] |= marks

    voxels = np.flatnonzero(np.unpackbits(disputed.take(busy)).view(bool))
    said = np.zeros((raters, len(voxels)), np.min_scalar_type(len(masks)))
    for plane in planes[::-1]:
        said += said + np.unpackbits(plane, axis=1).take(voxels, axis=1)
    return Tally(agreed, Mask.of_packed(disputed, slab.start), said)


def distinct(columns: Sequence[Array], sizes: Sequence[int]) -> tuple[Array, Array]:
    """One position of each distinct tuple of the columns, and every position's tuple. Values are below `sizes`."""
    key: Array = np.zeros(len(columns[0]), np.uint8)
    span = 1
    for column, size in zip(columns, sizes):
        if span * size >= 2**63:
            seen, key = np.unique(key, return_inverse=True)
            span = len(seen)
        span *= size
        key = key.astype(np.min_scalar_type(span))
        key *= size
        key += column.astype(key.dtype, copy=False)
    if span > max(len(key), 2**12):
        _, examples, numbers = np.unique(key, return_index=True, return_inverse=True)
        return examples, numbers.astype(np.int32)
    key = key.astype(np.intp)
    examples = np.full(span, -1, np.int32)
    examples[key] = np.arange(len(key), dtype=np.int32)
    return examples[examples >= 0], (np.cumsum(examples >= 0, dtype=np.int32) - 1).take(key)
