"""The chance that a further rater would mark each voxel, from the network's forecasts and the votes."""

import math
from typing import NamedTuple

import numpy as np

from curate.fusion.graph_cut import Evidence
from curate.fusion.method import Arrays
from curate.fusion.methods.learned.dispute import Dispute
from curate.fusion.methods.learned.habits import habits_matter
from curate.fusion.methods.learned.network import forecasts
from curate.fusion.methods.learned.outline import signed_depths
from curate.fusion.panel import MARGIN
from curate.grid import Array
from curate.mask import Mask, Patch

_DETACHED = 0.5
"""The log-odds added, with two raters, to a slice of an object that one left out: omitting it costs more Dice."""
_FIRM = 20
"""Log-odds that no smoothing outweighs."""
_SHAPE = 3
"""With habits undone, the outlines' mean is a good guess. These are its log-odds for each width of the band."""
_MANY_VOTES = 12
"""Beyond so many, each vote gains on the forecasts, which share one network's errors and do not improve in number."""
_SHARPER = 1.3
"""Trained mostly near disputes, the network is too timid, so the probability map's log-odds are stretched by this."""


class _Opinions(NamedTuple):
    """Arrays of (rater, voxel)."""

    forecast: Array
    """What the network expects of a further rater, given this rater's mask."""
    marked: Array
    counting: Array


class Posterior:
    """The evidence for one structure, as the graph cut and the probability map need it."""

    def __init__(self, model: Arrays, dispute: Dispute) -> None:
        self.model, self.dispute = model, dispute
        self.weights = np.ones(len(dispute.votes), np.float32)
        self.vote_worth = _vote_worth(np.empty(0))
        gain = self._log_odds(dispute.open.indices()) if dispute.open else np.empty(0)
        self.evidence = Evidence(dispute.settled, dispute.open, gain)

    def whole_map(self) -> Patch:
        return self.map_on(Mask.full(self.dispute.box))

    def map_on(self, voxels: Mask) -> Patch:
        """The map on these voxels.

        Near the outline a further rater may differ even where all agreed, but is never likelier to.
        """
        dispute, box = self.dispute, voxels.box & self.dispute.box
        reach = min(math.ceil(3 * dispute.width) + 2, MARGIN[1])
        around = box.grown((0, reach, reach)) & dispute.box
        unsettled = Mask.full(around) - dispute.settled
        near = voxels.cropped(box) & dispute.drawn.cropped(around).widened(reach) & unsettled.widened(reach)
        indices = near.indices()
        chances = self._mix(self._opinions(indices), self.vote_worth).clip(0, 1)
        chances = chances**_SHARPER / (chances**_SHARPER + (1 - chances) ** _SHARPER)
        values = dispute.settled.dense(box).astype(np.float32)
        least, most = 0.5 * dispute.settled.contains(indices), np.where(dispute.drawn.contains(indices), 1, 0.49)
        values[near.dense(box)] = chances.clip(least, most)
        return Patch(box, values)

    def _log_odds(self, voxels: Array) -> Array:
        """The log-odds of the disputed voxels against background. This also settles the raters' weights."""
        dispute, opinions = self.dispute, self._opinions(voxels)
        forecast, marked, counting = opinions
        against, detached = counting & ~marked, dispute.detached(voxels)
        echo = _mean(forecast, marked) - _mean(forecast, against)
        self.vote_worth = _vote_worth(echo)
        worth = np.where(detached, _vote_worth(echo[detached]), _vote_worth(echo[~detached]))
        # Of two raters, neither can be shown to be the one who errs.
        if len(marked) > 2 and not dispute.panel.pooled:
            chances = self._mix(opinions, worth)
            errors = [np.abs(own - chances)[seen].mean() if seen.any() else 0.5 for own, seen in zip(marked, counting)]
            self.weights = np.array(np.min(errors) / errors, np.float32)
        chances = self._mix(opinions, worth)
        gain: Array = np.log(chances / (1 - chances)) + np.float32(_DETACHED / (len(marked) - 1)) * detached
        if habits_matter(dispute.panel, dispute.structure, self.model):
            gain += _SHAPE * self._mean_depth(voxels, counting)
        majority = np.sign(marked.sum(axis=0, dtype=np.float32) - against.sum(axis=0, dtype=np.float32))
        gain += _FIRM * majority * _upheld(dispute, voxels, majority, gain)
        if len(dispute.panel.votes) > 1:
            # Only some of those against it say background. If none does, the voxel must go to a structure.
            otherwise = [dispute.panel.marked_otherwise(vote, dispute.open).contains(voxels) for vote in dispute.votes]
            gain -= np.log(_mean(~np.stack(otherwise), against) + np.float32(1e-4))
        return gain

    def _mean_depth(self, voxels: Array, counting: Array) -> Array:
        """How far inside the raters' outlines each voxel lies on average, in widths of the disputed band."""
        dispute = self.dispute
        depths = np.array([signed_depths(vote.mask, voxels, dispute.box, dispute.panel.grid) for vote in dispute.votes])
        return _mean((depths / max(dispute.width, 1)).clip(-3, 3), counting)

    def _opinions(self, voxels: Array) -> _Opinions:
        counting = self.dispute.counting(voxels)
        marked = self.dispute.marked(voxels) & counting
        forecast = forecasts(self.model, self.dispute, voxels) if "kinds" in self.model else marked.astype(np.float32)
        return _Opinions(forecast, marked, counting)

    def _mix(self, opinions: _Opinions, worth: Array | np.float32) -> Array:
        """The chance for each voxel. A forecast has seen one vote, and the others update it as they do a Beta prior."""
        forecast, marked, counting = opinions
        others = np.maximum(counting.sum(axis=0, dtype=np.float32) - 1, 0)
        further = others * worth * np.maximum(others / _MANY_VOTES, 1)
        chances: Array = _mean(forecast + further * marked, counting * self.weights[:, None]) / (1 + further)
        return chances


def _vote_worth(echo: Array) -> np.float32:
    """How much a vote counts beside a forecast.

    `echo` is how far each forecast merely follows the mask that it was made from. The more they do, the less the
    image tells, and the more the votes count.
    """
    mean_echo = float(echo.sum()) / max(len(echo), 1)
    return np.float32(0.25 * math.exp(8 * max(mean_echo - 0.1, 0)))


def _upheld(dispute: Dispute, voxels: Array, majority: Array, gain: Array) -> Array:
    """Whether the majority stands at each voxel: if the forecasts confirm it, or in its thin strands and gaps."""
    upheld: Array = majority * gain > 0
    overruled = majority * gain < 0
    mask, doubted = dispute.settled | dispute.open.chosen(majority > 0), voxels[overruled]
    own = mask.contains(doubted)
    for step in ((0, 2, 0), (0, 0, 2)):
        upheld[overruled] |= (mask.contains(doubted - step) != own) & (mask.contains(doubted + step) != own)
    return upheld


def _mean(values: Array, weights: Array) -> Array:
    """The weighted mean over the raters, and 0 where nobody has a weight."""
    total = np.maximum(weights.sum(axis=0, dtype=np.float32), np.float32(1e-30))
    mean: Array = (values * weights).sum(axis=0, dtype=np.float32) / total
    return mean
