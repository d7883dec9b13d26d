"""From stored values to one mask a value, a few slices at a time, so that no whole volume is ever held."""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Iterable, Iterator, Mapping
from pathlib import Path
from typing import Any

import numpy as np

from curate.errors import InputError
from curate.formats import Source
from curate.grid import Array, Box, triple
from curate.mask import Mask, Patch, bounding_box

FEW_LABELS = 32
"""Up to this many values are labels, however they are arranged."""

MAX_LABELS = 10_000
MAX_BOX_VOXELS = 2**33
"""In the bounding boxes of all labels together: 1 GiB of masks."""

_SLAB_VOXELS = 2**20
_ROUNDING = 0.02
"""Labels scaled to fill 8 bits and back are this far from whole."""


def not_a_mask(evidence: str) -> InputError:
    return InputError(
        f"it holds {evidence}, like a probability map or an image and unlike a mask. To make a mask of a "
        "probability map, pass --threshold 0.5, or a stored value such as --threshold 128 if it holds whole numbers."
    )


def only_file(source: Source) -> Path:
    if len(source.files) > 1:
        raise InputError(
            f"it is {len(source.files)} {source.format} files, and only pictures can be stacked as slices."
        )
    return source.files[0]


def check_one_volume(count: int) -> None:
    if count > 1:
        raise InputError(
            f"it holds {count} volumes or channels, and a mask has one. Save each as a file of its own, "
            "or all as one label map."
        )


def slabs(box: Box) -> Iterator[Box]:
    """The box in runs of whole slices that fit the processor's cache."""
    depth = max(1, _SLAB_VOXELS // max(1, box.shape[1] * box.shape[2]))
    for first in range(box.start[0], box.stop[0], depth):
        yield Box((first, *box.start[1:]), (min(first + depth, box.stop[0]), *box.stop[1:]))


def cropped(values: Array, first: int, outside: float = 0) -> Patch:
    """Slices from `first` on, cut down to where they differ from `outside`."""
    differs = values != outside
    box = bounding_box(differs) if differs.any() else Box()
    return Patch(box.shifted((first, 0, 0)), values[box.slices], outside)


def whole_numbers(values: Array) -> Array:
    """Labels as integers, whatever type stored them. Not-a-number is background."""
    if values.dtype.kind != "f":
        return values
    values = np.where(np.isnan(values), 0, values)
    rounded = np.rint(values)
    if np.abs(rounded).max() >= 2**31:
        raise not_a_mask("infinite or huge values")
    if np.abs(values - rounded).max() > _ROUNDING:
        raise not_a_mask("fractions")
    return rounded.astype(np.int32)


def volume_masks(patches: Iterable[Patch], options: Mapping[str, Any], trusted: bool) -> dict[int, Mask]:
    """The masks of a volume. A threshold up to 1 applies to real numbers only, and leaves integer label maps alone."""
    threshold = options.get("threshold")

    def labels(values: Array) -> Array:
        if threshold is not None and (threshold > 1 or values.dtype.kind == "f"):
            return np.asarray(values >= threshold).view(np.uint8)
        return whole_numbers(values)

    return split((Patch(patch.box, labels(patch.values)) for patch in patches if patch.box.size), trusted)


def split(patches: Iterable[Patch], trusted: bool = False) -> dict[int, Mask]:
    """The mask of each value but 0, from patches on successive slices. Gradients are refused unless `trusted`."""
    pieces: defaultdict[int, list[Mask]] = defaultdict(list)
    runs = graded = voxels = 0
    for patch in patches:
        values = patch.values
        if not values.size:
            continue
        top = values.max()
        if top and np.count_nonzero(values == top) == np.count_nonzero(values):
            pieces[int(top)].append(Mask.of(values == top, patch.box.start))
            continue
        labels, starts, lengths = _runs(values)
        present = np.unique(labels)
        runs += len(labels)
        graded += np.count_nonzero(lengths == 1) + np.count_nonzero(_climbs(labels, starts, lengths))
        count = len(pieces.keys() | set(present.tolist()))
        if count > FEW_LABELS and graded > 0.6 * runs and not trusted:
            raise not_a_mask("many values that shade into each other")
        _check_size(count, voxels)
        for label, box in _boxes(present, labels, starts, lengths, values.shape):
            voxels += box.size
            _check_size(count, voxels)
            pieces[label].append(Mask.of(values[box.slices] == label, box.shifted(patch.box.start).start))
    _check_size(len(pieces), sum(Box.around(piece.box for piece in own).size for own in pieces.values()))
    return {label: joined(pieces.pop(label)) for label in sorted(pieces)}


def joined(pieces: list[Mask]) -> Mask:
    """The union of masks on different slices, built in packed form."""
    box = Box.around(piece.box for piece in pieces)
    packed = np.zeros((*box.shape[:2], (box.shape[2] + 7) // 8), np.uint8)
    for piece in filter(None, pieces):
        wide = Box((*piece.box.start[:2], box.start[2]), (*piece.box.stop[:2], box.stop[2]))
        packed[wide.within(box)[:2]] = np.packbits(piece.dense(wide), axis=2)
    return Mask(box, packed.tobytes())


def _runs(values: Array) -> tuple[Array, Array, Array]:
    """The value, flat index and length of each run of a non-zero value along a row."""
    changes = np.ones(values.shape, bool)
    np.not_equal(values[..., 1:], values[..., :-1], out=changes[..., 1:])
    starts = np.flatnonzero(changes)
    labels, lengths = values.ravel()[starts].astype(np.int64), np.diff(starts, append=values.size)
    drawn = labels != 0
    return labels[drawn], starts[drawn], lengths[drawn]


def _climbs(labels: Array, starts: Array, lengths: Array) -> Array:
    """Which longer runs touch a run of the next or the previous value, as in a slow gradient."""
    touching = (starts + lengths)[:-1] == starts[1:]
    return np.asarray(touching & (np.abs(np.diff(labels)) == 1) & (lengths[:-1] > 1))


def _boxes(
    present: Array, labels: Array, starts: Array, lengths: Array, shape: tuple[int, ...]
) -> Iterator[tuple[int, Box]]:
    if not present.size:
        return
    order = np.argsort(labels, kind="stable")
    groups = np.searchsorted(labels[order], present)
    first = np.column_stack(np.unravel_index(starts[order], shape))
    beyond = first + 1
    beyond[:, 2] += lengths[order] - 1
    corners = zip(np.minimum.reduceat(first, groups).tolist(), np.maximum.reduceat(beyond, groups).tolist())
    for label, (start, stop) in zip(present.tolist(), corners):
        yield label, Box(triple(start), triple(stop))


def _check_size(labels: int, box_voxels: int) -> None:
    if labels > MAX_LABELS or box_voxels > MAX_BOX_VOXELS:
        raise InputError(
            f"it holds too many labels; the limits are {MAX_LABELS:,} labels, and {MAX_BOX_VOXELS:,} voxels in their "
            "bounding boxes together. Check that it is a mask, or keep only the labels that you need."
        )
