"""Deciding whom each rater of one structure in one case is measured against."""

from collections.abc import Collection, Iterable, Sequence
from dataclasses import replace

from curate.findings import Finding
from curate.grid import Grid
from curate.model import Annotation
from curate.votes.counts import VoteCounts
from curate.votes.matching import match_objects
from curate.votes.rules import Rules, presence

UNNAMED = "\0"
"""No rater has this name, so a mask that goes by it is never taken for one of theirs."""
MAJORITY = "majority"
"""The name of the consensus that is scored against a reference if the cohort has not been fused."""


class Yardsticks:
    """The votes on one structure, and what screening found in them. Raters go by their index in `votes`."""

    def __init__(self, votes: Sequence[Annotation], grid: Grid, findings: Iterable[Finding], rules: Rules) -> None:
        self.votes, self.grid, self._rules = votes, grid, rules
        self.counts = VoteCounts(votes, grid)
        self.pooled = any(vote.pooled for vote in votes)
        findings = [finding for finding in findings if finding.structure == votes[0].structure]
        index: dict[str | None, int] = {vote.rater: i for i, vote in enumerate(votes)}
        kept = {one.rater: one.values["kept"] for one in findings if one.kind == "copied"}
        misplaced = {one.rater for one in findings if one.left_out and one.kind != "copied"}
        outliers = {one.rater for one in findings if one.kind == "outlier"}

        self.left_out = {one.rater for one in findings if one.left_out}
        """The names of the raters whose masks the default fusion ignores."""
        self.originals = [index[kept.get(vote.rater, vote.rater)] for vote in votes]
        """For each rater, the rater whose mask counts: the same one, unless the mask is a copy."""
        self.independent = sorted(set(self.originals))
        self.misplaced = {i for i, vote in enumerate(votes) if vote.rater in misplaced}
        """The raters whose masks are set aside as inverted, swapped, mirrored or shifted."""
        self.sound = [i for i in self.independent if i not in self.misplaced]
        self._trusted = [i for i in self.sound if votes[i].rater not in outliers]
        self._majorities: dict[tuple[int, ...], tuple[Annotation, Annotation]] = {}

    def names(self, raters: Iterable[int]) -> set[str]:
        return {self.votes[i].rater for i in raters}

    def copies_of(self, raters: Collection[int]) -> set[int]:
        """Return these raters, and all whose masks count as one with theirs."""
        originals = {self.originals[i] for i in raters}
        return {i for i, original in enumerate(self.originals) if original in originals}

    def others(self, without: Collection[int]) -> list[int]:
        """Return the raters whose majority is the yardstick when these, and their copies, are left out.

        As in fusion, empty masks help to decide whether the structure is there, but do not shrink it.
        """
        left_out = self.copies_of(without)
        others = [i for i in self._trusted if i not in left_out]
        drew, found_nothing = presence([self.votes[i] for i in others], self.grid)
        if not drew:
            return others
        winners = drew if len(drew) >= len(found_nothing) else found_nothing
        return [i for i in others if self.votes[i] in winners]

    def majority(self, raters: Sequence[int]) -> tuple[Annotation, Annotation]:
        """Return the majority of these raters without its ties, and with them."""
        if tuple(raters) not in self._majorities:
            self._majorities[tuple(raters)] = self._vote(raters)
        return self._majorities[tuple(raters)]

    def as_vote(self, annotation: Annotation, others: Sequence[int]) -> Annotation | None:
        """Return a mask that does not vote as it would count beside these raters, or None if it would not.

        Slices that it skipped are then not annotated, as a rater's would be.
        """
        beside = [replace(annotation, rater=UNNAMED), *(self.votes[i] for i in others)]
        for vote in self._rules.votes(beside, self.grid):
            if vote.rater == UNNAMED:
                return replace(vote, rater=annotation.rater)
        return None

    def _vote(self, raters: Sequence[int]) -> tuple[Annotation, Annotation]:
        votes, majority = [self.votes[i] for i in raters], self.counts.majority(raters)
        strict = Annotation(votes[0].structure, MAJORITY, majority.strict, annotated_slices=majority.annotated_slices)
        lenient = replace(strict, mask=majority.lenient)
        is_numbered = any(vote.instances is not None for vote in votes)
        objects = match_objects({strict.structure: votes}, self.grid) if is_numbered else []
        if not objects:
            return strict, lenient
        # Objects that the raters numbered apart stay apart where they touch, as they do in fusion.
        won = tuple(one.extent & strict.mask for one in objects if len(one.marks) > len(one.misses))
        not_lost = tuple(one.extent & lenient.mask for one in objects if len(one.marks) >= len(one.misses))
        return replace(strict, instances=won), replace(lenient, instances=not_lost)
