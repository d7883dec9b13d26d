"""The compiled loops behind surface distances. A surface's corners lie in rows, so no tree is needed to search them.

`corners` are (n, 3) indices in array order. `row_starts` is (slice, row + 1) over the box that holds them, and gives
the index of each row's first corner.
"""

import numpy as np

from curate.grid import Array
from curate.kernels import kernel


@kernel()
def find_corners(voxels: Array, slice_step: int, start: Array) -> tuple[Array, Array, Array]:
    """Return the corners on a surface, a byte of the eight voxels around each, and the `row_starts`.

    `voxels` are packed bits with an empty rim, and `start` is the index of the first corner. With a `slice_step` of 0
    a slice is its own neighbour, so that its top and bottom are no surface.
    """
    slices, rows = voxels.shape[0] - slice_step, voxels.shape[1] - 1
    row_starts = np.empty((slices, rows + 1), np.int64)
    corners, neighbourhoods = np.empty((0, 3), np.int32), np.empty(0, np.uint8)
    for is_counted in (False, True):
        count = 0
        for z in range(slices):
            for y in range(rows):
                row_starts[z, y] = count
                a = b = c = d = 0
                for byte in range(voxels.shape[2]):
                    # Each of the four rows around these corners holds eight voxels, after the last of the byte before.
                    a, b = (a & 1) << 8 | voxels[z, y, byte], (b & 1) << 8 | voxels[z, y + 1, byte]
                    c = (c & 1) << 8 | voxels[z + slice_step, y, byte]
                    d = (d & 1) << 8 | voxels[z + slice_step, y + 1, byte]
                    some, every = a | b | c | d, a & b & c & d
                    on_surface = (some | some >> 1) & ~(every & every >> 1) & 255
                    if not on_surface:
                        continue
                    if not is_counted:
                        while on_surface:
                            on_surface &= on_surface - 1
                            count += 1
                        continue
                    for bit in range(7, -1, -1):
                        if on_surface >> bit & 1:
                            corners[count, 0], corners[count, 1] = start[0] + z, start[1] + y
                            corners[count, 2] = start[2] + 8 * byte + 7 - bit
                            around = (a >> bit & 3) | (b >> bit & 3) << 2 | (c >> bit & 3) << 4 | (d >> bit & 3) << 6
                            neighbourhoods[count] = around
                            count += 1
            row_starts[z, rows] = count
        if not is_counted:
            corners, neighbourhoods = np.empty((count, 3), np.int32), np.empty(count, np.uint8)
    return corners, neighbourhoods, row_starts


@kernel()
def slice_extents(corners: Array, row_starts: Array) -> Array:
    """Return each slice's first and last row and column with a corner. Without one, the first lies after the last."""
    extents = np.empty((len(row_starts), 4), np.int64)
    for z in range(len(row_starts)):
        first, stop = row_starts[z, 0], row_starts[z, -1]
        if first == stop:
            extents[z] = 1, 0, 1, 0
        else:
            columns = corners[first:stop, 2]
            extents[z] = corners[first, 1], corners[stop - 1, 1], columns.min(), columns.max()
    return extents


@kernel(inline="always")
def _place(corners: Array, index: int) -> int:
    return int(np.int64(corners[index, 0]) << 42 | np.int64(corners[index, 1]) << 21 | np.int64(corners[index, 2]))


@kernel(error_model="numpy")
def nearest_corners(
    queries: Array, corners: Array, row_starts: Array, extents: Array, start: Array, frame: Array, limit: float
) -> tuple[Array, Array]:
    """Return the distance from each query to the nearest corner, and its index. From `limit` on, that is infinite.

    `frame` has three coordinates: across the slices, down the rows and along a row. Its rows are the step to the next
    row, the step to the next column, and then the first corner of each slice of the grid.
    """
    row_step, shear, column_step, origins = frame[0, 1], frame[0, 2], frame[1, 2], frame[2:]
    lengths, nearest = np.empty(len(queries)), np.zeros(len(queries), np.int64)
    slices, found, next_corner = len(row_starts), 0, 0
    for query in range(len(queries)):
        z, y, x = queries[query, 0], queries[query, 1], queries[query, 2]
        # Raters' surfaces share many corners, and both lists are in order.
        while next_corner + 1 < len(corners) and _place(corners, next_corner) < _place(queries, query):
            next_corner += 1
        if _place(corners, next_corner) == _place(queries, query):
            lengths[query], nearest[query], found = 0, next_corner, next_corner
            continue
        # The last query's answer is a close bound for this one.
        to_z, rows_apart = corners[found, 0], y - corners[found, 1]
        across = origins[z, 0] - origins[to_z, 0]
        down = origins[z, 1] - origins[to_z, 1] + rows_apart * row_step
        along = origins[z, 2] - origins[to_z, 2] + rows_apart * shear + (x - corners[found, 2]) * column_step
        best = min(across * across + down * down + along * along, limit * limit)

        own_slice = min(max(z - start[0], 0), slices - 1)
        for slice_way in (1, -1):
            index = own_slice if slice_way > 0 else own_slice - 1
            while 0 <= index < slices:
                to_z = index + start[0]
                across = (origins[z, 0] - origins[to_z, 0]) ** 2
                if across >= best:
                    break
                first_row, last_row = extents[index, 0], extents[index, 1]
                # The query's place in this slice's rows and columns, which are fractions if the slices are tilted.
                at_row = y + (origins[z, 1] - origins[to_z, 1]) / row_step
                at_column = x + (origins[z, 2] - origins[to_z, 2]) / column_step
                aside = 0.0
                if shear == 0:
                    aside = (max(extents[index, 2] - at_column, at_column - extents[index, 3], 0.0) * column_step) ** 2
                own_row = min(max(int(at_row + 0.5), first_row), last_row)
                for row_way in (1, -1):
                    row = own_row if row_way > 0 else own_row - 1
                    while first_row <= row <= last_row:
                        apart = across + ((at_row - row) * row_step) ** 2
                        if apart + aside >= best:
                            break
                        low, high = row_starts[index, row - start[1]], row_starts[index, row - start[1] + 1] - 1
                        if low <= high:
                            column = at_column + (y - row) * shear / column_step if shear else at_column
                            while high - low > 1:
                                middle = (low + high) >> 1
                                if corners[middle, 2] <= column:
                                    low = middle
                                else:
                                    high = middle
                            closer = low if 2 * column <= corners[low, 2] + corners[high, 2] else high
                            squared = apart + ((column - corners[closer, 2]) * column_step) ** 2
                            if squared < best:
                                best, found = squared, closer
                        row += row_way
                index += slice_way
        lengths[query] = np.sqrt(best) if best < limit * limit else np.inf
        nearest[query] = found
    return lengths, nearest


@kernel()
def weighted_sums(
    corners: Array, lengths: Array, areas: Array, tolerance: float, voxels: Array, start: Array
) -> tuple[float, float, float, float]:
    """Return all the area, that within the tolerance, the sum of length times area, and that sum with signed lengths.

    A length is negative if the voxel that begins at its corner is set in the packed `voxels`, which begin at `start`.
    """
    area = agreeing = total = signed = 0.0
    for index in range(len(corners)):
        area += areas[index]
        agreeing += areas[index] * (lengths[index] <= tolerance)
        weighted = areas[index] * lengths[index]
        if weighted > 0:
            z, y, x = corners[index, 0] - start[0], corners[index, 1] - start[1], corners[index, 2] - start[2]
            is_in_box = 0 <= z < voxels.shape[0] and 0 <= y < voxels.shape[1] and 0 <= x < 8 * voxels.shape[2]
            total += weighted
            signed += weighted
            if is_in_box and voxels[z, y, x >> 3] >> (7 - (x & 7)) & 1:
                signed -= 2 * weighted
    return area, agreeing, total, signed


@kernel()
def weighted_quantile(values: Array, weights: Array, share: float) -> float:
    """Return the least value that, with all lesser ones, has this share of the weight. It selects, and never sorts."""
    values, weights = values.copy(), weights.copy()
    wanted, count = share * weights.sum(), len(values)
    while True:
        pivot, below, equal = values[count // 2], 0.0, 0.0
        for index in range(count):
            below += weights[index] * (values[index] < pivot)
            equal += weights[index] * (values[index] == pivot)
        if below < wanted <= below + equal:
            return float(pivot)
        keeps_lower, kept = wanted <= below, 0
        if not keeps_lower:
            wanted -= below + equal
        for index in range(count):
            value = values[index]
            values[kept], weights[kept] = value, weights[index]
            kept += value < pivot if keeps_lower else value > pivot
        if not kept:
            return float(pivot)
        count = kept
