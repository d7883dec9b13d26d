"""A mask beside its reference: what every measure is computed from."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from statistics import fmean
from typing import TYPE_CHECKING

import numpy as np

from curate.grid import Array, Grid
from curate.mask import Mask
from curate.metrics.detection import MIN_IOU, Detections, ObjectMatching
from curate.metrics.distances import TOLERANCE, Distances
from curate.metrics.objects import Instances, Runs, runs_of
from curate.metrics.overlap import Overlap, voxel_sizes

if TYPE_CHECKING:
    from curate.metrics.surface import Surface


class PreparedMask:
    """A mask with all that measures derive from it alone. Each part is computed when it is first needed."""

    def __init__(self, mask: Mask, grid: Grid) -> None:
        self.mask, self.grid = mask, grid
        self._distances: dict[tuple[Mask, float], Distances] = {}

    @cached_property
    def surface(self) -> Surface:
        from curate.metrics.surface import Surface

        return Surface(self.mask, self.grid)

    @cached_property
    def objects(self) -> Runs:
        return runs_of(self.mask)

    @cached_property
    def centroid(self) -> Array:
        """The centre of the mask's volume, in the world."""
        runs = self.objects
        lengths = runs.stops - runs.starts
        middles = runs.first_voxels.astype(float)
        slices = middles[:, 0].astype(int)
        weights = lengths * voxel_sizes(self.grid)[slices]
        middles[:, 2] += (lengths - 1) / 2
        of_slices = np.bincount(slices, weights, self.grid.shape[0]) @ self.grid.positions
        centroid: Array = (of_slices + weights @ middles[:, 1:] @ self.grid.steps[1:]) / weights.sum()
        return centroid

    def distances(self, reference: PreparedMask, tolerance: float) -> Distances:
        """Return the distances to a reference. Two surfaces are compared once, whichever of them is the reference."""
        reverse = reference._distances.get((self.mask, tolerance))
        if reverse:
            return replace(reverse, boundary_bias=-reverse.boundary_bias)
        if (reference.mask, tolerance) not in self._distances:
            self._distances[reference.mask, tolerance] = self.surface.distances(reference.surface, tolerance)
        return self._distances[reference.mask, tolerance]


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
    instances: Sequence[Instances | None] = (None, None, None)
    """The objects of those three masks, where they are numbered. Otherwise voxels that touch are one object."""
    tolerance: float = TOLERANCE
    """How far apart, in the grid's unit, outlines may lie and still agree."""
    min_iou: float = MIN_IOU
    prepare: Callable[[Mask, Grid], PreparedMask] = PreparedMask
    """A caller who compares one mask many times passes a function that keeps what it has prepared."""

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
        each = [vars(self._mask.distances(reference, self.tolerance)) for reference in self._drawn_references]
        return Distances(**{name: fmean(own[name] for own in each) for name in each[0]}) if each else None

    @property
    def centroid_shift(self) -> float | None:
        shifts = [np.linalg.norm(self._mask.centroid - reference.centroid) for reference in self._drawn_references]
        return fmean(shifts) if shifts else None

    @cached_property
    def matchings(self) -> list[ObjectMatching]:
        """The mask's objects beside those of each of the `references`."""
        sides = zip(self.instances, [self._mask, *self._references])
        own, *others = (numbered or prepared.objects for numbered, prepared in sides)
        return [ObjectMatching(own, objects, self.min_iou) for objects in others]

    @cached_property
    def detections(self) -> Detections:
        return Detections(*map(fmean, zip(*(matching.detections for matching in self.matchings))))

    def detections_by_size(self, edges: Sequence[float]) -> Array:
        """Return a row of `Detections` for each of the sizes that the diameters in `edges` divide objects into."""
        counts: Array = np.mean([matching.by_size(self.grid, edges) for matching in self.matchings], axis=0)
        return counts

    def averaged(self, measure: Callable[[Mask, Mask, Grid], float | None]) -> float | None:
        """Return the mean of a measure over the `references` for which it is defined, or None if there is none."""
        values = [measure(self.mask, reference, self.grid) for reference in self.references]
        defined = [value for value in values if value is not None]
        return fmean(defined) if defined else None

    @cached_property
    def _mask(self) -> PreparedMask:
        return self.prepare(self.mask, self.grid)

    @cached_property
    def _references(self) -> list[PreparedMask]:
        return [self.prepare(reference, self.grid) for reference in self.references]

    @property
    def _drawn_references(self) -> list[PreparedMask]:
        """The references to which there is a distance. An empty mask has none, and none is measured to it."""
        return [reference for reference in self._references if reference.mask and self.mask]
