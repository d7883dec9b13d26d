"""Which annotations count as votes, and on which slices. These rules hold for every method."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from itertools import pairwise

import numpy as np

from curate.grid import Array, Box, Grid
from curate.mask import Mask
from curate.model import Annotation


@dataclass(frozen=True)
class Rules:
    keep_gaps: bool = False
    """Whether a slice that a rater skipped says "not here". By default it is no vote."""
    ignore_empty: bool = False
    """Whether a wholly empty mask is no vote. By default it says "absent"."""

    def votes(self, annotations: Sequence[Annotation], grid: Grid) -> list[Annotation]:
        """One structure's votes: one a rater, ordered by content so that names and file order cannot matter."""
        votes = [
            vote
            for vote in first_reads(annotations)
            if vote.coverage(grid).any() and (vote.mask or vote.pooled or not self.ignore_empty)
        ]
        if not self.keep_gaps:
            votes = [
                replace(vote, annotated_slices=vote.coverage(grid) & ~skipped) if skipped.any() else vote
                for vote, skipped in zip(votes, skipped_slices(votes, grid))
            ]
        return sorted(votes, key=lambda vote: (vote.mask.count, vote.mask.box.start, vote.mask.bits, vote.rater))


def first_reads(annotations: Sequence[Annotation]) -> list[Annotation]:
    """Each rater's first read of one structure; repeats serve the audit."""
    latest_first = sorted(annotations, key=lambda annotation: (len(annotation.read), annotation.read), reverse=True)
    return list({annotation.rater: annotation for annotation in latest_first}.values())


def skipped_slices(votes: Sequence[Annotation], grid: Grid) -> Array:
    """(rater, slice): left empty between slices that the rater drew, while the others drew it.

    More of the others must have drawn the slice than left it empty, or one rater's stray object between two real
    ones would silence everybody else. A colleague whose own gap there looks like a skip is not counted against it.
    """
    drew, gap, suspect = np.zeros((3, len(votes), grid.shape[0]), bool)
    if len(votes) < 2 or grid.shape[0] < 3 or any(vote.pooled for vote in votes):
        return gap
    for index, vote in enumerate(votes):
        drawn = vote.mask.drawn_slices()
        drew[index, drawn] = True
        lone = {*drawn} - {*(drawn - 1), *(drawn + 1)}
        for before, after in pairwise(drawn):
            if after - before > 1:
                between = np.s_[index, before + 1 : after]
                gap[between] = True
                brief_or_sparse = after - before == 2 or before in lone or after in lone
                suspect[between] = brief_or_sparse and _resumes(vote.mask, before, after)
    annotated_slices = np.stack([vote.coverage(grid) for vote in votes])
    denies = annotated_slices & ~drew & ~suspect & drew.any(axis=1, keepdims=True)
    skipped: Array = gap & annotated_slices & (drew.sum(axis=0) > denies.sum(axis=0) - denies)
    return skipped


def presence(votes: Sequence[Annotation], grid: Grid) -> tuple[list[Annotation], list[Annotation]]:
    """Those who drew the structure, and those who looked where it was drawn and found nothing."""
    drawn = [vote for vote in votes if vote.mask]
    where = Box.around(vote.mask.box for vote in drawn).slices[0]
    return drawn, [vote for vote in votes if not vote.mask and vote.coverage(grid)[where].any()]


def _resumes(mask: Mask, before: int, after: int) -> bool:
    start, stop = mask.box.start[1:], mask.box.stop[1:]
    first, second = (mask.dense(Box((index, *start), (index + 1, *stop))) for index in (before, after))
    return bool((first & second).any())
