"""Agreement on class: whether two people who drew the same object drew it as the same structure."""

import threading
from collections import Counter
from collections.abc import Iterable, Mapping
from functools import cache
from itertools import product

from curate.grid import Array, Grid
from curate.metrics.detection import contacts, one_to_one
from curate.metrics.objects import Instances, Runs, runs_of
from curate.metrics.overlap import ratio
from curate.model import Annotation

SAME_OBJECT = 1 / 3
"""The least Jaccard index, a Dice of 0.5, of two outlines of one object. Neighbouring structures overlap far less."""

type Masks = Mapping[str, Annotation]
"""One author's masks of one case, by structure."""
type Confusions = Counter[tuple[str, str]]
"""How many objects the first author drew as the one structure, and the second as the other."""
type _Object = tuple[str, int]
"""A structure, and the number of one of its objects."""


class Classes:
    """Matches the objects of one case across its structures."""

    def __init__(self, raters: Mapping[str, Masks], grid: Grid) -> None:
        self.raters, self._grid = raters, grid
        self._lock = threading.Lock()
        self._runs = cache(runs_of)
        self._confusions = cache(self._match)

    def confusions(self, masks: Masks, rater: str) -> Confusions:
        """Return the structures of the objects that both these masks and the rater's hold."""
        # The threads that audit the structures all need the same answers.
        with self._lock:
            return self._confusions(tuple(masks.values()), rater)

    def agreement(self, masks: Masks, structure: str, raters: Iterable[str]) -> float | None:
        """Return how often these raters gave the same structure to the objects that `masks` has as this one."""
        counts = sum((self.confusions(masks, rater) for rater in raters), Counter[tuple[str, str]]())
        return ratio(counts[structure, structure], sum(n for (own, _), n in counts.items() if own == structure))

    def _match(self, annotations: tuple[Annotation, ...], rater: str) -> Confusions:
        theirs = self.raters[rater]
        # Equal structures come first, so that a large cup is not matched with the small disc around another's cup.
        links = self._links((own, theirs[own.structure]) for own in annotations if own.structure in theirs)
        matches = one_to_one(links)
        # Usually every object has its match by now, and no two structures need be compared.
        pairs = product(self._unmatched(annotations, matches), self._unmatched(theirs.values(), matches.values()))
        links += self._links((own, other) for own, other in pairs if own.structure != other.structure)
        return Counter((own, other) for (own, _), (other, _) in one_to_one(links).items())

    def _links(self, pairs: Iterable[tuple[Annotation, Annotation]]) -> list[tuple[_Object, _Object]]:
        """Return the objects of each pair of masks that may be the same, the best overlap first."""
        found = []
        for first, second in pairs:
            if not (first.mask.box & second.mask.box).size:
                continue
            slices = first.coverage(self._grid) & second.coverage(self._grid)
            objects = (self._objects(one, slices) for one in (first, second))
            found += [(one, first.structure, second.structure) for one in contacts(*objects) if one.iou >= SAME_OBJECT]
        return [((own, one.first), (other, one.second)) for one, own, other in sorted(found, reverse=True)]

    def _unmatched(self, annotations: Iterable[Annotation], matched: Iterable[_Object]) -> list[Annotation]:
        counts = Counter(structure for structure, _ in matched)
        return [
            one for one in annotations if counts[one.structure] < self._objects(one, one.coverage(self._grid)).count
        ]

    def _objects(self, annotation: Annotation, slices: Array) -> Runs | Instances:
        if annotation.instances is None:
            return self._runs(annotation.mask.on_slices(slices))
        return Instances([instance.on_slices(slices) for instance in annotation.instances])


def why_no_class(classes: Classes | None) -> str:
    return "no other rater drew one of the same objects" if classes else "the cohort has one structure"
