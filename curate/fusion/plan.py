"""Which structures of a case need a method at all, and which of them it takes together."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field, replace
from functools import partial

import numpy as np

from curate.fusion.method import Method
from curate.fusion.panel import Panel
from curate.fusion.relations import Relations
from curate.grid import Box
from curate.mask import Mask, Patch
from curate.model import Annotation, Consensus
from curate.votes.rules import presence

MOST_DISPUTED = 5_000_000
"""The most voxels of one structure that the image is asked about. It is three livers, and takes a wrong mask."""


@dataclass
class Plan:
    notes: dict[str, list[str]]
    settled: dict[str, Consensus] = field(default_factory=dict)
    """The structures that need no method."""
    panels: list[Panel] = field(default_factory=list)
    """One for each group of structures that exclude one another."""
    too_large: list[Panel] = field(default_factory=list)
    """Panels with so large a dispute that they are left to a vote."""


def plan_case(whole: Panel, method: Method, relations: Relations, expected: Mapping[str, Sequence[Annotation]]) -> Plan:
    """Split the panel of all structures. `expected` stands for raters whose masks the method is to predict."""
    plan = Plan({structure: [] for structure in whole.votes})
    disputed = {}
    for structure, votes in whole.votes.items():
        notes = plan.notes[structure]
        drawn, denied = presence(votes, whole.grid)
        if drawn and denied and method.decides_presence and not votes[0].pooled:
            if len(denied) > len(drawn):
                notes.append(f"Absent: {len(denied)} raters found nothing, and {len(drawn)} drew it.")
                plan.settled[structure] = Consensus(Mask(), partial(_vote_share, drawn, len(drawn + denied)))
                continue
            notes.append(f"Present, though {len(denied)} of {len(drawn + denied)} raters found nothing.")
            votes = tuple(drawn)
        if len(votes) == 1 or not drawn:
            if drawn:
                notes.append("Only one rater's mask counts, so this is that mask.")
            mask = Mask.union(vote.mask - vote.abstains for vote in drawn)
            weights = {vote.rater: 1.0 for vote in votes}
            plan.settled[structure] = Consensus(mask, partial(_vote_share, drawn, 1), weights)
            continue
        if method.uses_image and whole.image is None:
            notes.append("There is no image, so it was fused from the masks alone.")
        disputed[structure] = (*votes, *expected.get(structure, ()))

    whole = replace(whole, votes=disputed)
    too_large = {name for name in disputed if method.uses_image and _is_too_large(whole, name)}
    for name in too_large:
        plan.notes[name].append(f"The raters dispute over {MOST_DISPUTED:,} voxels, so they only voted. Check it.")
    for panels, names in ((plan.panels, disputed.keys() - too_large), (plan.too_large, too_large)):
        for layer in relations.layers(names):
            panels.append(replace(whole, votes={structure: disputed[structure] for structure in layer}))
    return plan


def _is_too_large(panel: Panel, structure: str) -> bool:
    return panel.box(structure).size > MOST_DISPUTED and panel.disputed(structure).count > MOST_DISPUTED


def _vote_share(drawn: Sequence[Annotation], voters: int) -> Patch:
    box = Box.around(vote.mask.box for vote in drawn)
    count = sum((vote.mask.dense(box) for vote in drawn), np.zeros(box.shape, np.float32))
    return Patch(box, count / np.float32(voters))
