"""Which annotations count as votes, and on which slices. These rules hold for every method."""

from collections.abc import Sequence
from dataclasses import dataclass, replace

from curate.errors import UsageError
from curate.grid import Box, Grid
from curate.model import Annotation
from curate.votes.skipped import skipped_slices


@dataclass(frozen=True)
class Rules:
    keep_gaps: bool = False
    """Whether a slice that a rater skipped says "not here". By default it is no vote."""
    ignore_empty: bool = False
    """Whether a wholly empty mask is no vote. By default it says "absent"."""
    min_raters: int | None = None
    """If given, exactly the objects are kept that at least so many raters found."""

    def __post_init__(self) -> None:
        if self.min_raters is not None and self.min_raters < 1:
            raise UsageError(f"--min-raters must be at least 1, not {self.min_raters}.")

    def votes(self, annotations: Sequence[Annotation], grid: Grid) -> list[Annotation]:
        """One structure's votes: one a rater, ordered by content so that names and file order cannot matter."""
        votes = [
            vote
            for vote in first_reads(annotations)
            if vote.coverage(grid).any() and (vote.mask or vote.pooled or not self.ignore_empty)
        ]
        if not self.keep_gaps:
            votes = [
                replace(vote, annotated_slices=vote.coverage(grid) & ~skipped) if skipped.any() else vote
                for vote, skipped in zip(votes, skipped_slices(votes, grid))
            ]
        return sorted(votes, key=lambda vote: (vote.mask.count, vote.mask.box.start, vote.mask.bits, vote.rater))


def first_reads(annotations: Sequence[Annotation]) -> list[Annotation]:
    """Each rater's first read of one structure; repeats serve the audit."""
    latest_first = sorted(annotations, key=lambda annotation: (len(annotation.read), annotation.read), reverse=True)
    return list({annotation.rater: annotation for annotation in latest_first}.values())


def presence(votes: Sequence[Annotation], grid: Grid) -> tuple[list[Annotation], list[Annotation]]:
    """Those who drew the structure, and those who annotated its slices and found nothing."""
    drawn = [vote for vote in votes if vote.mask]
    where = Box.around(vote.mask.box for vote in drawn).slices[0]
    return drawn, [vote for vote in votes if not vote.mask and vote.coverage(grid)[where].any()]
