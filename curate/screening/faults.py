"""Explaining a mask that does not match the witnesses': a fault is plain only if undoing it restores the match."""

import math
import re
from collections.abc import Iterator, Mapping
from dataclasses import dataclass
from functools import cached_property
from typing import Any, NamedTuple

import numpy as np

from curate.grid import Array, Grid, Triple
from curate.mask import Mask
from curate.metrics import dice
from curate.model import Annotation
from curate.screening.moves import Flip, best_shift, flips, inside, inverse, moved
from curate.screening.peers import AgreeingPeers, Fit, PeerGroups

GROSS = 0.3
"""A gain in fit that is plain whatever the witnesses' own agreement."""
FEWEST_VOXELS = 10
"""A fault that accounts for fewer voxels may be chance."""
SIDED = re.compile(r"(?<![a-z])(left|right|lt|rt|l|r)(?![a-z])", re.IGNORECASE)


class Fault(NamedTuple):
    kind: str
    details: Mapping[str, Any]
    """What a finding needs to describe it."""
    restored: Fit
    """The fit once it is undone."""
    partner: str | None = None
    """The structure that it was exchanged with."""


@dataclass(frozen=True, eq=False)
class Suspect:
    vote: Annotation
    witnesses: AgreeingPeers
    juries: Mapping[str, PeerGroups]

    @cached_property
    def grid(self) -> Grid:
        return self.witnesses.vote_counts.grid

    @cached_property
    def annotated_slices(self) -> Array:
        return self.vote.coverage(self.grid)

    @cached_property
    def fit(self) -> Fit:
        return self.witnesses.fit(self.vote.mask, self.annotated_slices)

    @cached_property
    def target(self) -> Mask:
        """What the witnesses drew where the rater looked."""
        return self.witnesses.majority.lenient.on_slices(self.annotated_slices)

    @cached_property
    def margin(self) -> float:
        """The least gain that counts: more where the witnesses themselves differ."""
        return min(max(2 * (1 - self.witnesses.usual.dice), 0.1), 0.2) * self.caution

    @property
    def caution(self) -> float:
        """Two witnesses may agree by luck."""
        return 1 if len(self.witnesses.members) > 2 else 1.25

    def fault(self) -> Fault | None:
        swap, move = self.swap(), self._inversion() or self._misplacement()
        if swap and not (move and move.restored.dice > swap.restored.dice + 0.05):
            return swap
        return move

    def is_outlier(self) -> bool:
        own, usual, size, vote_counts = (
            self.fit.dice,
            self.witnesses.usual.dice,
            self.vote.mask.count,
            self.witnesses.vote_counts,
        )
        closest = np.nan_to_num(vote_counts.dice[vote_counts.votes.index(self.vote), self.witnesses.members]).max()
        if closest > usual - 0.1 or (own and max(size, self.target.count) < FEWEST_VOXELS):
            return False
        far = own <= usual - 0.25 * self.caution**2 and (1 - own >= 2 * (1 - usual) or own <= usual / 2)
        # Where raters differ widely, Dice has no room left to fall; size still tells.
        return far or size >= 4 * self.caution * self.target.count

    def swap(self) -> Fault | None:
        return max(self._swaps(), key=lambda fault: fault.restored, default=None)

    def _swaps(self) -> Iterator[Fault]:
        mask, rater = self.vote.mask, self.vote.rater
        for structure, jury in self.juries.items():
            if structure == self.vote.structure or not (mask.box & jury.vote_counts.box).size:
                continue
            theirs = jury.witnesses(rater)
            if (
                not theirs
                or (dice(mask, jury.vote_counts.votes[theirs.members[0]].mask) or 0) < self.fit.dice / 2 + 0.1
            ):
                continue
            # It must fit the other structure better than its own, and better than the rater's mask of that one does.
            there, rival, margin = theirs.fit(mask, self.annotated_slices), 0.0, GROSS
            if rater in jury.index and (other := jury.vote_counts.votes[jury.index[rater]]).mask:
                rival, margin = theirs.fit(other.mask, other.coverage(self.grid)).dice, self.margin / 2
            if there.dice >= max(self.fit.dice + margin, rival + margin, theirs.usual.dice / 2):
                yield Fault("swapped", {"partner": structure}, there, structure)

    def _inversion(self) -> Fault | None:
        mask, plane = self.vote.mask, math.prod(self.grid.shape[1:])
        if 2 * math.prod(mask.box.shape[1:]) < plane:
            return None
        background = inverse(mask, self.grid)
        restored = self.witnesses.fit(background, self.annotated_slices)
        # The inverse of any small mask covers the structure, so it must then match it closely.
        needed = self.witnesses.usual.dice * (1 / 3 if mask.count > background.count else 0.85)
        matches = restored.dice >= max(self.fit.dice + 0.15, needed) and restored.nesting >= 0.6
        # Nobody marks nearly the whole image for a small structure, whatever the rest of it shows.
        floods = 10 * max(background.count, self.target.count) < mask.count
        if not (matches or (floods and self.target)):
            return None
        return Fault("inverted", {}, restored)

    def _misplacement(self) -> Fault | None:
        if not self.target or 1 - self.fit.nesting < 0.08:
            return None
        offset, shifted = self._shifted(self.vote.mask)
        is_shifted = self._restores(shifted, 1 / 2) and (offset[0] or max(map(abs, offset)) > 1)
        if found := self._best_flip():
            flip, mask, flipped = found
            # A round mask that is mirrored also looks shifted; only its shape can tell the two apart.
            by_shape = flipped.nesting - shifted.nesting >= 0.03 and self._restores(flipped, 1 / 3, by_shape=True)
            if by_shape or self._restores(flipped, 1 / 3):
                realigned = max(self._shifted(mask)[1].nesting, flipped.nesting)
                if not is_shifted or flipped.nesting + 2 * realigned - 3 * shifted.nesting > -0.1:
                    return Fault("mirrored", _flip_details(flip, self.grid), flipped)
        if side := self._wrong_side():
            return side
        return Fault("shifted", _shift_details(offset, self.grid), shifted) if is_shifted else None

    def _restores(self, restored: Fit, of_usual: float, by_shape: bool = False) -> bool:
        margin, before, usual = self.margin / (1 + by_shape), self.fit, self.witnesses.usual.dice
        gain = restored.nesting - before.nesting
        # Where all raters differ, some move improves almost any mask; but a shape seldom fits by chance on many slices.
        stands_out = 1 - before.dice >= 1.5 * self.caution * (1 - usual)
        return (
            gain >= max(margin, (1 - before.nesting) / 3, FEWEST_VOXELS / self.vote.mask.count)
            and restored.dice >= max(before.dice + margin * 0.7, usual * of_usual)
            and (stands_out or gain >= GROSS or (by_shape and self.vote.mask.box.shape[0] > 1))
        )

    def _shifted(self, mask: Mask) -> tuple[Triple, Fit]:
        offset, image = best_shift(mask, self.target, self.grid.box), self.grid.box
        return offset, self.witnesses.fit(
            inside(moved(mask, offset), image), self.annotated_slices, image.shifted(offset)
        )

    def _best_flip(self) -> tuple[Flip, Mask, Fit] | None:
        mask = self.vote.mask
        near = (flip for flip in flips(self.grid) if (flip.box(mask.box, self.grid) & self.target.box).size)
        tried = ((flip, flip.mask(mask, self.grid)) for flip in near)
        fitted = ((flip, flipped, self.witnesses.fit(flipped, self.annotated_slices)) for flip, flipped in tried)
        return max(fitted, key=lambda found: found[2].dice - 0.02 * found[0].steps, default=None)

    def _wrong_side(self) -> Fault | None:
        """The partner of a paired organ lies roughly, not exactly, at its mirror image."""
        if self.fit.dice or not SIDED.search(self.vote.structure):
            return None
        across = _directions(self.grid).index("left to right") if "left to right" in _directions(self.grid) else 2
        flip = Flip((0, 1, 2), tuple(axis == across for axis in range(3)))
        restored = self.witnesses.fit(flip.mask(self.vote.mask, self.grid), self.annotated_slices)
        return Fault("swapped", {}, restored) if restored.dice >= 0.2 else None


def _directions(grid: Grid) -> list[str]:
    if grid.unit == "px" or grid.shape[0] == 1:
        return ["first slice to last", "top to bottom", "left to right"]
    return [("left to right", "front to back", "head to foot")[axis] for axis in np.abs(grid.steps).argmax(axis=1)]


def _flip_details(flip: Flip, grid: Grid) -> dict[str, Any]:
    if flip.axes != (0, 1, 2):
        return {}
    return {"directions": [way for way, back in zip(_directions(grid), flip.backwards) if back]}


def _shift_details(offset: Triple, grid: Grid) -> dict[str, Any]:
    return {"offset": list(offset), "distance": float(np.linalg.norm(offset @ grid.steps)), "unit": grid.unit}
