"""The separate objects of a mask. Voxels that touch, even at a corner, are one object."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from functools import cached_property, lru_cache
from itertools import combinations
from weakref import WeakValueDictionary

import numpy as np

from curate.grid import Array, Box, triple
from curate.mask import Mask, count_bits
from curate.metrics import bits

_FEW = 12
"""So many boxes are compared two by two sooner than they are sorted."""


def connected_objects(mask: Mask) -> list[Mask]:
    """The mask's objects, in the order of their first voxels."""
    return runs_of(mask).masks if mask else []


def count_objects(mask: Mask) -> int:
    return runs_of(mask).count if mask else 0


def meeting(boxes: Sequence[Box]) -> Iterator[tuple[int, int]]:
    """The indices of every two boxes that share voxels, the lower first."""
    if len(boxes) <= _FEW:
        pairs = combinations(enumerate(boxes), 2)
        yield from ((first, second) for (first, one), (second, other) in pairs if (one & other).size)
        return
    starts, stops = np.array([box.start for box in boxes]), np.array([box.stop for box in boxes])
    # Sorted along the axis on which they are most spread out, a box can meet only the next few.
    axis = int((np.ptp(starts, axis=0) / np.maximum((stops - starts).mean(axis=0), 1)).argmax())
    order = np.argsort(starts[:, axis], kind="stable")
    starts, stops = starts[order], stops[order]
    for place, end in enumerate(np.searchsorted(starts[:, axis], stops[:, axis]).tolist()):
        later, own = slice(place + 1, end), int(order[place])
        meets = ((starts[later] < stops[place]) & (stops[later] > starts[place])).all(axis=1)
        for other in order[later][meets].tolist():
            yield min(own, other), max(own, other)


def overlapping(masks: Sequence[Mask]) -> Iterator[tuple[int, int, int]]:
    """The indices of every two masks that share voxels, the lower first, and the number of those voxels."""
    for first, second in meeting([mask.box for mask in masks]):
        if shared := masks[first].overlap(masks[second]):
            yield first, second, shared


def overlaps_between(own: Sequence[Mask], theirs: Sequence[Mask]) -> list[tuple[int, int, int]]:
    """The index in each list of every two masks that share voxels, and the number of those voxels."""
    found = overlapping([*own, *theirs])
    return [(first, second - len(own), shared) for first, second, shared in found if first < len(own) <= second]


def components(nodes: int, first: Array, second: Array) -> Array:
    """For each node of a graph with these edges, the number of its connected part, counted in the nodes' order.

    Importing scipy's routine would take longer than fusing a small case.
    """
    roots = np.arange(nodes)
    while len(first):
        first, second = roots[first], roots[second]
        apart = first != second
        first, second = first[apart], second[apart]
        np.minimum.at(roots, np.maximum(first, second), np.minimum(first, second))
        while (roots[roots] != roots).any():
            roots = roots[roots]
    numbers: Array = (np.cumsum(roots == np.arange(nodes)) - 1)[roots]
    return numbers


def groups(nodes: int, edges: Sequence[tuple[int, int]]) -> list[list[int]]:
    """The nodes of each connected part of a graph."""
    first, second = np.array(edges, np.intp).reshape(-1, 2).T
    found: dict[int, list[int]] = {}
    for node, number in enumerate(components(nodes, first, second).tolist()):
        found.setdefault(number, []).append(node)
    return list(found.values())


@dataclass(frozen=True)
class Instances:
    """Objects that a rater numbered, and that are therefore separate even where they touch."""

    masks: Sequence[Mask]

    @property
    def count(self) -> int:
        return len(self.masks)

    def sizes(self, voxel_sizes: Array | None = None) -> Array:
        """The voxels of each object or, given the size of a voxel on each slice of the grid, its volume."""
        if voxel_sizes is None:
            return np.array([mask.count for mask in self.masks])
        return np.array(
            [bits.count_by_slice(one.packed(one.box)) @ voxel_sizes[one.box.slices[0]] for one in self.masks]
        )


class Runs:
    """A mask as runs of voxels along rows, each labelled with its object.

    Joining runs instead of voxels makes the work grow with the surface, and a large box costs no label map.
    """

    def __init__(self, mask: Mask, across_slices: bool = True) -> None:
        self.mask = mask
        # An empty row ends each slice, so that objects cannot join across the edge.
        self.box = mask.box.grown((0, 1, 0))
        self.voxels = bits.padded(mask, self.box)
        self.shape = (*self.voxels.shape[:2], 8 * self.voxels.shape[2])
        self.starts, self.stops = _run_ends(self.voxels)
        self._across_slices = across_slices

    @cached_property
    def labels(self) -> Array:
        """The number of each run's object, in the order of the objects' first voxels."""
        row, plane = self.shape[2], self.shape[1] * self.shape[2]
        labels = components(len(self.starts), *self._touching([row]))
        if not self._across_slices or self.shape[0] < 2:
            return labels
        # The rows straight above usually join all parts, and the diagonal ones need then not be looked at.
        for steps in ([plane], [plane - row, plane + row]):
            if labels.any():
                first, second = self._touching(steps)
                labels = components(int(labels.max()) + 1, labels[first], labels[second])[labels]
        return labels

    @cached_property
    def count(self) -> int:
        """The number of objects."""
        return int(self.labels.max(initial=-1)) + 1

    @property
    def masks(self) -> list[Mask]:
        """A mask for each object."""
        if self.count <= 1:
            return [self.mask] * self.count
        order = np.argsort(self.labels, kind="stable")
        firsts = np.flatnonzero(np.diff(self.labels[order])) + 1
        return [self.mask_of(members) for members in np.split(order, firsts)]

    @property
    def first_voxels(self) -> Array:
        """The (n, 3) index of each run's first voxel."""
        return np.column_stack(np.unravel_index(self.starts, self.shape)) + self.box.start

    def mask_of(self, members: Array) -> Mask:
        """The mask of the runs at these indices, which are in order."""
        firsts = np.column_stack(np.unravel_index(self.starts[members], self.shape))
        lengths = self.stops[members] - self.starts[members]
        last_slice, last_row, _ = firsts.max(axis=0)
        box = Box(triple(firsts.min(axis=0)), triple((last_slice + 1, last_row + 1, (firsts[:, 2] + lengths).max())))
        starts = np.ravel_multi_index(tuple((firsts - box.start).T), box.shape)
        ends = np.concatenate([[0], np.column_stack([starts, starts + lengths]).ravel(), [box.size]])
        voxels = np.repeat(np.arange(len(ends) - 1) % 2 == 1, np.diff(ends)).reshape(box.shape)
        return Mask(box.shifted(self.box.start), np.packbits(voxels, axis=2).tobytes())

    def shared_with(self, other: Runs) -> tuple[Array, Array, Array]:
        """For every two objects that overlap: the one here, the one there, and the voxels that they share."""
        if not (self.mask.box & other.mask.box).size:
            return np.zeros(0, int), np.zeros(0, int), np.zeros(0, int)
        both = self.voxels & bits.padded(other.mask, self.box)
        if self.count == other.count == 1:
            shared = count_bits(both)
            return np.zeros(min(shared, 1), int), np.zeros(min(shared, 1), int), np.full(min(shared, 1), shared)
        starts, stops = _run_ends(both)
        voxels = np.column_stack(np.unravel_index(starts, self.shape)) + self.box.start
        of_runs = self._labels_at(starts) * other.count + other.labels_of(voxels)
        pairs, pair_of_run = np.unique(of_runs, return_inverse=True)
        return pairs // other.count, pairs % other.count, np.bincount(pair_of_run, stops - starts)

    def sizes(self, voxel_sizes: Array | None = None) -> Array:
        """The voxels of each object or, given the size of a voxel on each slice of the grid, its volume."""
        lengths = self.stops - self.starts
        if voxel_sizes is not None:
            lengths = lengths * voxel_sizes[self.starts // max(self.shape[1] * self.shape[2], 1) + self.box.start[0]]
        return np.bincount(self.labels, lengths)

    def labels_of(self, voxels: Array) -> Array:
        """The object of each of (n, 3) voxels of the mask."""
        return self._labels_at(np.ravel_multi_index(tuple((voxels - self.box.start).T), self.shape))

    def _labels_at(self, flat_indices: Array) -> Array:
        labels: Array = self.labels[np.searchsorted(self.starts, flat_indices, side="right") - 1]
        return labels

    def _touching(self, steps: Sequence[int]) -> tuple[Array, Array]:
        """The pairs of runs that touch, in rows that lie one of these numbers of voxels apart."""
        offsets = np.array(steps)[:, None]
        first = np.searchsorted(self.stops, (self.starts + offsets).ravel())
        counts = np.searchsorted(self.starts, (self.stops + offsets).ravel(), side="right") - first
        own = np.repeat(np.tile(np.arange(len(self.starts)), len(steps)), counts)
        return own, np.repeat(first + counts - np.cumsum(counts), counts) + np.arange(len(own))


_IN_USE: WeakValueDictionary[Mask, Runs] = WeakValueDictionary()


@lru_cache(maxsize=8)
def runs_of(mask: Mask) -> Runs:
    """A mask's runs. They are found again while anybody holds them, and those of the last few masks are held here."""
    return _IN_USE.get(mask) or _IN_USE.setdefault(mask, Runs(mask))


def _run_ends(voxels: Array) -> tuple[Array, Array]:
    """The flat indices at which each run of voxels along a row starts and stops."""
    edges = bits.positions(voxels ^ bits.moved_right(voxels))
    return edges[::2], edges[1::2]
