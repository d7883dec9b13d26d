"""The vote table. Voxels with the same votes share a row, so a method decides each row only once."""

from dataclasses import dataclass, replace
from functools import cached_property, partial
from itertools import pairwise

import numpy as np

from curate.fusion.panel import Panel
from curate.fusion.vote_table.counting import count_slab, distinct_tuples, slabs
from curate.fusion.vote_table.hypotheses import Hypotheses
from curate.grid import Array, Box
from curate.mask import Mask, Patch
from curate.model import Consensus

SMALL_TABLE = 2**22
"""Up to this many raters times rows times labels, any label may win any row. Beyond it, only voted labels may."""
NOTHING_LEFT = "The raters' masks agree too little to leave anything."


@dataclass(frozen=True, eq=False)
class DisputedSlab:
    """The disputed voxels in a run of slices, and the table's row for each of them."""

    voxels: Mask
    rows: Array


@dataclass(frozen=True, eq=False)
class VoteTable:
    """The distinct combinations of votes in a panel, and the voxels that got each.

    Label 0 is background, and the panel's structures follow from 1. Slices on which the same raters annotated the same
    structures form a group, and each row belongs to one group. The first rows are the unanimous ones: each group has
    one for each label. The rows of the disputed voxels follow.
    """

    panel: Panel
    raters: list[str]
    boxes: list[Box]
    """The box around each structure's masks."""
    annotated: Array
    """Who annotated what, by (group, rater, label). A rater who annotated any structure has annotated background."""
    group_of_slice: Array
    votes: Array
    """The label that each rater voted for, by (rater, row)."""
    group_of_row: Array
    marked_counts: Array
    """Each row's number of voxels. It is 0 for unanimous background, whose size depends on a region: see `counts`."""
    unanimous_masks: list[Mask]
    """Each structure's unanimous voxels."""
    disputed: list[DisputedSlab]

    @staticmethod
    def of(panel: Panel) -> VoteTable:
        """Count the panel's votes, one slab of slices at a time."""
        raters = list(dict.fromkeys(vote.rater for votes in panel.votes.values() for vote in votes))
        masks = [{raters.index(vote.rater): vote.mask for vote in votes} for votes in panel.votes.values()]
        boxes = [panel.box(structure, (0, 0, 0)) for structure in panel.votes]
        annotated, group_of_slice = _group_slices(panel, raters)
        group_count, _, label_count = annotated.shape

        # The rows' votes and groups are collected in blocks: first the unanimous rows, then those of each slab.
        vote_blocks = list((annotated * np.arange(label_count)).astype(np.min_scalar_type(label_count - 1)))
        group_blocks = [np.repeat(np.arange(group_count), label_count)]
        unanimous_counts = np.zeros((group_count, label_count))
        unanimous_by_slab, disputed = [], []
        for slab in slabs(Box.around(boxes), group_of_slice, len(raters)):
            group = group_of_slice[slab.start[0]]
            voting = [
                {rater: mask for rater, mask in by_rater.items() if annotated[group, rater, label]}
                for label, by_rater in enumerate(masks, 1)
            ]
            counted = count_slab(voting, boxes, slab, len(raters))
            unanimous_by_slab.append(counted.unanimous)
            unanimous_counts[group, 1:] += [mask.count for mask in counted.unanimous]
            if counted.disputed:
                positions, rows = distinct_tuples(list(counted.votes), [label_count] * len(raters))
                vote_blocks.append(counted.votes[:, positions])
                group_blocks.append(np.full(len(positions), group))
                disputed.append(DisputedSlab(counted.disputed, rows))

        # Several slabs may hold the same combination of votes. It gets one row, and the slabs' rows are renumbered.
        votes, groups = np.concatenate(vote_blocks, axis=1), np.concatenate(group_blocks)
        first = unanimous_counts.size
        sizes = [group_count] + [label_count] * len(raters)
        positions, rows = distinct_tuples([groups[first:], *votes[:, first:]], sizes)
        kept = np.concatenate([np.arange(first), first + positions])
        counts = np.concatenate([unanimous_counts.reshape(-1), np.zeros(len(positions))])
        block_ends = np.cumsum([len(block) for block in group_blocks[1:]])
        for disputed_slab, new_rows in zip(disputed, np.split(first + rows, block_ends)):
            counts[new_rows] += np.bincount(disputed_slab.rows)
            disputed_slab.rows[:] = new_rows.take(disputed_slab.rows)

        unanimous = [Mask.union(pieces) for pieces in zip(*unanimous_by_slab)]
        return VoteTable(
            panel, raters, boxes, annotated, group_of_slice, votes[:, kept], groups[kept], counts, unanimous, disputed
        )

    @property
    def label_count(self) -> int:
        """The number of labels, with background."""
        return len(self.boxes) + 1

    @property
    def first_disputed_row(self) -> int:
        return len(self.annotated) * self.label_count

    @cached_property
    def hypotheses(self) -> Hypotheses:
        if self.votes.size * self.label_count <= SMALL_TABLE or self.label_count == 2:
            return Hypotheses.of_all_labels(self.votes.shape[1], self.label_count)
        return Hypotheses.of_voted_labels(self.votes)

    def counts(self, region: Box) -> Array:
        """Return each row's number of voxels in a region around all masks, without slices that nobody annotated."""
        group_count = len(self.annotated)
        slices = np.bincount(self.group_of_slice[region.slices[0]], minlength=group_count)
        marked = np.bincount(self.group_of_row, self.marked_counts, group_count)
        background = slices * region.shape[1] * region.shape[2] - marked
        counts = self.marked_counts.copy()
        counts[: self.first_disputed_row : self.label_count] = np.where(self.annotated.any(axis=(1, 2)), background, 0)
        return counts

    def by_voxel(self) -> VoteTable:
        """Return this table with a row for each disputed voxel, for methods that also look at where a voxel lies."""
        first = self.first_disputed_row
        rows = self.rows_by_voxel()
        bounds = first + np.cumsum([0, *(len(slab.rows) for slab in self.disputed)])
        disputed = [DisputedSlab(slab.voxels, np.arange(*span)) for slab, span in zip(self.disputed, pairwise(bounds))]
        counts = np.concatenate([self.marked_counts[:first], np.ones(len(rows) - first)])
        votes, groups = self.votes[:, rows], self.group_of_row[rows]
        return replace(self, votes=votes, group_of_row=groups, marked_counts=counts, disputed=disputed)

    def rows_by_voxel(self) -> Array:
        """Return, for each row of `by_voxel()`, the row of this table from which it comes."""
        return np.concatenate([np.arange(self.first_disputed_row), *(slab.rows for slab in self.disputed)])

    def shares(self, weights: Array | None = None) -> Array:
        """Return each hypothesis's share of the votes, which may have weights by (rater, label).

        A structure's share is taken among those who annotated it, and background has what the structures leave.
        """
        hypotheses = self.hypotheses
        if weights is None:
            weights = np.ones(self.annotated.shape[1:])
        support = np.zeros(len(hypotheses.row))
        for votes, weight in zip(self.votes, weights):
            support += (votes[hypotheses.row] == hypotheses.label) * weight[hypotheses.label]
        voters = (self.annotated * weights).sum(axis=1)[self.group_of_row[hypotheses.row], hypotheses.label]
        shares = np.divide(support, voters, out=np.zeros_like(support), where=(voters > 0) & (hypotheses.label > 0))
        shares[hypotheses.starts] = np.maximum(1 - hypotheses.row_sums(shares), 0)
        return hypotheses.normalised(shares)

    def decide(self, posterior: Array, weights: Array | None = None, keep_ties: bool = False) -> dict[str, Consensus]:
        """Return each structure's consensus, from the probability of each hypothesis.

        A disputed voxel gets its likeliest label, and a unanimous one keeps its own. The weights, by (rater, label),
        are only reported.
        """
        if weights is None:
            weights = np.ones(self.annotated.shape[1:])
        winner_of_row = self.hypotheses.likeliest_labels(posterior, keep_ties).astype(self.votes.dtype)
        winners_by_slab = [winner_of_row.take(slab.rows) for slab in self.disputed]
        fused = {}
        for label, (structure, votes) in enumerate(self.panel.votes.items(), 1):
            won = [slab.voxels.chosen(winners == label) for slab, winners in zip(self.disputed, winners_by_slab)]
            mask = Mask.union([self.unanimous_masks[label - 1], *won])
            by_rater = {vote.rater: float(weights[self.raters.index(vote.rater), label]) for vote in votes}
            notes = () if mask else (NOTHING_LEFT,)
            fused[structure] = Consensus(mask, partial(self._probability, label, posterior), by_rater, notes=notes)
        return fused

    def rows_on(self, box: Box) -> Array:
        """Return the row of each voxel of a box. The box may reach beyond the sides of the image."""
        rows = np.empty(box.shape, np.int32)
        rows[:] = (self.group_of_slice[box.slices[0]] * self.label_count)[:, None, None]
        for label, mask in enumerate(self.unanimous_masks, 1):
            shared = mask.box & box
            if shared.size:
                rows[shared.within(box)] += mask.dense(shared) * np.int32(label)
        for slab in self.disputed:
            shared = slab.voxels.box & box
            if shared.size:
                slab_rows = np.zeros(slab.voxels.box.shape, np.int32)
                slab_rows[slab.voxels.dense()] = slab.rows
                # Disputed rows come after all unanimous ones, so the maximum changes only the disputed voxels.
                target = rows[shared.within(box)]
                np.maximum(target, slab_rows[shared.within(slab.voxels.box)], out=target)
        return rows

    def _probability(self, label: int, posterior: Array) -> Patch:
        """Return one label's probability map."""
        by_row = self.hypotheses.row_sums(posterior * (self.hypotheses.label == label)).astype(np.float32)
        voters = self.annotated[:, :, label].sum(axis=1)
        # Nothing speaks for a structure on slices where nobody annotated it.
        by_row[voters[self.group_of_row] == 0] = 0
        # Outside the box, the map has the value of unanimous background on the slices that most raters annotated.
        outside = float(by_row[voters.argmax() * self.label_count])
        box = self.boxes[label - 1]
        return Patch(box, by_row[self.rows_on(box)], outside)


def _group_slices(panel: Panel, raters: list[str]) -> tuple[Array, Array]:
    """Return who annotated what in each group of slices, by (group, rater, label), and the group of each slice."""
    annotated = np.zeros((panel.grid.shape[0], len(raters), len(panel.votes) + 1), bool)
    for label, votes in enumerate(panel.votes.values(), 1):
        for vote in votes:
            annotated[:, raters.index(vote.rater), label] = vote.coverage(panel.grid)
    annotated[:, :, 0] = annotated.any(axis=2)
    groups: dict[bytes, int] = {}
    group_of_slice = np.array([groups.setdefault(on_slice.tobytes(), len(groups)) for on_slice in annotated])
    _, first_slices = np.unique(group_of_slice, return_index=True)
    return annotated[first_slices], group_of_slice
