"""Blurs and distances within slices, evaluated only at listed voxels."""

from __future__ import annotations

import numba
import numpy as np

from curate.grid import Array

LEVELS = 6
"""Unblurred, then Gaussians of about 1, 2, 5, 9 and 18 pixels."""


class Scales:
    """A Gaussian pyramid of each slice of a volume."""

    def __init__(self, volume: Array):
        self.levels = [np.ascontiguousarray(volume, np.float32)]
        for level in range(1, LEVELS):
            self.levels.append(_blur(self.levels[-1], 1 if level == 1 else 2))

    def at(self, level: int, points: Array) -> Array:
        """Interpolated at (3, n) float32 indices of whole slices; beyond the edge, the edge's values."""
        values: Array = _interpolate(self.levels[level], points, np.float32(0.5 ** max(level - 1, 0)))
        return values


@numba.njit("f4[:,:,::1](f4[:,:,::1], i8)", cache=True, fastmath=True)  # type: ignore[untyped-decorator]
def _blur(volume: Array, step: int) -> Array:
    """Keep every `step`th row and column, and smooth those with the binomial filter of five taps."""
    rows, columns = (volume.shape[1] - 1) // step + 1, (volume.shape[2] - 1) // step + 1
    result = np.empty((len(volume), rows, columns), np.float32)
    line = np.empty(columns + 4, np.float32)
    far, near, centre = np.float32(1 / 16), np.float32(4 / 16), np.float32(6 / 16)
    for z in range(len(volume)):
        for y in range(rows):
            a, b, c = volume[z, max(y - 2, 0) * step], volume[z, max(y - 1, 0) * step], volume[z, y * step]
            d, e = volume[z, min(y + 1, rows - 1) * step], volume[z, min(y + 2, rows - 1) * step]
            if step == 1:
                for x in range(columns):
                    line[x + 2] = far * (a[x] + e[x]) + near * (b[x] + d[x]) + centre * c[x]
            else:
                for x in range(columns):
                    line[x + 2] = far * (a[2 * x] + e[2 * x]) + near * (b[2 * x] + d[2 * x]) + centre * c[2 * x]
            line[0] = line[1] = line[2]
            line[columns + 2] = line[columns + 3] = line[columns + 1]
            out = result[z, y]
            for x in range(columns):
                out[x] = far * (line[x] + line[x + 4]) + near * (line[x + 1] + line[x + 3]) + centre * line[x + 2]
    return result


@numba.njit("f4[::1](f4[:,:,::1], f4[:,::1], f4)", cache=True, fastmath=True)  # type: ignore[untyped-decorator]
def _interpolate(volume: Array, points: Array, zoom: float) -> Array:
    result = np.empty(points.shape[1], np.float32)
    slices, rows, columns = volume.shape
    flat, zero = volume.reshape(-1), np.float32(0)
    for i in range(len(result)):
        y = min(max(points[1, i] * zoom, zero), np.float32(rows - 1))
        x = min(max(points[2, i] * zoom, zero), np.float32(columns - 1))
        row, column = min(int(y), rows - 2), min(int(x), columns - 2)
        down, right = y - np.float32(row), x - np.float32(column)
        at = (min(max(int(points[0, i]), 0), slices - 1) * rows + row) * columns + column
        a, b = flat[np.uint64(at)], flat[np.uint64(at + 1)]
        c, d = flat[np.uint64(at + columns)], flat[np.uint64(at + columns + 1)]
        upper, lower = a + right * (b - a), c + right * (d - c)
        result[i] = upper + down * (lower - upper)
    return result


@numba.njit("f4[:,::1](b1[:,:,::1], f4[:,::1], f4, i8)", cache=True)  # type: ignore[untyped-decorator]
def to_outline(mask: Array, points: Array, aspect: float, reach: int) -> Array:
    """(2, n): the rows and columns from each voxel to the nearest of the other label in its slice.

    Points are in slice order, and a row is `aspect` columns high. With nothing in `reach`, the answer is (reach, 0).
    """
    _, rows, columns = mask.shape
    result = np.empty((2, points.shape[1]), np.float32)
    up, down = np.empty((rows, columns), np.int32), np.empty((rows, columns), np.int32)
    current = -1
    for i in range(points.shape[1]):
        z, y, x = int(points[0, i]), int(points[1, i]), int(points[2, i])
        plane = mask[z]
        if z != current:
            current = z
            for c in range(columns):
                up[0, c] = down[rows - 1, c] = reach
            for r in range(1, rows):
                s = rows - 1 - r
                for c in range(columns):
                    up[r, c] = up[r - 1, c] * (plane[r, c] == plane[r - 1, c]) + 1
                for c in range(columns):
                    down[s, c] = down[s + 1, c] * (plane[s, c] == plane[s + 1, c]) + 1
        best, best_rows, best_columns, aside = (reach * aspect) ** 2, reach, 0, 0
        while aside * aside < best and aside < columns:
            for c in (x - aside, x + aside):
                if 0 <= c < columns:
                    rise = 0 if plane[y, c] != plane[y, x] else down[y, c] if down[y, c] < up[y, c] else -up[y, c]
                    squared = (rise * aspect) ** 2 + aside * aside
                    if squared < best:
                        best, best_rows, best_columns = squared, rise, c - x
            aside += 1
        result[0, i], result[1, i] = best_rows, best_columns
    return result
