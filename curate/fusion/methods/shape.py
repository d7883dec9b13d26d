"""Shape-based averaging (Rohlfing and Maurer 2007): the label with the least mean signed distance."""

from dataclasses import dataclass
from typing import ClassVar

import numpy as np
from scipy.spatial import cKDTree

from curate.fusion.methods.vote import TableMethod
from curate.fusion.patterns.table import Table
from curate.grid import Array, Grid
from curate.mask import Mask
from curate.model import Consensus


@dataclass(frozen=True)
class Shape(TableMethod):
    """Distances are measured only at disputed voxels, since they cannot overturn a unanimous one."""

    decides_presence: ClassVar[bool] = True

    def fuse_table(self, table: Table) -> dict[str, Consensus]:
        table = table.by_voxel()
        options, shares = table.options, table.shares()
        leads = np.where(shares > 0, 0.0, -np.inf)
        if table.parts:
            contested = np.flatnonzero((options.row >= table.unanimous) & (options.label > 0) & (shares > 0))
            leads[contested] = _leads(table, options.row[contested], options.label[contested])
            leads[options.starts[table.unanimous :]] = 0
        return table.decide(options.softmax(leads / (2 * min(table.panel.grid.spacing[1:]))))


def _leads(table: Table, rows: Array, labels: Array) -> Array:
    """By how much each label is nearer than background, on average over the raters who annotated it there."""
    grid, structures = table.panel.grid, list(table.panel.votes.values())
    voxels = np.concatenate([part.voxels.indices() for part in table.parts])
    points, coverage, own_rows = grid.to_world(voxels), table.coverage[rows], rows - table.unanimous
    members = [np.flatnonzero(labels == label) for label in range(table.labels)]
    total = np.zeros(len(rows))
    for rater, name in enumerate(table.raters):
        annotated_slices, said = table.annotated_slices[:, rater], table.said[rater, table.unanimous :]
        masks = {label: vote.mask for label, own in enumerate(structures, 1) for vote in own if vote.rater == name}
        masks = {label: mask for label, mask in masks.items() if mask}
        to_structure, counts = np.zeros(len(rows)), annotated_slices[coverage, labels] & np.isin(labels, list(masks))
        for label, mask in masks.items():
            mine = members[label][counts[members[label]]]
            at = own_rows[mine]
            slices = annotated_slices[table.slice_coverage, label]
            to_structure[mine] = signed_distances(mask, slices, grid, points[at], said[at] == label)
        to_any = to_structure
        if len(structures) > 1 and masks:
            slices = annotated_slices[table.slice_coverage, 0]
            to_any = signed_distances(Mask.union(masks.values()), slices, grid, points, said > 0)[own_rows] * counts
        total -= to_any + to_structure
    leads: Array = total / table.annotated_slices.sum(axis=1)[coverage, labels]
    return leads


def signed_distances(mask: Mask, annotated_slices: Array, grid: Grid, points: Array, inside: Array) -> Array:
    """From each point to the nearest voxel centre on the other side of the mask's edge; negative inside.

    Slices that the rater did not annotate are on neither side. Background lies beyond the grid.
    """
    box = mask.box.grown((0, 1, 1))
    first, stop = box.start[0], box.stop[0]
    known = np.flatnonzero(np.pad(annotated_slices, 1, constant_values=True)) - 1
    slices = known[np.searchsorted(known, first) - 1 : np.searchsorted(known, stop) + 1]
    voxels = np.pad(mask.dense(box)[annotated_slices[first:stop]], [(1, 1), (0, 0), (0, 0)])
    edge = np.zeros_like(voxels)
    for axis in (0, 1, 2) if grid.shape[0] > 1 else (1, 2):
        along, marks = voxels.swapaxes(0, axis), edge.swapaxes(0, axis)
        changes = along[1:] != along[:-1]
        marks[1:] |= changes
        marks[:-1] |= changes
    distances = np.empty(len(points))
    for asking, targets, sign in ((inside, edge & ~voxels, -1), (~inside, edge & voxels, 1)):
        if asking.any():
            found = Mask.of(targets, (0, *box.start[1:])).indices()
            found[:, 0] = slices[found[:, 0]]
            tree = cKDTree(grid.to_world(found), balanced_tree=False, compact_nodes=False)
            distances[asking] = sign * tree.query(points[asking])[0]
    return distances
