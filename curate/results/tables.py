"""The tables that `curate fuse` writes. They are made anew from the receipts in every run."""

from collections import defaultdict
from collections.abc import Iterator, Mapping, Sequence, Set
from dataclasses import replace
from pathlib import Path
from typing import Any

from curate.auditing.tables import TABLES
from curate.execution.store import Store
from curate.manifest.no_mask import NoMask, meanings_for_consensus
from curate.manifest.parquet import write_columns
from curate.manifest.row import CaseRows, Row
from curate.manifest.schema import Manifest
from curate.report.spreadsheet import rows_to_csv
from curate.results import written
from curate.results.consensus import EXPECTED_DICE
from curate.results.objects import COLUMNS, OBJECTS
from curate.results.outcome import failures
from curate.results.receipts import CONSENSUS, FINDINGS, STALE, Receipt
from curate.text import counted

SECOND_READS = "second_reads.csv"


def consensus_rows(folder: Path, cases: Sequence[CaseRows], receipts: Mapping[str, Receipt]) -> Iterator[Row]:
    for case in cases:
        receipt = receipts.get(case.name)
        if receipt is None:
            continue
        # Users' columns that describe the case, such as a split or a site, carry over.
        first, *others = case.rows
        shared = {key: cell for key, cell in first.extra.items() if all(row.extra.get(key) == cell for row in others)}
        shared |= {key: cell for key, cell in case.columns.items() if key in ("split", "patient")}
        made = {"method": receipt.choices["method"], "method_version": receipt.method_version}
        no_mask = _no_mask(case, {record["structure"]["name"] for record, _ in receipt.fused["rows"]})
        for record, columns in receipt.fused["rows"]:
            row = written.from_record(record, case, folder, shared | made | columns | {STALE: bool(receipt.stale)})
            yield replace(row, no_mask=no_mask)


def _no_mask(case: CaseRows, fused: Set[str]) -> dict[str, NoMask]:
    votes = [row for row in case.rows if row.role.votes]
    gave: defaultdict[str, set[str]] = defaultdict(set)
    for row in votes:
        gave[row.structure.name].add(row.rater)
    return meanings_for_consensus({row.rater: row.no_mask for row in votes}, gave, fused)


def write_consensus(store: Store, consensus: Sequence[Row], receipts: Mapping[str, Receipt]) -> None:
    """Write consensus.parquet and objects.parquet."""
    objects: dict[str, list[Any]] = {name: [] for name in COLUMNS}
    for case, receipt in sorted(receipts.items()):
        for row in receipt.fused.get("objects", []):
            for name, column in objects.items():
                column.append(case if name == "case" else row[name])
    with store.writing("consensus") as stage:
        Manifest(consensus).write(stage / CONSENSUS, home=store.folder)
        write_columns(objects, COLUMNS, stage / OBJECTS)


def findings_of(receipts: Mapping[str, Receipt]) -> Iterator[dict[str, Any]]:
    """Yield the rows of findings.parquet for the cases that have a good mask."""
    for case, receipt in sorted(receipts.items()):
        if not receipt.stale:
            yield from (row | {"case": case} for row in receipt.fused["findings"])


def write_findings(store: Store, receipts: Mapping[str, Receipt], failed: Mapping[str, str]) -> None:
    """Put what fusion found in the place of the folder's audit."""
    store.withdraw("audit")
    store.ledger.remember("run", "audit", "", None)
    rows = [*map(vars, failures(failed)), *findings_of(receipts)]
    with store.writing("audit") as stage:
        columns = {name: [row.get(name) for row in rows] for name in TABLES["findings"]}
        write_columns(columns, {"left_out": bool}, stage / FINDINGS)


def write_second_reads(store: Store, consensus: Sequence[Row]) -> list[str]:
    """List the masks that one rater drew, with those first that a second would most likely dispute. Return notes."""
    notes = store.set_aside("second reads")
    rows = [
        (row.extra[EXPECTED_DICE], row.case, row.structure.name, ", ".join(row.extra["raters"]))
        for row in consensus
        if row.extra.get(EXPECTED_DICE) is not None
    ]
    if not rows:
        store.withdraw("second reads")
        return notes
    ranked = [(rank, *names, round(dice, 3)) for rank, (dice, *names) in enumerate(sorted(rows), 1)]
    with store.writing("second reads") as stage:
        (stage / SECOND_READS).write_bytes(
            rows_to_csv([("rank", "case", "structure", "rater", EXPECTED_DICE), *ranked])
        )
    note = f"{counted(len(rows), 'mask')} had one rater. {SECOND_READS} ranks where a second would help most."
    return [*notes, note]
