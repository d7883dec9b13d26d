"""The measures that only count voxels: overlaps and volumes."""

import math
from dataclasses import dataclass
from functools import lru_cache
from typing import overload

import numpy as np

from curate.grid import Array, Grid
from curate.mask import Mask
from curate.metrics import bits


@overload
def dice_of_counts(shared: float, first: float, second: float) -> float: ...
@overload
def dice_of_counts(shared: Array, first: Array, second: Array) -> Array: ...
def dice_of_counts(shared: float | Array, first: float | Array, second: float | Array) -> float | Array:
    """Return the Dice of two masks from their sizes and the size of what they share. It is NaN if both are empty."""
    total = first + second
    if isinstance(total, np.ndarray):
        dice: Array = np.divide(2 * shared, total, out=np.full(total.shape, np.nan), where=total != 0)
        return dice
    return 2 * shared / total if total else math.nan


@dataclass(frozen=True)
class Overlap:
    """How many voxels lie in a mask, in its reference, and in both. A ratio whose denominator is zero is None."""

    in_mask: float
    in_reference: float
    shared: float

    @property
    def dice(self) -> float | None:
        if not self.in_mask and not self.in_reference:
            return None
        return dice_of_counts(self.shared, self.in_mask, self.in_reference)

    @property
    def jaccard(self) -> float | None:
        return ratio(self.shared, self.in_mask + self.in_reference - self.shared)

    @property
    def sensitivity(self) -> float | None:
        return ratio(self.shared, self.in_reference)

    @property
    def precision(self) -> float | None:
        return ratio(self.shared, self.in_mask)

    @property
    def volume_bias(self) -> float | None:
        return ratio(self.in_mask - self.in_reference, self.in_reference)


def overlap(mask: Mask, reference: Mask) -> Overlap:
    """Count the voxels of both masks, and those that they share."""
    return Overlap(mask.count, reference.count, mask.overlap(reference))


@lru_cache(maxsize=4)
def voxel_sizes(grid: Grid) -> Array:
    """Return the volume of a voxel on each slice, allowing for tilt and uneven gaps. On one slice it is an area."""
    # The length of this vector is the area of a pixel.
    normal = np.cross(grid.steps[1], grid.steps[2])
    if grid.shape[0] == 1:
        return np.array([np.linalg.norm(normal)])
    if grid.is_regular:
        return np.full(grid.shape[0], abs(grid.steps[0] @ normal))
    sizes: Array = np.abs(np.gradient(grid.positions @ normal))
    return sizes


def volume(mask: Mask, grid: Grid) -> float:
    """Return the mask's volume in the grid's unit, or its area if the grid has one slice."""
    if grid.is_regular:
        return mask.count * float(voxel_sizes(grid)[0])
    return float(bits.count_by_slice(mask.packed(mask.box)) @ voxel_sizes(grid)[mask.box.slices[0]])


def ratio(numerator: float, denominator: float) -> float | None:
    """Return the quotient, or None if the denominator is zero."""
    return numerator / denominator if denominator else None
