"""How well a second rater would agree with a mask that only one has drawn."""

import numpy as np

from curate.fusion.method import Arrays
from curate.fusion.methods.learned.dispute import Dispute
from curate.fusion.methods.learned.network import forecasts
from curate.fusion.methods.learned.presence import object_network
from curate.grid import Array
from curate.metrics.overlap import Overlap

_REACH = 15
"""A second rater is expected to stay within so many pixels of the first."""
_SLICES, _VOXELS = 8, 4000
"""The forecast is made on a sample of this size."""


def expected_dice(dispute: Dispute, model: Arrays) -> float | None:
    """The Dice that the network expects between a lone mask and a second one; None if it never met the structure."""
    # The network on objects also knows which of them a second rater would leave out.
    network = next((one for one in (object_network(model), model) if dispute.kind in one.get("kinds", ())), None)
    if network is None:
        return None
    (vote,) = dispute.votes
    slices, kept = vote.mask.drawn_slices(), np.zeros(dispute.panel.grid.shape[0], bool)
    kept[slices[:: len(slices) // (_SLICES + 1) + 1]] = True
    voxels = vote.mask.on_slices(kept).widened(_REACH).cropped(dispute.box).indices()
    inside = vote.mask.contains(voxels)
    # The mask and its surroundings are sampled apart, since a small mask is a tiny share of them.
    chosen = np.sort(np.concatenate([_spread(np.flatnonzero(side)) for side in (inside, ~inside)]))
    chances = forecasts(network, dispute, voxels[chosen])[0]
    shared, added = (
        side.sum() * chances[side[chosen]].sum() / max(side[chosen].sum(), 1) for side in (inside, ~inside)
    )
    return Overlap(float(inside.sum()), float(shared + added), float(shared)).dice


def _spread(indices: Array) -> Array:
    return indices[:: len(indices) // (_VOXELS // 2) + 1]
