"""How masks look as a picture: in the mode, palette and polarity of their source where that can hold them."""

from __future__ import annotations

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
from curate_adapters.pictures.values import colours_of, decode, palette_of, value_of


@dataclass(frozen=True, eq=False)
class Style:
    values: Sequence[int]
    """What each segment reads back as."""
    pixels: Array
    """What is stored for the background, then for each segment."""
    invert: bool = False
    palette: Array | None = None
    colours: dict[int, tuple[int, int, int]] = field(default_factory=dict)
    """The palette, if its indices are labels."""

    @staticmethod
    def grey(values: Sequence[int]) -> Style:
        return Style(values, np.array([0, *values], label_type(values)))

    def picture(self, numbers: Array) -> Picture:
        """From an array that holds 0 for the background and n for the nth segment."""
        picture = PIL.Image.fromarray(np.take(self.pixels, numbers, axis=0))
        if self.palette is not None:
            bands = "RGBA" if (self.palette[:, 3] < 255).any() else "RGB"
            picture.putpalette(self.palette[:, : len(bands)].tobytes(), bands)
        return picture


def style_for(segments: Sequence[Segment], like: Source | None) -> Style:
    values = label_values(segments, 2**16 - 1)
    unlabelled = len(segments) == 1 and not segments[0].structure.label
    plain = Style.grey([255] if unlabelled else values)
    if not like or not segments:
        return plain
    kept = Sidecar.beside(like.files[0])
    grid = files.grid_of(like, kept)
    invert = bool(like.options.get("invert") if kept.invert is None else kept.invert)
    for page in files.pages(like, grid, range(grid.shape[0])):
        plane, sample = decode(page), page.copy()
        if plane.values.min() != plane.values.max():
            break
    invert &= not plane.transparent
    top = int(plane.values.max())
    white = top if invert and top in (1, 65535) else 255
    colours = [value_of(segment.structure.colour or (0, 0, 0)) for segment in segments]
    distinct = len(set(colours)) == len(colours) and all(colours)
    if len(sample.getbands()) > 2 and distinct and not any(segment.structure.label for segment in segments):
        values = colours
    elif len(segments) == 1 and (sample.mode == "1" or (invert and values[0] in (1, 255))):
        values = [white]
    elif unlabelled:
        values = [top if top and not invert else 1 if plane.palette else white]
    style = _styled(sample, values, white if invert else 0, plane.transparent, bool(plane.palette))
    return replace(style, colours=plane.palette) if style else plain


def _styled(sample: Picture, values: Sequence[int], background: int, transparent: bool, indexed: bool) -> Style | None:
    """The style of a sample picture, or None if its mode cannot hold the values."""
    shown = np.array([background, *(0 if value == background else value for value in values)])
    greys, invert = shown[shown < COLOUR], bool(background)
    if greys.max() > (255 if sample.mode[0] not in "IF" else 65535) or (invert and greys.max() > background):
        return None
    if sample.mode == "P":
        palette = palette_of(sample)
        if indexed:
            return Style(values, shown.astype(np.uint8), invert, palette) if shown.max() < 256 else None
        entries = [value_of(tuple(entry[:3])) if entry[3] else 0 for entry in palette.tolist()]
        if transparent or not set(shown.tolist()) <= set(entries):
            return None
        return Style(values, np.array([entries.index(value) for value in shown], np.uint8), invert, palette)
    if len(sample.getbands()) > 1:
        pixels = colours_of(shown)[:, : 1 if sample.mode == "LA" else 3]
        if sample.mode.endswith("A"):
            pixels = np.column_stack([pixels, [0 if transparent else 255] + [255] * len(values)])
        return Style(values, pixels.astype(np.uint8), invert)
    if sample.mode == "1" and len(values) == 1:
        return Style(values, shown.astype(bool), invert)
    return Style(values, shown.astype(np.uint8 if sample.mode in ("1", "L") else np.uint16), invert)
