"""The paper's protocol (section 6.3): how well a forest learns each method's consensus from the image."""

import zlib
from collections import Counter
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from functools import partial
from itertools import repeat

import numpy as np

from curate.comparison.trial import CaseContents, FittedMethod, Rows, Trial, for_training, score, without
from curate.fusion.engine import reading_once
from curate.fusion.graph_cut import Evidence, cut
from curate.fusion.methods.gcme.features import Features
from curate.fusion.methods.gcme.forest import Forest
from curate.fusion.methods.gcme.sampling import MARKED_SHARE
from curate.fusion.panel import MARGIN
from curate.grid import Array, Box
from curate.mask import Mask
from curate.model import Case
from curate.tasks import Failure, attempt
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
class _Example:
    """One structure of one case."""

    case: CaseContents
    region: Mask
    masks: Mapping[str, Mask]
    """Each method's consensus."""
    voxels: Array
    """The indices of the voxels that were sampled for training."""
    features: Array


@dataclass(frozen=True)
class _Fold:
    """The training data of one fold of the cross-validation, and the examples that it is tested on."""

    structure: str
    features: Array
    labels: Mapping[str, Array]
    """For each method, whether its consensus holds each of the training voxels."""
    tests: Sequence[_Example]


def score_by_classifier(trial: Trial) -> None:
    """Fuse every case with every method, and cross-validate a forest on each method's masks."""
    seed, cases = trial.options.seed, for_training([case for case in trial.cases if case.has_image and case.voters])
    if len(cases) < len(trial.cases):
        total = counted(len(trial.cases), "case")
        trial.notes.append(f"{len(cases)} of {total} take part; each needs an image and a mask.")
    case_counts = Counter(structure for case in cases for structure in case.voters)
    samples_per_case = {structure: SAMPLES // count + 1 for structure, count in case_counts.items()}
    outcomes = trial.run(partial(_examples, trial.fit_methods({}), samples_per_case, seed), cases, "Fusing")
    by_case = list(trial.successes([case.name for case in cases], outcomes))

    for structure in sorted(case_counts):
        examples = [own[structure] for own in by_case if structure in own]
        if len(examples) < FOLDS:
            trial.notes.append(f"{structure} is in {counted(len(examples), 'case')}, and {FOLDS} folds need {FOLDS}.")
            continue
        folds = _folds(structure, examples, seed)
        for fold, outcome in zip(folds, trial.run(partial(_validate, seed), folds, "Validating")):
            tested = repeat(outcome) if isinstance(outcome, Failure) else outcome
            for rows in trial.successes([example.case.name for example in fold.tests], tested):
                trial.rows += rows
    if trial.rows:
        trial.notes.append(CIRCULAR)


def _examples(
    methods: Sequence[FittedMethod], samples: Mapping[str, int], seed: int, contents: CaseContents
) -> dict[str, _Example]:
    """Fuse one case with every method, and sample the voxels of each structure."""
    case = without(reading_once(contents.load()), frozenset())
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
        examples[structure] = _Example(contents, region, masks, voxels, _features(case, region).at(voxels))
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


def _folds(structure: str, examples: Sequence[_Example], seed: int) -> list[_Fold]:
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


def _validate(seed: int, fold: _Fold) -> list[Rows | Failure]:
    """Train a forest on each method's labels, and return the rows of each of the fold's test examples."""
    # Methods often agree on every sample, and then share a forest.
    distinct = {labels.tobytes(): np.column_stack([~labels, labels]) for labels in fold.labels.values()}
    grown = {key: Forest.grow(fold.features, votes, TREES, DEPTH, seed % 2**32) for key, votes in distinct.items()}
    forests = {method: grown[labels.tobytes()] for method, labels in fold.labels.items()}
    return [attempt(partial(_test, forests, fold.structure), example) for example in fold.tests]


def _test(forests: Mapping[str, Forest], structure: str, example: _Example) -> Rows:
    """Segment one example with each method's forest, and score that against the method's own consensus."""
    case, region = reading_once(example.case.load()), example.region
    probabilities = {forest: np.empty(region.count) for forest in forests.values()}
    for positions, features in _features(case, region).batches(region.indices()):
        for forest, probability in probabilities.items():
            probability[positions] = forest.predict(features)
    found = {}
    for forest, probability in probabilities.items():
        # This is equation 15 of the paper.
        evidence = Evidence(Mask(), region, np.log(probability + EPSILON) - np.log(1 - probability + EPSILON))
        (found[forest],) = cut([evidence], case.grid, case.image, SMOOTHNESS)
    pairs = {method: (found[forest], example.masks[method] & region) for method, forest in forests.items()}
    return score(pairs, case.grid, case=case.name, structure=structure, against="own consensus")


def _features(case: Case, region: Mask) -> Features:
    assert case.image is not None
    return Features(case.image, region.box)
