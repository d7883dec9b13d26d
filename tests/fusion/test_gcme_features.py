import numpy as np
import pytest
from scipy import ndimage

from curate.fusion.methods.gcme.features import Features
from curate.grid import Box, Grid
from curate.model import Image
from tests.fusion import gcme_definitions as plain


def described(pixels, box=None):
    grid = Grid.plain(pixels.shape[:3])
    return Features(Image.of(pixels, grid), box or grid.box)


def picture(*shape):
    noise = np.random.default_rng(0).normal(size=shape)
    return 5 * ndimage.gaussian_filter(noise, 2) + noise * np.linspace(0, 1, shape[2]) ** 3


def some_voxels(shape, count=40):
    return np.random.default_rng(1).integers(shape[:3], size=(count, 3))


def test_all_181_features_match_their_definitions_across_tiles_and_at_the_edges():
    pixels = picture(2, 40, 300)
    voxels = np.array([*some_voxels(pixels.shape, 20), (0, 0, 0), (1, 39, 299), (0, 39, 256)])
    layers = [plain.maps(plane) for plane in (pixels - pixels.min()) / np.ptp(pixels)]
    expected = np.array([plain.features(layers[index], row, column) for index, row, column in voxels])
    values = described(pixels).at(voxels)
    assert values.shape == (23, 181)
    np.testing.assert_allclose(values[:, :4], expected[:, :4], rtol=1e-4, atol=1e-5)
    np.testing.assert_allclose(values[:, 85:], expected[:, 85:], atol=1e-5)
    # A value on the edge of a bin may round to either side.
    assert np.isclose(values[:, 4:85], expected[:, 4:85], atol=1e-5).mean() > 0.995


def test_a_voxel_is_described_alike_whatever_else_is_asked_for():
    features, voxels = described(picture(2, 50, 300)), some_voxels((2, 50, 300), 10)
    alone = np.concatenate([features.at(voxel[None]) for voxel in voxels])
    np.testing.assert_allclose(features.at(voxels), alone, atol=1e-5)
    assert features.at(voxels[:0]).shape == (0, 181)


@pytest.mark.parametrize(
    "stored",
    [
        lambda grey: grey.astype(np.uint8),
        lambda grey: (grey * 100 - 9000).astype(">i2"),
        lambda grey: np.asfortranarray(grey * 1e-9),
        lambda grey: np.stack([grey] * 3, axis=3).astype(np.uint8),
        lambda grey: np.stack([grey, 127.5 - grey / 2, 127.5 - grey / 2], axis=3),
    ],
    ids=["bytes", "big-endian", "tiny", "grey as colour", "hue alone"],
)
def test_the_scale_and_type_of_the_pixels_do_not_matter(stored):
    grey = np.random.default_rng(0).integers(256, size=(1, 40, 40)).astype(float)
    voxels = some_voxels(grey.shape)
    same = np.isclose(described(stored(grey)).at(voxels), described(grey).at(voxels), atol=1e-4)
    assert same[:, 85:].all()
    assert same.mean() > 0.97


@pytest.mark.filterwarnings("error")
@pytest.mark.parametrize("odd", [np.nan, np.inf, -1e30])
@pytest.mark.parametrize("rows", [slice(0, 3), slice(None)])
def test_flat_and_damaged_images_give_finite_features(odd, rows):
    pixels = np.zeros((1, 30, 30), np.float32)
    pixels[:, rows] = odd
    values = described(pixels, Box((0, 5, 5), (1, 30, 30))).at(np.array([(0, 5, 5), (0, 29, 29)]))
    assert np.isfinite(values).all()
