"""How an object looks against its surroundings in the image."""

from typing import NamedTuple

import numpy as np

from curate.mask import Mask
from curate.model import Image

_GAP, _REACH = 1, 4
"""The surroundings are the pixels of the object's slices that lie between these distances from it."""


class Appearance(NamedTuple):
    contrast: float
    """The difference between the object's mean and that of its surroundings, as a length over the channels."""
    noise: float
    """The standard deviation of the surroundings, likewise."""


def appearance(mask: Mask, image: Image) -> Appearance:
    """Measure a mask that is not empty. One that fills the image has no contrast."""
    from scipy.ndimage import maximum_filter

    box = mask.box.grown((0, _REACH, _REACH)) & image.grid.box
    inside, pixels = mask.dense(box), image.read(box)
    near, far = (maximum_filter(inside, (1, 2 * reach + 1, 2 * reach + 1)) for reach in (_GAP, _REACH))
    own, around = (np.nan_to_num(pixels[part].astype(float), posinf=0, neginf=0) for part in (inside, far & ~near))
    if not len(around):
        around = own
    contrast = np.linalg.norm(own.mean(axis=0) - around.mean(axis=0))
    return Appearance(float(contrast), float(np.linalg.norm(around.std(axis=0))))
