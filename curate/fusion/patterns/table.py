"""The table of vote tuples. Voxels with the same votes share a row, so a method decides each row only once."""

from dataclasses import dataclass, replace
from functools import cached_property, partial
from itertools import pairwise

import numpy as np

from curate.fusion.panel import Panel
from curate.fusion.patterns.options import Options
from curate.fusion.patterns.tally import distinct, slabs, tally
from curate.grid import Array, Box
from curate.mask import Mask, Patch
from curate.model import Consensus

SMALL_TABLE = 2**22
"""Raters times rows times labels. In a larger table, a row's options are background and the labels it was given."""
NOTHING_LEFT = "The raters' masks agree too little to leave anything."


@dataclass(frozen=True, eq=False)
class Part:
    """The disputed voxels of a slab, and the row of each."""

    voxels: Mask
    rows: Array


@dataclass(frozen=True, eq=False)
class Table:
    """Label 0 is background and the panel's structures follow. A coverage is who annotated what on a slice.

    The first rows are the unanimous ones: for each coverage, one for each label.
    """

    panel: Panel
    raters: list[str]
    boxes: list[Box]
    """Around each structure's masks."""
    annotated_slices: Array
    """(coverage, rater, label). A rater who annotated any structure has annotated background."""
    slice_coverage: Array
    said: Array
    """(rater, row)."""
    coverage: Array
    """Of each row."""
    marked: Array
    """Each row's number of voxels; 0 for unanimous background, which `counts` adds."""
    agreed: list[Mask]
    """Each structure's unanimous voxels."""
    parts: list[Part]

    @staticmethod
    def of(panel: Panel) -> Table:
        votes = list(panel.votes.values())
        raters = list(dict.fromkeys(vote.rater for own in votes for vote in own))
        masks = [{raters.index(vote.rater): vote.mask for vote in own} for own in votes]
        boxes = [panel.box(structure, (0, 0, 0)) for structure in panel.votes]
        annotated_slices, slice_coverage = _coverages(panel, raters)
        coverages, _, labels = annotated_slices.shape

        unanimous = (annotated_slices * np.arange(labels)).astype(np.min_scalar_type(labels - 1))
        said, coverage = list(unanimous), [np.repeat(np.arange(coverages), labels)]
        marked, agreed, parts = np.zeros((coverages, labels)), [], []
        for slab in slabs(Box.around(boxes), slice_coverage, len(raters)):
            here = slice_coverage[slab.start[0]]
            present = [
                {rater: mask for rater, mask in own.items() if annotated_slices[here, rater, label]}
                for label, own in enumerate(masks, 1)
            ]
            found = tally(present, boxes, slab, len(raters))
            agreed.append(found.agreed)
            marked[here, 1:] += [mask.count for mask in found.agreed]
            if found.disputed:
                examples, rows = distinct(list(found.said), [labels] * len(raters))
                said.append(found.said[:, examples])
                coverage.append(np.full(len(examples), here))
                parts.append(Part(found.disputed, rows))

        # Slabs have tuples in common; give each one row.
        tuples, within, first = np.concatenate(said, axis=1), np.concatenate(coverage), marked.size
        examples, rows = distinct([within[first:], *tuples[:, first:]], [coverages] + [labels] * len(raters))
        kept = np.concatenate([np.arange(first), first + examples])
        counts = np.concatenate([marked.reshape(-1), np.zeros(len(examples))])
        for part, own in zip(parts, np.split(first + rows, np.cumsum([len(own) for own in coverage[1:]]))):
            counts[own] += np.bincount(part.rows)
            part.rows[:] = own.take(part.rows)
        cores = [Mask.union(own) for own in zip(*agreed)]
        return Table(
            panel, raters, boxes, annotated_slices, slice_coverage, tuples[:, kept], within[kept], counts, cores, parts
        )

    @property
    def labels(self) -> int:
        return len(self.boxes) + 1

    @property
    def unanimous(self) -> int:
        """The number of unanimous rows."""
        return len(self.annotated_slices) * self.labels

    def counts(self, region: Box) -> Array:
        """Each row's number of voxels in a region around all masks. Slices that nobody annotated do not count."""
        coverages = len(self.annotated_slices)
        area = np.bincount(self.slice_coverage[region.slices[0]], minlength=coverages) * region.shape[1]
        background = area * region.shape[2] - np.bincount(self.coverage, self.marked, coverages)
        counts = self.marked.copy()
        counts[: self.unanimous : self.labels] = background * self.annotated_slices.any(axis=(1, 2))
        return counts

    @cached_property
    def options(self) -> Options:
        if self.said.size * self.labels <= SMALL_TABLE or self.labels == 2:
            return Options.every(self.said.shape[1], self.labels)
        return Options.given(self.said)

    def by_voxel(self) -> Table:
        """This table with a row for each disputed voxel, for methods that also look at where a voxel lies."""
        rows = np.concatenate([np.arange(self.unanimous), *(part.rows for part in self.parts)])
        bounds = self.unanimous + np.cumsum([0, *(len(part.rows) for part in self.parts)])
        parts = [Part(part.voxels, np.arange(*own)) for part, own in zip(self.parts, pairwise(bounds))]
        marked = np.concatenate([self.marked[: self.unanimous], np.ones(len(rows) - self.unanimous)])
        return replace(self, said=self.said[:, rows], coverage=self.coverage[rows], marked=marked, parts=parts)

    def shares(self, weights: Array | None = None) -> Array:
        """Each option's share of the votes, with weights by (rater, label).

        A structure's share is taken among those who annotated it; background has what the structures leave.
        """
        options = self.options
        weights = np.ones(self.annotated_slices.shape[1:]) if weights is None else weights
        votes = np.zeros(len(options.row))
        for said, weight in zip(self.said, weights):
            votes += (said[options.row] == options.label) * weight[options.label]
        voters = (self.annotated_slices * weights).sum(axis=1)[self.coverage[options.row], options.label]
        shares = np.divide(votes, voters, out=np.zeros_like(votes), where=(voters > 0) & (options.label > 0))
        shares[options.starts] = np.maximum(1 - options.totals(shares), 0)
        return options.normalised(shares)

    def decide(self, chances: Array, weights: Array | None = None, keep_ties: bool = False) -> dict[str, Consensus]:
        """Give each disputed voxel its likeliest option. Unanimous voxels keep their label. Weights are reported."""
        winners = self.options.best(chances, keep_ties).astype(self.said.dtype)
        labels = [winners.take(part.rows) for part in self.parts]
        fused = {}
        for label, (structure, votes) in enumerate(self.panel.votes.items(), 1):
            won = (part.voxels.chosen(own == label) for part, own in zip(self.parts, labels))
            counted = {
                vote.rater: 1.0 if weights is None else float(weights[self.raters.index(vote.rater), label])
                for vote in votes
            }
            mask = Mask.union([self.agreed[label - 1], *won])
            notes = () if mask else (NOTHING_LEFT,)
            fused[structure] = Consensus(mask, partial(self._probability, label, chances), counted, notes=notes)
        return fused

    def rows_on(self, box: Box) -> Array:
        """The row of each voxel of a box, which may reach beyond the grid's rows and columns."""
        rows = np.empty(box.shape, np.int32)
        rows[:] = (self.slice_coverage[box.slices[0]] * self.labels)[:, None, None]
        for label, mask in enumerate(self.agreed, 1):
            if (shared := mask.box & box).size:
                rows[shared.within(box)] += mask.dense(shared) * np.int32(label)
        for part in self.parts:
            if (shared := part.voxels.box & box).size:
                own = np.zeros(part.voxels.box.shape, np.int32)
                own[part.voxels.dense()] = part.rows
                np.maximum(rows[shared.within(box)], own[shared.within(part.voxels.box)], out=rows[shared.within(box)])
        return rows

    def _probability(self, label: int, chances: Array) -> Patch:
        by_row = self.options.totals(chances * (self.options.label == label)).astype(np.float32)
        box, voters = self.boxes[label - 1], self.annotated_slices[:, :, label].sum(axis=1)
        # Nothing speaks for a structure where nobody annotated it.
        by_row *= voters[self.coverage] > 0
        return Patch(box, by_row[self.rows_on(box)], float(by_row[voters.argmax() * self.labels]))


def _coverages(panel: Panel, raters: list[str]) -> tuple[Array, Array]:
    annotated_slices = np.zeros((panel.grid.shape[0], len(raters), len(panel.votes) + 1), bool)
    for label, own in enumerate(panel.votes.values(), 1):
        for vote in own:
            annotated_slices[:, raters.index(vote.rater), label] = vote.coverage(panel.grid)
    annotated_slices[:, :, 0] = annotated_slices.any(axis=2)
    numbers: dict[bytes, int] = {}
    slice_coverage = np.array([numbers.setdefault(own.tobytes(), len(numbers)) for own in annotated_slices])
    return annotated_slices[np.unique(slice_coverage, return_index=True)[1]], slice_coverage
