"""Converting between closed polygons and pixels. Points are (row, column), with pixel centres at whole numbers."""

from collections import defaultdict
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
    """Return one polygon along the pixels' edges for each part, with its holes joined to it as keyholes.

    Many programs unite the contours of a slice, and so fill a hole that is a contour of its own. A keyhole
    (PS3.3 C.8.8.6.3) reaches it through a channel of no width, which here runs up from the hole's first corner,
    between two columns of pixels, to the next boundary.
    """
    boundaries = _boundaries(pixels)
    first_corners = np.array([boundary[0] for boundary in boundaries], int).reshape(-1, 2)
    holes = np.flatnonzero(~pixels[*first_corners.T])
    if holes.size:
        _join_holes(boundaries, holes, pixels)
    hole_numbers = set(holes.tolist())
    return [boundary - 0.5 for number, boundary in enumerate(boundaries) if number not in hole_numbers]


def _join_holes(boundaries: list[Array], holes: Array, pixels: Array) -> None:
    """Splice each of the boundaries with these indices into the one above it, in place."""
    # The channel ends at the top of the column of pixels that stands on the hole's first pixel.
    rows = np.arange(len(pixels))[:, None]
    column_tops = np.maximum.accumulate(np.where(pixels, 0, rows + 1), axis=0)
    starts = np.array([boundaries[hole][0] for hole in holes])
    ends = np.column_stack([column_tops[starts[:, 0] - 1, starts[:, 1]], starts[:, 1]])

    # Every second edge of a boundary is level, beginning with its first.
    edges = np.concatenate(boundaries).reshape(-1, 2, 2)
    edge_counts = [len(boundary) // 2 for boundary in boundaries]
    owners = np.repeat(np.arange(len(boundaries)), edge_counts)
    first_edges = np.cumsum([0, *edge_counts])
    width = pixels.shape[1] + 1
    left_ends = edges[:, 0, 0] * width + edges[:, :, 1].min(axis=1)
    order = np.argsort(left_ends)
    reached = order[np.searchsorted(left_ends[order], ends @ (width, 1), side="right") - 1]

    channels: defaultdict[int, list[tuple[int, int, int, Array]]] = defaultdict(list)
    for hole, edge, end in zip(holes.tolist(), reached.tolist(), ends):
        owner = int(owners[edge])
        place = 2 * (edge - first_edges[owner]) + 1
        channels[owner].append((place, abs(end[1] - edges[edge, 0, 1]), hole, end))
    hole_numbers = set(holes.tolist())
    # Lower boundaries come first, so that a hole has taken in those below it when its own turn comes.
    for owner in sorted(channels, reverse=True):
        parts, done = [], 0
        for place, _, hole, end in sorted(channels[owner], key=lambda channel: channel[:2]):
            around_hole = np.concatenate([boundaries[hole], boundaries[hole][:1]])
            # Holes run against their part, for programs that fill by winding number. One that hangs from another
            # hole is turned round together with that.
            if owner not in hole_numbers:
                around_hole = around_hole[::-1]
            parts += [boundaries[owner][done:place], end[None], around_hole, end[None]]
            done = place
        joined = np.concatenate([*parts, boundaries[owner][done:]])
        # A channel that ends on a corner repeats that point.
        boundaries[owner] = joined[np.append(True, np.diff(joined, axis=0).any(axis=1))]


def _boundaries(pixels: Array) -> list[Array]:
    """Return the corners around each part and each hole, clockwise from the top left, and from the top down.

    A corner has the index of the pixel below it on its right.
    """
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
    points, (sideways, upright) = np.column_stack([row, column]), partners.tolist()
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
