"""Measures of how masks agree. The mask comes first and its reference second; what is undefined is None."""

from curate.metrics.objects import missed_and_extra, untouched
from curate.metrics.overlap import Overlap, dice, overlap, volume
from curate.metrics.radial import radial_error
from curate.metrics.surface import Distances, Surface, pairwise_distances, surface_distances

__all__ = [
    "Distances",
    "Overlap",
    "Surface",
    "dice",
    "missed_and_extra",
    "overlap",
    "pairwise_distances",
    "radial_error",
    "surface_distances",
    "untouched",
    "volume",
]
