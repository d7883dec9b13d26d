"""Putting a case's mask files on the case's one grid."""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from curate.alignment import Alignment, align, covering, resample
from curate.errors import GeometryError, InputError
from curate.formats import Source
from curate.grid import Array, Grid
from curate.mask import Mask


@dataclass(frozen=True, eq=False)
class Placement:
    """How one file's voxels reach the case's grid."""

    source: Grid
    target: Grid
    alignment: Alignment | None
    """None if they must be resampled."""

    def mask(self, mask: Mask) -> Mask:
        return self.alignment.mask(mask) if self.alignment else resample(mask, self.source, self.target)

    def surely_holds(self, mask: Mask) -> bool:
        """Whether `mask` can be placed, where that is known without moving it."""
        return self.alignment is not None and (box := self.alignment.box(mask.box)) & self.target.box == box

    def annotated_slices(self, unannotated: Sequence[int]) -> Array | None:
        """Whether each slice of the case was annotated, given the file's slices that were not."""
        if not unannotated:
            return None
        if max(unannotated) >= self.source.shape[0]:
            raise InputError(
                f"slice {max(unannotated)} is declared as not annotated, but its slices are 0 to "
                f"{self.source.shape[0] - 1}. Correct the table and ingest again."
            )
        if np.abs(self.source.steps[0] @ np.linalg.inv(self.target.steps)).argmax():
            raise GeometryError(
                "it has slices that are declared as not annotated, but they run across the slices of the case. "
                "Save it in the orientation of the scan."
            )
        centres = np.tile(np.subtract(self.target.shape, 1) / 2, (self.target.shape[0], 1))
        centres[:, 0] = np.arange(len(centres))
        return ~np.isin(np.floor(self.source.to_index(self.target.to_world(centres))[:, 0] + 0.5), unannotated)


def place(grid: Grid, source: Source, target: Grid) -> Placement:
    try:
        return Placement(grid, target, align(grid, target))
    except GeometryError:
        if not source.options.get("resample"):
            raise
        return Placement(grid, target, None)


def drawn_on(grid: Grid, image: Source | None, image_grid: Grid | None) -> Grid:
    """A mask file's grid in the world. A picture as large as a single DICOM frame shares its rows and columns."""
    on_frame = image and image.format == "dicom" and grid.unit == "px" and grid.shape[0] == 1
    return image_grid if on_frame and image_grid and image_grid.shape == grid.shape else grid


def common_grid(grids: Sequence[Grid]) -> Grid:
    """The grid of a case that has no image. Where the files disagree, it is the grid that most of them share."""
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
        return covering(max(groups, key=lambda group: (len(group), group[0].box.size))).canonical()


def _compatible(grids: Sequence[Grid]) -> bool:
    try:
        covering(grids)
    except GeometryError:
        return False
    return True
