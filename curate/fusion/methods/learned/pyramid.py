"""Blurs within slices, evaluated only at listed voxels."""

import numpy as np

from curate.grid import Array
from curate.kernels import kernel

LEVELS = 7
"""Unblurred, then Gaussians of about 1, 2, 5, 9, 18 and 36 pixels."""


class Pyramid:
    """A Gaussian pyramid of each slice of a volume."""

    def __init__(self, volume: Array):
        self.levels = [np.ascontiguousarray(volume, np.float32)]
        # A case without an image is all zeros.
        self._is_blank = not (volume.flat[0] or volume.any())
        for level in range(1, LEVELS):
            self.levels.append(self.levels[0] if self._is_blank else _blur(self.levels[-1], 1 if level == 1 else 2))

    def at(self, level: int, points: Array) -> Array:
        """Interpolated at (3, n) float32 indices of whole slices; beyond the edge, the edge's values."""
        if self._is_blank:
            return np.zeros(points.shape[1], np.float32)
        values: Array = _interpolate(self.levels[level], points, np.float32(0.5 ** max(level - 1, 0)))
        return values


@kernel("f4[:,:,::1](f4[:,:,::1], i8)", fastmath=True)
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


@kernel("f4[::1](f4[:,:,::1], f4[:,::1], f4)", fastmath=True)
def _interpolate(volume: Array, points: Array, zoom: float) -> Array:
    result = np.empty(points.shape[1], np.float32)
    slices, rows, columns = volume.shape
    flat, zero = volume.reshape(-1), np.float32(0)
    for i in range(len(result)):
        y = min(max(points[1, i] * zoom, zero), np.float32(rows - 1))
        x = min(max(points[2, i] * zoom, zero), np.float32(columns - 1))
        row, column = int(y), int(x)
        below, beside = columns * (row < rows - 1), int(column < columns - 1)
        down, right = y - np.float32(row), x - np.float32(column)
        at = (min(max(int(points[0, i]), 0), slices - 1) * rows + row) * columns + column
        a, b = flat[np.uint64(at)], flat[np.uint64(at + beside)]
        c, d = flat[np.uint64(at + below)], flat[np.uint64(at + below + beside)]
        upper, lower = a + right * (b - a), c + right * (d - c)
        result[i] = upper + down * (lower - upper)
    return result
