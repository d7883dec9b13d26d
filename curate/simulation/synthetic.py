"""The synthetic images and simulated raters of section 7.4 (Mahapatra, arXiv:1612.02166).

The paper gives no sizes. These make two raters' majority about as accurate as it is in the paper's Table 3.
"""

from collections.abc import Sequence

import numpy as np

from curate.grid import Array, Grid
from curate.mask import Mask
from curate.model import Annotation, Case, Image

STRUCTURE = "lesion"
SIDE = 200
SHAPES = ("square", "circle", "rectangle", "polygon")
BOUNDARY_POINTS = 100
RUN = 15
"""How many adjacent boundary points move together."""


def synthetic_cases(count: int = 120, errors: Sequence[float] = (1, 1, 1), seed: int = 0) -> list[Case]:
    """Cases with their true mask as the reference. Each of `errors` is a rater, and scales the paper's 10 to 20 px."""
    return [_case(index, errors, np.random.default_rng([seed, index])) for index in range(count)]


def _case(index: int, errors: Sequence[float], random: np.random.Generator) -> Case:
    rows, columns = np.indices((1, SIDE, SIDE))[1:] - (SIDE / 2 + random.uniform(-5, 5, (2, 1, 1, 1)))
    angle, distance = np.arctan2(rows, columns), np.hypot(rows, columns)
    size = random.uniform(35, 60)
    radius = size * _outline(SHAPES[index % len(SHAPES)], angle, random)
    truth = distance <= radius
    inside = random.normal(random.uniform(0.6, 0.8), random.uniform(0.03, 0.15), truth.shape)
    outside = random.normal(random.uniform(0.1, 0.3), random.uniform(0.03, 0.15), truth.shape)
    pixels = np.where(truth, inside, outside).clip(0, 1).astype(np.float32)
    runs = 3 if size < 47.5 else 4
    annotations = tuple(
        Annotation(STRUCTURE, f"rater-{number}", Mask.of(distance <= radius + error * _slips(runs, angle, random)))
        for number, error in enumerate(errors, 1)
    )
    grid = Grid.plain(truth.shape)
    return Case(f"synthetic-{index:03}", grid, annotations, Image.of(pixels, grid), {STRUCTURE: Mask.of(truth)})


def _outline(shape: str, angle: Array, random: np.random.Generator) -> Array:
    """The distance from the centre to the boundary in each direction, for a shape of size 1."""
    if shape == "circle":
        return np.ones_like(angle)
    if shape == "polygon":
        sides = random.integers(5, 9)
        normals: Array = 2 * np.pi * (np.arange(sides) + random.uniform(-0.2, 0.2, sides) + random.random()) / sides
        depths = random.uniform(0.75, 1, sides)
    else:
        normals = np.pi / 2 * np.arange(4)
        depths = np.tile((0.9, 0.9) if shape == "square" else random.permutation([1.05, 0.7]), 2)
    radius: Array = 1 / (np.cos(angle[..., None] - normals) / depths).max(axis=-1)
    return radius


def _slips(runs: int, angle: Array, random: np.random.Generator) -> Array:
    """How far a rater moves the boundary outwards in each direction."""
    moves = np.zeros(BOUNDARY_POINTS)
    for first in random.integers(BOUNDARY_POINTS, size=runs):
        moves[(first + np.arange(RUN)) % BOUNDARY_POINTS] = random.choice((-1, 1)) * random.uniform(10, 20)
    points = np.linspace(0, 2 * np.pi, BOUNDARY_POINTS, endpoint=False)
    return np.asarray(np.interp(angle, points, moves, period=2 * np.pi))
