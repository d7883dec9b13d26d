"""Putting a case's mask files on the case's one grid."""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from curate.alignment import Alignment, align, covering, resample
from curate.errors import GeometryError, InputError
from curate.formats import Source, format_named
from curate.grid import Array, Grid
from curate.mask import Mask


@dataclass(frozen=True, eq=False)
class Placement:
    """How one file's voxels reach the case's grid."""

    source: Grid
    target: Grid
    alignment: Alignment | None
    """It is None if the voxels must be resampled."""

    def mask(self, mask: Mask) -> Mask:
        """Return a mask of the file on the case's grid."""
        return self.alignment.mask(mask) if self.alignment else resample(mask, self.source, self.target)

    def surely_holds(self, mask: Mask) -> bool:
        """Return True if the mask's box alone shows that it can be placed, which spares moving its voxels."""
        if self.alignment is None:
            return False
        box = self.alignment.box(mask.box)
        return box & self.target.box == box

    def annotated_slices(self, unannotated: Sequence[int]) -> Array | None:
        """Return whether each slice of the case was annotated, given the file's slices that were not.

        The result is None if all were.
        """
        if not unannotated:
            return None
        if max(unannotated) >= self.source.shape[0]:
            raise InputError(
                f"slice {max(unannotated)} is declared as not annotated, but its slices are 0 to "
                f"{self.source.shape[0] - 1}. Correct the table and ingest again."
            )
        stacked_along = np.abs(self.source.steps[0] @ np.linalg.inv(self.target.steps)).argmax()
        if stacked_along != 0:
            raise GeometryError(
                "it has slices that are declared as not annotated, but they run across the slices of the case. "
                "Save it in the orientation of the scan."
            )
        centres = np.tile(np.subtract(self.target.shape, 1) / 2, (self.target.shape[0], 1))
        centres[:, 0] = np.arange(len(centres))
        nearest_file_slices = np.floor(self.source.to_index(self.target.to_world(centres))[:, 0] + 0.5)
        return ~np.isin(nearest_file_slices, unannotated)


def place(grid: Grid, source: Source, target: Grid) -> Placement:
    """Return the way from a file's grid to `target`. Voxels are resampled only if the source's options allow it."""
    try:
        return Placement(grid, target, align(grid, target))
    except GeometryError:
        if not source.options.get("resample"):
            raise
        return Placement(grid, target, None)


def drawn_on(grid: Grid, image: Source | None, image_grid: Grid | None) -> Grid:
    """Return a mask file's grid in the world.

    A picture has no position of its own, but one as large as a single upright slice shares its rows and columns.
    """
    if image is None or image_grid is None:
        return grid
    is_one_picture = grid.unit == "px" and grid.shape[0] == 1
    if is_one_picture and "upright" in format_named(image.format).can and image_grid.shape == grid.shape:
        return image_grid
    return grid


def common_grid(grids: Sequence[Grid]) -> Grid:
    """Return the grid of a case that has no image. Where the files disagree, it is the one that most of them share."""
    try:
        return covering(grids).canonical()
    except GeometryError:
        groups: list[list[Grid]] = []
        for grid in grids:
            group = next((group for group in groups if _compatible([*group, grid])), None)
            if group is None:
                groups.append([grid])
            else:
                group.append(grid)
        largest_group = max(groups, key=lambda group: (len(group), group[0].box.size))
        return covering(largest_group).canonical()


def _compatible(grids: Sequence[Grid]) -> bool:
    try:
        covering(grids)
    except GeometryError:
        return False
    return True
