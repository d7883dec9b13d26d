"""Scoring the methods' masks of one structure."""

import math
from collections.abc import Mapping
from dataclasses import dataclass, field
from functools import cache
from typing import Any

from curate.findings import Finding
from curate.grid import Grid
from curate.mask import Mask
from curate.metrics.pair import MaskPair, PreparedMask
from curate.metrics.registry import COMPARED, MEASURES, Unit, measure_pair


@dataclass
class Scores:
    """What a protocol returns."""

    rows: list[dict[str, Any]] = field(default_factory=list)
    notes: list[str] = field(default_factory=list)
    failures: list[Finding] = field(default_factory=list)


def score(pairs: Mapping[str, tuple[Mask, Mask]], grid: Grid, **labels: str) -> list[dict[str, Any]]:
    """Return a row for each method, from its mask and the mask that it should equal.

    A measure that is undefined for one method is left out for all, so that none gains by returning nothing.
    """
    prepare = cache(PreparedMask)
    # Methods often return the same mask, which is then measured once.
    measured = {masks: _measure(MaskPair(*masks, grid, prepare=prepare)) for masks in set(pairs.values())}
    undefined = {name: math.nan for own in measured.values() for name, value in own.items() if value is None}
    return [
        {**labels, "method": method, "unit": grid.unit, **measured[masks], **undefined}
        for method, masks in pairs.items()
    ]


def _measure(pair: MaskPair) -> dict[str, float | None]:
    values = measure_pair(pair, COMPARED)
    if not pair.mask and not pair.reference:
        # A method that rightly finds nothing overlaps perfectly.
        values |= {name: MEASURES[name].ideal for name in COMPARED if MEASURES[name].unit is Unit.SHARE}
    return values
