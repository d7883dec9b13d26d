"""Telling anti-aliased edges and compression noise from labels, and from probability maps."""

from __future__ import annotations

from collections.abc import Sequence

import numpy as np

from curate.grid import Array
from curate.mask import Patch
from curate_adapters.labelmaps.reading import FEW_LABELS, MAX_LABELS, not_a_mask
from curate_adapters.pictures.values import colours_of

REACH = 3
"""A blended pixel lies within this many pixels of the two values that it blends."""

_NOISE = 32
"""How far, of 255, lossy compression moves a flat value."""


def sharpened(patches: Sequence[Patch]) -> list[Patch] | None:
    """The slices with each blended pixel set to the value that it is most like; None if all values are labels."""
    drawn = [patch.values[0] for patch in patches if patch.box.size]
    if not drawn:
        return None
    values = np.unique(np.concatenate([plane[:, 1:][plane[:, 1:] != plane[:, :-1]] for plane in drawn]))
    values = np.union1d(values, np.concatenate([plane[:, 0] for plane in drawn]))
    if len(values) < 3 or values[-1] <= FEW_LABELS:
        return None
    if len(values) > MAX_LABELS:
        raise not_a_mask("thousands of shades")
    counts, solid = _census(drawn, values)
    if (~solid).sum() < solid.sum() - 1:
        return None
    colours = colours_of(values) / (257 if 2**15 <= values[-1] < 2**16 else 1)
    noisy = (~solid).sum() >= 8
    if noisy:
        _demote_plateaus(solid, counts, colours)
    if solid.sum() > FEW_LABELS:
        return None
    if solid.sum() > 1:
        distances = np.abs(colours[:, None] - colours[solid]).max(axis=2)
        faint = ~solid & (distances.min(axis=1) <= _NOISE)
        # Among few values, a faint one is a label of its own unless it is only a speck.
        noise = faint if noisy or counts[~solid].sum() <= 4 else np.zeros_like(faint)
        if noisy or (~solid).sum() >= 3 or (noise | solid).all():
            snapped = [_snapped(patch, values, solid, noise, distances) for patch in patches]
            if sum(strays for _, strays in snapped) <= (0.1 * counts[~solid].sum() if noisy else 0):
                return [patch for patch, _ in snapped]
    if (~solid).sum() > FEW_LABELS:
        raise not_a_mask("many values that shade into each other")
    return None


def _census(planes: Sequence[Array], values: Array) -> tuple[Array, Array]:
    """Each value's pixel count, and whether it is solid: black, white, or drawn in areas and not lines or specks."""
    counts, blocks = np.zeros((2, len(values)), np.int64)
    for plane in planes:
        index, corner = np.searchsorted(values, plane), plane[:-1, :-1]
        flat = (corner == plane[1:, :-1]) & (corner == plane[:-1, 1:]) & (corner == plane[1:, 1:])
        counts += np.bincount(index.ravel(), minlength=len(values))
        blocks += np.bincount(index[:-1, :-1][flat], minlength=len(values))
    return counts, (blocks >= 0.2 * counts) | np.isin(values, (0, 255, 65535))


def _demote_plateaus(solid: Array, counts: Array, colours: Array) -> None:
    """Compression leaves flat blocks of almost the true value."""
    for index in np.flatnonzero(solid):
        rivals = solid & (counts > 4 * counts[index])
        solid[index] = not (np.abs(colours[rivals] - colours[index]).max(axis=1) <= _NOISE / 4).any()


def _snapped(patch: Patch, values: Array, solid: Array, noise: Array, distances: Array) -> tuple[Patch, int]:
    """A slice of solid values only, and how many of its pixels were neither noise nor on an edge."""
    if not patch.box.size:
        return patch, 0
    index = np.searchsorted(values, patch.values[0])
    nearest = distances.argmin(axis=1)[index]
    rows, columns = np.nonzero(~(solid | noise)[index])
    known = np.pad(np.where((solid | noise)[index], 1 << nearest, 0), REACH)
    around = np.zeros(len(rows), np.int64)
    for down, right in np.ndindex(2 * REACH + 1, 2 * REACH + 1):
        around |= known[rows + down, columns + right]
    # An edge between 0 and 255 passes through 128, so only the values around a pixel may claim it.
    edge = np.bitwise_count(around) > 1
    rows, columns, candidates = rows[edge], columns[edge], around[edge, None] >> np.arange(solid.sum()) & 1
    nearest[rows, columns] = np.where(candidates, distances[index[rows, columns]], np.inf).argmin(axis=1)
    outside = values[solid][distances[np.searchsorted(values, patch.outside)].argmin()]
    return Patch(patch.box, values[solid][nearest][None], outside), int((~edge).sum())
