"""The planes in which a volume is viewed, turned as radiologists expect them."""

from typing import NamedTuple

import numpy as np

from curate.grid import Array, Box, Grid, triple

PLANE_NAMES = ("Sagittal", "Coronal", "Axial")
"""The plane across each axis of the LPS world."""
SIDES = ("RL", "AP", "IS")
"""The patient's sides at the low and the high end of each axis of the LPS world."""
SUPERIOR = 2


class Plane(NamedTuple):
    """How the three axes of a grid lie on the screen."""

    name: str
    axis: int
    """The axis that is stepped through."""
    down: int
    right: int
    flipped: bool = False
    """Whether indices along `down` rise towards the top of the screen, as they must to put the head up."""
    sides: tuple[str, ...] = ()
    """The patient's sides at the left and top edges, where they are known."""

    def at(self, box: Box, index: int) -> Box:
        """Return the slice of the box's cross-section that has this index."""
        start, stop = list(box.start), list(box.stop)
        start[self.axis], stop[self.axis] = index, index + 1
        return Box(triple(start), triple(stop))

    def shown(self, voxels: Array) -> Array:
        """Return the voxels of one slice as the rows and columns of the screen."""
        pixels: Array = np.moveaxis(voxels, (self.axis, self.down, self.right), (0, 1, 2))[0]
        return pixels[::-1] if self.flipped else pixels

    def rectangle(self, box: Box, grid: Grid) -> list[float]:
        """Return the box's left, top, width and height on the screen, in the grid's unit."""
        across, down = grid.spacing[self.right], grid.spacing[self.down]
        top = -box.stop[self.down] if self.flipped else box.start[self.down]
        sizes = box.start[self.right] * across, top * down, box.shape[self.right] * across, box.shape[self.down] * down
        return [round(size, 6) for size in sizes]


def planes_of(grid: Grid) -> list[Plane]:
    """Return the plane across each axis of the grid, beginning with the slices that were drawn on."""
    # The header of a lone slice is too often a placeholder to name the patient's sides from it.
    if grid.shape[0] == 1:
        return [Plane("Slices", 0, 1, 2)]
    if grid.unit == "px":
        return [Plane("Slices", 0, 1, 2), Plane("Rows", 1, 0, 2), Plane("Columns", 2, 0, 1)]
    return [_anatomical_plane(grid, axis) for axis in range(3)]


def _anatomical_plane(grid: Grid, axis: int) -> Plane:
    world_axes = np.abs(grid.steps).argmax(axis=1).tolist()
    falls = [bool(step[world_axis] < 0) for step, world_axis in zip(grid.steps, world_axes)]
    right, down = sorted({0, 1, 2} - {axis}, key=lambda other: world_axes[other])
    flipped = world_axes[down] == SUPERIOR and not falls[down]
    sides = SIDES[world_axes[right]][falls[right]], SIDES[world_axes[down]][falls[down] or flipped]
    return Plane(PLANE_NAMES[world_axes[axis]], axis, down, right, flipped, sides)
