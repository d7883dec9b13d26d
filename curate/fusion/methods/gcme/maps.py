"""The texture and curvature maps of one slice (sections 2.2 and 2.3)."""

import numpy as np

from curate.grid import Array
from curate.kernels import kernel

WAVELENGTHS = (4, 8)
"""The Gabor filters' wavelengths in pixels, for the paper's scales 0.5 and 1. Their σ is half a wavelength."""
ORIENTATIONS = (0, 45, 90, 135)
"""The Gabor filters' directions in degrees."""
BORDER = 10
"""The maps are smaller than their slice by this many pixels on each side, which is 2.5 σ of the wider filter."""


def _gabor_taps(wavelength: int, degrees: int) -> Array:
    """Return a Gabor filter as four rows: its real and imaginary taps down the image, and then those across it.

    A Gabor filter with a round envelope is the product of these two one-dimensional filters.
    """
    sigma, angle = wavelength / 2, np.radians(degrees)
    offsets = np.arange(-2.5 * sigma, 2.5 * sigma + 1)
    envelope = np.exp(-0.5 * (offsets / sigma) ** 2)
    phase_down = 2 * np.pi * offsets * np.sin(angle) / wavelength
    phase_across = 2 * np.pi * offsets * np.cos(angle) / wavelength
    waves = np.array([np.cos(phase_down), np.sin(phase_down), np.cos(phase_across), np.sin(phase_across)])
    return np.asarray(waves * envelope / envelope.sum(), np.float32)


_FILTER_BANK = [_gabor_taps(wavelength, degrees) for wavelength in WAVELENGTHS for degrees in ORIENTATIONS]


def feature_maps(plane: Array) -> Array:
    """Return ten maps of a float32 slice: eight Gabor magnitudes, the mean curvature, and the intensity itself."""
    maps = np.empty((len(_FILTER_BANK) + 2, plane.shape[0] - 2 * BORDER, plane.shape[1] - 2 * BORDER), np.float32)
    for taps, texture in zip(_FILTER_BANK, maps):
        _gabor_magnitude(plane, taps, texture)
    maps[-2] = _mean_curvature(plane[BORDER - 1 : 1 - BORDER, BORDER - 1 : 1 - BORDER])
    maps[-1] = plane[BORDER:-BORDER, BORDER:-BORDER]
    return maps


def _mean_curvature(height: Array) -> Array:
    """Return the mean curvature of the intensity, seen as a surface, without the outermost pixels.

    The derivatives are central differences. They are named by their axes, with x across the image and y down it.
    """
    above, below = height[:-2, 1:-1], height[2:, 1:-1]
    left, right = height[1:-1, :-2], height[1:-1, 2:]
    twice_centre = 2 * height[1:-1, 1:-1]
    slope_across = (height[:, 2:] - height[:, :-2]) / 2
    x, y = slope_across[1:-1], (below - above) / 2
    xx, yy = right + left - twice_centre, above + below - twice_centre
    xy = (slope_across[2:] - slope_across[:-2]) / 2
    stretch = 1 + x * x + y * y
    curvature: Array = ((1 + y * y) * xx - 2 * x * y * xy + (1 + x * x) * yy) / (2 * stretch * np.sqrt(stretch))
    return curvature


@kernel(fastmath=True)
def _gabor_magnitude(plane: Array, taps: Array, magnitude: Array) -> None:
    """Fill `magnitude` row by row. The plane is filtered downwards, and that complex line is then filtered across."""
    length, width = taps.shape[1], magnitude.shape[1]
    skip = BORDER - length // 2
    lines = np.empty((4, plane.shape[1]), np.float32)
    down_real, down_imaginary, real, imaginary = lines[0], lines[1], lines[2], lines[3]
    for row in range(magnitude.shape[0]):
        for x in range(len(real)):
            down_real[x] = down_imaginary[x] = real[x] = imaginary[x] = 0
        for tap in range(length):
            source, cosine, sine = plane[row + skip + tap], taps[0, tap], taps[1, tap]
            for x in range(len(real)):
                down_real[x] += cosine * source[x]
                down_imaginary[x] += sine * source[x]
        for tap in range(length):
            source_real, source_imaginary = down_real[skip + tap :], down_imaginary[skip + tap :]
            cosine, sine = taps[2, tap], taps[3, tap]
            for x in range(width):
                real[x] += cosine * source_real[x] - sine * source_imaginary[x]
                imaginary[x] += sine * source_real[x] + cosine * source_imaginary[x]
        for x in range(width):
            magnitude[row, x] = np.sqrt(real[x] * real[x] + imaginary[x] * imaginary[x])
