"""What an output folder knows of its review: the decisions, and whether its masks have followed them."""

import json
import os
from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path

from curate.decisions import hashes
from curate.decisions.cohort import REVIEW, DecidedCohort, kept_typed
from curate.decisions.rulings import State, by_case
from curate.decisions.table import DECISIONS, DecisionTable
from curate.errors import UsageError
from curate.execution.ledger import RUN
from curate.execution.store import Store
from curate.files import STATE, content_hash
from curate.manifest.row import CaseRows
from curate.manifest.schema import Manifest

_TOPIC, _CASES = "review", "decided cases"
"""The ledger's topics for the place of the manifest, and for the cases that have had decisions."""


def read_decided(store: Store, cases: Sequence[CaseRows]) -> DecidedCohort:
    """Return the cases with the folder's decisions on them."""
    # The hash is taken first, so that a decision that is made meanwhile counts as not yet followed.
    file_hash = _file_hash(store.folder)
    table = DecisionTable.read(store.folder, cases, former_cases(store), kept_typed(store))
    return DecidedCohort({case.name: case for case in cases}, by_case(table.decisions), file_hash)


def former_cases(store: Store) -> dict[str, str]:
    """Return each case that has ever had a decision, with the last hash of its files."""
    return store.ledger.kept(_CASES)


def keep_for_review(store: Store, decided: DecidedCohort, manifest: Path | Manifest | None) -> None:
    """Keep the cases that have decisions, and the place of the manifest that is fused."""
    keep_manifest(store, manifest)
    decided.keep_typed(store)
    store.ledger.keep(_CASES, {name: hashes.of_files(decided.cases[name]) for name in decided.decisions})


def keep_manifest(store: Store, manifest: Path | Manifest | None) -> None:
    """Keep where the manifest is, relative to the folder if possible. None stands for the folder's own manifest."""
    place: str | None = "manifest.parquet"
    if isinstance(manifest, Manifest):
        place = None
    elif manifest is not None:
        path = manifest.resolve()
        place = os.path.relpath(path, store.folder) if path.anchor == store.folder.anchor else str(path)
    store.ledger.keep(_TOPIC, {"manifest": place})


def kept_manifest(store: Store) -> Path | None:
    """Return the file from which the folder was last fused, or else audited, unless that was a table in memory."""
    place = store.ledger.kept(_TOPIC).get("manifest")
    return (store.folder / place).resolve() if place else None


def follows_decisions(folder: Path) -> bool:
    """Return whether the folder was last fused with decisions.csv as it is now."""
    try:
        followed = json.loads((folder / RUN).read_bytes()).get("fuse", {}).get("decisions")
    except OSError, ValueError:
        followed = None
    return bool(followed == _file_hash(folder))


def refuse_outdated(manifest: Path, cases: Sequence[CaseRows]) -> None:
    """Refuse a consensus that was fused before the latest decisions in its folder."""
    folder = manifest.parent
    is_consensus = any(row.role.is_fused for row in cases[0].rows)
    if is_consensus and (folder / STATE).is_dir() and not follows_decisions(folder):
        raise UsageError(
            f"{folder / DECISIONS} has changed since the masks were fused. To have them follow it, run "
            "`curate review RESULTS --apply`."
        )


def only_reviewed(cases: Sequence[CaseRows], whole_cases: bool) -> list[CaseRows]:
    """Return the masks that a reviewer accepted or overrode, or only the cases in which all of them are such."""
    wanted = [state for state in State if state.is_reviewed]
    kept = []
    for case in cases:
        rows = tuple(row for row in case.rows if row.extra.get(REVIEW) in wanted)
        if rows and (len(rows) == len(case.rows) or not whole_cases):
            kept.append(replace(case, rows=rows))
    if not kept:
        raise UsageError(
            f"No {'case has been reviewed in full' if whole_cases else 'mask has been reviewed'}. Decide in "
            "`curate review` and export that folder's consensus.parquet, or leave out --reviewed."
        )
    return kept


def _file_hash(folder: Path) -> str | None:
    path = folder / DECISIONS
    return content_hash([path]) if path.exists() else None
