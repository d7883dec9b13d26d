import numpy as np
import pytest

import curate
from tests.cohorts import ball

MASKS = [ball((15 + step, 15 - step, 4), 7 + step / 2).T for step in (-1, 0, 1)]
MAJORITY = np.sum(MASKS, axis=0) >= 2


def test_any_spelling_of_a_binary_mask_is_the_same_mask():
    mixed = [MASKS[0], MASKS[1] * np.uint8(255), MASKS[2] * 0.9999999998]
    fused = curate.fuse_masks(mixed, method="vote")
    assert np.array_equal(fused.mask, MAJORITY) and np.allclose(fused.probability, np.mean(MASKS, axis=0))
    white = curate.fuse_masks([mask * np.uint8(255) for mask in MASKS], method="vote").mask
    assert white.dtype == np.uint8 and np.array_equal(white, MAJORITY * 255)


def test_label_maps_keep_their_values_and_two_dimensions_stay_two():
    maps = {name: (mask[4] * np.where(np.arange(36) < 15, 4, 300)).astype(np.int16) for name, mask in zip("abc", MASKS)}
    fused = curate.fuse_masks(maps | {"absent": None}, spacing=(0.5, 0.7), method="vote")
    assert np.array_equal(fused.mask, np.median(list(maps.values()), axis=0))
    assert fused.labels == (4, 300) and fused.probability.shape == (2, 32, 36)


@pytest.mark.parametrize("image", [None, MAJORITY * 1.0, np.stack([MAJORITY * 200] * 3, axis=-1)])
def test_the_default_method_keeps_what_all_agree_on(image):
    fused = curate.fuse_masks(MASKS, image, spacing=(2.5, 1, 1))
    assert (np.all(MASKS, axis=0) <= fused.mask).all() and (fused.mask <= np.any(MASKS, axis=0)).all()
    assert any("no image" in note for note in fused.notes) == (image is None)


def test_empty_masks_give_an_empty_mask():
    fused = curate.fuse_masks(np.zeros((3, 5, 5), np.uint8))
    assert not fused.mask.any() and not fused.probability.any()


@pytest.mark.parametrize(
    ("arguments", "words"),
    [
        ({"masks": []}, "one shape"),
        ({"masks": [MASKS[0], MASKS[1][1:]]}, "one shape"),
        ({"masks": [MASKS[0] * 0.4, MASKS[1]]}, "Threshold"),
        ({"masks": [MASKS[0] * np.nan, MASKS[1]]}, "Threshold"),
        ({"masks": [MASKS[0] * -1, MASKS[1]]}, "negative"),
        ({"masks": MASKS, "spacing": (1, 1)}, "3 positive"),
        ({"masks": MASKS, "image": MAJORITY.T}, "last axis"),
    ],
)
def test_wrong_input_is_explained(arguments, words):
    with pytest.raises(curate.CurateError, match=words):
        curate.fuse_masks(**arguments)


def test_an_image_may_be_several_named_channels():
    random, distance = np.random.default_rng(0), np.hypot(*np.ogrid[-32:32, -32:32])
    channels = {"t1": random.normal(900, 300, distance.shape), "t2": (distance < 16) + random.normal(0, 0.05, (64, 64))}
    fused = curate.fuse_masks(
        [distance < 13, distance < 20], image=channels, method="gcme", parameters={"self_consistency": False}
    )
    assert np.array_equal(fused.mask, distance < 16)
    with pytest.raises(curate.UsageError, match="shape"):
        curate.fuse_masks([distance < 13, distance < 20], image=channels | {"small": distance[:9]})
