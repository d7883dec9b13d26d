"""run.json: what made the results in an output folder."""

import json
import platform
from collections.abc import Mapping, Sequence
from importlib.metadata import version
from typing import Any

from curate import __version__
from curate.execution.ledger import FORMAT_VERSION, RUN
from curate.execution.store import Store
from curate.manifest.row import CaseRows
from curate.results import fingerprints

_LIBRARIES = ("numpy", "scipy", "numba", "PyMaxflow", "pydicom", "nibabel", "SimpleITK", "pillow", "pyarrow")


def cohort_key(cases: Sequence[CaseRows]) -> str:
    """Return a digest that changes when any case does."""
    return fingerprints.fingerprint([fingerprints.of_case(case) for case in cases])


def versions() -> dict[str, str]:
    """Return the versions of curate, Python and the libraries that can affect results."""
    return {"curate": __version__, "python": platform.python_version()} | {name: version(name) for name in _LIBRARIES}


def record_run(store: Store, cases: Sequence[CaseRows], command: str, section: Mapping[str, Any]) -> None:
    """Write the section of `fuse` or `audit`, and keep that of the other if it ran on the same cohort."""
    cohort = cohort_key(cases)
    store.ledger.remember("run", command, cohort, section)
    recalled = {name: store.ledger.recall("run", name, cohort) for name in ("fuse", "audit")}
    sections = {name: found for name, found in recalled.items() if found}
    inputs = {
        case.name: {"image": case.rows[0].image_hash or None, "masks": sorted({row.mask_hash for row in case.rows})}
        for case in cases
    }
    content = {"format_version": FORMAT_VERSION, "versions": versions(), **sections, "inputs": inputs}
    with store.writing("run") as stage:
        (stage / RUN).write_text(json.dumps(content, indent=1, ensure_ascii=False) + "\n", encoding="utf-8")
