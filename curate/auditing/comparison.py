"""Measuring one mask against another rater's or against a vote, on the slices that both sides looked at."""

from collections.abc import Sequence
from dataclasses import asdict, replace
from statistics import fmean

from curate.grid import Array, Grid
from curate.mask import Mask
from curate.metrics import Distances, Overlap, Surface, untouched
from curate.model import Annotation
from curate.votes.counts import Majority

OVERLAPS = ("dice", "jaccard", "sensitivity", "precision", "volume_bias")


class Comparer:
    """Keeps the surface of each of one structure's votes, which is compared many times."""

    def __init__(self, votes: Sequence[Annotation], grid: Grid) -> None:
        self.grid = grid
        self._kept: dict[tuple[Mask, bytes], Surface | None] = dict.fromkeys(
            (vote.mask, vote.coverage(grid).tobytes()) for vote in votes
        )

    def against(self, vote: Annotation, majority: Majority) -> dict[str, float | None]:
        """A tied voxel counts half: distances are the mean of those to the vote's inner and outer outline."""
        annotated_slices = vote.coverage(self.grid) & majority.annotated_slices
        references = list(dict.fromkeys([majority.strict, majority.lenient]))
        mask, inner, outer = (_stacked(one, annotated_slices) for one in (vote.mask, majority.strict, majority.lenient))
        sides = [inner] if len(references) == 1 else [inner, outer]
        counts = Overlap(mask.count, fmean(side.count for side in sides), fmean(map(mask.overlap, sides)))
        measures = {name: getattr(counts, name) for name in OVERLAPS}
        measures["missed_objects"], measures["extra_objects"] = untouched(inner, mask), untouched(mask, outer)
        distances = [asdict(own) for side in references if (own := self.distances(vote.mask, side, annotated_slices))]
        return measures | {name: fmean(own[name] for own in distances) for name in (distances or [{}])[0]}

    def distances(self, mask: Mask, reference: Mask, annotated_slices: Array) -> Distances | None:
        ours, theirs = self._surface(mask, annotated_slices), self._surface(reference, annotated_slices)
        return ours.distances(theirs) if ours and theirs else None

    def _surface(self, mask: Mask, annotated_slices: Array) -> Surface | None:
        key = mask, annotated_slices.tobytes()
        if (surface := self._kept.get(key)) or not (stacked := _stacked(mask, annotated_slices)):
            return surface
        grid = self.grid
        if not annotated_slices.all():
            grid = replace(
                grid, shape=(int(annotated_slices.sum()), *grid.shape[1:]), positions=grid.positions[annotated_slices]
            )
        surface = Surface(stacked, grid)
        if key in self._kept:
            self._kept[key] = surface
        return surface


def _stacked(mask: Mask, annotated_slices: Array) -> Mask:
    """The mask on a stack of only the slices looked at, so that a gap cuts no object and adds no surface."""
    if annotated_slices.all():
        return mask
    first = int(annotated_slices[: mask.box.start[0]].sum())
    return Mask.of_packed(mask.packed(mask.box)[annotated_slices[mask.box.slices[0]]], (first, *mask.box.start[1:]))
