"""Measures of how well two masks agree, on plain arrays. The mask comes first and its reference second.

The functions of this package are public. Its modules work on curate's own `Mask` and `Grid`, and are private:
`registry` lists every measure, and `statistics` holds every interval and test.
"""

from curate.metrics.arrays import *  # noqa: F403
from curate.metrics.arrays import __all__ as __all__
