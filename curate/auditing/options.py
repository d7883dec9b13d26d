"""What a study decides for itself: margins, tolerances, the sizes of objects, and the columns to split results by."""

import math
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass, field
from itertools import pairwise

from curate.errors import UsageError
from curate.metrics.detection import SIZE_EDGES
from curate.metrics.distances import TOLERANCE
from curate.metrics.registry import OF_CANDIDATES, Measure, Unit
from curate.text import compact, listed

ANY = "*"
"""The key of the number that holds wherever no name has its own."""
MARGIN = 0.05


@dataclass(frozen=True)
class Study:
    margin: Mapping[str, float] = field(default_factory=dict)
    """By measure, how much worse than the raters a candidate may be and still be non-inferior."""
    tolerance: Mapping[str, float] = field(default_factory=dict)
    """By structure, how far apart outlines may lie and still agree."""
    sizes: Sequence[float] = SIZE_EDGES
    """The diameters at which objects are divided into sizes."""
    by: Sequence[str] = ()
    """The user's columns by which results are also given."""

    def __post_init__(self) -> None:
        for name, margin in self.margin.items():
            if name != ANY and name not in OF_CANDIDATES:
                raise UsageError(f"--margin names no measure '{name}'. Choose from: {', '.join(OF_CANDIDATES)}.")
            if not 0 < margin < math.inf:
                raise UsageError(f"--margin must be above 0, not {margin:g}.")
            if margin >= 1 and (name == ANY or OF_CANDIDATES[name].unit is Unit.SHARE):
                raise UsageError(f"--margin is {margin:g}, but Dice and other shares run to 1. Five points are 0.05.")
        for tolerance in self.tolerance.values():
            if not 0 <= tolerance < math.inf:
                raise UsageError(f"--tolerance must be a length of 0 or more, not {tolerance:g}.")
        if not all(smaller < larger for smaller, larger in pairwise([0, *self.sizes, math.inf])):
            raise UsageError("--sizes must be diameters above 0 in rising order, as in `--sizes 5,10`.")

    def check_structures(self, structures: Iterable[str]) -> None:
        """Refuse a tolerance for a structure that the cohort lacks: if misspelt, it would silently not apply."""
        known = {compact(name): name for name in structures}
        for name in self.tolerance:
            if name != ANY and compact(name) not in known:
                raise UsageError(f"--tolerance names no structure '{name}'. There are: {listed(known.values(), 30)}.")

    def tolerance_of(self, structure: str) -> float:
        named = {compact(name): tolerance for name, tolerance in self.tolerance.items()}
        return named.get(compact(structure), named.get(ANY, TOLERANCE))

    def margin_of(self, measure: Measure, structure: str) -> float | None:
        """Return a measure's margin, or None if it grows with the structure and the user has given none."""
        if measure.name in self.margin:
            return self.margin[measure.name]
        for_shares = self.margin.get(ANY, MARGIN)
        match measure.unit:
            case Unit.SHARE:
                return for_shares
            case Unit.RELATIVE:
                # A mask that is 10% too large, and otherwise right, loses 0.05 Dice.
                return 2 * for_shares
            case Unit.LENGTH:
                return self.tolerance_of(structure) or None
        return None


@dataclass(frozen=True)
class Measuring:
    """All that decides a case's record besides the case itself and the rules of voting."""

    study: Study = field(default_factory=Study)
    seed: int = 0
    has_classes: bool = True
    """Whether the cohort has several structures. With one, nobody can disagree on an object's class."""
