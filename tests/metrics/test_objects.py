"""Objects, against scipy's labelling and against trying every pair."""

from itertools import combinations

import numpy as np
import pytest
from scipy import ndimage

from curate.mask import Mask
from curate.metrics.objects import connected_objects, count_objects, overlapping


@pytest.mark.parametrize("shape", [(1, 1, 1), (1, 40, 33), (9, 1, 16), (7, 12, 1), (6, 14, 24)])
@pytest.mark.parametrize("density", [0, 0.05, 0.2, 0.45, 1])
def test_objects_are_those_that_scipy_labels(shape, density):
    voxels = np.random.default_rng(0).random(shape) < density
    labels, count = ndimage.label(voxels, np.ones((3, 3, 3)))
    mask = Mask.of(voxels, (2, 3, 5))
    assert connected_objects(mask) == [Mask.of(labels == label, (2, 3, 5)) for label in range(1, count + 1)]
    assert count_objects(mask) == count


def test_every_overlapping_pair_is_found_once():
    random = np.random.default_rng(0)
    masks = [Mask.of(random.random(random.integers(1, 9, 3)) < 0.5, random.integers(0, 16, 3)) for _ in range(60)]
    pairs = [(first, second, masks[first].overlap(masks[second])) for first, second in combinations(range(60), 2)]
    assert sorted(overlapping(masks)) == [pair for pair in pairs if pair[2]]
