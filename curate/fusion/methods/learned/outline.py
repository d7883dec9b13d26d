"""The way from a voxel to a mask's outline."""

import numpy as np

from curate.fusion.methods.learned.pyramid import Pyramid
from curate.grid import Array, Box, Grid
from curate.kernels import kernel
from curate.mask import Mask

_SLAB_VOXELS = 2**20


def signed_depths(mask: Mask, voxels: Array, box: Box, grid: Grid) -> Array:
    """How far inside the mask each voxel lies within its slice, in pixels. The voxels are in `box`, in slice order.

    The outline's curve settles the fractions, so that voxels which are equally far can be ranked.
    """
    depths, aspect = np.empty(len(voxels), np.float32), grid.spacing[1] / grid.spacing[2]
    slices = max(_SLAB_VOXELS // (box.size // box.shape[0]), 1)
    for first in range(box.start[0], box.stop[0], slices):
        slab = box.spanning(first, first + slices) & box
        part = slice(*np.searchsorted(voxels[:, 0], (first, first + slices)))
        inside = np.ascontiguousarray(mask.dense(slab))
        points = np.array((voxels[part] - slab.start).T, np.float32, order="C")
        rows, columns = to_outline(inside, points, aspect, max(box.shape[1:]))
        sides = np.where(mask.contains(voxels[part]), 1, -1)
        depths[part] = sides * (np.hypot(rows * aspect, columns) - 0.5) + 2 * (Pyramid(inside).at(2, points) - 0.5)
    return depths


@kernel("f4[:,::1](b1[:,:,::1], f4[:,::1], f4, i8)")
def to_outline(mask: Array, points: Array, aspect: float, reach: int) -> Array:
    """(2, n): the rows and columns from each voxel to the nearest of the other label in its slice.

    Points are in slice order, and a row is `aspect` columns high. With nothing in `reach`, the answer is (reach, 0).
    """
    _, rows, columns = mask.shape
    result = np.empty((2, points.shape[1]), np.float32)
    up, down = np.empty((rows, columns), np.int32), np.empty((rows, columns), np.int32)
    current = -1
    for i in range(points.shape[1]):
        z, y, x = int(points[0, i]), int(points[1, i]), int(points[2, i])
        plane = mask[z]
        if z != current:
            current = z
            for c in range(columns):
                up[0, c] = down[rows - 1, c] = reach
            for r in range(1, rows):
                s = rows - 1 - r
                for c in range(columns):
                    up[r, c] = up[r - 1, c] * (plane[r, c] == plane[r - 1, c]) + 1
                for c in range(columns):
                    down[s, c] = down[s + 1, c] * (plane[s, c] == plane[s + 1, c]) + 1
        best, best_rows, best_columns, aside = (reach * aspect) ** 2, reach, 0, 0
        while aside * aside < best and aside < columns:
            for c in (x - aside, x + aside):
                if 0 <= c < columns:
                    rise = 0 if plane[y, c] != plane[y, x] else down[y, c] if down[y, c] < up[y, c] else -up[y, c]
                    squared = (rise * aspect) ** 2 + aside * aside
                    if squared < best:
                        best, best_rows, best_columns = squared, rise, c - x
            aside += 1
        result[0, i], result[1, i] = best_rows, best_columns
    return result
