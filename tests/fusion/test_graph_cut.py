import itertools

import numpy as np
import pytest

from curate.fusion.graph_cut import Evidence, cut
from curate.grid import Grid
from curate.mask import Mask
from curate.model import Image

SPACING = (2.0, 1.0, 0.8)
STRENGTH = 0.3


def problem(seed, shape, structures):
    rng = np.random.default_rng(seed)
    return rng.normal(0.2, 0.6, (structures, *shape)), rng.random(shape)


def solve(gains, pixels):
    grid = Grid.plain(pixels.shape, SPACING)
    evidence = [Evidence(Mask(), Mask.of(np.ones(grid.shape)), gain.ravel()) for gain in gains]
    masks = cut(evidence, grid, Image.of(pixels, grid), STRENGTH)
    return sum(label * mask.dense(grid.box).ravel() for label, mask in enumerate(masks, 1))


def energies(labellings, gains, pixels):
    """Equations 9 and 14 written out, with background beyond the grid."""
    shape, voxels = pixels.shape, list(np.ndindex(pixels.shape))
    costs = np.vstack([np.zeros(pixels.size), -gains.reshape(len(gains), -1)])
    total = costs[labellings, np.arange(pixels.size)].sum(axis=1)

    def contrast(voxel, step):
        return (pixels[voxel] - pixels[tuple(np.clip(np.add(voxel, step), 0, np.subtract(shape, 1)))]) ** 2

    variance = np.mean([contrast(v, s) for v in voxels for s in [(0, 0, 1), (0, 1, 0), (0, 0, -1), (0, -1, 0)]])
    steps = [(0, y, x) for y in (-1, 0, 1) for x in (-1, 0, 1) if y or x] + [(1, 0, 0), (-1, 0, 0)] * (shape[0] > 1)
    for (index, voxel), step in itertools.product(enumerate(voxels), steps):
        distance = np.linalg.norm(np.multiply(step, SPACING)) / 0.8
        weight = STRENGTH * np.exp(-contrast(voxel, step) / (2 * variance)) / distance
        if (neighbour := tuple(np.add(voxel, step))) in voxels:
            total += weight / 2 * (labellings[:, index] != labellings[:, voxels.index(neighbour)])
        else:
            total += weight * (labellings[:, index] != 0)
    return total


@pytest.mark.parametrize("shape", [(1, 3, 4), (2, 2, 3)])
@pytest.mark.parametrize("seed", range(6))
def test_one_structure_reaches_the_brute_force_minimum(seed, shape):
    gains, pixels = problem(seed, shape, 1)
    gains += 0.4
    everything = np.array(list(itertools.product((0, 1), repeat=pixels.size)))
    assert energies(solve(gains, pixels)[None], gains, pixels)[0] == pytest.approx(
        energies(everything, gains, pixels).min(), abs=1e-5
    )


@pytest.mark.parametrize("seed", range(6))
def test_no_expansion_improves_several_structures(seed):
    gains, pixels = problem(seed, (1, 3, 4), 3)
    gains += 0.4
    found = solve(gains, pixels)
    moves = np.array(list(itertools.product((False, True), repeat=pixels.size)))
    best = min(energies(np.where(moves, label, found), gains, pixels).min() for label in range(4))
    assert energies(found[None], gains, pixels)[0] == pytest.approx(best, abs=1e-5)


def test_settled_voxels_stay_and_ties_go_to_the_structure():
    grid = Grid.plain((1, 1, 3))
    settled, rest = Mask.of(np.array([[[1, 0, 0]]])), Mask.of(np.array([[[0, 1, 1]]]))
    (mask,) = cut([Evidence(settled, rest, np.array([0.0, -1.0]))], grid, None, 0.0)
    assert mask.dense(grid.box).tolist() == [[[True, True, False]]]
