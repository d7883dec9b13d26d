"""Self-consistency (equations 6 to 8): how well the image's features separate what a rater marked from the rest."""

from __future__ import annotations

from collections.abc import Mapping, Sequence

from curate.fusion.gcme.features import Features
from curate.fusion.gcme.forest import Forest
from curate.fusion.gcme.sampling import Sample, ballots
from curate.fusion.panel import Panel
from curate.model import Annotation


def self_consistency(panel: Panel, structure: str, trees: int = 12, samples: int = 1000) -> dict[str, float]:
    """In bits, for each person who drew the structure; for nobody without an image. The defaults suit large audits."""
    if panel.image is None or panel.pooled or not any(vote.mask for vote in panel.votes[structure]):
        return {}
    sample = Sample.draw(panel, structure, Features(panel.image, panel.box(structure)), samples)
    return scores(sample, panel.votes[structure], trees, 20, panel.seed)


def scores(sample: Sample, votes: Sequence[Annotation], trees: int, depth: int, seed: int) -> dict[str, float]:
    """One forest a rater. All share their voxels and random numbers, so that equal masks score exactly alike."""
    result = {}
    for vote in votes:
        if vote.mask:
            tallies = ballots(vote, sample.voxels)
            known = tallies.any(axis=1)
            result[vote.rater] = Forest.grow(sample.features[known], tallies[known], trees, depth, seed).performance()
    return result


def weights(consistency: Mapping[str, float]) -> dict[str, float]:
    """2·SC − 1 of equations 10 to 13, from 1 for the most consistent rater down to 0.5.

    Scores within about a fifth of each other differ mostly by chance, yet a slight lead adds up over a disputed area
    until it overrules the image's edges. The cube lets only a clear shortfall count.
    """
    best = max(consistency.values(), default=0)
    return {rater: 1 - (1 - score / best) ** 3 / 2 if best > 0 else 1.0 for rater, score in consistency.items()}
