"""Simulated raters of a lopsided shape, off the image's centre."""

import json
from dataclasses import replace

import numpy as np

from curate.auditing.case import audit_case
from curate.auditing.cohort import audit_cohort
from curate.auditing.options import Measuring, Study
from curate.grid import Grid
from curate.mask import Mask
from curate.model import Annotation, Case, Role
from curate.screening.screen import screen
from curate.simulation.scenes import smooth_noise
from curate.votes.rules import Rules

FLAT, DEEP = Grid.plain((1, 96, 96)), Grid.plain((16, 64, 64), (2, 1.5, 1.5))


def drawing(random, grid=FLAT, wobble=1.0, margin=0.0, centre=(36, 30)):
    """`wobble`, `margin` and `centre` are in the grid's unit."""
    slices, rows, columns = (index * step for index, step in zip(np.indices(grid.shape), grid.spacing))
    down, across, up = rows - centre[0], columns - centre[1], slices - slices.mean()
    angle = np.arctan2(down, across)
    radius = 17 + 3 * np.sin(2 * angle) + 3 * np.cos(3 * angle + 1)
    return np.sqrt(down**2 + across**2 + 3 * up**2) < radius + margin + wobble * smooth_noise(grid, 5, random)


def drawings(raters="abcd", grid=FLAT, seed=0, **habits):
    random = np.random.default_rng(seed)
    return {rater: drawing(random, grid, **habits) for rater in raters}


def case_of(drawn, grid=FLAT, name="one", structure="organ", image=None):
    annotations = tuple(Annotation(structure, rater, Mask.of(voxels)) for rater, voxels in drawn.items())
    return Case(name, grid, annotations, image)


def joined(first, second):
    return replace(first, annotations=first.annotations + second.annotations)


def audit(*cases, study=None, consensus=(), **cohort):
    """Through JSON, as records are stored."""
    measuring = Measuring(study or Study(), has_classes=len({name for case in cases for name in case.structures}) > 1)
    records = (audit_case(case, screen(case, Rules()), Rules(), measuring, consensus) for case in cases)
    return audit_cohort((json.loads(json.dumps(record, allow_nan=False)) for record in records), study=study, **cohort)


def with_candidates(case, structure="organ", **drawn):
    new = tuple(Annotation(structure, name, Mask.of(voxels)) for name, voxels in drawn.items())
    return replace(case, others={Role.CANDIDATE: case.others.get(Role.CANDIDATE, ()) + new})


def cohort(habits, count, seed=0):
    """`habits` holds each rater's arguments to `drawing`."""
    random = np.random.default_rng(seed)
    return [
        case_of({rater: drawing(random, **own) for rater, own in habits.items()}, name=f"{index:02}")
        for index in range(count)
    ]
