"""Fusing plain arrays, with no files involved."""

from collections.abc import Mapping, Sequence
from functools import cached_property

import numpy as np
from numpy.typing import ArrayLike

from curate.api.arguments import MethodName, MethodParameters, Seed
from curate.api.boundary import public
from curate.errors import InputError, UsageError
from curate.findings import Finding
from curate.fusion.engine import Engine
from curate.fusion.method import DEFAULT, method_named
from curate.grid import Array, Grid
from curate.mask import Mask, bounding_box, masks_by_value
from curate.model import Annotation, Case, Consensus, Image
from curate.screening.screen import protect, screen
from curate.votes.numbering import Numbered, Numbering, identify, numbering_of
from curate.votes.rules import Rules

_MOST_LABELS = 1000
"""An array with more distinct values than this is taken for an image that was passed as a mask."""


class Fused:
    """The result of `fuse_masks`."""

    def __init__(self, parts: Mapping[int, Consensus], grid: Grid, like: Array, findings: Sequence[Finding]) -> None:
        self._parts, self._grid, self._shape = parts, grid, like.shape
        self.labels = tuple(parts)
        """The values other than 0 that the raters used. Instance maps have the one label 1."""
        self.findings = tuple(findings)
        """Copied and faulty masks, where the method looks for them."""
        self.notes = tuple(dict.fromkeys(note for part in parts.values() for note in part.notes))
        self.weights = {label: dict(part.weights) for label, part in parts.items()}
        """For each label, how much each rater counted, on the method's own scale."""
        masks, dtype = {label: part.mask for label, part in parts.items()}, like.dtype
        if any(part.numbered for part in parts.values()):
            masks = dict(enumerate((one.mask for one in parts[1].objects if one.kept), 1))
            dtype = np.promote_types(dtype, np.min_scalar_type(len(masks)))
        mask = np.zeros(grid.shape, dtype)
        for value, own in masks.items():
            np.copyto(mask[own.box.slices], dtype.type(value), where=own.dense())
        self.mask: Array = mask.reshape(like.shape)
        """The consensus, with the shape, type and values of the raters' arrays. Instances are numbered anew."""

    @cached_property
    def probability(self) -> Array:
        """float32: of the object for binary masks; else of each of `labels`, along a new first axis."""
        maps = [part.probability().dense(self._grid.box).reshape(self._shape) for part in self._parts.values()]
        return np.stack(maps) if len(maps) > 1 else maps[0]


@public
def fuse_masks(
    masks: Sequence[ArrayLike | None] | Mapping[str, ArrayLike | None],
    image: ArrayLike | Mapping[str, ArrayLike] | None = None,
    spacing: Sequence[float] | None = None,
    method: MethodName = DEFAULT,
    *,
    parameters: MethodParameters | None = None,
    instances: bool | None = None,
    keep_faulty: bool = False,
    min_raters: int | None = None,
    keep_gaps: bool = False,
    ignore_empty: bool = False,
    seed: Seed = 0,
) -> Fused:
    """Fuse several raters' binary masks or label maps of one image.

    The default method has only this one case to learn from here, so prefer `fuse` for a cohort.

    Parameters
    ----------
    masks : list or mapping of arrays
        One array for each rater, as (row, column) or (slice, row, column). A mapping gives the raters names. A rater
        who did not annotate the image is None.
    image : array or dict of arrays, optional
        The image that the raters saw, in the shape of the masks. It may have a last axis of colours. Give
        several channels, such as MRI sequences, by their names.
    spacing : sequence of float, optional
        The size of a voxel along each axis of the masks.

    Returns
    -------
    Fused
        The consensus as `mask`, with its probability, the raters' weights and any findings.

    Examples
    --------
    >>> a, b, c = np.array([[1, 1, 0, 0]]), np.array([[1, 1, 1, 0]]), np.array([[0, 1, 1, 1]])
    >>> curate.fuse_masks([a, b, c], method="vote").mask
    array([[1, 1, 1, 0]])
    """
    named = masks if isinstance(masks, Mapping) else {str(index): mask for index, mask in enumerate(masks)}
    arrays = {str(rater): np.asarray(mask) for rater, mask in named.items() if mask is not None}
    grid = _grid(arrays, spacing)
    drawn = {rater: _labels(rater, array.reshape(grid.shape)) for rater, array in arrays.items()}
    like = max(arrays.values(), key=lambda array: (array.dtype.kind != "b", array.dtype.itemsize, array.dtype.char))
    annotations = _as_instances(drawn) if _are_instances(drawn, instances) else _as_classes(drawn)
    case = Case("", grid, tuple(annotations), None if image is None else _image(image, like.shape, grid))

    rules, chosen = Rules(keep_gaps, ignore_empty, min_raters), method_named(method, parameters)
    roster = {structure: [str(rater) for rater in named] for structure in case.structures}
    findings = screen(case, rules) if chosen.screens and not keep_faulty else []
    fused = Engine(chosen, rules, roster, seed).fuse(protect(case, findings))
    return Fused({int(value): fused[value] for value in sorted(fused, key=int)}, grid, like, findings)


def _are_instances(drawn: Mapping[str, Mapping[int, Mask]], stated: bool | None) -> bool:
    if stated is not None or all(len(own) < 2 for own in drawn.values()):
        return bool(stated)
    raters, numbers, masks = zip(*((rater, f"{value}", own[value]) for rater, own in drawn.items() for value in own))
    numbering = numbering_of([Numbered("", *row) for row in zip(raters, numbers, identify(masks, numbers))])
    if numbering == Numbering.UNCLEAR:
        raise UsageError(
            "The raters give the same objects different numbers. If the numbers only count each rater's objects, pass "
            "instances=True, and if they are classes, instances=False."
        )
    return numbering == Numbering.INSTANCES


def _as_instances(drawn: Mapping[str, Mapping[int, Mask]]) -> list[Annotation]:
    return [
        Annotation("1", rater, Mask.union(own.values()), instances=(*own.values(),)) for rater, own in drawn.items()
    ]


def _as_classes(drawn: Mapping[str, Mapping[int, Mask]]) -> list[Annotation]:
    """Return an annotation of every value by every rater. Binary masks are one structure, whichever value they use."""
    values = sorted({value for own in drawn.values() for value in own}) or [1]
    if all(len(own) < 2 for own in drawn.values()) and {*values} <= {1, 255, 65535}:
        return [Annotation(f"{values[0]}", rater, Mask.union(own.values())) for rater, own in drawn.items()]
    return [Annotation(f"{value}", rater, own.get(value, Mask())) for rater, own in drawn.items() for value in values]


def _grid(arrays: Mapping[str, Array], spacing: Sequence[float] | None) -> Grid:
    shapes = {array.shape for array in arrays.values()}
    if len(shapes) != 1 or len(shape := next(iter(shapes))) not in (2, 3):
        raise UsageError(f"Give one 2D or 3D array a rater, all of one shape; these have the shapes {sorted(shapes)}.")
    if spacing is not None and (len(spacing) != len(shape) or not all(0 < step < np.inf for step in spacing)):
        raise UsageError(f"spacing needs {len(shape)} positive numbers, in the order of the arrays' axes.")
    return Grid.plain((1, *shape)[-3:], None if spacing is None else (min(spacing), *spacing)[-3:])


def _labels(rater: str, array: Array) -> dict[int, Mask]:
    if array.dtype == bool:
        return {1: mask} if (mask := Mask.of(array)) else {}
    box = bounding_box(array)
    crop = array[box.slices]
    if not box.size:
        return {}
    if crop.dtype.kind == "f":
        crop, stored = np.rint(crop), crop
        if not np.allclose(crop, stored, rtol=0, atol=1e-3):
            raise InputError(f"The mask of rater {rater} has values that are not whole numbers. Threshold it first.")
    if crop.dtype.kind != "u" and crop.min() < 0:
        raise InputError(f"The mask of rater {rater} has negative values. Use 0 for background and 1, 2, … for labels.")
    if (masks := masks_by_value(crop, box.start, most=_MOST_LABELS)) is None:
        raise InputError(f"The mask of rater {rater} has over {_MOST_LABELS} values. Is it an image?")
    return masks


def _image(image: ArrayLike | Mapping[str, ArrayLike], shape: tuple[int, ...], grid: Grid) -> Image:
    if isinstance(image, Mapping) and image:
        return Image.of_channels({str(name): _image(channel, shape, grid) for name, channel in image.items()})
    pixels = np.asarray(image)
    if pixels.shape[: len(shape)] != shape or pixels.ndim > len(shape) + 1:
        raise UsageError(f"The image has the shape {pixels.shape}, but the masks {shape}. Colour goes on a last axis.")
    return Image.of(pixels.reshape(*grid.shape, -1), grid)
