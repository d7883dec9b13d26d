"""Simulated images with known structures: a liver lesion on CT, a brain tumour on MR, and an optic disc."""

from dataclasses import dataclass

import numpy as np
from numpy.random import Generator

from curate.grid import Array, Grid
from curate.model import Image


@dataclass(frozen=True)
class Scene:
    """A simulated image and the true shape of its structures."""

    image: Image
    depths: dict[str, Array]
    """How far inside each structure every voxel lies, as a share of its radius. The outermost comes first."""
    radius: float
    """The radius of the outermost structure, in the grid's unit."""


def smooth_noise(grid: Grid, scale: float, random: Generator) -> Array:
    """Return smooth noise of variance one, whose features are about `scale` across."""
    kernels = []
    for side, step in zip(grid.shape, grid.spacing):
        knots = np.arange(-scale, side * step + scale, scale)
        kernel = np.exp(-((np.subtract.outer(np.arange(side) * step, knots) / scale) ** 2))
        kernels.append(kernel / np.linalg.norm(kernel, axis=1, keepdims=True))
    slices, rows, columns = kernels
    at_knots = random.standard_normal([kernel.shape[1] for kernel in kernels])
    smooth: Array = rows @ np.tensordot(slices, at_knots, 1) @ columns.T
    return smooth


def abdomen(random: Generator) -> Scene:
    """Return a CT of the upper abdomen, in Hounsfield units, with a dark lesion in the liver."""
    grid = Grid.plain((16, 192, 256), (4.0, 1.4, 1.4))
    warp = 0.02 * smooth_noise(grid, 45, random)
    radius = random.uniform(17, 25)
    centre = (0, random.uniform(-25, 0), random.uniform(-90, -70))
    lesion = _ellipsoid(grid, centre, (radius,) * 3) + 0.13 * smooth_noise(grid, 12, random)

    def organ(row: float, column: float, height: float, width: float) -> Array:
        return _ellipsoid(grid, (0, row, column), (300, height, width)) + warp

    body = organ(0, 0, 118, 165)
    liver = np.minimum(organ(-4, -20, 92, 118), -organ(42, 48, 82, 88))
    hounsfield = np.full(grid.shape, -1000.0)
    for depth, value, edge in (
        (body, -100, 0.008),  # fat under the skin
        (body - 0.08, 50, 0.008),  # muscle
        (body - 0.14, -90, 0.008),  # fat around the organs
        (liver, 110 + 5 * smooth_noise(grid, 9, random), 0.01),
        (np.minimum(smooth_noise(grid, 5, random) - 2.2, 10 * (liver - 0.1)), 175, 0.15),  # vessels
        (organ(38, 100, 42, 25), 120, 0.03),  # spleen
        (organ(-28, 72, 34, 42), 25, 0.03),  # stomach
        (organ(26, 16, 12, 12), 210, 0.06),  # aorta
        (organ(62, 0, 20, 23), 600, 0.04),  # vertebra
        (organ(62, 0, 17, 20), 190, 0.04),  # marrow
        (lesion, 48 + 9 * smooth_noise(grid, 6, random), 0.07),
    ):
        hounsfield = _blend(hounsfield, depth, value, edge)
    hounsfield += 9 * smooth_noise(grid, 1.5, random)
    return Scene(Image.of(hounsfield.round().astype(np.int16), grid), {"lesion": lesion}, radius)


def brain(random: Generator) -> Scene:
    """Return an MR image of a head with a tumour in one hemisphere: a core within its oedema."""
    grid = Grid.plain((20, 144, 128), (4.0, 1.4, 1.4))
    head = _ellipsoid(grid, (0, 0, 0), (110, 92, 76))
    radius = random.uniform(20, 25)
    centre = (0, random.uniform(-25, 25), random.choice([-1, 1]) * random.uniform(28, 33))
    oedema = _ellipsoid(grid, centre, (radius,) * 3) + 0.14 * smooth_noise(grid, 11, random)
    core = _ellipsoid(grid, centre, (0.55 * radius,) * 3) + 0.1 * smooth_noise(grid, 8, random)
    folds = np.abs(smooth_noise(grid, 8, random))
    ventricles = np.maximum(*(_ellipsoid(grid, (0, 0, side), (24, 28, 5)) for side in (-7, 7)))
    signal = np.zeros(grid.shape)
    for depth, value, edge in (
        (head, 620, 0.006),  # scalp
        (head - 0.05, 50, 0.006),  # skull
        (head - 0.11, 440, 0.008),  # grey matter
        (np.minimum(head - 0.15, 0.1 * (folds - 0.5) + (head - 0.3).clip(0)), 340, 0.012),  # white matter
        (np.minimum(head - 0.1, 0.1 * (0.13 - folds) - (head - 0.28).clip(0)), 150, 0.006),  # sulci
        (ventricles, 90, 0.06),
        (oedema, 640, 0.08),
        (core, 900, 0.06),
        (core - 0.45, 420, 0.1),  # necrosis
    ):
        signal = _blend(signal, depth, value, edge)
    bias_field = 1 + 0.04 * smooth_noise(grid, 60, random)
    signal = np.abs(signal * bias_field + random.normal(0, 16, grid.shape))
    return Scene(Image.of(signal.round().astype(np.int16), grid), {"oedema": oedema, "core": core}, radius)


def fundus(random: Generator) -> Scene:
    """Return a colour photograph of the retina, with the optic cup within the optic disc."""
    grid = Grid.plain((1, 320, 400))
    radius = random.uniform(52, 66)
    row = random.uniform(-15, 15)
    column = random.choice([-1, 1]) * random.uniform(45, 65)
    disc = _ellipsoid(grid, (0, row, column), (1, radius * 1.06, radius)) + 0.02 * smooth_noise(grid, 40, random)
    cup_radius = radius * random.uniform(0.42, 0.64)
    cup = _ellipsoid(grid, (0, row, 0.93 * column), (1, cup_radius * 1.05, cup_radius))
    cup += 0.03 * smooth_noise(grid, 30, random)
    retina = np.array([178.0, 76, 38]) * (1 + 0.03 * smooth_noise(grid, 40, random) + 0.05 * disc)[..., None]
    colour = _blend(retina, disc[..., None], np.array([236, 150, 84]), 0.05)
    colour = _blend(colour, cup[..., None], np.array([252, 214, 150]), 0.12)
    _add_vessels(colour, grid, (0, row, 1.15 * column), random)
    pixels = (colour + random.normal(0, 2, colour.shape)).clip(0, 255).astype(np.uint8)
    return Scene(Image.of(pixels, grid), {"disc": disc, "cup": cup}, radius)


def _add_vessels(colour: Array, grid: Grid, origin: tuple[float, ...], random: Generator) -> None:
    """Darken `colour` in place along ten winding vessels that leave `origin` and narrow as they go."""
    _, down, across = _offsets(grid, origin)
    distance, angle = np.hypot(down, across), np.arctan2(down, across)
    for heading in np.radians([-125, -100, -75, -50, -10, 50, 78, 100, 128, 172]) + random.normal(0, 0.1, 10):
        bend = random.normal(0, 0.002) * distance + 0.07 * np.sin(distance / random.uniform(16, 30) + 9 * heading)
        off_centre = 2 * distance * np.abs(np.sin((angle - heading - bend) / 2))
        width = (1.2 + random.uniform(1, 3) * np.sin(heading) ** 2) / (1 + distance / 400)
        colour *= 1 - np.exp(-((off_centre / width) ** 2))[..., None] * np.array([0.22, 0.5, 0.42])


def _offsets(grid: Grid, centre: tuple[float, ...]) -> tuple[Array, ...]:
    """Return the voxels' offsets from `centre` along each axis. The centre is measured from the middle of the grid."""
    axes = [(np.arange(n) - (n - 1) / 2) * step - at for n, step, at in zip(grid.shape, grid.spacing, centre)]
    return tuple(np.meshgrid(*axes, indexing="ij", sparse=True))


def _ellipsoid(grid: Grid, centre: tuple[float, ...], radii: tuple[float, ...]) -> Array:
    """Return each voxel's depth in an ellipsoid: one at the centre, zero on the surface and negative outside."""
    depth: Array = 1 - np.sqrt(sum((offset / radius) ** 2 for offset, radius in zip(_offsets(grid, centre), radii)))
    return depth


def _blend(pixels: Array, depth: Array, value: Array | float, edge: float) -> Array:
    """Return the pixels with `value` wherever `depth` is positive. The larger `edge` is, the softer the border."""
    opacity = (0.5 + depth / (4 * edge)).clip(0, 1)
    blended: Array = pixels + (value - pixels) * opacity
    return blended
