"""Painting masks into one value a voxel, exactly or not at all."""

import itertools
import shlex
from collections.abc import Iterator, Sequence
from dataclasses import replace
from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import DTypeLike

from curate.alignment import align, have_same_voxels
from curate.errors import ExportError
from curate.formats import Segment, Segmentation, Source, Written
from curate.grid import Array, Box, Grid
from curate.mask import Mask, Patch
from curate.model import Structure
from curate_adapters.labelmaps import streams
from curate_adapters.labelmaps.channels import ChannelLayout
from curate_adapters.labelmaps.sidecar import Sidecar, keys, needs_sidecar


class LabelVolume:
    """A segmentation as the voxels of a volume file: labels, channels, or the probabilities of its only segment."""

    def __init__(self, segmentation: Segmentation, layout: ChannelLayout | None) -> None:
        """Several structures are written as channels if `layout`, which is that of the source, has them."""
        self.segmentation, segments = segmentation, segmentation.segments
        self.fraction = fraction_of(segmentation)
        self.layout = layout if layout and len(segments) > 1 else ChannelLayout()
        if self.layout.count > 1:
            self.layout = replace(self.layout, count=max(self.layout.count, len(segments) + self.layout.has_background))
            self.values = label_values(segments, self.layout.labels[-1])
            self.dtype: np.dtype[Any] = np.dtype(np.uint8)
        elif self.fraction:
            self.values, self.dtype = [1], np.dtype(np.float32)
        else:
            check_disjoint(segments)
            self.values = label_values(segments)
            self.dtype = label_type(self.values)

    def on(self, box: Box, channel: int = 0) -> Array:
        """Return the voxels of one channel on a box."""
        segments = self.segmentation.segments
        if self.fraction:
            return self.fraction.dense(box).astype(self.dtype, copy=False)
        if self.layout.count == 1:
            return painted(segments, self.values, box, self.dtype)
        label = self.layout.labels[channel]
        if label == 0:
            return 1 - painted(segments, [1] * len(segments), box, self.dtype)
        own = [segment for segment, value in zip(segments, self.values) if value == label]
        return painted(own, [1], box, self.dtype)

    def slabs(self) -> Iterator[Array | int]:
        """Yield all voxels in the order of a file. A slab that is surely blank is given as its number of bytes."""
        boxes = [self.fraction.box] if self.fraction else [one.mask.box for one in self.segmentation.segments]
        drawn = Box.around(boxes)
        for channel in range(self.layout.count):
            is_background = self.layout.count > 1 and self.layout.labels[channel] == 0
            is_zero_outside = not (is_background or (self.fraction and self.fraction.outside))
            for box in streams.slabs(self.segmentation.grid.shape):
                is_blank = is_zero_outside and not (box & drawn).size
                yield box.size * self.dtype.itemsize if is_blank else self.on(box, channel)

    def written(self, name: str, file: Path, grid: Grid | None = None) -> Written:
        """Complete a file of these voxels with its sidecar, if there is anything to keep. A picture keeps its grid."""
        # Channels always get one, so that reading need not guess whether the first is the background.
        if self.layout.count > 1 or needs_sidecar(self.segmentation, [Structure("", value) for value in self.values]):
            Sidecar.of(self.segmentation, self.values, grid, 0 if self.layout.has_background else None).write(file)
        return Written(Source(name, (file,), {"threshold": 0.5} if self.fraction else {}), keys(self.values))


def storable(pixels: Array) -> Array:
    """Return the pixels in a type that every volume format has."""
    wider = {"b1": np.uint8, "f2": np.float32}
    return pixels.astype(wider.get(pixels.dtype.str[1:], pixels.dtype.newbyteorder("=")), copy=False)


def fraction_of(segmentation: Segmentation) -> Patch | None:
    """Return the probability map to write instead of labels, if that is what was asked for."""
    return segmentation.segments[0].fraction if len(segmentation.segments) == 1 else None


def label_values(segments: Sequence[Segment], largest: int = 2**31 - 1) -> list[int]:
    """Return the segments' own labels if they are distinct and fit, or else 1, 2, 3 and so on."""
    labels = [segment.structure.label or 0 for segment in segments]
    if len(set(labels)) == len(labels) and all(0 < label <= largest for label in labels):
        return labels
    return list(range(1, len(segments) + 1))


def label_type(values: Sequence[int]) -> np.dtype[np.integer]:
    """Return the smallest type that holds these labels and that every format has."""
    highest = max(values, default=1)
    if highest >= 2**16:
        return np.dtype(np.int32)
    return np.dtype(np.uint8 if highest < 2**8 else np.uint16)


def painted(segments: Sequence[Segment], values: Sequence[int], box: Box, dtype: DTypeLike) -> Array:
    """Return the label map on a box."""
    labels = np.zeros(box.shape, dtype)
    for segment, value in zip(segments, values):
        shared = segment.mask.box & box
        if shared.size:
            np.copyto(labels[shared.within(box)], value, where=segment.mask.dense(shared))
    return labels


def are_disjoint(segments: Sequence[Segment]) -> bool:
    masks = [segment.mask for segment in segments]
    return len(masks) < 2 or Mask.union(masks).count == sum(mask.count for mask in masks)


def check_disjoint(segments: Sequence[Segment]) -> None:
    """Refuse segments that overlap, and suggest a priority that settles every overlap."""
    if are_disjoint(segments):
        return
    pairs = [(a, b) for a, b in itertools.combinations(segments, 2) if a.mask.overlap(b.mask)]
    # The smaller must win, or one that lies within another would vanish.
    ranked = sorted(dict.fromkeys(itertools.chain(*pairs)), key=lambda segment: segment.mask.count)
    first, second = (segment.title for segment in ranked if segment in pairs[0])
    priority = shlex.quote(",".join(segment.title for segment in ranked))
    # The option cannot name a structure that has a comma in its name, or shares its name with another.
    titles = [segment.title for segment in segments]
    can_rank = len(set(titles)) == len(titles) and not any("," in segment.title for segment in ranked)
    ranking = f", or `--priority {priority}` to say which wins" if can_rank else ""
    raise ExportError(
        f"'{first}' and '{second}' overlap, and a label map holds one structure a voxel. Pass --split for one file "
        f"per structure{ranking}; or write dicom-seg or seg-nrrd."
    )


def check_regular(grid: Grid, name: str, instead: str = "dicom-seg, rtstruct or png") -> None:
    """Refuse uneven slices for the format of this name, which cannot hold them."""
    if not grid.is_regular:
        raise ExportError(
            f"the slices are unevenly spaced, and {name} would move them to even steps. "
            f"Write {instead}, which keep each slice's position."
        )


def in_voxel_order_of(segmentation: Segmentation, grid: Grid) -> Segmentation | None:
    """Return the segmentation on `grid`, or None unless that grid holds the very same voxels in some order."""
    own = segmentation.grid
    if not have_same_voxels(own, grid):
        return None
    alignment = align(own, grid)
    if any(one.alternative and one.alternative.conflict for one in (own, grid)):
        # Programs differ on where such voxels lie, so the new file must be right for both kinds.
        if not (own.alternative and grid.alternative):
            return None
        if not np.allclose(own.alternative.transform, grid.alternative.transform, atol=1e-3):
            return None
    segments = tuple(
        replace(one, mask=alignment.mask(one.mask), fraction=one.fraction and alignment.patch(one.fraction))
        for one in segmentation.segments
    )
    return replace(segmentation, grid=grid, segments=segments)
