"""Converting between closed polygons and pixels. Points are (row, column), with pixel centres at whole numbers."""

from collections.abc import Sequence

import numpy as np

from curate.errors import InputError
from curate.grid import Array
from curate.mask import Mask

MAX_CROSSINGS = 2**24
"""The contours of one structure on one slice may cross rows of pixels this many times, which bounds the memory."""


def fill(polygons: Sequence[Array], index: int) -> Mask:
    """Return the pixels of slice `index` whose centres lie inside an odd number of the polygons.

    Each edge marks where it crosses each row of pixel centres, and a running count along the row says what is inside.
    """
    starts = np.concatenate(polygons)
    ends = np.concatenate([np.roll(polygon, -1, axis=0) for polygon in polygons])
    top, left = np.ceil(starts.min(axis=0)).astype(int)
    bottom, right = np.ceil(starts.max(axis=0)).astype(int)
    first_rows, stop_rows = np.sort(np.ceil([starts[:, 0], ends[:, 0]]).astype(int), axis=0)
    counts = stop_rows - first_rows
    if counts.sum() > MAX_CROSSINGS:
        raise InputError(f"its contours cross the rows of one slice over {MAX_CROSSINGS:,} times. Export it again.")
    # From here on, each array has one entry for each crossing of an edge with a row.
    edges = np.repeat(np.arange(len(starts)), counts)
    rows = first_rows[edges] + np.arange(len(edges)) - (counts.cumsum() - counts)[edges]
    start, move = starts[edges], (ends - starts)[edges]
    columns = np.ceil(start[:, 1] + (rows - start[:, 0]) / move[:, 0] * move[:, 1]).astype(int).clip(left, right)
    crossings = np.zeros((1, bottom - top, right - left + 1), np.uint8)
    np.add.at(crossings[0], (rows - top, columns - left), 1)
    return Mask.of(crossings.cumsum(axis=2, dtype=np.uint8) & 1, (index, top, left))


def trace(pixels: Array) -> list[Array]:
    """Return polygons along the pixels' edges: one around each part and each hole, with a point at each corner."""
    padded = np.pad(pixels, 1)
    around = [padded[:-1, :-1], padded[:-1, 1:], padded[1:, 1:], padded[1:, :-1]]
    # A corner is a pixel that stands out from both of its neighbours at a vertex, or the one missing among four.
    found = []
    for turn in range(4):
        own, after, opposite, before = around[turn:] + around[:turn]
        vertices = np.argwhere((own & ~after & ~before) | (~own & after & opposite & before))
        found.append(np.column_stack([vertices, np.tile([turn // 2, turn in (1, 2)], (len(vertices), 1))]))
    row, column, below, right = np.concatenate(found).T
    # Along a line of vertices, corners pair up into edges.
    partners = np.empty((2, len(row)), int)
    for partner, keys in zip(partners, ((right, column, row), (below, row, column))):
        pairs = np.lexsort(keys).reshape(-1, 2)
        partner[pairs] = pairs[:, ::-1]
    points, (sideways, upright) = np.column_stack([row, column]) - 0.5, partners.tolist()
    polygons, seen = [], set()
    for corner in np.lexsort((column, row)).tolist():
        path = []
        while corner not in seen:
            path += [corner, sideways[corner]]
            seen.update(path[-2:])
            corner = upright[path[-1]]
        if path:
            polygons.append(points[path])
    return polygons
