"""Findings on masks that all count, but that disagree on whether a structure is there, what it is, or where."""

from collections.abc import Iterator, Mapping, Sequence
from itertools import combinations
from typing import Any

from curate.findings import Finding
from curate.grid import Grid
from curate.model import Annotation
from curate.screening import thresholds as limit
from curate.screening.peers import AgreeingPeers, Fit, PeerAgreement
from curate.screening.slips import Suspect, suspects
from curate.votes.matching import Votes, match_objects
from curate.votes.rules import presence


def outliers(structure: str, agreement: PeerAgreement) -> Iterator[Finding]:
    for suspect in filter(Suspect.is_outlier, suspects({structure: agreement})):
        values = {
            "peers": len(suspect.peers.members),
            "dice": suspect.fit.dice,
            "usual_dice": suspect.peers.usual.dice,
            "relative_size": suspect.vote.mask.count / max(suspect.target.count, 1),
        }
        yield Finding(None, structure, suspect.vote.rater, "outlier", values)


def minorities(votes: Votes) -> Iterator[Finding]:
    """A finding on each structure that fewer than half of the case's raters drew."""
    raters = {vote.rater for own in votes.values() for vote in own}
    for structure, own in votes.items():
        drew = sorted(vote.rater for vote in own if vote.mask)
        if 0 < 2 * len(drew) < len(raters):
            values = {"drew": drew, "found_nothing": len(own) - len(drew), "no_mask": len(raters) - len(own)}
            yield Finding(None, structure, drew[0] if len(drew) == 1 else None, "minority", values)


def on_presence(votes: Votes, grid: Grid) -> Iterator[Finding]:
    """The findings on empty masks. A rater who gave the object another class did find it."""
    sides = {structure: presence(own, grid) for structure, own in votes.items()}
    partly_empty = any(denied for _, denied in sides.values())
    other_class: dict[tuple[str, str], str] = {}
    for matched in match_objects(votes, grid) if partly_empty and len(votes) > 1 else ():
        classes = matched.classes
        other_class |= {(name, rater): own for name in set(classes.values()) for rater, own in classes.items()}

    for structure, (drawn, denied) in sides.items():
        empty = [vote for vote in denied if (structure, vote.rater) not in other_class]
        if drawn and len(drawn) == len(denied):
            values = {"drew": [vote.rater for vote in drawn], "found_nothing": [vote.rater for vote in denied]}
            partner = {} if empty else {"partner": other_class[structure, denied[0].rater]}
            yield Finding(None, structure, drawn[0].rater, "conflict", values | partner, denied[0].rater)
        if len(votes[structure]) == 1 and not drawn:
            empty = list(votes[structure])
        elif len(drawn) < len(denied):
            continue
        for vote in empty:
            yield Finding(None, structure, vote.rater, "empty", {"drew": len(drawn), "found_nothing": len(empty)})


def drawn_apart(votes: Sequence[Annotation], agreements: Mapping[str, PeerAgreement]) -> Iterator[Finding]:
    """A conflict between those who drew one structure, if no majority shows who is right."""
    agreement = agreements[votes[0].structure]
    drawn, denied = presence(votes, agreement.counts.grid)
    indices = [agreement.index[vote.rater] for vote in drawn]
    pairs = [(agreement.fits[a][b].dice, a, b) for a, b in combinations(indices, 2) if agreement.comparable(a, b)]
    if not pairs or len(drawn) <= len(denied):
        return
    worst, first, second = min(pairs)
    vote, other = agreement.counts.votes[first], agreement.counts.votes[second]
    hint: dict[str, Any] = {}
    if len(drawn) == 2 and worst < 1 - limit.GROSS:
        only_peer = AgreeingPeers(agreement.counts, [second], Fit(limit.TYPICAL_DICE, limit.TYPICAL_NESTING))
        slip = Suspect(vote, only_peer, {}).slip()
        if slip and slip.restored.dice >= worst + limit.GROSS:
            hint = {"slip": slip.kind, **slip.details}
        elif partner := _exchanged(vote, other, worst, agreements):
            hint = {"exchanged": partner}
    fewest_opponents = min(sum(dice < limit.AT_ODDS for dice, *pair in pairs if index in pair) for index in indices)
    if hint or 2 * fewest_opponents >= len(drawn):
        yield Finding(None, vote.structure, vote.rater, "conflict", {"dice": worst, **hint}, other.rater)


def _exchanged(vote: Annotation, other: Annotation, dice: float, agreements: Mapping[str, PeerAgreement]) -> str | None:
    """The structure whose label one of two raters exchanged with this one's."""
    for structure, agreement in agreements.items():
        ours, theirs = agreement.vote_of(vote.rater), agreement.vote_of(other.rater)
        if structure != vote.structure and ours and theirs:
            crossed = Fit.between(vote.mask, theirs.mask).dice + Fit.between(other.mask, ours.mask).dice
            straight = dice + agreement.fits[agreement.index[vote.rater]][agreement.index[other.rater]].dice
            if crossed >= straight + limit.GROSS:
                return structure
    return None
