"""What is wrong in one case, judged from that case alone, and keeping the plain faults out of its fusion."""

from collections.abc import Iterable, Iterator, Mapping, Sequence
from dataclasses import replace
from itertools import combinations
from typing import Any

import numpy as np

from curate.findings import Finding
from curate.grid import Grid
from curate.model import Annotation, Case
from curate.screening.copies import Copies, find_copies
from curate.screening.faults import GROSS, Fault, Suspect
from curate.screening.peers import AgreeingPeers, Fit, PeerGroups
from curate.votes.counts import VoteCounts
from curate.votes.rules import Rules, presence, skipped_slices

AT_ODDS = 0.25
"""The Dice below which two raters are in conflict."""


def screen(case: Case, rules: Rules) -> list[Finding]:
    """The findings on each rater's first read, by structure. Pooled votes have no raters, and so none."""
    votes = {structure: rules.votes(case.of(structure), case.grid) for structure in case.structures}
    ballots = {
        name: VoteCounts(own, case.grid) for name, own in votes.items() if own and not any(v.pooled for v in own)
    }
    copies = {structure: find_copies(vote_counts) for structure, vote_counts in ballots.items()}
    juries = {structure: PeerGroups(vote_counts, copies[structure]) for structure, vote_counts in ballots.items()}
    faults = _faults(juries)
    findings = []
    for structure, jury in juries.items():
        found = [finding for finding in faults if finding.structure == structure]
        sound = PeerGroups(jury.vote_counts, copies[structure], {finding.rater for finding in found}) if found else jury
        found += _outliers(structure, sound)
        found += _copied(jury.vote_counts.votes, copies[structure], _left_out(found))
        out = _left_out(found)
        kept = [annotation for annotation in case.of(structure) if (structure, annotation.rater) not in out]
        counting = [vote for vote in jury.vote_counts.votes if (structure, vote.rater) not in out]
        found += [*_conflict(counting, jury, juries), *_empty(counting, case.grid), *_skipped(kept, case.grid, rules)]
        findings += sorted(found, key=lambda finding: (finding.rater or "", finding.kind))
    return [replace(finding, case=case.name) for finding in findings]


def protect(case: Case, findings: Iterable[Finding]) -> Case:
    """The case without the annotations that its findings leave out, and without those raters' repeats of them."""
    out = _left_out(finding for finding in findings if finding.case == case.name)
    return replace(case, annotations=tuple(one for one in case.annotations if (one.structure, one.rater) not in out))


def _left_out(findings: Iterable[Finding]) -> set[tuple[str | None, str | None]]:
    return {(finding.structure, finding.rater) for finding in findings if finding.left_out}


def _finding(
    vote: Annotation, kind: str, values: Mapping[str, Any], other: str | None = None, left_out: bool = False
) -> Finding:
    return Finding(None, vote.structure, vote.rater, kind, values, other, left_out)


def _faults(juries: Mapping[str, PeerGroups]) -> list[Finding]:
    found: dict[tuple[str, str], Finding] = {}
    swaps = []
    for suspect in _suspects(juries):
        if fault := suspect.fault():
            found[suspect.vote.structure, suspect.vote.rater] = _misplaced(suspect, fault)
            swaps += [(suspect, fault.partner)] if fault.partner else []
    # The other half of an exchange may be empty, or too like both structures to stand out by itself.
    for suspect, partner in swaps:
        jury, first = juries[partner], suspect.vote
        if first.rater in jury.index and (partner, first.rater) not in _left_out(found.values()):
            vote = jury.vote_counts.votes[jury.index[first.rater]]
            if not vote.mask or suspect.witnesses.fit(vote.mask, suspect.annotated_slices).dice > suspect.fit.dice:
                found[partner, vote.rater] = _finding(vote, "swapped", {"exchanged": first.structure}, left_out=True)
    return list(found.values())


def _suspects(juries: Mapping[str, PeerGroups]) -> Iterator[Suspect]:
    """The masks that stand out, by the overlaps already counted. Usually there are none, and nothing more is done."""
    for jury in juries.values():
        for index, vote in enumerate(jury.vote_counts.votes):
            if not vote.mask or vote.rater in jury.excused:
                continue
            if witnesses := jury.witnesses(vote.rater):
                own, usual = jury.typical(index, witnesses), witnesses.usual
                if own and (own.dice <= usual.dice - 0.05 or own.nesting <= usual.nesting - 0.1):
                    yield Suspect(vote, witnesses, juries)
            elif jury.drawn == [index] and len(absent := [i for i in jury.index.values() if i != index]) > 1:
                # All others found nothing here, so it may be another structure under the wrong label.
                yield Suspect(vote, AgreeingPeers(jury.vote_counts, absent, Fit(0, 0)), juries)


def _misplaced(suspect: Suspect, fault: Fault) -> Finding:
    values = {"slip": fault.kind, **fault.details, "dice": suspect.fit.dice, "restored_dice": fault.restored.dice}
    return _finding(suspect.vote, fault.kind, values, left_out=True)


def _outliers(structure: str, jury: PeerGroups) -> Iterator[Finding]:
    for suspect in filter(Suspect.is_outlier, _suspects({structure: jury})):
        vote, witnesses = suspect.vote, suspect.witnesses
        size = vote.mask.count / max(suspect.target.count, 1)
        values = {"peers": len(witnesses.members), "dice": suspect.fit.dice, "usual_dice": witnesses.usual.dice}
        yield _finding(vote, "outlier", values | {"relative_size": size})


def _copied(
    votes: Sequence[Annotation], copies: Sequence[Copies], out: set[tuple[str | None, str | None]]
) -> Iterator[Finding]:
    for own in copies:
        members = sorted((votes[i] for i in own.members), key=lambda vote: (vote.structure, vote.rater) in out)
        kept, same = members[0], len({vote.mask for vote in members}) == 1
        values = {
            "raters": [vote.rater for vote in members],
            "kept": kept.rater,
            "identical": same,
            "share": own.share,
            "chance": own.chance,
        }
        yield _finding(kept, "copied", values, members[1].rater)
        yield from (_finding(vote, "copied", values, kept.rater, left_out=True) for vote in members[1:])


def _conflict(votes: Sequence[Annotation], jury: PeerGroups, juries: Mapping[str, PeerGroups]) -> Iterator[Finding]:
    drawn, denied = presence(votes, jury.vote_counts.grid)
    if drawn and len(drawn) == len(denied):
        values = {"drew": [vote.rater for vote in drawn], "found_nothing": [vote.rater for vote in denied]}
        yield _finding(drawn[0], "conflict", values, denied[0].rater)
    elif len(drawn) > max(len(denied), 1):
        yield from _drawn_apart([jury.index[vote.rater] for vote in drawn], jury, juries)


def _drawn_apart(drawn: Sequence[int], jury: PeerGroups, juries: Mapping[str, PeerGroups]) -> Iterator[Finding]:
    pairs = [(jury.fits[a][b].dice, a, b) for a, b in combinations(drawn, 2) if jury.comparable(a, b)]
    if not pairs:
        return
    worst, first, second = min(pairs)
    hint: dict[str, Any] = {}
    vote, other = jury.vote_counts.votes[first], jury.vote_counts.votes[second]
    if len(drawn) == 2 and worst < 1 - GROSS:
        fault = Suspect(vote, AgreeingPeers(jury.vote_counts, [second], Fit(0.8, 0.9)), {}).fault()
        if fault and fault.restored.dice >= worst + GROSS:
            hint = {"slip": fault.kind, **fault.details}
        elif partner := _exchanged(vote, other, worst, juries):
            hint = {"exchanged": partner}
    opponents = min(sum(value < AT_ODDS for value, *pair in pairs if one in pair) for one in drawn)
    if hint or 2 * opponents >= len(drawn):
        yield _finding(vote, "conflict", {"dice": worst, **hint}, other.rater)


def _exchanged(vote: Annotation, other: Annotation, direct: float, juries: Mapping[str, PeerGroups]) -> str | None:
    for structure, jury in juries.items():
        if structure != vote.structure and {vote.rater, other.rater} <= jury.index.keys():
            ours, theirs = (jury.index[one.rater] for one in (vote, other))
            crossed = [
                (vote.mask, jury.vote_counts.votes[theirs].mask),
                (other.mask, jury.vote_counts.votes[ours].mask),
            ]
            fit = sum(Fit.of(a.count, b.count, a.overlap(b)).dice for a, b in crossed)
            if fit >= direct + jury.fits[ours][theirs].dice + GROSS:
                return structure
    return None


def _empty(votes: Sequence[Annotation], grid: Grid) -> Iterator[Finding]:
    drawn, denied = presence(votes, grid)
    for vote in denied or (votes if len(votes) == 1 and not drawn else ()):
        yield _finding(vote, "empty", {"drew": len(drawn), "found_nothing": len(denied)})


def _skipped(annotations: Sequence[Annotation], grid: Grid, rules: Rules) -> Iterator[Finding]:
    if not any(len(one.mask.drawn_slices()) < one.mask.box.shape[0] for one in annotations):
        return
    votes = replace(rules, keep_gaps=True).votes(annotations, grid)
    for vote, skipped in zip(votes, skipped_slices(votes, grid)):
        if skipped.any():
            values = {
                "slices": np.flatnonzero(skipped).tolist(),
                "depth": grid.shape[0],
                "count_as_empty": rules.keep_gaps,
            }
            yield _finding(vote, "skipped_slices", values)
