"""Probability maps that reflect all three questions, and not the outline alone."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field

import numpy as np

from curate.fusion.objects.decisions import Decision
from curate.fusion.relations import Relations
from curate.grid import Box, Grid
from curate.mask import Patch
from curate.votes.matching import Votes

_UNDER_HALF = np.float32(0.49)


@dataclass(frozen=True, eq=False)
class Probabilities:
    """Each structure's map: the outline's, but the share of the votes where presence or class was disputed."""

    outlines: Mapping[str, Callable[[], Patch]]
    votes: Votes
    decisions: Sequence[Decision]
    relations: Relations
    grid: Grid
    _unscaled: dict[str, Patch] = field(default_factory=dict)

    def of(self, structure: str) -> Patch:
        """The map, lowered where those of structures that exclude one another would add up to more than 1."""
        own = self._with_disputed_objects(structure)
        total = np.zeros_like(own.values)
        near = [name for name, votes in self.votes.items() if any((vote.mask.box & own.box).size for vote in votes)]
        for layer in self.relations.layers(name for name in near if self.relations.exclude(structure, name)):
            total = np.maximum(total, sum(self._with_disputed_objects(name).dense(own.box) for name in layer))
        return Patch(own.box, own.values / np.maximum(total + own.values, 1), own.outside)

    def _with_disputed_objects(self, structure: str) -> Patch:
        if structure not in self._unscaled:
            self._unscaled[structure] = self._overlaid(structure, self.outlines[structure]())
        return self._unscaled[structure]

    def _overlaid(self, structure: str, outline: Patch) -> Patch:
        votes = self.votes[structure]
        box = Box.around([outline.box, *(vote.mask.box for vote in votes)])
        values = outline.dense(box)
        for decision in self.decisions:
            matched, classes = decision.matched, set(decision.matched.classes.values())
            involved = structure in classes or self.relations.exclude(structure, decision.structure)
            place = matched.extent.box & box
            if involved and place.size and (matched.misses or len(classes) > 1):
                marked, counted = np.zeros((2, *place.shape), np.float32)
                for vote in votes:
                    counts = vote.coverage(self.grid)[place.slices[0], None, None] & ~vote.abstains.dense(place)
                    marked += vote.mask.dense(place) & counts
                    counted += counts
                share = marked / np.maximum(counted, 1)
                if decision.keep is False and structure in classes:
                    share = np.minimum(share, _UNDER_HALF)
                np.copyto(values[place.within(box)], share, where=matched.extent.dense(place))
        return Patch(box, values, outline.outside)
