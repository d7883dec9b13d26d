"""Simulated raters, each named for a habit, and the faults that are planted in their work."""

from typing import NamedTuple

import numpy as np
from numpy.random import Generator

from curate.grid import Array
from curate.simulation.scenes import Scene, smooth_noise

type Drawing = dict[str, Array]
"""One rater's voxels of each structure in a case."""


class Habit(NamedTuple):
    """How a rater's outline departs from the true one. Both values are shares of the structure's radius."""

    margin: float
    """How far outside the true outline the rater draws on average."""
    noise: float
    """The standard deviation of the error along the outline."""


class Fault(NamedTuple):
    rater: str
    kind: str
    """A kind of finding, or `missing` for a rater who did not annotate the case."""


HABITS = {
    "careful": Habit(0.0, 0.025),
    "steady": Habit(0.01, 0.045),
    "generous": Habit(0.08, 0.035),
    "cautious": Habit(-0.07, 0.035),
    "hasty": Habit(0.0, 0.18),
}

MARGIN_SPREAD = 0.015
"""The standard deviation of a rater's margin from one mask to the next."""

FAULTS = {
    "liver-02": Fault("hasty", "skipped_slices"),
    "liver-05": Fault("cautious", "missing"),
    "brain-03": Fault("hasty", "mirrored"),
    "eye-04": Fault("hasty", "copied"),
    "eye-07": Fault("steady", "swapped"),
}
"""The fault that is planted in each of these cases."""


def draw(case: str, scene: Scene, random: Generator) -> dict[str, Drawing]:
    """Return each rater's drawing of the scene, with the case's fault if it has one."""
    drawings = {rater: _drawing(scene, habit, random) for rater, habit in HABITS.items()}
    if case in FAULTS:
        _plant(FAULTS[case], drawings)
    return drawings


def _drawing(scene: Scene, habit: Habit, random: Generator) -> Drawing:
    """Draw the structures from the outermost inwards, so that each lies within the one before it."""
    drawing = {}
    enclosing = np.ones(scene.image.grid.shape, bool)
    for structure, depth in scene.depths.items():
        error = habit.noise * smooth_noise(scene.image.grid, 0.5 * scene.radius, random)
        margin = random.normal(habit.margin, MARGIN_SPREAD)
        drawing[structure] = enclosing & (depth + margin + error > 0)
        enclosing = drawing[structure]
    return drawing


def _plant(fault: Fault, drawings: dict[str, Drawing]) -> None:
    """Change the drawings in place so that they have the fault."""
    own = drawings[fault.rater]
    match fault.kind:
        case "missing":
            del drawings[fault.rater]
        case "copied":
            drawings[fault.rater] = drawings["generous"]
        case "mirrored":
            drawings[fault.rater] = {structure: voxels[:, :, ::-1] for structure, voxels in own.items()}
        case "swapped":
            drawings[fault.rater] = dict(zip(own, reversed(own.values())))
        case "skipped_slices":
            for voxels in own.values():
                drawn_slices = np.flatnonzero(voxels.any(axis=(1, 2)))
                voxels[drawn_slices[2:-2:2]] = False
