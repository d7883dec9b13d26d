"""The measures as functions of plain arrays. `curate.metrics` offers them under these names."""

import inspect
import math
from collections.abc import Callable, Sequence
from itertools import combinations

import numpy as np
from numpy.typing import ArrayLike

from curate.errors import UsageError
from curate.grid import Array, Grid
from curate.mask import Mask
from curate.metrics import overlap, registry, statistics
from curate.metrics.detection import MIN_IOU
from curate.metrics.distances import TOLERANCE
from curate.metrics.pair import MaskPair

__all__ = [
    "added_path_length",
    "bland_altman",
    "boundary_bias",
    "centroid_shift",
    "conformity_index",
    "dice",
    "extra_objects",
    "hausdorff",
    "hausdorff_95",
    "jaccard",
    "mean_surface_distance",
    "missed_objects",
    "object_f1",
    "object_precision",
    "object_sensitivity",
    "precision",
    "radial_error",
    "sensitivity",
    "surface_dice",
    "volume",
    "volume_bias",
    "volume_cv",
]

_PARAMETERS = {
    "mask": ("array_like", "An array with the axes (row, column) or (slice, row, column)."),
    "reference": ("array_like", "An array of the same shape."),
    "masks": ("sequence of array_like", "An array for each rater, all of one 2D or 3D shape."),
    "spacing": (
        "sequence of float, optional",
        "The size of a voxel along each axis, in the arrays' order. Results are in its unit, or else in voxels.",
    ),
    "tolerance": (
        f"float, default {TOLERANCE}",
        "How far apart the outlines may lie and still agree, in the unit of `spacing`.",
    ),
    "min_iou": (
        f"float, default {MIN_IOU}",
        "The least Jaccard index of two objects that match. Each matches at most one, the best overlap first. "
        "Voxels that touch, even at a corner, are one object.",
    ),
    "label": (
        "int, optional",
        "The value to measure in label maps. Without it, each array must hold 0 and at most one other value.",
    ),
}


def _documented[Function: Callable[..., float]](function: Function) -> Function:
    """Add the section on parameters to a measure's docstring. They mean the same in every measure."""
    entries = ["{} : {}\n    {}".format(name, *_PARAMETERS[name]) for name in inspect.signature(function).parameters]
    section = "\n".join(["Parameters", "----------", *entries, "", "Examples"])
    function.__doc__ = (function.__doc__ or "").replace("Examples", section)
    return function


@_documented
def dice(mask: ArrayLike | Mask, reference: ArrayLike | Mask, *, label: int | None = None) -> float:
    """Return twice the shared voxels over the voxels of both masks, or NaN if both are empty.

    It also takes two `curate.mask.Mask` objects on one grid.

    Examples
    --------
    >>> mask, reference = [[1, 1, 1, 0, 0, 0]], [[0, 1, 1, 1, 1, 1]]
    >>> dice(mask, reference)
    0.5
    """
    if isinstance(mask, Mask) and isinstance(reference, Mask):
        return overlap.dice_of_counts(mask.overlap(reference), mask.count, reference.count)
    return _measure("dice", _pair(np.asarray(mask), np.asarray(reference), label))


@_documented
def jaccard(mask: ArrayLike, reference: ArrayLike, *, label: int | None = None) -> float:
    """Return the shared voxels over the voxels in either mask, or NaN if both are empty.

    Examples
    --------
    >>> mask, reference = [[1, 1, 1, 0, 0, 0]], [[0, 1, 1, 1, 1, 1]]
    >>> round(jaccard(mask, reference), 3)
    0.333
    """
    return _measure("jaccard", _pair(mask, reference, label))


@_documented
def sensitivity(mask: ArrayLike, reference: ArrayLike, *, label: int | None = None) -> float:
    """Return the share of the reference's voxels that the mask holds, or NaN if the reference is empty.

    Examples
    --------
    >>> mask, reference = [[1, 1, 1, 0, 0, 0]], [[0, 1, 1, 1, 1, 1]]
    >>> sensitivity(mask, reference)
    0.4
    """
    return _measure("sensitivity", _pair(mask, reference, label))


@_documented
def precision(mask: ArrayLike, reference: ArrayLike, *, label: int | None = None) -> float:
    """Return the share of the mask's voxels that the reference holds, or NaN if the mask is empty.

    Examples
    --------
    >>> mask, reference = [[1, 1, 1, 0, 0, 0]], [[0, 1, 1, 1, 1, 1]]
    >>> round(precision(mask, reference), 3)
    0.667
    """
    return _measure("precision", _pair(mask, reference, label))


@_documented
def volume_bias(mask: ArrayLike, reference: ArrayLike, *, label: int | None = None) -> float:
    """Return how much larger the mask is than its reference (0.1 is 10%), or NaN if the reference is empty.

    Examples
    --------
    >>> mask, reference = [[1, 1, 1, 0, 0, 0]], [[0, 1, 1, 1, 1, 1]]
    >>> volume_bias(mask, reference)
    -0.4
    """
    return _measure("volume_bias", _pair(mask, reference, label))


@_documented
def boundary_bias(
    mask: ArrayLike, reference: ArrayLike, *, spacing: Sequence[float] | None = None, label: int | None = None
) -> float:
    """Return the mean signed distance between the surfaces, or NaN if either mask is empty.

    It is positive where the mask reaches further than its reference.

    Examples
    --------
    >>> mask, reference = [[1, 1, 1, 0, 0, 0]], [[0, 1, 1, 1, 1, 1]]
    >>> boundary_bias(mask, reference, spacing=(0.5, 0.5)) < 0
    True
    """
    return _measure("boundary_bias", _pair(mask, reference, label, spacing))


@_documented
def hausdorff(
    mask: ArrayLike, reference: ArrayLike, *, spacing: Sequence[float] | None = None, label: int | None = None
) -> float:
    """Return the largest distance from either surface to the other, or NaN if either mask is empty.

    Examples
    --------
    >>> mask, reference = [[1, 1, 1, 0, 0, 0]], [[0, 1, 1, 1, 1, 1]]
    >>> hausdorff(mask, reference, spacing=(0.5, 0.5))
    1.5
    """
    return _measure("hausdorff", _pair(mask, reference, label, spacing))


@_documented
def hausdorff_95(
    mask: ArrayLike, reference: ArrayLike, *, spacing: Sequence[float] | None = None, label: int | None = None
) -> float:
    """Return the distance within which 95% of each surface lies from the other, or NaN if either mask is empty.

    Surfaces are weighted by area, after Nikolov et al., arXiv:1809.04430.

    Examples
    --------
    >>> mask, reference = [[1, 1, 1, 0, 0, 0]], [[0, 1, 1, 1, 1, 1]]
    >>> hausdorff_95(mask, reference, spacing=(0.5, 0.5))
    1.5
    """
    return _measure("hausdorff_95", _pair(mask, reference, label, spacing))


@_documented
def mean_surface_distance(
    mask: ArrayLike, reference: ArrayLike, *, spacing: Sequence[float] | None = None, label: int | None = None
) -> float:
    """Return the mean distance between the surfaces, over the area of both, or NaN if either mask is empty.

    Examples
    --------
    >>> mask, reference = [[1, 1, 1, 0, 0, 0]], [[0, 1, 1, 1, 1, 1]]
    >>> round(mean_surface_distance(mask, reference, spacing=(0.5, 0.5)), 2)
    0.33
    """
    return _measure("mean_surface_distance", _pair(mask, reference, label, spacing))


@_documented
def surface_dice(
    mask: ArrayLike,
    reference: ArrayLike,
    *,
    spacing: Sequence[float] | None = None,
    tolerance: float = TOLERANCE,
    label: int | None = None,
) -> float:
    """Return the share of both surfaces that lies within a tolerance of the other, or NaN if both masks are empty.

    It follows Nikolov et al., arXiv:1809.04430.

    Examples
    --------
    >>> mask, reference = [[1, 1, 1, 0, 0, 0]], [[0, 1, 1, 1, 1, 1]]
    >>> surface_dice(mask, reference, spacing=(0.5, 0.5), tolerance=1.5)
    1.0
    """
    return _measure("surface_dice", _pair(mask, reference, label, spacing, tolerance))


@_documented
def radial_error(
    mask: ArrayLike, reference: ArrayLike, *, spacing: Sequence[float] | None = None, label: int | None = None
) -> float:
    """Return the mean gap between the outermost boundaries, along rays from the reference's centre.

    It suits one round object (Mahapatra, arXiv:1612.02166, section 7.6). A volume gives the mean over the slices that
    both masks reach, or NaN if there is none.

    Examples
    --------
    >>> distance = np.hypot(*np.indices((64, 64)) - 32)
    >>> round(radial_error(distance < 23, distance < 20))
    3
    """
    return _measure("radial_error", _pair(mask, reference, label, spacing))


@_documented
def missed_objects(mask: ArrayLike, reference: ArrayLike, *, label: int | None = None) -> float:
    """Return how many objects of the reference the mask does not overlap. Voxels that touch are one object.

    Examples
    --------
    >>> mask, reference = [[1, 0, 1, 0, 0, 0, 0, 1]], [[0, 0, 1, 1, 0, 1, 0, 0]]
    >>> missed_objects(mask, reference)
    1.0
    """
    return _measure("missed_objects", _pair(mask, reference, label))


@_documented
def extra_objects(mask: ArrayLike, reference: ArrayLike, *, label: int | None = None) -> float:
    """Return how many objects of the mask the reference does not overlap. Voxels that touch are one object.

    Examples
    --------
    >>> mask, reference = [[1, 0, 1, 0, 0, 0, 0, 1]], [[0, 0, 1, 1, 0, 1, 0, 0]]
    >>> extra_objects(mask, reference)
    2.0
    """
    return _measure("extra_objects", _pair(mask, reference, label))


@_documented
def volume(mask: ArrayLike, *, spacing: Sequence[float] | None = None, label: int | None = None) -> float:
    """Return the volume of a mask, or its area if it is a single slice.

    Examples
    --------
    >>> volume(np.ones((2, 3, 4)), spacing=(2.5, 1, 1))
    60.0
    """
    (own,), grid = _masks([mask], label, spacing)
    return overlap.volume(own, grid)


@_documented
def added_path_length(
    mask: ArrayLike,
    reference: ArrayLike,
    *,
    spacing: Sequence[float] | None = None,
    tolerance: float = TOLERANCE,
    label: int | None = None,
) -> float:
    """Return the length of the reference's contours that lies beyond the tolerance from the mask's, slice by slice.

    A contour is the pixels that share a side with the background, each as long as the mean side of a pixel. It follows
    Vaassen et al., Phys Imaging Radiat Oncol 2020, 13:1.

    Examples
    --------
    >>> mask, reference = [[1, 1, 1, 0, 0, 0]], [[0, 1, 1, 1, 1, 1]]
    >>> added_path_length(mask, reference, spacing=(0.5, 0.5), tolerance=0.5)
    1.0
    """
    return _measure("added_path_length", _pair(mask, reference, label, spacing, tolerance))


@_documented
def centroid_shift(
    mask: ArrayLike, reference: ArrayLike, *, spacing: Sequence[float] | None = None, label: int | None = None
) -> float:
    """Return the distance between the centres of the two masks, or NaN if either is empty.

    Examples
    --------
    >>> mask, reference = [[1, 1, 1, 0, 0, 0]], [[0, 1, 1, 1, 1, 1]]
    >>> centroid_shift(mask, reference, spacing=(0.5, 0.5))
    1.0
    """
    return _measure("centroid_shift", _pair(mask, reference, label, spacing))


@_documented
def object_sensitivity(
    mask: ArrayLike, reference: ArrayLike, *, min_iou: float = MIN_IOU, label: int | None = None
) -> float:
    """Return the share of the reference's objects that have a match in the mask, or NaN if the reference is empty.

    Examples
    --------
    >>> mask, reference = [[1, 0, 1, 0, 0, 0, 0, 1]], [[0, 0, 1, 1, 0, 1, 0, 0]]
    >>> round(object_sensitivity(mask, reference), 3)
    0.5
    """
    return _measure("object_sensitivity", _pair(mask, reference, label, min_iou=min_iou))


@_documented
def object_precision(
    mask: ArrayLike, reference: ArrayLike, *, min_iou: float = MIN_IOU, label: int | None = None
) -> float:
    """Return the share of the mask's objects that have a match in the reference, or NaN if the mask is empty.

    Examples
    --------
    >>> mask, reference = [[1, 0, 1, 0, 0, 0, 0, 1]], [[0, 0, 1, 1, 0, 1, 0, 0]]
    >>> round(object_precision(mask, reference), 3)
    0.333
    """
    return _measure("object_precision", _pair(mask, reference, label, min_iou=min_iou))


@_documented
def object_f1(mask: ArrayLike, reference: ArrayLike, *, min_iou: float = MIN_IOU, label: int | None = None) -> float:
    """Return the share of both masks' objects that have a match, or NaN if both masks are empty.

    Examples
    --------
    >>> mask, reference = [[1, 0, 1, 0, 0, 0, 0, 1]], [[0, 0, 1, 1, 0, 1, 0, 0]]
    >>> round(object_f1(mask, reference), 3)
    0.4
    """
    return _measure("object_f1", _pair(mask, reference, label, min_iou=min_iou))


@_documented
def conformity_index(masks: Sequence[ArrayLike], *, label: int | None = None) -> float:
    """Return the intersections of all pairs of masks over their unions, or NaN for one mask or only empty ones.

    This is the generalised conformity index of Kouwenhoven et al., Phys Med Biol 2009, 54:2863.

    Examples
    --------
    >>> conformity_index([[[1, 0, 0, 0]], [[1, 1, 0, 0]], [[1, 1, 1, 0]]])
    0.5
    """
    pairs = list(combinations(_masks(masks, label, None)[0], 2))
    in_first, in_second = sum(first.count for first, _ in pairs), sum(second.count for _, second in pairs)
    return _or_nan(overlap.Overlap(in_first, in_second, sum(first.overlap(second) for first, second in pairs)).jaccard)


@_documented
def volume_cv(masks: Sequence[ArrayLike], *, label: int | None = None) -> float:
    """Return the sample standard deviation of the volumes over their mean, or NaN for one mask or only empty ones.

    Examples
    --------
    >>> volume_cv([[[1, 0, 0, 0]], [[1, 1, 0, 0]], [[1, 1, 1, 0]]])
    0.5
    """
    return _or_nan(statistics.coefficient_of_variation([mask.count for mask in _masks(masks, label, None)[0]]))


def bland_altman(first: ArrayLike, second: ArrayLike) -> tuple[float, float, float]:
    """Return the mean difference between two raters' measurements, and its 95% limits of agreement.

    Parameters
    ----------
    first, second : array_like
        One number for each case, such as a volume, from each of the two raters.

    Returns
    -------
    bias, lower, upper : float
        The mean of `first` minus `second`, and that mean less and plus 1.96 standard deviations of the differences.

    References
    ----------
    Bland and Altman, Lancet 1986, 327:307.

    Examples
    --------
    >>> bland_altman([11, 20, 29], [10, 20, 30])
    (0.0, -1.96, 1.96)
    """
    if np.ndim(first) != 1 or np.shape(first) != np.shape(second) or np.size(first) < 2:
        raise UsageError("Give two lists of numbers of one length, with an entry for each of at least two cases.")
    differences = np.asarray(first, float) - np.asarray(second, float)
    return float(differences.mean()), *statistics.limits_of_agreement(differences)


def _measure(name: str, pair: MaskPair) -> float:
    return _or_nan(registry.measure_pair(pair, [name])[name])


def _or_nan(value: float | None) -> float:
    return math.nan if value is None else float(value)


def _pair(
    mask: ArrayLike,
    reference: ArrayLike,
    label: int | None,
    spacing: Sequence[float] | None = None,
    tolerance: float = TOLERANCE,
    min_iou: float = MIN_IOU,
) -> MaskPair:
    if not 0 <= min_iou <= 1:
        raise UsageError(f"min_iou must lie between 0 and 1, not {min_iou}.")
    if not 0 <= tolerance < math.inf:
        raise UsageError(f"tolerance must be a length of 0 or more, not {tolerance}.")
    (first, second), grid = _masks([mask, reference], label, spacing)
    return MaskPair(first, second, grid, tolerance=tolerance, min_iou=min_iou)


def _masks(arrays: Sequence[ArrayLike], label: int | None, spacing: Sequence[float] | None) -> tuple[list[Mask], Grid]:
    """Return the arrays as masks, and the grid that they share."""
    voxels = [np.asarray(array) for array in arrays]
    grid = grid_of_arrays([array.shape for array in voxels], spacing)
    return [_mask(array.reshape(grid.shape), label) for array in voxels], grid


def grid_of_arrays(shapes: Sequence[tuple[int, ...]], spacing: Sequence[float] | None) -> Grid:
    """Return the grid of 2D or 3D arrays that a caller gave, or refuse their shapes or their spacing."""
    if len(set(shapes)) != 1 or len(shapes[0]) not in (2, 3) or 0 in shapes[0]:
        raise UsageError(f"Give 2D or 3D arrays, all of one shape; these have the shapes {sorted(set(shapes))}.")
    shape = shapes[0]
    if spacing is None:
        return Grid.plain((1, *shape)[-3:])
    if np.shape(spacing) != (len(shape),) or not all(0 < step < math.inf for step in spacing):
        raise UsageError(f"spacing needs {len(shape)} positive numbers, in the order of the arrays' axes.")
    return Grid.plain((1, *shape)[-3:], (min(spacing), *spacing)[-3:])


def _mask(voxels: Array, label: int | None) -> Mask:
    if voxels.dtype.kind not in "biuf":
        raise UsageError(f"A mask is an array of numbers or booleans, not of {voxels.dtype}.")
    if label is not None:
        return Mask.of(voxels == label)
    mask = Mask.of(voxels)
    if mask and voxels.dtype != bool:
        marked = voxels[mask.box.slices][mask.dense()]
        if marked.min() != marked.max():
            raise UsageError(
                "An array holds several values besides 0, or NaN. Choose one structure of a label map with label=, "
                "or threshold a probability map first."
            )
    return mask
