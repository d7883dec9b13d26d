"""The radial error, for round structures such as the optic cup: B in section 7.6 of Mahapatra (arXiv:1612.02166)."""

import numpy as np

from curate.grid import Array, Box, Grid
from curate.mask import Mask
from curate.metrics import bits

RAYS = 360
SAMPLES_PER_VOXEL = 4
"""How finely a ray is sampled. At four, the rounding of radii is small beside the voxels' own."""


def radial_error(mask: Mask, reference: Mask, grid: Grid) -> float | None:
    """Return the mean gap between the two outermost boundaries, along rays from the reference's centre.

    The result is in the grid's unit. A volume gives the mean over the slices that both masks reach, or None if there
    is no such slice.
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
        mask_radii = _outermost(mask_pixels.ravel()[sampled], radii)
        reference_radii = _outermost(reference_pixels.ravel()[sampled], radii)
        errors.append(np.abs(mask_radii - reference_radii).mean())
    return float(np.mean(errors)) if errors else None


def _outermost(inside: Array, radii: Array) -> Array:
    """Return, for each ray, the largest radius at which it is inside the mask, or 0 if it never is."""
    largest: Array = (inside * radii).max(axis=1)
    return largest
