"""Loading a case together with its consensus, to picture both."""

from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path
from typing import Any

from curate.fusion.engine import reading_once
from curate.manifest.loading import load_case
from curate.manifest.row import CaseRows
from curate.manifest.schema import Manifest
from curate.report.pictures import picture

_CONSENSUS = "\0"
"""The consensus is loaded as one more rater, under this name, which no real rater can have."""


def cases_in(manifest: Path) -> dict[str, CaseRows]:
    """Return a manifest's cases by name."""
    return {case.name: case for case in Manifest.read(manifest).cases()}


def picture_case(rows: CaseRows, consensus: CaseRows | None, structures: Sequence[str] = ()) -> dict[str, Any]:
    """Return a picture of each of these structures, or of all if none is named."""
    extra = tuple(replace(row, rater=_CONSENSUS, image=None) for row in consensus.rows) if consensus else ()
    case = reading_once(load_case(replace(rows, rows=rows.rows + extra)))
    fused = {one.structure: one.mask for one in case.annotations if one.rater == _CONSENSUS}
    case = replace(case, annotations=tuple(one for one in case.annotations if one.rater != _CONSENSUS))
    return {structure: picture(case, structure, fused.get(structure)) for structure in structures or case.structures}
