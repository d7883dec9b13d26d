"""Consensus masks and rater audits from several raters' segmentations of the same images.

The names in `__all__` are the public interface, with the types that docs/api.md lists for those who add a format.
"""

import importlib
from typing import TYPE_CHECKING, Any

from curate.errors import CurateError, ExportError, GeometryError, InputError, UsageError

if TYPE_CHECKING:
    from curate import metrics
    from curate.api.arrays import Fused, fuse_masks
    from curate.api.cohorts import audit, check, compare, export, fuse, ingest, read_manifest
    from curate.api.pipeline import demo, run
    from curate.api.single import convert, show
    from curate.findings import Finding
    from curate.results.outcome import Outcome

__version__ = "0.1.0"
__all__ = [
    "CurateError",
    "ExportError",
    "Finding",
    "Fused",
    "GeometryError",
    "InputError",
    "Outcome",
    "UsageError",
    "audit",
    "check",
    "compare",
    "convert",
    "demo",
    "export",
    "fuse",
    "fuse_masks",
    "ingest",
    "metrics",
    "read_manifest",
    "run",
    "show",
]

# Imported on first use, so that `curate --help` need not wait for numpy.
_HOMES = {
    "api.arrays": ("Fused", "fuse_masks"),
    "api.cohorts": ("audit", "check", "compare", "export", "fuse", "ingest", "read_manifest"),
    "api.pipeline": ("demo", "run"),
    "api.single": ("convert", "show"),
    "results.outcome": ("Outcome",),
    "findings": ("Finding",),
}


def __getattr__(name: str) -> Any:
    if name == "metrics":
        return importlib.import_module("curate.metrics")
    for module, names in _HOMES.items():
        if name in names:
            return getattr(importlib.import_module(f"curate.{module}"), name)
    raise AttributeError(f"module 'curate' has no attribute '{name}'")


def __dir__() -> list[str]:
    return __all__
