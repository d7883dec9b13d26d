"""What is wrong in one case, judged from that case alone, and keeping the plain faults out of its fusion."""

from collections.abc import Collection, Iterable, Iterator, Sequence
from dataclasses import replace

import numpy as np

from curate.findings import Finding
from curate.grid import Grid
from curate.mask import Mask
from curate.model import Annotation, Case
from curate.screening.copies import find_copies, repeated_voxels
from curate.screening.diagnosis import misplaced_masks
from curate.screening.disagreements import drawn_apart, minorities, on_presence, outliers
from curate.screening.peers import PeerAgreement
from curate.votes.counts import VoteCounts
from curate.votes.rules import Rules, first_reads
from curate.votes.skipped import skipped_slices

type Key = tuple[str | None, str | None]
"""A structure and a rater."""


def screen(case: Case, rules: Rules) -> list[Finding]:
    """The findings on each rater's first read, by structure. Pooled votes have no raters, and so none."""
    votes = {structure: rules.votes(case.of(structure), case.grid) for structure in case.structures}
    votes = {structure: own for structure, own in votes.items() if own and not any(vote.pooled for vote in own)}
    counts = {structure: VoteCounts(own, case.grid) for structure, own in votes.items()}
    agreements = {structure: PeerAgreement(counts[structure], own) for structure, own in find_copies(counts).items()}

    findings = misplaced_masks(case, agreements)
    explained, misplaced = {(one.structure, one.rater) for one in findings}, _left_out(findings)
    for structure, agreement in agreements.items():
        # A misplaced mask is no yardstick for the others.
        excused = {rater for name, rater in explained if name == structure}
        sound = PeerAgreement(agreement.counts, agreement.copies, excused) if excused else agreement
        findings += [*outliers(structure, sound), *_copied(agreement, misplaced)]

    out = _left_out(findings)
    counting = {name: [vote for vote in own if (name, vote.rater) not in out] for name, own in votes.items()}
    findings += [*minorities(votes), *on_presence(counting, case.grid)]
    for structure, own in counting.items():
        reads = [one for one in case.of(structure) if (structure, one.rater) not in out]
        findings += [*drawn_apart(own, agreements), *_skipped(reads, case.grid, rules)] if own else []
    findings.sort(key=lambda finding: (finding.structure, finding.rater or "", finding.kind))
    return [replace(finding, case=case.name) for finding in findings]


def protect(case: Case, findings: Iterable[Finding]) -> Case:
    """The case without the annotations that its findings leave out, and with each shared start counted once."""
    findings = [finding for finding in findings if finding.case == case.name]
    out = _left_out(findings)
    case = replace(case, annotations=tuple(one for one in case.annotations if (one.structure, one.rater) not in out))
    repeats: dict[Annotation, Mask] = {}
    for finding in findings:
        if finding.kind == "copied" and finding.rater == finding.values["kept"]:
            votes = {vote.rater: vote for vote in first_reads(case.of(finding.structure or ""))}
            members = [votes[rater] for rater in finding.values["raters"] if rater in votes]
            drawn = Mask.union(vote.mask for vote in votes.values())
            repeats.update(zip(members, repeated_voxels(members, drawn, case.grid)))
    annotations = (replace(one, abstains=repeats[one]) if one in repeats else one for one in case.annotations)
    return replace(case, annotations=tuple(annotations))


def _left_out(findings: Iterable[Finding]) -> set[Key]:
    return {(finding.structure, finding.rater) for finding in findings if finding.left_out}


def _copied(agreement: PeerAgreement, misplaced: Collection[Key]) -> Iterator[Finding]:
    """A finding for each of a set of copies. Only one that adds nothing to the others is left out."""
    for copies in agreement.copies:
        members = [agreement.counts.votes[index] for index in copies.members]
        members.sort(key=lambda vote: (vote.structure, vote.rater) in misplaced)
        masks = [vote.mask for vote in members]
        values = {
            "raters": [vote.rater for vote in members],
            "kept": members[0].rater,
            "identical": len(set(masks)) == 1,
            "share": copies.share,
            "chance": copies.chance,
        }
        for place, vote in enumerate(members):
            other = members[0 if place else 1].rater
            yield Finding(None, vote.structure, vote.rater, "copied", values, other, vote.mask in masks[:place])


def _skipped(annotations: Sequence[Annotation], grid: Grid, rules: Rules) -> Iterator[Finding]:
    if all(len(one.mask.drawn_slices()) == one.mask.box.shape[0] for one in annotations):
        return
    votes = replace(rules, keep_gaps=True).votes(annotations, grid)
    for vote, skipped in zip(votes, skipped_slices(votes, grid)):
        if skipped.any():
            values = {"slices": np.flatnonzero(skipped).tolist(), "depth": grid.shape[0]}
            yield Finding(
                None, vote.structure, vote.rater, "skipped_slices", values | {"count_as_empty": rules.keep_gaps}
            )
