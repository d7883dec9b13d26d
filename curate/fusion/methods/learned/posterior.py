"""Weighing the network's forecasts against the votes."""

import math
from functools import cached_property

import numpy as np
from scipy import ndimage

from curate.fusion.graph_cut import Evidence
from curate.fusion.method import Arrays
from curate.fusion.methods.learned.dispute import Dispute
from curate.fusion.methods.learned.teaching import forecasts
from curate.fusion.panel import MARGIN
from curate.grid import Array
from curate.mask import Mask, Patch

_DETACHED = 0.5
"""Log-odds, with two raters, for an object that one missed: omitting it costs more Dice than including it."""
_FIRM = 20
"""Log-odds that no smoothing outweighs."""
_SHARPER = 1.3
"""Taught mostly near disputes, the network is too timid; this stretches the probability map's log-odds."""


class Verdict:
    """The chance that a further rater would mark each voxel of one structure."""

    def __init__(self, model: Arrays, dispute: Dispute) -> None:
        self.model, self.dispute = model, dispute
        self.weights, self.worth = np.ones(len(dispute.votes), np.float32), _worth(np.empty(0))
        gain = self._weigh(dispute.open.indices()) if dispute.open else np.empty(0)
        self.evidence = Evidence(dispute.settled, dispute.open, gain)

    @cached_property
    def probability(self) -> Patch:
        """Near the outline, a further rater may differ even where all agreed; but never more likely than not."""
        dispute = self.dispute
        side = 2 * min(math.ceil(3 * dispute.width) + 2, MARGIN[1]) + 1
        drawn, settled = dispute.drawn.dense(dispute.box), dispute.settled.dense(dispute.box)
        near = ndimage.maximum_filter(drawn, (1, side, side)) & ~ndimage.minimum_filter(settled, (1, side, side))
        chances = self._mix(*self._opinions(Mask.of(near, dispute.box.start).indices()), self.worth)
        chances = chances.clip(0, 1)
        chances = chances**_SHARPER / (chances**_SHARPER + (1 - chances) ** _SHARPER)
        values = settled.astype(np.float32)
        values[near] = chances.clip(0.5 * settled[near], np.where(drawn[near], 1, 0.49))
        return Patch(dispute.box, values)

    def _weigh(self, voxels: Array) -> Array:
        """Settle the weights on the disputed voxels, and give those voxels' log-odds against background."""
        forecast, said, annotated_slices = self._opinions(voxels)
        against = annotated_slices & ~said
        echo, detached = _mean(forecast, said) - _mean(forecast, against), self.dispute.detached(voxels)
        self.worth = _worth(echo)
        worth = np.where(detached, _worth(echo[detached]), _worth(echo[~detached]))
        if len(said) > 2 and not self.dispute.panel.pooled:
            # Of two raters, neither can be shown to be the one who errs.
            chances = self._mix(forecast, said, annotated_slices, worth)
            errors = [
                np.abs(own - chances)[seen].mean() if seen.any() else 0.5 for own, seen in zip(said, annotated_slices)
            ]
            self.weights = np.array(np.min(errors) / errors, np.float32)
        chances = self._mix(forecast, said, annotated_slices, worth)
        gain: Array = np.log(chances / (1 - chances)) + np.float32(_DETACHED / (len(said) - 1)) * detached
        majority = np.sign(said.sum(axis=0, dtype=np.float32) - against.sum(axis=0, dtype=np.float32))
        gain += _FIRM * majority * _upheld(self.dispute, voxels, majority, gain)
        if len(self.dispute.panel.votes) > 1:
            # Only some of those against it say background; if none does, the voxel must go to a structure.
            gain -= np.log(_mean(~self.dispute.said_other(voxels), against) + np.float32(1e-4))
        return gain

    def _opinions(self, voxels: Array) -> tuple[Array, Array, Array]:
        """Each (rater, voxel): the forecast from that rater's mask, the mask, and whether it counts there."""
        said = self.dispute.said(voxels)
        forecast = forecasts(self.model, self.dispute, voxels) if self.model else said.astype(np.float32)
        return forecast, said, self.dispute.annotated_slices[:, voxels[:, 0]]

    def _mix(self, forecast: Array, said: Array, annotated_slices: Array, worth: Array | np.float32) -> Array:
        """A forecast has seen one vote already; the others update it as they would a Beta prior."""
        further, weights = (
            (annotated_slices.sum(axis=0, dtype=np.float32) - 1) * worth,
            annotated_slices * self.weights[:, None],
        )
        chances: Array = _mean(forecast + further * said, weights) / (1 + further)
        return chances


def _worth(echo: Array) -> np.float32:
    """Of a vote beside the forecasts: more, the more that they merely echo the masks that they were made from."""
    return np.float32(0.25 * math.exp(8 * max(float(echo.sum()) / max(len(echo), 1) - 0.1, 0)))


def _upheld(dispute: Dispute, voxels: Array, majority: Array, gain: Array) -> Array:
    """Where the majority stands: if the forecasts confirm it, and in its strands and gaps of one or two pixels."""
    upheld: Array = majority * gain > 0
    overruled = majority * gain < 0
    mask, doubted = dispute.settled | dispute.open.chosen(majority > 0), voxels[overruled]
    own = mask.contains(doubted)
    for step in ((0, 2, 0), (0, 0, 2)):
        upheld[overruled] |= (mask.contains(doubted - step) != own) & (mask.contains(doubted + step) != own)
    return upheld


def _mean(values: Array, weights: Array) -> Array:
    """Over the raters."""
    mean: Array = (values * weights).sum(axis=0, dtype=np.float32) / weights.sum(axis=0, dtype=np.float32)
    return mean
