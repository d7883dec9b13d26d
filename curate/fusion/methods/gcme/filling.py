"""Predicting the labels of raters who did not annotate a slice or a case (section 3.1)."""

import math
from collections.abc import Sequence

import numpy as np

from curate.fusion.methods.gcme.features import Features, tile_numbers
from curate.fusion.methods.gcme.forest import Forest, moments
from curate.fusion.methods.gcme.sampling import Sample, training_labels
from curate.grid import Array
from curate.model import Annotation

MAX_UNLABELLED = 300
"""At most this many of the voxels to be predicted join the training samples."""
MAX_PREDICTIONS = 100_000
"""Past about this many voxels, neighbours share a prediction. Their patches are nearly the same."""


def predict(
    features: Features, sample: Sample, votes: Sequence[Annotation], voxels: Array, trees: int, depth: int, seed: int
) -> Array:
    """Return the probability that a missing rater would have marked each voxel.

    One semi-supervised forest learns from all raters' labels on `sample`, and from some of `voxels` without labels.
    """
    unlabelled = features.at(_choose_unlabelled(sample, voxels, seed))
    training = np.concatenate([sample.features, unlabelled])
    labels = np.zeros((len(training), 2))
    labels[: len(sample.voxels)] = np.sum([training_labels(vote, sample.voxels) for vote in votes], axis=0)
    forest = Forest.grow(training, np.column_stack([labels, moments(training)]), trees, depth, seed)

    # The first voxel of each small tile is predicted for the whole tile. Usually a tile is a single voxel.
    side = math.ceil(math.sqrt(len(voxels) / MAX_PREDICTIONS))
    _, first_in_tile, tile_of_voxel = np.unique(tile_numbers(voxels, side), return_index=True, return_inverse=True)
    probability = np.empty(len(first_in_tile), np.float32)
    for positions, batch in features.batches(voxels[first_in_tile]):
        probability[positions] = forest.predict(batch)
    return probability[tile_of_voxel]


def _choose_unlabelled(sample: Sample, voxels: Array, seed: int) -> Array:
    """Return some of `voxels` at random. They come from no more slices than `sample` does, which bounds the cost."""
    random = np.random.default_rng(seed)
    slice_count = len(np.unique(sample.voxels[:, 0]))
    slices = random.permutation(np.unique(voxels[:, 0]))[:slice_count]
    eligible = voxels[np.isin(voxels[:, 0], slices)]
    return random.choice(eligible, min(MAX_UNLABELLED, len(eligible)), replace=False)
