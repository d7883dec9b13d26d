"""How far two outlines lie apart. `surface.py` finds their `Distances`, and is imported late, since it needs numba."""

import math
from dataclasses import dataclass

import numpy as np

from curate.grid import Array, Box, Grid
from curate.mask import Mask, count_bits
from curate.metrics import bits

TOLERANCE = 2.0
"""How far apart, in the grid's unit, two surfaces may lie and still agree for surface Dice, by default."""
ROUNDING = 1e-6
"""A distance this little above the tolerance is taken to equal it."""
RAYS = 360
SAMPLES_PER_VOXEL = 4
"""How finely a ray of the radial error is sampled. At four, the rounding of radii is small beside the voxels' own."""


@dataclass(frozen=True)
class Distances:
    """How far two surfaces lie apart. All but `surface_dice`, which is a share, are in the grid's unit."""

    hausdorff: float
    hausdorff_95: float
    mean_surface_distance: float
    surface_dice: float
    boundary_bias: float
    """The mean signed distance, which is positive where the mask reaches beyond its reference."""


def added_path_length(mask: Mask, reference: Mask, grid: Grid, tolerance: float) -> float:
    """Return the length of the reference's contours that lies further than `tolerance` from the mask's.

    A contour is the pixels of a mask that share a side with its background, and each is as long as a pixel is wide.
    It is measured slice by slice, as contours are drawn (Vaassen et al., Phys Imaging Radiat Oncol 2020, 13:1).
    """
    if not reference:
        return 0.0
    row_step, column_step = grid.spacing[1:]
    # No two pixels lie further apart than this, so a larger tolerance would only cost time and memory.
    extent = bits.around((mask, reference)).shape
    reach = min(tolerance, math.hypot(extent[1] * row_step, extent[2] * column_step)) + ROUNDING
    rows, columns = int(reach / row_step), int(reach / column_step)
    # Only the part of the mask within reach of the reference matters. The edge of this box is out of reach.
    box = reference.box.grown((0, rows + 1, columns + 1))

    near = np.zeros_like(reference.packed(box))
    widened, width = _contours(mask, box), 0
    # A disc is made of rows that grow wider towards its middle.
    for offset in range(rows, -1, -1):
        half_width = int(math.sqrt(max(reach**2 - (offset * row_step) ** 2, 0)) / column_step)
        for _ in range(width, half_width):
            widened = widened | bits.moved_left(widened) | bits.moved_right(widened)
        width = half_width
        near[:, offset:] |= widened[:, : widened.shape[1] - offset]
        near[:, : widened.shape[1] - offset] |= widened[:, offset:]
    return count_bits(_contours(reference, box) & ~near) * (row_step + column_step) / 2


def _contours(mask: Mask, box: Box) -> Array:
    """Return the contour pixels of the part of a mask in a box, as packed bits."""
    pixels = mask.packed(box)
    inner = pixels & bits.moved_left(pixels) & bits.moved_right(pixels)
    inner[:, 1:] &= pixels[:, :-1]
    inner[:, :-1] &= pixels[:, 1:]
    contours: Array = pixels & ~inner
    return contours


def radial_error(mask: Mask, reference: Mask, grid: Grid) -> float | None:
    """Return the mean gap between the two outermost boundaries, along rays from the reference's centre.

    The result is in the grid's unit. A volume gives the mean over the slices that both masks reach, or None if there
    is no such slice. This is B in section 7.6 of Mahapatra (arXiv:1612.02166), for round structures.
    """
    box = bits.around((mask, reference))
    spacing = np.array(grid.spacing[1:])
    angles = (np.arange(RAYS) + 0.5) * 2 * np.pi / RAYS
    radii = np.arange(0, np.linalg.norm(box.shape[1:] * spacing), spacing.min() / SAMPLES_PER_VOXEL)
    # The offsets from the centre in voxels, with the axes (row or column, ray, radius).
    offsets = np.stack([np.sin(angles), np.cos(angles)])[:, :, None] * radii / spacing[:, None, None]
    errors = []
    for index in np.intersect1d(mask.drawn_slices(), reference.drawn_slices()):
        # Samples beyond the box are clipped to this border of background.
        plane = Box((index, *box.start[1:]), (index + 1, *box.stop[1:])).grown((0, 1, 1))
        mask_pixels, reference_pixels = mask.dense(plane)[0], reference.dense(plane)[0]
        centre = np.argwhere(reference_pixels).mean(axis=0)
        samples = np.rint(offsets + centre[:, None, None]).astype(np.intp)
        sampled = np.ravel_multi_index(tuple(samples), mask_pixels.shape, mode="clip")
        # A ray's outermost boundary is the largest radius at which it is inside the mask, or 0 if it never is.
        mask_radii = (mask_pixels.ravel()[sampled] * radii).max(axis=1)
        reference_radii = (reference_pixels.ravel()[sampled] * radii).max(axis=1)
        errors.append(np.abs(mask_radii - reference_radii).mean())
    return float(np.mean(errors)) if errors else None
