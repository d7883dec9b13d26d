"""Fusing one case: match its objects, decide whether each is there and what it is, and have the method outline it."""

import zlib
from collections import defaultdict
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field, replace
from functools import partial

import numpy as np

from curate.fusion.method import Arrays, Method, method_named
from curate.fusion.objects.decisions import Choices, Decision, as_asked, classify, votes_on_outlines
from curate.fusion.objects.probability import Probabilities
from curate.fusion.objects.wholeness import kept_apart, share_out, with_kept_objects, without_crumbs, without_holes
from curate.fusion.panel import MARGIN, Panel
from curate.fusion.plan import Plan, plan_case
from curate.fusion.relations import Relations
from curate.grid import Box, Grid
from curate.mask import Mask
from curate.model import Annotation, Case, Consensus, FusedObject
from curate.text import counted
from curate.votes.matching import MOST_OBJECTS, match_objects
from curate.votes.rules import Rules


@dataclass(frozen=True)
class Engine:
    method: Method
    rules: Rules = field(default_factory=Rules)
    roster: Mapping[str, Sequence[str]] = field(default_factory=dict)
    """The cohort's raters of each structure, for methods that fill in missing cases."""
    seed: int = 0

    def sample(self, case: Case, share: float = 1.0) -> list[Arrays]:
        """What the method learns from this case, which may take `share` of its memory for samples."""
        if not self.method.learns:
            return []
        whole = self._panel(case)
        relations, samples = Relations.among(whole.votes, case.grid), []
        if self.method.decides_objects:
            decisions = self._by_votes(whole)
            samples.append(self.method.sample_objects(whole, decisions, share))
            whole, relations = _on_outlines(whole, decisions, relations)
        panels = self._plan(case, whole, relations).panels
        return samples + [self.method.sample(panel, share / len(panels)) for panel in panels]

    def fuse(self, case: Case, model: Arrays | None = None, choices: Choices | None = None) -> dict[str, Consensus]:
        """The consensus of every structure. Without a model, the method learns from this case alone."""
        if model is None:
            case = reading_once(case)
            model = self.method.fit(self.sample(case))
        whole = self._panel(case)
        relations = Relations.among(whole.votes, case.grid)
        decisions = self.method.break_ties(whole, self._by_votes(whole), model)
        decisions = [as_asked(decision, self.rules.min_raters, choices or {}) for decision in decisions]
        if self.method.decides_objects:
            fused = self._fuse_objects(case, whole, decisions, relations, model)
        else:
            fused = _as_decided(self._fuse_voxels(case, whole, relations, model), decisions, case.grid)
            fused = relations.enforce(fused)
        for structure, votes in whole.votes.items():
            if len(votes) == 1 and votes[0].mask:
                forecast = self.method.expected_dice(whole, structure, model)
                fused[structure] = replace(fused[structure], expected_dice=forecast)
        return self._with_objects(fused, decisions, whole)

    def _panel(self, case: Case) -> Panel:
        """The votes on all of the case's structures."""
        image = reading_once(case).image if self.method.uses_image else None
        votes = {structure: tuple(self.rules.votes(case.of(structure), case.grid)) for structure in case.structures}
        # The seed follows from the masks, so that renaming a case or a rater changes nothing.
        sizes = sorted(vote.mask.count for own in votes.values() for vote in own if vote.mask)
        return Panel(case.grid, image, votes, zlib.crc32(f"{self.seed}/{sizes}".encode()))

    def _by_votes(self, whole: Panel) -> list[Decision]:
        """The case's objects, each with its class and, unless the method votes on voxels, its presence."""
        decisions = classify(match_objects(whole.votes, whole.grid), whole.votes)
        if not self.method.decides_objects:
            return decisions
        return [replace(decision, keep=decision.matched.is_present) for decision in decisions]

    def _fuse_objects(
        self, case: Case, whole: Panel, decisions: Sequence[Decision], relations: Relations, model: Arrays
    ) -> dict[str, Consensus]:
        outlines, outline_relations = _on_outlines(whole, decisions, relations)
        adjusted = {structure: self.method.adjust(outlines, structure, model) for structure in outlines.votes}
        outlines = replace(outlines, votes={structure: votes for structure, (votes, _) in adjusted.items()})
        fused = self._fuse_voxels(case, outlines, outline_relations, model)
        fused |= {name: replace(fused[name], notes=(note,)) for name, (_, note) in adjusted.items() if note}
        for structure, kept in _by_structure([decision for decision in decisions if decision.keep]).items():
            mask = with_kept_objects(fused[structure].mask, kept)
            tidy = mask if _is_numbered(whole.votes[structure]) else kept_apart(mask, kept, case.grid)
            tidy = without_crumbs(tidy, kept)
            if tidy != mask:
                tidy |= (mask - tidy) - whole.disputed(structure)
            fused[structure] = replace(fused[structure], mask=tidy)
        fused = outline_relations.enforce(fused)

        refused = Mask.union(one.matched.extent for one in decisions if one.imposed and not one.keep)
        masks = without_holes({name: own.mask for name, own in fused.items()}, whole.votes, case.grid, refused)
        for inner, outer in sorted(relations.nested):
            masks[outer] |= (masks[inner] - fused[inner].mask).on_slices(relations.annotated_slices[outer])
        maps = {name: own.probability for name, own in fused.items()}
        probabilities = Probabilities(maps, whole.votes, decisions, relations, case.grid)
        return {
            name: replace(own, mask=masks[name], probability=partial(probabilities.of, name))
            for name, own in fused.items()
        }

    def _fuse_voxels(self, case: Case, whole: Panel, relations: Relations, model: Arrays) -> dict[str, Consensus]:
        plan = self._plan(case, whole, relations)
        fused = dict(plan.settled)
        for panel in plan.panels:
            fused |= self.method.fuse(panel, model)
        for panel in plan.too_large:
            fused |= method_named("vote").fuse(panel, {})
        return {name: replace(fused[name], notes=(*plan.notes[name], *fused[name].notes)) for name in sorted(fused)}

    def _plan(self, case: Case, whole: Panel, relations: Relations) -> Plan:
        expected = {}
        if self.method.fills_in:
            no_slice = np.zeros(case.grid.shape[0], bool)
            for structure in whole.votes:
                missing = set(self.roster.get(structure, ())) - {one.rater for one in case.of(structure)}
                expected[structure] = [Annotation(structure, rater, Mask(), "1", no_slice) for rater in sorted(missing)]
        return plan_case(whole, self.method, relations, expected)

    def _with_objects(
        self, fused: Mapping[str, Consensus], decisions: Sequence[Decision], whole: Panel
    ) -> dict[str, Consensus]:
        """The consensus with its objects listed, and with a note on those that were dropped."""
        numbers = {decision: number for number, decision in enumerate(decisions, 1)}
        result = dict(fused)
        for structure, own in _by_structure(decisions).items():
            standing = [decision for decision in own if decision.keep is not False]
            parts = dict(zip(standing, share_out(fused[structure].mask, [one.matched for one in standing], whole.grid)))
            objects = tuple(_fused_object(one, numbers[one], parts.get(one, Mask())) for one in own)
            notes = fused[structure].notes
            if dropped := len(own) - len(standing):
                notes = (f"{dropped:,} of {counted(len(own), 'object')} dropped.", *notes)
            if self.rules.min_raters and self.rules.min_raters > len(whole.votes[structure]):
                notes = (f"Fewer than {self.rules.min_raters} raters annotated it.", *notes)
            numbered = _is_numbered(whole.votes[structure])
            result[structure] = replace(fused[structure], objects=objects, notes=notes, numbered=numbered)
        matched = {structure for decision in decisions for structure in decision.matched.classes.values()}
        for structure in whole.votes.keys() - matched:
            if warnings := self._notes_without_objects(whole.votes[structure]):
                result[structure] = replace(result[structure], notes=(*warnings, *result[structure].notes))
        return result

    def _notes_without_objects(self, votes: Sequence[Annotation]) -> list[str]:
        """What the user must know of a structure whose objects were not matched: it is empty, pooled or speckle."""
        if not any(vote.mask for vote in votes):
            return []
        notes = []
        if self.method.decides_objects and not any(vote.pooled for vote in votes):
            notes.append(f"A mask has over {MOST_OBJECTS:,} objects, so it was fused voxel by voxel. Check it.")
        if self.rules.min_raters:
            notes.append("Its objects cannot be matched between raters, so --min-raters was not applied.")
        return notes


def reading_once(case: Case) -> Case:
    """The case, with an image that is read from its file once for all structures."""
    # Features reach beyond the region of interest, by less than twice its margin.
    reach = Box.around(annotation.mask.box for annotation in case.annotations).grown([3 * side for side in MARGIN])
    return replace(case, image=case.image and case.image.remembering(reach))


def _on_outlines(whole: Panel, decisions: Sequence[Decision], relations: Relations) -> tuple[Panel, Relations]:
    """The panel that is left once the objects are decided, and how its structures lie to one another."""
    votes = votes_on_outlines(whole.votes, decisions, relations)
    if any(len(set(decision.matched.classes.values())) > 1 for decision in decisions):
        relations = relations.after_relabelling(votes)
    return replace(whole, votes={structure: tuple(own) for structure, own in votes.items()}), relations


def _as_decided(fused: Mapping[str, Consensus], decisions: Sequence[Decision], grid: Grid) -> dict[str, Consensus]:
    """The result of a method that votes on voxels, with the objects kept and dropped that the user asked for."""
    result = dict(fused)
    if not any(decision.imposed for decision in decisions):
        return result
    dropped = Mask.union(decision.matched.extent for decision in decisions if decision.keep is False)
    for structure, consensus in fused.items():
        own = [decision for decision in decisions if structure in decision.matched.classes.values()]
        mask = consensus.mask
        if mask.overlap(dropped):
            parts = share_out(mask, [decision.matched for decision in own], grid)
            mask -= Mask.union(part for decision, part in zip(own, parts) if decision.keep is False)
        kept = [decision for decision in own if decision.keep and decision.structure == structure]
        result[structure] = replace(consensus, mask=with_kept_objects(mask, kept))
    return result


def _is_numbered(votes: Sequence[Annotation]) -> bool:
    return any(vote.instances is not None for vote in votes)


def _by_structure(decisions: Sequence[Decision]) -> dict[str, list[Decision]]:
    grouped = defaultdict(list)
    for decision in decisions:
        grouped[decision.structure].append(decision)
    return grouped


def _fused_object(decision: Decision, number: int, mask: Mask) -> FusedObject:
    matched = decision.matched
    missed_by = tuple(sorted(vote.rater for vote in matched.misses))
    return FusedObject(number, decision.structure, mask, matched.extent, matched.classes, missed_by)
