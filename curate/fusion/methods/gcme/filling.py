"""Predicting the labels of raters who did not annotate a slice or a case (section 3.1)."""

import math
from collections.abc import Sequence

import numpy as np

from curate.fusion.methods.gcme.features import Features, squares
from curate.fusion.methods.gcme.forest import Forest, moments
from curate.fusion.methods.gcme.sampling import Sample, ballots
from curate.grid import Array
from curate.model import Annotation

UNLABELLED = 300
"""At most this many of the voxels to be predicted join the training samples."""
PREDICTIONS = 100_000
"""Past about this many voxels, neighbours share a prediction. Their patches are nearly the same."""


def predict(
    features: Features, sample: Sample, votes: Sequence[Annotation], voxels: Array, trees: int, depth: int, seed: int
) -> Array:
    """The chance that a missing rater would have marked each voxel, from one forest on everybody's labels."""
    unlabelled = features.at(_near(sample, voxels, seed))
    training = np.concatenate([sample.features, unlabelled])
    labels = np.zeros((len(training), 2))
    labels[: len(sample.voxels)] = np.sum([ballots(vote, sample.voxels) for vote in votes], axis=0)
    forest = Forest.grow(training, np.column_stack([labels, moments(training)]), trees, depth, seed)
    side = math.ceil(math.sqrt(len(voxels) / PREDICTIONS))
    first, cell = np.unique(squares(voxels, side), return_index=True, return_inverse=True)[1:]
    chance = np.empty(len(first), np.float32)
    for positions, batch in features.batches(voxels[first]):
        chance[positions] = forest.predict(batch)
    return chance[cell]


def _near(sample: Sample, voxels: Array, seed: int) -> Array:
    """Some of `voxels`, from no more slices than the labelled sample has."""
    random = np.random.default_rng(seed)
    slices = random.permutation(np.unique(voxels[:, 0]))[: len(np.unique(sample.voxels[:, 0]))]
    candidates = voxels[np.isin(voxels[:, 0], slices)]
    return random.choice(candidates, min(UNLABELLED, len(candidates)), replace=False)
