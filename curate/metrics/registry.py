"""Every measure of a mask, listed once.

The audit's tables, the report, `curate compare` and the tests of the manual all read this list. To add a measure, add
its entry here, its function on arrays to `arrays.py`, and its rows to audit.md and python.md in docs/reference.
"""

import math
from collections.abc import Callable, Iterable
from dataclasses import dataclass, replace
from enum import Enum, StrEnum, auto
from functools import partial
from operator import attrgetter
from typing import Any

from curate.metrics.distances import added_path_length, radial_error
from curate.metrics.pair import MaskPair


class Unit(Enum):
    """What a measure's values are. This also decides how they are averaged over cases."""

    SHARE = auto()
    """A part of a whole, from 0 to 1."""
    RELATIVE = auto()
    """A ratio less one, so that 0.1 is 10% more. Its mean is geometric: twice and half the size cancel."""
    LENGTH = auto()
    """A distance in millimetres, or in pixels where the spacing is unknown."""
    PATH = auto()
    """A length of contour in the same unit. Unlike a distance, it grows with the size of the structure."""
    COUNT = auto()
    """A whole number of events in one case."""
    SPREAD = auto()
    """A standard deviation as a fraction of the mean."""
    COEFFICIENT = auto()
    """Agreement beyond chance, from -1 to 1."""
    SCORE = auto()
    """A number on a scale of its own."""


class Direction(StrEnum):
    """Which values of a measure are the best."""

    HIGHER = "higher"
    LOWER = "lower"
    ZERO = "zero"
    """The measure is a bias, and its sign says which way."""


@dataclass(frozen=True)
class Measure:
    name: str
    """The column in tables, and the function in `curate.metrics`."""
    label: str
    """The heading in the report and in plots."""
    meaning: str
    unit: Unit
    direction: Direction
    compute: Callable[[MaskPair], float | None] | None = None
    """Returns None where the measure is undefined. It is itself None if the measure needs more than two masks."""
    uses_tolerance: bool = False
    symmetric: bool = False
    """Whether mask and reference may be exchanged, so that it also describes a pair of raters."""
    by_object: bool = False
    """Whether it counts objects. It then moves in jumps, so a cohort without an error may yet meet one."""
    audited: bool = True
    """Whether the audit takes it on every mask."""

    @property
    def bounds(self) -> tuple[float, float]:
        """The least and the greatest possible value."""
        if self.unit is Unit.SHARE:
            return 0, 1
        if self.unit is Unit.RELATIVE:
            return -1, math.inf
        if self.unit is Unit.COEFFICIENT:
            return -1, 1
        if self.unit is Unit.SCORE or self.direction is Direction.ZERO:
            return -math.inf, math.inf
        return 0, math.inf

    @property
    def ideal(self) -> float:
        """The value of a mask that equals its reference."""
        return self.bounds[1] if self.direction is Direction.HIGHER else 0

    @property
    def is_length(self) -> bool:
        """Whether its values are in millimetres or pixels."""
        return self.unit in (Unit.LENGTH, Unit.PATH)

    @property
    def depends_on_spacing(self) -> bool:
        """Whether values in millimetres and in pixels are different things, which must not be averaged."""
        return self.is_length or self.uses_tolerance

    @property
    def style(self) -> str:
        """The format specification with which a mean is shown."""
        styles = {Unit.RELATIVE: ".0%", Unit.SPREAD: ".0%", Unit.LENGTH: ".1f", Unit.PATH: ",.0f", Unit.SCORE: ".3f"}
        sign = "+z" if self.direction is Direction.ZERO else ""
        return sign + styles.get(self.unit, ".2f")


def _overlap(name: str, label: str, meaning: str, symmetric: bool = False) -> Measure:
    """Return the measure that is the share of this name in a pair's `Overlap`."""
    compute = attrgetter(f"overlap.{name}")
    return Measure(name, label, meaning, Unit.SHARE, Direction.HIGHER, compute, symmetric=symmetric)


def _surface_dice(pair: MaskPair) -> float | None:
    """Like Dice, it is 0 if one side is empty. Leaving such pairs out would flatter whoever misses a structure."""
    return pair.distances.surface_dice if pair.distances else pair.overlap.dice


def _distance(name: str, label: str, meaning: str, **differences: Any) -> Measure:
    """Return the measure of this name in a pair's `Distances`. It is a symmetric length, but for the `differences`."""

    def compute(pair: MaskPair) -> float | None:
        return getattr(pair.distances, name) if pair.distances else None

    return replace(Measure(name, label, meaning, Unit.LENGTH, Direction.LOWER, compute, symmetric=True), **differences)


def _detection(name: str, label: str, meaning: str, symmetric: bool = False) -> Measure:
    """Return the measure that is one of the shares in a pair's `Detections`."""
    compute = attrgetter(f"detections.{name.removeprefix('object_')}")
    return Measure(name, label, meaning, Unit.SHARE, Direction.HIGHER, compute, symmetric=symmetric, by_object=True)


_MEASURES = (
    _overlap("dice", "Dice", "Overlap with the others' majority, from 0 (none) to 1 (identical).", symmetric=True),
    _overlap(
        "jaccard",
        "Jaccard",
        "The shared voxels over the voxels in either mask (the overlap measure S).",
        symmetric=True,
    ),
    _overlap("sensitivity", "Sensitivity", "The share of the others' majority that the rater marked."),
    _overlap("precision", "Precision", "The share of the rater's mask that lies in the others' majority."),
    Measure(
        "volume_bias",
        "Volume bias",
        "The rater's volume against the others', as a fraction: 0.1 is 10% larger.",
        Unit.RELATIVE,
        Direction.ZERO,
        lambda pair: pair.overlap.volume_bias,
    ),
    _distance(
        "boundary_bias",
        "Boundary bias",
        "How far the outline lies outside (+) or inside (-) the others' on average, in `unit`.",
        direction=Direction.ZERO,
        symmetric=False,
    ),
    _distance("hausdorff", "Hausdorff", "The largest distance between the two outlines, in `unit`."),
    _distance(
        "hausdorff_95", "95% distance", "The distance within which 95% of each outline lies from the other, in `unit`."
    ),
    _distance("mean_surface_distance", "Mean distance", "The average distance between the two outlines, in `unit`."),
    _distance(
        "surface_dice",
        "Surface Dice",
        "The share of both outlines that lies within the structure's tolerance of the other.",
        unit=Unit.SHARE,
        direction=Direction.HIGHER,
        compute=_surface_dice,
        uses_tolerance=True,
    ),
    Measure(
        "added_path_length",
        "Added path",
        "The length of the others' contours that lies beyond the tolerance from the rater's, in `unit`.",
        Unit.PATH,
        Direction.LOWER,
        lambda pair: pair.averaged(partial(added_path_length, tolerance=pair.tolerance)),
        uses_tolerance=True,
    ),
    Measure(
        "centroid_shift",
        "Centroid shift",
        "The distance between the centres of the two masks, in `unit`.",
        Unit.LENGTH,
        Direction.LOWER,
        lambda pair: pair.centroid_shift,
        symmetric=True,
    ),
    Measure(
        "radial_error",
        "Radial error",
        "The mean gap between the outermost boundaries along rays from the reference's centre, in `unit`.",
        Unit.LENGTH,
        Direction.LOWER,
        lambda pair: pair.averaged(radial_error),
        audited=False,
    ),
    # An object on which the vote is tied may be drawn or left out: neither is a mistake.
    Measure(
        "missed_objects",
        "Missed objects",
        "Objects in the others' majority that the rater did not touch.",
        Unit.COUNT,
        Direction.LOWER,
        lambda pair: pair.matchings[0].missed,
        by_object=True,
    ),
    Measure(
        "extra_objects",
        "Extra objects",
        "Objects of the rater's that do not touch the others' majority.",
        Unit.COUNT,
        Direction.LOWER,
        lambda pair: pair.matchings[-1].extra,
        by_object=True,
    ),
    _detection(
        "object_sensitivity",
        "Object sensitivity",
        "The share of the objects in the others' majority that one of the rater's matches.",
    ),
    _detection(
        "object_precision",
        "Object precision",
        "The share of the rater's objects that match one in the others' majority.",
    ),
    _detection("object_f1", "Object F1", "The share of the objects on both sides that have a match.", symmetric=True),
    Measure(
        "class_agreement",
        "Class agreement",
        "Of the objects that another rater drew too, the share that both drew as the same structure.",
        Unit.SHARE,
        Direction.HIGHER,
        by_object=True,
    ),
    Measure(
        "self_consistency",
        "Self-consistency",
        "How well the image alone explains the rater's labels; comparable within a structure only.",
        Unit.SCORE,
        Direction.HIGHER,
    ),
    Measure("repeat_dice", "Repeat Dice", "Dice between the rater's own repeated reads.", Unit.SHARE, Direction.HIGHER),
)

MEASURES = {measure.name: measure for measure in _MEASURES}

AUDITED = {name: measure for name, measure in MEASURES.items() if measure.audited}
"""What the audit measures on every annotation, and averages for every rater."""

AGAINST_OTHERS = {name: measure for name, measure in AUDITED.items() if measure.compute}
"""Those of them that compare a mask with another."""

OF_CANDIDATES = AGAINST_OTHERS | {"class_agreement": MEASURES["class_agreement"]}
"""Those in which a candidate is compared with the raters."""

SYMMETRIC = {name: measure for name, measure in AGAINST_OTHERS.items() if measure.symmetric}
"""The measures that are also taken between every two raters."""

_PANEL_MEASURES = (
    Measure("dice", "Dice", "The Dice of all pairs of raters, weighted by their sizes.", Unit.SHARE, Direction.HIGHER),
    Measure(
        "alpha",
        "Alpha",
        "Krippendorff's alpha over the marked voxels and as many of background.",
        Unit.COEFFICIENT,
        Direction.HIGHER,
    ),
    Measure(
        "conformity_index",
        "Conformity index",
        "The generalised conformity index: the intersections of all pairs of raters over their unions.",
        Unit.SHARE,
        Direction.HIGHER,
    ),
    Measure(
        "volume_cv",
        "Volume CV",
        "The standard deviation of the raters' volumes over their mean.",
        Unit.SPREAD,
        Direction.LOWER,
    ),
)

PAIR_MEANS = {name: measure for name, measure in SYMMETRIC.items() if name not in ("dice", "jaccard")}
"""What describes a case as the mean over its pairs of raters. Dice and Jaccard have weighted forms instead."""

PANEL = {measure.name: measure for measure in _PANEL_MEASURES} | PAIR_MEANS
"""What the audit measures on all the raters of a case together, and averages for every structure."""

COMPARED = {"dice": "Dice", "jaccard": "S", "hausdorff": "HD", "radial_error": "B", "volume_bias": "Bias"}
"""What `curate compare` scores, each with a heading that is short enough for the terminal."""


def measure_pair(pair: MaskPair, names: Iterable[str] = AGAINST_OTHERS) -> dict[str, float | None]:
    """Return the named measures of a pair of masks. Those that are undefined for it are None."""
    computations = {name: MEASURES[name].compute for name in names}
    return {name: compute(pair) if compute else None for name, compute in computations.items()}
