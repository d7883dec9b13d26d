"""Deciding whom each rater of one structure in one case is measured against."""

from collections.abc import Collection, Sequence
from dataclasses import dataclass, replace
from functools import cached_property

from curate.findings import Finding
from curate.model import Annotation
from curate.votes.counts import VoteCounts
from curate.votes.rules import Rules, presence

_UNNAMED = "\0"
"""No rater has this name, so a mask that goes by it is never taken for a rater's second read."""


@dataclass(frozen=True, eq=False)
class Yardsticks:
    """The votes on one structure, and what screening found in them. Raters go by their index in `votes`."""

    vote_counts: VoteCounts
    findings: Sequence[Finding]
    rules: Rules

    @property
    def votes(self) -> Sequence[Annotation]:
        return self.vote_counts.votes

    @property
    def pooled(self) -> bool:
        return any(vote.pooled for vote in self.votes)

    @cached_property
    def originals(self) -> list[int]:
        """For each rater, the rater whose mask counts: the same one, unless the mask is a copy."""
        index = {vote.rater: i for i, vote in enumerate(self.votes)}
        kept = {one.rater: one.values["kept"] for one in self.findings if one.kind == "copied"}
        return [index[kept.get(vote.rater, vote.rater)] for vote in self.votes]

    @cached_property
    def misplaced(self) -> set[int]:
        """The raters whose masks are set aside as inverted, swapped, mirrored or shifted."""
        raters = {one.rater for one in self.findings if one.left_out and one.kind != "copied"}
        return {i for i, vote in enumerate(self.votes) if vote.rater in raters}

    @cached_property
    def sound(self) -> list[int]:
        """The raters whose masks are neither misplaced nor copies."""
        return [i for i in sorted(set(self.originals)) if i not in self.misplaced]

    @cached_property
    def trusted(self) -> list[int]:
        """The raters whose masks others may be measured against: the sound ones that are no outliers."""
        outliers = {one.rater for one in self.findings if one.kind == "outlier"}
        return [i for i in self.sound if self.votes[i].rater not in outliers]

    def copies_of(self, raters: Collection[int]) -> set[int]:
        """Return these raters, and all whose masks count as one with theirs."""
        originals = {self.originals[i] for i in raters}
        return {i for i, original in enumerate(self.originals) if original in originals}

    def others(self, without: Collection[int]) -> list[int]:
        """Return the raters whose majority is the yardstick when these, and their copies, are left out.

        As in fusion, empty masks help to decide whether the structure is there, but do not shrink it.
        """
        left_out = self.copies_of(without)
        others = [i for i in self.trusted if i not in left_out]
        drew, found_nothing = presence([self.votes[i] for i in others], self.vote_counts.grid)
        if not drew:
            return others
        winners = drew if len(drew) >= len(found_nothing) else found_nothing
        return [i for i in others if self.votes[i] in winners]

    def as_vote(self, annotation: Annotation, others: Sequence[int]) -> Annotation | None:
        """Return a mask that does not vote as it would count beside these raters, or None if it would not.

        Slices that it skipped are then not annotated, as a rater's would be.
        """
        beside = [replace(annotation, rater=_UNNAMED), *(self.votes[i] for i in others)]
        for vote in self.rules.votes(beside, self.vote_counts.grid):
            if vote.rater == _UNNAMED:
                return replace(vote, rater=annotation.rater)
        return None
