"""Reading pictures as masks, and settling the questions that only all of a rater's files together can answer."""

from collections.abc import Mapping, Sequence
from dataclasses import replace
from typing import Any

import numpy as np

from curate.errors import UsageError
from curate.formats import Segmentation, Source
from curate.grid import Array, Grid
from curate.mask import Mask
from curate_adapters.labelmaps.channels import ChannelLayout, labels_of_channels
from curate_adapters.labelmaps.sidecar import COLOUR, Sidecar
from curate_adapters.labelmaps.splitting import FEW_LABELS, check_threshold, has_fractions, threshold_in, whole_numbers
from curate_adapters.pictures import antialiasing, files, outlines
from curate_adapters.pictures.pages import SURELY_BLACK, SURELY_WHITE, Pages
from curate_adapters.pictures.values import colours_of, implied

_OUTLINE_SHARE = 0.25
"""Users are asked about outlines if this share of a rater's masks look like them."""

_JUDGED_STRUCTURES = 4
"""Only this many of a file's largest structures are judged for outlines, which bounds the cost."""


def read(source: Source, image: Source | None) -> Segmentation:
    """Read a picture, a file of many pages or a stack of files as masks."""
    sidecar, options = Sidecar.beside(source.files[0]), source.options
    grid = files.grid_of(source, sidecar)
    if files.description_of(source).channels > 1:
        masks, layout = read_channels(source, grid, sidecar)
        return Segmentation(grid, sidecar.segments(masks), sidecar.creator, notes=layout.notes)
    pages, notes = _labels(Pages.read(source, grid), threshold_in(options), sidecar)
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


def read_channels(source: Source, grid: Grid, sidecar: Sidecar) -> tuple[dict[int, Mask], ChannelLayout]:
    """Return the mask of each label in a TIFF whose channels are structures, and how the channels hold them."""
    channels = []
    for channel in range(files.description_of(source).channels):
        pages, _ = _labels(Pages.read(source, grid, channel), threshold_in(source.options), Sidecar())
        channels.append(pages.masks(sidecar.structures))
    return labels_of_channels(channels, grid.box, sidecar)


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
    if real and not (threshold and has_fractions(pages.values)):
        pages, real = pages.mapped(whole_numbers), False
    listed = sidecar.structures and np.isin(pages.values, [0, sidecar.background or 0, *sidecar.structures]).all()
    if pages.palette or listed:
        return pages, ()
    lightest = _lightness(pages.values).max()
    # As in volumes, a threshold up to 1 leaves labels alone, and a higher one a mask of 0 and 1.
    is_binary = lightest <= 1 and not sidecar.structures
    if threshold and (real or (not is_binary if threshold > 1 else lightest > FEW_LABELS // 2)):
        check_threshold(threshold, lightest, real)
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
