"""How well a whole panel agrees on the voxels of one case."""

from collections.abc import Sequence

import numpy as np

from curate.metrics import bits
from curate.votes.counts import VoteCounts


def voxel_agreement(vote_counts: VoteCounts, voters: Sequence[int]) -> dict[str, float]:
    """Dice, Krippendorff's alpha and the disputed share; nothing if they are undefined.

    All three need only the number of votes on each voxel, so they are exact for pooled votes too.
    """
    turnout = vote_counts.annotated_slices[list(voters), vote_counts.box.slices[0]].sum(axis=0)
    at_least = np.array([bits.count_by_slice(level) for level in vote_counts.at_least(voters, len(voters))[1:]], float)
    voxels, turnout = -np.diff(at_least, axis=0, append=0)[:, turnout > 1], turnout[turnout > 1]
    """[k - 1, slice]: the voxels with exactly k votes."""
    if not voxels.any():
        return {}
    votes = np.arange(1, len(voters) + 1)[:, None]
    # As much background as anybody marked: the image's own would drive alpha up with every empty voxel.
    marks, values = (voxels * votes).sum(), 2 * (voxels * turnout).sum()
    disagreements = (voxels * votes * (turnout - votes) / (turnout - 1)).sum()
    return {
        "dice": float((voxels * votes * (votes - 1)).sum() / (voxels * votes * (turnout - 1)).sum()),
        "alpha": float(1 - (values - 1) * disagreements / (marks * (values - marks))),
        "disputed": float((voxels * (votes < turnout)).sum() / voxels.sum()),
    }
