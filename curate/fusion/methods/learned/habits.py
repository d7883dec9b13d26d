"""Each rater's habit of drawing large or small: learnt from the cases that raters share, and undone before fusion."""

import math
from collections import Counter
from collections.abc import Sequence
from dataclasses import replace

import numpy as np

from curate.fusion.method import Arrays
from curate.fusion.methods.learned.dispute import outline_length
from curate.fusion.methods.learned.outline import signed_depths
from curate.fusion.objects.decisions import Decision
from curate.fusion.panel import Panel
from curate.grid import Grid
from curate.mask import Mask
from curate.metrics.effects import rater_effects
from curate.model import Annotation
from curate.votes.habits import comparable_sizes

_PIXELS = 1.5
"""Habits are undone only if the largest drawer's outline lies this far outside the smallest one's."""
_SLIGHT = 0.02
"""A habit that changes the size by less than this share is not worth undoing."""


def size_examples(whole: Panel, decisions: Sequence[Decision]) -> Arrays:
    """The logarithm of each rater's size in this case, with its structure and rater."""
    sizes = comparable_sizes((decision.matched for decision in decisions), whole.grid)
    rows = [(structure, rater, size) for structure, own in sizes.items() for rater, size in own.items()]
    return dict(zip(("size_structures", "size_raters", "sizes"), map(np.array, zip(*rows))))


def fit_habits(samples: Sequence[Arrays]) -> Arrays:
    """The model's habits: by how much each rater draws larger than the median one, as the logarithm of a ratio."""
    samples = [sample for sample in samples if "sizes" in sample]
    if not samples:
        return {}
    cases = np.repeat(np.arange(len(samples)), [len(sample["sizes"]) for sample in samples])
    structures, raters, sizes = (
        np.concatenate([sample[key] for sample in samples]) for key in ("size_structures", "size_raters", "sizes")
    )
    rows = []
    for structure in np.unique(structures):
        own = structures == structure
        effects = rater_effects(cases[own], raters[own], sizes[own])
        members = Counter(effect.group for effect in effects.values())
        # Of two raters who meet nobody else, neither can be shown to be the one with the habit.
        rows += [
            (structure, rater, round(effect.shrunk, 6))
            for rater, effect in effects.items()
            if members[effect.group] > 2 and abs(effect.shrunk) >= _SLIGHT
        ]
    return dict(zip(("habit_structures", "habit_raters", "habits"), map(np.array, zip(*rows))))


def habits_in(model: Arrays, structure: str) -> dict[str, float]:
    """Each rater's habit for one structure."""
    own = model.get("habit_structures", np.empty(0, str)) == structure
    return dict(zip(model["habit_raters"][own].tolist(), model["habits"][own].tolist())) if own.any() else {}


def habits_matter(panel: Panel, structure: str, model: Arrays) -> bool:
    """Whether the habits span enough pixels on these outlines. On tiny objects, undoing them only adds noise."""
    habits = habits_in(model, structure).values()
    masks = [vote.mask for vote in panel.votes[structure] if vote.mask]
    if not habits or not masks:
        return False
    return (max(0, *habits) - min(0, *habits)) * masks[0].count / outline_length(masks[0]) >= _PIXELS


def without_habits(panel: Panel, structure: str, model: Arrays) -> tuple[Annotation, ...]:
    """One structure's votes with their raters' habits undone, but only on disputed voxels."""
    votes, habits = panel.votes[structure], habits_in(model, structure)
    if not habits_matter(panel, structure, model):
        return votes
    disputed = panel.disputed(structure)
    return tuple(
        replace(vote, mask=(vote.mask - disputed) | (resized(vote.mask, -habits[vote.rater], panel.grid) & disputed))
        if vote.rater in habits and vote.mask and disputed
        else vote
        for vote in votes
    )


def resized(mask: Mask, log_ratio: float, grid: Grid) -> Mask:
    """The mask with its outline moved evenly within each slice, until its size has changed by that ratio."""
    change = round(mask.count * math.expm1(log_ratio))
    # The outline of a shrinking object gets shorter, so it may have to move up to twice as far.
    reach = math.ceil(2 * abs(change) / outline_length(mask)) + 1
    box = mask.box.grown((0, reach + 1, reach + 1)) & grid.box
    if change > 0:
        rim = mask.widened(reach).cropped(box) - mask
    else:
        rim = Mask.of_packed(~mask.packed(box), box.start).cropped(box).widened(reach) & mask
    if not change or not rim:
        return mask
    depths = -np.sign(change) * signed_depths(mask, rim.indices(), box, grid)
    chosen = np.zeros(len(depths), bool)
    chosen[np.argsort(depths, kind="stable")[: min(abs(change), len(depths) if change > 0 else mask.count - 1)]] = True
    return mask | rim.chosen(chosen) if change > 0 else mask - rim.chosen(chosen)
