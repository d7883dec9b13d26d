"""Which fusion method suits a cohort."""

from curate.comparison.comparison import Comparison, compare_methods
from curate.comparison.options import CompareOptions
from curate.comparison.plotting import plot

__all__ = ["CompareOptions", "Comparison", "compare_methods", "plot"]
