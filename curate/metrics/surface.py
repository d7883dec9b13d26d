"""Distances between surfaces, after Nikolov et al. (arXiv:1809.04430).

A surface is the set of voxel corners that touch both the mask and its background, each weighted by the area around it.
On a single slice it is the contour, weighted by length.
"""

import math
from functools import cache, lru_cache

import numpy as np

from curate.grid import Array, Grid, Spacing
from curate.mask import Mask
from curate.metrics import bits
from curate.metrics import surface_search as search
from curate.metrics.distances import ROUNDING, Distances

NEAR = 24
"""A corner within this many voxels of the other surface always gets its exact distance."""
MANY_FAR = 50_000
"""Corners further away get theirs too, unless there are more than this many, as with an inverted mask."""
FAR_BLOCK = 4
"""Those many corners then share one nearest point in each block of this many voxels a side."""


class Surface:
    """The surface of a mask that is not empty, prepared once for any number of comparisons.

    Attributes
    ----------
    corners : (n, 3) array
        The index of the voxel that begins at each corner.
    areas : (n,) array
        The area of surface that each corner stands for.
    """

    def __init__(self, mask: Mask, grid: Grid) -> None:
        is_flat = grid.shape[0] == 1
        box = mask.box.grown((0 if is_flat else 1, 1, 0))
        self._grid, self._start = grid, np.array(mask.box.start)
        self._voxels, self._voxels_start = bits.padded(mask, box), np.array(box.start)
        self.corners, neighbourhoods, self._row_starts = search.find_corners(self._voxels, 1 - is_flat, self._start)
        self._extents = search.slice_extents(self.corners, self._row_starts)
        self.areas = _areas(grid.spacing, is_flat)[neighbourhoods]
        self._near = NEAR * min(grid.spacing[1:] if is_flat else grid.spacing)

    def distances(self, reference: Surface, tolerance: float) -> Distances:
        """Measure this surface against the reference's, in both directions."""
        hausdorff = hausdorff_95 = 0.0
        sums = np.zeros(4)
        for own, other, sign in ((self, reference, 1), (reference, self, -1)):
            lengths = other._distances_from(own.corners)
            hausdorff = max(hausdorff, float(lengths.max()))
            hausdorff_95 = max(hausdorff_95, search.weighted_quantile(lengths, own.areas, 0.95 * (1 - 1e-9)))
            own_sums = search.weighted_sums(
                own.corners, lengths, own.areas, tolerance + ROUNDING, other._voxels, other._voxels_start
            )
            sums += np.multiply(own_sums, (1, 1, 1, sign))
        agreeing, mean, bias = (sums[1:] / sums[0]).tolist()
        return Distances(hausdorff, hausdorff_95, mean, agreeing, bias)

    def _distances_from(self, corners: Array) -> Array:
        """Return the distance from each of these corners to this surface."""
        lengths, _ = self._nearest(corners, self._near)
        far = np.flatnonzero(np.isinf(lengths))
        if len(far) > MANY_FAR:
            # From afar, much of a surface is almost equally near, which makes the search slow.
            block_numbers = (corners[far] // FAR_BLOCK) @ [2**42, 2**21, 1]
            _, first_of_block, block = np.unique(block_numbers, return_index=True, return_inverse=True)
            nearest = self.corners[self._nearest(corners[far[first_of_block]], np.inf)[1]]
            ways = self._grid.to_world(corners[far] - 0.5) - self._grid.to_world(nearest - 0.5)[block]
            lengths[far] = np.linalg.norm(ways, axis=1)
        elif len(far):
            lengths[far], _ = self._nearest(corners[far], np.inf)
        return lengths

    def _nearest(self, corners: Array, limit: float) -> tuple[Array, Array]:
        found: tuple[Array, Array] = search.nearest_corners(
            corners, self.corners, self._row_starts, self._extents, self._start, _frame(self._grid), limit
        )
        return found


@lru_cache(maxsize=4)
def _frame(grid: Grid) -> Array:
    """Return the steps along rows and columns, and then each slice's first corner, in axes that follow the slices."""
    _, to_next_row, to_next_column = grid.steps
    along = to_next_column / np.linalg.norm(to_next_column)
    across = np.cross(along, to_next_row)
    across /= np.linalg.norm(across)
    slices = np.arange(grid.shape[0] + 1)
    origins = grid.to_world(np.column_stack([slices, 0 * slices, 0 * slices]) - 0.5)
    frame: Array = (
        np.vstack([grid.steps[1:], origins - origins[0]]) @ np.array([across, np.cross(across, along), along]).T
    )
    # Rounding must not pass for shear, which rules out a shortcut of the search.
    frame[:2][np.abs(frame[:2]) < 1e-12] = 0
    return frame


@cache
def _areas(spacing: Spacing, is_flat: bool) -> Array:
    """Return, for each of the 256 neighbourhoods, the area of the slanted plane that its voxel faces stand for."""
    sides = np.array((1.0, *spacing[1:]) if is_flat else spacing)
    cubes = np.unpackbits(np.arange(256, dtype=np.uint8)[:, None], axis=1, bitorder="little").reshape(256, 2, 2, 2)
    faces = np.column_stack([np.diff(cubes.view(bool), axis=axis).sum(axis=(1, 2, 3)) for axis in (1, 2, 3)])
    # A face has four corners, so each corner gets a quarter of it.
    areas: Array = np.linalg.norm(faces / 4 * math.prod(sides) / sides, axis=1)
    return areas
