"""Telling outlines from filled regions, and filling them."""

import itertools
from collections.abc import Iterator

import numpy as np

from curate.errors import InputError
from curate.grid import Array, Box
from curate.mask import Mask

_SPECK = 16
"""Strokes of fewer pixels are too small to judge."""

_THIN = 0.35
"""A stroke with more than this share of its pixels on its edge is under 6 pixels wide, as a pen's line is."""

_THICK = 0.15
"""A stroke with less than this share on its edge is over 13 pixels wide, and is a region even if it is a ring."""

_BARE_LINE = 0.95
"""A shape with more than this share on its edge has next to no inside."""

_DENSE = 0.2
"""Thick ink that covers more than this share of its box is a region, which spares the closer look."""

_ENCLOSED_BY_THIN, _ENCLOSED_BY_THICK = 0.75, 4
"""An outline surrounds at least this many times its own area. A thick ring must surround more, or it is a wall."""

_MAX_STROKES = 24
"""Only this many of the largest strokes are judged."""

_GAP = 0.2
"""A pen may leave a gap of this share of a curve's extent."""

_ALONG_THE_INSIDE = 0.9
"""This share of an outline runs along what it encloses. Vessels enclose gaps too, but most of them lead elsewhere."""

_MAX_ENDS = 3
"""A pen leaves two free ends, and a sharp corner can pass for a third. A stroke with more of them branches."""


def looks_like_outline(mask: Mask) -> bool:
    """Return whether most ink on the middle slice is in closed curves, as opposed to lines that branch and end."""
    drawn = mask.drawn_slices()
    if not drawn.size:
        return False
    ink = _plane(mask, int(drawn[len(drawn) // 2]))
    if _thinness(ink) < _THIN and ink.mean() > _DENSE:
        return False
    strokes = list(itertools.islice(_strokes(ink), _MAX_STROKES))
    curves = [stroke for stroke in strokes if _is_outline(stroke)]
    return 2 * sum(map(np.count_nonzero, curves)) > sum(map(np.count_nonzero, strokes))


def filled(mask: Mask) -> Mask:
    """Return the outlines and all inside them, slice by slice."""
    pieces = []
    for index in mask.drawn_slices().tolist():
        ink = _plane(mask, index)
        region = fill(ink)
        if is_open(region):
            where = f" on slice {index + 1}" if mask.box.stop[0] > 1 else ""
            raise InputError(
                f"it has an open outline{where}, which cannot be filled. Close it, or pass `--outlines keep` if the "
                "lines themselves are the mask."
            )
        pieces.append(Mask.of(region[None], (index, *mask.box.start[1:])))
    return Mask.union(pieces)


def fill(ink: Array) -> Array:
    """Return all pixels that cannot be reached from outside without crossing ink, which may touch only at corners."""
    from scipy import ndimage

    regions, _ = ndimage.label(np.pad(~ink, 1, constant_values=True))
    return np.asarray(regions[1:-1, 1:-1] != regions[0, 0])


def is_open(region: Array) -> bool:
    """Return whether filling has left a stroke that encloses nothing."""
    return any(_goes_around(stroke) or _thinness(stroke) > _BARE_LINE for stroke in _strokes(region))


def interior(ink: Array) -> Array:
    """Return the pixels whose four neighbours are all ink."""
    padded = np.pad(ink, 1)
    return np.asarray(ink & padded[:-2, 1:-1] & padded[2:, 1:-1] & padded[1:-1, :-2] & padded[1:-1, 2:])


def _plane(mask: Mask, index: int) -> Array:
    return np.asarray(mask.dense(Box((index, *mask.box.start[1:]), (index + 1, *mask.box.stop[1:])))[0])


def _thinness(ink: Array) -> float:
    """Return the share of the ink that lies on its edge, which is about 2 / width."""
    return 1 - np.count_nonzero(interior(ink)) / np.count_nonzero(ink)


def _goes_around(ink: Array) -> bool:
    """Return whether enough blank pixels have ink above, below and on both sides for the ink to be an outline."""
    area, thinness = np.count_nonzero(ink), _thinness(ink)
    if thinness < _THICK:
        return False
    surrounded = ~ink
    for axis in (0, 1):
        surrounded &= np.logical_or.accumulate(ink, axis)
        surrounded &= np.flip(np.logical_or.accumulate(np.flip(ink, axis), axis), axis)
    return bool(np.count_nonzero(surrounded) >= area * (_ENCLOSED_BY_THIN if thinness > _THIN else _ENCLOSED_BY_THICK))


def _is_outline(stroke: Array) -> bool:
    return _goes_around(stroke) and _is_closed_curve(stroke) and _count_ends(stroke) <= _MAX_ENDS


def _count_ends(stroke: Array) -> int:
    """Return the number of places around which a small square meets the stroke only once, and not on both sides."""
    from scipy import ndimage

    reach = round(4 / _thinness(stroke)) + 2
    side = range(-reach, reach)
    square = [(-reach, step) for step in side] + [(step, reach) for step in side]
    square += [(-down, -right) for down, right in square]
    rows, columns = np.nonzero(stroke)
    padded = np.pad(stroke, reach)
    around = np.array([padded[rows + reach + down, columns + reach + right] for down, right in square])
    meetings = np.count_nonzero(around & ~np.roll(around, 1, axis=0), axis=0)
    near_end = np.zeros_like(stroke)
    near_end[rows, columns] = meetings == 1
    # The pixels near one end may be a little apart.
    return int(ndimage.label(ndimage.maximum_filter(near_end, reach))[1])


def _is_closed_curve(stroke: Array) -> bool:
    """Return whether nearly all of a stroke runs along what it encloses, if need be once a small gap is bridged."""
    from scipy import ndimage

    width = 2 / _thinness(stroke)

    def runs_along(inside: Array, ink: Array, reach: float) -> bool:
        return bool(
            inside.any() and np.mean(ndimage.distance_transform_edt(~inside)[ink] <= reach) >= _ALONG_THE_INSIDE
        )

    if runs_along(fill(stroke) & ~stroke, stroke, width + 1):
        return True
    radius = _GAP / 2 * min(stroke.shape)
    ink = np.pad(stroke, int(radius) + 1)
    bridged = ndimage.distance_transform_edt(~ink) <= radius
    holes, count = ndimage.label(fill(bridged) & ~bridged)
    return count == 1 and runs_along(holes > 0, ink, 1.5 * radius + width + 1)


def _strokes(ink: Array) -> Iterator[Array]:
    """Yield each connected part of the ink that is large enough to judge, the largest first."""
    from scipy import ndimage

    labels, _ = ndimage.label(ink, np.ones((3, 3)))
    windows, sizes = ndimage.find_objects(labels), np.bincount(labels[ink])[1:]
    for index in np.argsort(-sizes, kind="stable")[: np.count_nonzero(sizes >= _SPECK)]:
        yield labels[windows[index]] == index + 1
