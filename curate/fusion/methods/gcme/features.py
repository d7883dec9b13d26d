"""The 181 features of section 2, computed only at the voxels that are asked for.

| Columns | Features |
|---|---|
| 4 | The mean, variance, skewness and kurtosis of the intensity in a patch around the voxel |
| 81 | The entropy of each of eight texture maps and the curvature map, in each of the patch's nine sectors |
| 96 | The local mean of three maps, at each of 32 context points around the voxel |
"""

import math
from collections.abc import Iterator
from typing import NamedTuple

import numpy as np

from curate.fusion.methods.gcme.maps import BORDER, feature_maps
from curate.fusion.noise import noise_scales
from curate.grid import Array, Box
from curate.kernels import kernel
from curate.model import Image

RADIUS = 15
"""The patch reaches this far from its voxel, and so is 31 pixels wide."""
TEXTURE_EDGES = tuple(2.0**power for power in range(-9, -2))
CURVATURE_EDGES = (-1 / 8, -1 / 32, -1 / 128, 0.0, 1 / 128, 1 / 32, 1 / 8)
"""These edges divide a map's values into the eight bins whose entropy is taken."""

_BIN_EDGES = np.array([TEXTURE_EDGES] * 8 + [CURVATURE_EDGES], np.float32)
_ENTROPY_MAPS = len(_BIN_EDGES)
_SECTORS = 9
_CONTEXT_MAPS = (9, 6, 8)
"""The positions in `feature_maps` of the intensity, the texture at 90° and scale 1, and the curvature."""
_CONTEXT_OFFSETS = np.array(
    [
        (round(distance * math.sin(ray * math.pi / 4)), round(distance * math.cos(ray * math.pi / 4)))
        for distance in (3, 8, 15, 22)
        for ray in range(8)
    ]
)
_FIRST_ENTROPY_COLUMN = 4
_FIRST_CONTEXT_COLUMN = _FIRST_ENTROPY_COLUMN + _ENTROPY_MAPS * _SECTORS
FEATURE_COUNT = _FIRST_CONTEXT_COLUMN + len(_CONTEXT_OFFSETS) * len(_CONTEXT_MAPS)

_REACH = 23
"""A voxel's features read the maps this far away: at the farthest context point and its neighbours."""
_TILE_SIDE = 256
"""Maps are computed for one tile of this size at a time, which bounds the memory."""
_SCALING_SAMPLES = 100_000
"""About this many pixels decide how the intensities are scaled."""
_LEAST_VARIANCE = 1.5
"""A mixture of channels shows something if it varies this much, in units of their noise. Noise alone reaches 0.8."""


def _sector_tables() -> tuple[Array, Array, Array]:
    """Return three tables that describe the disc inside the patch.

    The first holds the offsets of the disc's pixels, sorted by sector, and the second says where each sector starts
    among them. The third holds −p·log p by sector and by the number of the sector's pixels that fall into one bin.
    """
    offsets = np.argwhere(np.ones((2 * RADIUS + 1, 2 * RADIUS + 1))) - RADIUS
    offsets = offsets[np.square(offsets).sum(axis=1) <= RADIUS**2]
    degrees = np.degrees(np.arctan2(*offsets.T)) % 360
    sector = (degrees // (360 // _SECTORS)).astype(int)
    sizes = np.bincount(sector)
    shares = np.arange(256) / sizes[:, None]
    terms = -shares * np.log(shares.clip(1e-9))
    return offsets[sector.argsort(kind="stable")], np.append(0, sizes.cumsum()), terms.astype(np.float32)


_DISC, _SECTOR_STARTS, _ENTROPY_TERMS = _sector_tables()


class Features:
    """The features of an image in a box. Its intensities are scaled so that those in the box span 0 to 1.

    An image of several channels is mixed into up to `most_greys` grey images, whose features follow one another.
    """

    def __init__(self, image: Image, box: Box, most_greys: int = 1) -> None:
        self._read_box = box.grown((0, _REACH + BORDER, _REACH + BORDER)) & image.grid.box
        self._pixels = image.read(self._read_box)
        inside = self._pixels[box.within(self._read_box)]
        step = math.ceil(math.sqrt(box.size / _SCALING_SAMPLES))
        sample = inside[:, ::step, ::step].reshape(-1, self._pixels.shape[3])
        if len(image.channels) > 1:
            self._greys = _grey_scales(sample, noise_scales(inside), most_greys)
        else:
            self._greys = _grey_scales(sample, np.ones(sample.shape[1]), 1)

    def at(self, voxels: Array) -> Array:
        """Return a float32 row of features for each (slice, row, column) in `voxels`, which must lie in the box."""
        values = np.empty((len(voxels), FEATURE_COUNT * len(self._greys)), np.float32)
        for positions, batch in self.batches(voxels):
            values[positions] = batch
        return values

    def batches(self, voxels: Array) -> Iterator[tuple[Array, Array]]:
        """Yield, for one tile after another, the positions in `voxels` that lie in it and their features."""
        if not len(voxels):
            return
        tiles = tile_numbers(voxels, _TILE_SIDE)
        order = tiles.argsort(kind="stable")
        for positions in np.split(order, np.flatnonzero(np.diff(tiles[order])) + 1):
            slice_index, in_plane = voxels[positions[0], 0], voxels[positions, 1:]
            start, stop = in_plane.min(axis=0) - _REACH, in_plane.max(axis=0) + _REACH + 1
            centres = np.ascontiguousarray(in_plane - start, np.int64)
            values = np.empty((len(self._greys), len(positions), FEATURE_COUNT), np.float32)
            for scale, own_values in zip(self._greys, values):
                maps = feature_maps(self._grey_plane(scale, slice_index, start - BORDER, stop + BORDER))
                _fill_statistics(maps[-1], centres, own_values)
                _fill_entropies(_bin_shifts(maps), centres, own_values)
                _fill_context(maps, centres, own_values)
            yield positions, values.transpose(1, 0, 2).reshape(len(positions), -1)

    def _grey_plane(self, scale: _GreyScale, slice_index: int, start: Array, stop: Array) -> Array:
        """Return the scaled intensities of a rectangle of one slice. Beyond the image, its edge is repeated."""
        start, stop = start - self._read_box.start[1:], stop - self._read_box.start[1:]
        low, high = np.maximum(start, 0), np.minimum(stop, self._read_box.shape[1:])
        pixels = self._pixels[slice_index - self._read_box.start[0], low[0] : high[0], low[1] : high[1]]
        weighted = (pixels[..., channel] * weight for channel, weight in enumerate(scale.weights) if weight)
        grey = sum(weighted, np.full(pixels.shape[:2], -scale.darkest))
        # Outliers beyond the box, and values that are not numbers, must not overflow the moments.
        grey = np.fmin(np.fmax(grey, -1), 2).astype(np.float32, order="C")
        return np.pad(grey, np.column_stack([low - start, stop - high]), mode="edge")


class _GreyScale(NamedTuple):
    """The weights of an image's components, and the value to subtract, that give grey values from 0 to 1."""

    weights: Array
    darkest: float


def _grey_scales(pixels: Array, factors: Array, most: int) -> list[_GreyScale]:
    """Return the projections of these pixels, each component times its factor, on their directions of most variance.

    That keeps a contrast that lies in the hue alone, or in one channel alone.
    """
    pixels = pixels[np.isfinite(pixels).all(axis=1)].astype(float)
    if not len(pixels):
        pixels = np.zeros((1, pixels.shape[1]))
    centred = (pixels - pixels.mean(axis=0)) * factors
    squares, directions = np.linalg.eigh(centred.T @ centred)
    count = int(np.clip(np.count_nonzero(squares > _LEAST_VARIANCE * len(pixels)), 1, most))
    scales = []
    for direction in directions.T[::-1][:count]:
        # The sign of an eigenvector is arbitrary, so one is chosen.
        weights = direction * np.sign(max(direction, key=abs)) * factors
        grey = pixels @ weights
        span = np.ptp(grey) or 1.0
        scales.append(_GreyScale(weights / span, grey.min() / span))
    return scales


def tile_numbers(voxels: Array, side: int) -> Array:
    """Cut each slice into square tiles, and return the number of the tile in which each voxel lies."""
    tiles = [(along - along.min()) // step for along, step in zip(voxels.T, (1, side, side))]
    return np.asarray(np.ravel_multi_index(tiles, [along.max() + 1 for along in tiles]))


def _bin_shifts(maps: Array) -> Array:
    """Return, by (row, column, map), eight times the bin of each value: the bit at which that bin's count starts."""
    bins = np.zeros(maps[:_ENTROPY_MAPS].shape, np.uint8)
    for edges in _BIN_EDGES.T:
        bins += (maps[:_ENTROPY_MAPS] > edges[:, None, None]).view(np.uint8)
    return np.stack(list(bins * 8), axis=2)


@kernel(fastmath=True)
def _fill_statistics(plane: Array, centres: Array, values: Array) -> None:
    """Write the mean, variance, skewness and kurtosis of each centre's patch into `values`."""
    side = 2 * RADIUS + 1
    for voxel in range(len(centres)):
        row, column = centres[voxel, 0], centres[voxel, 1]
        # The first four powers are summed about the centre's value, so that a flat patch has no variance at all.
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
        divisor = max(variance, 1e-12)
        values[voxel, 0] = origin + mean
        values[voxel, 1] = variance
        values[voxel, 2] = (third - 3 * mean * second + 2 * mean * square) / (divisor * np.sqrt(divisor))
        values[voxel, 3] = (fourth - 4 * mean * third + 6 * square * second - 3 * square * square) / (divisor * divisor)


@kernel(fastmath=True)
def _fill_entropies(bin_shifts: Array, centres: Array, values: Array) -> None:
    """Write the entropy of each map in each sector around each centre into `values`.

    A sector has under 256 pixels, so its histogram of eight bins fits into the eight bytes of one integer.
    """
    histograms = np.empty(_ENTROPY_MAPS, np.int64)
    for voxel in range(len(centres)):
        for sector in range(_SECTORS):
            for map_index in range(_ENTROPY_MAPS):
                histograms[map_index] = 0
            for pixel in range(_SECTOR_STARTS[sector], _SECTOR_STARTS[sector + 1]):
                # Unsigned indices spare numba its check for negative ones.
                row = np.uint64(centres[voxel, 0] + _DISC[pixel, 0])
                column = np.uint64(centres[voxel, 1] + _DISC[pixel, 1])
                for map_index in range(_ENTROPY_MAPS):
                    histograms[map_index] += 1 << bin_shifts[row, column, map_index]
            for map_index in range(_ENTROPY_MAPS):
                entropy = np.float32(0)
                for shift in range(0, 64, 8):
                    entropy += _ENTROPY_TERMS[sector, (histograms[map_index] >> shift) & 255]
                values[voxel, _FIRST_ENTROPY_COLUMN + _SECTORS * map_index + sector] = entropy


@kernel(fastmath=True)
def _fill_context(maps: Array, centres: Array, values: Array) -> None:
    """Write the mean of 3×3 pixels at each context point of each centre into `values`."""
    for voxel in range(len(centres)):
        for point in range(len(_CONTEXT_OFFSETS)):
            top = centres[voxel, 0] + _CONTEXT_OFFSETS[point, 0] - 1
            left = centres[voxel, 1] + _CONTEXT_OFFSETS[point, 1] - 1
            for which in range(len(_CONTEXT_MAPS)):
                total = np.float32(0)
                for y in range(3):
                    for x in range(3):
                        total += maps[np.uint64(_CONTEXT_MAPS[which]), np.uint64(top + y), np.uint64(left + x)]
                values[voxel, _FIRST_CONTEXT_COLUMN + len(_CONTEXT_MAPS) * point + which] = total / 9
