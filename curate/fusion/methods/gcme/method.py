"""The paper's method: fill in missing labels, weigh raters by self-consistency, and cut the graph."""

import math
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from functools import partial

import numpy as np

from curate.errors import UsageError
from curate.fusion.graph_cut import Evidence, cut
from curate.fusion.method import Arrays, Method
from curate.fusion.panel import Panel
from curate.fusion.vote_table.table import NOTHING_LEFT
from curate.grid import Array, Box
from curate.mask import Mask, Patch
from curate.model import Annotation, Consensus

PREDICTED_WEIGHT = 0.25
"""The weight of all predicted votes together. They come from one forest, and must never outweigh a rater."""
MILD_SMOOTHNESS = 0.1
"""Up to this λ, a voxel's ten neighbours weigh less than a unanimous vote, so only disputed voxels are cut."""
MOST_GREYS = 4
"""Channels are mixed into at most this many grey images, each with its own features. A long series would add little."""


@dataclass(frozen=True)
class Gcme(Method):
    """A vote that is weighted by the raters' self-consistency, and smoothed along the image's edges by a graph cut."""

    trees: int = 50
    depth: int = 20
    smoothness: float = 0.06
    """The weight of the outline's cost against the votes, which is λ in equation 9."""
    fill_in: bool = True
    """Whether missing annotations are predicted. The paper calls the method without this wSSL."""
    self_consistency: bool = True
    """Whether raters are weighted. The paper calls the method without this wSC."""

    uses_image = True
    decides_presence = True
    fills_in = True

    def __post_init__(self) -> None:
        if not (1 <= self.trees <= 1000 and 1 <= self.depth <= 100 and 0 <= self.smoothness < math.inf):
            raise UsageError("gcme takes 1 to 1000 trees, a depth of 1 to 100, and a smoothness of 0 or more.")

    def fuse(self, panel: Panel, model: Arrays) -> dict[str, Consensus]:
        votes = {structure: self._weighted_vote(panel, structure) for structure in panel.votes}
        masks = cut([vote.evidence for vote in votes.values()], panel.grid, panel.image, self.smoothness)
        return {structure: vote.consensus(mask) for (structure, vote), mask in zip(votes.items(), masks)}

    def _weighted_vote(self, panel: Panel, structure: str) -> _WeightedVote:
        """Count the votes at each voxel that the cut decides, as equations 10 to 13 do."""
        present = [vote for vote in panel.votes[structure] if vote.coverage(panel.grid).any()]
        settled, undecided = self._settled_and_undecided(panel, structure, present)
        voxels = undecided.indices()
        filled_slices = _missing_slices(panel, structure) if self.fill_in and _can_grow_forests(panel) else {}
        is_filled = np.isin(voxels[:, 0], [index for slices in filled_slices.values() for index in slices])
        weights, predicted = self._weights_and_predictions(panel, structure, present, voxels[is_filled])

        for_structure, for_background, voters, total_weight = np.zeros((4, len(voxels)), np.float32)
        for vote in present:
            weight = np.float32(weights[vote.rater])
            annotated = vote.coverage(panel.grid)[voxels[:, 0]]
            marked = vote.mask.contains(voxels)
            # A vote for another structure is no vote for background, or a dispute over the label would leave a hole.
            unmarked = annotated & ~marked & ~panel.marked_otherwise(vote, undecided).contains(voxels)
            for_structure += weight * marked
            for_background += weight * unmarked
            voters += annotated
            total_weight += weight * annotated
        for_structure[is_filled] += PREDICTED_WEIGHT * predicted
        for_background[is_filled] += PREDICTED_WEIGHT * (1 - predicted)
        voters[is_filled] += PREDICTED_WEIGHT
        total_weight[is_filled] += PREDICTED_WEIGHT

        evidence = Evidence(settled, undecided, (for_structure - for_background) / voters)
        return _WeightedVote(evidence, for_structure / total_weight, weights, filled_slices)

    def _settled_and_undecided(self, panel: Panel, structure: str, votes: Sequence[Annotation]) -> tuple[Mask, Mask]:
        """Return the voxels that are inside whatever the cut says, and those that the cut decides."""
        if self.smoothness > MILD_SMOOTHNESS:
            annotated = np.any([vote.coverage(panel.grid) for vote in votes], axis=0)
            return Mask(), Mask.full(panel.box(structure)).on_slices(annotated)
        disputed = panel.disputed(structure)
        return panel.drawn(structure) - disputed, disputed

    def _weights_and_predictions(
        self, panel: Panel, structure: str, votes: Sequence[Annotation], to_predict: Array
    ) -> tuple[dict[str, float], Array]:
        """Return each rater's weight, and the probability that a missing rater would have marked each given voxel."""
        weights = {vote.rater: 1.0 for vote in votes}
        predicted = np.empty(0, np.float32)
        needs_forests = self.self_consistency or len(to_predict) > 0
        if not needs_forests or not _can_grow_forests(panel):
            return weights, predicted
        # These modules load numba, which fusing without an image does not need.
        from curate.fusion.methods.gcme import consistency, filling
        from curate.fusion.methods.gcme.features import Features
        from curate.fusion.methods.gcme.sampling import Sample

        assert panel.image is not None
        features = Features(panel.image, panel.box(structure), MOST_GREYS)
        sample = Sample.draw(panel, structure, features)
        if self.self_consistency:
            weights |= consistency.weights(consistency.scores(sample, votes, self.trees, self.depth, panel.seed))
        if len(to_predict):
            predicted = filling.predict(features, sample, votes, to_predict, self.trees, self.depth, panel.seed)
        return weights, predicted


@dataclass(frozen=True, eq=False)
class _WeightedVote:
    """What is known of one structure before the cut."""

    evidence: Evidence
    share: Array
    """The weighted share of the votes for the structure, at each voxel that the cut decides."""
    weights: Mapping[str, float]
    filled_slices: Mapping[str, tuple[int, ...]]
    """The slices that were predicted for each missing rater."""

    def consensus(self, mask: Mask) -> Consensus:
        notes = () if mask else (NOTHING_LEFT,)
        return Consensus(mask, partial(self._probability, mask), self.weights, self.filled_slices, notes)

    def _probability(self, mask: Mask) -> Patch:
        """Return the share of the votes, moved to the cut's side of one half wherever the cut overruled it."""
        box = Box.around((self.evidence.settled.box, self.evidence.open.box))
        values = self.evidence.settled.dense(box).astype(np.float32)
        values[self.evidence.open.dense(box)] = self.share
        return Patch(box, np.where(mask.dense(box), values.clip(0.5, 1), values.clip(0, 0.49)))


def _can_grow_forests(panel: Panel) -> bool:
    """Return whether there is an image to learn from, and there are separate raters to learn about."""
    return panel.image is not None and not panel.pooled


def _missing_slices(panel: Panel, structure: str) -> dict[str, tuple[int, ...]]:
    """Return, by rater, the slices that they did not annotate and that others drew on."""
    votes = panel.votes[structure]
    drawn = np.unique(np.concatenate([vote.mask.drawn_slices() for vote in votes if vote.mask]))
    missing = {vote.rater: tuple(drawn[~vote.coverage(panel.grid)[drawn]].tolist()) for vote in votes}
    return {rater: slices for rater, slices in missing.items() if slices}
