"""The paper's protocol (section 6.3): how well a forest learns each method's consensus from the image."""

import zlib
from collections import Counter
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from functools import partial
from typing import Any

import numpy as np

from curate.comparison.fitting import FittedMethod, fit_methods, without
from curate.comparison.inventory import CaseContents
from curate.comparison.options import CompareOptions
from curate.comparison.scoring import Scores, score
from curate.findings import failure
from curate.fusion.cohort import Named, training_cases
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

# The paper's settings for the folds, the forest and the graph cut.
FOLDS = 5
TREES, DEPTH = 50, 20
SMOOTHNESS = 0.06
EPSILON = 1e-5
"""This is added to a probability, so that its logarithm is finite."""
SAMPLES = 10_000
"""How many voxels of each structure, over all cases, a forest is trained on."""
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
    """Each method's consensus."""
    voxels: Array
    """The indices of the voxels that were sampled for training."""
    features: Array


@dataclass(frozen=True)
class _Fold[Handle: Named]:
    """The training data of one fold of the cross-validation, and the examples that it is tested on."""

    structure: str
    features: Array
    labels: Mapping[str, Array]
    """For each method, whether its consensus holds each of the training voxels."""
    tests: Sequence[_Example[Handle]]


def score_by_classifier[Handle: Named](
    cases: Sequence[CaseContents[Handle]], load: Callable[[Handle], Case], run: Mapper, options: CompareOptions
) -> Scores:
    """Fuse every case with every method, and cross-validate a forest on each method's masks."""
    scores = Scores()
    usable = training_cases([case for case in cases if case.has_image and case.voters])
    if len(usable) < len(cases):
        scores.notes.append(
            f"{len(usable)} of {counted(len(cases), 'case')} take part; each needs an image and a mask."
        )
    case_counts = Counter(structure for case in usable for structure in case.voters)
    samples_per_case = {structure: SAMPLES // count + 1 for structure, count in case_counts.items()}
    task = partial(_examples, load, fit_methods(cases, load, run, options, {}), samples_per_case, options.seed)
    examples: dict[str, list[_Example[Handle]]] = {structure: [] for structure in sorted(case_counts)}
    for case, outcome in zip(usable, run(task, [case.handle for case in usable], "Fusing")):
        if isinstance(outcome, Failure):
            scores.failures.append(failure(case.name, outcome.message))
        else:
            for structure, example in outcome.items():
                examples[structure].append(example)

    for structure, own in examples.items():
        if len(own) < FOLDS:
            scores.notes.append(f"{structure} is in {counted(len(own), 'case')}, and {FOLDS} folds need {FOLDS}.")
            continue
        folds = _folds(structure, own, options.seed)
        for fold, outcomes in zip(folds, run(partial(_validate, load, options.seed), folds, "Validating")):
            for index, example in enumerate(fold.tests):
                rows = outcomes if isinstance(outcomes, Failure) else outcomes[index]
                if isinstance(rows, Failure):
                    scores.failures.append(failure(example.handle.name, rows.message))
                else:
                    scores.rows += rows
    if scores.rows:
        scores.notes.append(CIRCULAR)
    return scores


def _examples[Handle: Named](
    load: Callable[[Handle], Case],
    methods: Sequence[FittedMethod],
    samples: Mapping[str, int],
    seed: int,
    handle: Handle,
) -> dict[str, _Example[Handle]]:
    """Fuse one case with every method, and sample the voxels of each structure."""
    case = without(reading_once(load(handle)), frozenset())
    fused = {method.name: method.fuse(case) for method in methods}
    random = np.random.default_rng(zlib.crc32(f"{seed}/{case.name}".encode()))
    examples = {}
    for structure in sorted(samples.keys() & case.structures):
        region = _region(case, structure)
        if not region:
            continue
        # Without a share from what somebody marked, the forest would hardly see a small structure.
        marked = (Mask.union(own.mask for own in case.of(structure)) & region) or region
        from_marked = round(MARKED_SHARE * samples[structure])
        parts = (marked, from_marked), (region, samples[structure] - from_marked)
        voxels = np.concatenate([random.choice(part.indices(), count) for part, count in parts])
        masks = {name: own.get(structure, Mask()) for name, own in fused.items()}
        examples[structure] = _Example(handle, region, masks, voxels, _features(case, region).at(voxels))
    return examples


def _region(case: Case, structure: str) -> Mask:
    """Return the region of interest. A slice that nobody annotated has no consensus, so it is not part of it."""
    annotations = case.of(structure)
    if not any(own.mask for own in annotations):
        return Mask()
    box = Box.around(own.mask.box for own in annotations).grown(MARGIN) & case.grid.box
    slices = np.flatnonzero(np.any([own.coverage(case.grid) for own in annotations], axis=0)[box.slices[0]])
    most_slices = max(MOST_VOXELS * box.shape[0] // box.size, 1)
    first = max(len(slices) - most_slices, 0) // 2
    voxels = np.zeros(box.shape, bool)
    voxels[slices[first : first + most_slices]] = True
    return Mask.of(voxels, box.start)


def _folds[Handle: Named](structure: str, examples: Sequence[_Example[Handle]], seed: int) -> list[_Fold[Handle]]:
    numbers = np.random.default_rng(zlib.crc32(str(seed).encode())).permutation(len(examples)) % FOLDS
    folds = []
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
    """Train a forest on each method's labels, and return the rows of each of the fold's test examples."""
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
    """Segment one example with each method's forest, and score that against the method's own consensus."""
    case, region = reading_once(load(example.handle)), example.region
    probabilities = {forest: np.empty(region.count) for forest in forests.values()}
    for positions, features in _features(case, region).batches(region.indices()):
        for forest, probability in probabilities.items():
            probability[positions] = forest.predict_proba(features) @ forest.classes_
    found = {}
    for forest, probability in probabilities.items():
        # This is equation 15 of the paper.
        evidence = Evidence(Mask(), region, np.log(probability + EPSILON) - np.log(1 - probability + EPSILON))
        (found[forest],) = cut([evidence], case.grid, case.image, SMOOTHNESS)
    pairs = {method: (found[forest], example.masks[method] & region) for method, forest in forests.items()}
    return score(pairs, case.grid, case=example.handle.name, structure=structure, against="own consensus")


def _features(case: Case, region: Mask) -> Features:
    assert case.image is not None
    return Features(case.image, region.box)
