"""Putting a case's mask files on the case's one grid."""

from collections import Counter
from collections.abc import Sequence
from contextlib import suppress
from dataclasses import dataclass

import numpy as np

from curate.alignment import RESAMPLE_ADVICE, Alignment, align, covering, have_same_voxels, resample
from curate.errors import GeometryError, InputError
from curate.formats import Source, format_named
from curate.grid import Array, Grid
from curate.manifest.headers import VOXEL_ORDER, located
from curate.mask import Mask

_SAME_SHAPE = f"It has the image's shape, so its header may be at fault. {VOXEL_ORDER}"
_RESAMPLE_INSTEAD = "Only if its header is right, and it was drawn on another reconstruction, pass --resample."


@dataclass(frozen=True, eq=False)
class Placement:
    """How one file's voxels reach the case's grid."""

    source: Grid
    target: Grid
    alignment: Alignment | None
    """It is None if the voxels must be resampled."""
    by_voxel_order: bool = False
    """Whether the file's header was overruled at the user's request."""
    advice: str = ""
    """This is added to the error if a mask turns out not to fit."""

    def mask(self, mask: Mask) -> Mask:
        """Return a mask of the file on the case's grid."""
        try:
            return self.alignment.mask(mask) if self.alignment else resample(mask, self.source, self.target)
        except GeometryError as error:
            raise GeometryError(f"{error} {self.advice}".strip()) from error

    @property
    def notes(self) -> tuple[str, ...]:
        """What users should be told if the file was not placed exactly where it says."""
        if self.by_voxel_order:
            return ("It was placed by voxel order, and not by its header.",)
        return () if self.alignment else ("It was resampled to its case's voxels.",)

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


@dataclass(frozen=True, eq=False)
class CaseGeometry:
    """The grid of a case, and the header against which those of its masks are read."""

    grid: Grid
    reference: Grid
    """This is the image's grid as its file stores it. With no image, a mask's stands for it."""
    upright: bool = False
    """Whether the image is stored as viewers show it."""

    @staticmethod
    def of_image(source: Source, stored: Grid) -> CaseGeometry:
        return CaseGeometry(stored.canonical(), stored, "upright" in format_named(source.format).can)

    @staticmethod
    def of_masks(grids: Sequence[Grid]) -> CaseGeometry:
        """Return the geometry of a case without an image, which is the one that most of its masks share."""
        reference = _most_trusted(grids)
        usable = []
        for grid in grids:
            with suppress(GeometryError):
                usable.append(located(grid, reference))
        return CaseGeometry(_common_grid(usable), reference)

    def locate(self, grid: Grid) -> Grid:
        """Return a mask file's grid in the world of the case, going by the headers alone."""
        return located(grid, self.reference, self.upright)

    def place(self, grid: Grid, source: Source) -> Placement:
        """Return the way from a mask file's grid to the case's.

        The options `voxel_order` and `resample` apply only where the header does not give the image's voxels.
        """
        has_same_shape = grid.shape == self.reference.shape
        if has_same_shape and source.options.get("voxel_order") and not self._is_whole_image(grid):
            return Placement(self.reference, self.grid, align(self.reference, self.grid), by_voxel_order=True)
        grid = self.locate(grid)
        advice = _SAME_SHAPE if has_same_shape else ""
        try:
            return Placement(grid, self.grid, align(grid, self.grid), advice=advice)
        except GeometryError as error:
            if source.options.get("resample"):
                return Placement(grid, self.grid, None, advice=advice)
            if not has_same_shape:
                raise
            difference = str(error).removesuffix(RESAMPLE_ADVICE).strip()
            last_resort = _RESAMPLE_INSTEAD if str(error).endswith(RESAMPLE_ADVICE) else ""
            raise GeometryError(f"{difference} {advice} {last_resort}".strip()) from error

    def _is_whole_image(self, grid: Grid) -> bool:
        try:
            return have_same_voxels(self.locate(grid), self.reference)
        except GeometryError:
            return False


def _most_trusted(grids: Sequence[Grid]) -> Grid:
    """Return the grid that says most about where the others lie.

    That is one that states two places or a picture's calibration, since the others may have kept only part of it.
    Otherwise it is the one that most files share, and rather not one at the origin, where lost headers lie.
    """
    keys = [(grid.shape, grid.steps.round(3).tobytes(), grid.positions[0].round(2).tobytes()) for grid in grids]
    counts = Counter(keys)

    def trust(index: int) -> tuple[int, ...]:
        grid = grids[index]
        has_conflict = bool(grid.alternative and grid.alternative.conflict)
        is_calibrated_picture = grid.unit == "mm" and not grid.placed
        is_off_origin = bool(grid.positions[0].any())
        return has_conflict, is_calibrated_picture, bool(grid.alternative), counts[keys[index]], is_off_origin

    return grids[max(range(len(grids)), key=trust)]


def _common_grid(grids: Sequence[Grid]) -> Grid:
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
