"""Comparing fusion methods on a cohort, to find which suits it."""

from curate.comparison.compare import compare_methods
from curate.comparison.options import CompareOptions
from curate.comparison.plotting import plot
from curate.comparison.result import Comparison

__all__ = ["CompareOptions", "Comparison", "compare_methods", "plot"]
