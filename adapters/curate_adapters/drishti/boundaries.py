"""Boundary files, which list the 0-based `row column` of each pixel on a region's edge, sorted by row."""

import math
import warnings

import numpy as np

from curate.errors import GeometryError, InputError
from curate.grid import Array, Grid
from curate.mask import Mask
from curate_adapters.pictures.outlines import fill, interior, is_open

MAX_BYTES = 2**26
"""The largest of DRISHTI's files that repeat themselves take about a sixth of this."""

_NOT_POINTS = "it is not a list of `row column` pairs. Copy or export it again."


def parse(content: bytes) -> Array:
    """Return the (n, 2) points of a boundary file."""
    if len(content) > MAX_BYTES:
        raise InputError(f"it is larger than the limit of {MAX_BYTES // 2**20} MiB for a boundary. Check what it is.")
    text = content.decode("utf-8-sig", errors="replace").replace(",", " ").strip()
    if not text:
        return np.zeros((0, 2), np.int64)
    try:
        with warnings.catch_warnings(action="error"):
            numbers = np.fromstring(text, sep=" ")
    except (ValueError, DeprecationWarning) as error:
        raise InputError(_NOT_POINTS) from error
    if len(numbers) % 2 or not (np.abs(numbers) < 2**31).all():
        raise InputError(_NOT_POINTS)
    # Some copies hold n rows and then n columns, all n times over.
    count = math.isqrt(len(numbers) // 2)
    if count > 1 and len(numbers) == 2 * count**2 and (numbers.reshape(count, -1) == numbers[: 2 * count]).all():
        numbers = numbers[: 2 * count].reshape(2, count).T.ravel()
    return np.asarray(np.rint(numbers), np.int64).reshape(-1, 2)


def region(points: Array, grid: Grid) -> Mask:
    """Return the mask of the points and all that they enclose."""
    if not len(points):
        return Mask()
    if points.min() < 0 or (points >= grid.shape[1:]).any():
        raise GeometryError(
            f"it has points outside the image's {grid.shape[1]} rows and {grid.shape[2]} columns. "
            "Check that it belongs to this image."
        )
    start = points.min(axis=0)
    ink = np.zeros(points.max(axis=0) - start + 1, bool)
    ink[tuple((points - start).T)] = True
    inside = fill(ink)
    if is_open(inside) or not interior(inside).any():
        raise InputError("its points do not close around a region. If it is cut off, copy or export it again.")
    return Mask.of(inside[None], (0, *start))


def edge(mask: Mask) -> Array:
    """Return the points on a mask's edge. This is the inverse of `region` for a mask without holes."""
    if not mask:
        return np.zeros((0, 2), np.int64)
    inside = mask.dense()[0]
    return np.asarray(np.argwhere(inside & ~interior(inside)) + mask.box.start[1:])
