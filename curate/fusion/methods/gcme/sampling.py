"""The voxels that the forests are trained on, and the raters' labels for them."""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from curate.fusion.methods.gcme.features import Features
from curate.fusion.panel import Panel
from curate.grid import Array
from curate.model import Annotation

SAMPLES = 1000
"""The number of training voxels for one structure."""
SAMPLES_PER_SLICE = 125
"""Texture maps are computed for each slice that is sampled, so the samples are taken from few slices."""
MARKED_SHARE = 0.25
"""This much of the sample is drawn from what somebody marked, so that small, scattered objects are not missed."""


@dataclass(frozen=True, eq=False)
class Sample:
    """The training voxels of one structure, which are the same for every rater."""

    voxels: Array
    """The (slice, row, column) of each voxel."""
    features: Array
    """The features of each voxel."""

    @staticmethod
    def draw(panel: Panel, structure: str, features: Features, count: int = SAMPLES) -> Sample:
        """Draw random voxels of the region of interest, from a few of the slices that were drawn on."""
        box = panel.box(structure)
        votes = [vote for vote in panel.votes[structure] if vote.mask]
        slices = _choose_slices(panel, votes, max(count // SAMPLES_PER_SLICE, 1))
        planes = [box.spanning(index, index + 1) for index in slices]
        marked = np.concatenate([np.any([vote.mask.dense(plane) for vote in votes], axis=0) for plane in planes])

        random = np.random.default_rng(panel.seed)
        from_marked = random.choice(np.flatnonzero(marked), round(MARKED_SHARE * count))
        from_anywhere = random.choice(marked.size, count - len(from_marked))
        plane, row, column = np.unravel_index(np.sort(np.append(from_marked, from_anywhere)), marked.shape)
        voxels = np.column_stack([slices[plane], row + box.start[1], column + box.start[2]])
        return Sample(voxels, features.at(voxels))


def training_labels(vote: Annotation, voxels: Array) -> Array:
    """Return two boolean columns, which say whether the rater called each voxel background or the structure.

    Both are false on a slice that the rater did not annotate.
    """
    marked = vote.mask.contains(voxels)
    background = ~marked
    if vote.annotated_slices is not None:
        background &= vote.annotated_slices[voxels[:, 0]]
    return np.column_stack([background, marked])


def _choose_slices(panel: Panel, votes: Sequence[Annotation], count: int) -> Array:
    """Return about `count` slices, spread evenly over the drawn slices that most raters annotated.

    A rater who drew on none of them adds their own middle slice, since a forest needs examples of the structure.
    """
    drawn_by_rater = [vote.mask.drawn_slices() for vote in votes]
    drawn = np.unique(np.concatenate(drawn_by_rater))
    rater_counts = np.sum([vote.coverage(panel.grid)[drawn] for vote in votes], axis=0)
    eligible = drawn[rater_counts == rater_counts.max()]
    chosen = eligible[((np.arange(count) + 0.5) * len(eligible) / count).astype(int)]
    extra = [slices[len(slices) // 2] for slices in drawn_by_rater if not np.isin(slices, chosen).any()]
    return np.unique([*chosen, *extra])
