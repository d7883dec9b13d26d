"""The values on all slices of a picture, each of which is kept only where it differs from its first pixel."""

from collections.abc import Callable, Container, Sequence
from dataclasses import dataclass, replace
from functools import cached_property

import numpy as np

from curate.formats import Source
from curate.grid import Array, Box, Grid
from curate.mask import Mask, Patch
from curate_adapters.labelmaps.sidecar import COLOUR
from curate_adapters.labelmaps.splitting import cropped, split
from curate_adapters.pictures import files
from curate_adapters.pictures.antialiasing import REACH
from curate_adapters.pictures.values import decode, may_be_white

SURELY_BLACK, SURELY_WHITE = 0.6, 0.75
"""The background is black up to the first share of white on the border, and white from the second. Else users say."""

_MAX_PACKED_LABELS = 12
"""A picture of 4 bits that uses more of its 16 greys is anti-aliased, and is judged by the greys that it shows."""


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
    def read(source: Source, grid: Grid, channel: int = 0) -> Pages:
        """Decode every slice, and keep a margin around what is drawn so that blended edges can be judged."""
        patches, transparent = [], False
        palette: dict[int, tuple[int, int, int]] = {}
        codings = set()
        for index, page in enumerate(files.open_pages(source, grid, range(grid.shape[0]), channel, as_mask=True)):
            plane = decode(page.picture)
            tight = cropped(plane.values[None], index, plane.values[0, 0])
            box = tight.box.grown((0, REACH, REACH)) & grid.box
            patches.append(Patch(box, tight.dense(box), tight.outside))
            palette |= plane.palette
            transparent |= plane.transparent
            codings.add((page.is_inverted, page.grey_step))
        pages = Pages(grid, patches, palette, transparent)
        if len(codings) > 1:
            return pages
        is_inverted, grey_step = codings.pop()
        if is_inverted:
            pages = pages._uninverted(objects_are_white=source.options.get("invert") is False)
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
        pairs = zip(self.patches, whole)
        return split((Patch(box, patch.dense(box)) if patch.outside else patch for patch, box in pairs), known)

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
