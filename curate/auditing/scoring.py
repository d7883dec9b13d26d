"""Scoring one case's candidates against its raters, and everybody against its reference."""

from collections.abc import Iterator, Mapping, Sequence
from typing import Any, NamedTuple

import numpy as np

from curate.auditing.classes import Classes, Masks
from curate.auditing.options import Study
from curate.auditing.pairing import Pairing
from curate.auditing.records import CaseRecord, detection_rows
from curate.auditing.tables import Row
from curate.auditing.yardsticks import Yardsticks
from curate.grid import Array
from curate.metrics.overlap import volume
from curate.metrics.pair import MaskPair
from curate.metrics.registry import AGAINST_OTHERS, OF_CANDIDATES, measure_pair
from curate.model import Annotation, Case, Role
from curate.screening.copies import find_copies
from curate.votes.counts import Majority, VoteCounts

MAJORITY = "majority"
"""The name of the consensus that is scored against a reference if the cohort has not been fused."""

_BOTH_SIDES = [*OF_CANDIDATES, *(f"rater_{name}" for name in OF_CANDIDATES)]


def measure_into(row: Row, pair: MaskPair, author: str, yardstick: str, prefix: str = "") -> None:
    """Put the measures of a pair into a row, with the reason for each that is undefined."""
    values = {prefix + name: value for name, value in measure_pair(pair).items()}
    row |= values
    if pair.overlap.dice is None:
        row.explain(f"{author}'s mask and {yardstick} are empty", *values)
    row.explain(f"{yardstick} is empty" if pair.mask else f"{author}'s mask is empty", *values)


class _Turn(NamedTuple):
    """One rater left out, and the majority of the others."""

    rater: int
    others: Sequence[int]
    majority: Majority


class CandidateScoring:
    """Scores the candidates of one structure. In each turn one takes a rater's place, and both meet the same others."""

    def __init__(
        self, case: Case, structure: str, yardsticks: Yardsticks | None, study: Study, classes: Classes | None
    ) -> None:
        self.case, self.structure, self.yardsticks, self.study, self.classes = (
            case,
            structure,
            yardsticks,
            study,
            classes,
        )
        self._turns: dict[tuple[int, ...], Majority] = {}
        self._raters_scores: dict[tuple[int, tuple[int, ...], bytes], Row] = {}

    def score(self, candidates: Mapping[str, Masks], record: CaseRecord) -> None:
        """Add the rows of all candidates who have a mask of the structure to the record."""
        own = {name: masks for name, masks in candidates.items() if self.structure in masks}
        votes = self.yardsticks.votes if self.yardsticks else ()
        annotations = [*votes, *(masks[self.structure] for masks in own.values())]
        pairing = Pairing(annotations, self.case.grid, self.study.tolerance_of(self.structure))
        for name, masks in own.items():
            labels = {"case": self.case.name, "structure": self.structure}
            scored = list(self._score(masks, pairing))
            for row, _ in scored:
                record["candidate_ratings"].append(
                    labels | {"candidate": name, "unit": self.case.grid.unit} | row.done()
                )
            counts = [counts for _, counts in scored if counts is not None]
            if counts:
                labels |= {"role": Role.CANDIDATE, "name": name, "against": "raters", "unit": self.case.grid.unit}
                record["detection"] += detection_rows(np.mean(counts, axis=0), **labels)

    def _score(self, masks: Masks, pairing: Pairing) -> Iterator[tuple[Row, Array | None]]:
        """Yield the row and the objects by size of each turn, or one row that says why there is no turn."""
        yardsticks, grid, given = self.yardsticks, self.case.grid, masks[self.structure]
        if yardsticks is None or yardsticks.pooled or len(yardsticks.sound) < 2:
            yield _unscored("it takes two raters with independent, sound masks"), None
            return
        candidate = yardsticks.as_vote(given, yardsticks.sound)
        if candidate is None:
            yield _unscored("the candidate's mask is empty, and empty masks count as missing"), None
            return
        skipped = int((given.coverage(grid) & ~candidate.coverage(grid)).sum())
        copies = _copies_among_raters(candidate, yardsticks)
        scored = False
        for turn in self._turns_without(copies, yardsticks):
            rater = yardsticks.votes[turn.rater]
            slices = candidate.coverage(grid) & rater.coverage(grid) & turn.majority.annotated_slices
            if not slices.any():
                continue
            scored = True
            pair = pairing.pair(candidate.mask, turn.majority.strict, slices, turn.majority.lenient)
            row = Row(rater=rater.rater, others=len(turn.others), copies=len(copies), skipped_slices=skipped)
            measure_into(row, pair, "the candidate", "the others' consensus")
            row.include(self._score_rater(rater, turn, slices, pairing))
            if self.classes:
                left_out = {yardsticks.votes[i].rater for i in yardsticks.copies_of({turn.rater, *copies})}
                colleagues = self.classes.raters.keys() - left_out
                for column, own in (
                    ("class_agreement", masks),
                    ("rater_class_agreement", self.classes.raters[rater.rater]),
                ):
                    row[column] = self.classes.agreement(own, self.structure, colleagues)
            row.explain(why_no_class(self.classes), *_BOTH_SIDES)
            yield row, pair.detections_by_size(self.study.sizes)
        if not scored and copies:
            yield _unscored("too few raters remain beside those whose masks are copies of the candidate's"), None
        elif not scored:
            yield _unscored("no two raters annotated the same slices as the candidate"), None

    def _turns_without(self, copies: set[int], yardsticks: Yardsticks) -> Iterator[_Turn]:
        # A misplaced mask takes no turn: it would make the raters look worse, and the candidate better.
        for rater in sorted(set(yardsticks.sound) - copies, key=lambda i: yardsticks.votes[i].rater):
            others = tuple(yardsticks.others({rater, *copies}))
            if others:
                if others not in self._turns:
                    self._turns[others] = yardsticks.vote_counts.majority(others)
                yield _Turn(rater, others, self._turns[others])

    def _score_rater(self, rater: Annotation, turn: _Turn, slices: Array, pairing: Pairing) -> Row:
        """Return the left-out rater's side of a turn. It is usually the same for every candidate."""
        key = turn.rater, tuple(turn.others), slices.tobytes()
        if key not in self._raters_scores:
            pair = pairing.pair(rater.mask, turn.majority.strict, slices, turn.majority.lenient)
            self._raters_scores[key] = Row()
            measure_into(self._raters_scores[key], pair, "the rater", "the others' consensus", prefix="rater_")
        return self._raters_scores[key]


def why_no_class(classes: Classes | None) -> str:
    return "no other rater drew one of the same objects" if classes else "the cohort has one structure"


def _unscored(reason: str) -> Row:
    row = Row()
    row.explain(reason, "rater", "others", "copies", "skipped_slices", *_BOTH_SIDES)
    return row


def _copies_among_raters(candidate: Annotation, yardsticks: Yardsticks) -> set[int]:
    """Return the raters whose masks are copies of the candidate's, as when they began from a model's output.

    Like two raters' copies, these never count for each other.
    """
    together = VoteCounts([*yardsticks.votes, candidate], yardsticks.vote_counts.grid)
    own = len(yardsticks.votes)
    members = {member for copies in find_copies(together) if own in copies.members for member in copies.members}
    return yardsticks.copies_of(members - {own})


def score_against_reference(
    case: Case,
    structure: str,
    yardsticks: Yardsticks | None,
    others: Sequence[tuple[Role, Annotation]],
    study: Study,
    record: CaseRecord,
) -> None:
    """Add a row for each rater and each of the `others` (candidates and the consensus) against the gold mask."""
    grid = case.grid
    parts = [one for one in case.others.get(Role.REFERENCE, ()) if one.structure == structure]
    gold_slices = np.logical_and.reduce([np.ones(grid.shape[0], bool), *(part.coverage(grid) for part in parts)])
    reference = Annotation(structure, "", case.references[structure], annotated_slices=gold_slices)
    pairing = Pairing([reference], grid, study.tolerance_of(structure))
    for role, annotation, is_sound in _scored_against_reference(yardsticks, others, structure):
        labels: dict[str, Any] = {"case": case.name, "structure": structure, "role": role, "name": annotation.rater}
        row = Row(**labels, unit=grid.unit, sound=is_sound)
        row |= {"volume": volume(annotation.mask, grid), "reference_volume": volume(reference.mask, grid)}
        slices = annotation.coverage(grid) & gold_slices
        if slices.any():
            pair = pairing.pair(annotation.mask, reference.mask, slices)
            measure_into(row, pair, f"the {role}", "the reference")
            counts = pair.detections_by_size(study.sizes)
            record["detection"] += detection_rows(counts, **labels, against="reference", unit=grid.unit)
        row.explain("the reference is on other slices", *AGAINST_OTHERS)
        record["reference_ratings"].append(row.done())


def _scored_against_reference(
    yardsticks: Yardsticks | None, others: Sequence[tuple[Role, Annotation]], structure: str
) -> Iterator[tuple[Role, Annotation, bool]]:
    """Yield each mask as it counts, with its role and whether it is neither misplaced nor a copy."""
    if yardsticks is None:
        yield from ((role, annotation, True) for role, annotation in others)
        return
    if not yardsticks.pooled:
        yield from ((Role.RATER, vote, i in yardsticks.sound) for i, vote in enumerate(yardsticks.votes))
    for role, annotation in others:
        counted = yardsticks.as_vote(annotation, yardsticks.sound) if role.is_candidate else annotation
        if counted:
            yield role, counted, True
    if not any(role.is_fused for role, _ in others) and yardsticks.sound:
        majority = yardsticks.vote_counts.majority(yardsticks.sound)
        yield Role.CONSENSUS, Annotation(structure, MAJORITY, majority.strict, "1", majority.annotated_slices), True
