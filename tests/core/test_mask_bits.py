"""Masks work on packed bits; plain boolean arrays are the oracle."""

import numpy as np
import pytest

from curate import mask
from curate.grid import Box
from curate.mask import Mask, bounding_box, masks_by_value

SHAPE = (4, 6, 45)


def random_box(rng):
    start = rng.integers(0, SHAPE)
    return Box(tuple(start.tolist()), tuple(rng.integers(start + 1, np.add(SHAPE, 1)).tolist()))


def speckle(rng):
    voxels, box = np.zeros(SHAPE, bool), random_box(rng)
    voxels[box.slices] = rng.random(box.shape) < rng.choice([0, 0.1, 0.9])
    return voxels


def test_set_operations_agree_with_arrays():
    rng = np.random.default_rng(0)
    for _ in range(300):
        a, b, box, kept = speckle(rng), speckle(rng), random_box(rng), rng.random(SHAPE[0]) < 0.5
        first, second = Mask.of(a), Mask.of(b)
        assert first & second == Mask.of(a & b)
        assert first | second == Mask.of(a | b)
        assert first - second == Mask.of(a & ~b)
        assert first.overlap(second) == (a & b).sum()
        assert first.on_slices(kept) == Mask.of(a & kept[:, None, None])
        assert np.array_equal(first.indices(), np.argwhere(a))
        assert first.chosen(b[a]) == Mask.of(a & b)
        assert np.array_equal(first.packed(box), np.packbits(a[box.slices], axis=2))
        assert Mask.of_packed(first.packed(box), box.start) == Mask.of(a[box.slices], box.start)


@pytest.mark.parametrize("value", [np.True_, np.uint8(254), np.int8(-128), np.int16(256), np.float32(0.5)])
def test_any_type_and_memory_order_gives_the_same_mask(value):
    rng = np.random.default_rng(1)
    for _ in range(30):
        voxels = speckle(rng)
        found = np.argwhere(voxels)
        tight = Box(tuple(found.min(axis=0)), tuple(found.max(axis=0) + 1)) if len(found) else Box()
        typed = voxels * value
        for stored in (typed, np.asfortranarray(typed), typed[::-1, :, ::-1].copy()[::-1, :, ::-1]):
            assert bounding_box(stored) == tight
            assert np.array_equal(Mask.of(stored).dense(Box((0, 0, 0), SHAPE)), voxels)


def test_a_label_map_is_split_by_value(monkeypatch):
    monkeypatch.setattr(mask, "_SLAB_VOXELS", 300)
    rng = np.random.default_rng(2)
    for _ in range(30):
        values = np.max([speckle(rng) * value for value in (1, 7, 300)], axis=0)
        expected = {value: Mask.of(values == value, (1, 2, 3)) for value in np.unique(values) if value}
        assert masks_by_value(values, (1, 2, 3)) == expected
    assert masks_by_value(np.arange(5).reshape(1, 1, 5), most=3) is None
