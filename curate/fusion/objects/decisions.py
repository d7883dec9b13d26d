"""Whether each object is there and what it is, and the votes that are then left for its outline."""

from collections import Counter, defaultdict
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace

from curate.fusion.relations import Relations
from curate.grid import Box, Triple, triple
from curate.mask import Mask
from curate.model import Annotation
from curate.votes.matching import MatchedObject, Votes

type Choices = Mapping[tuple[str, Triple], bool]
"""Whether the user keeps the object of a structure that covers a voxel."""
type ByVote = defaultdict[tuple[str, str], list[Mask]]
"""Masks by structure and rater."""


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


def votes_on_outlines(votes: Votes, decisions: Sequence[Decision], relations: Relations) -> dict[str, list[Annotation]]:
    """The votes with dropped objects erased, and with each kept object moved to its class.

    A rater who was outvoted on an object abstains there, so that having missed it does not shrink it, and having
    invented it leaves no hole in the structure around it.
    """
    erased: ByVote = defaultdict(list)
    added: ByVote = defaultdict(list)
    outvoted: ByVote = defaultdict(list)
    for decision in decisions:
        for vote, mask in decision.matched.marks:
            if decision.keep is False:
                erased[vote.structure, vote.rater].append(mask)
                outvoted[vote.structure, vote.rater].append(mask)
            elif vote.structure != decision.structure:
                erased[vote.structure, vote.rater].append(mask)
                added[decision.structure, vote.rater].append(mask)
        if decision.keep is not False:
            for vote in decision.matched.misses:
                outvoted[decision.structure, vote.rater].append(decision.matched.extent)

    places: defaultdict[str, dict[str, Mask]] = defaultdict(dict)
    for (structure, rater), masks in outvoted.items():
        places[rater][structure] = Mask.union(masks)
    matched = {structure for decision in decisions for structure in decision.matched.classes.values()}
    remaining: dict[str, list[Annotation]] = {structure: [] for structure in votes}
    for vote in (vote for own in votes.values() for vote in own):
        structure, rater, mask = vote.structure, vote.rater, vote.mask
        if (structure, rater) in erased or (structure, rater) in added:
            mask = Mask.union([mask - Mask.union(erased[structure, rater]), *added[structure, rater]])
            mask = mask if vote.annotated_slices is None else mask.on_slices(vote.annotated_slices)
        if structure in matched and not mask:
            continue
        silent = [place - mask for other, place in places[rater].items() if other == structure]
        silent += [place for other, place in places[rater].items() if relations.exclude(structure, other)]
        remaining[structure].append(replace(vote, mask=mask, abstains=Mask.union([vote.abstains, *silent])))
    return remaining
