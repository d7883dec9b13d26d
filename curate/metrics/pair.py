"""A mask beside its reference: what every measure is computed from."""

from collections.abc import Callable
from dataclasses import astuple, dataclass
from functools import cached_property
from statistics import fmean

from curate.grid import Grid
from curate.mask import Mask
from curate.metrics.overlap import Overlap
from curate.metrics.surface import TOLERANCE, Distances, Surface


@dataclass(frozen=True, eq=False)
class MaskPair:
    """Two masks on one grid. What several measures need is computed once, when the first asks for it.

    The reference may be a vote with ties. Deciding those either way would make every mask look large or small, so a
    tied voxel counts half: a measure is taken against the reference without its ties and with them, and averaged.
    """

    mask: Mask
    reference: Mask
    grid: Grid
    with_ties: Mask | None = None
    """The reference and its tied voxels, if it is a vote."""
    tolerance: float = TOLERANCE
    """How far apart, in the grid's unit, outlines may lie and still agree."""
    surface_of: Callable[[Mask, Grid], Surface] = Surface
    """A caller who compares one mask many times passes a function that keeps its surface."""

    @cached_property
    def references(self) -> tuple[Mask, ...]:
        """The reference and, if it has ties, the reference with them."""
        if self.with_ties is None or self.with_ties == self.reference:
            return (self.reference,)
        return self.reference, self.with_ties

    @cached_property
    def overlap(self) -> Overlap:
        in_reference = fmean(reference.count for reference in self.references)
        return Overlap(self.mask.count, in_reference, fmean(map(self.mask.overlap, self.references)))

    @cached_property
    def distances(self) -> Distances | None:
        """The distances between the surfaces, or None if either side is empty."""
        references = [reference for reference in self.references if reference]
        if not self.mask or not references:
            return None
        surface = self.surface_of(self.mask, self.grid)
        each = [surface.distances(self.surface_of(reference, self.grid), self.tolerance) for reference in references]
        return Distances(*map(fmean, zip(*map(astuple, each))))

    def averaged(self, measure: Callable[[Mask, Mask, Grid], float | None]) -> float | None:
        """Return the mean of a measure over the `references` for which it is defined, or None if there is none."""
        values = [measure(self.mask, reference, self.grid) for reference in self.references]
        defined = [value for value in values if value is not None]
        return fmean(defined) if defined else None
