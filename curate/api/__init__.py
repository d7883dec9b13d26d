"""The public functions, which `curate` exports.

A command is a function with the decorator `command`. Its signature and docstring are the only declaration of its
options: the checks of their values, the command line and its help are all derived from them. Each command imports its
workflow only when it is called, so that `curate --help` need not wait for numpy.
"""

# Importing a module registers its commands, and --help lists them in this order.
from curate.api.pipeline import demo, run  # noqa: I001
from curate.api.cohorts import audit, check, compare, export, fuse, ingest
from curate.api.reviewing import review
from curate.api.single import convert, show
from curate.api.history import prune

__all__ = ["audit", "check", "compare", "convert", "demo", "export", "fuse", "ingest", "prune", "review", "run", "show"]
