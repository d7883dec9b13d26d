"""One explanation for a rater's whole case. A mask is set aside only if it fits everything and honesty does not."""

from collections import defaultdict
from collections.abc import Iterator, Mapping, Sequence
from typing import NamedTuple

import numpy as np

from curate.findings import Finding
from curate.grid import Array
from curate.mask import Mask
from curate.metrics.appearance import appearance
from curate.metrics.objects import connected_objects, count_objects, overlaps_between
from curate.metrics.overlap import Overlap
from curate.model import Annotation, Case
from curate.screening import thresholds as limit
from curate.screening.peers import Fit, PeerAgreement
from curate.screening.slips import Slip, Suspect, suspects


class _Effect(NamedTuple):
    """The Dice of one of the rater's masks with the other raters', before and after a move."""

    vote: Annotation
    before: float
    after: float


def misplaced_masks(case: Case, agreements: Mapping[str, PeerAgreement]) -> list[Finding]:
    """The findings on masks that are inverted, exchanged, mirrored or shifted."""
    by_rater: defaultdict[str, list[tuple[Suspect, Slip]]] = defaultdict(list)
    for suspect in suspects(agreements):
        if slip := suspect.slip():
            by_rater[suspect.vote.rater].append((suspect, slip))
    found: dict[tuple[str | None, str | None], Finding] = {}
    for slips in by_rater.values():
        moves = [(suspect, slip) for suspect, slip in slips if slip.undo and not _may_be_honest(suspect, slip, case)]
        own = list(_one_move(moves))
        for suspect, slip in slips:
            own += [] if slip.undo else _inverted_or_swapped(suspect, slip)
        # Of two findings on one mask, the one that sets it aside says more, and else the earlier.
        for finding in sorted(own, key=lambda finding: not finding.left_out):
            found.setdefault((finding.structure, finding.rater), finding)
    return list(found.values())


def _one_move(moves: Sequence[tuple[Suspect, Slip]]) -> Iterator[Finding]:
    """The findings of the move that explains most, if it harms none of the rater's structures."""
    effects = [list(_effects(suspect, slip)) for suspect, slip in moves]
    harmless = [
        (sum(effect.after for effect in own), index)
        for index, own in enumerate(effects)
        if all(effect.after >= effect.before - limit.STRUCTURE_HARM for effect in own)
    ]
    if not harmless:
        yield from (_finding(suspect.vote, slip, suspect.fit.dice, slip.restored.dice) for suspect, slip in moves)
        return
    best = max(harmless)[1]
    suspect, slip = moves[best]
    improved = [effect for effect in effects[best] if effect.after > effect.before]
    certain = len(improved) > 1 or _is_plain(suspect, slip)
    yield _finding(suspect.vote, slip, suspect.fit.dice, slip.restored.dice, certain)
    for vote, before, after in improved:
        yield _finding(vote, slip, before, after, certain)


def _is_plain(suspect: Suspect, slip: Slip) -> bool:
    """Whether one mask alone is evidence enough to set it aside. In doubt it counts, and the others outvote it."""
    mask, usual = suspect.vote.mask, suspect.peers.usual.dice
    if count_objects(mask) > 1:
        return True
    if not suspect.fit.dice:
        return slip.restored.dice >= usual - limit.LONE_OBJECT_SHORTFALL
    return mask.box.shape[0] > 1 or suspect.fit.dice < limit.HONEST_DICE or usual >= limit.CLOSE_PEERS


def _effects(suspect: Suspect, slip: Slip) -> Iterator[_Effect]:
    """What the move does to each of the rater's masks that other raters can check."""
    assert slip.undo
    for agreement in suspect.agreements.values():
        vote = agreement.vote_of(suspect.vote.rater)
        others = agreement.others_of(vote.rater) if vote and vote.mask else None
        if vote and others:
            target = others.lenient.on_slices(vote.coverage(suspect.grid))
            masks = (mask.on_slices(others.annotated_slices) for mask in (vote.mask, slip.undo(vote.mask)))
            yield _Effect(vote, *(Fit.between(mask, target).dice for mask in masks))


def _may_be_honest(suspect: Suspect, slip: Slip, case: Case) -> bool:
    """Whether finding other objects than the peers did explains the mask as well as the move does."""
    assert slip.undo
    own = connected_objects(suspect.vote.mask)
    theirs = connected_objects(Mask.union(suspect.peers.counts.votes[index].mask for index in suspect.peers.members))
    if len(own) == len(theirs) == 1:
        return not suspect.fit.dice and _shows_in_image(suspect, case)
    before, after = _object_dice(own, theirs), _object_dice([slip.undo(mask) for mask in own], theirs)
    sizes = np.array([mask.count for mask in own])
    sizeable = sizes >= min(limit.FEWEST_VOXELS, sizes.max())
    before, after = before[sizeable], after[sizeable]
    restored = int(((before < limit.OBJECT_FITS) & (after >= limit.OBJECT_FITS)).sum())
    if np.mean(after < before - limit.OBJECT_HARM) > limit.HARMED_SHARE:
        return True
    if restored >= limit.MANY_RESTORED:
        return False
    if before.any():
        return bool((after - before)[before > 0].mean() < limit.OBJECT_GAIN)
    # One object can always be moved onto another, and among several lesions that proves nothing.
    return restored < 2 and (len(own) > 1 or count_objects(suspect.target) > 1 or _shows_in_image(suspect, case))


def _object_dice(own: Sequence[Mask], theirs: Sequence[Mask]) -> Array:
    """The Dice of each object with all those that it overlaps."""
    shared, touched = np.zeros((2, len(own)))
    for first, second, count in overlaps_between(own, theirs):
        shared[first] += count
        touched[first] += theirs[second].count
    return np.array([Overlap(mask.count, *counts).dice or 0.0 for mask, *counts in zip(own, touched, shared)])


def _shows_in_image(suspect: Suspect, case: Case) -> bool:
    """Whether the image has something plain to see where the mask lies, as it has where the peers drew."""
    if case.image is None:
        return False
    own, theirs = (appearance(mask, case.image) for mask in (suspect.vote.mask, suspect.target))
    return own.contrast > max(limit.VISIBLE_SHARE * theirs.contrast, own.noise)


def _inverted_or_swapped(suspect: Suspect, slip: Slip) -> list[Finding]:
    vote, partner = suspect.vote, slip.details.get("partner")
    if partner is None:
        return [_finding(vote, slip, suspect.fit.dice, slip.restored.dice, left_out=True)]
    if _has_objects_in_place(suspect, slip):
        return []
    # A label is exchanged only if the other took its place. Alone it is an opinion on the class, which is voted on.
    other = suspect.agreements[partner].vote_of(vote.rater)
    if other is None or suspect.peers.fit(other.mask, suspect.annotated_slices).dice <= suspect.fit.dice:
        return [_finding(vote, slip, suspect.fit.dice, slip.restored.dice)]
    # The other half of an exchange may be too like both structures to stand out by itself.
    return [
        _finding(vote, slip, suspect.fit.dice, slip.restored.dice, left_out=True),
        Finding(None, partner, vote.rater, "swapped", {"exchanged": vote.structure}, left_out=True),
    ]


def _has_objects_in_place(suspect: Suspect, slip: Slip) -> bool:
    """Whether some of the mask's objects fit their own structure better than the one that it seems to show."""
    peers = suspect.agreements[slip.details["partner"]].peers_of(suspect.vote.rater)
    assert peers
    own = connected_objects(suspect.vote.mask)
    here, there = (_object_dice(own, connected_objects(mask)) for mask in (suspect.target, peers.majority.lenient))
    return bool(np.mean(there < here - limit.OBJECT_HARM) > limit.HARMED_SHARE)


def _finding(vote: Annotation, slip: Slip, dice: float, restored_dice: float, left_out: bool = False) -> Finding:
    values = {"slip": slip.kind, **slip.details, "dice": dice, "restored_dice": restored_dice}
    return Finding(None, vote.structure, vote.rater, slip.kind, values, left_out=left_out)
