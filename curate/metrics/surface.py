"""Distances between surfaces, after Nikolov et al. (arXiv:1809.04430).

A surface is the set of voxel corners that touch both the mask and its background, each weighted by the area around it.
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
"""How far apart, in the grid's unit, two surfaces may lie and still agree for surface Dice, by default."""
ROUNDING = 1e-6
"""A distance this little above the tolerance is taken to equal it."""

NEAR = 24
"""A corner within this many voxels of the other surface always gets its exact distance."""
MANY_FAR = 50_000
"""Corners further away get theirs too, unless there are more than this many, as with an inverted mask."""
FAR_BLOCK = 4
"""Those many corners then share one nearest point in each block of this many voxels a side."""


@dataclass(frozen=True)
class Distances:
    """How far two surfaces lie apart. All but `surface_dice`, which is a share, are in the grid's unit."""

    hausdorff: float
    hausdorff_95: float
    mean_surface_distance: float
    surface_dice: float
    boundary_bias: float
    """The mean signed distance, which is positive where the mask reaches beyond its reference."""


class Surface:
    """The surface of a mask that is not empty, prepared once for any number of comparisons.

    Attributes
    ----------
    corners : (n, 3) array
        The index of the voxel that begins at each corner.
    points : (n, 3) array
        The corners' places in the world.
    areas : (n,) array
        The area of surface that each corner stands for.
    """

    def __init__(self, mask: Mask, grid: Grid) -> None:
        is_flat = grid.shape[0] == 1
        self.mask = mask
        self.corners, neighbourhoods = _corners(mask, is_flat)
        self.areas = _areas(grid.spacing, is_flat)[neighbourhoods]
        slices = np.arange(mask.box.start[0], mask.box.stop[0] + 1)
        origins = grid.to_world(np.column_stack([slices, 0 * slices, 0 * slices]) - 0.5)
        self.points = origins[self.corners[:, 0] - slices[0]] + self.corners[:, 1:] @ grid.steps[1:]
        self._near = NEAR * min(grid.spacing[1:] if is_flat else grid.spacing)
        # These ascend, so that the corners which two surfaces share are found by bisection.
        self._flat_indices = self.corners @ [(grid.shape[1] + 1) * (grid.shape[2] + 1), grid.shape[2] + 1, 1]

    def distances(self, reference: Surface, tolerance: float = TOLERANCE) -> Distances:
        """Measure this surface against the reference's, in both directions."""
        to_reference = reference._signed_distances_from(self)
        from_reference = self._signed_distances_from(reference)
        areas = np.concatenate([self.areas, reference.areas])
        signed = np.concatenate([to_reference, -from_reference])
        shares, lengths = areas / areas.sum(), np.abs(signed)
        return Distances(
            hausdorff=float(lengths.max()),
            hausdorff_95=max(
                _percentile_95(np.abs(to_reference), self.areas),
                _percentile_95(np.abs(from_reference), reference.areas),
            ),
            mean_surface_distance=float((shares * lengths).sum()),
            surface_dice=float(areas[lengths <= tolerance + ROUNDING].sum() / areas.sum()),
            boundary_bias=float((shares * signed).sum()),
        )

    def _signed_distances_from(self, other: Surface) -> Array:
        """Return the distance from each corner of the other surface to this one. It is negative inside this mask."""
        places = np.minimum(np.searchsorted(self._flat_indices, other._flat_indices), len(self._flat_indices) - 1)
        unshared = np.flatnonzero(self._flat_indices[places] != other._flat_indices)
        lengths = self._distances_from(other.points[unshared], other.corners[unshared])
        signed = np.zeros(len(other.corners))
        signed[unshared] = np.where(self.mask.contains(other.corners[unshared]), -lengths, lengths)
        return signed

    def _distances_from(self, points: Array, corners: Array) -> Array:
        lengths: Array = self._tree.query(points, distance_upper_bound=self._near)[0]
        # From afar, much of a surface is almost equally near, which makes the search slow.
        far = np.flatnonzero(np.isinf(lengths))
        block_side = FAR_BLOCK if len(far) > MANY_FAR else 1
        block_numbers = (corners[far] // block_side) @ [2**42, 2**21, 1]
        _, first_of_block, block = np.unique(block_numbers, return_index=True, return_inverse=True)
        nearest = self._tree.query(points[far[first_of_block]])[1]
        lengths[far] = np.linalg.norm(points[far] - self.points[nearest[block]], axis=1)
        return lengths

    @cached_property
    def _tree(self) -> Any:
        from scipy.spatial import cKDTree

        return cKDTree(self.points, leafsize=32, balanced_tree=False)


def surface_distances(mask: Mask, reference: Mask, grid: Grid, tolerance: float = TOLERANCE) -> Distances | None:
    """Return the distances between the two masks' surfaces, or None if either mask is empty."""
    if not mask or not reference:
        return None
    return Surface(mask, grid).distances(Surface(reference, grid), tolerance)


def pairwise_distances(masks: Sequence[Mask], grid: Grid) -> Iterator[tuple[int, int, Distances]]:
    """Yield the two indices and the distances of every pair of masks that are not empty."""
    surfaces = {index: Surface(mask, grid) for index, mask in enumerate(masks) if mask}
    for first, second in combinations(surfaces, 2):
        yield first, second, surfaces[first].distances(surfaces[second])


def _corners(mask: Mask, is_flat: bool) -> tuple[Array, Array]:
    """Return the corners on the surface, and for each a byte whose bits are the eight voxels around it."""
    box = mask.box.grown((0 if is_flat else 1, 1, 0))
    voxels = bits.padded(mask, box)
    before_and_after = (slice(None, -1), slice(1, None))
    # A single slice counts as its own neighbour, so that its top and bottom are no surface.
    slice_sides = (slice(None), slice(None)) if is_flat else before_and_after
    neighbours = [
        column_side[slice_side, row_side]
        for slice_side, row_side, column_side in product(
            slice_sides, before_and_after, (bits.moved_right(voxels), voxels)
        )
    ]
    on_surface = np.zeros(neighbours[0].shape, np.uint8)
    for neighbour in neighbours[1:]:
        on_surface |= neighbour ^ neighbours[0]
    found = bits.positions(on_surface)
    slices, rows, columns = np.unravel_index(found, (*on_surface.shape[:2], on_surface.shape[2] * 8))
    byte, bit = columns >> 3, (7 - (columns & 7)).astype(np.uint8)
    neighbourhoods = np.zeros(len(found), np.uint8)
    for index, neighbour in enumerate(neighbours):
        neighbourhoods |= ((neighbour[slices, rows, byte] >> bit) & 1) << index
    return np.column_stack([slices, rows, columns]) + mask.box.start, neighbourhoods


@cache
def _areas(spacing: Spacing, is_flat: bool) -> Array:
    """Return, for each of the 256 neighbourhoods, the area of the slanted plane that its voxel faces stand for."""
    sides = np.array((1.0, *spacing[1:]) if is_flat else spacing)
    cubes = np.unpackbits(np.arange(256, dtype=np.uint8)[:, None], axis=1, bitorder="little").reshape(256, 2, 2, 2)
    faces = np.column_stack([np.diff(cubes.view(bool), axis=axis).sum(axis=(1, 2, 3)) for axis in (1, 2, 3)])
    # A face has four corners, so each corner gets a quarter of it.
    areas: Array = np.linalg.norm(faces / 4 * math.prod(sides) / sides, axis=1)
    return areas


def _percentile_95(lengths: Array, areas: Array) -> float:
    """Return the distance within which 95% of the area lies."""
    order = np.argsort(lengths)
    covered = np.cumsum(areas[order])
    return float(lengths[order[np.searchsorted(covered, 0.95 * covered[-1] * (1 - 1e-9))]])
