"""One structure's votes in one case, counted on packed bits and only on the slices that the raters annotated."""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property

import numpy as np

from curate.grid import Array, Grid
from curate.mask import Mask, count_bits
from curate.metrics import bits
from curate.model import Annotation


@dataclass(frozen=True, eq=False)
class Majority:
    """A vote whose ties stay open: deciding them either way would make every rater look large or small."""

    strict: Mask
    """The voxels that more than half marked."""
    lenient: Mask
    """The voxels that at least half marked."""
    annotated_slices: Array
    """The slices on which anybody voted."""


class VoteCounts:
    """The sizes and overlaps of one structure's votes. Raters go by their index in `votes`."""

    def __init__(self, votes: Sequence[Annotation], grid: Grid) -> None:
        self.votes, self.grid = votes, grid
        self.box = bits.around(vote.mask for vote in votes)
        self.annotated_slices = np.array([vote.coverage(grid) for vote in votes]).reshape(len(votes), grid.shape[0])
        self.packed = [vote.mask.packed(self.box) for vote in votes]
        self.sizes = self.counts(self.packed)
        """Entry [i, j] counts the voxels of rater i on the slices that rater j annotated."""
        self.shared = np.diag(self.sizes.diagonal())
        for first in range(len(votes)):
            for second in range(first):
                both = count_bits(self.packed[first] & self.packed[second])
                self.shared[first, second] = self.shared[second, first] = both

    def counts(self, packed: Sequence[Array]) -> Array:
        """Entry [i, j] counts the bits of array i on the slices that rater j annotated."""
        annotated_slices = self.annotated_slices[:, self.box.slices[0]]
        if annotated_slices.all():
            return np.outer([count_bits(own) for own in packed], np.ones(len(annotated_slices)))
        counts: Array = np.array([bits.count_by_slice(own) for own in packed], float) @ annotated_slices.T
        return counts

    @cached_property
    def dice(self) -> Array:
        """The Dice of every pair, which is NaN where neither drew on the slices that both annotated."""
        with np.errstate(invalid="ignore"):
            dice: Array = 2 * self.shared / (self.sizes + self.sizes.T)
        return dice

    def at_least(self, voters: Sequence[int], most: int) -> Array:
        """Entry k holds, as packed bits, the voxels that at least k of the voters marked, for k up to `most`."""
        levels = np.zeros((most + 1, *self.packed[0].shape), np.uint8)
        levels[0] = 255
        for seen, voter in enumerate(voters):
            for level in range(min(seen + 1, most), 0, -1):
                levels[level] |= levels[level - 1] & self.packed[voter]
        return levels

    def majority(self, voters: Sequence[int]) -> Majority:
        turnout = self.annotated_slices[list(voters)].sum(axis=0)
        present = np.maximum(turnout[self.box.slices[0]], 1)
        levels, slices = self.at_least(voters, len(voters) // 2 + 1), np.arange(len(present))
        strict = lenient = Mask.of_packed(levels[present // 2 + 1, slices], self.box.start)
        if not (present % 2).all():
            lenient = Mask.of_packed(levels[(present + 1) // 2, slices], self.box.start)
        return Majority(strict, lenient, turnout > 0)
