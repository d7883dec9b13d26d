"""Scoring one case's candidates against its raters, and everybody against its reference."""

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import replace

import numpy as np

from curate.auditing.classes import Classes, Masks, why_no_class
from curate.auditing.scorer import Scorer
from curate.auditing.tables import Row
from curate.auditing.yardsticks import UNNAMED, Yardsticks
from curate.metrics.overlap import volume
from curate.metrics.registry import AGAINST_OTHERS, OF_CANDIDATES
from curate.model import Annotation, Case, Role
from curate.screening.copies import find_copies
from curate.votes.counts import VoteCounts

_BOTH_SIDES = [*OF_CANDIDATES, *(f"rater_{name}" for name in OF_CANDIDATES)]


class Candidate:
    """One candidate's masks of a case, beside the raters of each structure."""

    def __init__(self, name: str, masks: Masks, panels: Mapping[str, Yardsticks], classes: Classes | None) -> None:
        self.name, self.masks, self._classes = name, masks, classes
        self._panels = {key: own for key, own in panels.items() if not own.pooled and len(own.sound) >= 2}
        counted = {key: own.as_vote(masks[key], own.sound) for key, own in self._panels.items() if key in masks}
        self._votes = {structure: vote for structure, vote in counted.items() if vote}
        together = {
            structure: VoteCounts([*panels[structure].votes, replace(vote, rater=UNNAMED)], panels[structure].grid)
            for structure, vote in self._votes.items()
        }
        self._copies = find_copies(together)

    def score(self, scorer: Scorer) -> None:
        """Add a row for each turn in which the candidate takes a rater's place, or one that says why there is none."""
        structure = scorer.structure
        if structure not in self._panels:
            rows = [self._unscored(scorer, "it takes two raters with independent, sound masks")]
        elif structure not in self._votes:
            rows = [self._unscored(scorer, "the candidate's mask is empty, and empty masks count as missing")]
        else:
            rows = self._turns(scorer, self._panels[structure], self._votes[structure])
        scorer.record["candidate_ratings"] += [row.done() for row in rows]

    def _turns(self, scorer: Scorer, panel: Yardsticks, vote: Annotation) -> list[Row]:
        """Leave out each rater in turn, and measure both that rater and the candidate against the rest."""
        structure, itself = scorer.structure, len(panel.votes)
        # Raters who began from a model's output never count for it, as two raters' copies do not for each other.
        alike = {member for own in self._copies[structure] if itself in own.members for member in own.members}
        copies = panel.copies_of(alike - {itself})
        skipped = int((self.masks[structure].coverage(scorer.grid) & ~vote.coverage(scorer.grid)).sum())
        rows, objects = [], []
        # A misplaced mask takes no turn: it would make the raters look worse, and the candidate better.
        for index in sorted(set(panel.sound) - copies, key=lambda i: panel.votes[i].rater):
            rater, others = panel.votes[index], panel.others({index, *copies})
            if not others:
                continue
            majority = panel.majority(others)
            slices = scorer.shared_slices(vote, rater, *majority)
            if not slices.any():
                continue
            row = scorer.row(candidate=self.name, rater=rater.rater, others=len(others))
            row |= {"copies": len(copies), "skipped_slices": skipped}
            objects.append(scorer.measure(row, vote, majority, slices, Role.CANDIDATE))
            scorer.measure(row, rater, majority, slices, prefix="rater_")
            if classes := self._classes:
                colleagues = classes.raters.keys() - panel.names(panel.copies_of({index, *copies}))
                row["class_agreement"] = classes.agreement(self.masks, structure, colleagues)
                row["rater_class_agreement"] = classes.agreement(classes.raters[rater.rater], structure, colleagues)
            row.explain(why_no_class(classes), *_BOTH_SIDES)
            rows.append(row)
        if rows:
            scorer.add_objects(np.mean(objects, axis=0), Role.CANDIDATE, self.name)
            return rows
        reason = "no two raters annotated the same slices as the candidate"
        if copies:
            reason = "too few raters remain beside those whose masks are copies of the candidate's"
        return [self._unscored(scorer, reason)]

    def _unscored(self, scorer: Scorer, reason: str) -> Row:
        row = scorer.row(candidate=self.name)
        row.explain(reason, "rater", "others", "copies", "skipped_slices", *_BOTH_SIDES)
        return row


def reference_of(case: Case, structure: str) -> Annotation:
    """Return a structure's gold mask, on the slices that all its parts annotate."""
    parts = [one for one in case.others.get(Role.REFERENCE, ()) if one.structure == structure]
    slices = np.logical_and.reduce([np.ones(case.grid.shape[0], bool), *(part.coverage(case.grid) for part in parts)])
    instances = parts[0].instances if len(parts) == 1 else None
    return Annotation(structure, "", case.references[structure], annotated_slices=slices, instances=instances)


def score_against_reference(
    scorer: Scorer, reference: Annotation, panel: Yardsticks | None, others: Sequence[tuple[Role, Annotation]]
) -> None:
    """Add a row for each rater and each of the `others` (candidates and the consensus) against the gold mask."""
    for role, own, is_sound in _as_they_count(panel, others):
        row = scorer.row(role=role, name=own.rater, sound=is_sound)
        row |= {"volume": volume(own.mask, scorer.grid), "reference_volume": volume(reference.mask, scorer.grid)}
        slices = scorer.shared_slices(own, reference)
        if slices.any():
            objects = scorer.measure(row, own, (reference,), slices, role, "the reference")
            scorer.add_objects(objects, role, own.rater, "reference")
        row.explain("the reference is on other slices", *AGAINST_OTHERS)
        scorer.record["reference_ratings"].append(row.done())


def _as_they_count(
    panel: Yardsticks | None, others: Sequence[tuple[Role, Annotation]]
) -> Iterator[tuple[Role, Annotation, bool]]:
    """Yield each mask as it counts, with its role and whether it is neither misplaced nor a copy."""
    if panel and not panel.pooled:
        yield from ((Role.RATER, vote, i in panel.sound) for i, vote in enumerate(panel.votes))
    for role, annotation in others:
        counted = panel.as_vote(annotation, panel.sound) if panel and role.is_candidate else annotation
        if counted:
            yield role, counted, True
    if panel and panel.sound and not any(role.is_fused for role, _ in others):
        yield Role.CONSENSUS, panel.majority(panel.sound)[0], True
