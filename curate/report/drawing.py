"""Drawing one slice of one structure: every rater's contour, the consensus and the disputed area."""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property
from itertools import pairwise
from typing import TypedDict

import numpy as np

from curate.grid import Array, Box, Grid, triple
from curate.mask import Mask
from curate.model import Annotation, Case, Image
from curate.report.backdrop import Window
from curate.report.planes import Plane
from curate.votes.rules import Rules, first_reads

UNITS = 10
"""A voxel spans this many path coordinates, so that they can be written as integers."""
DETAIL = 120
"""A line across the whole picture is drawn with at most this many straight pieces."""
FEWEST_POINTS = 16
"""A loop is thinned only if it keeps more points than this, so that small objects keep their shape."""
_SHORTEST_LOOP = len("M0 0l1 1-1 1z")
MAX_PATH_BYTES = 200_000
"""All the contours of one slice take at most this many characters."""
MARGIN = 1.35
"""A view is this many times as wide as what it shows."""
MIN_SIDE = 32
"""Even the smallest lesion is shown with this many voxels across."""
NEAR = 3
"""The voxels this close to a structure help to choose its window."""
COINCIDENT = 0.85
"""A contour that shares more than this much of its course with another would be hidden by it."""


class Line(TypedDict):
    """The contour of one mask on one slice."""

    path: str
    covered: int
    """How many contours are drawn over this one along most of its course. It is widened to show beneath them."""


class Slice(TypedDict):
    """One drawn slice, as JSON values."""

    index: int
    rectangle: list[float]
    """Its left, top, width and height on the screen, in the grid's unit."""
    extent: list[int]
    """Its width and height in the coordinates of the paths."""
    raters: list[Line | None]
    """None stands for a rater who did not annotate the slice."""
    consensus: Line
    disputed: str
    images: list[str]
    """The data URL of each channel that was drawn."""


@dataclass(frozen=True)
class Overlay:
    """The masks of one structure that are drawn over a case's image."""

    grid: Grid
    reads: Sequence[Annotation]
    consensus: Mask

    @staticmethod
    def of(case: Case, structure: str, consensus: Mask | None, rules: Rules) -> Overlay:
        """Take each rater's first read, with the slices that the rules count as skipped marked as not annotated."""
        votes = {vote.rater: vote for vote in rules.votes(case.of(structure), case.grid)}
        reads = [votes.get(read.rater, read) for read in first_reads(case.of(structure))]
        # They are ordered by content, since the order of their names would give pseudonyms away.
        reads.sort(key=lambda read: (-read.mask.count, read.mask.bits))
        return Overlay(case.grid, reads, consensus or Mask())

    @property
    def box(self) -> Box:
        """The box around all that was drawn."""
        return Box.around([self.consensus.box, *(read.mask.box for read in self.reads)])

    def view(self, drawn: Box, plane: Plane) -> Box:
        """Return a square around `drawn`, as far as the grid allows, with one more slice at each end."""
        if not drawn.size:
            return self.grid.box
        spacing, shape, axes = np.array(self.grid.spacing), np.array(self.grid.shape), [plane.down, plane.right]
        side = max(MARGIN * (spacing * drawn.shape)[axes].max(), MIN_SIDE * spacing[axes].min())
        sides = np.minimum(np.ceil(side / spacing), shape)
        start = np.clip((np.add(drawn.start, drawn.stop) - sides) // 2, 0, shape - sides)
        stop = start + sides
        start[plane.axis], stop[plane.axis] = drawn.start[plane.axis] - 1, drawn.stop[plane.axis] + 1
        return Box(triple(start), triple(stop)) & self.grid.box

    @cached_property
    def marked(self) -> Mask:
        """The voxels that anybody marked."""
        return Mask.union(read.mask for read in self.reads)

    @cached_property
    def disputed(self) -> Mask:
        """The marked voxels that another who annotated the slice left out."""
        return Mask.union((self.marked - read.mask).on_slices(read.coverage(self.grid)) for read in self.reads)

    def window(self, image: Image, box: Box, crop: Array) -> Window:
        """Return the window for the structure, judged on the image's `crop` on a box of one slice that was drawn on."""
        near = self.marked.dense(box)[0]
        if near.any():
            # A lung nodule is told from a liver lesion by what lies just outside it.
            near = np.any([np.roll(near, shift, axis) for shift in (-NEAR, 0, NEAR) for axis in (0, 1)], axis=0)
        else:
            near = ~near
        return Window.choose(crop[0], near, lambda: image.middle_slice)

    def draw(self, plane: Plane, box: Box, images: Sequence[str] = ()) -> Slice:
        """Draw the contours on a box that is one slice thick across the plane."""
        limit = MAX_PATH_BYTES // (len(self.reads) + 2)
        masks = [plane.shown(mask.dense(box)) for mask in (self.consensus, *(read.mask for read in self.reads))]
        # Contours that share an edge run side by side within the voxel, with the largest mask outermost.
        levels = [0.5, *np.linspace(0.2, 0.8, len(self.reads) + 2)[1:-1]]
        consensus, *lines = (
            Line(path=contour(pixels, limit, level), covered=covered)
            for pixels, level, covered in zip(masks, levels, _times_covered(masks))
        )
        annotated = [read.coverage(self.grid)[box.slices[0]].any() for read in self.reads]
        return Slice(
            index=box.start[plane.axis],
            rectangle=plane.rectangle(box, self.grid),
            extent=[box.shape[plane.right] * UNITS, box.shape[plane.down] * UNITS],
            raters=[line if is_annotated else None for line, is_annotated in zip(lines, annotated)],
            consensus=consensus,
            disputed=contour(plane.shown(self.disputed.dense(box)), limit),
            images=list(images),
        )


def contour(pixels: Array, limit: int, level: float = 0.5) -> str:
    """Return a path of at most `limit` characters, to be filled by the even-odd rule.

    Pixel (0, 0) spans the coordinates 0 to `UNITS`. Every `level` between 0 and 1 encloses the same pixel centres, more
    tightly the higher it is. Detail that would exceed the limit is merged into blocks, so that nothing vanishes.
    """
    block = 1
    while (path := _trace(pixels, block, limit, level)) is None:
        rows, columns = (np.arange(0, side, 2) for side in pixels.shape)
        pixels = np.logical_or.reduceat(np.logical_or.reduceat(pixels, rows, axis=0), columns, axis=1)
        block *= 2
    return path


def _trace(pixels: Array, block: int, limit: int, level: float) -> str | None:
    """Return the path of pixels that are each `block` voxels wide, or None if it exceeds the limit."""
    # numba is imported only by those who draw.
    from curate.report.tracing import polygons

    stride = max(pixels.shape) // DETAIL + 1
    moves, ends = polygons(np.array(pixels, bool, order="C"), float(level), UNITS * block, stride, FEWEST_POINTS)
    if len(ends) * _SHORTEST_LOOP > limit and pixels.size > 1:
        return None
    numbers = list(map(str, moves.ravel().tolist()))
    path = "".join(
        f"M{numbers[first]} {numbers[first + 1]}l{' '.join(numbers[first + 2 : stop]).replace(' -', '-')}z"
        for first, stop in pairwise([0, *(2 * ends).tolist()])
    )
    return None if len(path) > limit and pixels.size > 1 else path


def _times_covered(masks: Sequence[Array]) -> list[int]:
    """Return for each mask how many coinciding contours are stacked on it, when the masks are drawn in order."""
    edges = [_edges(pixels) for pixels in masks]
    covered = [0] * len(masks)
    for lower in reversed(range(len(masks))):
        for upper in range(lower + 1, len(masks)):
            if (edges[lower] & edges[upper]).bit_count() > COINCIDENT * edges[lower].bit_count():
                covered[lower] = max(covered[lower], covered[upper] + 1)
    return covered


def _edges(pixels: Array) -> int:
    """Return a number with a bit for each place where a row or a column of pixels enters or leaves the mask."""
    # An empty column ends each row, so that no row runs on into the next.
    rows = np.zeros((pixels.shape[0], pixels.shape[1] + 1), bool)
    rows[:, :-1] = pixels
    bits = int.from_bytes(np.packbits(rows, bitorder="little").tobytes(), "little")
    down_columns, along_rows = bits ^ (bits << len(rows[0])), bits ^ (bits << 1)
    return (down_columns << rows.size) | along_rows
