"""The outline of one slice of a mask, as an SVG path of bounded length."""

from itertools import pairwise

import numpy as np

from curate.grid import Array

UNITS = 10
"""A voxel spans this many path coordinates, so that they can be written as integers."""

DETAIL = 120
"""A line across the whole picture is drawn with at most this many straight pieces."""

FEWEST_POINTS = 16
"""A loop is thinned only if it keeps more points than this, so that small objects keep their shape."""

_SHORTEST_LOOP = len("M0 0l1 1-1 1z")


def contour(pixels: Array, limit: int, level: float = 0.5) -> str:
    """Return a path of at most `limit` characters, to be filled by the even-odd rule.

    Pixel (0, 0) spans the coordinates 0 to `UNITS`. Every `level` between 0 and 1 encloses the same pixel centres, more
    tightly the higher it is. Detail that would exceed the limit is merged into blocks, so that nothing vanishes.
    """
    block = 1
    while (path := _trace(pixels, block, limit, level)) is None:
        rows, columns = (np.arange(0, side, 2) for side in pixels.shape)
        pixels = np.logical_or.reduceat(np.logical_or.reduceat(pixels, rows, axis=0), columns, axis=1)
        block *= 2
    return path


def _trace(pixels: Array, block: int, limit: int, level: float) -> str | None:
    """Return the path of pixels that are each `block` voxels wide, or None if it exceeds the limit."""
    # numba is imported only by those who draw.
    from curate.report.tracing import polygons

    stride = max(pixels.shape) // DETAIL + 1
    moves, ends = polygons(np.array(pixels, bool, order="C"), float(level), UNITS * block, stride, FEWEST_POINTS)
    if len(ends) * _SHORTEST_LOOP > limit and pixels.size > 1:
        return None
    numbers = list(map(str, moves.ravel().tolist()))
    path = "".join(
        f"M{numbers[first]} {numbers[first + 1]}l{' '.join(numbers[first + 2 : stop]).replace(' -', '-')}z"
        for first, stop in pairwise([0, *(2 * ends).tolist()])
    )
    return None if len(path) > limit and pixels.size > 1 else path
