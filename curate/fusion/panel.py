"""What a method is given: the raters' votes on structures that exclude one another."""

from collections.abc import Mapping
from dataclasses import dataclass

from curate.grid import Box, Grid, Triple
from curate.mask import Mask
from curate.model import Annotation, Image

MARGIN: Triple = (2, 20, 20)
"""The paper's region of interest reaches this many slices, rows and columns beyond the raters' masks."""


@dataclass(frozen=True, eq=False)
class Panel:
    """Structures of one case that no rater overlaps; often just one. Somebody drew each of them."""

    grid: Grid
    image: Image | None
    votes: Mapping[str, tuple[Annotation, ...]]
    """By structure, at most one annotation a rater, in an order that their content decides. A rater who is expected
    but did not annotate the case is there too, with an empty mask and no annotated slice."""
    seed: int

    @property
    def pooled(self) -> bool:
        return any(vote.pooled for votes in self.votes.values() for vote in votes)

    def box(self, structure: str, margin: Triple = MARGIN) -> Box:
        return Box.around(vote.mask.box for vote in self.votes[structure]).grown(margin) & self.grid.box

    def drawn(self, structure: str) -> Mask:
        """Every voxel that anybody marked, where they do not abstain."""
        return Mask.union(vote.mask - vote.abstains for vote in self.votes[structure])

    def disputed(self, structure: str) -> Mask:
        """The voxels that somebody marked, and that somebody else with a vote there left out."""
        drawn = self.drawn(structure)
        return Mask.union(
            (drawn - vote.mask - vote.abstains).on_slices(vote.coverage(self.grid)) for vote in self.votes[structure]
        )

    def marked_otherwise(self, vote: Annotation, within: Mask) -> Mask:
        """The part of `within` that this vote's rater gave to another structure of the panel."""
        own = (other for votes in self.votes.values() for other in votes if other.rater == vote.rater)
        return Mask.union(other.mask & within for other in own if other.structure != vote.structure)
