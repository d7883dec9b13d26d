"""How much two masks share. A ratio with nothing below the line is None."""

from dataclasses import dataclass

import numpy as np

from curate.grid import Grid
from curate.mask import Mask
from curate.metrics import bits


@dataclass(frozen=True)
class Overlap:
    """The voxels in a mask, in its reference, and in both."""

    marked: float
    expected: float
    shared: float

    @property
    def dice(self) -> float | None:
        return _ratio(2 * self.shared, self.marked + self.expected)

    @property
    def jaccard(self) -> float | None:
        """The overlap measure S of the paper."""
        return _ratio(self.shared, self.marked + self.expected - self.shared)

    @property
    def sensitivity(self) -> float | None:
        return _ratio(self.shared, self.expected)

    @property
    def precision(self) -> float | None:
        return _ratio(self.shared, self.marked)

    @property
    def volume_bias(self) -> float | None:
        return _ratio(self.marked - self.expected, self.expected)


def overlap(mask: Mask, reference: Mask) -> Overlap:
    return Overlap(mask.count, reference.count, mask.overlap(reference))


def dice(mask: Mask, reference: Mask) -> float | None:
    return overlap(mask, reference).dice


def volume(mask: Mask, grid: Grid) -> float:
    """In the grid's unit, allowing for tilt and uneven gaps. On a single slice it is an area."""
    normal = np.cross(grid.steps[1], grid.steps[2])
    if grid.shape[0] == 1:
        return mask.count * float(np.linalg.norm(normal))
    if grid.is_regular:
        return mask.count * abs(float(grid.steps[0] @ normal))
    voxel_volumes = np.abs(np.gradient(grid.positions @ normal))[mask.box.slices[0]]
    return float(bits.count_by_slice(mask.packed(mask.box)) @ voxel_volumes)


def _ratio(above: float, below: float) -> float | None:
    return above / below if below else None
