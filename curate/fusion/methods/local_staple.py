"""After Local MAP STAPLE (Commowick, Akhondi-Asl and Warfield 2012): confusion matrices that vary over the image."""

import math
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from curate.errors import UsageError
from curate.fusion.methods.vote import TableMethod, with_note
from curate.fusion.vote_table.confusion import ConfusionModel, proportions, sensitivities
from curate.fusion.vote_table.table import VoteTable
from curate.grid import Array, Box
from curate.kernels import kernel
from curate.model import Consensus

WORK = 2**22
"""The limit on disputed voxels times raters squared. Beyond it, a block of neighbouring voxels shares one window."""
SLAB_VOXELS = 2**24
"""About this many voxels are held as an array at once."""
MAX_HALF_WIDTH = 50
PRIOR_RIGHT, PRIOR_WRONG = 4.0, 0.5
"""The Beta(5, 1.5) prior on being right, as the numbers of right and wrong voxels that each rater starts with."""
TOLERANCE = 1e-3
"""A window's estimate has converged when its posteriors change by less than this."""
MAX_ROUNDS = 100
_HUGE, _TINY = 1e290, 1e-300
"""A product over hundreds of raters starts huge so that it does not underflow, and is never let fall to zero."""


@dataclass(frozen=True)
class LocalStaple(TableMethod):
    """Runs STAPLE in a window around each disputed voxel, and keeps the result at the centre."""

    half_width: int = 5
    """How many voxels a window reaches along the rows and columns. Across slices, it reaches the same distance."""
    prior_weight: float = 1.0
    """How much the prior belief that raters are mostly right counts against the votes in a window."""

    def __post_init__(self) -> None:
        if not (1 <= self.half_width <= MAX_HALF_WIDTH and 0 < self.prior_weight < math.inf):
            raise UsageError(f"local-staple needs a half_width from 1 to {MAX_HALF_WIDTH} and a prior_weight above 0.")

    def fuse_table(self, table: VoteTable) -> dict[str, Consensus]:
        slice_spacing, *pixel_spacing = table.panel.grid.spacing
        slices_per_pixel = min(min(pixel_spacing) / slice_spacing, 1)
        reach = np.array([round(self.half_width * slices_per_pixel), self.half_width, self.half_width])
        work = sum(len(slab.rows) for slab in table.disputed) * len(table.raters) ** 2
        block_side = max(math.ceil(math.sqrt(work / WORK)), 1)
        block = np.minimum(block_side, 2 * reach + 1)

        by_voxel = table.by_voxel()
        posterior = _local_posterior(table, by_voxel, reach, block, self.prior_weight)
        counts = ConfusionModel(by_voxel).counts(posterior * by_voxel.marked_counts[by_voxel.hypotheses.row])
        fused = by_voxel.decide(posterior, sensitivities(proportions(counts)))
        if block[1] == 1:
            return fused
        return with_note(fused, f"The dispute is large, so each window served a block of {block[1]} voxels a side.")


def _local_posterior(table: VoteTable, by_voxel: VoteTable, reach: Array, block: Array, prior_weight: float) -> Array:
    """Return the posterior of each hypothesis of `by_voxel`, which is `table` with a row for each disputed voxel."""
    row_votes = RowVotes(
        table.votes.T.astype(np.uint16, order="C"),
        table.group_of_row.astype(np.intp),
        np.ascontiguousarray(table.annotated),
    )
    shares = table.shares()
    has_votes = shares > 0
    starts = np.searchsorted(table.hypotheses.row[has_votes], np.arange(table.votes.shape[1] + 1))
    voted = RowHypotheses(starts, table.hypotheses.label[has_votes], shares[has_votes])
    posterior = by_voxel.shares()
    result = RowHypotheses(np.append(by_voxel.hypotheses.starts, len(posterior)), by_voxel.hypotheses.label, posterior)
    table_rows = table.rows_by_voxel().astype(np.int32)

    # Windows see background beyond the image's rows and columns, and stop at the masks' first and last slice.
    box = Box.around(table.boxes)
    visible = box.grown((0, 2 * reach[1], 2 * reach[2]))
    block_depth = int(block[0])
    slab_depth = block_depth * max(SLAB_VOXELS // (visible.shape[1] * visible.shape[2] * block_depth), 1)
    for first in range(box.start[0], box.stop[0], slab_depth):
        slab = box.spanning(first, first + slab_depth) & box
        surroundings = slab.grown((2 * reach).tolist()) & visible
        start, stop = np.subtract([slab.start, slab.stop], surroundings.start)
        windows = Windows(start, stop, block, reach)
        voxel_rows = by_voxel.rows_on(surroundings)
        sweep(voxel_rows, table.first_disputed_row, table_rows, windows, row_votes, voted, float(prior_weight), result)
    return posterior


class Windows(NamedTuple):
    """Where the windows lie. Each field has an entry for the slices, the rows and the columns."""

    start: Array
    stop: Array
    """The voxels from `start` to `stop` are to be decided."""
    block: Array
    """A block of this size shares one window."""
    reach: Array
    """A window reaches this far from the centre of its block."""


class RowVotes(NamedTuple):
    """The fields of a vote table that have these names, except that `votes` is indexed (row, rater)."""

    votes: Array
    group_of_row: Array
    annotated: Array


class RowHypotheses(NamedTuple):
    """The hypotheses of a vote table. Those of a row lie from `starts[row]` to `starts[row + 1]`."""

    starts: Array
    labels: Array
    probabilities: Array


@kernel(error_model="numpy")
def sweep(
    voxel_rows: Array,
    first_disputed_row: int,
    table_rows: Array,
    windows: Windows,
    row_votes: RowVotes,
    voted: RowHypotheses,
    prior_weight: float,
    result: RowHypotheses,
) -> None:
    """Write the posterior of each disputed voxel into `result`.

    `voxel_rows` and `result` refer to the table that has a row for each disputed voxel. `table_rows` leads from its
    rows to those of the table of distinct votes, to which `row_votes` and `voted` refer.
    """
    start, stop, block, reach = windows
    row_counts = np.zeros(len(voted.starts), np.int32)
    window_rows = np.empty(len(voted.starts), np.int32)
    block_voxels = np.empty(block[0] * block[1] * block[2], np.int32)
    posterior = np.empty(len(voted.labels))
    for z in range(start[0], stop[0], block[0]):
        for y in range(start[1], stop[1], block[1]):
            for x in range(start[2], stop[2], block[2]):
                # Find the disputed voxels of this block.
                disputed = 0
                for k in range(z, min(z + block[0], stop[0])):
                    for j in range(y, y + block[1]):
                        for i in range(x, x + block[2]):
                            if voxel_rows[k, j, i] >= first_disputed_row:
                                block_voxels[disputed] = voxel_rows[k, j, i]
                                disputed += 1
                if not disputed:
                    continue

                # List the rows that occur in the block's window, count their voxels, and run STAPLE on them.
                distinct = 0
                centre_z, centre_y, centre_x = z + block[0] // 2, y + block[1] // 2, x + block[2] // 2
                for k in range(max(centre_z - reach[0], 0), min(centre_z + reach[0] + 1, voxel_rows.shape[0])):
                    for j in range(centre_y - reach[1], centre_y + reach[1] + 1):
                        for i in range(centre_x - reach[2], centre_x + reach[2] + 1):
                            row = table_rows[voxel_rows[k, j, i]]
                            if not row_counts[row]:
                                window_rows[distinct] = row
                                distinct += 1
                            row_counts[row] += 1
                _estimate(window_rows[:distinct], row_counts, row_votes, voted, prior_weight, posterior)
                for index in range(distinct):
                    row_counts[window_rows[index]] = 0

                # Give each disputed voxel the posterior of its row.
                for voxel in block_voxels[:disputed]:
                    row = table_rows[voxel]
                    for target in range(result.starts[voxel], result.starts[voxel + 1]):
                        for hypothesis in range(voted.starts[row], voted.starts[row + 1]):
                            if voted.labels[hypothesis] == result.labels[target]:
                                result.probabilities[target] = posterior[hypothesis]


@kernel(error_model="numpy")
def _estimate(
    rows: Array, row_counts: Array, row_votes: RowVotes, voted: RowHypotheses, prior_weight: float, posterior: Array
) -> None:
    """Fill `posterior` for the hypotheses of the rows in one window."""
    votes, group_of_row, annotated = row_votes
    starts, labels, shares = voted
    rater_count = votes.shape[1]

    # The window's confusion matrices hold only the labels that occur in it, which are numbered anew.
    local_label, prior = np.zeros(annotated.shape[2], np.int32), np.zeros(annotated.shape[2])
    label_count, hypothesis_count = 1, 0
    for row in rows:
        for hypothesis in range(starts[row], starts[row + 1]):
            label = labels[hypothesis]
            if label and not local_label[label]:
                local_label[label] = label_count
                label_count += 1
            posterior[hypothesis] = shares[hypothesis]
            prior[label] += row_counts[row] * shares[hypothesis]
            hypothesis_count += 1

    # The matrices lie end to end in `theta`, and `cells` says where each hypothesis falls for each rater. A spare last
    # cell stands for raters who annotated nothing on a row's slices.
    spare_cell = rater_count * label_count * label_count
    cells = np.empty((hypothesis_count, rater_count), np.uint32)
    index = 0
    for row in rows:
        group = group_of_row[row]
        for hypothesis in range(starts[row], starts[row + 1]):
            label = labels[hypothesis]
            for rater in range(rater_count):
                true_label = local_label[label] if annotated[group, rater, label] else 0
                cell = (rater * label_count + true_label) * label_count + local_label[votes[row, rater]]
                cells[index, rater] = cell if annotated[group, rater, 0] else spare_cell
            index += 1

    theta = np.empty(spare_cell + 1)
    for _ in range(MAX_ROUNDS):
        # The maximisation step adds the expected voxels to the prior's, and scales each line of a matrix to sum to 1.
        theta[:] = prior_weight * PRIOR_WRONG / (label_count - 1)
        for line in range(rater_count * label_count):
            theta[line * label_count + line % label_count] = prior_weight * PRIOR_RIGHT
        index = 0
        for row in rows:
            for hypothesis in range(starts[row], starts[row + 1]):
                for rater in range(rater_count):
                    theta[cells[index, rater]] += row_counts[row] * posterior[hypothesis]
                index += 1
        for line_start in range(0, spare_cell, label_count):
            total = 0.0
            for cell in range(line_start, line_start + label_count):
                total += theta[cell]
            for cell in range(line_start, line_start + label_count):
                theta[cell] /= total
        theta[spare_cell] = 1

        # The expectation step updates each row that has more than one hypothesis.
        index, change = 0, 0.0
        for row in rows:
            first, stop = starts[row], starts[row + 1]
            if stop - first > 1:
                previous, total = posterior[stop - 1], 0.0
                for hypothesis in range(first, stop):
                    joint = _HUGE * prior[labels[hypothesis]]
                    for rater in range(rater_count):
                        joint *= theta[cells[index + hypothesis - first, rater]]
                    posterior[hypothesis] = joint + _TINY
                    total += posterior[hypothesis]
                for hypothesis in range(first, stop):
                    posterior[hypothesis] /= total
                change = max(change, abs(posterior[stop - 1] - previous))
            index += stop - first
        if change < TOLERANCE:
            break
