"""How well a whole panel agrees: on voxels in one case, and on volumes across cases."""

from __future__ import annotations

from collections.abc import Sequence

import numpy as np

from curate.auditing.ballot import Ballot
from curate.grid import Array
from curate.metrics import bits


def voxel_agreement(ballot: Ballot, voters: Sequence[int]) -> dict[str, float]:
    """Dice, Krippendorff's alpha and the disputed share; nothing if they are undefined.

    All three need only the number of votes on each voxel, so they are exact for pooled votes too.
    """
    turnout = ballot.looked[list(voters), ballot.box.slices[0]].sum(axis=0)
    at_least = np.array([bits.count_by_slice(level) for level in ballot.at_least(voters, len(voters))[1:]], float)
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


def volume_sums(cases: Sequence[Sequence[float]]) -> Array:
    """What each case adds to the analysis of variance behind `icc`."""
    centre = np.mean([np.mean(case) for case in cases])
    centred = [np.subtract(case, centre) for case in cases]
    return np.array([(1, len(v), len(v) ** 2, v.sum(), v.sum() ** 2 / len(v), v.var() * len(v)) for v in centred])


def icc(sums: Array) -> Array:
    """ICC(1) from `volume_sums` added over cases, along the last axis. Cases may have different raters."""
    cases, ratings, squares, total, between, within = np.moveaxis(sums, -1, 0)
    with np.errstate(invalid="ignore", divide="ignore"):
        between, within = (between - total**2 / ratings) / (cases - 1), within / (ratings - cases)
        per_case = (ratings - squares / ratings) / (cases - 1)
        value: Array = (between - within) / (between + (per_case - 1) * within)
    return value
