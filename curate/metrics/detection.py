"""Matching the objects of two masks one to one, for the measures that count lesions and not voxels."""

import math
from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import NamedTuple

import numpy as np

from curate.grid import Array, Grid
from curate.metrics.objects import Instances, Runs, overlaps_between
from curate.metrics.overlap import ratio, voxel_sizes

MIN_IOU = 0.1
"""The least Jaccard index of two objects that are one lesion.

It is low because raters' outlines of a small lesion differ widely, and above 0 so that a mask which covers everything
finds nothing.
"""

SIZE_EDGES = (3.0, 6.0, 10.0, 20.0)
"""The diameters, in the grid's unit, at which objects are divided into sizes by default."""


class Detections(NamedTuple):
    """Counts of objects. They may be fractions, since a tied vote counts half."""

    in_reference: float
    found: float
    """The reference's objects that have a match."""
    in_mask: float
    confirmed: float
    """The mask's objects that have a match. Within one size it may differ from `found`: a match may be larger."""

    @property
    def sensitivity(self) -> float | None:
        return ratio(self.found, self.in_reference)

    @property
    def precision(self) -> float | None:
        return ratio(self.confirmed, self.in_mask)

    @property
    def f1(self) -> float | None:
        return ratio(self.found + self.confirmed, self.in_reference + self.in_mask)


class Contact(NamedTuple):
    """An object of one mask that overlaps an object of another."""

    iou: float
    first: int
    second: int


def contacts(first: Runs | Instances, second: Runs | Instances) -> list[Contact]:
    """Return every pair of overlapping objects, the best overlap first."""
    if isinstance(first, Runs) and isinstance(second, Runs):
        here, there, shared = first.shared_with(second)
    else:
        here, there, shared = np.array(overlaps_between(first.masks, second.masks), int).reshape(-1, 3).T
    if not len(shared):
        return []
    iou = shared / (first.sizes()[here] + second.sizes()[there] - shared)
    return sorted(map(Contact, iou.tolist(), here.tolist(), there.tolist()), reverse=True)


def one_to_one[First, Second](pairs: Iterable[tuple[First, Second]]) -> dict[First, Second]:
    """Return the matches that result from taking each pair in turn, unless one of its objects is already taken."""
    matches: dict[First, Second] = {}
    taken: set[Second] = set()
    for first, second in pairs:
        if first not in matches and second not in taken:
            matches[first] = second
            taken.add(second)
    return matches


@dataclass(frozen=True, eq=False)
class ObjectMatching:
    """The objects of a mask beside those of its reference."""

    mask: Runs | Instances
    reference: Runs | Instances
    min_iou: float = MIN_IOU

    @cached_property
    def _contacts(self) -> list[Contact]:
        return contacts(self.mask, self.reference)

    @cached_property
    def _matches(self) -> dict[int, int]:
        return one_to_one((one.first, one.second) for one in self._contacts if one.iou >= self.min_iou)

    @property
    def missed(self) -> int:
        """How many of the reference's objects the mask does not overlap at all."""
        return self.reference.count - len({contact.second for contact in self._contacts})

    @property
    def extra(self) -> int:
        """How many of the mask's objects the reference does not overlap at all."""
        return self.mask.count - len({contact.first for contact in self._contacts})

    @property
    def detections(self) -> Detections:
        return Detections(self.reference.count, len(self._matches), self.mask.count, len(self._matches))

    def by_size(self, grid: Grid, edges: Sequence[float]) -> Array:
        """Return a row of `Detections` for each size: below the first edge, between each two, and from the last."""
        columns = []
        for objects, matched in (self.reference, self._matches.values()), (self.mask, self._matches.keys()):
            sizes = np.digitize(_diameters(objects, grid), edges)
            columns.append(np.bincount(sizes, minlength=len(edges) + 1))
            columns.append(np.bincount(sizes[list(matched)], minlength=len(edges) + 1))
        return np.column_stack(columns)


def _diameters(objects: Runs | Instances, grid: Grid) -> Array:
    """Return the diameter of the ball, or on one slice the disc, that is as large as each object."""
    sizes = objects.sizes(voxel_sizes(grid))
    diameters: Array = np.sqrt(4 * sizes / math.pi) if grid.shape[0] == 1 else np.cbrt(6 * sizes / math.pi)
    return diameters
