"""After Local MAP STAPLE (Commowick, Akhondi-Asl and Warfield 2012): confusion matrices that vary over the image."""

import math
from dataclasses import dataclass

import numpy as np

from curate.errors import UsageError
from curate.fusion.methods.local_staple.windows import RowHypotheses, RowVotes, Windows, sweep
from curate.fusion.methods.vote import TableMethod, with_note
from curate.fusion.vote_table.confusion import ConfusionModel, proportions, sensitivities
from curate.fusion.vote_table.table import VoteTable
from curate.grid import Array, Box
from curate.model import Consensus

WORK = 2**22
"""The limit on disputed voxels times raters squared. Beyond it, a block of neighbouring voxels shares one window."""
SLAB_VOXELS = 2**24
"""About this many voxels are held as an array at once."""
MAX_HALF_WIDTH = 50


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
        slab = Box((first, *box.start[1:]), (first + slab_depth, *box.stop[1:])) & box
        surroundings = slab.grown((2 * reach).tolist()) & visible
        start, stop = np.subtract([slab.start, slab.stop], surroundings.start)
        windows = Windows(start, stop, block, reach)
        voxel_rows = by_voxel.rows_on(surroundings)
        sweep(voxel_rows, table.first_disputed_row, table_rows, windows, row_votes, voted, float(prior_weight), result)
    return posterior
