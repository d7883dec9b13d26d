"""The separate objects of a mask. Voxels that touch, even at a corner, are one object."""

from collections.abc import Iterator, Sequence
from functools import lru_cache

import numpy as np

from curate.grid import Array, Box, triple
from curate.mask import Mask
from curate.metrics import bits


def connected_objects(mask: Mask) -> list[Mask]:
    """The mask's objects, in the order of their first voxels."""
    if not mask:
        return []
    runs = runs_of(mask)
    if not runs.labels.any():
        return [mask]
    order = np.argsort(runs.labels, kind="stable")
    firsts = np.flatnonzero(np.diff(runs.labels[order])) + 1
    return [runs.mask_of(members) for members in np.split(order, firsts)]


def count_objects(mask: Mask) -> int:
    return int(runs_of(mask).labels.max()) + 1 if mask else 0


def meeting(boxes: Sequence[Box]) -> Iterator[tuple[int, int]]:
    """The indices of every two boxes that share voxels, the lower first."""
    if len(boxes) < 2:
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


class Runs:
    """A mask as runs of voxels along rows, each labelled with its object.

    Joining runs instead of voxels makes the work grow with the surface, and a large box costs no label map.
    """

    def __init__(self, mask: Mask) -> None:
        self.mask = mask
        # An empty row ends each slice, so that objects cannot join across the edge.
        self.box = mask.box.grown((0, 1, 0))
        self.voxels = bits.padded(mask, self.box)
        self.shape = (*self.voxels.shape[:2], 8 * self.voxels.shape[2])
        self.starts, self.stops = _run_ends(self.voxels)
        self.labels = components(len(self.starts), *self._touching())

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
        """For each run of the voxels that both masks hold: its object here, its object there, and its length."""
        starts, stops = _run_ends(self.voxels & bits.padded(other.mask, self.box))
        voxels = np.column_stack(np.unravel_index(starts, self.shape)) + self.box.start
        other_starts = np.ravel_multi_index(tuple((voxels - other.box.start).T), other.shape)
        return self._labels_at(starts), other._labels_at(other_starts), stops - starts

    def sizes(self, voxel_sizes: Array | None = None) -> Array:
        """The voxels of each object or, given the size of a voxel on each slice of the grid, its volume."""
        lengths = self.stops - self.starts
        if voxel_sizes is not None:
            lengths = lengths * voxel_sizes[self.starts // max(self.shape[1] * self.shape[2], 1) + self.box.start[0]]
        return np.bincount(self.labels, lengths)

    def _labels_at(self, flat_indices: Array) -> Array:
        labels: Array = self.labels[np.searchsorted(self.starts, flat_indices, side="right") - 1]
        return labels

    def _touching(self) -> tuple[Array, Array]:
        """The pairs of runs that touch, in the next row or in the three nearest rows of the next slice."""
        row, plane = self.shape[2], self.shape[1] * self.shape[2]
        steps = np.array([[row], [plane - row], [plane], [plane + row]])
        first = np.searchsorted(self.stops, (self.starts + steps).ravel())
        counts = np.searchsorted(self.starts, (self.stops + steps).ravel(), side="right") - first
        runs = np.repeat(np.tile(np.arange(len(self.starts)), len(steps)), counts)
        return runs, np.repeat(first + counts - np.cumsum(counts), counts) + np.arange(len(runs))


@lru_cache(maxsize=8)
def runs_of(mask: Mask) -> Runs:
    """A mask's runs. Matching, counting and measuring ask for those of one structure's few masks in turn."""
    return Runs(mask)


def _run_ends(voxels: Array) -> tuple[Array, Array]:
    """The flat indices at which each run of voxels along a row starts and stops."""
    edges = bits.positions(voxels ^ bits.moved_right(voxels))
    return edges[::2], edges[1::2]
