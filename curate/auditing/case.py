"""Auditing one case: every annotation against the other raters, every pair of raters, and the case's agreement."""

import math
import zlib
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from itertools import combinations
from statistics import fmean, median_high, median_low
from typing import Any, NamedTuple, TypedDict

import numpy as np

from curate.auditing.agreement import voxel_agreement
from curate.auditing.pairing import Pairing
from curate.auditing.tables import Row
from curate.findings import Finding
from curate.fusion.panel import MARGIN, Panel
from curate.metrics import bits
from curate.metrics.overlap import overlap, volume
from curate.metrics.registry import AGAINST_OTHERS, measure_pair
from curate.model import Annotation, Case
from curate.screening.screen import protect
from curate.votes.counts import Majority, VoteCounts
from curate.votes.rules import Rules, presence

MOST_RATERS_FOR_PAIR_DISTANCES = 8
"""With more raters in a case, pairs get only their Dice, because the number of pairs grows with the square."""


class PairScore(NamedTuple):
    """How two raters agree on one structure of one case."""

    structure: str
    rater: str
    other_rater: str
    unit: str
    dice: float | None
    hausdorff_95: float | None
    mean_surface_distance: float | None


class CaseRecord(TypedDict):
    """All that the audit keeps of one case. It holds only JSON values, so that it can be stored between runs."""

    ratings: list[dict[str, Any]]
    pairs: list[PairScore]
    cases: list[dict[str, Any]]
    findings: list[dict[str, Any]]


def audit_case(case: Case, findings: Sequence[Finding], rules: Rules, seed: int = 0) -> CaseRecord:
    """Measure one case, given what screening found in it. `audit_cohort` makes the tables from such records."""
    screened = protect(case, findings)
    if case.image:
        # Self-consistency reads the image around each structure in turn.
        around = bits.around(one.mask for one in screened.annotations).grown([3 * side for side in MARGIN])
        case = replace(case, image=case.image.remembering(around))
    case_seed = zlib.crc32(f"{seed}/{case.name}".encode())
    record = CaseRecord(ratings=[], pairs=[], cases=[], findings=[finding.to_record() for finding in findings])
    for structure in case.structures:
        # A faulty mask must not decide which of the others' slices count as skipped.
        sound = {vote.rater: vote for vote in rules.votes(screened.of(structure), case.grid)}
        votes = [sound.get(vote.rater, vote) for vote in rules.votes(case.of(structure), case.grid)]
        if not votes:
            continue
        own_findings = [finding for finding in findings if finding.structure == structure]
        audit = _StructureAudit(case, structure, VoteCounts(votes, case.grid), own_findings, rules, case_seed)
        agreement = audit.agreement()
        if not audit.pooled:
            ratings = list(audit.ratings())
            agreement["furthest"] = _furthest(ratings)
            record["ratings"] += ratings
            record["pairs"] += audit.pairs()
        record["cases"].append(agreement)
    return record


def _furthest(ratings: Sequence[dict[str, Any]]) -> tuple[float, str] | None:
    """Return the Dice and the name of the rater who agrees least, if there are enough raters to tell."""
    scores = [(row["dice"], row["rater"]) for row in ratings if row.get("first") and row.get("dice") is not None]
    if len(scores) > 2 and min(scores)[0] < max(scores)[0]:
        return min(scores)
    return None


@dataclass(frozen=True, eq=False)
class _StructureAudit:
    """The audit of one structure in one case. Raters go by their index in `votes`."""

    case: Case
    structure: str
    vote_counts: VoteCounts
    findings: Sequence[Finding]
    rules: Rules
    seed: int

    @property
    def votes(self) -> Sequence[Annotation]:
        return self.vote_counts.votes

    @property
    def pooled(self) -> bool:
        return any(vote.pooled for vote in self.votes)

    @cached_property
    def originals(self) -> list[int]:
        """For each rater, the rater whose mask counts: the same one, unless the mask is a copy."""
        index = {vote.rater: i for i, vote in enumerate(self.votes)}
        copied_from = {one.rater: one.other_rater for one in self.findings if one.kind == "copied" and one.left_out}
        return [index[copied_from.get(vote.rater) or vote.rater] for vote in self.votes]

    @cached_property
    def misplaced(self) -> set[int]:
        """The raters whose masks are inverted, swapped, mirrored or shifted."""
        raters = {one.rater for one in self.findings if one.left_out and one.kind != "copied"}
        return {i for i, vote in enumerate(self.votes) if vote.rater in raters}

    @cached_property
    def trusted(self) -> list[int]:
        """The raters whose masks others may be measured against."""
        doubted = {one.rater for one in self.findings if one.left_out or one.kind == "outlier"}
        return [i for i, vote in enumerate(self.votes) if vote.rater not in doubted]

    @cached_property
    def pairing(self) -> Pairing:
        return Pairing(self.votes, self.case.grid)

    def agreement(self) -> dict[str, Any]:
        """Return the row of the table `cases`, with the volumes that the cohort's ICC needs."""
        grid, independent = self.case.grid, sorted(set(self.originals))
        row = self._row(raters=len(self.votes), **voxel_agreement(self.vote_counts, independent))
        if len(independent) < 2:
            row.explain("there is only one independent mask", "dice", "alpha", "disputed")
        row.explain("nothing is marked on the slices that two raters annotated", "dice", "alpha", "disputed")
        sound = [] if self.pooled else [self.votes[i] for i in independent if i not in self.misplaced]
        row["volumes"] = [volume(vote.mask, grid) for vote in sound if vote.coverage(grid).all()]
        row["flat"] = grid.shape[0] == 1
        return row.done()

    def ratings(self) -> Iterator[dict[str, Any]]:
        """Yield the rows of the table `ratings`: one for each read of each rater."""
        consistency = self._self_consistency()
        for index, first in enumerate(self.votes):
            others = self._others(index)
            majority = self.vote_counts.majority(others) if others else None
            reads = [first, *self._repeats(first, others)]
            for vote in reads:
                row = self._row(rater=vote.rater, read=vote.read, others=len(others))
                row["volume"] = volume(vote.mask, self.case.grid)
                row["left_out"] = index in self.misplaced or self.originals[index] != index
                self._measure(row, vote, majority)
                self._measure_repeats(row, vote, reads)
                if vote is first:
                    row["self_consistency"] = consistency.get(vote.rater)
                    # The table `raters` needs these, and `ratings` does not show them.
                    row["first"] = True
                    row["misplaced"] = index in self.misplaced
                    row["excess"] = self._size_excess(index, others)
                    row["independent"] = len(set(self.originals))
                row.explain(self._why_no_consistency(index, vote), "self_consistency")
                yield row.done()

    def pairs(self) -> Iterator[PairScore]:
        """Yield the score of every two raters who annotated a slice in common."""
        by_name = sorted(range(len(self.votes)), key=lambda i: self.votes[i].rater)
        for i, j in combinations(by_name, 2):
            first, second = self.votes[i], self.votes[j]
            slices = self.vote_counts.annotated_slices[i] & self.vote_counts.annotated_slices[j]
            if not slices.any():
                continue
            distances = None
            if len(self.votes) <= MOST_RATERS_FOR_PAIR_DISTANCES:
                distances = self.pairing.pair(first.mask, second.mask, slices).distances
            dice = float(self.vote_counts.dice[i, j])
            yield PairScore(
                self.structure,
                first.rater,
                second.rater,
                self.case.grid.unit,
                None if math.isnan(dice) else dice,
                distances.hausdorff_95 if distances else None,
                distances.mean_surface_distance if distances else None,
            )

    def _row(self, **values: Any) -> Row:
        return Row(case=self.case.name, structure=self.structure, unit=self.case.grid.unit, **values)

    def _others(self, index: int) -> list[int]:
        """Return the raters whose majority this one is measured against.

        As in fusion, empty masks help to decide whether the structure is there, but do not shrink it.
        """
        others = [i for i in self.trusted if self.originals[i] != self.originals[index]]
        drew, found_nothing = presence([self.votes[i] for i in others], self.case.grid)
        if not drew:
            return others
        winners = drew if len(drew) >= len(found_nothing) else found_nothing
        return [i for i in others if self.votes[i] in winners]

    def _repeats(self, first: Annotation, others: Sequence[int]) -> Iterator[Annotation]:
        """Yield the rater's later reads, each with its skipped slices judged as a first read's would be."""
        for read in self.case.of(self.structure):
            if read.rater == first.rater and read.read != first.read:
                votes = self.rules.votes([read, *(self.votes[i] for i in others)], self.case.grid)
                yield from (vote for vote in votes if vote.rater == first.rater)

    def _measure(self, row: Row, vote: Annotation, majority: Majority | None) -> None:
        """Fill in the measures against the others' majority, or the reasons why they are undefined."""
        if majority is None:
            row.explain("no other rater gave an independent, sound mask", *AGAINST_OTHERS)
            return
        slices = vote.coverage(self.case.grid) & majority.annotated_slices
        if not slices.any():
            row.explain("no other rater annotated the same slices", *AGAINST_OTHERS)
            return
        pair = self.pairing.pair(vote.mask, majority.strict, slices, with_ties=majority.lenient)
        row |= measure_pair(pair)
        if row["dice"] is None:
            row.explain("the rater and the others found nothing", *AGAINST_OTHERS)
        empty_side = "the others' consensus" if pair.mask else "the rater's mask"
        row.explain(f"{empty_side} is empty", *AGAINST_OTHERS)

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
        sizes = self.vote_counts.sizes
        ratios = [math.log(sizes[index, i] / sizes[i, index]) for i in others if sizes[index, i] and sizes[i, index]]
        return float(np.clip(0, median_low(ratios), median_high(ratios))) if ratios else None

    def _self_consistency(self) -> dict[str, float]:
        votes = tuple(vote for i, vote in enumerate(self.votes) if vote.mask and i not in self.misplaced)
        if not votes or not self.case.image:
            return {}
        from curate.fusion.methods.gcme.consistency import self_consistency

        panel = Panel(self.case.grid, self.case.image, {self.structure: votes}, self.seed)
        return self_consistency(panel, self.structure)

    def _why_no_consistency(self, index: int, vote: Annotation) -> str:
        if not self.case.image:
            return "there is no image"
        if vote is not self.votes[index]:
            return "only first reads are scored"
        if index in self.misplaced:
            return "the mask is misplaced"
        return "the mask is empty or leaves no background"
