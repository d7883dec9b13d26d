import itertools
from dataclasses import replace

import numpy as np
import pytest
from scipy.spatial.transform import Rotation

from curate.alignment import align, covering, resample
from curate.errors import GeometryError, InputError
from curate.grid import Box, Grid
from curate.mask import Mask
from curate.model import Image

ORIENTATIONS = list(itertools.product(itertools.permutations(range(3)), itertools.product((False, True), repeat=3)))


def oblique(shape=(5, 7, 9)):
    affine = np.eye(4)
    affine[:3, :3] = Rotation.from_rotvec((0.2, -0.1, 0.3)).as_matrix() @ np.diag((2.5, 0.8, 0.6))[::-1]
    affine[:3, 3] = (10, -20, 30)
    return Grid.from_affine(shape, affine)


def voxels(grid, seed=0):
    return np.random.default_rng(seed).random(grid.shape) < 0.3


@pytest.mark.parametrize("shape", [(5, 7, 9), (1, 7, 9)])
def test_every_orientation_is_placed_by_world_position(shape):
    grid = oblique(shape)
    truth = voxels(grid)
    for axes, flips in ORIENTATIONS:
        stored = np.flip(truth.transpose(axes), np.flatnonzero(flips))
        turned = grid.reoriented(axes, flips)
        assert np.allclose(turned.to_world(np.argwhere(stored)).mean(0), grid.to_world(np.argwhere(truth)).mean(0))
        assert align(turned, grid).mask(Mask.of(stored)) == Mask.of(truth)
        assert np.allclose(turned.canonical().affine, grid.canonical().affine)
        window = Box((0, 1, 2), (1, 5, 6))
        assert (Image.of(stored, turned).on(grid).read(window)[..., 0] == truth[window.slices]).all()


def test_crops_are_placed_and_foreground_outside_is_refused():
    grid = oblique()
    crop = grid.cropped(Box((1, 2, 3), (4, 9, 6)))
    inside = np.zeros(crop.shape, bool)
    inside[1, 1, 1] = True
    assert align(crop, grid).mask(Mask.of(inside)).box.start == (2, 3, 4)
    assert covering([grid, crop]).shape == (5, 9, 9)
    inside[0, 6, 0] = True
    with pytest.raises(GeometryError, match=r"1\.6 mm outside"):
        align(crop, grid).mask(Mask.of(inside))


def test_rounding_noise_is_accepted_and_real_differences_are_named():
    grid = Grid.plain((4, 6, 8), (2, 1, 1))
    assert align(replace(grid, positions=grid.positions + 0.01), grid).box(grid.box) == grid.box
    with pytest.raises(GeometryError, match=r"0\.80 mm off the image's along z"):
        align(replace(grid, positions=grid.positions + np.array([0, 0, 0.8])), grid)
    with pytest.raises(GeometryError, match=r"0\.50 mm off the image's along x"):
        align(replace(grid, positions=grid.positions + np.array([0.5, 0, 0])), grid)
    with pytest.raises(GeometryError, match="measure 1×1×4 mm"):
        align(Grid.plain((2, 6, 8), (4, 1, 1)), grid)
    with pytest.raises(GeometryError, match="frame of reference"):
        align(replace(grid, frame="1"), replace(grid, frame="2"))
    with pytest.raises(GeometryError, match="8×5 pixels but the image is 8×6"):
        align(Grid.plain((1, 5, 8)), Grid.plain((1, 6, 8)))
    with pytest.raises(InputError, match="claims"):
        Grid.plain((30000, 30000, 30000))


def test_uneven_slices_keep_their_positions():
    even = Grid.plain((4, 3, 3), (1, 1, 1))
    uneven = replace(even, positions=np.array([[0, 0, 0], [0, 0.2, 1], [0, 0.8, 4], [0, 1, 5.0]]))
    some = replace(uneven, shape=(3, 3, 3), positions=uneven.positions[[0, 2, 3]])
    assert not uneven.is_regular
    assert align(some, uneven).mask(Mask.of(np.ones(some.shape))).drawn_slices().tolist() == [0, 2, 3]
    with pytest.raises(GeometryError):
        align(even, uneven)
    gapped = replace(even, shape=(3, 3, 3), positions=np.array([[0, 0, 0], [0, 0, 100], [0, 0, 101.0]]))
    with pytest.raises(GeometryError, match=r"9\.00 mm off"):
        align(replace(even, shape=(1, 3, 3), positions=np.array([[0, 0, 9.0]])), gapped)


def test_resampling_takes_the_nearest_voxel():
    coarse, fine = Grid.plain((3, 4, 4), (3, 3, 3)), Grid.plain((9, 12, 12), (1, 1, 1))
    fine = replace(fine, positions=fine.positions - 1)
    truth = voxels(coarse)
    assert resample(Mask.of(truth), coarse, fine) == Mask.of(np.kron(truth, np.ones((3, 3, 3))))
    with pytest.raises(GeometryError, match="outside"):
        resample(Mask.of(truth), coarse, fine.cropped(Box((0, 0, 0), (3, 12, 12))))


@pytest.mark.parametrize("seed", range(5))
def test_masks_behave_as_sets_of_voxels(seed):
    grid = Grid.plain((4, 11, 21))
    a, b = voxels(grid, seed), voxels(grid, seed + 9)
    a[:, :3], b[..., :10] = False, False
    first, second = Mask.of(a), Mask.of(b)
    for mask, expected in [(first & second, a & b), (first | second, a | b), (first - second, a & ~b)]:
        assert (mask.dense(grid.box) == expected).all()
        assert mask.count == expected.sum()
    assert first.overlap(second) == (a & b).sum()
    assert (second.contains(np.argwhere(np.ones(grid.shape))) == b.ravel()).all()
    assert not first - first and not Mask().dense(grid.box).any() and not Mask().drawn_slices().size
