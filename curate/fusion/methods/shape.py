"""Shape-based averaging (Rohlfing and Maurer 2007): each voxel gets the label with the least mean signed distance."""

from dataclasses import dataclass

import numpy as np
from scipy.spatial import cKDTree

from curate.fusion.methods.vote import TableMethod
from curate.fusion.vote_table.table import VoteTable
from curate.grid import Array, Grid
from curate.mask import Mask
from curate.model import Consensus


@dataclass(frozen=True)
class Shape(TableMethod):
    """Distances are measured only at disputed voxels, since they cannot overturn a unanimous one."""

    decides_presence = True

    def fuse_table(self, table: VoteTable) -> dict[str, Consensus]:
        table = table.by_voxel()
        hypotheses, first_disputed = table.hypotheses, table.first_disputed_row
        has_votes = table.shares() > 0
        # A label's lead is how much nearer it is than background. A structure that got no vote cannot win.
        leads = np.where(has_votes, 0.0, -np.inf)
        if table.disputed:
            contested = np.flatnonzero((hypotheses.row >= first_disputed) & (hypotheses.label > 0) & has_votes)
            leads[contested] = _leads(table, hypotheses.row[contested], hypotheses.label[contested])
            leads[hypotheses.starts[first_disputed:]] = 0
        # A lead is twice the depth inside the mean outline, so the log odds grow by one with each pixel of depth.
        pixel = min(table.panel.grid.spacing[1:])
        return table.decide(hypotheses.softmax(leads / (2 * pixel)))


def _leads(table: VoteTable, rows: Array, labels: Array) -> Array:
    """Return by how much each label is nearer than background at its row's voxel.

    The result is the mean over the raters who annotated that label there. The table has a row for each voxel.
    """
    grid, structures = table.panel.grid, list(table.panel.votes.values())
    points = grid.to_world(np.concatenate([slab.voxels.indices() for slab in table.disputed]))
    point_of_row, groups = rows - table.first_disputed_row, table.group_of_row[rows]
    positions_by_label = [np.flatnonzero(labels == label) for label in range(table.label_count)]
    total = np.zeros(len(rows))
    for rater, name in enumerate(table.raters):
        annotated, voted = table.annotated[:, rater], table.votes[rater, table.first_disputed_row :]
        masks = {
            label: vote.mask
            for label, votes in enumerate(structures, 1)
            for vote in votes
            if vote.rater == name and vote.mask
        }
        has_a_say = annotated[groups, labels] & np.isin(labels, list(masks))
        to_structure = np.zeros(len(rows))
        for label, mask in masks.items():
            positions = positions_by_label[label][has_a_say[positions_by_label[label]]]
            at, slices = point_of_row[positions], annotated[table.group_of_slice, label]
            to_structure[positions] = signed_distances(mask, slices, grid, points[at], voted[at] == label)
        # The distance to background is the negative of that to all of the rater's structures together.
        to_foreground = to_structure
        if len(structures) > 1 and masks:
            slices = annotated[table.group_of_slice, 0]
            distances = signed_distances(Mask.union(masks.values()), slices, grid, points, voted > 0)
            to_foreground = distances[point_of_row] * has_a_say
        total -= to_foreground + to_structure
    leads: Array = total / table.annotated.sum(axis=1)[groups, labels]
    return leads


def signed_distances(mask: Mask, annotated_slices: Array, grid: Grid, points: Array, inside: Array) -> Array:
    """Return the distance from each point to the nearest voxel centre on the other side of the mask's edge.

    It is negative for the points that are `inside`. Slices that the rater did not annotate are on neither side, and
    background lies beyond the grid.
    """
    box = mask.box.grown((0, 1, 1))
    first, stop = box.start[0], box.stop[0]
    # The mask's annotated slices are stacked, between the nearest annotated slice before it and that after it.
    known_slices = np.flatnonzero(np.pad(annotated_slices, 1, constant_values=True)) - 1
    stacked_slices = known_slices[np.searchsorted(known_slices, first) - 1 : np.searchsorted(known_slices, stop) + 1]
    stack = np.pad(mask.dense(box)[annotated_slices[first:stop]], [(1, 1), (0, 0), (0, 0)])
    edge = _beside_an_edge(stack, (0, 1, 2) if grid.shape[0] > 1 else (1, 2))
    distances = np.empty(len(points))
    for side, targets, sign in ((inside, edge & ~stack, -1), (~inside, edge & stack, 1)):
        if side.any():
            voxels = Mask.of(targets, (0, *box.start[1:])).indices()
            voxels[:, 0] = stacked_slices[voxels[:, 0]]
            tree = cKDTree(grid.to_world(voxels), balanced_tree=False, compact_nodes=False)
            distances[side] = sign * tree.query(points[side])[0]
    return distances


def _beside_an_edge(voxels: Array, axes: tuple[int, ...]) -> Array:
    """Return the voxels, inside or outside, that differ from a neighbour along one of the axes."""
    edge = np.zeros_like(voxels)
    for axis in axes:
        along, edge_along = voxels.swapaxes(0, axis), edge.swapaxes(0, axis)
        changes = along[1:] != along[:-1]
        edge_along[1:] |= changes
        edge_along[:-1] |= changes
    return edge
