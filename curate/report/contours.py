"""The outline of one slice of a mask, as an SVG path of bounded length."""

import contourpy
import numpy as np

from curate.grid import Array

UNITS = 10
"""A voxel spans this many path coordinates, so that they can be written as integers."""

DETAIL = 120
"""A line across the whole picture is drawn with at most this many straight pieces."""

FEWEST_POINTS = 16
"""A loop is thinned only if it keeps more points than this, so that small objects keep their shape."""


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
    rows, columns = np.flatnonzero(pixels.any(axis=1)), np.flatnonzero(pixels.any(axis=0))
    if not rows.size:
        return ""
    padded = np.pad(pixels[rows[0] : rows[-1] + 1, columns[0] : columns[-1] + 1], 1)
    # The padding adds one to every index, and a pixel's centre lies half a pixel from its corner.
    origin = np.array([columns[0], rows[0]]) - 0.5
    stride = max(pixels.shape) // DETAIL + 1
    path = ""
    for loop in contourpy.contour_generator(z=padded, line_type="Separate").lines(level):
        points = np.asarray(loop)[:-1]
        if len(loop) > FEWEST_POINTS * stride:
            points = points[::stride]
        path += _closed_path(np.rint((points + origin) * UNITS * block).astype(int))
        if len(path) > limit and pixels.size > 1:
            return None
    return path


def _closed_path(points: Array) -> str:
    """Return the shortest spelling of a polygon: relative moves, without the points that lie on a straight line."""
    ring = np.concatenate([points[-1:], points, points[:1]])
    corners = points[(ring[:-2] + ring[2:] != 2 * points).any(axis=1)]
    moves = " ".join(map(str, (corners[1:] - corners[:-1]).ravel().tolist()))
    return f"M{corners[0, 0]} {corners[0, 1]}l{moves.replace(' -', '-')}z"
