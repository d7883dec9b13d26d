"""Self-consistency (equations 6 to 8): how well the image's features separate what a rater marked from the rest."""

import math
from collections.abc import Mapping, Sequence

import numpy as np

from curate.fusion.methods.gcme.features import Features
from curate.fusion.methods.gcme.forest import Forest
from curate.fusion.methods.gcme.sampling import SAMPLES, Sample, ballots
from curate.fusion.panel import Panel
from curate.model import Annotation


def self_consistency(panel: Panel, structure: str, trees: int = 12, samples: int = SAMPLES) -> dict[str, float]:
    """From 0 to 1, for each person who drew the structure, if there is an image. The defaults suit large audits."""
    if panel.image is None or panel.pooled or not any(vote.mask for vote in panel.votes[structure]):
        return {}
    sample = Sample.draw(panel, structure, Features(panel.image, panel.box(structure)), samples)
    return scores(sample, panel.votes[structure], trees, 20, panel.seed)


def scores(sample: Sample, votes: Sequence[Annotation], trees: int, depth: int, seed: int) -> dict[str, float]:
    """One forest a rater. All share their voxels and random numbers, so that equal masks score exactly alike."""
    return {vote.rater: _score(sample, vote, trees, depth, seed) for vote in votes if vote.mask}


def weights(consistency: Mapping[str, float]) -> dict[str, float]:
    """2·SC − 1 of equations 10 to 13, from 1 for the most consistent rater down to 0.5.

    Scores within about a fifth of each other differ mostly by chance, yet a slight lead adds up over a disputed area
    until it overrules the image's edges. The cube lets only a clear shortfall count.
    """
    best = max(consistency.values(), default=0)
    return {rater: 1 - (1 - score / best) ** 3 / 2 if best > 0 else 1.0 for rater, score in consistency.items()}


def _score(sample: Sample, vote: Annotation, trees: int, depth: int, seed: int) -> float:
    tallies = ballots(vote, sample.voxels)
    known = tallies.any(axis=1)
    if not tallies.any(axis=0).all():
        return 0.0
    shares = tallies[known].mean(axis=0)
    gain = Forest.grow(sample.features[known], tallies[known], trees, depth, seed).performance()
    # The bare gain favours masks that are too large, and its share of the entropy those that are too small.
    return gain / math.sqrt(-shares @ np.log2(shares))
