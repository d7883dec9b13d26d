"""Reading pictures as masks, and settling the questions that only all of a rater's files together can answer."""

from collections.abc import Callable, Container, Mapping, Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any

import numpy as np

from curate.errors import UsageError
from curate.formats import Segmentation, Source
from curate.grid import Array, Box, Grid
from curate.mask import Mask, Patch
from curate_adapters.labelmaps import splitting
from curate_adapters.labelmaps.channels import ChannelLayout, labels_of_channels
from curate_adapters.labelmaps.sidecar import COLOUR, Sidecar
from curate_adapters.pictures import antialiasing, outlines
from curate_adapters.pictures.files import Pictures
from curate_adapters.pictures.values import colours_of, decode, implied, may_be_white

SURELY_BLACK, SURELY_WHITE = 0.6, 0.75
"""The background is black up to the first share of white on the border, and white from the second. Else users say."""

_MAX_PACKED_LABELS = 12
"""A picture of 4 bits that uses more of its 16 greys is anti-aliased, and is judged by the greys that it shows."""

_OUTLINE_SHARE = 0.25
"""Users are asked about outlines if this share of a rater's masks look like them."""

_JUDGED_STRUCTURES = 4
"""Only this many of a file's largest structures are judged for outlines, which bounds the cost."""


@dataclass(frozen=True, eq=False)
class Pages:
    """The slices of a mask that is stored as pictures."""

    grid: Grid
    patches: Sequence[Patch]
    palette: dict[int, tuple[int, int, int]]
    """This gives the colour of each value, if values are palette indices."""
    zero_is_background: bool
    """Whether the file leaves no doubt about polarity, as when its background is transparent."""

    @staticmethod
    def read(pictures: Pictures, channel: int = 0) -> Pages:
        """Decode every slice, and keep a margin around what is drawn so that blended edges can be judged."""
        grid, patches, transparent = pictures.grid, [], False
        palette: dict[int, tuple[int, int, int]] = {}
        codings = set()
        for index, page in enumerate(pictures.pages(grid.box, channel, as_mask=True)):
            plane = decode(page.picture)
            tight = splitting.cropped(plane.values[None], index, plane.values[0, 0])
            box = tight.box.grown((0, antialiasing.REACH, antialiasing.REACH)) & grid.box
            patches.append(Patch(box, tight.dense(box), tight.outside))
            palette |= plane.palette
            transparent |= plane.transparent
            codings.add((page.is_inverted, page.grey_step))
        pages = Pages(grid, patches, palette, transparent)
        if len(codings) > 1:
            return pages
        is_inverted, grey_step = codings.pop()
        if is_inverted:
            pages = pages._uninverted(objects_are_white=pictures.options.get("invert") is False)
        if grey_step > 1 and not pages._is_black_and_white and len(pages.values) <= _MAX_PACKED_LABELS:
            pages = pages.mapped(lambda values: values // grey_step)
        return pages

    def _uninverted(self, objects_are_white: bool) -> Pages:
        """Return the stored values of a WhiteIsZero TIFF, unless it was evidently saved for its looks.

        That is so if its background is black, which is the highest stored value, or may be.
        """
        if self._is_black_and_white:
            is_as_shown = objects_are_white or self.border_share(255) < SURELY_WHITE
        else:
            is_as_shown = self.border_share(0) >= SURELY_WHITE
        return self if is_as_shown else replace(self.mapped(lambda values: 255 - values), zero_is_background=True)

    @property
    def _is_black_and_white(self) -> bool:
        return bool(np.isin(self.values, (0, 255)).all())

    @cached_property
    def values(self) -> Array:
        """The distinct values, in order. Only the first pixel of each run along a row is sorted."""
        found = [np.array([patch.outside for patch in self.patches])]
        for values in (patch.values for patch in self.patches if patch.box.size):
            found += [values[0, :, 0], np.unique(values[..., 1:][values[..., 1:] != values[..., :-1]])]
        return np.unique(np.concatenate(found))

    @cached_property
    def white(self) -> int:
        """The lightest grey, which is the background if objects are dark."""
        return int(self.values[self.values < COLOUR].max(initial=0)) or 255

    def mapped(self, change: Callable[[Array], Array]) -> Pages:
        """Return the pages with a function applied to all values."""
        patches = []
        for patch in self.patches:
            outside = change(np.array([patch.outside]))
            values = change(patch.values) if patch.box.size else np.zeros((0, 0, 0), outside.dtype)
            patches.append(Patch(patch.box, values, outside[0]))
        return replace(self, patches=patches)

    def inverted(self, background: int) -> Pages:
        """Return the pages with 0 and `background` exchanged. Other labels keep their values."""
        white = np.min_scalar_type(background).type(background)
        return self.mapped(lambda values: np.where(values == white, 0, np.where(values == 0, white, values)))

    def masks(self, known: Container[int]) -> dict[int, Mask]:
        """Return the mask of each value but 0."""
        whole = (Box((index, 0, 0), (index + 1, *self.grid.shape[1:])) for index in range(len(self.patches)))
        patches = (Patch(box, one.dense(box)) if one.outside else one for one, box in zip(self.patches, whole))
        return splitting.split(patches, self.grid.box, known)

    def whiteness(self) -> float:
        """Return the share of the border that is white, or 0 if white cannot be the background."""
        return self.border_share(self.white) if may_be_white(self.white) and not self.palette else 0.0

    def border_share(self, value: float) -> float:
        """Return how much of the border has a value.

        The corners count for two thirds, since the object in a tight crop touches only the sides.
        """
        _, rows, columns = self.grid.shape
        edges = [((row, 0), (row + 1, columns)) for row in (0, rows - 1)]
        edges += [((0, column), (rows, column + 1)) for column in (0, columns - 1)]
        shares = []
        for index, patch in enumerate(self.patches):
            sides = [patch.dense(Box((index, *start), (index + 1, *stop))).ravel() == value for start, stop in edges]
            shares.append((np.concatenate(sides).mean() + 2 * np.mean([side[[0, -1]] for side in sides])) / 3)
        return round(float(np.mean(shares)), 3)


def read(source: Source, image: Source | None) -> Segmentation:
    """Read a picture, a file of many pages or a stack of files as masks."""
    pictures = Pictures(source)
    sidecar, options = pictures.sidecar, source.options
    if pictures.channels > 1:
        masks, layout = read_channels(pictures)
        return Segmentation(pictures.grid, sidecar.segments(masks), sidecar.creator, notes=layout.notes)
    pages, notes = _labels(Pages.read(pictures), splitting.threshold_in(options), sidecar)
    if sidecar.background is None and not options.get("invert") and (backdrop := _backdrop(pages)):
        pages = replace(pages.mapped(lambda values: np.where(values == backdrop, 0, values)), zero_is_background=True)
        notes += (f"It has no black, so the colour of its border, #{backdrop - COLOUR:06x}, is its background.",)

    traits: dict[str, Any] = {}
    invert: bool | None
    if pages.zero_is_background:
        invert = False
    elif sidecar.background is not None:
        invert = sidecar.background > 0
    else:
        invert = options.get("invert")
        traits["whiteness"] = pages.whiteness()
    masks = (pages.inverted(sidecar.background or pages.white) if invert else pages).masks(sidecar.structures)

    if not sidecar.structures:
        # Polarity may not be settled yet, so outlines are judged in the polarity that this file suggests.
        seems_inverted = invert is None and traits["whiteness"] > SURELY_BLACK
        likely_masks = pages.inverted(pages.white).masks(()) if seems_inverted else masks
        if likely_masks:
            largest = sorted(likely_masks.values(), key=lambda mask: -mask.box.size)[:_JUDGED_STRUCTURES]
            traits["outline"] = all(map(outlines.looks_like_outline, largest))
        if options.get("outlines") == "fill":
            masks = {value: outlines.filled(mask) for value, mask in masks.items()}
        elif traits.get("outline") and not options.get("outlines"):
            notes += ("It looks like an outline, and was read as drawn; `--outlines fill` fills it.",)
    segments = sidecar.segments(masks, {value: implied(value, pages.palette) for value in masks})
    return Segmentation(pages.grid, segments, sidecar.creator, notes=notes, traits=traits)


def read_channels(pictures: Pictures) -> tuple[dict[int, Mask], ChannelLayout]:
    """Return the mask of each label in a TIFF whose channels are structures, and how the channels hold them."""
    channels = []
    for channel in range(pictures.channels):
        pages, _ = _labels(Pages.read(pictures, channel), splitting.threshold_in(pictures.options), Sidecar())
        channels.append(pages.masks(pictures.sidecar.structures))
    return labels_of_channels(channels, pictures.grid.box, pictures.sidecar)


def has_channels(source: Source) -> bool:
    pictures = Pictures(source)
    return pictures.channels > 1 and read_channels(pictures)[1].count > 1


def settle(traits: Sequence[Mapping[str, Any]], options: Mapping[str, Any]) -> Mapping[str, Any]:
    """Return the options with the polarity of a rater's files decided, or ask for what they leave in doubt."""
    settled = {name: value for name, value in options.items() if value is not None}
    borders = [trait["whiteness"] for trait in traits if "whiteness" in trait]
    if "invert" not in settled and borders and (whiteness := np.mean(borders)) > SURELY_BLACK:
        if whiteness < SURELY_WHITE:
            raise UsageError(
                "the borders of the masks are partly white and partly black, so either could be the background. "
                "Pass --invert if the objects are black, or --no-invert if they are white."
            )
        settled["invert"] = True
    outlined = [trait["outline"] for trait in traits if "outline" in trait]
    if "outlines" not in settled and any(outlined) and np.mean(outlined) >= _OUTLINE_SHARE:
        raise UsageError(
            f"{sum(outlined)} of {len(outlined)} masks look like outlines. Pass `--outlines fill` to fill them, or "
            "`--outlines keep` if the thin shapes are the masks, as with vessels or walls."
        )
    return settled


def _backdrop(pages: Pages) -> int | None:
    """Return the colour that stands for 0 in a mask that was saved through a colour map, as matplotlib does."""
    colours = () if pages.values[0] == 0 else {int(patch.outside) for patch in pages.patches}
    return next((value for value in colours if value >= COLOUR and pages.border_share(value) >= SURELY_WHITE), None)


def _labels(pages: Pages, threshold: float | None, sidecar: Sidecar) -> tuple[Pages, tuple[str, ...]]:
    """Return the pages with only whole numbers that are labels, and notes on what that took."""
    real = pages.values.dtype.kind == "f"
    if real and not (threshold and splitting.has_fractions(pages.values)):
        pages, real = pages.mapped(splitting.whole_numbers), False
    listed = sidecar.structures and np.isin(pages.values, [0, sidecar.background or 0, *sidecar.structures]).all()
    if pages.palette or listed:
        return pages, ()
    lightest = _lightness(pages.values).max()
    # As in volumes, a threshold up to 1 leaves labels alone, and a higher one a mask of 0 and 1.
    is_binary = lightest <= 1 and not sidecar.structures
    if threshold and (real or (not is_binary if threshold > 1 else lightest > splitting.FEW_LABELS // 2)):
        splitting.check_threshold(threshold, lightest, real)
        white = 255 if lightest <= 255 else 65535
        level = threshold if real or threshold > 1 else threshold * white
        note = f"It was read as a probability map, at a threshold of {threshold:g}."
        return pages.mapped(lambda values: (_lightness(values) >= level) * np.uint8(255)), (note,)
    if sharp := antialiasing.sharpened(pages.patches, pages.values, pages.grid.box.size):
        note = "Its edges are blended; each such pixel went to the side that it is more like."
        return replace(pages, patches=sharp), (note,)
    return pages, ()


def _lightness(values: Array) -> Array:
    """Return the greys, with each colour as its strongest channel."""
    return colours_of(values).max(axis=-1) if values.dtype.kind != "f" and values.max() >= COLOUR else values
