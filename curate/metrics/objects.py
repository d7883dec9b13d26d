"""Separate objects that one mask has and the other lacks. Voxels that touch, even at a corner, are one object."""

import numpy as np

from curate.grid import Array
from curate.mask import Mask
from curate.metrics import bits


def missed_and_extra(mask: Mask, reference: Mask) -> tuple[int, int]:
    """How many objects of the reference the mask does not overlap, and the reverse."""
    return untouched(reference, mask), untouched(mask, reference)


def untouched(mask: Mask, other: Mask) -> int:
    """How many of the mask's objects the other does not overlap."""
    # An empty row ends each slice, so that objects cannot join across the edge.
    box = mask.box.grown((0, 1, 0))
    voxels = bits.padded(mask, box)
    starts, stops = _runs(voxels)
    labels = _objects(starts, stops, *voxels.shape[1:])
    touched = np.searchsorted(starts, _runs(voxels & bits.padded(other, box))[0], side="right") - 1
    return len(np.unique(labels)) - len(np.unique(labels[touched]))


def _runs(voxels: Array) -> tuple[Array, Array]:
    """The flat indices at which each run of voxels along a row starts and stops."""
    edges = bits.positions(voxels ^ bits.moved_right(voxels))
    return edges[::2], edges[1::2]


def _objects(starts: Array, stops: Array, rows: int, row_bytes: int) -> Array:
    """Joins runs, not voxels: the work grows with the surface, and a large box costs no label map."""
    row, plane = 8 * row_bytes, 8 * row_bytes * rows
    steps = np.array([[row], [plane - row], [plane], [plane + row]])
    first = np.searchsorted(stops, (starts + steps).ravel())
    counts = np.searchsorted(starts, (stops + steps).ravel(), side="right") - first
    runs = np.repeat(np.tile(np.arange(len(starts)), len(steps)), counts)
    neighbours = np.repeat(first + counts - np.cumsum(counts), counts) + np.arange(len(runs))
    return components(len(starts), runs, neighbours)


def components(nodes: int, first: Array, second: Array) -> Array:
    """For each node of a graph with these edges, a label that the nodes connected to it share."""
    from scipy.sparse import csr_array
    from scipy.sparse.csgraph import connected_components

    labels: Array = connected_components(csr_array((np.ones(len(first)), (first, second)), (nodes, nodes)), False)[1]
    return labels
