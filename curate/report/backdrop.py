"""The image behind the contours: windowed for the structure, and encoded small enough to mail."""

import base64
import io
from collections.abc import Callable
from dataclasses import dataclass

import numpy as np
import PIL.Image

from curate.grid import Array

SMALL_SIDE = 160
"""A crop of up to this many pixels is magnified on screen, so it is never shrunk and is encoded at high quality."""
MAX_SIDE = 800
"""The longest side of an encoded crop, in pixels."""

AIR = -900
"""Air lies below this many Hounsfield units. Only CT has more than `AIR_SHARE` of its field there."""
AIR_SHARE = 0.02
AERATED, CALCIFIED = -400, 300
"""A structure is in lung or bone if a quarter of it and its surroundings lies beyond one of these Hounsfield values."""
DARKEST_WHITE = 64
"""A dark photograph is brightened at most until this 8-bit value is white, since beyond that only noise appears."""


@dataclass(frozen=True)
class Window:
    """The values that are shown as black and as white."""

    low: float
    high: float
    name: str = ""

    @staticmethod
    def of_ct(level: int, width: int) -> Window:
        return Window(level - width / 2, level + width / 2, f"CT window {width}, level {level}")

    @staticmethod
    def choose(crop: Array, near: Array, whole_slice: Callable[[], Array]) -> Window:
        """Return the window that shows a structure best.

        `crop` is (row, column, component), and `near` marks the structure and its surroundings in it. The whole
        slice is read only if it is needed to recognise CT.
        """
        crop = _grey_or_colour(crop)
        if crop.shape[-1] == 3 and crop.dtype == np.uint8:
            brightest = float(np.percentile(crop.max(axis=-1), 99.9))
            return Window(0, max(brightest, DARKEST_WHITE))
        around = crop[near][np.isfinite(crop[near])]
        if not around.size:
            return Window(0, 1)
        if crop.dtype.kind != "u" and is_ct(whole_slice()):
            return _ct_window(around)
        low, high = np.percentile(crop[np.isfinite(crop)], (0.5, 99.5)).tolist()
        # A small bright structure must not be lost with the brightest half percent.
        high = max(high, float(np.percentile(around, 95)))
        return Window(low, high if high > low else low + 1)

    def data_url(self, crop: Array, limit: int) -> str:
        """Return the windowed crop as WebP, shrunk until it takes at most `limit` characters or is small."""
        # Pixels that could not be told apart after shrinking are not windowed at all.
        step = max(max(crop.shape[:2]) // MAX_SIDE, 1)
        values = _grey_or_colour(crop[::step, ::step]).astype(np.float32)
        brightness = np.nan_to_num((values - self.low) / (self.high - self.low)).clip(0, 1)
        levels = np.rint(brightness * 255).astype(np.uint8)
        picture = PIL.Image.fromarray(levels if levels.shape[-1] == 3 else levels[..., 0])
        quality = 95 if max(picture.size) <= SMALL_SIDE else 75
        side = min(max(picture.size), MAX_SIDE)
        while True:
            smaller, encoded = picture.copy(), io.BytesIO()
            smaller.thumbnail((side, side))
            smaller.save(encoded, "WEBP", quality=quality, method=2)
            url = "data:image/webp;base64," + base64.b64encode(encoded.getvalue()).decode()
            if len(url) <= limit or side <= SMALL_SIDE:
                return url
            side = max(int(side * 0.8), SMALL_SIDE)


CT_WINDOWS = {"Lung": Window.of_ct(-600, 1500), "Soft tissue": Window.of_ct(50, 400), "Bone": Window.of_ct(400, 1800)}


def is_ct(pixels: Array) -> bool:
    """Whether the values of a whole slice look like Hounsfield units."""
    return bool((pixels < AIR).mean() > AIR_SHARE and np.nanmax(pixels) < 2**15)


def _grey_or_colour(pixels: Array) -> Array:
    """Return red, green and blue, or else the first component."""
    return pixels if pixels.shape[-1] == 3 else pixels[..., :1]


def _ct_window(around: Array) -> Window:
    dark, bright = np.percentile(around, (25, 75))
    if dark < AERATED:
        return CT_WINDOWS["Lung"]
    if bright > CALCIFIED:
        return CT_WINDOWS["Bone"]
    return CT_WINDOWS["Soft tissue"]
