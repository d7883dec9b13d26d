"""Putting two masks side by side on the slices that both sides annotated, ready to be measured."""

from collections.abc import Iterable
from dataclasses import replace
from functools import partial

from curate.grid import Array, Grid
from curate.mask import Mask
from curate.metrics.pair import MaskPair
from curate.metrics.surface import Surface
from curate.model import Annotation


class Pairing:
    """Makes the pairs of one structure in one case. It keeps the raters' surfaces, since each is compared often."""

    def __init__(self, votes: Iterable[Annotation], grid: Grid) -> None:
        self.grid = grid
        self._surfaces: dict[tuple[Mask, bytes], Surface | None] = {}
        for vote in votes:
            slices = vote.coverage(grid)
            self._surfaces[_only(vote.mask, slices), slices.tobytes()] = None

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
            surface_of=partial(self._surface, slices.tobytes()),
        )

    def _surface(self, slices: bytes, mask: Mask, grid: Grid) -> Surface:
        surface = self._surfaces.get((mask, slices)) or Surface(mask, grid)
        if (mask, slices) in self._surfaces:
            self._surfaces[mask, slices] = surface
        return surface


def _only(mask: Mask, slices: Array) -> Mask:
    """Return the mask as it lies on a stack of only the slices that are true."""
    if slices.all():
        return mask
    first = int(slices[: mask.box.start[0]].sum())
    return Mask.of_packed(mask.packed(mask.box)[slices[mask.box.slices[0]]], (first, *mask.box.start[1:]))
