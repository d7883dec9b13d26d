"""Pictures as masks, and the questions that only all of a rater's files together can answer."""

from __future__ import annotations

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, field, replace
from typing import Any

import numpy as np

from curate.errors import UsageError
from curate.formats import Segmentation, Source
from curate.grid import Array, Box, Grid
from curate.mask import Patch
from curate_adapters.labelmaps.reading import FEW_LABELS, cropped, split, whole_numbers
from curate_adapters.labelmaps.sidecar import COLOUR, Sidecar
from curate_adapters.pictures import blends, files, outlines
from curate_adapters.pictures.values import WHITES, colours_of, decode, implied

SURELY_BLACK, SURELY_WHITE = 0.6, 0.75
"""Bounds on `whiteness`. Between them, users are asked."""


@dataclass(eq=False)
class Sheets:
    """The values of all slices, each kept only where it differs from its first pixel."""

    grid: Grid
    patches: list[Patch] = field(default_factory=list)
    palette: dict[int, tuple[int, int, int]] = field(default_factory=dict)
    transparent: bool = False

    @staticmethod
    def read(source: Source, grid: Grid) -> Sheets:
        sheets = Sheets(grid)
        for index, page in enumerate(files.pages(source, grid, range(grid.shape[0]), as_mask=True)):
            plane = decode(page)
            values = np.nan_to_num(plane.values)[None] if plane.values.dtype.kind == "f" else plane.values[None]
            tight = cropped(values, index, values[0, 0, 0])
            box = tight.box.grown((0, blends.REACH, blends.REACH)) & grid.box
            sheets.patches.append(Patch(box, tight.dense(box), tight.outside))
            sheets.palette |= plane.palette
            sheets.transparent |= bool(plane.transparent)
        return sheets

    @property
    def top(self) -> float:
        """The lightest grey."""
        greys = (
            patch.values[patch.values < COLOUR] if patch.values.itemsize > 2 else patch.values for patch in self.patches
        )
        outside = (float(patch.outside) for patch in self.patches if float(patch.outside) < COLOUR)
        return max([0.0, *outside, *(float(grey.max(initial=0)) for grey in greys)])

    def change(self, function: Any) -> None:
        self.patches = [
            Patch(
                patch.box,
                function(patch.values) if patch.box.size else patch.values,
                function(np.array([patch.outside]))[0],
            )
            for patch in self.patches
        ]

    def whole(self) -> Iterator[Patch]:
        """The patches, widened to the whole slice where the first pixel is not background."""
        for index, patch in enumerate(self.patches):
            box = self._slice(index)
            yield Patch(box, _typed(patch).dense(box)) if patch.outside else patch

    def whiteness(self, white: float) -> float:
        """How white the border is. Corners weigh half, since a tight crop's object touches only its sides."""
        _, rows, columns = self.grid.shape
        shares = []
        for index, patch in enumerate(self.patches):
            edges = [((0, 0), (1, columns)), ((rows - 1, 0), (rows, columns))]
            edges += [((0, 0), (rows, 1)), ((0, columns - 1), (rows, columns))]
            sides = [_typed(patch).dense(Box((index, *a), (index + 1, *b))).ravel() == white for a, b in edges]
            shares.append((np.concatenate(sides).mean() + np.mean([side[[0, -1]] for side in sides])) / 2)
        return float(np.mean(shares))

    def _slice(self, index: int) -> Box:
        return Box((index, 0, 0), (index + 1, *self.grid.shape[1:]))


def read(source: Source, image: Source | None) -> Segmentation:
    kept, options = Sidecar.beside(source.files[0]), source.options
    sheets = Sheets.read(source, files.grid_of(source, kept))
    notes = _to_labels(sheets, options.get("threshold"), bool(kept.structures))
    traits: dict[str, Any] = {}
    white = int(sheets.top) or 255
    invert = options.get("invert") if kept.invert is None else kept.invert
    if sheets.transparent:
        invert = False
    elif kept.invert is None:
        traits["whiteness"] = round(sheets.whiteness(white), 3) if white in WHITES and not sheets.palette else 0.0

    def swap(values: Array) -> Array:
        return np.where(values == white, 0, np.where(values == 0, white, values))

    if invert:
        sheets.change(swap)
    masks = split(sheets.whole(), trusted=True)
    if not kept.structures:
        likely = masks
        if invert is None and traits.get("whiteness", 0) >= SURELY_WHITE:
            sheets.change(swap)
            likely = split(sheets.whole(), trusted=True)
        if likely:
            largest = sorted(likely.values(), key=lambda mask: -mask.box.size)[:4]
            traits["outline"] = all(map(outlines.looks_like_outline, largest))
        if options.get("outlines") == "fill":
            masks = {value: outlines.filled(mask) for value, mask in masks.items()}
        elif traits.get("outline") and not options.get("outlines"):
            notes.append("It looks like an outline, and was read as drawn; --outlines fill fills it.")
    segments = kept.segments(masks, {value: implied(value, sheets.palette) for value in masks})
    return Segmentation(sheets.grid, segments, kept.creator, notes=tuple(notes), traits=traits)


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


def _to_labels(sheets: Sheets, threshold: float | None, trusted: bool) -> list[str]:
    """Leave only whole numbers that are labels, and say what that took."""
    real = any(patch.values.dtype.kind == "f" for patch in sheets.patches)
    if threshold is not None and not sheets.palette and (real or threshold > 1 or sheets.top > FEW_LABELS):
        scale = 1 if real or threshold > 1 else 255 if sheets.top <= 255 else 65535
        sheets.change(lambda values: (_lightness(values) >= threshold * scale) * np.uint8(255))
        return []
    if real:
        sheets.change(whole_numbers)
    if trusted or sheets.palette or not (sharp := blends.sharpened(sheets.patches)):
        return []
    sheets.patches = sharp
    return ["Its edges are blended; each such pixel went to the side that it is more like."]


def _lightness(values: Array) -> Array:
    return colours_of(values).max(axis=-1) if values.dtype.kind != "f" and values.max() >= COLOUR else values


def _typed(patch: Patch) -> Patch:
    """A patch whose type can hold its outside value, even if it has no values of its own."""
    return patch if patch.box.size else replace(patch, values=np.zeros((0, 0, 0), np.asarray(patch.outside).dtype))
