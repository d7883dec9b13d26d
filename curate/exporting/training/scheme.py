"""The label maps of a training set: which value each structure has, which lie in others, and what is ignored."""

import itertools
from collections import Counter
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass
from typing import TypedDict

import numpy as np

from curate.errors import ExportError, UsageError
from curate.exporting.masks import flattened, ranked
from curate.grid import Array, Grid
from curate.model import Annotation
from curate.text import listed, plain

_RESERVED_NAMES = frozenset({"background", "ignore"})

type Pair = tuple[str, str]


class Relations(TypedDict):
    """How the structures of one case lie to one another, as JSON values."""

    annotated: list[str]
    complete: list[str]
    """The structures that were annotated on every slice."""
    overlapping: list[Pair]
    leaving: list[Pair]
    """In each pair, the first has voxels outside the second, on slices where the second was annotated."""
    covering: list[Pair]
    """In each pair, the first takes voxels from the second by its priority."""


def relations(annotations: Sequence[Annotation], grid: Grid, priority: Sequence[str]) -> Relations:
    """Return the relations among a case's annotations, of which each structure has one."""
    drawn = {annotation.structure: annotation.mask for annotation in annotations}
    coverage = {annotation.structure: annotation.coverage(grid) for annotation in annotations}
    masks = flattened(drawn, priority)
    lost = {name: drawn[name] - mask for name, mask in masks.items() if mask != drawn[name]}
    found = Relations(
        annotated=list(coverage),
        complete=[name for name, slices in coverage.items() if slices.all()],
        overlapping=[],
        leaving=[],
        covering=[],
    )
    for first, second in itertools.permutations(masks, 2):
        shared = masks[first].overlap(masks[second])
        if shared:
            found["overlapping"].append((first, second))
        if shared < masks[first].on_slices(coverage[second]).count:
            found["leaving"].append((first, second))
        if second in lost and masks[first].overlap(lost[second]):
            found["covering"].append((first, second))
    return found


@dataclass(frozen=True)
class LabelScheme:
    """The meaning of each value in a training set's label maps."""

    values: Mapping[str, int]
    """Each structure's value, in the order of painting: outer structures come first."""
    inner: Mapping[str, Sequence[str]]
    """The structures that lie inside each."""
    covered: Mapping[str, Sequence[str]]
    """The structures from which each takes voxels by its priority."""
    priority: Sequence[str]
    is_complete: bool
    """Whether every case has every structure annotated on every slice, so that no voxel is ignored."""

    @staticmethod
    def of(
        cases: Mapping[str, Relations],
        own_values: Mapping[str, int | None],
        fixed: Mapping[str, int],
        priority: Sequence[str],
    ) -> LabelScheme:
        """Return the scheme of a cohort. `own_values` lists every structure, with the value that the raters gave it."""
        for name in sorted(_RESERVED_NAMES.intersection(own_values)):
            raise ExportError(f"A training set reserves the name '{name}'. Rename that structure with --config.")
        nested = _nested_pairs(cases, own_values)
        depth = Counter(inner for inner, _ in nested)
        values = _numbered(sorted(own_values, key=lambda name: (depth[name], name)), own_values, fixed)
        order = sorted(values, key=lambda name: (depth[name], values[name]))

        outermost = [name for name in order if not depth[name]]
        if not any(set(found["annotated"]).issuperset(outermost) for found in cases.values()):
            raise ExportError(
                f"No case has all of {', '.join(outermost)} annotated, so no voxel is known to be background. Export "
                "the structures that were annotated together: filter the manifest, or drop the others in a --config."
            )
        covering = {(first, second) for found in cases.values() for first, second in found["covering"]}
        return LabelScheme(
            values={name: values[name] for name in order},
            inner={outer: [name for name in order if (name, outer) in nested] for outer in order},
            covered={name: [other for other in order if (name, other) in covering] for name in order},
            priority=priority,
            is_complete=all(len(found["complete"]) == len(order) for found in cases.values()),
        )

    @property
    def ignore(self) -> int:
        """The value of voxels whose label is unknown. nnU-Net needs it to be the highest."""
        return max(self.values.values()) + 1

    @property
    def by_value(self) -> list[str]:
        """The structures in the order of their values."""
        return sorted(self.values, key=self.values.__getitem__)

    @property
    def regions(self) -> dict[str, list[int]]:
        """The values that make each structure: its own, and those of the structures inside it."""
        return {name: [value, *(self.values[part] for part in self.inner[name])] for name, value in self.values.items()}

    def painted(self, annotations: Sequence[Annotation], grid: Grid) -> Array:
        """Return the label map of one author's annotations. Wherever a missing one could lie, it holds `ignore`."""
        labels = np.zeros(grid.shape, np.min_scalar_type(self.ignore))
        masks = {annotation.structure: annotation.mask for annotation in annotations}
        winners = ranked(self.values, self.priority)
        for name in [*(name for name in self.values if name not in winners), *reversed(winners)]:
            if masks.get(name):
                np.copyto(labels[masks[name].box.slices], self.values[name], where=masks[name].dense())

        coverage = dict.fromkeys(self.values, np.zeros(grid.shape[0], bool))
        coverage |= {annotation.structure: annotation.coverage(grid) for annotation in annotations}
        for name in self.values:
            enclosing = [outer for outer in self.values if name in self.inner[outer]]
            covered = [self.values[other] for other in self.covered[name]]
            for index in np.flatnonzero(~coverage[name]):
                # It may lie anywhere in the innermost annotated structure around it, or else in the background.
                hosts = [self.values[outer] for outer in enclosing if coverage[outer][index]]
                labels[index][np.isin(labels[index], [hosts[-1] if hosts else 0, *covered])] = self.ignore
        return labels


def fixed_values(given: Mapping[str, int], structures: Iterable[str], *, consecutive: bool) -> dict[str, int]:
    """Return the user's values under the structures' own names, or say why they cannot be used."""
    names = set(structures)
    fixed: dict[str, int] = {}
    for text, value in given.items():
        name = text if text in names else next((name for name in sorted(names) if plain(name) == plain(text)), None)
        if name is None:
            raise UsageError(f"--labels names '{text}', but the structures are: {listed(names, 20)}.")
        if consecutive and not 1 <= value <= len(names):
            raise UsageError(
                f"--labels gives {name} the value {value}, but nnU-Net needs the values 1 to {len(names)} without gaps."
            )
        if not 1 <= value < np.iinfo(np.int16).max:
            raise UsageError(f"--labels gives {name} the value {value}. Choose one from 1 to 32,766.")
        if value in fixed.values() or name in fixed:
            raise UsageError(f"--labels uses {name} or its value {value} twice. Give each structure one of its own.")
        fixed[name] = value
    return fixed


def _numbered(names: Sequence[str], own_values: Mapping[str, int | None], fixed: Mapping[str, int]) -> dict[str, int]:
    """Return a value for each name: the user's, or else the raters' if that leaves no gap, or else the lowest free."""
    values = {name: fixed[name] for name in names if name in fixed}
    # Binary masks all have the value 1, which then belongs to none of them.
    uses = Counter(own_values.values())
    unique = {name: own for name in names if (own := own_values[name]) and uses[own] == 1}
    for name, own in unique.items():
        if name not in values and own <= len(names) and own not in values.values():
            values[name] = own
    free = (value for value in itertools.count(1) if value not in values.values())
    for name in sorted(names, key=lambda name: unique.get(name, 0)):
        if name not in values:
            values[name] = next(free)
    return values


def _nested_pairs(cases: Mapping[str, Relations], names: Iterable[str]) -> set[Pair]:
    """Return the pairs whose first structure lies inside the second in every case. Refuse any other overlap."""
    overlapping = {(first, second) for found in cases.values() for first, second in found["overlapping"]}
    case_of_leaving = {(first, second): case for case, found in cases.items() for first, second in found["leaving"]}
    for first, second in sorted(overlapping):
        if (first, second) in case_of_leaving and (second, first) in case_of_leaving:
            raise ExportError(
                f"{first} and {second} overlap, but {first} leaves {second} in case {case_of_leaving[first, second]} "
                f"and {second} leaves {first} in case {case_of_leaving[second, first]}, and a label map has one label "
                f"a voxel. Say which covers the other, as in `--priority '{first},{second}'`. If they are one "
                "structure, give them one name in a --config."
            )
    nested = overlapping - case_of_leaving.keys()
    # Two structures that share no case are nested if a third lies between them.
    for middle in names:
        inside = [inner for inner, outer in nested if outer == middle]
        outside = [outer for inner, outer in nested if inner == middle]
        nested |= {(inner, outer) for inner in inside for outer in outside if inner != outer}
    return nested
