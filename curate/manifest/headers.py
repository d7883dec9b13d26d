"""Where a mask lies when its header and its image's cannot simply be taken at their word.

A picture has no position, a header may state two, and a script may have replaced it by defaults.
"""

from dataclasses import replace

import numpy as np

from curate.alignment import align, have_same_voxels
from curate.errors import GeometryError
from curate.grid import TOLERANCE, Alternative, Grid

VOXEL_ORDER = "If it was saved from the image's own array, pass --voxel-order."

_ROUNDING = 1.0
"""Two places less than this many voxels apart are one that was rounded, as a quaternion is, and may be resampled."""


def located(mask: Grid, image: Grid, upright: bool = False) -> Grid:
    """Return a mask's grid in the world of its image, or raise an error if the headers leave that in doubt.

    Both grids are as their files store them. `upright` says that the image is stored as viewers show it.
    """
    takes_pictures = not image.has_position or (upright and image.shape[0] == 1)
    if takes_pictures and not mask.has_position and mask.shape == image.shape:
        return image
    if mask.unit != "mm" or image.unit != "mm":
        return mask
    conflicts = [grid.alternative.conflict for grid in (mask, image) if grid.alternative and grid.alternative.conflict]
    if conflicts:
        return _despite_conflict(mask, image, conflicts[0])
    if (mask.alternative or image.alternative) and not have_same_voxels(mask, image):
        for own, other in _other_readings(mask, image):
            if _lies_within(own, other) and align(own, other).only_shifts:
                return _in_world_of(image, own, other)
    _check_header_kept(mask, image)
    return mask


def _other_readings(mask: Grid, image: Grid) -> list[tuple[Grid, Grid]]:
    """Return the pairs of grids in which one or both files lie at their alternative places."""
    readings = []
    if mask.alternative:
        readings.append((mask.at_alternative(), image))
    if image.alternative:
        readings.append((mask, image.at_alternative()))
    return readings


def _despite_conflict(mask: Grid, image: Grid, conflict: str) -> Grid:
    """Return the mask's place if one of the files states two, and only one reading of them fits."""
    if have_same_voxels(mask, image, in_same_order=True):
        return image
    if mask.alternative and image.alternative:
        readings = [(mask, image), (mask.at_alternative(), image.at_alternative())]
    else:
        readings = [(mask, image), *_other_readings(mask, image)]
    fitting = [_in_world_of(image, own, other) for own, other in readings if _lies_within(own, other)]
    if fitting and have_same_voxels(fitting[0], fitting[-1], in_same_order=True):
        return fitting[0]
    if not fitting and all(_disagreement(grid) < _ROUNDING for grid in (mask, image)):
        return mask
    whose = "the image's" if image.alternative and image.alternative.conflict else "its"
    outcome = "it fits either way, with different results" if fitting else "it fits neither way"
    remedy = f"{VOXEL_ORDER} Otherwise correct" if mask.shape == image.shape else "Correct"
    raise GeometryError(f"{whose} {conflict}, and {outcome}. {remedy} that header.")


def _disagreement(grid: Grid) -> float:
    """Return how many voxels apart the two places of a grid's corners are."""
    corners = np.indices((2, 2, 2)).reshape(3, -1).T * np.subtract(grid.shape, 1)
    return float(np.abs(grid.to_index(grid.at_alternative().to_world(corners)) - corners).max())


def _lies_within(mask: Grid, image: Grid) -> bool:
    """Return whether the mask's voxels are some of the image's, or the image's are some of the mask's."""
    try:
        box = align(mask, image).box(mask.box)
    except GeometryError:
        return False
    return box & image.box in (box, image.box)


def _in_world_of(image: Grid, mask_as_read: Grid, image_as_read: Grid) -> Grid:
    """Return the mask's grid moved as the image's would have to move to get from `image_as_read` to `image`."""
    if image_as_read is image or image.alternative is None:
        return mask_as_read
    return replace(mask_as_read, alternative=Alternative(np.linalg.inv(image.alternative.transform))).at_alternative()


def _check_header_kept(mask: Grid, image: Grid) -> None:
    """Refuse a mask whose header holds the defaults that libraries write, where the image's holds something else.

    By position such a mask would be moved or mirrored, and resampling would do the same.
    """
    if mask.voxel_key == image.voxel_key:
        return
    near = TOLERANCE * min(image.spacing)
    at_zero, image_at_zero = (np.abs(grid.positions[0]).max() <= near for grid in (mask, image))
    if not at_zero and np.abs(mask.positions[0] - image.positions[0]).max() > near:
        return
    lost = []
    if at_zero and not image_at_zero:
        lost.append("an origin of 0")
    if _has_unit_spacing(mask) and not _has_unit_spacing(image):
        lost.append("1 mm voxels")
    axes, image_axes = (grid.steps[::-1] / np.array(grid.spacing)[::-1, None] for grid in (mask, image))
    if np.allclose(np.abs(axes), np.eye(3)) and not np.allclose(axes, image_axes, atol=1e-3):
        lost.append("default axes")
    if not lost or have_same_voxels(mask, image):
        return

    cause = f"its header has lost the image's geometry: it states {' and '.join(lost)}, unlike the image's."
    if mask.shape == image.shape:
        raise GeometryError(f"{cause} It has the image's shape. {VOXEL_ORDER}")
    is_transposed = sorted(mask.shape) == sorted(image.shape)
    is_blank = at_zero and not image_at_zero and _has_unit_spacing(mask) and not _lies_within(mask, image)
    if is_transposed or is_blank:
        difference = "Its axes are in another order too" if is_transposed else "It has another shape too"
        raise GeometryError(f"{cause} {difference}. Save it again with the image's shape and header.")


def _has_unit_spacing(grid: Grid) -> bool:
    return all(abs(step - 1) < 1e-6 for step, side in zip(grid.spacing, grid.shape) if side > 1)
