"""Colours for structures that have none, in the formats whose viewers need one."""

import colorsys

from curate.grid import Triple, triple

_GOLDEN_SECTION = 0.381966
"""Hues that follow each other at this share of a turn stay far apart, however many there are."""


def default_colour(number: int) -> Triple:
    """Return the sRGB colour of the structure with this number, which counts from 1."""
    hue = (number - 1) * _GOLDEN_SECTION % 1
    return triple(round(255 * part) for part in colorsys.hsv_to_rgb(hue, 0.7, 0.9))
