"""Added path length: how much contour somebody must draw to turn a mask into its reference.

It follows Vaassen et al. (Phys Imaging Radiat Oncol 2020, 13:1), and is measured slice by slice, as contours are drawn.
"""

import math

import numpy as np

from curate.grid import Array, Box, Grid
from curate.mask import Mask, count_bits
from curate.metrics import bits
from curate.metrics.distances import ROUNDING


def added_path_length(mask: Mask, reference: Mask, grid: Grid, tolerance: float) -> float:
    """Return the length of the reference's contours that lies further than `tolerance` from the mask's.

    A contour is the pixels of a mask that share a side with its background, and each is as long as a pixel is wide.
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
