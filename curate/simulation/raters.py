"""Simulated raters, each named for a habit, and the faults that are planted in their work."""

from typing import NamedTuple

import numpy as np
from numpy.random import Generator

from curate.grid import Array
from curate.simulation.scenes import Scene, ripple


class Habit(NamedTuple):
    """Both are shares of a structure's radius."""

    margin: float
    wobble: float


HABITS = {
    "careful": Habit(0.0, 0.025),
    "steady": Habit(0.01, 0.045),
    "generous": Habit(0.08, 0.035),
    "cautious": Habit(-0.07, 0.035),
    "hasty": Habit(0.0, 0.18),
}

FAULTS = {
    "liver-02": ("hasty", "skipped_slices"),
    "liver-05": ("cautious", "missing"),
    "brain-03": ("hasty", "mirrored"),
    "eye-04": ("hasty", "copied"),
    "eye-07": ("steady", "swapped"),
}
"""The rater and the kind of fault, by case."""


def draw(case: str, scene: Scene, random: Generator) -> dict[str, dict[str, Array]]:
    """Every rater's voxels of every structure. Each structure lies within the one before it."""
    drawings = {rater: _drawing(scene, habit, random) for rater, habit in HABITS.items()}
    rater, fault = FAULTS.get(case, ("", ""))
    own = drawings.get(rater, {})
    match fault:
        case "missing":
            del drawings[rater]
        case "copied":
            drawings[rater] = drawings["generous"]
        case "mirrored":
            drawings[rater] = {structure: voxels[:, :, ::-1] for structure, voxels in own.items()}
        case "swapped":
            drawings[rater] = dict(zip(own, reversed(own.values())))
        case "skipped_slices":
            for voxels in own.values():
                voxels[np.flatnonzero(voxels.any(axis=(1, 2)))[2:-2:2]] = False
    return drawings


def _drawing(scene: Scene, habit: Habit, random: Generator) -> dict[str, Array]:
    drawing, within = {}, np.ones(scene.image.grid.shape, bool)
    for structure, depth in scene.depths.items():
        error = habit.wobble * ripple(scene.image.grid, 0.5 * scene.radius, random)
        drawing[structure] = within = within & (depth + random.normal(habit.margin, 0.015) + error > 0)
    return drawing
