"""Explaining one mask that does not match its peers': a slip is named only if undoing it restores the match."""

import math
import re
from collections.abc import Callable, Iterator, Mapping
from dataclasses import dataclass
from functools import cached_property, partial
from typing import Any, NamedTuple

import numpy as np

from curate.grid import Array, Grid, Triple
from curate.mask import Mask
from curate.model import Annotation
from curate.screening import thresholds as limit
from curate.screening.moves import Flip, best_shift, flips, inverse, shifted_within
from curate.screening.peers import AgreeingPeers, Fit, PeerAgreement

_SIDED = re.compile(r"(?<![a-z])(left|right|lt|rt|l|r)(?![a-z])", re.IGNORECASE)


class Slip(NamedTuple):
    kind: str
    details: Mapping[str, Any]
    """What a finding needs to describe it."""
    restored: Fit
    """The fit once it is undone."""
    undo: Callable[[Mask], Mask] | None = None
    """For a shift or a flip, the move that puts any mask back."""


def suspects(agreements: Mapping[str, PeerAgreement]) -> Iterator[Suspect]:
    """The masks that stand out, by the overlaps already counted. Usually there are none, and nothing more is done."""
    for agreement in agreements.values():
        for index, vote in enumerate(agreement.counts.votes):
            peers = agreement.peers_of(vote.rater) if vote.mask and vote.rater not in agreement.excused else None
            own = peers and agreement.typical_fit(index, peers)
            if peers and own:
                low_dice = own.dice <= peers.usual.dice - limit.SUSPECT_DICE
                if low_dice or own.nesting <= peers.usual.nesting - limit.SUSPECT_NESTING:
                    yield Suspect(vote, peers, agreements)


@dataclass(frozen=True, eq=False)
class Suspect:
    """A mask that fits its peers less well than they fit one another."""

    vote: Annotation
    peers: AgreeingPeers
    agreements: Mapping[str, PeerAgreement]
    """Those of all the case's structures."""

    @cached_property
    def grid(self) -> Grid:
        return self.peers.counts.grid

    @cached_property
    def annotated_slices(self) -> Array:
        return self.vote.coverage(self.grid)

    @cached_property
    def fit(self) -> Fit:
        return self.peers.fit(self.vote.mask, self.annotated_slices)

    @cached_property
    def target(self) -> Mask:
        """What the peers drew on the slices that the rater annotated."""
        return self.peers.majority.lenient.on_slices(self.annotated_slices)

    @cached_property
    def margin(self) -> float:
        """The least gain that counts, which is greater where the peers themselves differ."""
        return min(max(2 * (1 - self.peers.usual.dice), limit.LEAST_GAIN), limit.MOST_GAIN) * self.caution

    @property
    def caution(self) -> float:
        return 1 if len(self.peers.members) > 2 else limit.TWO_PEERS_CAUTION

    def slip(self) -> Slip | None:
        """The slip that explains this mask best, if any does."""
        swap = max(self._swaps(), key=lambda slip: slip.restored, default=None)
        move = self._inversion() or self._misplacement()
        if swap and not (move and move.restored.dice > swap.restored.dice + limit.SWAP_LEAD):
            return swap
        return move

    def is_outlier(self) -> bool:
        own, usual, size, counts = self.fit.dice, self.peers.usual.dice, self.vote.mask.count, self.peers.counts
        closest = np.nan_to_num(counts.dice[counts.votes.index(self.vote), self.peers.members]).max()
        too_small_to_tell = own and max(size, self.target.count) < limit.FEWEST_VOXELS
        if closest > usual - limit.OUTLIER_CLOSEST or too_small_to_tell:
            return False
        twice_as_far = 1 - own >= 2 * (1 - usual) or own <= usual / 2
        far = twice_as_far and own <= usual - limit.OUTLIER_GAP * self.caution**2
        return far or size >= limit.OUTLIER_SIZE * self.caution * self.target.count

    def _swaps(self) -> Iterator[Slip]:
        mask, rater = self.vote.mask, self.vote.rater
        for structure, agreement in self.agreements.items():
            if structure == self.vote.structure or not (mask.box & agreement.counts.box).size:
                continue
            theirs = agreement.peers_of(rater)
            if not theirs:
                continue
            # It must fit the other structure better than its own, and better than the rater's mask of that one does.
            there, rival, margin = theirs.fit(mask, self.annotated_slices), 0.0, limit.GROSS
            other = agreement.vote_of(rater)
            if other and other.mask:
                rival, margin = theirs.fit(other.mask, other.coverage(self.grid)).dice, self.margin / 2
            if there.dice >= max(self.fit.dice + margin, rival + margin, theirs.usual.dice / 2):
                yield Slip("swapped", {"partner": structure}, there)

    def _inversion(self) -> Slip | None:
        mask = self.vote.mask
        if 2 * math.prod(mask.box.shape[1:]) < math.prod(self.grid.shape[1:]):
            return None
        background = inverse(mask, self.grid)
        restored = self.peers.fit(background, self.annotated_slices)
        share = limit.INVERSE_OF_LARGE if mask.count > background.count else limit.INVERSE_OF_SMALL
        needed = max(self.fit.dice + limit.INVERSE_GAIN, self.peers.usual.dice * share)
        matches = restored.dice >= needed and restored.nesting >= limit.INVERSE_NESTING
        floods = self.target and limit.FLOOD * max(background.count, self.target.count) < mask.count
        return Slip("inverted", {}, restored) if matches or floods else None

    def _misplacement(self) -> Slip | None:
        if not self.target or self.fit.nesting > limit.IN_PLACE:
            return None
        offset, shifted = self._best_shift(self.vote.mask)
        more_than_a_voxel = offset[0] or max(map(abs, offset)) > 1
        shift = None
        if more_than_a_voxel and self._restores(shifted, limit.RESTORED_BY_SHIFT):
            details = {"offset": list(offset), "distance": float(np.linalg.norm(offset @ self.grid.steps))}
            undo = partial(shifted_within, offset=offset, image=self.grid.box)
            shift = Slip("shifted", details | {"unit": self.grid.unit}, shifted, undo)
        return self._mirroring(shifted, shift is not None) or self._wrong_side() or shift

    def _mirroring(self, shifted: Fit, shift_explains: bool) -> Slip | None:
        """A round mask that is mirrored also looks shifted, and only its shape can tell the two apart."""
        near = [flip for flip in flips(self.grid) if (flip.box(self.vote.mask.box, self.grid) & self.target.box).size]
        fits = {flip: self.peers.fit(flip.mask(self.vote.mask, self.grid), self.annotated_slices) for flip in near}
        if not fits:
            return None
        flip = max(fits, key=lambda flip: fits[flip].dice - limit.FLIP_COST * flip.steps)
        flipped, undo = fits[flip], partial(flip.mask, grid=self.grid)
        by_shape = flipped.nesting - shifted.nesting >= limit.SHAPE_LEAD
        if not self._restores(flipped, limit.RESTORED_BY_FLIP, by_shape):
            return None
        if shift_explains:
            # The best shift had the freedom to move, so the flip mostly gets that freedom too.
            realigned = max(self._best_shift(undo(self.vote.mask))[1].nesting, flipped.nesting)
            if shifted.nesting - (flipped.nesting + 2 * realigned) / 3 >= limit.SHIFT_LEAD:
                return None
        directions = [way for way, backwards in zip(_directions(self.grid), flip.backwards) if backwards]
        return Slip("mirrored", {"directions": directions} if flip.axes == (0, 1, 2) else {}, flipped, undo)

    def _restores(self, restored: Fit, share_of_usual: float, by_shape: bool = False) -> bool:
        """Whether the fit after a move shows a slip. The evidence of a matching shape halves the margin."""
        before, usual = self.fit, self.peers.usual.dice
        margin = self.margin / 2 if by_shape else self.margin
        gain = restored.nesting - before.nesting
        gains_enough = gain >= max(margin, (1 - before.nesting) / 3, limit.FEWEST_VOXELS / self.vote.mask.count)
        fits_then = restored.dice >= max(before.dice + margin * limit.DICE_SHARE_OF_GAIN, usual * share_of_usual)
        stands_out = 1 - before.dice >= limit.STANDS_OUT * self.caution * (1 - usual)
        # A shape seldom fits by chance on several slices.
        beyond_chance = stands_out or gain >= limit.GROSS or (by_shape and self.vote.mask.box.shape[0] > 1)
        return gains_enough and fits_then and beyond_chance

    def _best_shift(self, mask: Mask) -> tuple[Triple, Fit]:
        image = self.grid.box
        offset = best_shift(mask, self.target, image)
        return offset, self.peers.fit(shifted_within(mask, offset, image), self.annotated_slices, image.shifted(offset))

    def _wrong_side(self) -> Slip | None:
        if self.fit.dice or not _SIDED.search(self.vote.structure):
            return None
        directions = _directions(self.grid)
        across = directions.index("left to right") if "left to right" in directions else 2
        flip = Flip((0, 1, 2), tuple(axis == across for axis in range(3)))
        restored = self.peers.fit(flip.mask(self.vote.mask, self.grid), self.annotated_slices)
        return Slip("swapped", {}, restored) if restored.dice >= limit.OTHER_SIDE_DICE else None


def _directions(grid: Grid) -> list[str]:
    """The name of each of the grid's axes, in the patient where the grid has a place there."""
    if grid.unit == "px" or grid.shape[0] == 1:
        return ["first slice to last", "top to bottom", "left to right"]
    return [("left to right", "front to back", "head to foot")[axis] for axis in np.abs(grid.steps).argmax(axis=1)]
