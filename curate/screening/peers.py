"""Whether the other raters agree well enough to judge one rater's mask, and what they say."""

from collections.abc import Container, Sequence
from dataclasses import dataclass
from functools import cached_property
from itertools import combinations
from statistics import median
from typing import NamedTuple

import numpy as np

from curate.grid import Array, Box
from curate.mask import Mask
from curate.screening.copies import Copies
from curate.screening.moves import inside
from curate.votes.counts import Majority, VoteCounts

AGREE = 0.4
"""The Dice from which two raters mean the same thing."""


class Fit(NamedTuple):
    dice: float
    nesting: float
    """The share of the smaller mask that lies in the larger. Drawing large or small does not lower it; a wrong place
    does."""

    @staticmethod
    def of(size: float, other_size: float, shared: float) -> Fit:
        return Fit(2 * shared / max(size + other_size, 1), shared / max(min(size, other_size), 1))


@dataclass(frozen=True, eq=False)
class AgreeingPeers:
    """Other raters who agree with one another."""

    vote_counts: VoteCounts
    members: list[int]
    usual: Fit
    """How well they fit one another."""

    @cached_property
    def majority(self) -> Majority:
        return self.vote_counts.majority(self.members)

    def fit(self, mask: Mask, annotated_slices: Array, visible: Box | None = None) -> Fit:
        """How well a mask matches theirs, on the slices that both sides looked at and inside `visible`."""
        ours, theirs = mask.on_slices(self.majority.annotated_slices), self.majority.lenient.on_slices(annotated_slices)
        theirs = inside(theirs, visible or theirs.box)
        return Fit.of(ours.count, theirs.count, ours.overlap(theirs))


class PeerGroups:
    """The raters of one structure who drew something, with each set of copies counted once."""

    def __init__(self, vote_counts: VoteCounts, copies: Sequence[Copies], excused: Container[str | None] = ()) -> None:
        self.vote_counts, self.excused = vote_counts, excused
        self.index = {vote.rater: index for index, vote in enumerate(vote_counts.votes)}
        self.mates = {member: own.members for own in copies for member in own.members}
        # Three or more identical masks are still two witnesses, or one odd mask would be their equal.
        spare = {member for own in copies for member in own.members[1 + (len(own.members) > 2) :]}
        spare |= {index for rater, index in self.index.items() if rater in excused}
        self.drawn = [index for index, vote in enumerate(vote_counts.votes) if vote.mask and index not in spare]
        self.fits = [
            list(map(Fit.of, *row))
            for row in np.stack([vote_counts.sizes, vote_counts.sizes.T, vote_counts.shared], 1).tolist()
        ]
        self._witnesses: dict[int | None, AgreeingPeers | None] = {}

    def witnesses(self, rater: str) -> AgreeingPeers | None:
        """At least two others who agree, and who outnumber the rater and those on the rater's side."""
        index = self.index.get(rater)
        if index not in self._witnesses:
            self._witnesses[index] = self._find(index)
        return self._witnesses[index]

    def typical(self, index: int, witnesses: AgreeingPeers) -> Fit | None:
        """The rater's median fit with single witnesses, which costs nothing; None if they share no slice."""
        fits = [self.fits[index][other] for other in witnesses.members if self.comparable(index, other)]
        return _median(fits) if fits else None

    def comparable(self, first: int, second: int) -> bool:
        return bool(self.vote_counts.sizes[first, second] or self.vote_counts.sizes[second, first])

    def _find(self, index: int | None) -> AgreeingPeers | None:
        own = [] if index is None else self.mates.get(index, [index])
        others = [other for other in self.drawn if other not in own]
        if len(others) < 2:
            return None
        central = self.fits[max(others, key=lambda one: sum(self.fits[one][other].dice for other in others))]
        allies = [o for o in others if own and self.fits[own[0]][o].dice > max(central[o].dice + 0.1, AGREE)]
        members = [other for other in others if central[other].dice >= AGREE and other not in allies]
        if len(members) <= 1 + len(allies):
            return None
        usual = _median([self.fits[a][b] for a, b in combinations(members, 2) if self.comparable(a, b)])
        return AgreeingPeers(self.vote_counts, members, usual)


def _median(fits: Sequence[Fit]) -> Fit:
    return Fit(*map(median, zip(*fits)))
