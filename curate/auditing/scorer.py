"""Measuring the masks of one structure in one case, on the slices that both sides annotated."""

from collections.abc import Iterable, Sequence
from dataclasses import replace
from functools import partial
from typing import Any

import numpy as np

from curate.auditing.options import Study
from curate.auditing.tables import RECORDED, CaseRecord, Row
from curate.grid import Array, Grid
from curate.mask import Mask
from curate.metrics.detection import Detections
from curate.metrics.objects import Instances
from curate.metrics.pair import MaskPair, PreparedMask
from curate.metrics.registry import measure_pair
from curate.model import Annotation, Case, Role

RECENT = 4
"""How many other masks stay prepared: enough for a vote with and without its ties, while several are scored on it."""
OTHERS = "the others' majority"

type Yardstick = tuple[Annotation, ...]
"""What a mask is measured against: one mask, or a vote without its ties and with them."""


class Scorer:
    """Measures masks, and collects the rows about them. The `lasting` masks are compared often, and stay prepared."""

    def __init__(self, case: Case, structure: str, study: Study, lasting: Iterable[Annotation]) -> None:
        self.case, self.structure, self.grid = case, structure, case.grid
        self.tolerance, self._sizes = study.tolerance_of(structure), study.sizes
        self.record: CaseRecord = {name: [] for name in RECORDED}
        coverages = [(one.mask, one.coverage(self.grid)) for one in lasting]
        self._lasting = {(_only(mask, slices), slices.tobytes()) for mask, slices in coverages}
        self._prepared: dict[tuple[Mask, bytes], PreparedMask] = {}
        self._measured: dict[tuple[Annotation, Yardstick, bytes], tuple[dict[str, float | None], Array, bool]] = {}

    def row(self, **values: Any) -> Row:
        return Row(case=self.case.name, structure=self.structure, unit=self.grid.unit, **values)

    def shared_slices(self, *annotations: Annotation) -> Array:
        """Return whether all of them annotated each slice."""
        slices: Array = np.logical_and.reduce([one.coverage(self.grid) for one in annotations])
        return slices

    def pair(self, own: Annotation, yardstick: Yardstick, slices: Array) -> MaskPair:
        """Return the pair on a stack of only these slices, so that a gap cuts no object and adds no surface."""
        grid = self.grid
        if not slices.all():
            grid = replace(grid, shape=(int(slices.sum()), *grid.shape[1:]), positions=grid.positions[slices])
        return MaskPair(
            _only(own.mask, slices),
            _only(yardstick[0].mask, slices),
            grid,
            with_ties=_only(yardstick[-1].mask, slices),
            instances=[_instances(one.instances, slices) for one in (own, yardstick[0], yardstick[-1])],
            tolerance=self.tolerance,
            prepare=partial(self._prepare, slices.tobytes()),
        )

    def measure(
        self,
        row: Row,
        own: Annotation,
        yardstick: Yardstick,
        slices: Array,
        author: Role = Role.RATER,
        against: str = OTHERS,
        prefix: str = "",
    ) -> Array:
        """Put a mask's measures into a row, with the reason for each that is undefined. Return its objects by size."""
        # A rater's score is needed again beside every candidate.
        key = own, yardstick, slices.tobytes()
        if key not in self._measured:
            pair = self.pair(own, yardstick, slices)
            self._measured[key] = measure_pair(pair), pair.detections_by_size(self._sizes), bool(pair.mask)
        values, objects, is_drawn = self._measured[key]
        columns = {prefix + name: value for name, value in values.items()}
        row |= columns
        if values["dice"] is None:
            row.explain(f"the {author}'s mask and {against} are empty", *columns)
        row.explain(f"{against} is empty" if is_drawn else f"the {author}'s mask is empty", *columns)
        return objects

    def add_objects(self, by_size: Array, role: Role, name: str, against: str = "raters") -> None:
        """Add a row of `detection` for each size of object that occurs."""
        for size, counts in enumerate(by_size.tolist()):
            if any(counts):
                labels = self.row(role=role, name=name, against=against, size=size)
                self.record["detection"].append(labels | Detections(*counts)._asdict())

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


def _instances(masks: Sequence[Mask] | None, slices: Array) -> Instances | None:
    return None if masks is None else Instances(list(filter(None, (_only(mask, slices) for mask in masks))))
