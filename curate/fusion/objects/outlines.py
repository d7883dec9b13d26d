"""What is left once presence and class are decided: each object's outline, among its finders."""

from collections import defaultdict
from collections.abc import Sequence
from dataclasses import replace

from curate.fusion.objects.decisions import Decision
from curate.fusion.relations import Relations
from curate.mask import Mask
from curate.model import Annotation
from curate.votes.matching import Votes

type ByVote = defaultdict[tuple[str, str], list[Mask]]
"""Masks by structure and rater."""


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
        for vote in decision.matched.misses if decision.keep is not False else ():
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
