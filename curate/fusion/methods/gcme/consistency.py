"""Self-consistency (equations 6 to 8): how well the image's features separate what a rater marked from the rest."""

import math
from collections.abc import Mapping, Sequence

import numpy as np

from curate.fusion.methods.gcme.features import Features
from curate.fusion.methods.gcme.forest import Forest
from curate.fusion.methods.gcme.sampling import SAMPLES, Sample, training_labels
from curate.fusion.panel import Panel
from curate.model import Annotation

_DEPTH = 20
"""The depth of the paper's trees."""


def self_consistency(panel: Panel, structure: str, trees: int = 12, samples: int = SAMPLES) -> dict[str, float]:
    """Return a score from 0 to 1 for each rater who drew the structure.

    There are no scores without an image, or for pooled votes. The defaults are cheap enough for a large audit.
    """
    if panel.image is None or panel.pooled or not any(vote.mask for vote in panel.votes[structure]):
        return {}
    sample = Sample.draw(panel, structure, Features(panel.image, panel.box(structure)), samples)
    return scores(sample, panel.votes[structure], trees, _DEPTH, panel.seed)


def scores(sample: Sample, votes: Sequence[Annotation], trees: int, depth: int, seed: int) -> dict[str, float]:
    """Return the score of each rater who drew something, from a forest that is grown on their labels.

    All forests use the same voxels and random numbers, so that equal masks get exactly the same score.
    """
    return {vote.rater: _score(sample, vote, trees, depth, seed) for vote in votes if vote.mask}


def weights(consistency: Mapping[str, float]) -> dict[str, float]:
    """Return 2·SC − 1 of equations 10 to 13, which runs from 1 for the most consistent rater down to 0.5.

    Scores within about a fifth of each other differ mostly by chance, yet a slight lead adds up over a disputed area
    until it overrules the image's edges. The shortfall is therefore cubed, so that only a clear one counts.
    """
    best = max(consistency.values(), default=0)
    if best <= 0:
        return dict.fromkeys(consistency, 1.0)
    return {rater: 1 - (1 - score / best) ** 3 / 2 for rater, score in consistency.items()}


def _score(sample: Sample, vote: Annotation, trees: int, depth: int, seed: int) -> float:
    labels = training_labels(vote, sample.voxels)
    has_both_classes = labels.any(axis=0).all()
    if not has_both_classes:
        return 0.0
    labelled = labels.any(axis=1)
    gain = Forest.grow(sample.features[labelled], labels[labelled], trees, depth, seed).performance()
    class_shares = labels[labelled].mean(axis=0)
    entropy = -class_shares @ np.log2(class_shares)
    # The bare gain favours masks that are too large, and the gain divided by the entropy favours those that are too
    # small. The square root lies between the two.
    return gain / math.sqrt(entropy)
