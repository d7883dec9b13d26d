"""The public functions, which `curate` exports.

A command is a function with the decorator `command`. The checks of its options' values, its command line and its help
are all derived from its signature and docstring. It imports its workflow only when it is called, so that
`curate --help` need not wait for numpy.
"""

from curate.api.pipeline import audit, check, demo, fuse, ingest, run
from curate.api.tools import compare, convert, export, prune, review, show

__all__ = ["audit", "check", "compare", "convert", "demo", "export", "fuse", "ingest", "prune", "review", "run", "show"]
