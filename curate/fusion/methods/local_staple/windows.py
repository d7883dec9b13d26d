"""The compiled part of `local-staple`: expectation maximisation on the vote tuples of one window after another."""

import numpy as np

from curate.grid import Array
from curate.kernels import kernel

type Three = tuple[Array, Array, Array]

RIGHT, WRONG = 4.0, 0.5
"""The Beta(5, 1.5) prior on the diagonal, as voxels that each rater is credited with."""
TOLERANCE = 1e-3
MAX_ROUNDS = 100


@kernel(error_model="numpy")
def sweep(
    voxels: Array, unanimous: int, tuples: Array, window: Three, rows: Three, options: Three, weight: float, out: Three
) -> None:
    """Write the posterior of each disputed voxel.

    `voxels` holds rows of the table by voxel, and `tuples` the row of the table by tuple for each of them. `rows` is
    (said, coverage, looked) of the latter. `options` and `out` are (starts, labels, chances) of the two tables.
    """
    corners, block, reach = window
    starts, labels, _ = options
    out_starts, out_labels, out_chances = out
    counts, found = np.zeros(len(starts), np.int32), np.empty(len(starts), np.int32)
    chances = np.empty(len(labels))
    members = np.empty(block[0] * block[1] * block[2], np.int32)
    for z in range(corners[0, 0], corners[1, 0], block[0]):
        for y in range(corners[0, 1], corners[1, 1], block[1]):
            for x in range(corners[0, 2], corners[1, 2], block[2]):
                disputed = 0
                for k in range(z, min(z + block[0], corners[1, 0])):
                    for j in range(y, y + block[1]):
                        for i in range(x, x + block[2]):
                            if voxels[k, j, i] >= unanimous:
                                members[disputed] = voxels[k, j, i]
                                disputed += 1
                if not disputed:
                    continue

                kinds = 0
                cz, cy, cx = z + block[0] // 2, y + block[1] // 2, x + block[2] // 2
                for k in range(max(cz - reach[0], 0), min(cz + reach[0] + 1, voxels.shape[0])):
                    for j in range(cy - reach[1], cy + reach[1] + 1):
                        for i in range(cx - reach[2], cx + reach[2] + 1):
                            row = tuples[voxels[k, j, i]]
                            if not counts[row]:
                                found[kinds] = row
                                kinds += 1
                            counts[row] += 1
                _estimate(found[:kinds], counts, rows, options, weight, chances)
                for index in range(kinds):
                    counts[found[index]] = 0

                for voxel in members[:disputed]:
                    for target in range(out_starts[voxel], out_starts[voxel + 1]):
                        for option in range(starts[tuples[voxel]], starts[tuples[voxel] + 1]):
                            if labels[option] == out_labels[target]:
                                out_chances[target] = chances[option]


@kernel(error_model="numpy")
def _estimate(found: Array, counts: Array, rows: Three, options: Three, weight: float, chances: Array) -> None:
    """Fill `chances` for the options of the rows in one window. Its matrices hold only the labels seen there."""
    (said, coverage, annotated_slices), (starts, labels, shares) = rows, options
    raters = said.shape[1]
    local, prior = np.zeros(annotated_slices.shape[2], np.int32), np.zeros(annotated_slices.shape[2])
    size, total = 1, 0
    for row in found:
        for option in range(starts[row], starts[row + 1]):
            if labels[option] and not local[labels[option]]:
                local[labels[option]] = size
                size += 1
            chances[option] = shares[option]
            prior[labels[option]] += counts[row] * shares[option]
            total += 1

    # Where each option meets each rater's matrix. The spare last cell is for raters who annotated nothing there.
    spare = raters * size * size
    cells = np.empty((total, raters), np.uint32)
    index = 0
    for row in found:
        for option in range(starts[row], starts[row + 1]):
            for rater in range(raters):
                true = local[labels[option]] if annotated_slices[coverage[row], rater, labels[option]] else 0
                cell = (rater * size + true) * size + local[said[row, rater]]
                cells[index, rater] = cell if annotated_slices[coverage[row], rater, 0] else spare
            index += 1

    theta, change = np.empty(spare + 1), 1.0
    for _ in range(MAX_ROUNDS):
        theta[:] = weight * WRONG / (size - 1)
        for line in range(raters * size):
            theta[line * size + line % size] = weight * RIGHT
        index = 0
        for row in found:
            for option in range(starts[row], starts[row + 1]):
                for rater in range(raters):
                    theta[cells[index, rater]] += counts[row] * chances[option]
                index += 1
        for line in range(0, spare, size):
            mass = 0.0
            for cell in range(line, line + size):
                mass += theta[cell]
            for cell in range(line, line + size):
                theta[cell] /= mass
        theta[spare] = 1

        index, change = 0, 0.0
        for row in found:
            first, stop = starts[row], starts[row + 1]
            if stop - first > 1:
                before, mass = chances[stop - 1], 0.0
                for option in range(first, stop):
                    # Starting high leaves room for the product over hundreds of raters.
                    chance = 1e290 * prior[labels[option]]
                    for rater in range(raters):
                        chance *= theta[cells[index + option - first, rater]]
                    chances[option] = chance + 1e-300
                    mass += chances[option]
                for option in range(first, stop):
                    chances[option] /= mass
                change = max(change, abs(chances[stop - 1] - before))
            index += stop - first
        if change < TOLERANCE:
            break
