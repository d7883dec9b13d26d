"""Taking over the masks of a folder that has no receipts: one of format version 1, or one that lost its whole ledger.

Such a folder's consensus.parquet and run.json say which files each mask was made from, and with which method, rules and
model. A mask for which all of that still holds stays as it is.
"""

import json
from collections.abc import Iterator, Mapping
from dataclasses import asdict
from pathlib import Path
from typing import Any

from curate.auditing.tables import TABLES
from curate.decisions.cohort import overrides_of
from curate.errors import CurateError
from curate.execution.ledger import RUN, KeptValue
from curate.execution.store import Store
from curate.exporting.labels import Labels
from curate.files import content_hash
from curate.formats import Source, format_named, source_hash
from curate.fusion.method import method_named
from curate.manifest.parquet import read_columns
from curate.manifest.row import CaseRows
from curate.manifest.schema import Manifest
from curate.results import fingerprints, written
from curate.results.consensus import FusedCase
from curate.results.objects import OBJECTS
from curate.results.options import FuseOptions
from curate.results.receipts import CONSENSUS, FINDINGS, MODEL, Receipt, RunRecord, has_receipts, is_stale
from curate.results.tables import SECOND_READS

OTHER_STRUCTURES = "its structures changed"

_COLUMNS = (
    "voxels",
    "raters",
    "weights",
    "filled_in",
    "notes",
    "probability_path",
    "masks_hash",
    "consensus_hash",
    "decisions_hash",
)
"""The columns of consensus.parquet that describe a mask. The others are the user's, and come from the manifest."""


def adopt_results(store: Store) -> None:
    """Give each mask that the folder's tables list a receipt, unless the ledger has receipts already."""
    if has_receipts(store):
        return
    has_ledger = bool(store.ledger.files_of("masks"))
    try:
        run = json.loads((store.folder / RUN).read_bytes())
        section = run["fuse"]
        cases = Manifest.read(store.folder / CONSENSUS).cases()
        findings = _rows_by_case(store.folder / FINDINGS) if method_named(section["method"]).screens else {}
        objects = _rows_by_case(store.folder / OBJECTS)
        receipts = {case.name: _receipt(store, case, run, findings.get(case.name, []), has_ledger) for case in cases}
    except CurateError, OSError, ValueError, LookupError, TypeError:
        # There is no finished run to take over. Masks that the ledger knows still go to the history if replaced.
        return
    if not receipts:
        return
    for name in objects.keys() & receipts.keys():
        receipts[name].fused["objects"] = objects[name]
    if not has_ledger:
        _adopt_other_files(store)
    for receipt in receipts.values():
        store.ledger.adopt("masks", receipt.files)
    numbering = store.ledger.recall("labels", "masks", "")
    issued = numbering["issued"] if numbering else Labels.of(row for case in cases for row in case.rows).issued()
    settled = KeptValue("settled", "fuse", {"labels": issued})
    store.ledger.enter([settled, *(receipt.entry(name) for name, receipt in receipts.items())])


def _receipt(
    store: Store, case: CaseRows, run: Mapping[str, Any], findings: list[dict[str, Any]], has_ledger: bool
) -> Receipt:
    folder = case.rows[0].mask.files[0].relative_to(store.folder / "masks").parts[0]
    files = _issued_files(store, case, folder, has_ledger)
    rows = [(written.to_record(row, store.folder), _columns(row.extra)) for row in case.rows]
    # run.json lists the files as they are now, which are not those that a stale mask was made from.
    stale = any(map(is_stale, case.rows))
    inputs = {"image": None, "masks": []} if stale else run["inputs"][case.name]
    section = run["fuse"]
    return Receipt(
        folder=folder,
        files=files,
        fused=FusedCase(
            rows=rows, findings=[row for row in findings if row["kind"] != "failed"], image=case.image is not None
        ),
        inputs={},
        raters={rater: inputs["masks"] for _, columns in rows for rater in columns["raters"]},
        choices={"method": case.rows[0].extra["method"], "model": section["model"]},
        curate_version=run["versions"]["curate"],
        method_version=case.rows[0].extra.get("method_version", section["method_version"]),
        stale="it failed in the last run." if stale else "",
        adopted=RunRecord(
            image=inputs["image"],
            masks=inputs["masks"],
            method=section["method"],
            parameters=section["parameters"],
            seed=section["seed"],
            model=section["model"],
        ),
    )


def _issued_files(store: Store, case: CaseRows, folder: str, has_ledger: bool) -> dict[str, str]:
    """Return the hashes of all that was written for a case, which in some formats is more than its rows name."""
    files = {}
    for kind in ("masks", "probabilities"):
        for path in sorted((store.folder / kind / folder).rglob("*")):
            name = path.relative_to(store.folder).as_posix()
            if path.is_file() and (not has_ledger or store.is_ours(name)):
                files[name] = content_hash([path])
    # An edited or missing mask gets a hash that no file has, so that it is not taken for curate's.
    for row in case.rows:
        if not _has_hash(row.mask, row.mask_hash):
            files |= {path.relative_to(store.folder).as_posix(): "" for path in row.mask.files}
    return files


def _has_hash(source: Source, digest: str) -> bool:
    try:
        return source_hash(source) == digest
    except CurateError:
        return False


def _columns(extra: Mapping[str, Any]) -> dict[str, Any]:
    empty = {"voxels": 0, "raters": [], "weights": [], "filled_in": [], "notes": None}
    return empty | {name: extra[name] for name in _COLUMNS if extra.get(name) is not None}


def _rows_by_case(table: Path) -> dict[str, list[dict[str, Any]]]:
    """Return a table's rows by case, without that column. There are none if there is no such file."""
    by_case: dict[str, list[dict[str, Any]]] = {}
    columns = read_columns(table) if table.exists() else {}
    for cells in zip(*columns.values()):
        row = dict(zip(columns, cells))
        by_case.setdefault(row.pop("case"), []).append(row)
    return by_case


def _adopt_other_files(store: Store) -> None:
    """Enter the files besides the masks, for a folder whose ledger is lost."""
    for job, name in (("consensus", CONSENSUS), ("consensus", OBJECTS), ("run", RUN), ("model", MODEL)):
        if (store.folder / name).is_file():
            store.ledger.adopt(job, {name: content_hash([store.folder / name])})
    # Nothing shows whether these were edited. With a hash that no file has, they are renamed and not replaced.
    tables = [name for table in TABLES for name in (f"{table}.parquet", f"csv/{table}.csv")]
    audited = ["report.html", "report-named.html", *tables]
    store.ledger.adopt("audit", {name: "" for name in audited if (store.folder / name).is_file()})
    if (store.folder / SECOND_READS).is_file():
        store.ledger.adopt("second reads", {SECOND_READS: ""})


def adopted_model(receipts: Mapping[str, Receipt], options: FuseOptions) -> str | None:
    """Return the digest of the model that the adopted masks were made with, if the options are still theirs."""
    for receipt in receipts.values():
        if receipt.adopted and _has_same_fusion(receipt.adopted, options):
            return receipt.adopted["model"] or fingerprints.of_model({})
    return None


def changed_since_adoption(receipt: Receipt, case: CaseRows) -> Iterator[str]:
    """Yield each difference between a case and the inputs of an adopted mask, in words."""
    assert receipt.adopted
    # The list also holds the masks that did not vote.
    earlier = set(receipt.adopted["masks"])
    voting = fingerprints.voting(case).rows
    if not {*map(fingerprints.mask_hash, voting)} <= earlier <= {*map(fingerprints.mask_hash, case.rows)}:
        yield "the raters' files changed"
    if (receipt.adopted["image"] or "") not in (fingerprints.image_hashes(case) or [""]):
        yield "the image changed"
    if overrides_of(case) or any(columns.get("decisions_hash") for _, columns in receipt.fused["rows"]):
        yield f"{fingerprints.DECISION} changed"
    issued = {record["structure"]["name"] for record, _ in receipt.fused["rows"]}
    drawn = {row.structure.name for row in voting if row.keys and not row.unannotated}
    if not drawn <= issued <= {row.structure.name for row in voting}:
        yield OTHER_STRUCTURES


def options_changed_since_adoption(
    receipt: Receipt, case: CaseRows, options: FuseOptions, model: str | None
) -> Iterator[str]:
    """Yield the difference between the options and those of an adopted mask in words, if there is any."""
    assert receipt.adopted
    if not (_has_same_fusion(receipt.adopted, options) and _is_written_as_asked(receipt, case, options)):
        yield "the options changed"
    elif model is not None and model != (receipt.adopted["model"] or fingerprints.of_model({})):
        yield "the model changed"


def _has_same_fusion(record: RunRecord, options: FuseOptions) -> bool:
    choices = options.of_fusion()
    rules = asdict(options.rules) | {"keep_faulty": not options.protects}
    earlier = record["parameters"]
    # run.json does not say which parameters were defaults, so only those that the user gives now can differ.
    same_parameters = all(earlier.get(name) == value for name, value in choices["parameters"].items())
    same_rules = all(
        earlier[name] == value if name in earlier else name not in choices for name, value in rules.items()
    )
    return (record["method"], record["seed"]) == (options.method, options.seed) and same_parameters and same_rules


def _is_written_as_asked(receipt: Receipt, case: CaseRows, options: FuseOptions) -> bool:
    """Return whether the files agree with the options for writing them, which run.json does not hold."""
    records = [record for record, _ in receipt.fused["rows"]]
    file_count = len({record["files"][0] for record in records})
    style = options.style
    formats = {style.format} if style.format else {format_named(row.mask.format).for_masks().name for row in case.rows}
    return (
        all(record["format"] in formats for record in records)
        and all(("probability_path" in columns) == options.probabilities for _, columns in receipt.fused["rows"])
        and not (style.split and file_count < len(records))
        and not (style.priority and file_count > 1)
    )
