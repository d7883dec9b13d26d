"""Telling a slice that a rater skipped from a true gap between two objects."""

from collections.abc import Sequence
from itertools import pairwise
from typing import NamedTuple

import numpy as np

from curate.grid import Array, Grid
from curate.mask import Mask
from curate.model import Annotation


class _Gap(NamedTuple):
    """Empty slices between two that a rater drew."""

    slices: range
    footprint: Mask
    """What the rater drew on either side, laid on slice 0."""
    sparse: bool
    """Whether the same object goes on after it, and one of its ends is a slice that stands alone."""


def skipped_slices(votes: Sequence[Annotation], grid: Grid) -> Array:
    """(rater, slice): whether the rater left the slice empty inside an object that others drew right through.

    More of the others must have drawn there than left the slice empty, or one rater's stray object between two real
    ones would silence everybody else. A colleague who plainly draws only some slices is not counted against it.
    """
    skipped = np.zeros((len(votes), grid.shape[0]), bool)
    if len(votes) < 2 or grid.shape[0] < 3 or any(vote.pooled for vote in votes):
        return skipped
    gaps = [_gaps(vote.mask) for vote in votes]
    annotated = np.stack([vote.coverage(grid) for vote in votes])
    has_opinion = annotated & np.array([[bool(vote.mask)] for vote in votes])
    draws_sparsely = [sum(gap.sparse for gap in own) > 1 for own in gaps]
    for rater in np.flatnonzero(draws_sparsely).tolist():
        has_opinion[rater, [index for gap in gaps[rater] if gap.sparse for index in gap.slices]] = False

    for rater, own in enumerate(gaps):
        others = [other for other in range(len(votes)) if other != rater]
        for gap in own:
            drew = np.array([_continues(votes[other].mask, gap) for other in others])
            left_empty = has_opinion[np.ix_(others, gap.slices)] & ~drew
            confirmed = drew.sum(axis=0) > left_empty.sum(axis=0)
            # Of a true gap, the others may still fill the ends, or draw another object in the middle.
            if (draws_sparsely[rater] and gap.sparse) or (confirmed | ~left_empty.any(axis=0)).all():
                skipped[rater, gap.slices] = confirmed
    skipped &= annotated
    return skipped


def _gaps(mask: Mask) -> list[_Gap]:
    drawn = mask.drawn_slices().tolist()
    alone = set(drawn) - {index + step for index in drawn for step in (-1, 1)}
    gaps = []
    for before, after in pairwise(drawn):
        if after - before > 1:
            first, second = _slice(mask, before), _slice(mask, after)
            sparse = (before in alone or after in alone) and first.overlap(second) > 0
            gaps.append(_Gap(range(before + 1, after), first | second, sparse))
    return gaps


def _slice(mask: Mask, index: int) -> Mask:
    """One slice of the mask, laid on slice 0."""
    return mask.cropped(mask.box.spanning(index, index + 1)).shifted((-index, 0, 0))


def _continues(mask: Mask, gap: _Gap) -> Array:
    """For each slice of the gap, whether this mask has voxels under its footprint."""
    plane = gap.footprint.box
    column = plane.spanning(gap.slices.start, gap.slices.stop)
    found: Array = (mask.packed(column) & gap.footprint.packed(plane)).any(axis=(1, 2))
    return found
