"""What a page needs besides the tables: each case together with its consensus, and the cohort's name."""

import datetime
import os
from collections.abc import Mapping, Sequence
from dataclasses import replace
from pathlib import Path

from curate.fusion.engine import Engine, reading_once
from curate.fusion.method import method_named
from curate.manifest.loading import load_case
from curate.manifest.row import CaseRows
from curate.manifest.schema import Manifest
from curate.mask import Mask
from curate.model import Case
from curate.report.page import Provenance
from curate.report.pictures import Budget, Picture, picture
from curate.results.receipts import is_stale
from curate.screening.screen import protect, screen
from curate.votes.rules import Rules

_CONSENSUS = "\0"
"""The consensus is loaded as one more rater, under this name, which no real rater can have."""
_GENERIC_FOLDERS = ("data", "masks", "labels", "annotations", "segmentations")
"""A folder with such a name says nothing about its cohort, which is named after the folder above."""


def cases_in(manifest: Path) -> dict[str, CaseRows]:
    """Return a manifest's cases by name, without those whose consensus is stale. There are none without the file."""
    if not manifest.exists():
        return {}
    return {case.name: case for case in Manifest.read(manifest).cases() if not any(map(is_stale, case.rows))}


def provenance_of(cases: Sequence[CaseRows], consensus: Mapping[str, CaseRows]) -> Provenance:
    """Return the cohort's name, today's date, and the method that fused the consensus, if there is one."""
    methods = sorted({str(row.extra.get("method")) for case in consensus.values() for row in case.rows})
    return Provenance(_cohort_name(cases), datetime.date.today().isoformat(), ", ".join(methods) or None)


def _cohort_name(cases: Sequence[CaseRows]) -> str:
    """Return the name of the folder that holds all the data, unless it holds one case and so may name a patient."""
    if len(cases) == 1:
        return cases[0].name
    sources = [source for case in cases for source in (case.rows[0].mask, case.rows[-1].mask, case.image) if source]
    folders = [source.files[0].parent for source in sources]
    if len({folder.anchor for folder in folders}) != 1:
        return "cohort"
    shared = Path(os.path.commonpath(folders))
    if shared.name.casefold() in _GENERIC_FOLDERS:
        shared = shared.parent
    return shared.name or "cohort"


def load_with_consensus(rows: CaseRows, consensus: CaseRows | None) -> tuple[Case, dict[str, Mask]]:
    """Return the case, and the consensus mask of each structure that has one, on the case's grid."""
    extra = tuple(replace(row, rater=_CONSENSUS, image=None) for row in consensus.rows) if consensus else ()
    case = load_case(replace(rows, rows=rows.rows + extra))
    fused = {one.structure: one.mask for one in case.annotations if one.rater == _CONSENSUS}
    return replace(case, annotations=tuple(one for one in case.annotations if one.rater != _CONSENSUS)), fused


def majority_vote(case: Case, rules: Rules) -> dict[str, Mask]:
    """Return what is pictured where nothing has been fused: the majority vote of the masks that screening keeps."""
    fused = Engine(method_named("vote"), rules).fuse(protect(case, screen(case, rules)))
    return {structure: consensus.mask for structure, consensus in fused.items()}


def picture_case(
    case: Case, consensus: Mapping[str, Mask], rules: Rules, budgets: Mapping[str, Budget]
) -> dict[str, Picture]:
    """Return a picture of each structure that has a budget."""
    case = reading_once(case)
    return {name: picture(case, name, consensus.get(name), rules, budget) for name, budget in budgets.items()}
