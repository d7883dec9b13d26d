"""What is wrong in one case, judged from that case alone, and keeping the plain faults out of its fusion."""

from __future__ import annotations

from collections.abc import Iterable, Iterator, Mapping, Sequence
from dataclasses import replace
from itertools import combinations

import numpy as np

from curate.auditing.ballot import Ballot
from curate.auditing.copies import Copies, find_copies
from curate.auditing.faults import GROSS, Fault, Suspect
from curate.auditing.jury import Fit, Jury, Witnesses
from curate.auditing.words import counted, listed, named, sentence
from curate.fusion.rules import Rules, presence, skipped_slices
from curate.grid import Grid
from curate.model import Annotation, Case, Finding

AT_ODDS = 0.25
"""The Dice below which two raters are in conflict."""
LEFT_OUT = "It is left out of the consensus."


def screen(case: Case, rules: Rules) -> list[Finding]:
    """The findings on each rater's first read, by structure. Pooled votes have no raters, and so none."""
    votes = {structure: rules.votes(case.of(structure), case.grid) for structure in case.structures}
    ballots = {name: Ballot(own, case.grid) for name, own in votes.items() if own and not any(v.pooled for v in own)}
    copies = {structure: find_copies(ballot) for structure, ballot in ballots.items()}
    juries = {structure: Jury(ballot, copies[structure]) for structure, ballot in ballots.items()}
    faults = _faults(juries)
    findings = []
    for structure, jury in juries.items():
        found = [finding for finding in faults if finding.structure == structure]
        sound = Jury(jury.ballot, copies[structure], {finding.rater for finding in found}) if found else jury
        found += _outliers(structure, sound)
        found += _copied(jury.ballot.votes, copies[structure], _left_out(found))
        out = _left_out(found)
        kept = [annotation for annotation in case.of(structure) if (structure, annotation.rater) not in out]
        counting = [vote for vote in jury.ballot.votes if (structure, vote.rater) not in out]
        found += [*_conflict(counting, jury, juries), *_empty(counting, case.grid), *_skipped(kept, case.grid, rules)]
        findings += sorted(found, key=lambda finding: (finding.rater or "", finding.kind))
    return [replace(finding, case=case.name) for finding in findings]


def protect(case: Case, findings: Iterable[Finding]) -> Case:
    """The case without the annotations that its findings leave out, and without those raters' repeats of them."""
    out = _left_out(finding for finding in findings if finding.case == case.name)
    return replace(case, annotations=tuple(one for one in case.annotations if (one.structure, one.rater) not in out))


def _left_out(findings: Iterable[Finding]) -> set[tuple[str | None, str | None]]:
    return {(finding.structure, finding.rater) for finding in findings if finding.left_out}


def _finding(vote: Annotation, kind: str, text: str, other: str | None = None, left_out: bool = False) -> Finding:
    return Finding(None, vote.structure, vote.rater, kind, sentence(text), other, left_out)


def _faults(juries: Mapping[str, Jury]) -> list[Finding]:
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
            vote = jury.ballot.votes[jury.index[first.rater]]
            if not vote.mask or suspect.witnesses.fit(vote.mask, suspect.looked).dice > suspect.fit.dice:
                text = f"{named(vote.rater)} exchanged the labels {partner} and {first.structure}. {LEFT_OUT}"
                found[partner, vote.rater] = _finding(vote, "swapped", text, left_out=True)
    return list(found.values())


def _suspects(juries: Mapping[str, Jury]) -> Iterator[Suspect]:
    """The masks that stand out, by the overlaps already counted. Usually there are none, and nothing more is done."""
    for jury in juries.values():
        for index, vote in enumerate(jury.ballot.votes):
            if not vote.mask or vote.rater in jury.excused:
                continue
            if witnesses := jury.witnesses(vote.rater):
                own, usual = jury.typical(index, witnesses), witnesses.usual
                if own and (own.dice <= usual.dice - 0.05 or own.nesting <= usual.nesting - 0.1):
                    yield Suspect(vote, witnesses, juries)
            elif jury.drawn == [index] and len(absent := [i for i in jury.index.values() if i != index]) > 1:
                # All others found nothing here, so it may be another structure under the wrong label.
                yield Suspect(vote, Witnesses(jury.ballot, absent, Fit(0, 0)), juries)


def _misplaced(suspect: Suspect, fault: Fault) -> Finding:
    undone = f", and would be {fault.restored.dice:.2f} if that were undone" * (fault.restored.dice > suspect.fit.dice)
    text = (
        f"The mask of {named(suspect.vote.rater)} {fault.what}. Its Dice with the other raters is "
        f"{suspect.fit.dice:.2f}{undone}. {LEFT_OUT}"
    )
    return _finding(suspect.vote, fault.kind, text, left_out=True)


def _outliers(structure: str, jury: Jury) -> Iterator[Finding]:
    for suspect in filter(Suspect.is_outlier, _suspects({structure: jury})):
        vote, witnesses = suspect.vote, suspect.witnesses
        size = vote.mask.count / max(suspect.target.count, 1)
        ratio = f"{size:,.1f} times" if size >= 2 else f"{size:.0%} of"
        text = (
            f"The mask of {named(vote.rater)} is far from those of {len(witnesses.members)} others: its Dice with "
            f"them is {suspect.fit.dice:.2f}, against {witnesses.usual.dice:.2f} among themselves, and it is "
            f"{ratio} their size. It still counts in the consensus."
        )
        yield _finding(vote, "outlier", text)


def _copied(
    votes: Sequence[Annotation], copies: Sequence[Copies], out: set[tuple[str | None, str | None]]
) -> Iterator[Finding]:
    for own in copies:
        members = sorted((votes[i] for i in own.members), key=lambda vote: (vote.structure, vote.rater) in out)
        kept, same = members[0], len({vote.mask for vote in members}) == 1
        evidence = "are identical" if same else f"share {own.share:.0%} of their outline exactly"
        if own.chance is not None:
            evidence += f", while the closest other rater shares {own.chance:.0%} of the outline"
        text = (
            f"The masks of {named(*sorted(vote.rater for vote in members))} {evidence}. The files do not show who "
            f"copied, or whether they started from one contour. They count as one, that of {named(kept.rater)}."
        )
        yield _finding(kept, "copied", text, members[1].rater)
        yield from (_finding(vote, "copied", text, kept.rater, left_out=True) for vote in members[1:])


def _conflict(votes: Sequence[Annotation], jury: Jury, juries: Mapping[str, Jury]) -> Iterator[Finding]:
    drawn, denied = presence(votes, jury.ballot.grid)
    if drawn and len(drawn) == len(denied):
        names = [named(*sorted(vote.rater for vote in side)) for side in (drawn, denied)]
        text = f"{names[0]} drew it and {names[1]} found nothing, so no majority says whether it is there."
        yield _finding(drawn[0], "conflict", text, denied[0].rater)
    elif len(drawn) > max(len(denied), 1):
        yield from _drawn_apart([jury.index[vote.rater] for vote in drawn], jury, juries)


def _drawn_apart(drawn: Sequence[int], jury: Jury, juries: Mapping[str, Jury]) -> Iterator[Finding]:
    pairs = [(jury.fits[a][b].dice, a, b) for a, b in combinations(drawn, 2) if jury.comparable(a, b)]
    if not pairs:
        return
    (worst, first, second), hint = min(pairs), ""
    vote, other = jury.ballot.votes[first], jury.ballot.votes[second]
    if len(drawn) == 2 and worst < 1 - GROSS:
        fault = Suspect(vote, Witnesses(jury.ballot, [second], Fit(0.8, 0.9)), {}).fault()
        if fault and fault.restored.dice >= worst + GROSS:
            hint = f" One of the two masks {fault.what}."
        elif partner := _exchanged(vote, other, worst, juries):
            hint = f" One of the two exchanged the labels {vote.structure} and {partner}."
    opponents = min(sum(value < AT_ODDS for value, *pair in pairs if one in pair) for one in drawn)
    if hint or 2 * opponents >= len(drawn):
        names = named(*sorted([vote.rater, other.rater]))
        text = f"{names} are at odds, with a Dice of {worst:.2f}, and no majority shows who is right."
        yield _finding(vote, "conflict", text + hint, other.rater)


def _exchanged(vote: Annotation, other: Annotation, direct: float, juries: Mapping[str, Jury]) -> str | None:
    for structure, jury in juries.items():
        if structure != vote.structure and {vote.rater, other.rater} <= jury.index.keys():
            ours, theirs = (jury.index[one.rater] for one in (vote, other))
            crossed = [(vote.mask, jury.ballot.votes[theirs].mask), (other.mask, jury.ballot.votes[ours].mask)]
            fit = sum(Fit.of(a.count, b.count, a.overlap(b)).dice for a, b in crossed)
            if fit >= direct + jury.fits[ours][theirs].dice + GROSS:
                return structure
    return None


def _empty(votes: Sequence[Annotation], grid: Grid) -> Iterator[Finding]:
    drawn, denied = presence(votes, grid)
    for vote in denied:
        also = f", as did {counted(len(denied) - 1, 'other')}" * (len(denied) > 1)
        text = (
            f"{named(vote.rater)} left the mask empty{also}, while {counted(len(drawn), 'rater')} drew the structure."
        )
        yield _finding(vote, "empty", f"{text} It counts as a vote that the structure is absent.")
    if len(votes) == 1 and not drawn:
        yield _finding(votes[0], "empty", f"The only mask, that of {named(votes[0].rater)}, is empty.")


def _skipped(annotations: Sequence[Annotation], grid: Grid, rules: Rules) -> Iterator[Finding]:
    if not any(len(one.mask.drawn_slices()) < one.mask.box.shape[0] for one in annotations):
        return
    votes = replace(rules, keep_gaps=True).votes(annotations, grid)
    effect = "They count as empty, as was asked." if rules.keep_gaps else "They count as not annotated."
    for vote, skipped in zip(votes, skipped_slices(votes, grid)):
        if numbers := [str(index + 1) for index in np.flatnonzero(skipped)]:
            shown = listed(numbers if len(numbers) <= 6 else [*numbers[:5], "more"])
            text = f"{named(vote.rater)} skipped {counted(len(numbers), 'slice')} that others drew"
            text += f" ({shown}, of {grid.shape[0]})."
            yield _finding(vote, "skipped_slices", f"{text} {effect}")
