"""Auditing one case: every annotation against the other raters, every pair of raters, and the case's agreement."""

import math
import zlib
from collections import defaultdict
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import replace
from itertools import combinations
from statistics import fmean, median_high, median_low
from typing import Any

import numpy as np

from curate.auditing.agreement import voxel_agreement
from curate.auditing.classes import Classes, Masks, why_no_class
from curate.auditing.options import Measuring
from curate.auditing.scorer import Scorer
from curate.auditing.scoring import Candidate, reference_of, score_against_reference
from curate.auditing.tables import RECORDED, CaseRecord, Row, Rows
from curate.auditing.yardsticks import Yardsticks
from curate.findings import Finding
from curate.fusion.panel import MARGIN, Panel
from curate.metrics import bits
from curate.metrics.overlap import overlap, volume
from curate.metrics.registry import AGAINST_OTHERS, PAIR_MEANS, PANEL, SYMMETRIC, measure_pair
from curate.metrics.statistics import coefficient_of_variation
from curate.model import Annotation, Case, Role
from curate.screening.screen import protect
from curate.tasks import in_threads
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
    counted = in_threads(lambda own: Yardsticks(own, case.grid, findings, rules), filter(None, votes.values()))
    panels = {panel.votes[0].structure: panel for panel in counted}
    raters = _by_author(vote for own in votes.values() for vote in own if not vote.pooled)
    classes = Classes(raters, case.grid) if measuring.has_classes else None
    given = _by_author(case.others.get(Role.CANDIDATE, ()))
    candidates = [Candidate(name, masks, panels, classes) for name, masks in given.items()]

    def audit_structure(structure: str) -> CaseRecord:
        panel = panels.get(structure)
        entrants = [candidate for candidate in candidates if structure in candidate.masks]
        entries = [candidate.masks[structure] for candidate in entrants]
        references = [reference_of(case, structure)] if structure in case.references else []
        scorer = Scorer(case, structure, measuring.study, [*votes.get(structure, ()), *entries, *references])
        if panel:
            _RatersAudit(scorer, panel, classes, measuring.seed).score()
        for candidate in entrants:
            candidate.score(scorer)
        for reference in references:
            others = [(Role.CANDIDATE, entry) for entry in entries]
            others += [(Role.CONSENSUS, fused) for fused in consensus if fused.structure == structure]
            score_against_reference(scorer, reference, panel, others)
        return scorer.record

    structures = sorted({*votes, *case.references, *(structure for masks in given.values() for structure in masks)})
    records = in_threads(audit_structure, structures)
    rows = {table: [row for record in records for row in record[table]] for table in RECORDED}
    return rows | {"findings": [finding.to_record() for finding in findings]}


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


class _RatersAudit:
    """The audit of the raters of one structure in one case. They go by their index in `votes`."""

    def __init__(self, scorer: Scorer, panel: Yardsticks, classes: Classes | None, seed: int) -> None:
        self.scorer, self.panel, self.classes, self.seed = scorer, panel, classes, seed
        self.case, self.structure, self.grid, self.votes = scorer.case, scorer.structure, scorer.grid, panel.votes
        self.volumes = [volume(vote.mask, self.grid) for vote in self.votes]

    def score(self) -> None:
        record = self.scorer.record
        if not self.panel.pooled:
            record["ratings"] += self._ratings()
            record["case_pairs"] += self._pairs()
            record["classes"] += self._confusions(self.classes) if self.classes else []
        record["cases"].append(self._agreement(record["case_pairs"]) | {"furthest": _furthest(record["ratings"])})

    def _agreement(self, pairs: Rows) -> dict[str, Any]:
        """Return the row of the table `cases`, with the volumes that the cohort's ICC needs."""
        panel = self.panel
        row = self.scorer.row(raters=len(self.votes), **voxel_agreement(panel.counts, panel.independent))
        if len(panel.independent) < 2:
            row.explain("there is only one independent mask", *PANEL, "disputed")
        row.explain(
            "nothing is marked on the slices that two raters annotated", "dice", "alpha", "conformity_index", "disputed"
        )
        if panel.pooled:
            row.explain("pooled votes do not give each rater's mask", *PANEL)
        complete = [i for i in panel.sound if self.votes[i].coverage(self.grid).all() and not panel.pooled]
        row["volumes"] = [self.volumes[i] for i in complete]
        row["volume_cv"] = coefficient_of_variation(row["volumes"])
        row.explain("it takes two sound masks that are annotated in full and not all empty", "volume_cv")
        names = panel.names(panel.independent)
        counted = [pair for pair in pairs if {pair["rater"], pair["other_rater"]} <= names]
        for name in PAIR_MEANS:
            values = [pair[name] for pair in counted if pair.get(name) is not None]
            row[name] = fmean(values) if values else None
        row.explain(WHY_NO_PAIR, *PAIR_MEANS)
        row |= {"flat": self.grid.shape[0] == 1, "tolerance": self.scorer.tolerance}
        return row.done()

    def _ratings(self) -> Iterator[dict[str, Any]]:
        """Yield the rows of the table `ratings`, one for each read of each rater."""
        panel, consistency = self.panel, self._self_consistency()
        sound = {self.structure: [self.votes[index] for index in panel.sound]}
        sizes = comparable_sizes(match_objects(sound, self.grid), self.grid).get(self.structure, {})
        for index, first in enumerate(self.votes):
            others = panel.others({index})
            reads = [first, *self._repeats(first, others)]
            for vote in reads:
                row = self.scorer.row(rater=vote.rater, read=vote.read, others=len(others))
                row |= {"volume": volume(vote.mask, self.grid), "left_out": vote.rater in panel.left_out}
                self._measure(row, vote, others, counts_objects=vote is first)
                self._measure_repeats(row, vote, reads)
                if vote is first:
                    row["class_agreement"] = self._class_agreement(index)
                    row.explain(why_no_class(self.classes), "class_agreement")
                    row["self_consistency"] = consistency.get(vote.rater)
                    # The table `raters` needs these, and `ratings` does not show them.
                    row["first"] = True
                    row["misplaced"] = index in panel.misplaced
                    row["excess"] = self._size_excess(index, others)
                    row["log_size"] = sizes.get(vote.rater)
                    row["independent"] = len(panel.independent)
                row.explain(self._why_no_consistency(index, vote), "self_consistency")
                row.explain("only first reads are scored", "class_agreement")
                yield row.done()

    def _pairs(self) -> Iterator[dict[str, Any]]:
        """Yield the rows of the table `case_pairs`: one for every two raters who annotated a slice in common."""
        panel = self.panel
        names = SYMMETRIC.keys() if len(self.votes) <= MOST_RATERS_FOR_PAIRS else SYMMETRIC.keys() - PAIR_MEANS.keys()
        for i, j in combinations(sorted(range(len(self.votes)), key=lambda i: self.votes[i].rater), 2):
            first, second = self.votes[i], self.votes[j]
            slices = self.scorer.shared_slices(first, second)
            if not slices.any():
                continue
            row = self.scorer.row(rater=first.rater, other_rater=second.rater, flat=self.grid.shape[0] == 1)
            row["sound"] = panel.originals[i] != panel.originals[j] and not {i, j} & panel.misplaced
            row |= measure_pair(self.scorer.pair(first, (second,), slices), sorted(names))
            if row["dice"] is None:
                row.explain("neither marked anything", *SYMMETRIC)
            row.explain(WHY_NO_PAIR, *SYMMETRIC)
            if slices.all():
                row |= {"volume": self.volumes[i], "other_volume": self.volumes[j]}
            row.explain("not all slices are annotated by both", "volume", "other_volume")
            yield row.done()

    def _confusions(self, classes: Classes) -> Iterator[dict[str, Any]]:
        """Yield the rows of the table `classes` for the objects that a pair's first rater drew as this structure."""
        for index, vote in enumerate(self.votes):
            for colleague in self._colleagues(index, classes):
                if vote.rater > colleague:
                    continue
                for (own, other), objects in classes.confusions(classes.raters[vote.rater], colleague).items():
                    if own == self.structure:
                        yield self.scorer.row(
                            rater=vote.rater, other_rater=colleague, other_structure=other, objects=objects
                        )

    def _colleagues(self, index: int, classes: Classes) -> list[str]:
        """Return the case's raters of any structure, but for this one and their copies."""
        return sorted(classes.raters.keys() - self.panel.names(self.panel.copies_of({index})))

    def _class_agreement(self, index: int) -> float | None:
        if not self.classes:
            return None
        masks = self.classes.raters[self.votes[index].rater]
        return self.classes.agreement(masks, self.structure, self._colleagues(index, self.classes))

    def _repeats(self, first: Annotation, others: Sequence[int]) -> list[Annotation]:
        """Return the rater's later reads, each with its skipped slices judged as a first read's would be."""
        later = [read for read in self.case.of(self.structure) if read.rater == first.rater and read.read != first.read]
        return list(filter(None, (self.panel.as_vote(read, others) for read in later)))

    def _measure(self, row: Row, vote: Annotation, others: Sequence[int], counts_objects: bool) -> None:
        """Fill in the measures against the others' majority, or why there are none."""
        if not others:
            row.explain("no other rater gave an independent, sound mask", *AGAINST_OTHERS)
            return
        majority = self.panel.majority(others)
        slices = self.scorer.shared_slices(vote, *majority)
        if not slices.any():
            row.explain("no other rater annotated the same slices", *AGAINST_OTHERS)
            return
        objects = self.scorer.measure(row, vote, majority, slices)
        if counts_objects:
            self.scorer.add_objects(objects, Role.RATER, vote.rater)

    def _measure_repeats(self, row: Row, vote: Annotation, reads: Sequence[Annotation]) -> None:
        """Fill in the mean Dice with the same rater's other reads."""
        other_reads = [read for read in reads if read is not vote]
        scores = [
            overlap(vote.mask.on_slices(read.coverage(self.grid)), read.mask.on_slices(vote.coverage(self.grid))).dice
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
        sizes = self.panel.counts.sizes
        ratios = [math.log(sizes[index, i] / sizes[i, index]) for i in others if sizes[index, i] and sizes[i, index]]
        return float(np.clip(0, median_low(ratios), median_high(ratios))) if ratios else None

    def _self_consistency(self) -> dict[str, float]:
        votes = tuple(vote for i, vote in enumerate(self.votes) if vote.mask and i not in self.panel.misplaced)
        if not votes or not self.case.image:
            return {}
        from curate.fusion.methods.gcme.consistency import self_consistency

        seed = zlib.crc32(f"{self.seed}/{self.case.name}".encode())
        return self_consistency(Panel(self.grid, self.case.image, {self.structure: votes}, seed), self.structure)

    def _why_no_consistency(self, index: int, vote: Annotation) -> str:
        if not self.case.image:
            return "there is no image"
        if vote is not self.votes[index]:
            return "only first reads are scored"
        if index in self.panel.misplaced:
            return "the mask is misplaced"
        return "the mask is empty or leaves no background"
