"""Distances between surfaces, after Nikolov et al. (arXiv:1809.04430).

A surface is the voxel corners that touch both the mask and its background, each weighted by the area around it.
On a single slice it is the contour, weighted by length.
"""

import math
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from functools import cache, cached_property
from itertools import combinations, product
from typing import Any

import numpy as np

from curate.grid import Array, Grid, Spacing
from curate.mask import Mask
from curate.metrics import bits

TOLERANCE = 2.0
"""How far apart, in the grid's unit, surfaces may lie and still agree for surface Dice."""
NEAR, MANY_FAR, CELL = 24, 50_000, 4
"""Distances are exact unless more than `MANY_FAR` corners lie beyond `NEAR` voxels, as with an inverted mask."""


@dataclass(frozen=True)
class Distances:
    """In the grid's unit, but for `surface_dice`."""

    hausdorff: float
    hausdorff_95: float
    mean_surface_distance: float
    surface_dice: float
    boundary_bias: float
    """Positive where the mask reaches beyond its reference."""


class Surface:
    """A non-empty mask's surface, prepared once for any number of comparisons."""

    def __init__(self, mask: Mask, grid: Grid) -> None:
        flat = grid.shape[0] == 1
        self.mask = mask
        self.corners, codes = _corners(mask, flat)
        """(n, 3): the index of the voxel that begins at each corner."""
        self.areas = _areas(grid.spacing, flat)[codes]
        slices = np.arange(mask.box.start[0], mask.box.stop[0] + 1)
        origins = grid.to_world(np.column_stack([slices, 0 * slices, 0 * slices]) - 0.5)
        self.points = origins[self.corners[:, 0] - slices[0]] + self.corners[:, 1:] @ grid.steps[1:]
        self._near = NEAR * min(grid.spacing[flat:])
        self._keys = self.corners @ [(grid.shape[1] + 1) * (grid.shape[2] + 1), grid.shape[2] + 1, 1]

    def distances(self, reference: Surface, tolerance: float = TOLERANCE) -> Distances:
        out, back = reference._signed_distances(self), self._signed_distances(reference)
        areas, signed = np.concatenate([self.areas, reference.areas]), np.concatenate([out, -back])
        shares, lengths = areas / areas.sum(), np.abs(signed)
        return Distances(
            hausdorff=float(lengths.max()),
            hausdorff_95=max(_percentile_95(np.abs(out), self.areas), _percentile_95(np.abs(back), reference.areas)),
            mean_surface_distance=float((shares * lengths).sum()),
            surface_dice=float(areas[lengths <= tolerance + 1e-6].sum() / areas.sum()),
            boundary_bias=float((shares * signed).sum()),
        )

    def _signed_distances(self, other: Surface) -> Array:
        """From each corner of the other surface to this one; negative inside."""
        nearest = np.minimum(np.searchsorted(self._keys, other._keys), len(self._keys) - 1)
        apart = np.flatnonzero(self._keys[nearest] != other._keys)
        signed = np.zeros(len(other._keys))
        lengths = self._lengths(other.points[apart], other.corners[apart])
        signed[apart] = np.where(self.mask.contains(other.corners[apart]), -lengths, lengths)
        return signed

    def _lengths(self, points: Array, corners: Array) -> Array:
        lengths: Array = self._tree.query(points, distance_upper_bound=self._near)[0]
        far = np.flatnonzero(np.isinf(lengths))
        # From afar much of a surface is almost equally near, and the search is slow; neighbours share its answer.
        cells = corners[far] // (CELL if len(far) > MANY_FAR else 1) @ [2**42, 2**21, 1]
        _, first, cell = np.unique(cells, return_index=True, return_inverse=True)
        nearest = self._tree.query(points[far[first]])[1]
        lengths[far] = np.linalg.norm(points[far] - self.points[nearest[cell]], axis=1)
        return lengths

    @cached_property
    def _tree(self) -> Any:
        from scipy.spatial import cKDTree

        return cKDTree(self.points, leafsize=32, balanced_tree=False)


def surface_distances(mask: Mask, reference: Mask, grid: Grid, tolerance: float = TOLERANCE) -> Distances | None:
    """None if either mask is empty."""
    return Surface(mask, grid).distances(Surface(reference, grid), tolerance) if mask and reference else None


def pairwise_distances(masks: Sequence[Mask], grid: Grid) -> Iterator[tuple[int, int, Distances]]:
    """The indices of every pair of non-empty masks, and their distances."""
    surfaces = {index: Surface(mask, grid) for index, mask in enumerate(masks) if mask}
    for first, second in combinations(surfaces, 2):
        yield first, second, surfaces[first].distances(surfaces[second])


def _corners(mask: Mask, flat: bool) -> tuple[Array, Array]:
    """The corners on the surface, and for each a byte whose bits are the eight voxels around it."""
    box = mask.box.grown((0 if flat else 1, 1, 0))
    after = bits.padded(mask, box)
    sides = [slice(None)] * 2 if flat else [slice(None, -1), slice(1, None)]
    around = [
        voxels[slices, rows]
        for slices, rows, voxels in product(sides, (slice(None, -1), slice(1, None)), (bits.moved_right(after), after))
    ]
    mixed = np.zeros(around[0].shape, np.uint8)
    for voxels in around[1:]:
        mixed |= voxels ^ around[0]
    found = bits.positions(mixed)
    slices, rows, columns = np.unravel_index(found, (*mixed.shape[:2], mixed.shape[2] * 8))
    byte, bit = columns >> 3, (7 - (columns & 7)).astype(np.uint8)
    codes = np.zeros(len(found), np.uint8)
    for index, voxels in enumerate(around):
        codes |= ((voxels[slices, rows, byte] >> bit) & 1) << index
    return np.column_stack([slices, rows, columns]) + mask.box.start, codes


@cache
def _areas(spacing: Spacing, flat: bool) -> Array:
    """For each byte of `_corners`, the area of the slanted plane that the voxel faces at that corner stand for."""
    sides = np.array((1.0, *spacing[1:]) if flat else spacing)
    cubes = np.unpackbits(np.arange(256, dtype=np.uint8)[:, None], axis=1, bitorder="little").reshape(256, 2, 2, 2)
    faces = np.column_stack([np.diff(cubes.view(bool), axis=axis).sum(axis=(1, 2, 3)) for axis in (1, 2, 3)])
    areas: Array = np.linalg.norm(faces / 4 * math.prod(sides) / sides, axis=1)
    return areas


def _percentile_95(lengths: Array, areas: Array) -> float:
    order = np.argsort(lengths)
    covered = np.cumsum(areas[order])
    return float(lengths[order[np.searchsorted(covered, 0.95 * covered[-1] * (1 - 1e-9))]])
