from dataclasses import replace

import numpy as np
import pytest
from scipy import ndimage

from tests.fusion.raters import case_of, fuse, label_map, regions


def signed(voxels, spacing):
    outside, inside = (ndimage.distance_transform_edt(side, spacing) for side in (~voxels, voxels))
    return outside - inside


@pytest.mark.parametrize("labels", [2, 4])
@pytest.mark.parametrize("slices", [1, 7])
def test_it_picks_the_least_summed_signed_distance_in_millimetres(labels, slices):
    rng, spacing = np.random.default_rng(labels), (2.5, 0.9, 0.7)
    truth = regions(rng, (slices, 34, 30), labels)
    maps = np.stack([np.roll(truth, rng.integers(-2, 3, 2), (1, 2)) for _ in range(4)])
    maps = np.pad(maps, [(0, 0), (slices > 1,) * 2, (1, 1), (1, 1)] @ np.eye(2, dtype=int))
    sums = np.array([sum(signed(own == label, spacing) for own in maps) for label in range(labels)])
    for label in range(1, labels):
        sums[label][(maps != label).all(axis=0)] = np.inf
    least, second = np.sort(sums, axis=0)[:2]
    case, clear = case_of(maps, spacing), second - least > 1e-6
    assert np.array_equal(label_map(fuse("shape", case), case)[clear], sums.argmin(axis=0)[clear])


def test_two_circles_give_the_one_between_and_an_empty_mask_has_no_veto():
    radius = np.hypot(*np.mgrid[-30:31, -30:31])[None]
    case = case_of([radius <= 10, radius <= 20, radius < 0])
    assert np.sqrt(fuse("shape", case)["s001"].mask.count / np.pi) == pytest.approx(15, abs=0.3)
    assert not fuse("shape", case_of([radius <= 10, radius < 0, radius < 0]))["s001"].mask


def test_a_slice_that_was_not_annotated_is_no_edge():
    radius = np.hypot(*np.mgrid[-20:21, -20:21])
    maps = np.array([[radius <= size] * 21 for size in (14, 10)])
    whole = case_of(maps)
    maps[0, 10] = 0
    first, second = case_of(maps).annotations
    gapped = replace(whole, annotations=(replace(first, annotated_slices=np.arange(21) != 10), second))
    assert np.array_equal(label_map(fuse("shape", gapped), whole)[9], label_map(fuse("shape", whole), whole)[9])
