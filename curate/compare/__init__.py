"""Which fusion method suits a cohort."""

from curate.compare.comparison import Comparison, compare_methods
from curate.compare.options import CompareOptions
from curate.compare.plotting import plot

__all__ = ["CompareOptions", "Comparison", "compare_methods", "plot"]
