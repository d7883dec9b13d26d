"""Weighing the network's forecasts against the votes."""

from __future__ import annotations

import math
from functools import cached_property

import numpy as np
from scipy import ndimage

from curate.fusion.graph_cut import Evidence
from curate.fusion.learned.dispute import Dispute
from curate.fusion.learned.teaching import forecasts
from curate.fusion.method import Arrays
from curate.fusion.panel import MARGIN
from curate.grid import Array
from curate.mask import Mask, Patch

_VOTE = 0.25
"""The least that a further vote is worth beside the forecasts."""
_ECHO = 2.2
"""It is worth this many times the echo: how far forecasts merely repeat the mask that they were made from."""
_DETACHED = 0.25
"""Log-odds for an object that some rater missed: among many, omitting one costs more Dice than including it."""
_FIRM = 20
"""Log-odds that no smoothing outweighs: for a majority that the forecasts confirm, or that drew something thin."""
_ASIDE = np.array([(0, 2, 0), (0, 0, 2)])


class Verdict:
    """The chance that a further rater would mark each voxel of one structure."""

    def __init__(self, model: Arrays, dispute: Dispute) -> None:
        self.model, self.dispute, self.weights = model, dispute, np.ones(len(dispute.votes), np.float32)
        self.vote = _VOTE
        gain = self._weigh(dispute.open.indices()) if dispute.open else np.empty(0)
        self.evidence = Evidence(dispute.settled, dispute.open, gain)

    @cached_property
    def probability(self) -> Patch:
        """Near the outline, a further rater may differ even where all agreed; but never more likely than not."""
        dispute = self.dispute
        side = 2 * min(math.ceil(3 * dispute.width) + 2, MARGIN[1]) + 1
        drawn, settled = dispute.drawn.dense(dispute.box), dispute.settled.dense(dispute.box)
        near = ndimage.maximum_filter(drawn, (1, side, side)) & ~ndimage.minimum_filter(settled, (1, side, side))
        chances = self._mix(*self._opinions(Mask.of(near, dispute.box.start).indices()))
        values = settled.astype(np.float32)
        values[near] = chances.clip(0.5 * settled[near], np.where(drawn[near], 1, 0.49))
        return Patch(dispute.box, values)

    def _weigh(self, voxels: Array) -> Array:
        """Settle the weights on the disputed voxels, and give those voxels' log-odds against background."""
        forecast, said, looked = self._opinions(voxels)
        against = looked & ~said
        echo = np.mean(_mean(forecast, said) - _mean(forecast, against))
        self.vote = max(_VOTE, _ECHO * float(echo))
        if len(said) > 2 and not self.dispute.panel.pooled:
            # Of two raters, neither can be shown to be the one who errs.
            chances = self._mix(forecast, said, looked)
            errors = [np.abs(own - chances)[seen].mean() if seen.any() else 0.5 for own, seen in zip(said, looked)]
            self.weights = np.array(np.min(errors) / errors, np.float32)
        chances = self._mix(forecast, said, looked)
        gain: Array = np.log(chances / (1 - chances)) + np.float32(_DETACHED) * self.dispute.detached(voxels)
        majority = np.sign(said.sum(axis=0, dtype=np.float32) - against.sum(axis=0, dtype=np.float32))
        firm, overruled = majority * gain > 0, majority * gain < 0
        firm[overruled] = _thin(self.dispute, majority, voxels[overruled])
        gain += np.float32(_FIRM) * majority * firm
        if len(self.dispute.panel.votes) > 1:
            # Only some of those against it say background; if none does, the voxel must go to a structure.
            gain -= np.log(_mean(~self.dispute.said_other(voxels), against) + np.float32(1e-4))
        return gain

    def _opinions(self, voxels: Array) -> tuple[Array, Array, Array]:
        """Each (rater, voxel): the forecast from that rater's mask, the mask, and whether it counts there."""
        said = self.dispute.said(voxels)
        forecast = forecasts(self.model, self.dispute, voxels) if self.model else said.astype(np.float32)
        return forecast, said, self.dispute.looked[:, voxels[:, 0]]

    def _mix(self, forecast: Array, said: Array, looked: Array) -> Array:
        """A forecast has seen one vote already; the others update it as they would a Beta prior."""
        further, weights = (looked.sum(axis=0, dtype=np.float32) - 1) * self.vote, looked * self.weights[:, None]
        chances: Array = _mean(forecast + further * said, weights) / (1 + further)
        return chances


def _thin(dispute: Dispute, majority: Array, voxels: Array) -> Array:
    """Whether each voxel lies in a strand or a gap, one or two pixels wide, of what most raters drew."""
    mask = dispute.settled | dispute.open.chosen(majority > 0)
    own = mask.contains(voxels)
    across = [(mask.contains(voxels - step) != own) & (mask.contains(voxels + step) != own) for step in _ASIDE]
    thin: Array = np.logical_or(*across)
    return thin


def _mean(values: Array, weights: Array) -> Array:
    """Over the raters."""
    mean: Array = (values * weights).sum(axis=0, dtype=np.float32) / weights.sum(axis=0, dtype=np.float32)
    return mean
