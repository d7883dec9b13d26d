"""Voxel data kept only inside its bounding box, so that a lesion never costs a whole scan."""

from collections.abc import Iterable, Sequence
from dataclasses import dataclass, field
from functools import cached_property

import numpy as np

from curate.grid import Array, Box, Triple

_SLAB_VOXELS = 2**22
_FEW_BYTES = 2**11
"""Below this size, a call to numpy costs more than its work."""


def bounding_box(voxels: Array) -> Box:
    """The tightest box around the non-zero voxels of a 3D array, found in one pass in the order of its memory."""
    axes = sorted(range(3), key=lambda axis: (voxels.shape[axis] > 1, -abs(voxels.strides[axis])))
    planes = voxels.transpose(axes)
    # On integers, a bitwise reduction is several times faster than a logical one.
    merge = np.bitwise_or.reduce if voxels.dtype.kind in "iu" else np.logical_or.reduce
    first = last = 0
    if len(planes) != 1:
        first = next((index for index in range(len(planes)) if merge(planes[index], axis=None)), len(planes))
        last = next((index for index in range(len(planes) - 1, first, -1) if merge(planes[index], axis=None)), first)
    if first == len(planes):
        return Box()
    plane = planes[first] if first == last else merge(planes[first : last + 1], axis=0)
    (columns,) = merge(plane, axis=0).nonzero()
    if not len(columns):
        return Box()
    (rows,) = merge(plane[:, columns[0] : columns[-1] + 1], axis=1).nonzero()
    start, stop = (first, int(rows[0]), int(columns[0])), (last + 1, int(rows[-1]) + 1, int(columns[-1]) + 1)
    z, y, x = map(axes.index, range(3))
    return Box((start[z], start[y], start[x]), (stop[z], stop[y], stop[x]))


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
        shared = box & self.box
        if shared.size:
            result[shared.within(box)] = self.values[shared.within(self.box)]
        return result


@dataclass(frozen=True)
class Mask:
    """A set of voxels: its tight box and one bit a voxel. `Mask()` is empty; equal sets compare equal."""

    box: Box = field(default_factory=Box)
    bits: bytes = field(default=b"", repr=False)
    """The voxels of the box, with each row padded to whole bytes."""

    @staticmethod
    def of(voxels: Array, start: Sequence[int] = (0, 0, 0)) -> Mask:
        """The non-zero voxels of a 3D array whose first voxel has the index `start`."""
        box = bounding_box(voxels)
        if not box.size:
            return Mask()
        inside = voxels[box.slices]
        if inside.dtype.kind not in "biu" or inside.itemsize > 1 or inside.strides[2] != 1:
            inside = np.ascontiguousarray(inside != 0)
        return Mask(box.shifted(start), np.packbits(inside, axis=2).tobytes())

    @staticmethod
    def full(box: Box) -> Mask:
        """All the voxels of a box."""
        row = np.packbits(np.ones(box.shape[2], bool)).tobytes()
        return Mask(box, row * (box.shape[0] * box.shape[1])) if box.size else Mask()

    @staticmethod
    def of_packed(rows: Array, start: Sequence[int]) -> Mask:
        """The inverse of `packed`."""
        filled = bounding_box(rows)
        if not filled.size:
            return Mask()
        rows = rows[filled.slices]
        first, last = (int(np.bitwise_or.reduce(rows[:, :, side], axis=None)) for side in (0, -1))
        # The highest bit of the first bytes is the first column, and the lowest bit of the last bytes is the last.
        lowest_bit = last & -last
        columns = 8 - first.bit_length(), 8 * rows.shape[2] + 1 - lowest_bit.bit_length()
        tight = Box((*filled.start[:2], columns[0]), (*filled.stop[:2], columns[1]))
        bits = (_columns(rows, *columns) if columns[0] else rows).tobytes()
        return Mask(tight.shifted(start).shifted((0, 0, 8 * filled.start[2])), bits)

    @staticmethod
    def union(masks: Iterable[Mask]) -> Mask:
        filled = [mask for mask in masks if mask]
        if len(filled) == 1:
            return filled[0]
        if not filled:
            return Mask()
        box = Box.around(mask.box for mask in filled)
        rows = np.zeros(_packed_shape(box), np.uint8)
        for mask in filled:
            own, place = on_bytes(mask.box, box)
            rows[place] |= mask.packed(own)
        return Mask(box, rows.tobytes())

    def packed(self, box: Box) -> Array:
        """A new array of one bit a voxel on any box, as `numpy.packbits` makes along the rows."""
        if box == self.box:
            return self._packed.copy()
        shared = box & self.box
        rows = np.zeros(_packed_shape(box), np.uint8)
        if shared.size:
            slices, lines, columns = shared.within(box)
            first = box.start[2] + columns.start // 8 * 8 - self.box.start[2]
            own = _columns(self._packed[shared.within(self.box)[:2]], first, shared.stop[2] - self.box.start[2])
            rows[slices, lines, columns.start // 8 : (columns.stop + 7) // 8] = own
        return rows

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
        if not self:
            return np.zeros(len(indices), bool)
        slices, rows, columns = (np.subtract(indices[:, axis], self.box.start[axis], dtype=int) for axis in range(3))
        depth, height, width = self.box.shape
        # Read without its sign, an index before the box lies far beyond it.
        in_box = (slices.view(np.uint64) < depth) & (rows.view(np.uint64) < height) & (columns.view(np.uint64) < width)
        bytes_ = self._packed.take((slices * height + rows) * self._packed.shape[2] + (columns >> 3), mode="clip")
        found: Array = in_box & (bytes_ << (columns.astype(np.uint8) & 7) >= 128)
        return found

    @cached_property
    def count(self) -> int:
        return count_bits(self._packed)

    def indices(self) -> Array:
        """The (n, 3) indices of the voxels, row by row."""
        filled_bytes = np.flatnonzero(self._packed != 0)
        bits = np.flatnonzero(np.unpackbits(self._packed.take(filled_bytes)).view(bool))
        slices, rows, bytes_ = np.unravel_index(filled_bytes, self._packed.shape)
        found: Array = (np.column_stack([slices, rows, 8 * bytes_]) + self.box.start).take(bits >> 3, axis=0)
        found[:, 2] += bits & 7
        return found

    def drawn_slices(self) -> Array:
        """The indices of the slices that hold a voxel."""
        return np.flatnonzero(self._packed.any(axis=(1, 2))) + self.box.start[0]

    def overlap(self, other: Mask) -> int:
        """The number of voxels in both."""
        shared = self.box & other.box
        if not shared.size:
            return 0
        # On whole bytes of this mask, only the other's bits have to be shifted.
        shared, place = on_bytes(shared, self.box)
        return count_bits(self._packed[place] & other.packed(shared))

    def on_slices(self, kept: Array) -> Mask:
        """The part on the slices that are true in `kept`, which has an entry for each slice of the grid."""
        own = kept[self.box.slices[0]]
        return self if own.all() else Mask.of_packed(self._packed * own[:, None, None], self.box.start)

    def chosen(self, kept: Array) -> Mask:
        """The voxels that are true in `kept`, which has an entry for each voxel of the mask, row by row."""
        if not kept.any():
            return Mask()
        filled_bytes = np.flatnonzero(self._packed != 0)
        bits = np.unpackbits(self._packed.take(filled_bytes)).view(bool)
        bits[np.flatnonzero(bits)] = kept
        rows = np.zeros_like(self._packed)
        rows.reshape(-1)[filled_bytes] = np.packbits(bits)
        return Mask.of_packed(rows, self.box.start)

    def shifted(self, offset: Sequence[int]) -> Mask:
        """The same shape, moved by whole voxels."""
        return Mask(self.box.shifted(offset), self.bits) if self else self

    def cropped(self, box: Box) -> Mask:
        """The part inside a box."""
        box &= self.box
        return self if box == self.box else Mask.of_packed(self.packed(box), box.start)

    def widened(self, reach: int) -> Mask:
        """The mask with every voxel that lies within so many rows and columns of it, possibly beyond the grid."""
        mask = self
        for rows, columns in ((1, 0), (0, 1)):
            done = 0
            while done < reach:
                step = min(2 * done + 1, reach - done)
                mask = Mask.union([mask.shifted((0, sign * step * rows, sign * step * columns)) for sign in (-1, 0, 1)])
                done += step
        return mask

    def __bool__(self) -> bool:
        return bool(self.bits)

    def __and__(self, other: Mask) -> Mask:
        shared = self.box & other.box
        if not shared.size:
            return Mask()
        shared, place = on_bytes(shared, self.box)
        return Mask.of_packed(self._packed[place] & other.packed(shared), shared.start)

    def __or__(self, other: Mask) -> Mask:
        return Mask.union((self, other))

    def __sub__(self, other: Mask) -> Mask:
        if not (self.box & other.box).size:
            return self
        return Mask.of_packed(self._packed & ~other.packed(self.box), self.box.start)

    @property
    def _packed(self) -> Array:
        return np.frombuffer(self.bits, np.uint8).reshape(_packed_shape(self.box))


def masks_by_value(values: Array, start: Sequence[int] = (0, 0, 0), most: int = 1000) -> dict[int, Mask] | None:
    """The mask of each value but 0 in a 3D array of whole numbers; None if there are more than `most`."""
    slabs_by_value: dict[int, list[Mask]] = {}
    depth = max(_SLAB_VOXELS // max(values[:1].size, 1), 1)
    for first in range(0, len(values), depth):
        box = bounding_box(values[first : first + depth]).shifted((first, 0, 0))
        if not box.size:
            continue
        # A slab stays in the processor's cache, and every value in it starts a run along a row.
        slab = np.ascontiguousarray(values[box.slices])
        flat, corner = slab.reshape(-1), box.shifted(start).start
        present = np.unique(flat[np.append(0, 1 + np.flatnonzero(flat[1:] != flat[:-1]))])
        if len(slabs_by_value.keys() | set(present[present != 0].tolist())) > most:
            return None
        for value in present[present != 0]:
            slabs_by_value.setdefault(int(value), []).append(Mask.of(slab == value, corner))
    return {value: Mask.union(slabs_by_value[value]) for value in sorted(slabs_by_value)}


def count_bits(packed: Array) -> int:
    """The number of set bits. Most are counted in words of 64, which is faster than byte by byte."""
    flat = packed.reshape(-1)
    if flat.size < _FEW_BYTES:
        return int.from_bytes(flat.tobytes()).bit_count()
    in_words = flat.size // 8 * 8
    return int(np.bitwise_count(flat[:in_words].view(np.uint64)).sum() + np.bitwise_count(flat[in_words:]).sum())


def on_bytes(box: Box, outer: Box) -> tuple[Box, tuple[slice, ...]]:
    """`box` widened to start on a byte of an array packed on `outer`, and its index in that array."""
    slices, rows, columns = box.within(outer)
    widened = Box((*box.start[:2], box.start[2] - columns.start % 8), box.stop)
    return widened, (slices, rows, slice(columns.start // 8, (columns.stop + 7) // 8))


def _packed_shape(box: Box) -> Triple:
    slices, rows, columns = box.shape
    return slices, rows, (columns + 7) // 8


def _columns(rows: Array, first: int, stop: int) -> Array:
    """The columns from `first` up to `stop`, packed anew. `first` may lie up to 7 columns before the array."""
    skip, shift = divmod(int(first), 8)
    width = (stop - first + 7) // 8
    part = rows[:, :, max(skip, 0) : skip + width + 1]
    wide = np.zeros((*rows.shape[:2], width + 1), np.uint8)
    wide[:, :, int(skip < 0) :][:, :, : part.shape[2]] = part
    if shift:
        # Shifting the whole buffer is much faster than row by row; only the spare bytes get a neighbour's bits.
        flat = wide.reshape(-1)
        carried = flat[1:] >> (8 - shift)
        flat *= np.uint8(1 << shift)
        flat[:-1] |= carried
    wide[:, :, width - 1] &= (0xFF << int(first - stop) % 8) & 0xFF
    return wide[:, :, :width]
