"""From masks to one value a voxel: exactly, or not at all."""

import itertools
from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path

import numpy as np
from numpy.typing import DTypeLike

from curate.alignment import align
from curate.errors import ExportError, GeometryError
from curate.formats import Segment, Segmentation, Source, Written
from curate.grid import Array, Box, Grid
from curate.mask import Mask, Patch
from curate.model import Structure
from curate_adapters.labelmaps.sidecar import Sidecar, is_needed, keys


class Volume:
    """A segmentation as the voxels of a volume file: labels, or the probabilities of its only segment."""

    def __init__(self, segmentation: Segmentation) -> None:
        self.segmentation = segmentation
        self.fraction = fraction_of(segmentation)
        self.values = [1] if self.fraction else label_values(segmentation.segments)
        self.dtype = np.dtype(np.float32) if self.fraction else label_type(self.values)

    def on(self, box: Box) -> Array:
        if self.fraction:
            return self.fraction.dense(box).astype(self.dtype, copy=False)
        return painted(self.segmentation.segments, self.values, box, self.dtype)

    def written(self, name: str, file: Path) -> Written:
        """Complete a file of these voxels with its sidecar, if there is anything to keep."""
        if is_needed(self.segmentation, [Structure("", value) for value in self.values]):
            Sidecar.of(self.segmentation, self.values).write(file)
        return Written(Source(name, (file,), {"threshold": 0.5} if self.fraction else {}), keys(self.values))


def storable(pixels: Array) -> Array:
    """Pixels in a type that every volume format has."""
    wider = {"b1": np.uint8, "f2": np.float32}
    return pixels.astype(wider.get(pixels.dtype.str[1:], pixels.dtype.newbyteorder("=")), copy=False)


def with_suffix(stem: Path, suffix: str, *others: str) -> Path:
    """The stem, dots and all, plus a suffix unless it ends in one of these already. Makes the folder."""
    stem.parent.mkdir(parents=True, exist_ok=True)
    return stem if stem.name.lower().endswith((suffix, *others)) else stem.with_name(stem.name + suffix)


def fraction_of(segmentation: Segmentation) -> Patch | None:
    """The probability map to write instead of labels, if that is what was asked for."""
    return segmentation.segments[0].fraction if len(segmentation.segments) == 1 else None


def label_values(segments: Sequence[Segment], largest: int = 2**31 - 1) -> list[int]:
    """The segments' own labels if they are distinct and fit, or else 1, 2, 3 and so on."""
    labels = [segment.structure.label or 0 for segment in segments]
    if len(set(labels)) == len(labels) and all(0 < label <= largest for label in labels):
        return labels
    return list(range(1, len(segments) + 1))


def label_type(values: Sequence[int]) -> np.dtype[np.integer]:
    top = max(values, default=1)
    return np.dtype(np.uint8 if top < 2**8 else np.uint16 if top < 2**16 else np.int32)


def painted(segments: Sequence[Segment], values: Sequence[int], box: Box, dtype: DTypeLike) -> Array:
    """The label map on a box."""
    labels = np.zeros(box.shape, dtype)
    for segment, value in zip(segments, values):
        own = segment.mask.box
        # Most segments miss most slabs, which their slices alone show.
        if own.start[0] < box.stop[0] and box.start[0] < own.stop[0] and (shared := own & box).size:
            np.copyto(labels[shared.within(box)], value, where=segment.mask.dense(shared))
    return labels


def are_disjoint(segments: Sequence[Segment]) -> bool:
    masks = [segment.mask for segment in segments]
    return len(masks) < 2 or Mask.union(masks).count == sum(mask.count for mask in masks)


def check_disjoint(segments: Sequence[Segment]) -> None:
    if are_disjoint(segments):
        return
    pair = next((a, b) for a, b in itertools.combinations(segments, 2) if a.mask.overlap(b.mask))
    # The smaller must win, or one that lies within the other would vanish.
    ranked = sorted(pair, key=lambda one: one.mask.count)
    first, second = (one.structure.name or str(one.structure.label or one.key) for one in ranked)
    raise ExportError(
        f"'{first}' and '{second}' overlap, and a label map holds one structure a voxel. Pass --split for one file "
        f"per structure, or --priority {first},{second} to say which wins; or write dicom-seg or seg-nrrd."
    )


def check_regular(grid: Grid, name: str) -> None:
    if not grid.is_regular:
        raise ExportError(
            f"the slices are unevenly spaced, and {name} would move them to even steps. "
            "Write dicom-seg, rtstruct or png, which keep each slice's position."
        )


def stored_as(segmentation: Segmentation, grid: Grid) -> Segmentation | None:
    """The segmentation on `grid`, if that holds the very same voxels in any order."""
    if sorted(grid.shape) != sorted(segmentation.grid.shape):
        return None
    try:
        alignment = align(segmentation.grid, grid)
    except GeometryError:
        return None
    if alignment.box(segmentation.grid.box) != grid.box:
        return None
    segments = tuple(
        replace(one, mask=alignment.mask(one.mask), fraction=one.fraction and alignment.patch(one.fraction))
        for one in segmentation.segments
    )
    return replace(segmentation, grid=grid, segments=segments)
