"""The measures of lesions and of radiotherapy, against other implementations and worked examples."""

from dataclasses import replace
from itertools import combinations

import numpy as np
import pytest
import SimpleITK as sitk
from scipy import ndimage, stats

from curate import metrics
from curate.grid import Grid
from curate.mask import Mask
from curate.metrics.pair import MaskPair


def ragged(shape, seed, count=2, smoothing=2.0):
    """Masks of many objects, which overlap in part and reach the image's border."""
    random = np.random.default_rng(seed)
    common, *own = (ndimage.gaussian_filter(random.normal(size=shape), smoothing) for _ in range(count + 1))
    return [common + 0.8 * noise > common.std() for noise in own]


SHAPES = [(1, 50, 61), (6, 30, 40), (3, 17, 8)]


@pytest.mark.parametrize("shape", SHAPES)
@pytest.mark.parametrize("tolerance", [0, 0.7, 1.1, 2, 5.3, 1e9])
def test_added_path_length_matches_distance_maps_of_each_slice(shape, tolerance):
    mask, reference = ragged(shape, seed=len(shape) + shape[1])
    mask[-1, :, :4] = False
    pixels = 0
    for ours, theirs in zip(mask, reference):
        ours, theirs = (voxels & ~ndimage.binary_erosion(voxels) for voxels in (ours, theirs))
        gaps = ndimage.distance_transform_edt(~ours, (0.7, 1.1)) if ours.any() else np.inf
        pixels += (theirs & (gaps > tolerance + 1e-6)).sum()
    found = metrics.added_path_length(mask, reference, spacing=(3, 0.7, 1.1), tolerance=tolerance)
    assert found == pytest.approx(0.9 * pixels)


def test_a_missing_slice_must_be_drawn_whole_and_a_surplus_one_costs_no_path():
    square = np.zeros((3, 20, 20), bool)
    square[:, 5:15, 5:15] = True
    short = square & (np.arange(3) < 2)[:, None, None]
    assert metrics.added_path_length(short, square, spacing=(1, 0.5, 0.5)) == 36 * 0.5
    assert metrics.added_path_length(square, short, spacing=(1, 0.5, 0.5)) == 0


def test_centroid_shift_matches_simpleitk():
    centres = []
    for voxels in (masks := ragged((9, 30, 37), seed=1)):
        image, shapes = sitk.GetImageFromArray(voxels.astype(np.uint8)), sitk.LabelShapeStatisticsImageFilter()
        image.SetSpacing((1.1, 0.7, 2.5))
        shapes.Execute(image)
        centres.append(shapes.GetCentroid(1))
    assert metrics.centroid_shift(*masks, spacing=(2.5, 0.7, 1.1)) == pytest.approx(
        np.linalg.norm(np.subtract(*centres))
    )


def test_a_thick_slice_pulls_the_centroid_harder():
    grid = Grid.plain((3, 1, 1), (1, 1, 1))
    uneven = replace(grid, positions=grid.positions[1] * np.array([[0], [1], [5]]))
    pair = MaskPair(Mask.of(np.ones((3, 1, 1))), Mask.of(np.ones((1, 1, 1))), uneven)
    assert pair.centroid_shift == pytest.approx((0 * 1 + 1 * 2.5 + 5 * 4) / 7.5)


@pytest.mark.parametrize("shape", SHAPES)
@pytest.mark.parametrize("min_iou", [0, 0.1, 0.5])
def test_objects_match_as_on_label_maps(shape, min_iou):
    mask, reference = ragged(shape, seed=3, smoothing=1)
    (ours, drawn), (theirs, expected) = (ndimage.label(voxels, np.ones((3, 3, 3))) for voxels in (mask, reference))
    shared = np.zeros((drawn + 1, expected + 1))
    np.add.at(shared, (ours, theirs), 1)
    iou = (shared / (shared.sum(axis=0) + shared.sum(axis=1, keepdims=True) - shared))[1:, 1:]
    matched = 0
    for _ in range(drawn):
        row, column = np.unravel_index(iou.argmax(), iou.shape)
        matched += iou[row, column] >= max(min_iou, 1e-9)
        iou[row] = iou[:, column] = 0
    assert metrics.object_sensitivity(mask, reference, min_iou=min_iou) == pytest.approx(matched / expected)
    assert metrics.object_precision(mask, reference, min_iou=min_iou) == pytest.approx(matched / drawn)
    assert metrics.object_f1(mask, reference, min_iou=min_iou) == pytest.approx(2 * matched / (drawn + expected))


def test_marking_everything_finds_no_lesion():
    reference = np.zeros((40, 40), bool)
    reference[5:9, 5:9] = reference[20:24, 20:24] = True
    assert metrics.object_f1(np.ones_like(reference), reference) == 0


def test_objects_are_sized_by_their_diameter_on_their_own_side():
    mask, reference = np.zeros((2, 12, 40, 40), bool)
    reference[0, 0, 0] = True  # 2 mm³, a ball 1.6 mm across
    reference[2:6, 10:18, 10:18] = True  # 512 mm³, 9.9 mm
    mask[2:6, 10:19, 10:19] = True  # 648 mm³, 10.7 mm
    pair = MaskPair(Mask.of(mask), Mask.of(reference), Grid.plain(mask.shape, (2, 1, 1)))
    assert pair.detections_by_size([3, 10]).tolist() == [[1, 0, 0, 0], [1, 1, 0, 0], [0, 0, 1, 1]]


def test_the_measures_of_a_panel_match_their_definitions():
    masks = ragged((4, 20, 25), seed=0, count=4)
    pairs = list(combinations(masks, 2))
    expected = sum((a & b).sum() for a, b in pairs) / sum((a | b).sum() for a, b in pairs)
    assert metrics.conformity_index(masks) == pytest.approx(expected)
    assert metrics.volume_cv(masks) == pytest.approx(stats.variation([mask.sum() for mask in masks], ddof=1))
    assert np.isnan([metrics.conformity_index(masks[:1]), metrics.volume_cv(np.zeros((3, 4, 4)))]).all()


def test_the_limits_of_agreement_are_those_of_bland_and_altmans_own_example():
    """Their peak flow meters (Lancet 1986, table 1) differ by -2.1 l/min, with a standard deviation of 38.8."""
    large = [494, 395, 516, 434, 476, 557, 413, 442, 650, 433, 417, 656, 267, 478, 178, 423, 427]
    mini = [512, 430, 520, 428, 500, 600, 364, 380, 658, 445, 432, 626, 260, 477, 259, 350, 451]
    assert metrics.bland_altman(large, mini) == pytest.approx((-2.1, -2.1 - 1.96 * 38.8, -2.1 + 1.96 * 38.8), abs=0.1)
