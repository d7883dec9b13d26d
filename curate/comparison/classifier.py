"""The paper's protocol (section 6.3): how well a forest learns each method's consensus from the image."""

import zlib
from collections import Counter
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from functools import partial
from itertools import repeat
from typing import Any

import numpy as np

from curate.comparison.contest import Contestant, contestants, without
from curate.comparison.measures import Results, score
from curate.comparison.options import CompareOptions
from curate.comparison.survey import Entry, failed
from curate.fusion.cohort import Named, teaching_cases
from curate.fusion.engine import reading_once
from curate.fusion.graph_cut import Evidence, cut
from curate.fusion.methods.gcme.features import Features
from curate.fusion.methods.gcme.sampling import MARKED_SHARE
from curate.fusion.panel import MARGIN
from curate.grid import Array, Box
from curate.mask import Mask
from curate.model import Case
from curate.tasks import Failure, Mapper, attempt
from curate.text import counted

FOLDS = 5
TREES, DEPTH, SMOOTHNESS, EPSILON = 50, 20, 0.06, 1e-5
SAMPLES = 10_000
"""Voxels of each structure, over all cases."""
MOST_VOXELS = 2**19
"""A larger region of interest is scored on its middle slices."""

CIRCULAR = (
    "This protocol is circular: each method's forest is scored against that method's own consensus, which rewards "
    "masks that are easy to learn, not masks that are right. Choose a method by the default protocol."
)


@dataclass(frozen=True)
class _Example[Handle: Named]:
    """One structure of one case."""

    handle: Handle
    region: Mask
    masks: Mapping[str, Mask]
    voxels: Array
    features: Array


@dataclass(frozen=True)
class _Fold[Handle: Named]:
    structure: str
    features: Array
    labels: Mapping[str, Array]
    """By method."""
    tests: Sequence[_Example[Handle]]


def cross_validated[Handle: Named](
    entries: Sequence[Entry[Handle]], load: Callable[[Handle], Case], run: Mapper, options: CompareOptions
) -> Results:
    results, usable = Results(), teaching_cases([entry for entry in entries if entry.has_image and entry.voters])
    if len(usable) < len(entries):
        results.notes.append(
            f"{len(usable)} of {counted(len(entries), 'case')} take part; each needs an image and a mask."
        )
    sizes = Counter(structure for entry in usable for structure in entry.voters)
    field = contestants(entries, load, run, options, {})
    task = partial(_examples, load, field, {name: SAMPLES // size + 1 for name, size in sizes.items()}, options.seed)
    examples: dict[str, list[_Example[Handle]]] = {structure: [] for structure in sorted(sizes)}
    for entry, outcome in zip(usable, run(task, [entry.handle for entry in usable], "Fusing")):
        if isinstance(outcome, Failure):
            results.failures.append(failed(entry.name, outcome))
        else:
            for structure, example in outcome.items():
                examples[structure].append(example)

    for structure, own in examples.items():
        if len(own) < FOLDS:
            results.notes.append(f"{structure} is in {counted(len(own), 'case')}, and {FOLDS} folds need {FOLDS}.")
            continue
        folds = _folds(structure, own, options.seed)
        for fold, outcomes in zip(folds, run(partial(_validate, load, options.seed), folds, "Validating")):
            for example, rows in zip(fold.tests, repeat(outcomes) if isinstance(outcomes, Failure) else outcomes):
                if isinstance(rows, Failure):
                    results.failures.append(failed(example.handle.name, rows))
                else:
                    results.rows += rows
    results.notes += [CIRCULAR] * bool(results.rows)
    return results


def _examples[Handle: Named](
    load: Callable[[Handle], Case], field: Sequence[Contestant], samples: Mapping[str, int], seed: int, handle: Handle
) -> dict[str, _Example[Handle]]:
    case = without(reading_once(load(handle)), frozenset())
    fused = {contestant.name: contestant.masks(case) for contestant in field}
    random, examples = np.random.default_rng(zlib.crc32(f"{seed}/{case.name}".encode())), {}
    for structure in sorted(samples.keys() & case.structures):
        if region := _region(case, structure):
            # Without a share from what somebody marked, the forest would hardly see a small structure.
            marked = (Mask.union(own.mask for own in case.of(structure)) & region) or region
            inside = round(MARKED_SHARE * samples[structure])
            parts = (marked, inside), (region, samples[structure] - inside)
            voxels = np.concatenate([random.choice(part.indices(), count) for part, count in parts])
            masks = {name: own.get(structure, Mask()) for name, own in fused.items()}
            examples[structure] = _Example(handle, region, masks, voxels, _features(case, region).at(voxels))
    return examples


def _region(case: Case, structure: str) -> Mask:
    """The region of interest. A slice that nobody annotated has no consensus, so it neither teaches nor tests."""
    annotations = case.of(structure)
    if not any(own.mask for own in annotations):
        return Mask()
    box = Box.around(own.mask.box for own in annotations).grown(MARGIN) & case.grid.box
    slices = np.flatnonzero(np.any([own.coverage(case.grid) for own in annotations], axis=0)[box.slices[0]])
    most = max(MOST_VOXELS * box.shape[0] // box.size, 1)
    voxels = np.zeros(box.shape, bool)
    voxels[slices[max(len(slices) - most, 0) // 2 :][:most]] = True
    return Mask.of(voxels, box.start)


def _folds[Handle: Named](structure: str, examples: Sequence[_Example[Handle]], seed: int) -> list[_Fold[Handle]]:
    numbers, folds = np.random.default_rng(zlib.crc32(str(seed).encode())).permutation(len(examples)) % FOLDS, []
    for fold in range(FOLDS):
        training = [example for example, number in zip(examples, numbers) if number != fold]
        labels = {
            method: np.concatenate([example.masks[method].contains(example.voxels) for example in training])
            for method in training[0].masks
        }
        tests = [example for example, number in zip(examples, numbers) if number == fold]
        folds.append(_Fold(structure, np.vstack([example.features for example in training]), labels, tests))
    return folds


def _validate[Handle: Named](
    load: Callable[[Handle], Case], seed: int, fold: _Fold[Handle]
) -> list[list[dict[str, Any]] | Failure]:
    from sklearn.ensemble import RandomForestClassifier

    # Methods often agree on every sample, and then share a forest.
    distinct = {labels.tobytes(): labels for labels in fold.labels.values()}
    grown = {
        key: RandomForestClassifier(TREES, max_depth=DEPTH, random_state=seed % 2**32).fit(fold.features, labels)
        for key, labels in distinct.items()
    }
    forests = {method: grown[labels.tobytes()] for method, labels in fold.labels.items()}
    return [attempt(partial(_test, load, forests, fold.structure), example) for example in fold.tests]


def _test[Handle: Named](
    load: Callable[[Handle], Case], forests: Mapping[str, Any], structure: str, example: _Example[Handle]
) -> list[dict[str, Any]]:
    case, region = reading_once(load(example.handle)), example.region
    chances = {forest: np.empty(region.count) for forest in forests.values()}
    for positions, features in _features(case, region).batches(region.indices()):
        for forest, chance in chances.items():
            chance[positions] = forest.predict_proba(features) @ forest.classes_
    found = {}
    for forest, chance in chances.items():
        # Equation 15.
        evidence = Evidence(Mask(), region, np.log(chance + EPSILON) - np.log(1 - chance + EPSILON))
        (found[forest],) = cut([evidence], case.grid, case.image, SMOOTHNESS)
    pairs = {method: (found[forest], example.masks[method] & region) for method, forest in forests.items()}
    return score(pairs, case.grid, case=example.handle.name, structure=structure, against="own consensus")


def _features(case: Case, region: Mask) -> Features:
    assert case.image is not None
    return Features(case.image, region.box)
