"""The 181 features of section 2, computed only at the voxels that are asked for.

Columns: 4 intensity statistics, 8×9 texture and 9 curvature entropies (map by sector), and 32×3 context means.
"""

import math
from collections.abc import Iterator

import numpy as np

from curate.fusion.methods.gcme.maps import RIM, maps_of
from curate.grid import Array, Box
from curate.kernels import kernel
from curate.model import Image

COUNT = 181
RADIUS = 15
"""Of the 31×31 patch."""
TEXTURE_EDGES = tuple(2.0**power for power in range(-9, -2))
CURVATURE_EDGES = (-1 / 8, -1 / 32, -1 / 128, 0.0, 1 / 128, 1 / 32, 1 / 8)

_REACH = 23
"""The farthest context point, and its neighbour."""
_TILE = 256
_SCALE_SAMPLES = 100_000
_EDGES = np.array([TEXTURE_EDGES] * 8 + [CURVATURE_EDGES], np.float32)
_CONTEXT_MAPS = (9, 6, 8)
"""Intensity, texture at 90° and scale 1, and curvature."""
_CONTEXT = np.array(
    [
        (round(distance * math.sin(ray * math.pi / 4)), round(distance * math.cos(ray * math.pi / 4)))
        for distance in (3, 8, 15, 22)
        for ray in range(8)
    ]
)


def _sectors() -> tuple[Array, Array, Array]:
    """The offsets of the disc's pixels, sector by sector; where each sector starts; and its −p·log p by count."""
    offsets = np.argwhere(np.ones((2 * RADIUS + 1,) * 2)) - RADIUS
    offsets = offsets[np.square(offsets).sum(axis=1) <= RADIUS**2]
    sector = (np.degrees(np.arctan2(*offsets.T)) % 360 // 40).astype(int)
    sizes = np.bincount(sector)
    shares = np.arange(256) / sizes[:, None]
    terms = -shares * np.log(shares.clip(1e-9))
    return offsets[sector.argsort(kind="stable")], np.append(0, sizes.cumsum()), terms.astype(np.float32)


_DISC, _SECTOR_STARTS, _ENTROPY_TERMS = _sectors()


class Features:
    """An image's features, with intensities scaled so that those in `box` span [0, 1]."""

    def __init__(self, image: Image, box: Box) -> None:
        self._seen = box.grown((0, _REACH + RIM, _REACH + RIM)) & image.grid.box
        self._pixels = image.read(self._seen)
        step = math.ceil(math.sqrt(box.size / _SCALE_SAMPLES))
        sample = self._pixels[box.within(self._seen)][:, ::step, ::step].reshape(-1, self._pixels.shape[3])
        sample = sample[np.isfinite(sample).all(axis=1)].astype(float)
        if not len(sample):
            sample = np.zeros((1, sample.shape[1]))
        # Colour becomes grey along its direction of most variance, which keeps a contrast in hue alone.
        centred = sample - sample.mean(axis=0)
        direction = np.linalg.eigh(centred.T @ centred).eigenvectors[:, -1]
        direction *= np.sign(max(direction, key=abs))
        grey = sample @ direction
        span = np.ptp(grey) or 1.0
        self._mixture, self._floor = direction / span, grey.min() / span

    def at(self, voxels: Array) -> Array:
        """(n, 181) float32, for (n, 3) indices of voxels in the box."""
        values = np.empty((len(voxels), COUNT), np.float32)
        for positions, batch in self.batches(voxels):
            values[positions] = batch
        return values

    def batches(self, voxels: Array) -> Iterator[tuple[Array, Array]]:
        """The same a tile at a time, so that memory is bounded: (positions in `voxels`, their features)."""
        if not len(voxels):
            return
        keys = squares(voxels, _TILE)
        order = keys.argsort(kind="stable")
        for positions in np.split(order, np.flatnonzero(np.diff(keys[order])) + 1):
            own = voxels[positions]
            start, stop = own[:, 1:].min(axis=0) - _REACH, own[:, 1:].max(axis=0) + _REACH + 1
            maps = maps_of(self._plane(own[0, 0], start - RIM, stop + RIM))
            values = np.empty((len(own), COUNT), np.float32)
            centres = np.ascontiguousarray(own[:, 1:] - start, np.int64)
            _statistics(maps[-1], centres, values)
            _entropies(_shifts(maps), centres, values)
            _context(maps, centres, values)
            yield positions, values

    def _plane(self, index: int, start: Array, stop: Array) -> Array:
        """Scaled intensities. Beyond the image, its edge is repeated."""
        start, stop = start - self._seen.start[1:], stop - self._seen.start[1:]
        low, high = np.maximum(start, 0), np.minimum(stop, self._seen.shape[1:])
        pixels = self._pixels[index - self._seen.start[0], low[0] : high[0], low[1] : high[1]]
        grey = sum((pixels[..., channel] * weight for channel, weight in enumerate(self._mixture)), -self._floor)
        # Outliers beyond the box, and values that are not numbers, must not overflow the moments.
        grey = np.fmin(np.fmax(grey, -1), 2).astype(np.float32, order="C")
        return np.pad(grey, np.column_stack([low - start, stop - high]), mode="edge")


def squares(voxels: Array, side: int) -> Array:
    """For each voxel, a number that it shares with the others in its square of its slice."""
    cells = [(along - along.min()) // step for along, step in zip(voxels.T, (1, side, side))]
    return np.asarray(np.ravel_multi_index(cells, [along.max() + 1 for along in cells]))


def _shifts(maps: Array) -> Array:
    """(row, column, map): eight times each value's bin."""
    bins = np.zeros(maps[:-1].shape, np.uint8)
    for edges in _EDGES.T:
        bins += (maps[:-1] > edges[:, None, None]).view(np.uint8)
    return np.stack(list(bins * 8), axis=2)


@kernel(fastmath=True)
def _statistics(plane: Array, centres: Array, values: Array) -> None:
    side = 2 * RADIUS + 1
    for n in range(len(centres)):
        row, column = centres[n, 0], centres[n, 1]
        # Sums are taken about the centre's value, so that a flat patch has no variance at all.
        origin = np.float64(plane[row, column])
        first = second = third = fourth = 0.0
        for y in range(row - RADIUS, row + RADIUS + 1):
            line = plane[y, column - RADIUS :]
            for x in range(side):
                value = line[x] - origin
                square = value * value
                first, second = first + value, second + square
                third, fourth = third + square * value, fourth + square * square
        mean, second, third, fourth = first / side**2, second / side**2, third / side**2, fourth / side**2
        square = mean * mean
        variance = second - square
        spread = max(variance, 1e-12)
        values[n, 0], values[n, 1] = origin + mean, variance
        values[n, 2] = (third - 3 * mean * second + 2 * mean * square) / (spread * np.sqrt(spread))
        values[n, 3] = (fourth - 4 * mean * third + 6 * square * second - 3 * square * square) / (spread * spread)


@kernel(fastmath=True)
def _entropies(shifts: Array, centres: Array, values: Array) -> None:
    """A sector has under 256 pixels, so its histogram of eight bins fits the bytes of one integer."""
    histograms = np.empty(9, np.int64)
    for n in range(len(centres)):
        for sector in range(9):
            for layer in range(9):
                histograms[layer] = 0
            for pixel in range(_SECTOR_STARTS[sector], _SECTOR_STARTS[sector + 1]):
                row, column = np.uint64(centres[n, 0] + _DISC[pixel, 0]), np.uint64(centres[n, 1] + _DISC[pixel, 1])
                for layer in range(9):
                    histograms[layer] += 1 << shifts[row, column, layer]
            for layer in range(9):
                entropy = np.float32(0)
                for shift in range(0, 64, 8):
                    entropy += _ENTROPY_TERMS[sector, (histograms[layer] >> shift) & 255]
                values[n, 4 + 9 * layer + sector] = entropy


@kernel(fastmath=True)
def _context(maps: Array, centres: Array, values: Array) -> None:
    for n in range(len(centres)):
        for point in range(32):
            top, left = centres[n, 0] + _CONTEXT[point, 0] - 1, centres[n, 1] + _CONTEXT[point, 1] - 1
            for kind in range(3):
                total = np.float32(0)
                for y in range(3):
                    for x in range(3):
                        total += maps[np.uint64(_CONTEXT_MAPS[kind]), np.uint64(top + y), np.uint64(left + x)]
                values[n, 85 + 3 * point + kind] = total / 9
