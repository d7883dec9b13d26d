"""Agreement on class: whether two people who drew the same object drew it as the same structure."""

from collections import Counter
from collections.abc import Iterable, Mapping
from functools import cache
from itertools import product

from curate.grid import Grid
from curate.metrics.detection import contacts, one_to_one
from curate.metrics.objects import Runs
from curate.metrics.overlap import ratio
from curate.model import Annotation

SAME_OBJECT = 1 / 3
"""The least Jaccard index, a Dice of 0.5, of two outlines of one object. Neighbouring structures overlap far less."""

type Masks = Mapping[str, Annotation]
"""One author's masks of one case, by structure."""
type Confusions = Counter[tuple[str, str]]
"""How many objects the first author drew as the one structure, and the second as the other."""


class Classes:
    """Matches the objects of one case across its structures."""

    def __init__(self, raters: Mapping[str, Masks], grid: Grid) -> None:
        self.raters, self._grid = raters, grid
        self._objects = cache(Runs)
        self._confusions = cache(self._match)

    def confusions(self, masks: Masks, rater: str) -> Confusions:
        """Return the structures of the objects that both these masks and the rater's hold."""
        return self._confusions(tuple(masks.values()), rater)

    def agreement(self, masks: Masks, structure: str, raters: Iterable[str]) -> float | None:
        """Return how often these raters gave the same structure to the objects that `masks` has as this one."""
        counts = sum((self.confusions(masks, rater) for rater in raters), Counter[tuple[str, str]]())
        return ratio(counts[structure, structure], sum(n for (own, _), n in counts.items() if own == structure))

    def _match(self, annotations: tuple[Annotation, ...], rater: str) -> Confusions:
        found = []
        for first, second in product(annotations, self.raters[rater].values()):
            if not (first.mask.box & second.mask.box).size:
                continue
            slices = first.coverage(self._grid) & second.coverage(self._grid)
            objects = (self._objects(one.mask.on_slices(slices)) for one in (first, second))
            found += [(first.structure, second.structure, one) for one in contacts(*objects) if one.iou >= SAME_OBJECT]
        # Equal structures come first, so that a large cup is not matched with the small disc around another's cup.
        found.sort(key=lambda entry: (entry[0] != entry[1], -entry[2].iou))
        matches = one_to_one(((own, one.first), (other, one.second)) for own, other, one in found)
        return Counter((own, other) for (own, _), (other, _) in matches.items())
