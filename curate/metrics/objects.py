"""Separate objects that one mask has and the other lacks. Voxels that touch, even at a corner, are one object."""

from __future__ import annotations

import numpy as np

from curate.grid import Array
from curate.mask import Mask
from curate.metrics import bits


def missed_and_extra(mask: Mask, reference: Mask) -> tuple[int, int]:
    """How many objects of the reference the mask does not overlap, and the reverse."""
    # An empty row ends each slice, so that objects cannot join across the edge.
    box = bits.around((mask, reference)).grown((0, 1, 0))
    ours, theirs = bits.packed(mask, box), bits.packed(reference, box)
    shared, _ = _runs(ours & theirs)
    return _untouched(theirs, shared), _untouched(ours, shared)


def _runs(voxels: Array) -> tuple[Array, Array]:
    """The flat indices at which each run of voxels along a row starts and stops."""
    edges = bits.positions(voxels ^ bits.moved_right(voxels))
    return edges[::2], edges[1::2]


def _untouched(voxels: Array, touched: Array) -> int:
    """Joins runs, not voxels: the work grows with the surface, and a large box costs no label map."""
    starts, stops = _runs(voxels)
    row = voxels.shape[2] * 8
    plane = voxels.shape[1] * row
    steps = np.array([[row], [plane - row], [plane], [plane + row]])
    first = np.searchsorted(stops, (starts + steps).ravel())
    counts = np.searchsorted(starts, (stops + steps).ravel(), side="right") - first
    runs = np.repeat(np.tile(np.arange(len(starts)), len(steps)), counts)
    neighbours = np.repeat(first + counts - np.cumsum(counts), counts) + np.arange(len(runs))
    labels = components(len(starts), runs, neighbours)
    return len(np.unique(labels)) - len(np.unique(labels[np.searchsorted(starts, touched, side="right") - 1]))


def components(nodes: int, first: Array, second: Array) -> Array:
    """For each node of a graph with these edges, a label that the nodes connected to it share."""
    from scipy.sparse import csr_array
    from scipy.sparse.csgraph import connected_components

    labels: Array = connected_components(csr_array((np.ones(len(first)), (first, second)), (nodes, nodes)), False)[1]
    return labels
