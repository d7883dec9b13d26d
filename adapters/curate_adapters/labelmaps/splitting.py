"""Splitting stored values into one mask for each, a few slices at a time, so that no whole volume is ever held."""

from collections import defaultdict
from collections.abc import Collection, Container, Iterable, Iterator, Mapping
from typing import Any

import numpy as np

from curate.errors import InputError, UsageError
from curate.grid import Array, Box, triple
from curate.mask import Mask, Patch, bounding_box

FEW_LABELS = 32
"""Up to this many values are labels, unless they form a gradient."""

MAX_LABELS = 10_000
MAX_BOX_VOXELS = 2**33
"""The bounding boxes of all labels may hold this many voxels together, which makes 1 GiB of masks."""

_ROUNDING = 0.02
"""Labels that were scaled to fill 8 bits and scaled back are at most this far from whole numbers."""

_GRADIENT_SHARE = 0.6
"""In a gradient, more than this share of the runs of one value are single voxels or touch an almost equal value."""


def not_a_mask(evidence: str) -> InputError:
    """Return the error for a file whose values are not labels."""
    return InputError(
        f"it holds {evidence}, like a probability map or an image and unlike a mask. To make a mask of a "
        "probability map, pass --threshold with half of the value that stands for certainty: `--threshold 0.5` if "
        "it runs from 0 to 1, `--threshold 50` if to 100, `--threshold 128` if to 255. If it is a label map that was "
        "resized, resize it again with nearest neighbours."
    )


def cropped(values: Array, first: int, outside: float = 0) -> Patch:
    """Return slices, of which the first has the index `first`, cut down to where they differ from `outside`."""
    box = bounding_box(values != outside if outside or values.dtype.kind == "f" else values)
    return Patch(box.shifted((first, 0, 0)), values[box.slices], outside)


def whole_numbers(values: Array) -> Array:
    """Return labels as integers, whatever type stored them. Not-a-number is background."""
    if values.dtype.kind != "f":
        return values
    with np.errstate(invalid="ignore"):
        small = values.astype(np.uint8)
    if (small == values).all():
        return small
    values = np.where(np.isnan(values), 0, values)
    rounded = np.rint(values)
    if np.abs(rounded).max() >= 2**31:
        raise not_a_mask("infinite or huge values")
    if np.abs(values - rounded).max() > _ROUNDING:
        raise not_a_mask("fractions")
    return rounded.astype(np.int32)


def threshold_in(options: Mapping[str, Any]) -> float | None:
    """Return the threshold among the reading options, if there is one."""
    threshold = options.get("threshold")
    if threshold is not None and not threshold > 0:
        raise UsageError(f"--threshold must be above 0, not {threshold}.")
    return None if threshold is None else float(threshold)


def volume_masks(
    patches: Iterable[Patch], box: Box, options: Mapping[str, Any], known: Collection[int]
) -> dict[int, Mask]:
    """Return the mask of each value in a volume. `known` are the values that a sidecar or a header lists.

    A threshold up to 1 leaves a label map alone, and a higher one a mask of 0 and 1, so that a cohort may hold both
    masks and probability maps.
    """
    threshold = threshold_in(options)
    if threshold is None:
        whole = (Patch(patch.box, whole_numbers(patch.values)) for patch in patches if patch.box.size)
        return split(whole, box, known)

    above = []
    is_fractional, peak = False, 0.0

    def whole_patches() -> Iterator[Patch]:
        """Threshold every patch, and pass on those that may turn out to belong to a label map."""
        nonlocal is_fractional, peak
        for patch in patches:
            if not patch.box.size:
                continue
            above.append(Mask.of(patch.values >= threshold, patch.box.start))
            is_fractional = is_fractional or has_fractions(patch.values)
            peak = max(peak, float(np.fmax.reduce(patch.values, axis=None, initial=0)))
            if not is_fractional and (threshold <= 1 or peak <= 1):
                yield Patch(patch.box, whole_numbers(patch.values))

    labels = split(whole_patches(), box, known)
    check_threshold(threshold, peak, is_fractional)
    if not is_fractional and (threshold <= 1 or (peak <= 1 and not known)):
        return labels
    mask = Mask.union(above)
    return {1: mask} if mask else {}


def check_threshold(threshold: float, peak: float, is_fractional: bool) -> None:
    """Refuse a stored value as the threshold of a map that runs from 0 to 1, which it would empty."""
    if is_fractional and peak <= 1 < threshold:
        raise UsageError(
            f"its values run from 0 to 1, so a threshold of {threshold:g} would empty it. Pass `--threshold 0.5`."
        )


def split(patches: Iterable[Patch], whole: Box, known: Container[int]) -> dict[int, Mask]:
    """Return the mask of each value but 0, from patches on successive slices of the box `whole`.

    Values that form a gradient are refused, unless all of them are `known` to be labels.
    """
    parts: defaultdict[int, list[Mask]] = defaultdict(list)
    run_count = single_voxels = small_steps = box_voxels = 0
    for patch in patches:
        values = patch.values
        if not values.size:
            continue
        highest = values.max()
        if highest and np.count_nonzero(values == highest) == np.count_nonzero(values):
            parts[int(highest)].append(Mask.of(values == highest, patch.box.start))
            continue
        labels, starts, lengths = _runs(values)
        present = np.unique(labels)
        seen = parts.keys() | set(present.tolist())
        run_count += len(labels)
        single_voxels += int(np.count_nonzero(lengths == 1))
        small_steps += _small_steps(labels, starts, lengths)
        is_smooth = len(seen) > FEW_LABELS // 2 and small_steps > _GRADIENT_SHARE * run_count
        is_noisy = len(seen) > FEW_LABELS and single_voxels > _GRADIENT_SHARE * run_count
        if (is_smooth or is_noisy) and not all(label in known for label in seen):
            raise not_a_mask("many values that shade into each other")
        _check_size(len(seen), box_voxels)
        for label, box in _boxes(present, labels, starts, lengths, values.shape):
            box_voxels += box.size
            _check_size(len(seen), box_voxels)
            parts[label].append(Mask.of(values[box.slices] == label, box.shifted(patch.box.start).start))
    _check_size(len(parts), sum(Box.around(part.box for part in own).size for own in parts.values()))
    masks = {label: Mask.union(parts.pop(label)) for label in sorted(parts)}
    # A mask without zeros was saved with its scan's offset, or as -1 and 1. Its lowest value is the background.
    if min(masks, default=0) < 0 and sum(mask.count for mask in masks.values()) == whole.size:
        del masks[min(masks)]
    return masks


def has_fractions(values: Array) -> bool:
    """Return whether any value is further from a whole number than float32's rounding explains."""
    return values.dtype.kind == "f" and not np.allclose(values, np.rint(values), rtol=0, atol=1e-5, equal_nan=True)


def _runs(values: Array) -> tuple[Array, Array, Array]:
    """Return the value, flat index and length of each run of a non-zero value along a row."""
    changes = np.ones(values.shape, bool)
    np.not_equal(values[..., 1:], values[..., :-1], out=changes[..., 1:])
    starts = np.flatnonzero(changes)
    labels, lengths = values.ravel()[starts].astype(np.int64), np.diff(starts, append=values.size)
    drawn = labels != 0
    return labels[drawn], starts[drawn], lengths[drawn]


def _small_steps(labels: Array, starts: Array, lengths: Array) -> int:
    """Return how many runs touch a run of nearly the same value, as in a gradient."""
    touching = (starts + lengths)[:-1] == starts[1:]
    return int(np.count_nonzero(touching & np.isin(np.abs(np.diff(labels)), (1, 2))))


def _boxes(
    present: Array, labels: Array, starts: Array, lengths: Array, shape: tuple[int, ...]
) -> Iterator[tuple[int, Box]]:
    """Yield each of the `present` labels with the bounding box of its runs."""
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
