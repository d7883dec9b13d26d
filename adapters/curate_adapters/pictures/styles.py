"""How masks look as a picture: in the mode, palette and polarity of their source where that can hold them."""

from collections.abc import Sequence
from dataclasses import dataclass, field, replace

import numpy as np
import PIL.Image

from curate.formats import Segment, Source
from curate.grid import Array
from curate_adapters.labelmaps.sidecar import COLOUR, Sidecar
from curate_adapters.labelmaps.writing import label_type, label_values
from curate_adapters.pictures import files
from curate_adapters.pictures.files import Picture
from curate_adapters.pictures.values import Plane, colours_of, decode, may_be_white, palette_of, value_of


@dataclass(frozen=True, eq=False)
class Style:
    values: Sequence[int]
    """What each segment reads back as."""
    pixels: Array
    """What is stored for the background, then for each segment."""
    background: int = 0
    sample: Picture | None = None
    """Lends its palette and its transparent colour."""
    colours: dict[int, tuple[int, int, int]] = field(default_factory=dict)
    """The palette, if its indices are labels."""

    @staticmethod
    def grey(values: Sequence[int]) -> Style:
        return Style(values, np.array([0, *values], label_type(values)))

    def picture(self, numbers: Array) -> Picture:
        """From an array that holds 0 for the background and n for the nth segment."""
        picture = PIL.Image.fromarray(np.take(self.pixels, numbers, axis=0))
        if self.sample and self.sample.mode == "P":
            picture.putpalette(self.sample.getpalette() or ())
        if self.sample and "transparency" in self.sample.info:
            picture.info["transparency"] = self.sample.info["transparency"]
        return picture


def style_for(segments: Sequence[Segment], like: Source | None) -> Style:
    values = label_values(segments, 2**16 - 1)
    unlabelled = len(segments) == 1 and not segments[0].structure.label
    plain = Style.grey([255] if unlabelled else values)
    if not like or not segments:
        return plain
    kept = Sidecar.beside(like.files[0])
    sample, plane = _sample(like, kept)
    invert = bool(like.options.get("invert") if kept.background is None else kept.background) and not plane.transparent
    top = int(plane.values.max())
    white = top if invert and may_be_white(top) else 255
    colours = [value_of(segment.structure.colour or (0, 0, 0)) for segment in segments]
    by_colour = len(set(colours)) == len(colours) and min(colours) >= COLOUR and sample.mode in ("RGB", "RGBA", "P")
    if by_colour and not plane.palette and not any(segment.structure.label for segment in segments):
        values = colours
    elif unlabelled and top != (white if invert else 0):
        values = [top]
    elif len(segments) == 1 and (unlabelled or sample.mode == "1" or (invert and values[0] in (1, 255))):
        values = [1 if plane.palette else white]

    background = white if invert else 0
    shown = [background, *(0 if value == background else value for value in values)]
    style = Style(values, np.array([_pixel(value, sample, plane) for value in shown]), background, sample)
    swatch = style.picture(np.arange(len(shown))[None])
    read_back = decode(swatch)
    fits = swatch.mode == sample.mode and read_back.values[0].tolist() == shown
    if sample.mode == "P":
        fits &= 3 * int(style.pixels.max()) < len(sample.getpalette() or ())
    if not fits or any(white < value < COLOUR for value in values if invert):
        return plain
    return replace(style, colours=read_back.palette)


def _sample(like: Source, kept: Sidecar) -> tuple[Picture, Plane]:
    """The first slice that has something drawn on it, or else the last."""
    grid = files.grid_of(like, kept)
    for page in files.pages(like, grid, range(grid.shape[0])):
        sample, plane = page.copy(), decode(page)
        if plane.values.min() != plane.values.max():
            break
    return sample, plane


def _pixel(value: int, sample: Picture, plane: Plane) -> Array:
    """What the sample stores for a value, or would store. Whether that reads back is for the caller to check."""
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
        # The sample's own opacity, and black ink where black is what reads as this value.
        pixel[-1] = np.asarray(sample.convert("RGBA").getchannel("A")).max() or 255 if value else 0
        pixel[:-1] = stored[: len(pixel) - 1] if plane.values[row, column] == value else pixel[:-1]
    return pixel[: len(sample.getbands())]
