"""After Local MAP STAPLE (Commowick, Akhondi-Asl and Warfield 2012): confusion matrices that vary over the image."""

import math
from dataclasses import dataclass, replace

import numpy as np

from curate.errors import UsageError
from curate.fusion.methods.local_staple.windows import sweep
from curate.fusion.methods.vote import TableMethod
from curate.fusion.patterns.confusion import Confusion, proportions, sensitivities
from curate.fusion.patterns.table import Table
from curate.grid import Array, Box
from curate.model import Consensus

WORK = 2**22
"""Disputed voxels times raters squared. Beyond it, neighbouring voxels share a window."""
SLAB_VOXELS = 2**24
MAX_HALF_WIDTH = 50


@dataclass(frozen=True)
class LocalStaple(TableMethod):
    """Runs STAPLE in a window around each disputed voxel, and keeps the result at the centre."""

    half_width: int = 5
    """In voxels along rows and columns; across slices, the same distance."""
    prior_weight: float = 1.0

    def __post_init__(self) -> None:
        if not (1 <= self.half_width <= MAX_HALF_WIDTH and 0 < self.prior_weight < math.inf):
            raise UsageError(f"local-staple needs a half_width from 1 to {MAX_HALF_WIDTH} and a prior_weight above 0.")

    def fuse_table(self, table: Table) -> dict[str, Consensus]:
        between, *in_plane = table.panel.grid.spacing
        reach = np.array([round(self.half_width * min(min(in_plane) / between, 1)), self.half_width, self.half_width])
        work = sum(len(part.rows) for part in table.parts) * len(table.raters) ** 2
        block = np.minimum(max(math.ceil(math.sqrt(work / WORK)), 1), 2 * reach + 1)
        voxels = table.by_voxel()
        chances = _local_chances(table, voxels, reach, block, self.prior_weight)
        tallies = Confusion(voxels).tallies(chances * voxels.marked[voxels.options.row])
        fused = voxels.decide(chances, sensitivities(proportions(tallies)))
        note = f"The dispute is large, so each window served a block of {block[1]} voxels a side."
        return {name: replace(own, notes=(note, *own.notes)) for name, own in fused.items()} if block[1] > 1 else fused


def _local_chances(table: Table, voxels: Table, reach: Array, block: Array, prior_weight: float) -> Array:
    """The posterior of each option of `voxels`, which is `table` by voxel."""
    chances, shares = voxels.shares(), table.shares()
    tuples = np.concatenate([np.arange(table.unanimous), *(part.rows for part in table.parts)]).astype(np.int32)
    given = shares > 0
    starts = np.searchsorted(table.options.row[given], np.arange(table.said.shape[1] + 1))
    rows = (
        table.said.T.astype(np.uint16, order="C"),
        table.coverage.astype(np.intp),
        np.ascontiguousarray(table.annotated_slices),
    )
    options = (starts, table.options.label[given], shares[given])
    results = (np.append(voxels.options.starts, len(chances)), voxels.options.label, chances)

    # Windows see background beyond the grid's rows and columns, and stop at the masks' first and last slice.
    box = Box.around(table.boxes)
    whole = box.grown((0, 2 * reach[1], 2 * reach[2]))
    depth = int(block[0]) * max(SLAB_VOXELS // (whole.shape[1] * whole.shape[2] * int(block[0])), 1)
    for first in range(box.start[0], box.stop[0], depth):
        slab = Box((first, *box.start[1:]), (first + depth, *box.stop[1:])) & box
        seen = slab.grown((2 * reach).tolist()) & whole
        corners = np.subtract([slab.start, slab.stop], seen.start)
        window = (corners, block, reach)
        sweep(voxels.rows_on(seen), table.unanimous, tuples, window, rows, options, float(prior_weight), results)
    return chances
