"""Where the raters of one structure disagree, and about what."""

from dataclasses import dataclass
from functools import cached_property

import numpy as np

from curate.fusion.panel import Panel
from curate.grid import Array, Box
from curate.mask import Mask
from curate.metrics.objects import Runs
from curate.model import Annotation


@dataclass(frozen=True, eq=False)
class Dispute:
    """The votes on one structure of a panel. Voxels are given as (n, 3) indices into the grid, in slice order."""

    panel: Panel
    structure: str

    @property
    def votes(self) -> tuple[Annotation, ...]:
        return self.panel.votes[self.structure]

    @property
    def kind(self) -> str:
        """The name under which a model knows such disputes."""
        if self.panel.image is None:
            return f"{self.structure} (no image)"
        return f"{self.structure} (channels)" if len(self.panel.image.channels) > 1 else self.structure

    @cached_property
    def box(self) -> Box:
        return self.panel.box(self.structure)

    @cached_property
    def annotated_slices(self) -> Array:
        """(rater, slice of the grid): who annotated each slice."""
        return np.stack([vote.coverage(self.panel.grid) for vote in self.votes])

    @cached_property
    def drawn(self) -> Mask:
        return self.panel.drawn(self.structure)

    @cached_property
    def open(self) -> Mask:
        return self.panel.disputed(self.structure)

    @cached_property
    def settled(self) -> Mask:
        return self.drawn - self.open

    @cached_property
    def outline(self) -> float:
        """The length of a typical rater's outlines, in pixels."""
        return float(np.median([outline_length(vote.mask) for vote in self.votes if vote.mask]))

    @property
    def width(self) -> float:
        """The mean width of the disputed band, in pixels."""
        return self.open.count / self.outline

    @property
    def radius(self) -> float:
        """The radius of a disc that is as thick as the typical object, in pixels."""
        return (self.settled.count + self.drawn.count) / self.outline

    def marked(self, voxels: Array) -> Array:
        """(rater, voxel): who marked each voxel."""
        return np.stack([vote.mask.contains(voxels) for vote in self.votes])

    def counting(self, voxels: Array) -> Array:
        """(rater, voxel): who has a vote on each voxel, having annotated its slice and not abstaining."""
        counting: Array = self.annotated_slices[:, voxels[:, 0]]
        for own, vote in zip(counting, self.votes):
            if vote.abstains:
                own &= ~vote.abstains.contains(voxels)
        return counting

    def detached(self, voxels: Array) -> Array:
        """Whether each of some drawn voxels lies in an object that some rater missed wholly in its slice."""
        drawn = Runs(self.drawn, across_slices=False)
        agreed = np.zeros(drawn.count, bool)
        if self.settled:
            agreed[drawn.labels_of(Runs(self.settled).first_voxels)] = True
        detached: Array = ~agreed[drawn.labels_of(voxels)]
        return detached


def outline_length(mask: Mask) -> float:
    """The length of the outlines within slices, by Cauchy and Crofton's formula on the runs along rows and columns."""
    runs = sum(mask.count - mask.overlap(mask.shifted(step)) for step in ((0, 1, 0), (0, 0, 1)))
    return runs * np.pi / 2
