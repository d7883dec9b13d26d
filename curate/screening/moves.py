"""The ways in which software and people misplace a mask, each as the move that would put it back."""

from collections.abc import Iterator
from functools import cache
from itertools import product
from typing import NamedTuple

import numpy as np

from curate.grid import Array, Box, Grid, Triple, triple
from curate.mask import Mask

COARSE_CELLS = 2**15
"""A shift is first sought on about this many voxels, and then refined on all."""


class Flip(NamedTuple):
    """New axis `i` runs along old axis `axes[i]`, backwards if `backwards[i]`."""

    axes: Triple
    backwards: tuple[bool, ...]

    @property
    def steps(self) -> int:
        """The number of mirrorings and exchanges that make it up."""
        return (self.axes != (0, 1, 2)) + sum(self.backwards)

    def box(self, box: Box, grid: Grid) -> Box:
        ends = [(box.start[axis], box.stop[axis], grid.shape[axis]) for axis in self.axes]
        moved = [(side - b, side - a) if back else (a, b) for (a, b, side), back in zip(ends, self.backwards)]
        return Box(*map(triple, zip(*moved)))

    def mask(self, mask: Mask, grid: Grid) -> Mask:
        voxels = np.flip(mask.dense().transpose(self.axes), tuple(np.flatnonzero(self.backwards)))
        return Mask.of(voxels, self.box(mask.box, grid).start)


def flips(grid: Grid) -> Iterator[Flip]:
    """Every mirroring, quarter turn and exchange of two axes that maps the grid onto itself."""
    ways = [(False, True) if side > 1 else (False,) for side in grid.shape]
    for axes in (0, 1, 2), (0, 2, 1), (2, 1, 0), (1, 0, 2):
        if triple(grid.shape[axis] for axis in axes) == grid.shape:
            candidates = (Flip(axes, backwards) for backwards in product(*ways))
            yield from (flip for flip in candidates if flip.steps)


def inverse(mask: Mask, grid: Grid) -> Mask:
    """The background, on the slices that the mask reaches."""
    box = Box((mask.box.start[0], 0, 0), (mask.box.stop[0], *grid.shape[1:]))
    whole_row = np.packbits(np.ones(grid.shape[2], bool))
    return Mask.of_packed(mask.packed(box) ^ whole_row, box.start)


def shifted_within(mask: Mask, offset: Triple, image: Box) -> Mask:
    """The mask moved, without what leaves the image."""
    return mask.shifted(offset).cropped(image)


def best_shift(mask: Mask, target: Mask, image: Box) -> Triple:
    """The offset at which the mask matches the target best; the shortest, if several do.

    What was pushed out of the image is lost, and is not held against the mask.
    """
    sides = np.maximum(mask.box.shape, target.box.shape)
    strides = np.ones(3, int)
    while (sides / strides).prod() > COARSE_CELLS:
        strides[(sides / strides).argmax()] += 1
    offset = _correlation_peak(_coarse(mask, strides), _coarse(target, strides)) * strides
    offset += np.subtract(target.box.start, mask.box.start)

    @cache
    def score(offset: Triple) -> tuple[float, int]:
        visible = target.cropped(image.shifted(offset))
        return mask.shifted(offset).overlap(visible) / (mask.count + visible.count), -sum(step**2 for step in offset)

    best = max(triple(offset), _by_ends(mask.box, target.box, image), key=score)
    # From there it climbs to the best offset, in long steps and then in single voxels.
    directions = np.diag(sides > 1)[sides > 1].astype(int)
    for step in sorted({1, (int(strides.max()) + 1) // 2}, reverse=True):
        moves = step * np.concatenate([0 * directions[:1], directions, -directions])
        while len(moves) and (nearby := max(map(triple, best + moves), key=score)) != best:
            best = nearby
    return best


def _by_ends(box: Box, target: Box, image: Box) -> Triple:
    """The offset that aligns two boxes. A remnant at the image's border belongs at the target's far end."""
    starts, stops = np.subtract(target.start, box.start), np.subtract(target.stop, box.stop)
    cut_before, cut_after = np.equal(box.start, image.start), np.equal(box.stop, image.stop)
    return triple(np.select([cut_before == cut_after, cut_before], [(starts + stops) // 2, stops], starts))


def _coarse(mask: Mask, strides: Array) -> Array:
    rows = mask.packed(mask.box)[:: strides[0], :: strides[1]]
    return np.unpackbits(rows, axis=2, count=mask.box.shape[2])[:, :, :: strides[2]].astype(np.float32)


def _correlation_peak(ours: Array, theirs: Array) -> Array:
    # Powers of two and three are fast to transform.
    needed = np.add(ours.shape, theirs.shape) - 1
    shape = [int(min(factor << int(np.ceil(np.log2(max(n / factor, 1)))) for factor in (1, 3, 5))) for n in needed]
    axes = (0, 1, 2)
    spectrum = np.fft.rfftn(theirs, shape, axes) * np.fft.rfftn(np.flip(ours), shape, axes)
    peak: Array = np.add(np.unravel_index(np.fft.irfftn(spectrum, shape, axes).argmax(), shape), 1) - ours.shape
    return peak
