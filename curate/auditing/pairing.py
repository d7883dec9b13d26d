"""Putting two masks side by side on the slices that both sides annotated, ready to be measured."""

from collections.abc import Iterable
from dataclasses import replace
from functools import partial

from curate.grid import Array, Grid
from curate.mask import Mask
from curate.metrics.pair import MaskPair, PreparedMask
from curate.model import Annotation

RECENT = 4
"""How many other masks stay prepared: enough for a vote with and without its ties, while several are scored on it."""


class Pairing:
    """Makes the pairs of one structure in one case. The given annotations are compared often, and so stay prepared."""

    def __init__(self, annotations: Iterable[Annotation], grid: Grid, tolerance: float) -> None:
        self.grid, self.tolerance = grid, tolerance
        self._lasting = {(_only(one.mask, one.coverage(grid)), one.coverage(grid).tobytes()) for one in annotations}
        self._prepared: dict[tuple[Mask, bytes], PreparedMask] = {}

    def pair(self, mask: Mask, reference: Mask, slices: Array, with_ties: Mask | None = None) -> MaskPair:
        """Return the pair on a stack of only these slices, so that a gap cuts no object and adds no surface."""
        grid = self.grid
        if not slices.all():
            grid = replace(grid, shape=(int(slices.sum()), *grid.shape[1:]), positions=grid.positions[slices])
        return MaskPair(
            _only(mask, slices),
            _only(reference, slices),
            grid,
            with_ties=None if with_ties is None else _only(with_ties, slices),
            tolerance=self.tolerance,
            prepare=partial(self._prepare, slices.tobytes()),
        )

    def _prepare(self, slices: bytes, mask: Mask, grid: Grid) -> PreparedMask:
        if (mask, slices) not in self._prepared:
            passing = [key for key in self._prepared if key not in self._lasting]
            if len(passing) >= RECENT:
                del self._prepared[passing[0]]
            self._prepared[mask, slices] = PreparedMask(mask, grid)
        return self._prepared[mask, slices]


def _only(mask: Mask, slices: Array) -> Mask:
    """Return the mask as it lies on a stack of only the slices that are true."""
    if slices.all():
        return mask
    first = int(slices[: mask.box.start[0]].sum())
    return Mask.of_packed(mask.packed(mask.box)[slices[mask.box.slices[0]]], (first, *mask.box.start[1:]))
