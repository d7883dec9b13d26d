"""Telling anti-aliased edges and compression noise from labels, and from probability maps."""

from collections.abc import Sequence

import numpy as np

from curate.grid import Array
from curate.mask import Patch
from curate_adapters.labelmaps.splitting import FEW_LABELS, MAX_LABELS, not_a_mask
from curate_adapters.pictures.values import colours_of

REACH = 3
"""A blended pixel lies within this many pixels of the two values that it blends."""

SOLID = 0.5
"""A label has at least this share of its pixels in blocks of 2×2; a blend does not."""

_NOISE = 1 / 8
"""Lossy compression moves a flat value by up to this share of the contrast."""

_PLATEAU = 8
"""Compression leaves flat blocks up to this many grey levels from the true value."""

_PLATEAU_RARITY = 4
"""The true value is more than this many times as common as such a block's."""

_MANY_BLENDS = 8
"""This many values without an area of their own are taken for anti-aliasing or noise, not for thin labels."""

_FEW_BLENDS = 3
"""From this many such values on, they are taken for blends if every one of their pixels lies on an edge."""

_SPECK = 4
"""Up to this many faint pixels in all are noise even among few values."""

_STRAY_SHARE = 0.1
"""Among many blends, this share of their pixels may be neither faint nor on an edge."""


def sharpened(patches: Sequence[Patch], values: Array, size: int) -> list[Patch] | None:
    """Return the slices with each blended pixel set to the value that it is most like, or None if all are labels.

    `values` are the distinct values in order, and `size` is the number of pixels on all slices.
    """
    if len(values) < 3 or values[-1] <= FEW_LABELS:
        return None
    if len(values) > MAX_LABELS:
        raise not_a_mask("thousands of shades")
    counts, solid = _count_values([patch.values[0] for patch in patches if patch.box.size], values)
    # Blends are at least as many as the gaps between the solid values.
    if (~solid).sum() < solid.sum() - 1:
        return None
    is_16_bit = 2**15 <= values[-1] < 2**16
    colours = colours_of(values) / (257 if is_16_bit else 1)
    many_blends = (~solid).sum() >= _MANY_BLENDS
    if many_blends:
        _demote_plateaus(solid, counts, colours)
    if solid.sum() > FEW_LABELS:
        return None

    blended_pixels = counts[~solid].sum()
    if solid.sum() > 1 and blended_pixels < size / 2:
        distances = np.abs(colours[:, None] - colours[solid]).max(axis=2)
        contrast = np.sort(distances[solid], axis=1)[:, 1].min()
        faint = ~solid & (distances.min(axis=1) <= _NOISE * contrast)
        # Among few values, a faint one is a label of its own unless it is only a speck.
        noise = faint if many_blends or blended_pixels <= _SPECK else np.zeros_like(faint)
        if many_blends or (~solid).sum() >= _FEW_BLENDS or (noise | solid).all():
            snapped = [_snapped(patch, values, solid, noise, distances) for patch in patches]
            allowed_strays = _STRAY_SHARE * blended_pixels if many_blends else 0
            if sum(strays for _, strays in snapped) <= allowed_strays:
                return [patch for patch, _ in snapped]
    if (~solid).sum() > FEW_LABELS:
        raise not_a_mask("many values that shade into each other")
    return None


def in_blocks(values: Array) -> Array:
    """Return which pixels are part of a 2×2 block of one value, on each slice."""
    parts = [(..., rows, columns) for rows in (slice(-1), slice(1, None)) for columns in (slice(-1), slice(1, None))]
    flat = np.logical_and.reduce([values[parts[0]] == values[part] for part in parts[1:]])
    found = np.zeros(values.shape, bool)
    for part in parts:
        found[part] |= flat
    return found


def _count_values(planes: Sequence[Array], values: Array) -> tuple[Array, Array]:
    """Return each value's number of pixels, and whether it is solid.

    A value is solid if it is black or white, or is drawn in areas and not only in lines or specks.
    """
    counts, blocks = np.zeros((2, len(values)), np.int64)
    for plane in planes:
        index = np.searchsorted(values, plane)
        counts += np.bincount(index.ravel(), minlength=len(values))
        blocks += np.bincount(index[in_blocks(plane)], minlength=len(values))
    return counts, (blocks >= SOLID * counts) | np.isin(values, (0, 255, 65535))


def _demote_plateaus(solid: Array, counts: Array, colours: Array) -> None:
    """Mark as not solid the rare values that are almost equal to a common one, as compression leaves them."""
    for index in np.flatnonzero(solid):
        rivals = solid & (counts > _PLATEAU_RARITY * counts[index])
        solid[index] = not (np.abs(colours[rivals] - colours[index]).max(axis=1) <= _PLATEAU).any()


def _snapped(patch: Patch, values: Array, solid: Array, noise: Array, distances: Array) -> tuple[Patch, int]:
    """Return a slice of solid values only, and how many of its pixels were neither noise nor on an edge."""
    if not patch.box.size:
        return patch, 0
    index = np.searchsorted(values, patch.values[0])
    nearest = distances.argmin(axis=1)[index]
    sure = (solid | noise)[index]
    # An edge between 0 and 255 passes through 128, so a pixel needs an area of its like to be sure of its value.
    settled = sure & in_blocks(np.where(sure, nearest, -1)) if solid.sum() > 2 else sure
    rows, columns = np.nonzero(~settled)
    # Each solid value is one bit, so that `around` collects the set of those within reach of a pixel.
    known = np.pad(np.where(settled, 1 << nearest, 0), REACH)
    around = np.zeros(len(rows), np.int64)
    for down, right in np.ndindex(2 * REACH + 1, 2 * REACH + 1):
        around |= known[rows + down, columns + right]
    edge = np.bitwise_count(around) > 1
    strays = int(np.count_nonzero(~edge & ~sure[rows, columns]))
    rows, columns, candidates = rows[edge], columns[edge], around[edge, None] >> np.arange(solid.sum()) & 1
    nearest[rows, columns] = np.where(candidates, distances[index[rows, columns]], np.inf).argmin(axis=1)
    outside = values[solid][distances[np.searchsorted(values, patch.outside)].argmin()]
    return Patch(patch.box, values[solid][nearest][None], outside), strays
