"""Putting channels that are measured in different units on one scale."""

import numpy as np

from curate.grid import Array

_SAMPLED_ROWS = 2000
"""This many rows of pixels give the noise to within a few per cent."""


def noise_scales(pixels: Array) -> Array:
    """Return a factor for each component of (slice, row, column, component) pixels, which makes its noise about 1.

    The noise is the mean difference between neighbours in a row. A component that is constant gets the factor 0.
    """
    slices, rows, _, _ = pixels.shape
    chosen = np.arange(0, slices * rows, slices * rows // _SAMPLED_ROWS + 1)
    with np.errstate(invalid="ignore"):
        differences = np.abs(np.diff(pixels[chosen // rows, chosen % rows].astype(float), axis=1))
    is_finite = np.isfinite(differences)
    noise = differences.sum(axis=(0, 1), where=is_finite) / np.maximum(is_finite.sum(axis=(0, 1)), 1)
    return np.asarray(np.divide(1, noise, out=np.zeros_like(noise), where=noise > 0))
