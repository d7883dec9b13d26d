"""The first two questions of fusion: whether each object is there, and what it is."""

from collections import Counter
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace

from curate.grid import Box, Triple, triple
from curate.votes.matching import MatchedObject, Votes

type Choices = Mapping[tuple[str, Triple], bool]
"""Whether the user keeps the object of a structure that covers a voxel."""


@dataclass(frozen=True, eq=False)
class Decision:
    matched: MatchedObject
    structure: str
    """Its class."""
    keep: bool | None = None
    """None is open: the raters are tied, or it is left to a method that votes on voxels."""
    imposed: bool = False
    """Whether the user decided it, by a choice or by asking for a number of raters."""


def classify(objects: Sequence[MatchedObject], votes: Votes) -> list[Decision]:
    """Give each object the class that most of its finders chose.

    All ties in a case go to one rater's choice, so that two raters who exchanged two labels still leave one object
    of each. It is the rater who marked most, since names must not matter.
    """
    marked: dict[str, list[tuple[int, bytes]]] = {}
    for structure in sorted(votes):
        for vote in votes[structure]:
            marked.setdefault(vote.rater, []).append((vote.mask.count, vote.mask.bits))
    precedence = {rater: (sum(count for count, _ in own), own) for rater, own in marked.items()}

    def commonest(classes: Mapping[str, str]) -> str:
        counts = Counter(classes.values())
        return classes[max(classes, key=lambda rater: (counts[classes[rater]], precedence[rater], classes[rater]))]

    return [Decision(matched, commonest(matched.classes)) for matched in objects]


def by_majority(decision: Decision) -> Decision:
    """Keep an object that most raters found, and drop one that most missed. A shared start counts once."""
    matched = decision.matched
    found = sum(bool(mark.mask - mark.vote.abstains) for mark in matched.marks)
    missed = sum(bool(matched.extent - vote.abstains) for vote in matched.misses)
    # One empty mask among several raters may be a slip, so it does not stop an object that most of the others found.
    is_tied_by_a_blank = found == missed > 1 and sum(not vote.mask for vote in matched.misses) == 1
    if not matched.misses or is_tied_by_a_blank:
        return replace(decision, keep=True)
    return decision if found == missed else replace(decision, keep=found > missed)


def as_asked(decision: Decision, min_raters: int | None, choices: Choices) -> Decision:
    """Apply what the user asked for, if anything. A choice about the object itself comes first."""
    matched = decision.matched
    for (structure, voxel), keep in choices.items():
        place = Box(voxel, triple(index + 1 for index in voxel))
        if structure in matched.classes.values() and matched.extent.cropped(place):
            return replace(decision, keep=keep, imposed=True)
    if min_raters is None:
        return decision
    return replace(decision, keep=len(matched.marks) >= min_raters, imposed=True)
