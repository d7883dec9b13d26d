"""The texture and curvature maps of one slice (sections 2.2 and 2.3)."""

import numpy as np

from curate.grid import Array
from curate.kernels import kernel

WAVELENGTHS = (4, 8)
"""In pixels, for the paper's scales 0.5 and 1. The envelope's σ is half a wavelength."""
ORIENTATIONS = (0, 45, 90, 135)
RIM = 10
"""The maps lack this many pixels on each side: 2.5 σ of the wider filter."""


def _taps(wavelength: int, degrees: int) -> Array:
    """A Gabor filter with a round envelope is the product of one down the rows and one across the columns."""
    sigma, angle = wavelength / 2, np.radians(degrees)
    offsets = np.arange(-2.5 * sigma, 2.5 * sigma + 1)
    envelope = np.exp(-0.5 * (offsets / sigma) ** 2)
    down, across = (2 * np.pi * offsets * part / wavelength for part in (np.sin(angle), np.cos(angle)))
    waves = np.array([np.cos(down), np.sin(down), np.cos(across), np.sin(across)])
    return np.asarray(waves * envelope / envelope.sum(), np.float32)


_BANK = [_taps(wavelength, degrees) for wavelength in WAVELENGTHS for degrees in ORIENTATIONS]


def maps_of(plane: Array) -> Array:
    """(map, row, column) of a float32 plane: eight Gabor magnitudes, the mean curvature, and the plane itself."""
    maps = np.empty((len(_BANK) + 2, plane.shape[0] - 2 * RIM, plane.shape[1] - 2 * RIM), np.float32)
    for taps, texture in zip(_BANK, maps):
        _gabor(plane, taps, texture)
    maps[-2] = _mean_curvature(plane[RIM - 1 : 1 - RIM, RIM - 1 : 1 - RIM])
    maps[-1] = plane[RIM:-RIM, RIM:-RIM]
    return maps


def _mean_curvature(height: Array) -> Array:
    """Of the intensity seen as a surface, by central differences."""
    across = (height[:, 2:] - height[:, :-2]) / 2
    x, xy = across[1:-1], (across[2:] - across[:-2]) / 2
    above, below, twice = height[:-2, 1:-1], height[2:, 1:-1], 2 * height[1:-1, 1:-1]
    y, yy, xx = (below - above) / 2, above + below - twice, height[1:-1, 2:] + height[1:-1, :-2] - twice
    stretch = 1 + x * x + y * y
    curvature: Array = ((1 + y * y) * xx - 2 * x * y * xy + (1 + x * x) * yy) / (2 * stretch * np.sqrt(stretch))
    return curvature


@kernel(fastmath=True)
def _gabor(plane: Array, taps: Array, magnitude: Array) -> None:
    length, width = taps.shape[1], magnitude.shape[1]
    skip = RIM - length // 2
    lines = np.empty((4, plane.shape[1]), np.float32)
    real, imaginary, even, odd = lines[0], lines[1], lines[2], lines[3]
    for row in range(magnitude.shape[0]):
        for x in range(len(real)):
            real[x] = imaginary[x] = even[x] = odd[x] = 0
        for tap in range(length):
            source, cosine, sine = plane[row + skip + tap], taps[0, tap], taps[1, tap]
            for x in range(len(real)):
                real[x] += cosine * source[x]
                imaginary[x] += sine * source[x]
        for tap in range(length):
            a, b, cosine, sine = real[skip + tap :], imaginary[skip + tap :], taps[2, tap], taps[3, tap]
            for x in range(width):
                even[x] += cosine * a[x] - sine * b[x]
                odd[x] += sine * a[x] + cosine * b[x]
        for x in range(width):
            magnitude[row, x] = np.sqrt(even[x] * even[x] + odd[x] * odd[x])
