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
"""A name that no rater can have."""


def cases_in(manifest: Path) -> dict[str, CaseRows]:
    return {case.name: case for case in Manifest.read(manifest).cases()}


def picture_case(rows: CaseRows, consensus: CaseRows | None, structures: Sequence[str] = ()) -> dict[str, Any]:
    """A picture of each of these structures, or of all."""
    extra = tuple(replace(row, rater=_CONSENSUS, image=None) for row in consensus.rows) if consensus else ()
    case = reading_once(load_case(replace(rows, rows=rows.rows + extra)))
    fused = {note.structure: note.mask for note in case.annotations if note.rater == _CONSENSUS}
    case = replace(case, annotations=tuple(note for note in case.annotations if note.rater != _CONSENSUS))
    return {structure: picture(case, structure, fused.get(structure)) for structure in structures or case.structures}
