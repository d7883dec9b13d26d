"""The outline of one slice of a mask, as an SVG path of bounded length."""

import contourpy
import numpy as np

from curate.grid import Array

UNITS = 10
"""Path coordinates to a voxel, so that they can be integers."""

DETAIL = 120
"""The straight pieces that a line across the whole picture is cut into, at most."""


def contour(plane: Array, limit: int, level: float = 0.5) -> str:
    """A path of at most `limit` characters, to be filled by the even-odd rule; voxel (0, 0) spans 0 to `UNITS`.

    Every `level` between 0 and 1 encloses the same voxel centres, more tightly the higher it is. Detail that would
    exceed the limit is merged into blocks, so that nothing vanishes.
    """
    block = 1
    while (path := _trace(plane, block, limit, level)) is None:
        rows, columns = (np.arange(0, side, 2) for side in plane.shape)
        plane = np.logical_or.reduceat(np.logical_or.reduceat(plane, rows, axis=0), columns, axis=1)
        block *= 2
    return path


def _trace(plane: Array, block: int, limit: int, level: float) -> str | None:
    rows, columns = np.flatnonzero(plane.any(axis=1)), np.flatnonzero(plane.any(axis=0))
    if not rows.size:
        return ""
    padded = np.pad(plane[rows[0] : rows[-1] + 1, columns[0] : columns[-1] + 1], 1)
    stride = max(plane.shape) // DETAIL + 1
    path = ""
    for loop in contourpy.contour_generator(z=padded, line_type="Separate").lines(level):
        points = np.asarray(loop)[: -1 : stride if len(loop) > 16 * stride else 1]
        points = np.rint((points + np.array([columns[0], rows[0]]) - 0.5) * UNITS * block).astype(int)
        turns = (np.roll(points, 1, axis=0) + np.roll(points, -1, axis=0) != 2 * points).any(axis=1)
        start, *moves = np.diff(points[turns], axis=0, prepend=0).tolist()
        path += f"M{start[0]} {start[1]}l" + " ".join(f"{x} {y}" for x, y in moves).replace(" -", "-") + "z"
        if len(path) > limit and plane.size > 1:
            return None
    return path
