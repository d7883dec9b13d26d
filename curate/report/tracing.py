"""Following the outlines of a slice. A report has thousands, so this is compiled."""

import numpy as np

from curate.grid import Array
from curate.kernels import kernel


@kernel()
def polygons(pixels: Array, level: float, scale: int, stride: int, fewest: int) -> tuple[Array, Array]:
    """Return the (x, y) moves of all outlines, each from the last but for its first, and the index at which each ends.

    A point lies between two pixels, where their values pass `level`, and a pixel is `scale` wide. Every `stride`th
    point is kept if that leaves more than `fewest`, and none that lies on a straight line.
    """
    rows, columns = pixels.shape
    padded, is_traced = np.zeros((rows + 2, columns + 2), np.bool_), np.zeros((rows + 2, columns + 2), np.bool_)
    sides = 0
    for y in range(rows):
        for x in range(columns):
            padded[y + 1, x + 1] = pixels[y, x]
    for y in range(rows + 1):
        for x in range(columns + 1):
            sides += int(padded[y, x] != padded[y + 1, x]) + int(padded[y, x] != padded[y, x + 1])
    points, moves, ends = np.empty((sides, 2), np.int64), np.empty((sides, 2), np.int64), np.empty(sides, np.int64)
    done = loops = 0
    for y in range(1, rows + 1):
        for x in range(1, columns + 1):
            # Every outline, also that of a hole, runs along the top of some pixel.
            if not padded[y, x] or padded[y - 1, x] or is_traced[y, x]:
                continue
            count = _follow(padded, is_traced, y, x, level, scale, points)
            step = stride if count >= fewest * stride else 1
            kept, last_x, last_y = (count - 1) // step + 1, 0, 0
            for index in range(kept):
                before, here, after = (index - 1) % kept * step, index * step, (index + 1) % kept * step
                at_x, at_y = points[here, 0], points[here, 1]
                if points[before, 0] + points[after, 0] != 2 * at_x or points[before, 1] + points[after, 1] != 2 * at_y:
                    moves[done, 0], moves[done, 1] = at_x - last_x, at_y - last_y
                    done, last_x, last_y = done + 1, at_x, at_y
            ends[loops] = done
            loops += 1
    return moves[:done], ends[:loops]


@kernel()
def _follow(padded: Array, is_traced: Array, top: int, left: int, level: float, scale: int, points: Array) -> int:
    """Write the points of the outline that passes above this pixel, and return their number."""
    y, x, out_y, out_x, count = top, left, -1, 0, 0
    while not count or (y, x, out_y) != (top, left, -1):
        is_traced[y, x] |= out_y == -1
        # The padding adds one to every index, and a pixel's centre lies half a pixel from its corner.
        points[count, 0] = np.rint((x - 0.5 + out_x * (1 - level)) * scale)
        points[count, 1] = np.rint((y - 0.5 + out_y * (1 - level)) * scale)
        count += 1
        on_y, on_x = out_x, -out_y
        goes_on = padded[y + on_y, x + on_x]
        # Pixels that meet at a corner are joined if the value there, which is a half, lies above the level.
        if padded[y + on_y + out_y, x + on_x + out_x] and (goes_on or level < 0.5):
            y, x, out_y, out_x = y + on_y + out_y, x + on_x + out_x, -on_y, -on_x
        elif goes_on:
            y, x = y + on_y, x + on_x
        else:
            out_y, out_x = on_y, on_x
    return count
