"""The voxels that the forests are trained on."""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from curate.fusion.methods.gcme.features import Features
from curate.fusion.panel import Panel
from curate.grid import Array, Box
from curate.model import Annotation

SAMPLES = 1000
SAMPLES_A_SLICE = 125
"""Each slice needs its own texture maps, so the samples come from few."""
MARKED_SHARE = 0.25
"""This much of the sample is drawn from what somebody marked, so that small, scattered objects are not missed."""


@dataclass(frozen=True, eq=False)
class Sample:
    voxels: Array
    features: Array

    @staticmethod
    def draw(panel: Panel, structure: str, features: Features, count: int = SAMPLES) -> Sample:
        """Voxels of the region of interest, the same for every rater, on a few of the slices that were drawn on."""
        box, votes = panel.box(structure), [vote for vote in panel.votes[structure] if vote.mask]
        slices = _slices(panel, votes, max(count // SAMPLES_A_SLICE, 1))
        planes = [Box((index, *box.start[1:]), (index + 1, *box.stop[1:])) for index in slices]
        marked = np.concatenate([np.any([vote.mask.dense(plane) for vote in votes], axis=0) for plane in planes])
        random, inside = np.random.default_rng(panel.seed), round(MARKED_SHARE * count)
        chosen = np.append(random.choice(np.flatnonzero(marked), inside), random.choice(marked.size, count - inside))
        plane, row, column = np.unravel_index(np.sort(chosen), marked.shape)
        voxels = np.column_stack([slices[plane], row + box.start[1], column + box.start[2]])
        return Sample(voxels, features.at(voxels))


def ballots(vote: Annotation, voxels: Array) -> Array:
    """(n, 2), boolean: the rater's vote against and for each voxel; neither on a slice that they did not annotate."""
    marked = vote.mask.contains(voxels)
    return np.column_stack(
        [~marked if vote.annotated_slices is None else ~marked & vote.annotated_slices[voxels[:, 0]], marked]
    )


def _slices(panel: Panel, votes: Sequence[Annotation], count: int) -> Array:
    """Evenly spread over those that most raters annotated, with one more for any rater who drew on none of them."""
    drawn = [vote.mask.drawn_slices() for vote in votes]
    candidates = np.unique(np.concatenate(drawn))
    lookers = np.sum([vote.coverage(panel.grid)[candidates] for vote in votes], axis=0)
    candidates = candidates[lookers == lookers.max()]
    chosen = candidates[((np.arange(count) + 0.5) * len(candidates) / count).astype(int)]
    extra = [own[len(own) // 2] for own in drawn if not np.isin(own, chosen).any()]
    return np.unique([*chosen, *extra])
