"""Simulated images with known structures: a liver lesion on CT, a brain tumour on MR, and an optic disc."""

from dataclasses import dataclass

import numpy as np
from numpy.random import Generator

from curate.grid import Array, Grid
from curate.model import Image


@dataclass(frozen=True)
class Scene:
    image: Image
    depths: dict[str, Array]
    """How far inside each structure every voxel lies, as a share of its radius; outermost structure first."""
    radius: float
    """Of the outermost structure, in the grid's unit."""


def ripple(grid: Grid, scale: float, random: Generator) -> Array:
    """Smooth noise of variance one, whose features are about `scale` across."""
    kernels = []
    for side, step in zip(grid.shape, grid.spacing):
        knots = np.arange(-scale, side * step + scale, scale)
        kernel = np.exp(-((np.subtract.outer(np.arange(side) * step, knots) / scale) ** 2))
        kernels.append(kernel / np.linalg.norm(kernel, axis=1, keepdims=True))
    slices, rows, columns = kernels
    knots = random.standard_normal([kernel.shape[1] for kernel in kernels])
    smooth: Array = rows @ np.tensordot(slices, knots, 1) @ columns.T
    return smooth


def abdomen(random: Generator) -> Scene:
    grid = Grid.plain((16, 192, 256), (4.0, 1.4, 1.4))
    warp = 0.02 * ripple(grid, 45, random)
    radius = random.uniform(17, 25)
    centre = (0, random.uniform(-25, 0), random.uniform(-90, -70))
    lesion = _depth(grid, centre, (radius,) * 3) + 0.13 * ripple(grid, 12, random)

    def organ(row: float, column: float, height: float, width: float) -> Array:
        return _depth(grid, (0, row, column), (300, height, width)) + warp

    body, liver = organ(0, 0, 118, 165), np.minimum(organ(-4, -20, 92, 118), -organ(42, 48, 82, 88))
    units = np.full(grid.shape, -1000.0)
    for depth, value, edge in (
        (body, -100, 0.008),
        (body - 0.08, 50, 0.008),
        (body - 0.14, -90, 0.008),
        (liver, 110 + 5 * ripple(grid, 9, random), 0.01),
        (np.minimum(ripple(grid, 5, random) - 2.2, 10 * (liver - 0.1)), 175, 0.15),
        (organ(38, 100, 42, 25), 120, 0.03),  # spleen
        (organ(-28, 72, 34, 42), 25, 0.03),  # stomach
        (organ(26, 16, 12, 12), 210, 0.06),  # aorta
        (organ(62, 0, 20, 23), 600, 0.04),  # vertebra
        (organ(62, 0, 17, 20), 190, 0.04),
        (lesion, 48 + 9 * ripple(grid, 6, random), 0.07),
    ):
        units = _paint(units, depth, value, edge)
    units += 9 * ripple(grid, 1.5, random)
    return Scene(Image.of(units.round().astype(np.int16), grid), {"lesion": lesion}, radius)


def brain(random: Generator) -> Scene:
    grid = Grid.plain((20, 144, 128), (4.0, 1.4, 1.4))
    head = _depth(grid, (0, 0, 0), (110, 92, 76))
    radius = random.uniform(20, 25)
    centre = (0, random.uniform(-25, 25), random.choice([-1, 1]) * random.uniform(28, 33))
    oedema = _depth(grid, centre, (radius,) * 3) + 0.14 * ripple(grid, 11, random)
    core = _depth(grid, centre, (0.55 * radius,) * 3) + 0.1 * ripple(grid, 8, random)
    folds = np.abs(ripple(grid, 8, random))
    ventricles = np.maximum(*(_depth(grid, (0, 0, side), (24, 28, 5)) for side in (-7, 7)))
    signal = np.zeros(grid.shape)
    for depth, value, edge in (
        (head, 620, 0.006),
        (head - 0.05, 50, 0.006),
        (head - 0.11, 440, 0.008),
        (np.minimum(head - 0.15, 0.1 * (folds - 0.5) + (head - 0.3).clip(0)), 340, 0.012),
        (np.minimum(head - 0.1, 0.1 * (0.13 - folds) - (head - 0.28).clip(0)), 150, 0.006),
        (ventricles, 90, 0.06),
        (oedema, 640, 0.08),
        (core, 900, 0.06),
        (core - 0.45, 420, 0.1),
    ):
        signal = _paint(signal, depth, value, edge)
    signal = np.abs(signal * (1 + 0.04 * ripple(grid, 60, random)) + random.normal(0, 16, grid.shape))
    return Scene(Image.of(signal.round().astype(np.int16), grid), {"oedema": oedema, "core": core}, radius)


def fundus(random: Generator) -> Scene:
    grid = Grid.plain((1, 320, 400))
    radius = random.uniform(52, 66)
    row, column = random.uniform(-15, 15), random.choice([-1, 1]) * random.uniform(45, 65)
    disc = _depth(grid, (0, row, column), (1, radius * 1.06, radius)) + 0.02 * ripple(grid, 40, random)
    cup_radius = radius * random.uniform(0.42, 0.64)
    cup = _depth(grid, (0, row, 0.93 * column), (1, cup_radius * 1.05, cup_radius)) + 0.03 * ripple(grid, 30, random)
    retina = np.array([178.0, 76, 38]) * (1 + 0.03 * ripple(grid, 40, random) + 0.05 * disc)[..., None]
    colour = _paint(retina, disc[..., None], np.array([236, 150, 84]), 0.05)
    colour = _paint(colour, cup[..., None], np.array([252, 214, 150]), 0.12)

    _, down, across = _offsets(grid, (0, row, 1.15 * column))
    distance, angle = np.hypot(down, across), np.arctan2(down, across)
    for heading in np.radians([-125, -100, -75, -50, -10, 50, 78, 100, 128, 172]) + random.normal(0, 0.1, 10):
        bend = random.normal(0, 0.002) * distance + 0.07 * np.sin(distance / random.uniform(16, 30) + 9 * heading)
        aside = 2 * distance * np.abs(np.sin((angle - heading - bend) / 2))
        width = (1.2 + random.uniform(1, 3) * np.sin(heading) ** 2) / (1 + distance / 400)
        colour *= 1 - np.exp(-((aside / width) ** 2))[..., None] * np.array([0.22, 0.5, 0.42])
    pixels = (colour + random.normal(0, 2, colour.shape)).clip(0, 255).astype(np.uint8)
    return Scene(Image.of(pixels, grid), {"disc": disc, "cup": cup}, radius)


def _offsets(grid: Grid, centre: tuple[float, ...]) -> tuple[Array, ...]:
    """Each axis's distance from `centre`, which is measured from the middle of the grid."""
    axes = [(np.arange(n) - (n - 1) / 2) * step - at for n, step, at in zip(grid.shape, grid.spacing, centre)]
    return tuple(np.meshgrid(*axes, indexing="ij", sparse=True))


def _depth(grid: Grid, centre: tuple[float, ...], radii: tuple[float, ...]) -> Array:
    """One at the centre of an ellipsoid, zero on its surface and negative outside."""
    depth: Array = 1 - np.sqrt(sum((offset / radius) ** 2 for offset, radius in zip(_offsets(grid, centre), radii)))
    return depth


def _paint(canvas: Array, depth: Array, value: Array | float, edge: float) -> Array:
    painted: Array = canvas + (value - canvas) * (0.5 + depth / (4 * edge)).clip(0, 1)
    return painted
