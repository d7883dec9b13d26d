"""Fusing one case: apply the rules, hand each layer of structures to the method, and reconcile the layers."""

import zlib
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field, replace
from functools import partial

import numpy as np

from curate.fusion.method import Arrays, Method, method_named
from curate.fusion.panel import MARGIN, Panel
from curate.fusion.relations import Relations
from curate.grid import Box, Grid
from curate.mask import Mask, Patch
from curate.model import Annotation, Case, Consensus
from curate.votes.rules import Rules, presence

MOST_DISPUTED = 5_000_000
"""Voxels of one structure that the image is asked about: three livers' worth, which takes a wrong mask to reach."""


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
        panels = self._plan(case).panels
        return [self.method.sample(panel, share / len(panels)) for panel in panels]

    def fuse(self, case: Case, model: Arrays | None = None) -> dict[str, Consensus]:
        """The consensus of every structure. Without a model, the method learns from this case alone."""
        if model is None:
            case = reading_once(case)
            model = self.method.fit(self.sample(case))
        plan = self._plan(case)
        fused = dict(plan.settled)
        for panel in plan.panels:
            fused |= self.method.fuse(panel, model)
        for panel in plan.unwieldy:
            fused |= method_named("vote").fuse(panel, {})
        fused = plan.relations.enforce(fused)
        return {name: replace(fused[name], notes=(*plan.notes[name], *fused[name].notes)) for name in sorted(fused)}

    def _plan(self, case: Case) -> _Plan:
        grid, image = case.grid, reading_once(case).image if self.method.uses_image else None
        votes = {structure: self.rules.votes(case.of(structure), grid) for structure in case.structures}
        plan = _Plan(Relations.among(votes, grid), {structure: [] for structure in votes})
        disputed = {}
        for structure, own in votes.items():
            notes, (drawn, denied) = plan.notes[structure], presence(own, grid)
            if drawn and denied and self.method.decides_presence and not own[0].pooled:
                if len(denied) > len(drawn):
                    notes.append(f"Absent: {len(denied)} raters found nothing, and {len(drawn)} drew it.")
                    plan.settled[structure] = Consensus(Mask(), partial(_vote_share, drawn, len(drawn + denied)))
                    continue
                notes.append(f"Present, though {len(denied)} of {len(drawn + denied)} raters found nothing.")
                own = drawn
            if len(own) == 1 or not drawn:
                notes += ["Only one rater's mask counts, so this is that mask."] * bool(drawn)
                mask = drawn[0].mask if drawn else Mask()
                plan.settled[structure] = Consensus(mask, partial(_vote_share, drawn, 1), {v.rater: 1.0 for v in own})
                continue
            if self.method.uses_image and image is None:
                notes.append("There is no image, so it was fused from the masks alone.")
            disputed[structure] = (*own, *self._absent(case, structure, grid))
        seed = zlib.crc32(f"{self.seed}/{case.name}".encode())
        whole = Panel(grid, image, disputed, seed)
        vast = {name for name in disputed if self.method.uses_image and _is_vast(whole, name)}
        for name in vast:
            plan.notes[name].append(f"The raters dispute over {MOST_DISPUTED:,} voxels, so they only voted. Check it.")
        for panels, names in ((plan.panels, disputed.keys() - vast), (plan.unwieldy, vast)):
            for layer in plan.relations.layers(names):
                panels.append(replace(whole, votes={structure: disputed[structure] for structure in layer}))
        return plan

    def _absent(self, case: Case, structure: str, grid: Grid) -> list[Annotation]:
        if not self.method.fills_in:
            return []
        missing = set(self.roster.get(structure, ())) - {annotation.rater for annotation in case.of(structure)}
        return [
            Annotation(structure, rater, Mask(), annotated_slices=np.zeros(grid.shape[0], bool))
            for rater in sorted(missing)
        ]


@dataclass
class _Plan:
    relations: Relations
    notes: dict[str, list[str]]
    settled: dict[str, Consensus] = field(default_factory=dict)
    """Structures that need no method."""
    panels: list[Panel] = field(default_factory=list)
    unwieldy: list[Panel] = field(default_factory=list)
    """Panels that are left to a vote."""


def _is_vast(panel: Panel, structure: str) -> bool:
    return panel.box(structure).size > MOST_DISPUTED and panel.disputed(structure).count > MOST_DISPUTED


def reading_once(case: Case) -> Case:
    """The case, with an image that is read from its file once for all structures."""
    # Features reach beyond the region of interest, by less than twice its margin.
    reach = Box.around(annotation.mask.box for annotation in case.annotations).grown([3 * side for side in MARGIN])
    return replace(case, image=case.image and case.image.remembering(reach))


def _vote_share(drawn: Sequence[Annotation], voters: int) -> Patch:
    box = Box.around(vote.mask.box for vote in drawn)
    count = sum((vote.mask.dense(box) for vote in drawn), np.zeros(box.shape, np.float32))
    return Patch(box, count / np.float32(voters))
