"""Consensus masks and rater audits from several raters' segmentations of the same images.

The names in `__all__` are the public interface, with the types for formats in docs/reference/python.md.
"""

import importlib
from typing import TYPE_CHECKING, Any

from curate.errors import CurateError, ExportError, GeometryError, InputError, UsageError

if TYPE_CHECKING:
    from curate import metrics
    from curate.api import audit, check, compare, convert, demo, export, fuse, ingest, prune, review, run, show
    from curate.api.arrays import Fused, fuse_masks
    from curate.api.manifests import read_manifest
    from curate.findings import Finding
    from curate.results.outcome import Outcome

__version__ = "0.2.0"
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
    "prune",
    "read_manifest",
    "review",
    "run",
    "show",
]

# Names are imported on first use, so that `curate --help` need not wait for numpy. The commands are in `curate.api`.
_MODULES = {
    "Finding": "curate.findings",
    "Fused": "curate.api.arrays",
    "Outcome": "curate.results.outcome",
    "fuse_masks": "curate.api.arrays",
    "read_manifest": "curate.api.manifests",
}


def __getattr__(name: str) -> Any:
    if name not in __all__:
        raise AttributeError(f"module 'curate' has no attribute '{name}'")
    if name == "metrics":
        return importlib.import_module("curate.metrics")
    return getattr(importlib.import_module(_MODULES.get(name, "curate.api")), name)


def __dir__() -> list[str]:
    return __all__
