"""Scoring the methods' masks of one structure."""

import math
from collections.abc import Mapping
from dataclasses import dataclass, field
from typing import Any, NamedTuple

from curate.findings import Finding
from curate.grid import Grid
from curate.mask import Mask
from curate.metrics import Surface, overlap, radial_error


class Measure(NamedTuple):
    title: str
    brief: str
    """For the terminal, where the table must fit a line."""
    ideal: float
    is_distance: bool = False


MEASURES = {
    "dice": Measure("Dice", "Dice", 1),
    "jaccard": Measure("Overlap S", "S", 1),
    "hausdorff": Measure("Hausdorff", "HD", 0, is_distance=True),
    "radial_error": Measure("Radial error B", "B", 0, is_distance=True),
    "volume_bias": Measure("Volume bias", "Bias", 0),
}


@dataclass
class Results:
    """What a protocol hands back."""

    rows: list[dict[str, Any]] = field(default_factory=list)
    notes: list[str] = field(default_factory=list)
    failures: list[Finding] = field(default_factory=list)


def score(pairs: Mapping[str, tuple[Mask, Mask]], grid: Grid, **labels: str) -> list[dict[str, Any]]:
    """A row for each method, from its mask and what that should be.

    A measure that is undefined for one method is so for all: none may gain by returning nothing.
    """
    surfaces = {target: Surface(target, grid) for target in {target for _, target in pairs.values()} if target}
    known = {pair: _measures(*pair, surfaces, grid) for pair in set(pairs.values())}
    undefined = {name: math.nan for own in known.values() for name, value in own.items() if value is None}
    return [
        {**labels, "method": method, "unit": grid.unit, **known[pair], **undefined} for method, pair in pairs.items()
    ]


def _measures(mask: Mask, target: Mask, surfaces: Mapping[Mask, Surface], grid: Grid) -> dict[str, float | None]:
    shared, both = overlap(mask, target), mask and target
    return {
        "dice": shared.dice if mask or target else 1.0,
        "jaccard": shared.jaccard if mask or target else 1.0,
        "hausdorff": Surface(mask, grid).distances(surfaces[target]).hausdorff if both else None,
        "radial_error": radial_error(mask, target, grid) if both else None,
        "volume_bias": shared.volume_bias,
    }
