"""Voxel data kept only inside its bounding box, so that a lesion never costs a whole scan."""

from __future__ import annotations

from collections.abc import Iterable, Sequence
from dataclasses import dataclass, field
from functools import cached_property

import numpy as np

from curate.grid import Array, Box, triple


def bounding_box(voxels: Array) -> Box:
    """The tightest box around the non-zero voxels of a 3D array."""
    slices = np.flatnonzero(voxels.any(axis=(1, 2)))
    if not slices.size:
        return Box()
    plane = np.asarray(voxels[slices[0] : slices[-1] + 1].any(axis=0))
    rows, columns = np.flatnonzero(plane.any(axis=1)), np.flatnonzero(plane.any(axis=0))
    return Box(triple((slices[0], rows[0], columns[0])), triple((slices[-1] + 1, rows[-1] + 1, columns[-1] + 1)))


@dataclass(frozen=True, eq=False)
class Patch:
    """Values inside a box, and one value everywhere else. A fourth axis, if any, holds channels."""

    box: Box
    values: Array
    outside: float = 0

    def dense(self, box: Box) -> Array:
        """A new array of the values on any box."""
        shape = box.shape + self.values.shape[3:]
        result = np.full(shape, self.outside, self.values.dtype) if self.outside else np.zeros(shape, self.values.dtype)
        if (shared := box & self.box).size:
            result[shared.within(box)] = self.values[shared.within(self.box)]
        return result


@dataclass(frozen=True)
class Mask:
    """A set of voxels: its tight box and one bit a voxel. `Mask()` is empty; equal sets compare equal."""

    box: Box = field(default_factory=Box)
    bits: bytes = field(default=b"", repr=False)
    """Each row padded to whole bytes."""

    @staticmethod
    def of(voxels: Array, start: Sequence[int] = (0, 0, 0)) -> Mask:
        """The non-zero voxels of a 3D array whose first voxel has the index `start`."""
        box = bounding_box(voxels)
        if not box.size:
            return Mask()
        inside = np.ascontiguousarray(voxels[box.slices], dtype=bool)
        return Mask(box.shifted(start), np.packbits(inside, axis=2).tobytes())

    @staticmethod
    def union(masks: Iterable[Mask]) -> Mask:
        filled = [mask for mask in masks if mask]
        if len(filled) == 1:
            return filled[0]
        box = Box.around(mask.box for mask in filled)
        voxels = np.zeros(box.shape, bool)
        for mask in filled:
            voxels[mask.box.within(box)] |= mask.dense()
        return Mask.of(voxels, box.start)

    def dense(self, box: Box | None = None) -> Array:
        """A new boolean array on any box, by default the mask's own."""
        box = box or self.box
        shared = box & self.box
        if not shared.size:
            return np.zeros(box.shape, bool)
        slices, rows, columns = shared.within(self.box)
        voxels = np.unpackbits(self._packed[slices, rows], axis=2, count=columns.stop).view(bool)[:, :, columns]
        return voxels if shared == box else Patch(shared, voxels).dense(box)

    def contains(self, indices: Array) -> Array:
        """Whether each of (n, 3) voxel indices, anywhere, is in the mask."""
        local = indices - self.box.start
        found = np.asarray(((local >= 0) & (local < self.box.shape)).all(axis=1))
        if self:
            slices, rows, columns = local[found].T
            found[found] = (self._packed[slices, rows, columns >> 3] >> (7 - (columns & 7))) & 1
        return found

    @cached_property
    def count(self) -> int:
        return int(np.bitwise_count(np.frombuffer(self.bits, np.uint8)).sum())

    def drawn_slices(self) -> Array:
        """The indices of the slices that hold a voxel."""
        return np.flatnonzero(self._packed.any(axis=(1, 2))) + self.box.start[0]

    def overlap(self, other: Mask) -> int:
        """The number of voxels in both."""
        shared = self.box & other.box
        return int(np.count_nonzero(self.dense(shared) & other.dense(shared)))

    def on_slices(self, kept: Array) -> Mask:
        """The part on the slices that are true in `kept`, which has an entry for each slice of the grid."""
        own = kept[self.box.slices[0]]
        return self if own.all() else Mask.of(self.dense() & own[:, None, None], self.box.start)

    def __bool__(self) -> bool:
        return bool(self.bits)

    def __and__(self, other: Mask) -> Mask:
        shared = self.box & other.box
        return Mask.of(self.dense(shared) & other.dense(shared), shared.start)

    def __or__(self, other: Mask) -> Mask:
        return Mask.union((self, other))

    def __sub__(self, other: Mask) -> Mask:
        return Mask.of(self.dense() & ~other.dense(self.box), self.box.start)

    @property
    def _packed(self) -> Array:
        slices, rows, columns = self.box.shape
        return np.frombuffer(self.bits, np.uint8).reshape(slices, rows, (columns + 7) // 8)
