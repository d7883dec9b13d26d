"""How masks look as a picture: in the mode, palette and polarity of their source where that can hold them."""

from collections.abc import Sequence
from dataclasses import dataclass, field, replace

import numpy as np
import PIL.Image

from curate.formats import Segment, Source
from curate.grid import Array
from curate_adapters.labelmaps.painting import label_type, label_values
from curate_adapters.labelmaps.sidecar import COLOUR, Sidecar
from curate_adapters.pictures import files
from curate_adapters.pictures.files import Picture
from curate_adapters.pictures.values import Plane, colours_of, decode, may_be_white, palette_of, value_of


@dataclass(frozen=True, eq=False)
class Appearance:
    """The pixels that stand for the background and for each segment."""

    values: Sequence[int]
    """Each segment reads back as this value."""
    pixels: Array
    """This is what is stored for the background, and then for each segment."""
    background: int = 0
    sample: Picture | None = None
    """This page lends its palette and its transparent colour."""
    colours: dict[int, tuple[int, int, int]] = field(default_factory=dict)
    """This is the palette, if its indices are labels."""

    @staticmethod
    def grey(values: Sequence[int]) -> Appearance:
        return Appearance(values, np.array([0, *values], label_type(values)))

    def picture(self, numbers: Array) -> Picture:
        """Return the picture of an array that holds 0 for the background and n for the nth segment."""
        picture = PIL.Image.fromarray(np.take(self.pixels, numbers, axis=0))
        if self.sample and self.sample.mode == "P":
            picture.putpalette(self.sample.getpalette() or ())
        if self.sample and "transparency" in self.sample.info:
            picture.info["transparency"] = self.sample.info["transparency"]
        return picture


def appearance_for(segments: Sequence[Segment], like: Source | None) -> Appearance:
    """Return the appearance of `like` if the segments would read back from it, and plain grey otherwise."""
    values = label_values(segments, 2**16 - 1)
    unlabelled = len(segments) == 1 and not segments[0].structure.label
    in_grey = Appearance.grey([255] if unlabelled else values)
    if not like or not segments:
        return in_grey
    sidecar = Sidecar.beside(like.files[0])
    sample, plane = _sample(like, sidecar)
    is_white_background = like.options.get("invert") if sidecar.background is None else sidecar.background
    invert = bool(is_white_background) and not plane.transparent
    lightest = int(plane.values.max())
    white = lightest if invert and may_be_white(lightest) else 255
    colours = [value_of(segment.structure.colour or (0, 0, 0)) for segment in segments]
    by_colour = len(set(colours)) == len(colours) and min(colours) >= COLOUR and sample.mode in ("RGB", "RGBA", "P")
    if by_colour and not plane.palette and not any(segment.structure.label for segment in segments):
        values = colours
    elif unlabelled and lightest != (white if invert else 0):
        values = [lightest]
    elif len(segments) == 1 and (unlabelled or sample.mode == "1" or (invert and values[0] in (1, 255))):
        values = [1 if plane.palette else white]

    background = white if invert else 0
    shown = [background, *(0 if value == background else value for value in values)]
    appearance = Appearance(values, np.array([_pixel(value, sample, plane) for value in shown]), background, sample)
    # Reading one pixel of each value back shows whether the source's mode can hold them all.
    swatch = appearance.picture(np.arange(len(shown))[None])
    read_back = decode(swatch)
    fits = swatch.mode == sample.mode and read_back.values[0].tolist() == shown
    if sample.mode == "P":
        fits &= 3 * int(appearance.pixels.max()) < len(sample.getpalette() or ())
    if not fits or any(white < value < COLOUR for value in values if invert):
        return in_grey
    return replace(appearance, colours=read_back.palette)


def _sample(like: Source, sidecar: Sidecar) -> tuple[Picture, Plane]:
    """Return the first slice that has something drawn on it, or else the last, with its values."""
    grid = files.grid_of(like, sidecar)
    for page in files.open_pages(like, grid, range(grid.shape[0])):
        sample, plane = page.picture.copy(), decode(page.picture)
        if plane.values.min() != plane.values.max():
            break
    return sample, plane


def _pixel(value: int, sample: Picture, plane: Plane) -> Array:
    """Return what the sample stores for a value, or would store. The caller checks whether that reads back."""
    row, column = np.unravel_index((plane.values == value).argmax(), plane.values.shape)
    stored = np.asarray(sample.crop((int(column), int(row), int(column) + 1, int(row) + 1)))[0, 0]
    if plane.values[row, column] == value and not (plane.transparent and value and sample.mode != "P"):
        return np.asarray(stored)
    if sample.mode == "P" and not plane.palette:
        entries = [value_of(tuple(entry[:3])) if entry[3] else 0 for entry in palette_of(sample).tolist()]
        return np.array(entries.index(value) if value in entries else 0, np.uint8)
    if len(sample.getbands()) == 1:
        return np.array(value).astype(stored.dtype)
    pixel = np.array([*colours_of(np.array(value))[: 1 if sample.mode == "LA" else 3], 255], np.uint8)
    if plane.transparent:
        # Ink takes the sample's own opacity, and stays black where black is what reads as this value.
        opacity = np.asarray(sample.convert("RGBA").getchannel("A")).max() or 255
        pixel[-1] = opacity if value else 0
        if plane.values[row, column] == value:
            pixel[:-1] = stored[: len(pixel) - 1]
    return pixel[: len(sample.getbands())]
