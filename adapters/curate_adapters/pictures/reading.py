"""Pictures as masks, and the questions that only all of a rater's files together can answer."""

from collections.abc import Mapping, Sequence
from dataclasses import replace
from typing import Any

import numpy as np

from curate.errors import UsageError
from curate.formats import Segmentation, Source
from curate.grid import Array
from curate_adapters.labelmaps.reading import FEW_LABELS, has_fractions, threshold_in, whole_numbers
from curate_adapters.labelmaps.sidecar import COLOUR, Sidecar
from curate_adapters.pictures import blends, files, outlines
from curate_adapters.pictures.sheets import Sheets
from curate_adapters.pictures.values import colours_of, implied

SURELY_BLACK, SURELY_WHITE = 0.6, 0.75
"""Bounds on `whiteness`. Between them, users are asked."""


def read(source: Source, image: Source | None) -> Segmentation:
    kept, options = Sidecar.beside(source.files[0]), source.options
    sheets, notes = _labels(Sheets.read(source, files.grid_of(source, kept)), threshold_in(options), kept)
    if kept.background is None and not options.get("invert") and (backdrop := _backdrop(sheets)):
        sheets = replace(sheets.mapped(lambda values: values * (values != backdrop)), transparent=True)
        notes += (f"It has no black, so the colour of its border, #{backdrop - COLOUR:06x}, is its background.",)
    invert = False if sheets.transparent else options.get("invert") if kept.background is None else kept.background > 0
    traits: dict[str, Any] = (
        {} if sheets.transparent or kept.background is not None else {"whiteness": sheets.whiteness()}
    )
    masks = (sheets.inverted(kept.background or sheets.white) if invert else sheets).masks(kept.structures)
    if not kept.structures:
        # Polarity may not be settled yet, so outlines are judged in the polarity that this file suggests.
        guess = invert is None and traits.get("whiteness", 0) > SURELY_BLACK
        if likely := sheets.inverted(sheets.white).masks(()) if guess else masks:
            largest = sorted(likely.values(), key=lambda mask: -mask.box.size)[:4]
            traits["outline"] = all(map(outlines.looks_like_outline, largest))
        if options.get("outlines") == "fill":
            masks = {value: outlines.filled(mask) for value, mask in masks.items()}
        elif traits.get("outline") and not options.get("outlines"):
            notes += ("It looks like an outline, and was read as drawn; --outlines fill fills it.",)
    segments = kept.segments(masks, {value: implied(value, sheets.palette) for value in masks})
    return Segmentation(sheets.grid, segments, kept.creator, notes=notes, traits=traits)


def settle(traits: Sequence[Mapping[str, Any]], options: Mapping[str, Any]) -> Mapping[str, Any]:
    settled = {name: value for name, value in options.items() if value is not None}
    borders = [trait["whiteness"] for trait in traits if "whiteness" in trait]
    if "invert" not in settled and borders and (whiteness := np.mean(borders)) > SURELY_BLACK:
        if whiteness < SURELY_WHITE:
            raise UsageError(
                "the borders of the masks are partly white and partly black, so either could be the background. "
                "Pass --invert if the objects are black, or --no-invert if they are white."
            )
        settled["invert"] = True
    verdicts = [trait["outline"] for trait in traits if "outline" in trait]
    if "outlines" not in settled and any(verdicts) and np.mean(verdicts) >= 0.25:
        raise UsageError(
            f"{sum(verdicts)} of {len(verdicts)} masks look like outlines. Pass --outlines fill to fill them, or "
            "--outlines keep if the thin shapes are the masks, as with vessels or walls."
        )
    return settled


def _backdrop(sheets: Sheets) -> int | None:
    """The colour that stands for 0 in a mask that was saved through a colour map, as matplotlib does by default."""
    colours = () if sheets.values[0] == 0 else {int(patch.outside) for patch in sheets.patches}
    return next((value for value in colours if value >= COLOUR and sheets.border_share(value) >= SURELY_WHITE), None)


def _labels(sheets: Sheets, threshold: float | None, kept: Sidecar) -> tuple[Sheets, tuple[str, ...]]:
    """Leave only whole numbers that are labels, and say what that took."""
    real = sheets.values.dtype.kind == "f"
    if real and not (threshold and has_fractions(sheets.values)):
        sheets, real = sheets.mapped(whole_numbers), False
    listed = kept.structures and np.isin(sheets.values, [0, kept.background or 0, *kept.structures]).all()
    if sheets.palette or listed:
        return sheets, ()
    lightest = _lightness(sheets.values).max()
    if threshold and (real or threshold > 1 or lightest > FEW_LABELS // 2):
        level = threshold * (1 if real or threshold > 1 else 255 if lightest <= 255 else 65535)
        note = f"It was read as a probability map, at a threshold of {threshold:g}."
        return sheets.mapped(lambda values: (_lightness(values) >= level) * np.uint8(255)), (note,)
    if sharp := blends.sharpened(sheets.patches, sheets.values, sheets.grid.box.size):
        note = "Its edges are blended; each such pixel went to the side that it is more like."
        return replace(sheets, patches=sharp), (note,)
    return sheets, ()


def _lightness(values: Array) -> Array:
    return colours_of(values).max(axis=-1) if values.dtype.kind != "f" and values.max() >= COLOUR else values
