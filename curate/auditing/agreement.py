"""How well all the raters of one case agree on its voxels."""

from collections.abc import Sequence

import numpy as np

from curate.metrics import bits
from curate.metrics.overlap import dice_of_counts
from curate.votes.counts import VoteCounts


def voxel_agreement(vote_counts: VoteCounts, voters: Sequence[int]) -> dict[str, float]:
    """Return the columns `dice`, `conformity_index`, `alpha` and `disputed`, or none if nothing can be compared.

    They need only the number of votes on each voxel, so they are exact for pooled votes too.
    """
    raters = vote_counts.annotated_slices[list(voters), vote_counts.box.slices[0]].sum(axis=0)
    at_least = np.array([bits.count_by_slice(level) for level in vote_counts.at_least(voters, len(voters))[1:]], float)
    # Row k - 1 counts the voxels with exactly k votes, on each slice that two raters or more annotated.
    voxels = -np.diff(at_least, axis=0, append=0)[:, raters > 1]
    raters = raters[raters > 1]
    if not voxels.any():
        return {}
    votes = np.arange(1, len(voters) + 1)[:, None]

    # These two are sums over all ordered pairs of raters.
    shared = float((voxels * votes * (votes - 1)).sum())
    sizes = float((voxels * votes * (raters - 1)).sum())

    # Alpha takes as much background as anybody marked. The image's own would drive it up with every empty voxel.
    marks, labels = (voxels * votes).sum(), 2 * (voxels * raters).sum()
    disagreements = (voxels * votes * (raters - votes) / (raters - 1)).sum()
    return {
        "dice": dice_of_counts(shared, sizes, sizes),
        "conformity_index": shared / (2 * sizes - shared),
        "alpha": float(1 - (labels - 1) * disagreements / (marks * (labels - marks))),
        "disputed": float((voxels * (votes < raters)).sum() / voxels.sum()),
    }
