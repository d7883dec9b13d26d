"""Whether the other raters agree well enough to judge one rater's mask, and what they drew."""

from collections.abc import Container, Sequence
from dataclasses import dataclass
from functools import cached_property
from itertools import combinations
from statistics import median
from typing import NamedTuple

import numpy as np

from curate.grid import Array, Box
from curate.mask import Mask
from curate.metrics.overlap import Overlap
from curate.model import Annotation
from curate.screening.copies import Copies
from curate.screening.thresholds import AGREE, ALLY_LEAD
from curate.votes.counts import Majority, VoteCounts


class Fit(NamedTuple):
    dice: float
    nesting: float
    """The share of the smaller mask that lies in the larger. A wrong place lowers it, and a wrong size does not."""

    @staticmethod
    def of(size: float, other_size: float, shared: float) -> Fit:
        return Fit(Overlap(size, other_size, shared).dice or 0.0, shared / max(min(size, other_size), 1))

    @staticmethod
    def between(mask: Mask, other: Mask) -> Fit:
        return Fit.of(mask.count, other.count, mask.overlap(other))


@dataclass(frozen=True, eq=False)
class AgreeingPeers:
    """Other raters who agree with one another."""

    counts: VoteCounts
    members: list[int]
    usual: Fit
    """How well they fit one another."""

    @cached_property
    def majority(self) -> Majority:
        return self.counts.majority(self.members)

    def fit(self, mask: Mask, annotated_slices: Array, visible: Box | None = None) -> Fit:
        """How well a mask matches theirs, on the slices that both sides annotated and inside `visible`."""
        theirs = self.majority.lenient.on_slices(annotated_slices)
        return Fit.between(mask.on_slices(self.majority.annotated_slices), theirs.cropped(visible or theirs.box))


class PeerAgreement:
    """How the raters of one structure agree. Raters go by their index, and each set of copies counts once."""

    def __init__(self, counts: VoteCounts, copies: Sequence[Copies], excused: Container[str | None] = ()) -> None:
        self.counts, self.copies, self.excused = counts, copies, excused
        self.index = {vote.rater: index for index, vote in enumerate(counts.votes)}
        self._copies_of = {member: own.members for own in copies for member in own.members}
        passed_over = {index for rater, index in self.index.items() if rater in excused}
        for own in copies:
            # Three or more identical masks still count as two, or one odd mask would be their equal.
            passed_over.update(own.members[2:] if len(own.members) > 2 else own.members[1:])
        self.drawn = [index for index, vote in enumerate(counts.votes) if vote.mask and index not in passed_over]
        rows = np.stack([counts.sizes, counts.sizes.T, counts.shared], axis=1).tolist()
        self.fits = [list(map(Fit.of, *row)) for row in rows]
        self._peers: dict[int | None, AgreeingPeers | None] = {}

    def vote_of(self, rater: str) -> Annotation | None:
        return self.counts.votes[self.index[rater]] if rater in self.index else None

    def peers_of(self, rater: str) -> AgreeingPeers | None:
        """At least two others who agree, and who outnumber the rater and those on the rater's side."""
        index = self.index.get(rater)
        if index not in self._peers:
            self._peers[index] = self._find_peers(index)
        return self._peers[index]

    def others_of(self, rater: str) -> Majority | None:
        """What the rater's agreeing peers drew or, failing those, all the others who drew anything."""
        if peers := self.peers_of(rater):
            return peers.majority
        others = [other for other in self.drawn if other not in self._copies_of.get(self.index[rater], ())]
        others = [other for other in others if other != self.index[rater]]
        return self.counts.majority(others) if others else None

    def typical_fit(self, index: int, peers: AgreeingPeers) -> Fit | None:
        """The rater's median fit with single peers, which is already counted; None if they share no slice."""
        fits = [self.fits[index][other] for other in peers.members if self.comparable(index, other)]
        return _median(fits) if fits else None

    def comparable(self, first: int, second: int) -> bool:
        """Whether either drew on a slice that the other annotated."""
        return bool(self.counts.sizes[first, second] or self.counts.sizes[second, first])

    def _find_peers(self, index: int | None) -> AgreeingPeers | None:
        own = [] if index is None else self._copies_of.get(index, [index])
        others = [other for other in self.drawn if other not in own]
        if len(others) < 2:
            return None
        central = self.fits[max(others, key=lambda one: sum(self.fits[one][other].dice for other in others))]
        allies = [
            other
            for other in others
            if own and self.fits[own[0]][other].dice > max(central[other].dice + ALLY_LEAD, AGREE)
        ]
        members = [other for other in others if central[other].dice >= AGREE and other not in allies]
        if len(members) <= 1 + len(allies):
            return None
        usual = _median([self.fits[a][b] for a, b in combinations(members, 2) if self.comparable(a, b)])
        return AgreeingPeers(self.counts, members, usual)


def _median(fits: Sequence[Fit]) -> Fit:
    return Fit(*map(median, zip(*fits)))
