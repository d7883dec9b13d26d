"""Weighing the network's forecasts against the votes, and cutting the result."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass
from functools import partial

import numpy as np

from curate.errors import UsageError
from curate.fusion.graph_cut import Evidence, cut
from curate.fusion.learned.dispute import Dispute
from curate.fusion.learned.teaching import examples, forecasts, teach
from curate.fusion.method import Arrays, Method
from curate.fusion.panel import Panel
from curate.grid import Array
from curate.mask import Patch
from curate.model import Consensus

_WORTH = 3
"""The image counts as this many votes."""
_DETACHED = 0.25
"""Log-odds in favour of an object that some rater missed: Dice loses more by omitting it than by including it."""
_WIDEST = 12
"""Disputes wider than this many pixels are smoothed no more strongly."""


@dataclass(frozen=True)
class Learned(Method):
    uses_image = True
    learns = True
    decides_presence = True

    smoothing: float = 0.05
    """The strength of the graph cut, for each pixel that the disputed band is wide."""

    def __post_init__(self) -> None:
        if not 0 <= self.smoothing < np.inf:
            raise UsageError(f"learned's smoothing must be 0 or more, not {self.smoothing}.")

    def sample(self, panel: Panel, share: float) -> Arrays:
        return examples(panel, share)

    def fit(self, samples: Sequence[Arrays]) -> Arrays:
        return teach(samples)

    def fuse(self, panel: Panel, model: Arrays) -> dict[str, Consensus]:
        disputes = [Dispute(panel, structure) for structure in panel.votes]
        width = min(float(np.median([dispute.width for dispute in disputes])), _WIDEST)
        masks = cut([_evidence(model, each) for each in disputes], panel.grid, panel.image, self.smoothing * width)
        return {
            each.structure: Consensus(mask, partial(_probability, model, each), {v.rater: 1.0 for v in each.votes})
            for each, mask in zip(disputes, masks)
        }


def _chances(model: Arrays, dispute: Dispute, voxels: Array) -> Array:
    said, looked = dispute.said(voxels), dispute.looked[:, voxels[:, 0]]
    voters = looked.sum(axis=0)
    forecast = (forecasts(model, dispute, voxels) if model else said) * looked
    trust = (_WORTH + 1) / (_WORTH + voters)
    return (trust * forecast.sum(axis=0) + (1 - trust) * said.sum(axis=0)) / voters


def _evidence(model: Arrays, dispute: Dispute) -> Evidence:
    voxels = dispute.open.indices()
    if not len(voxels):
        return Evidence(dispute.settled, dispute.open, np.empty(0))
    chances = _chances(model, dispute, voxels)
    gain = np.log(chances / (1 - chances)) + _DETACHED * dispute.detached(voxels)
    if len(dispute.panel.votes) > 1:
        against = dispute.looked[:, voxels[:, 0]] & ~dispute.said(voxels)
        gain -= np.log(((against & ~dispute.said_other(voxels)).sum(axis=0) + 1e-4) / against.sum(axis=0))
    return Evidence(dispute.settled, dispute.open, gain)


def _probability(model: Arrays, dispute: Dispute) -> Patch:
    box = dispute.drawn.box
    values = dispute.settled.dense(box).astype(np.float32)
    values[dispute.open.dense(box)] = _chances(model, dispute, dispute.open.indices())
    return Patch(box, values)
