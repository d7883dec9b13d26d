"""Auditing one case: every annotation against the other raters, every pair of raters, and the case's agreement."""

import math
import zlib
from collections import defaultdict
from collections.abc import Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from itertools import combinations
from statistics import fmean, median_high, median_low
from typing import Any, cast

import numpy as np

from curate.auditing.agreement import voxel_agreement
from curate.auditing.classes import Classes, Masks
from curate.auditing.pairing import Pairing
from curate.auditing.records import CaseRecord, Measuring, Rows, detection_rows, empty_record
from curate.auditing.scoring import CandidateScoring, measure_into, score_against_reference, why_no_class
from curate.auditing.tables import Row
from curate.auditing.yardsticks import Yardsticks
from curate.findings import Finding
from curate.fusion.panel import MARGIN, Panel
from curate.metrics import bits
from curate.metrics.overlap import overlap, volume
from curate.metrics.pair import MaskPair
from curate.metrics.registry import AGAINST_OTHERS, PAIR_MEANS, PANEL, SYMMETRIC, measure_pair
from curate.metrics.statistics import coefficient_of_variation
from curate.model import Annotation, Case, Role
from curate.screening.screen import protect
from curate.tasks import in_threads
from curate.votes.counts import Majority, VoteCounts
from curate.votes.habits import comparable_sizes
from curate.votes.matching import match_objects
from curate.votes.rules import Rules, first_reads

MOST_RATERS_FOR_PAIRS = 8
"""With more raters in a case, pairs get only their overlap, because the number of pairs grows with the square."""
WHY_NO_PAIR = f"it takes two drawn masks, in a case of up to {MOST_RATERS_FOR_PAIRS} raters"


def audit_case(
    case: Case,
    findings: Sequence[Finding],
    rules: Rules,
    measuring: Measuring | None = None,
    consensus: Sequence[Annotation] = (),
) -> CaseRecord:
    """Measure one case, given what screening found in it. `audit_cohort` makes the tables from such records.

    The `consensus`, if the case has been fused, is scored against the case's references.
    """
    measuring = measuring or Measuring()
    screened = protect(case, findings)
    if case.image:
        # Self-consistency reads the image around each structure in turn.
        around = bits.around(one.mask for one in screened.annotations).grown([3 * side for side in MARGIN])
        case = replace(case, image=case.image.remembering(around))
    votes = {structure: _votes(case, screened, structure, rules) for structure in case.structures}
    raters = _by_author(vote for own in votes.values() for vote in own if not vote.pooled)
    classes = Classes(raters, case.grid) if measuring.has_classes else None
    candidates = _by_author(case.others.get(Role.CANDIDATE, ()))

    def audit_structure(structure: str) -> CaseRecord:
        record, yardsticks = empty_record(), None
        if votes.get(structure):
            own_findings = [finding for finding in findings if finding.structure == structure]
            yardsticks = Yardsticks(VoteCounts(votes[structure], case.grid), own_findings, rules)
            _StructureAudit(case, structure, yardsticks, classes, measuring).add_to(record)
        if candidates:
            CandidateScoring(case, structure, yardsticks, measuring.study, classes).score(candidates, record)
        if structure in case.references:
            others = [(Role.CANDIDATE, own[structure]) for own in candidates.values() if structure in own]
            others += [(Role.CONSENSUS, fused) for fused in consensus if fused.structure == structure]
            score_against_reference(case, structure, yardsticks, others, measuring.study, record)
        return record

    whole: Any = empty_record()
    whole["findings"] = [finding.to_record() for finding in findings]
    structures = sorted({*votes, *case.references, *(name for own in candidates.values() for name in own)})
    for record in in_threads(audit_structure, structures):
        for table, rows in record.items():
            whole[table] += rows
    return cast(CaseRecord, whole)


def _votes(case: Case, screened: Case, structure: str, rules: Rules) -> list[Annotation]:
    """Return a structure's votes, faulty ones included. Those do not decide which slices the others skipped."""
    sound = {vote.rater: vote for vote in rules.votes(screened.of(structure), case.grid)}
    return [sound.get(vote.rater, vote) for vote in rules.votes(case.of(structure), case.grid)]


def _by_author(annotations: Iterable[Annotation]) -> dict[str, Masks]:
    """Return each author's first reads by structure, with authors and structures in the order of their names."""
    by_structure = defaultdict(list)
    for annotation in annotations:
        by_structure[annotation.structure].append(annotation)
    authors: dict[str, dict[str, Annotation]] = defaultdict(dict)
    for structure, own in sorted(by_structure.items()):
        for annotation in first_reads(own):
            authors[annotation.rater][structure] = annotation
    return dict(sorted(authors.items()))


def _furthest(ratings: Rows) -> tuple[float, str] | None:
    """Return the Dice and the name of the rater who agrees least, if there are enough raters to tell."""
    scores = [(row["dice"], row["rater"]) for row in ratings if row.get("first") and row.get("dice") is not None]
    if len(scores) > 2 and min(scores)[0] < max(scores)[0]:
        return min(scores)
    return None


@dataclass(frozen=True, eq=False)
class _StructureAudit:
    """The audit of the raters of one structure in one case. They go by their index in `votes`."""

    case: Case
    structure: str
    yardsticks: Yardsticks
    classes: Classes | None
    measuring: Measuring

    @property
    def votes(self) -> Sequence[Annotation]:
        return self.yardsticks.votes

    @cached_property
    def pairing(self) -> Pairing:
        return Pairing(self.votes, self.case.grid, self.measuring.study.tolerance_of(self.structure))

    @cached_property
    def volumes(self) -> list[float]:
        return [volume(vote.mask, self.case.grid) for vote in self.votes]

    def add_to(self, record: CaseRecord) -> None:
        ratings, pairs = [], []
        if not self.yardsticks.pooled:
            for row, pair in self._ratings():
                ratings.append(row.done())
                if pair and row.get("first"):
                    counts = pair.detections_by_size(self.measuring.study.sizes)
                    labels = self._row(role=Role.RATER, name=row["rater"], against="raters")
                    record["detection"] += detection_rows(counts, **labels)
            pairs = list(self._pairs())
            record["classes"] += self._confusions()
        record["ratings"] += ratings
        record["case_pairs"] += pairs
        record["cases"].append(self._agreement(pairs) | {"furthest": _furthest(ratings)})

    def _agreement(self, pairs: Sequence[Mapping[str, Any]]) -> dict[str, Any]:
        """Return the row of the table `cases`, with the volumes that the cohort's ICC needs."""
        yardsticks, grid = self.yardsticks, self.case.grid
        independent = sorted(set(yardsticks.originals))
        row = self._row(raters=len(self.votes), **voxel_agreement(yardsticks.vote_counts, independent))
        if len(independent) < 2:
            row.explain("there is only one independent mask", *PANEL, "disputed")
        row.explain(
            "nothing is marked on the slices that two raters annotated", "dice", "alpha", "conformity_index", "disputed"
        )
        if yardsticks.pooled:
            row.explain("pooled votes do not give each rater's mask", *PANEL)
        complete = [i for i in yardsticks.sound if self.votes[i].coverage(grid).all() and not yardsticks.pooled]
        row["volumes"] = [self.volumes[i] for i in complete]
        row["volume_cv"] = coefficient_of_variation(row["volumes"])
        row.explain("it takes two sound masks that are annotated in full and not all empty", "volume_cv")
        names = {self.votes[i].rater for i in independent}
        counted = [pair for pair in pairs if {pair["rater"], pair["other_rater"]} <= names]
        for name in PAIR_MEANS:
            values = [pair[name] for pair in counted if pair.get(name) is not None]
            row[name] = fmean(values) if values else None
        row.explain(WHY_NO_PAIR, *PAIR_MEANS)
        row |= {"flat": grid.shape[0] == 1, "tolerance": self.pairing.tolerance}
        return row.done()

    def _ratings(self) -> Iterator[tuple[Row, MaskPair | None]]:
        """Yield the rows of the table `ratings`, one for each read of each rater, each with what was measured."""
        yardsticks, consistency = self.yardsticks, self._self_consistency()
        left_out = {finding.rater for finding in yardsticks.findings if finding.left_out}
        sound = {self.structure: [self.votes[index] for index in yardsticks.sound]}
        sizes = comparable_sizes(match_objects(sound, self.case.grid), self.case.grid).get(self.structure, {})
        for index, first in enumerate(self.votes):
            others = yardsticks.others({index})
            majority = yardsticks.vote_counts.majority(others) if others else None
            reads = [first, *self._repeats(first, others)]
            for vote in reads:
                row = self._row(rater=vote.rater, read=vote.read, others=len(others), left_out=vote.rater in left_out)
                row["volume"] = volume(vote.mask, self.case.grid)
                pair = self._measure(row, vote, majority)
                self._measure_repeats(row, vote, reads)
                if vote is first:
                    row["class_agreement"] = self._class_agreement(index)
                    row.explain(why_no_class(self.classes), "class_agreement")
                    row["self_consistency"] = consistency.get(vote.rater)
                    # The table `raters` needs these, and `ratings` does not show them.
                    row["first"] = True
                    row["misplaced"] = index in yardsticks.misplaced
                    row["excess"] = self._size_excess(index, others)
                    row["log_size"] = sizes.get(vote.rater)
                    row["independent"] = len(set(yardsticks.originals))
                row.explain(self._why_no_consistency(index, vote), "self_consistency")
                row.explain("only first reads are scored", "class_agreement")
                yield row, pair

    def _pairs_by_name(self) -> Iterator[tuple[int, int]]:
        return combinations(sorted(range(len(self.votes)), key=lambda i: self.votes[i].rater), 2)

    def _pairs(self) -> Iterator[dict[str, Any]]:
        """Yield the rows of the table `case_pairs`: one for every two raters who annotated a slice in common."""
        yardsticks = self.yardsticks
        annotated_slices = yardsticks.vote_counts.annotated_slices
        names = SYMMETRIC.keys() if len(self.votes) <= MOST_RATERS_FOR_PAIRS else SYMMETRIC.keys() - PAIR_MEANS.keys()
        for i, j in self._pairs_by_name():
            first, second = self.votes[i], self.votes[j]
            slices = annotated_slices[i] & annotated_slices[j]
            if not slices.any():
                continue
            row = self._row(rater=first.rater, other_rater=second.rater, flat=self.case.grid.shape[0] == 1)
            row["sound"] = yardsticks.originals[i] != yardsticks.originals[j] and not {i, j} & yardsticks.misplaced
            row |= measure_pair(self.pairing.pair(first.mask, second.mask, slices), sorted(names))
            if row["dice"] is None:
                row.explain("neither marked anything", *SYMMETRIC)
            row.explain(WHY_NO_PAIR, *SYMMETRIC)
            if slices.all():
                row |= {"volume": self.volumes[i], "other_volume": self.volumes[j]}
            row.explain("not all slices are annotated by both", "volume", "other_volume")
            yield row.done()

    def _confusions(self) -> Iterator[dict[str, Any]]:
        """Yield the rows of the table `classes` for the objects that a pair's first rater drew as this structure."""
        if not self.classes:
            return
        for index, vote in enumerate(self.votes):
            for colleague in self._colleagues(index, self.classes):
                if vote.rater > colleague:
                    continue
                confusions = self.classes.confusions(self.classes.raters[vote.rater], colleague)
                for (own, other), objects in confusions.items():
                    if own == self.structure:
                        yield self._row(rater=vote.rater, other_rater=colleague, other_structure=other, objects=objects)

    def _colleagues(self, index: int, classes: Classes) -> list[str]:
        """Return the case's raters of any structure, but for this one and their copies."""
        return sorted(classes.raters.keys() - {self.votes[i].rater for i in self.yardsticks.copies_of({index})})

    def _class_agreement(self, index: int) -> float | None:
        if not self.classes:
            return None
        masks = self.classes.raters[self.votes[index].rater]
        return self.classes.agreement(masks, self.structure, self._colleagues(index, self.classes))

    def _row(self, **values: Any) -> Row:
        return Row(case=self.case.name, structure=self.structure, unit=self.case.grid.unit, **values)

    def _repeats(self, first: Annotation, others: Sequence[int]) -> list[Annotation]:
        """Return the rater's later reads, each with its skipped slices judged as a first read's would be."""
        later = [read for read in self.case.of(self.structure) if read.rater == first.rater and read.read != first.read]
        votes = (self.yardsticks.as_vote(read, others) for read in later)
        return [vote for vote in votes if vote]

    def _measure(self, row: Row, vote: Annotation, majority: Majority | None) -> MaskPair | None:
        """Fill in the measures against the others' majority, or why there are none. Return what was measured."""
        if majority is None:
            row.explain("no other rater gave an independent, sound mask", *AGAINST_OTHERS)
            return None
        slices = vote.coverage(self.case.grid) & majority.annotated_slices
        if not slices.any():
            row.explain("no other rater annotated the same slices", *AGAINST_OTHERS)
            return None
        pair = self.pairing.pair(vote.mask, majority.strict, slices, with_ties=majority.lenient)
        measure_into(row, pair, "the rater", "the others' consensus")
        return pair

    def _measure_repeats(self, row: Row, vote: Annotation, reads: Sequence[Annotation]) -> None:
        """Fill in the mean Dice with the same rater's other reads."""
        grid = self.case.grid
        other_reads = [read for read in reads if read is not vote]
        scores = [
            overlap(vote.mask.on_slices(read.coverage(grid)), read.mask.on_slices(vote.coverage(grid))).dice
            for read in other_reads
        ]
        defined = [score for score in scores if score is not None]
        if defined:
            row["repeat_dice"] = fmean(defined)
        row.explain("the reads mark nothing on shared slices" if other_reads else "there is one read", "repeat_dice")

    def _size_excess(self, index: int, others: Sequence[int]) -> float | None:
        """Return the log of the ratio by which the mask is larger, or smaller, than most of the others'.

        It is 0 if the mask is neither, so that the rest do not seem small beside one colleague who draws large.
        """
        sizes = self.yardsticks.vote_counts.sizes
        ratios = [math.log(sizes[index, i] / sizes[i, index]) for i in others if sizes[index, i] and sizes[i, index]]
        return float(np.clip(0, median_low(ratios), median_high(ratios))) if ratios else None

    def _self_consistency(self) -> dict[str, float]:
        votes = tuple(vote for i, vote in enumerate(self.votes) if vote.mask and i not in self.yardsticks.misplaced)
        if not votes or not self.case.image:
            return {}
        from curate.fusion.methods.gcme.consistency import self_consistency

        seed = zlib.crc32(f"{self.measuring.seed}/{self.case.name}".encode())
        panel = Panel(self.case.grid, self.case.image, {self.structure: votes}, seed)
        return self_consistency(panel, self.structure)

    def _why_no_consistency(self, index: int, vote: Annotation) -> str:
        if not self.case.image:
            return "there is no image"
        if vote is not self.votes[index]:
            return "only first reads are scored"
        if index in self.yardsticks.misplaced:
            return "the mask is misplaced"
        return "the mask is empty or leaves no background"
