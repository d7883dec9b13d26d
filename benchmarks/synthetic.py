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
POINTS_PER_ERROR = 15
"""How many adjacent boundary points move together."""
SMALLEST, LARGEST = 35, 60
"""The range of the shapes' radii, in pixels."""


def synthetic_cases(count: int = 120, errors: Sequence[float] = (1, 1, 1), seed: int = 0) -> list[Case]:
    """Return cases that have their true mask as the reference.

    There is a rater for each value in `errors`, which scales the paper's boundary errors of 10 to 20 pixels.
    """
    return [_case(index, errors, np.random.default_rng([seed, index])) for index in range(count)]


def _case(index: int, errors: Sequence[float], random: np.random.Generator) -> Case:
    centre = SIDE / 2 + random.uniform(-5, 5, (2, 1, 1, 1))
    rows, columns = np.indices((1, SIDE, SIDE))[1:] - centre
    angle, distance = np.arctan2(rows, columns), np.hypot(rows, columns)
    size = random.uniform(SMALLEST, LARGEST)
    radius = size * _outline(SHAPES[index % len(SHAPES)], angle, random)
    truth = distance <= radius
    inside = random.normal(random.uniform(0.6, 0.8), random.uniform(0.03, 0.15), truth.shape)
    outside = random.normal(random.uniform(0.1, 0.3), random.uniform(0.03, 0.15), truth.shape)
    pixels = np.where(truth, inside, outside).clip(0, 1).astype(np.float32)
    # The larger half of the shapes have room for one more error along their boundary.
    error_count = 3 if size < (SMALLEST + LARGEST) / 2 else 4
    annotations = []
    for number, scale in enumerate(errors, 1):
        drawn_radius = radius + scale * _boundary_errors(error_count, angle, random)
        annotations.append(Annotation(STRUCTURE, f"rater-{number}", Mask.of(distance <= drawn_radius)))
    grid = Grid.plain(truth.shape)
    return Case(f"synthetic-{index:03}", grid, tuple(annotations), Image.of(pixels, grid), {STRUCTURE: Mask.of(truth)})


def _outline(shape: str, angle: Array, random: np.random.Generator) -> Array:
    """Return the distance from the centre to the boundary in each direction, for a shape of size 1."""
    if shape == "circle":
        return np.ones_like(angle)
    if shape == "polygon":
        sides = random.integers(5, 9)
        normals: Array = 2 * np.pi * (np.arange(sides) + random.uniform(-0.2, 0.2, sides) + random.random()) / sides
        side_distances = random.uniform(0.75, 1, sides)
    else:
        normals = np.pi / 2 * np.arange(4)
        side_distances = np.tile((0.9, 0.9) if shape == "square" else random.permutation([1.05, 0.7]), 2)
    radius: Array = 1 / (np.cos(angle[..., None] - normals) / side_distances).max(axis=-1)
    return radius


def _boundary_errors(count: int, angle: Array, random: np.random.Generator) -> Array:
    """Return how far a rater who makes `count` errors moves the boundary outwards in each direction."""
    moves = np.zeros(BOUNDARY_POINTS)
    for first in random.integers(BOUNDARY_POINTS, size=count):
        moved = (first + np.arange(POINTS_PER_ERROR)) % BOUNDARY_POINTS
        moves[moved] = random.choice((-1, 1)) * random.uniform(10, 20)
    points = np.linspace(0, 2 * np.pi, BOUNDARY_POINTS, endpoint=False)
    return np.asarray(np.interp(angle, points, moves, period=2 * np.pi))
