"""What a case looks like: a crop of its image with everybody's contours, as JSON values of bounded size."""

import json
from collections.abc import Sequence
from typing import Any

import numpy as np

from curate.grid import Array, Box, Grid, triple
from curate.mask import Mask
from curate.model import Annotation, Case, Image
from curate.report.backdrop import Window
from curate.report.contours import UNITS, contour
from curate.votes.rules import first_reads

MAX_BYTES = 540_000
MAX_PATH_BYTES = 200_000
"""For all the contours of one slice."""
MARKUP_BYTES = 250
"""What the page wraps around each contour."""
MAX_SLICES = 40
MIN_SIDE = 32
"""Voxels of context around even the smallest lesion."""


def picture(case: Case, structure: str, consensus: Mask | None, room: int = 1) -> dict[str, Any]:
    """The raters' first reads of one structure, on as many slices as fit, with `opening` the most disputed.

    `room` multiplies the limits on bytes and slices, for a page that holds fewer pictures than the report.
    """
    # Ordered by content, since the order of names would betray pseudonyms.
    reads = sorted(first_reads(case.of(structure)), key=lambda read: (-read.mask.count, read.mask.bits))
    drawn = Box.around([read.mask.box for read in reads] + [consensus.box if consensus else Box()])
    view = _view(drawn, case.grid)
    order = _slice_order(reads, view, case.grid, room * MAX_SLICES)
    image = case.image.remembering(_layers(view, min(order), max(order) + 1)) if case.image else None
    window = _window(image, reads, _layers(view, order[0], order[0] + 1)) if image else None

    slices: list[dict[str, Any]] = []
    size = markup = MARKUP_BYTES * (len(reads) + 3) + len(case.name) + len(structure)
    for index in order:
        box = _layers(view, index, index + 1)
        layer = _slice(reads, consensus, box, case.grid)
        share = room * MAX_BYTES // (len(order) + 2 if slices else 4)
        layer["image"] = window.data_url(image.read(box)[0], share) if image and window else None
        size += len(json.dumps(layer)) + markup
        if slices and size > room * MAX_BYTES:
            break
        slices.append(layer)

    return {
        "case": case.name,
        "structure": structure,
        "raters": [{"name": read.rater, "pooled": read.pooled, "empty": not read.mask} for read in reads],
        "has_consensus": consensus is not None,
        "extent": [view.shape[2] * UNITS, view.shape[1] * UNITS],
        "size": [view.shape[2] * case.grid.spacing[2], view.shape[1] * case.grid.spacing[1]],
        "unit": case.grid.unit,
        "sides": _sides(case.grid),
        "window": window.name if window else None,
        "depth": case.grid.shape[0],
        "opening": order[0],
        "slices": sorted(slices, key=lambda layer: layer["index"]),
    }


def _layers(box: Box, start: int, stop: int) -> Box:
    return Box((start, *box.start[1:]), (stop, *box.stop[1:]))


def _view(drawn: Box, grid: Grid) -> Box:
    """A square in the world around all that was drawn, as far as the image allows, and one more slice each way."""
    if not drawn.size:
        return grid.box
    spacing, shape = np.array(grid.spacing[1:]), np.array(grid.shape[1:])
    side = max(np.multiply(drawn.shape[1:], spacing).max() * 1.35, MIN_SIDE * spacing.min())
    sides = np.minimum(np.ceil(side / spacing), shape)
    start = np.clip((np.add(drawn.start[1:], drawn.stop[1:]) - sides) // 2, 0, shape - sides)
    return Box(triple((drawn.start[0] - 1, *start)), triple((drawn.stop[0] + 1, *(start + sides)))) & grid.box


def _planes(reads: Sequence[Annotation], layer: Box, grid: Grid) -> list[Array | None]:
    return [read.mask.dense(layer)[0] if read.coverage(grid)[layer.start[0]] else None for read in reads]


def _votes(planes: Sequence[Array | None], layer: Box) -> tuple[Array, Array]:
    """Where anybody drew, and where some of those who annotated the slice drew and others did not."""
    anyone, everyone = np.zeros(layer.shape[1:], bool), np.ones(layer.shape[1:], bool)
    for plane in planes:
        if plane is not None:
            anyone |= plane
            everyone &= plane
    return anyone, anyone & ~everyone


def _slice_order(reads: Sequence[Annotation], view: Box, grid: Grid, most: int) -> list[int]:
    """The worst slice, then those that most need to be seen too: so a list that is cut short still covers the range."""
    indices = np.arange(view.start[0], view.stop[0])
    layers = (_layers(view, index, index + 1) for index in indices.tolist())
    counts = [[np.count_nonzero(area) for area in _votes(_planes(reads, layer, grid), layer)] for layer in layers]
    drawn, disputed = np.array(counts).T
    order = [int(np.lexsort((-np.abs(indices - indices.mean()), drawn, disputed))[-1])]
    need = 0.25 + disputed / max(disputed.max(), 1)
    while len(order) < min(len(indices), most):
        distance = np.abs(np.subtract.outer(np.arange(len(indices)), order)).min(axis=1)
        order.append(int((distance * need).argmax()))
    return [int(indices[position]) for position in order]


def _slice(reads: Sequence[Annotation], consensus: Mask | None, layer: Box, grid: Grid) -> dict[str, Any]:
    planes = _planes(reads, layer, grid)
    limit = MAX_PATH_BYTES // (len(reads) + 2)
    # Contours that share an edge run side by side within the voxel, the largest mask outermost, and hide no other.
    levels = np.linspace(0.2, 0.8, len(reads) + 2)[1:-1]
    return {
        "index": layer.start[0],
        "contours": [None if plane is None else contour(plane, limit, level) for plane, level in zip(planes, levels)],
        "consensus": contour(consensus.dense(layer)[0], limit) if consensus else "",
        "disputed": contour(_votes(planes, layer)[1], limit),
    }


def _window(image: Image, reads: Sequence[Annotation], layer: Box) -> Window:
    drawn = _votes(_planes(reads, layer, image.grid), layer)[0]
    # A lung nodule is told from a liver lesion by what lies just outside it.
    near = np.any([np.roll(drawn, shift, axis) for shift in (-3, 0, 3) for axis in (0, 1)], axis=0) | ~drawn.any()
    whole = _layers(image.grid.box, layer.start[0], layer.stop[0])
    return Window.choose(image.read(layer)[0], near, lambda: image.read(whole))


def _sides(grid: Grid) -> list[str]:
    """The patient's sides at the left and top edges of a volume; a lone slice's header is too often a placeholder."""
    if grid.unit == "px" or grid.shape[0] == 1:
        return []
    axes = [(int(np.abs(step).argmax()), step) for step in grid.steps[:0:-1]]
    return [("LR", "PA", "SI")[axis][int(step[axis] > 0)] for axis, step in axes]
