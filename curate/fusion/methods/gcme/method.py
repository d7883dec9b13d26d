"""The paper's method: fill in missing labels, weigh raters by self-consistency, and cut the graph."""

import math
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from functools import partial
from typing import ClassVar

import numpy as np

from curate.errors import UsageError
from curate.fusion.graph_cut import Evidence, cut
from curate.fusion.method import Arrays, Method
from curate.fusion.panel import Panel
from curate.fusion.patterns.table import NOTHING_LEFT
from curate.grid import Array, Box
from curate.mask import Mask, Patch
from curate.model import Annotation, Consensus

PREDICTED_WEIGHT = 0.25
"""Of all predicted votes together: they come from one forest, and must never outweigh a person."""
MILD_SMOOTHNESS = 0.1
"""Up to this λ, a voxel's ten neighbours weigh less than a unanimous vote, so only disputed voxels are cut."""


@dataclass(frozen=True)
class Gcme(Method):
    trees: int = 50
    depth: int = 20
    smoothness: float = 0.06
    """λ in equation 9."""
    fill_in: bool = True
    """False is the paper's wSSL."""
    self_consistency: bool = True
    """False is the paper's wSC: raters count alike."""

    uses_image: ClassVar[bool] = True
    decides_presence: ClassVar[bool] = True
    fills_in: ClassVar[bool] = True

    def __post_init__(self) -> None:
        if not (1 <= self.trees <= 1000 and 1 <= self.depth <= 100 and 0 <= self.smoothness < math.inf):
            raise UsageError("gcme takes 1 to 1000 trees, a depth of 1 to 100, and a smoothness of 0 or more.")

    def fuse(self, panel: Panel, model: Arrays) -> dict[str, Consensus]:
        polls = {structure: self._poll(panel, structure) for structure in panel.votes}
        masks = cut([poll.evidence for poll in polls.values()], panel.grid, panel.image, self.smoothness)
        return {structure: poll.consensus(mask) for (structure, poll), mask in zip(polls.items(), masks)}

    def _poll(self, panel: Panel, structure: str) -> _Poll:
        people = [vote for vote in panel.votes[structure] if vote.coverage(panel.grid).any()]
        settled, disputed = self._divide(panel, structure, people)
        voxels = np.argwhere(disputed.dense()) + disputed.box.start
        filled = _missing_slices(panel, structure) if self.fill_in and _has_forests(panel) else {}
        gaps = np.isin(voxels[:, 0], [index for slices in filled.values() for index in slices])
        weights, chance = self._learn(panel, structure, people, voxels[gaps])

        # Equations 10 to 13 are a weighted vote. A vote for a rival structure is no vote for background.
        favour, against, voters, total = np.zeros((4, len(voxels)), np.float32)
        for vote in people:
            weight, annotated_slices = np.float32(weights[vote.rater]), vote.coverage(panel.grid)[voxels[:, 0]]
            marked = vote.mask.contains(voxels)
            favour += weight * marked
            against += weight * (annotated_slices & ~marked & ~_marked_otherwise(panel, vote, disputed.box, voxels))
            voters += annotated_slices
            total += weight * annotated_slices
        for tally, part in ((favour, chance), (against, 1 - chance), (voters, 1), (total, 1)):
            tally[gaps] += PREDICTED_WEIGHT * part
        return _Poll(Evidence(settled, disputed, (favour - against) / voters), favour / total, weights, filled)

    def _divide(self, panel: Panel, structure: str, people: Sequence[Annotation]) -> tuple[Mask, Mask]:
        """The voxels that are inside whatever the cut says, and those that it decides."""
        if self.smoothness > MILD_SMOOTHNESS:
            box = panel.box(structure)
            annotated = np.any([vote.coverage(panel.grid) for vote in people], axis=0)
            return Mask(), Mask.of(np.ones(box.shape, bool), box.start).on_slices(annotated)
        disputed = panel.disputed(structure)
        return panel.drawn(structure) - disputed, disputed

    def _learn(
        self, panel: Panel, structure: str, people: Sequence[Annotation], missing: Array
    ) -> tuple[dict[str, float], Array]:
        """Each person's weight, and the chance that a missing rater would have marked each of these voxels."""
        weights, chance = {vote.rater: 1.0 for vote in people}, np.empty(0, np.float32)
        if panel.image is None or panel.pooled or not (self.self_consistency or len(missing)):
            return weights, chance
        from curate.fusion.methods.gcme import consistency, features, filling, sampling  # Masks alone need no numba.

        described = features.Features(panel.image, panel.box(structure))
        sample = sampling.Sample.draw(panel, structure, described)
        if self.self_consistency:
            weights |= consistency.weights(consistency.scores(sample, people, self.trees, self.depth, panel.seed))
        if len(missing):
            chance = filling.predict(described, sample, people, missing, self.trees, self.depth, panel.seed)
        return weights, chance


@dataclass(frozen=True, eq=False)
class _Poll:
    evidence: Evidence
    share: Array
    """The weighted share of votes for the structure, at each open voxel."""
    weights: Mapping[str, float]
    filled: Mapping[str, tuple[int, ...]]

    def consensus(self, mask: Mask) -> Consensus:
        notes = () if mask else (NOTHING_LEFT,)
        return Consensus(mask, partial(self._probability, mask), self.weights, self.filled, notes)

    def _probability(self, mask: Mask) -> Patch:
        """The share of votes, moved to the cut's side of one half wherever the cut overruled it."""
        box = Box.around((self.evidence.settled.box, self.evidence.open.box))
        values = self.evidence.settled.dense(box).astype(np.float32)
        values[self.evidence.open.dense(box)] = self.share
        return Patch(box, np.where(mask.dense(box), values.clip(0.5, 1), values.clip(0, 0.49)))


def _has_forests(panel: Panel) -> bool:
    return panel.image is not None and not panel.pooled


def _missing_slices(panel: Panel, structure: str) -> dict[str, tuple[int, ...]]:
    """For each rater, the slices that others drew on and they did not annotate."""
    votes = panel.votes[structure]
    drawn = np.unique(np.concatenate([vote.mask.drawn_slices() for vote in votes if vote.mask]))
    missing = {vote.rater: tuple(drawn[~vote.coverage(panel.grid)[drawn]].tolist()) for vote in votes}
    return {rater: slices for rater, slices in missing.items() if slices}


def _marked_otherwise(panel: Panel, vote: Annotation, box: Box, voxels: Array) -> Array:
    """Which of these voxels, all in `box`, the same rater gave to another of the panel's structures."""
    marked = np.zeros(len(voxels), bool)
    for votes in panel.votes.values():
        for other in votes:
            if other is not vote and other.rater == vote.rater and (other.mask.box & box).size:
                marked |= other.mask.contains(voxels)
    return marked
