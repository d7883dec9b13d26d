"""The values on all slices of a picture, each sidecar only where it differs from its first pixel."""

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


@dataclass(frozen=True, eq=False)
class Pages:
    """The slices of a mask that is stored as pictures."""

    grid: Grid
    patches: Sequence[Patch]
    palette: dict[int, tuple[int, int, int]]
    """This gives the colour of each value, if values are palette indices."""
    transparent: bool
    """Whether the background is transparent, which leaves no doubt about polarity."""

    @staticmethod
    def read(source: Source, grid: Grid) -> Pages:
        """Decode every slice, and keep a margin around what is drawn so that blended edges can be judged."""
        patches, transparent = [], False
        palette: dict[int, tuple[int, int, int]] = {}
        for index, page in enumerate(files.open_pages(source, grid, range(grid.shape[0]), as_mask=True)):
            plane = decode(page)
            tight = cropped(plane.values[None], index, plane.values[0, 0])
            box = tight.box.grown((0, REACH, REACH)) & grid.box
            patches.append(Patch(box, tight.dense(box), tight.outside))
            palette |= plane.palette
            transparent |= plane.transparent
        return Pages(grid, patches, palette, transparent)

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
