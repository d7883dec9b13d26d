"""Decoding a picture of any mode to one value a pixel: a grey, a palette index, or `COLOUR` plus 0xRRGGBB."""

from dataclasses import dataclass, field

import numpy as np

from curate.errors import InputError
from curate.grid import Array, triple
from curate.model import Structure
from curate_adapters.labelmaps.sidecar import COLOUR
from curate_adapters.pictures.files import Picture


@dataclass(frozen=True, eq=False)
class Plane:
    """The values of one page."""

    values: Array
    palette: dict[int, tuple[int, int, int]] = field(default_factory=dict)
    """This gives the colour of each value, if values are palette indices."""
    transparent: bool = False
    """Whether the background is transparent, which leaves no doubt about polarity."""


def decode(page: Picture) -> Plane:
    """Return one value for each pixel of a page."""
    if page.mode == "P":
        return _from_palette(page)
    if page.mode == "1":
        return Plane(np.asarray(page.convert("L")))
    if len(page.getbands()) == 1:
        values = np.asarray(page)
        values = np.nan_to_num(values) if values.dtype.kind == "f" else values
        if values.itemsize > 2 and values.max() >= COLOUR:
            raise InputError(f"it holds values of {COLOUR:,} or more. Number its labels from 1.")
        return Plane(values.astype(values.dtype.newbyteorder("="), copy=False))
    if not page.has_transparency_data:
        return Plane(_from_colours(page.convert("RGB")))
    page = page.convert("RGBA")
    return _without_transparent(_from_colours(page), np.asarray(page.getchannel("A")))


def value_of(colour: tuple[int, int, int]) -> int:
    """Return the value of a colour, which for a grey is its level."""
    red, green, blue = colour
    return red if red == green == blue else COLOUR | red << 16 | green << 8 | blue


def may_be_white(value: int) -> bool:
    """Return whether the lightest value of a picture could be its background: 1 as in a 0/1 mask, or a light grey."""
    return value == 1 or 128 <= value < COLOUR


def colours_of(values: Array) -> Array:
    """Return the red, green and blue of each value."""
    wide = values.astype(np.int64)[..., None]
    return np.asarray(np.where(wide >= COLOUR, wide >> np.array([16, 8, 0]) & 255, wide))


def implied(value: int, palette: dict[int, tuple[int, int, int]]) -> Structure:
    """Return all that a picture says about the structure of a value."""
    if value >= COLOUR:
        return Structure("", colour=triple(colours_of(np.array(value))))
    return Structure("", value, palette.get(value))


def palette_of(page: Picture) -> Array:
    """Return the 256 colours of a page's palette with their opacity, as (256, 4)."""
    swatch = page.crop((0, 0, 256, 1))
    swatch.putdata(range(256))
    return np.asarray(swatch.convert("RGBA")).reshape(256, 4)


def _from_colours(page: Picture) -> Array:
    red, green, blue = (np.asarray(page.getchannel(band)) for band in "RGB")
    coloured = (red != green) | (green != blue)
    if not coloured.any():
        return red
    values = red.astype(np.int32)
    values[coloured] = COLOUR | values[coloured] << 16 | green[coloured].astype(np.int32) << 8 | blue[coloured]
    return values


def _without_transparent(values: Array, alpha: Array) -> Plane:
    """Return the values with 0 wherever the page is less than half as opaque as at its most."""
    faintest, strongest = int(alpha.min()), int(alpha.max())
    if not strongest and values.min() != values.max():
        raise InputError("it is wholly transparent, yet a drawing lies beneath. Save it without transparency.")
    if 2 * faintest > strongest:
        return Plane(values)
    drawn = alpha > strongest // 2
    values = values * drawn
    # Black is ink on a transparent sheet, unless something else is drawn too.
    return Plane(values if values.any() else drawn * np.uint8(255), transparent=True)


def _from_palette(page: Picture) -> Plane:
    """Return the indices if they are labels, and the colours if the palette only compresses the picture.

    Indices are labels if the palette has colours and index 0 is the background.
    """
    indices, entries = np.asarray(page), palette_of(page)
    shown = np.array([value_of(triple(entry[:3])) for entry in entries], np.int32)
    used = np.flatnonzero(page.histogram())
    used_beyond_zero = used[used > 0]
    clear, coloured = entries[:, 3] == 0, shown >= COLOUR
    blank = clear | (shown == 0) | (shown == 255)

    zero_is_background = (used[0] == 0 and (clear[0] or shown[0] == 0)) or not blank[used].any()
    is_black_and_white = used_beyond_zero.size and blank[used].all()
    is_label_palette = zero_is_background and coloured.any() and not is_black_and_white
    has_no_colours_set = not shown.any() and not clear.any()
    if has_no_colours_set or (is_label_palette and not clear[used_beyond_zero].any()):
        palette = {index: triple(entry[:3]) for index, entry in enumerate(entries.tolist())}
        return Plane(indices, palette, bool(clear[0]))
    values = (shown if coloured[used].any() else shown.astype(np.uint8))[indices]
    return _without_transparent(values, entries[:, 3][indices]) if (entries[used, 3] < 255).any() else Plane(values)
