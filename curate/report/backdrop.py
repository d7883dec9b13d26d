"""The image behind the contours: windowed for the structure, and small enough to mail."""

import base64
import io
from collections.abc import Callable
from dataclasses import dataclass

import numpy as np
import PIL.Image

from curate.grid import Array

SMALL, MAX_SIDE = 160, 800
"""In pixels."""

AIR = -900
"""Only CT has much of its field below this value."""

# Level and width in Hounsfield units.
LUNG, SOFT_TISSUE, BONE = (-600, 1500), (50, 400), (400, 1800)


@dataclass(frozen=True)
class Window:
    """The values that are shown as black and as white."""

    low: float
    high: float
    name: str = ""

    @staticmethod
    def choose(crop: Array, near: Array, whole_slice: Callable[[], Array]) -> Window:
        """For one slice's (row, column, channel) `crop`, in which `near` marks the structure and its surroundings."""
        crop = _shown(crop)
        if crop.shape[-1] == 3 and crop.dtype == np.uint8:
            return Window(0, max(float(np.percentile(crop.max(axis=-1), 99.9)), 64))
        values, around = crop[np.isfinite(crop)], crop[near][np.isfinite(crop[near])]
        if not around.size:
            return Window(0, 1)
        if crop.dtype.kind != "u" and _is_ct(whole_slice()):
            dark, bright = np.percentile(around, (25, 75))
            level, width = LUNG if dark < -400 else BONE if bright > 300 else SOFT_TISSUE
            return Window(level - width / 2, level + width / 2, f"CT window {width}, level {level}")
        low, high = np.percentile(values, (0.5, 99.5)).tolist()
        # A small bright structure must not be lost with the brightest half percent.
        high = max(high, float(np.percentile(around, 95)))
        return Window(low, high if high > low else low + 1)

    def data_url(self, crop: Array, limit: int) -> str:
        """The windowed crop, shrunk until it takes at most `limit` characters or is `SMALL`."""
        grey = np.nan_to_num((_shown(crop).astype(np.float32) - self.low) / (self.high - self.low)).clip(0, 1)
        levels = np.rint(grey * 255).astype(np.uint8)
        picture = PIL.Image.fromarray(levels if levels.shape[-1] == 3 else levels[..., 0])
        side = min(max(picture.size), MAX_SIDE)
        while True:
            smaller, encoded = picture.copy(), io.BytesIO()
            smaller.thumbnail((side, side))
            # Small crops are magnified, and so would any artefact be.
            smaller.save(encoded, "WEBP", quality=95 if max(picture.size) <= SMALL else 75, method=2)
            url = "data:image/webp;base64," + base64.b64encode(encoded.getvalue()).decode()
            if len(url) <= limit or side <= SMALL:
                return url
            side = max(int(side * 0.8), SMALL)


def _is_ct(pixels: Array) -> bool:
    return bool((pixels < AIR).mean() > 0.02 and np.nanmax(pixels) < 2**15)


def _shown(pixels: Array) -> Array:
    """Red, green and blue, or else the first channel."""
    return pixels[..., : 3 if pixels.shape[-1] == 3 else 1]
