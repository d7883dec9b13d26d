"""The outline of one slice of a mask, as an SVG path of bounded length."""

from typing import Any

import contourpy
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
    rows, columns = np.flatnonzero(pixels.any(axis=1)), np.flatnonzero(pixels.any(axis=0))
    if not rows.size:
        return ""
    padded = np.zeros((rows[-1] - rows[0] + 3, columns[-1] - columns[0] + 3))
    padded[1:-1, 1:-1] = pixels[rows[0] : rows[-1] + 1, columns[0] : columns[-1] + 1]
    chunks: Any = _generator(padded).lines(level)
    (points,), (offsets,) = chunks
    lengths = np.diff(np.asarray(offsets, int))
    if len(lengths) * _SHORTEST_LOOP > limit and pixels.size > 1:
        return None
    loops = np.repeat(np.arange(len(lengths)), lengths)
    places = np.arange(len(loops)) - np.repeat(np.cumsum(lengths) - lengths, lengths)
    stride = max(pixels.shape) // DETAIL + 1
    strides = np.where(lengths > FEWEST_POINTS * stride, stride, 1)
    # The last point of a loop repeats its first.
    kept = (places % strides[loops] == 0) & (places < lengths[loops] - 1)
    # The padding adds one to every index, and a pixel's centre lies half a pixel from its corner.
    origin = np.array([columns[0], rows[0]]) - 0.5
    path = _closed_paths(np.rint((points[kept] + origin) * UNITS * block).astype(int), loops[kept])
    return None if len(path) > limit and pixels.size > 1 else path


def _generator(values: Array) -> contourpy.ContourGenerator:
    """Return what `contourpy.contour_generator` does, whose search for masked values takes as long as the tracing."""
    rows, columns = np.indices(values.shape, float)
    return contourpy.SerialContourGenerator(
        columns,
        rows,
        values,
        None,  # type: ignore[arg-type]
        corner_mask=False,
        line_type=contourpy.LineType.ChunkCombinedOffset,
        fill_type=contourpy.FillType.OuterOffset,
        quad_as_tri=False,
        z_interp=contourpy.ZInterp.Linear,
    )


def _closed_paths(points: Array, loops: Array) -> str:
    """Return the shortest spelling of polygons: relative moves, without the points that lie on a straight line.

    `loops` holds the number of each point's polygon, in ascending order.
    """
    firsts, lasts = _ends(loops)
    before, after = np.arange(-1, len(points) - 1), np.arange(1, len(points) + 1)
    before[firsts], after[lasts] = lasts, firsts
    is_corner = (points[before] + points[after] != 2 * points).any(axis=1)
    corners = points[is_corner]
    firsts, lasts = _ends(loops[is_corner])
    moves = corners.copy()
    moves[1:] -= corners[:-1]
    moves[firsts] = corners[firsts]
    numbers = list(map(str, moves.ravel().tolist()))
    return "".join(
        f"M{numbers[first]} {numbers[first + 1]}l{' '.join(numbers[first + 2 : last + 2]).replace(' -', '-')}z"
        for first, last in zip((2 * firsts).tolist(), (2 * lasts).tolist())
    )


def _ends(loops: Array) -> tuple[Array, Array]:
    """Return the index of each polygon's first point, and that of its last."""
    numbers = np.arange(loops[-1] + 1)
    return np.searchsorted(loops, numbers), np.searchsorted(loops, numbers, side="right") - 1
