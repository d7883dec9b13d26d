"""Auditing one case: every annotation against the other raters, every pair, and the case's agreement."""

import math
import zlib
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from itertools import combinations
from statistics import fmean, median_high, median_low
from typing import Any

import numpy as np

from curate.auditing.agreement import voxel_agreement
from curate.auditing.comparison import Comparer
from curate.auditing.tables import DISTANCES, MEASURES, Row
from curate.findings import Finding
from curate.fusion.panel import MARGIN, Panel
from curate.metrics import bits, dice, volume
from curate.model import Annotation, Case
from curate.screening.screen import protect, screen
from curate.votes.counts import Majority, VoteCounts
from curate.votes.rules import Rules, presence

PAIRED_SURFACES = 8
"""With more raters in a case, pairs get Dice only: their number grows with the square."""


def audit_case(case: Case, rules: Rules, seed: int = 0) -> dict[str, Any]:
    """One case's rows, as JSON values, for `audit_cohort`."""
    findings = screen(case, rules)
    protected = protect(case, findings)
    reach = bits.around(one.mask for one in protected.annotations).grown([3 * side for side in MARGIN])
    case = replace(case, image=case.image and case.image.remembering(reach))
    record: dict[str, Any] = {
        "ratings": [],
        "pairs": [],
        "cases": [],
        "findings": [one.to_record() for one in findings],
    }
    for structure in case.structures:
        # A faulty mask must not decide which of the others' slices count as skipped.
        sound = {vote.rater: vote for vote in rules.votes(protected.of(structure), case.grid)}
        votes = [sound.get(vote.rater, vote) for vote in rules.votes(case.of(structure), case.grid)]
        if not votes:
            continue
        own = [finding for finding in findings if finding.structure == structure]
        audit = _Audit(
            case, structure, VoteCounts(votes, case.grid), own, rules, zlib.crc32(f"{seed}/{case.name}".encode())
        )
        record["cases"].append(audit.agreement())
        if not audit.pooled:
            record["ratings"] += (ratings := list(audit.ratings()))
            record["cases"][-1]["furthest"] = _furthest(ratings)
            record["pairs"] += audit.pairs()
    return record


def _furthest(ratings: Sequence[dict[str, Any]]) -> tuple[float, str] | None:
    """The Dice and name of the rater who agrees least, if there are enough raters to tell."""
    scores = [(row["dice"], row["rater"]) for row in ratings if row.get("first") and row.get("dice") is not None]
    return min(scores) if len(scores) > 2 and min(scores)[0] < max(scores)[0] else None


@dataclass(frozen=True, eq=False)
class _Audit:
    """One structure of one case. Raters go by their index in the ballot."""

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
        """For each rater, the one whose mask counts for both: another only for a copy."""
        index = {vote.rater: i for i, vote in enumerate(self.votes)}
        copies = {f.rater: f.other_rater for f in self.findings if f.kind == "copied" and f.left_out}
        return [index[copies.get(vote.rater) or vote.rater] for vote in self.votes]

    @cached_property
    def misplaced(self) -> set[int]:
        raters = {f.rater for f in self.findings if f.left_out and f.kind != "copied"}
        return {i for i, vote in enumerate(self.votes) if vote.rater in raters}

    @cached_property
    def trusted(self) -> list[int]:
        """Those who may serve as a yardstick."""
        doubted = {f.rater for f in self.findings if f.left_out or f.kind == "outlier"}
        return [i for i, vote in enumerate(self.votes) if vote.rater not in doubted]

    @cached_property
    def comparer(self) -> Comparer:
        return Comparer(self.votes, self.case.grid)

    def agreement(self) -> dict[str, Any]:
        independent = sorted(set(self.originals))
        row = self._row(raters=len(self.votes), **voxel_agreement(self.vote_counts, independent))
        if len(independent) < 2:
            row.explain("there is only one independent mask", "dice", "alpha", "disputed")
        row.explain("nothing is marked on the slices that two raters annotated", "dice", "alpha", "disputed")
        whole = [self.votes[i] for i in independent if i not in self.misplaced and not self.pooled]
        row["volumes"] = [volume(vote.mask, self.case.grid) for vote in whole if vote.coverage(self.case.grid).all()]
        row["flat"] = self.case.grid.shape[0] == 1
        return row.done()

    def ratings(self) -> Iterator[dict[str, Any]]:
        consistency = self._self_consistency()
        for index, first in enumerate(self.votes):
            others, majority = self._yardstick(index)
            reads = [first, *self._repeats(first, others)]
            for vote in reads:
                row = self._row(rater=vote.rater, read=vote.read, others=len(others))
                row["volume"] = volume(vote.mask, self.case.grid)
                row["left_out"] = index in self.misplaced or self.originals[index] != index
                self._measure(row, vote, majority)
                self._with_oneself(row, vote, reads)
                if vote is first:
                    row["self_consistency"] = consistency.get(vote.rater)
                    # For the raters' table only.
                    row["first"], row["misplaced"] = True, index in self.misplaced
                    row["excess"] = self._excess(index, others)
                    row["independent"] = len(set(self.originals))
                row.explain(self._why_no_consistency(index, vote), "self_consistency")
                yield row.done()

    def pairs(self) -> Iterator[list[Any]]:
        """Structure, the two raters, unit, Dice, 95% Hausdorff and mean surface distance."""
        vote_counts = self.vote_counts
        for i, j in combinations(sorted(range(len(self.votes)), key=lambda i: self.votes[i].rater), 2):
            first, second, annotated_slices = (
                self.votes[i],
                self.votes[j],
                vote_counts.annotated_slices[i] & vote_counts.annotated_slices[j],
            )
            if not annotated_slices.any():
                continue
            apart = len(self.votes) <= PAIRED_SURFACES and self.comparer.distances(
                first.mask, second.mask, annotated_slices
            )
            values = (apart.hausdorff_95, apart.mean_surface_distance) if apart else (None, None)
            overlap = None if math.isnan(vote_counts.dice[i, j]) else float(vote_counts.dice[i, j])
            yield [self.structure, first.rater, second.rater, self.case.grid.unit, overlap, *values]

    def _row(self, **values: Any) -> Row:
        return Row(case=self.case.name, structure=self.structure, unit=self.case.grid.unit, **values)

    def _yardstick(self, index: int) -> tuple[list[int], Majority | None]:
        """As in fusion, empty masks decide whether the structure is there, but do not shrink it."""
        others = [i for i in self.trusted if self.originals[i] != self.originals[index]]
        drawn, denied = presence([self.votes[i] for i in others], self.case.grid)
        if drawn:
            others = [i for i in others if self.votes[i] in (drawn if len(drawn) >= len(denied) else denied)]
        return others, self.vote_counts.majority(others) if others else None

    def _repeats(self, first: Annotation, others: Sequence[int]) -> Iterator[Annotation]:
        for read in self.case.of(self.structure):
            if read.rater == first.rater and read.read != first.read:
                votes = self.rules.votes([read, *(self.votes[i] for i in others)], self.case.grid)
                yield from (vote for vote in votes if vote.rater == first.rater)

    def _measure(self, row: Row, vote: Annotation, majority: Majority | None) -> None:
        against_others = [name for name in MEASURES if name not in ("self_consistency", "repeat_dice")]
        if not majority:
            row.explain("no other rater gave an independent, sound mask", *against_others)
        elif not (vote.coverage(self.case.grid) & majority.annotated_slices).any():
            row.explain("no other rater annotated the same slices", *against_others)
        else:
            row |= self.comparer.against(vote, majority)
            if row["dice"] is None:
                row.explain("the rater and the others found nothing", *against_others)
            empty = "the rater's mask" if row["precision"] is None else "the others' consensus"
            row.explain(f"{empty} is empty", "precision", "sensitivity", "volume_bias", *DISTANCES)

    def _with_oneself(self, row: Row, vote: Annotation, reads: Sequence[Annotation]) -> None:
        grid, others = self.case.grid, [other for other in reads if other is not vote]
        pairs = [dice(vote.mask.on_slices(o.coverage(grid)), o.mask.on_slices(vote.coverage(grid))) for o in others]
        if defined := [value for value in pairs if value is not None]:
            row["repeat_dice"] = fmean(defined)
        row.explain("the reads mark nothing on shared slices" if others else "there is one read", "repeat_dice")

    def _excess(self, index: int, others: Sequence[int]) -> float | None:
        """The log of the ratio by which the mask is larger, or smaller, than most of the others'; else 0.

        Beside one colleague who draws large, the rest are not small.
        """
        sizes = self.vote_counts.sizes
        ratios = [math.log(sizes[index, i] / sizes[i, index]) for i in others if sizes[index, i] and sizes[i, index]]
        return float(np.clip(0, median_low(ratios), median_high(ratios))) if ratios else None

    def _self_consistency(self) -> dict[str, float]:
        votes = tuple(vote for i, vote in enumerate(self.votes) if vote.mask and i not in self.misplaced)
        if not votes or not self.case.image:
            return {}
        from curate.fusion.methods.gcme.consistency import self_consistency

        return self_consistency(
            Panel(self.case.grid, self.case.image, {self.structure: votes}, self.seed), self.structure
        )

    def _why_no_consistency(self, index: int, vote: Annotation) -> str:
        if not self.case.image:
            return "there is no image"
        if vote is not self.votes[index]:
            return "only first reads are scored"
        return "the mask is misplaced" if index in self.misplaced else "the mask is empty or leaves no background"
