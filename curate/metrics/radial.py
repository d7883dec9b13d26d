"""The boundary error B of the paper's section 7.6, for round structures such as the optic cup."""

import numpy as np

from curate.grid import Array, Box, Grid
from curate.mask import Mask
from curate.metrics import bits

RAYS = 360
SAMPLES_PER_VOXEL = 4


def radial_error(mask: Mask, reference: Mask, grid: Grid) -> float | None:
    """The mean gap between the outermost boundaries along rays from the reference's centre, in the grid's unit.

    A volume gives the mean over the slices that both masks reach; None if there is none.
    """
    box, spacing = bits.around((mask, reference)), np.array(grid.spacing[1:])
    angles = (np.arange(RAYS) + 0.5) * 2 * np.pi / RAYS
    radii = np.arange(0, np.linalg.norm(box.shape[1:] * spacing), spacing.min() / SAMPLES_PER_VOXEL)
    rays = np.stack([np.sin(angles), np.cos(angles)])[:, :, None] * radii / spacing[:, None, None]
    errors = []
    for index in np.intersect1d(mask.drawn_slices(), reference.drawn_slices()):
        # With a border of background, which is where samples beyond the box land.
        plane = Box((index, *box.start[1:]), (index + 1, *box.stop[1:])).grown((0, 1, 1))
        ours, theirs = mask.dense(plane)[0], reference.dense(plane)[0]
        samples = np.rint(rays + np.argwhere(theirs).mean(axis=0)[:, None, None]).astype(np.intp)
        along = np.ravel_multi_index(tuple(samples), ours.shape, mode="clip")
        errors.append(np.abs(_reach(ours.ravel()[along], radii) - _reach(theirs.ravel()[along], radii)).mean())
    return float(np.mean(errors)) if errors else None


def _reach(inside: Array, radii: Array) -> Array:
    reach: Array = (inside * radii).max(axis=1)
    return reach
