"""`curate review`: deciding on cases in a browser, having the masks follow, and sending masks back to their raters."""

import json
import signal
import sys
import threading
import time
import webbrowser
from collections import defaultdict
from collections.abc import Iterator, Mapping, Sequence
from contextlib import closing, contextmanager, suppress
from dataclasses import dataclass, replace
from functools import partial
from pathlib import Path
from typing import Any

from curate.decisions.cohort import kept_typed
from curate.decisions.following import fuse_as_decided
from curate.decisions.rulings import Action, Decision
from curate.decisions.table import DECISIONS
from curate.errors import UsageError
from curate.execution.ledger import COPY, RUN
from curate.execution.options import ExecutionOptions
from curate.execution.store import open_store
from curate.exporting.names import file_names
from curate.files import STATE
from curate.manifest.row import CaseRows, without_candidates
from curate.mask import Mask
from curate.model import Case
from curate.results.job import open_job
from curate.results.models import load_model
from curate.results.options import FuseOptions
from curate.results.outcome import Outcome
from curate.results.picturing import cases_in, provenance_of
from curate.results.receipts import CONSENSUS, MODEL
from curate.results.reviewed import follows_decisions, former_cases, kept_manifest, read_decided
from curate.screening.screen import screen
from curate.text import counted
from curate.workflows.audit import AuditOptions, audit
from curate.workflows.cohorts import raters_cases_of
from curate.workflows.fuse import engine_for, fuse

SENT_BACK = "send-back"
"""The folder of the raters' pages, and the job that owns them."""


@dataclass(frozen=True)
class FusedFolder:
    """An output folder, with all that it takes to fuse it again as it was fused last."""

    path: Path
    manifest: Path
    options: FuseOptions
    former_cases: Mapping[str, str]
    typed: Mapping[str, str]

    @staticmethod
    def open(path: Path, manifest: Path | None) -> FusedFolder:
        if not ((path / STATE).is_dir() or (path / COPY).is_file()):
            raise UsageError(f"{path} is not an output folder. Give the folder that `curate run` wrote.")
        with open_store(path, read_only=True) as store:
            choices = store.ledger.kept("options").get("fuse") or _choices_of_audit(path)
            manifest = manifest or kept_manifest(store)
            if manifest is None or not manifest.exists():
                raise UsageError(f"The manifest of {path} cannot be found. Give it with --manifest.")
            options = FuseOptions.from_choices(choices)
            return FusedFolder(store.folder, manifest.resolve(), options, former_cases(store), kept_typed(store))


def _choices_of_audit(path: Path) -> dict[str, Any]:
    """Return the options for the first fusion of a folder that has only been audited: the audit's rules and seed."""
    run = json.loads((path / RUN).read_bytes()) if (path / RUN).exists() else {}
    if (path / CONSENSUS).exists() or "audit" not in run:
        raise UsageError(f"{path} has not been fused by this version. Repeat `curate run` or `curate fuse` first.")
    return {**run["audit"]["parameters"], "seed": run["audit"]["seed"]}


def _is_up_to_date(folder: FusedFolder) -> bool:
    return (folder.path / CONSENSUS).exists() and follows_decisions(folder.path)


def apply_decisions(folder: FusedFolder, execution: ExecutionOptions) -> Outcome:
    """Fuse the folder again with its own options, which changes only the cases whose decisions or files changed."""
    return fuse(folder.manifest, folder.path, folder.options, execution)


def serve(folder: FusedFolder, port: int, browser: bool, execution: ExecutionOptions) -> Outcome:
    """Serve the app until the user interrupts it, and leave the masks as the decisions say."""
    with open_app(folder, port, execution) as link, _until_stopped():
        print(f"Review at {link}\nPress Ctrl+C to stop. Each decision is saved at once, in {DECISIONS}.", flush=True)
        if browser and sys.stdout.isatty():
            webbrowser.open(link)
        while True:
            time.sleep(0.5)
    if not _is_up_to_date(folder):
        return apply_decisions(folder, execution)
    return Outcome(folder.path, len(raters_cases_of(folder.manifest)))


@contextmanager
def open_app(folder: FusedFolder, port: int, execution: ExecutionOptions) -> Iterator[str]:
    """Serve the app for the length of the block, and yield its link. The cohort is audited first if it has not been."""
    from curate.reviewing.app import serving
    from curate.reviewing.commands import Commands
    from curate.reviewing.folder import AUDIT_TABLES, ResultsFolder
    from curate.reviewing.review import Review
    from curate.reviewing.viewing import CaseReader

    if not _is_up_to_date(folder):
        apply_decisions(folder, execution)
    if not all((folder.path / f"{name}.parquet").exists() for name in AUDIT_TABLES):
        audit(
            folder.manifest, folder.path, AuditOptions(rules=folder.options.rules, seed=folder.options.seed), execution
        )
    results = ResultsFolder(folder.path, folder.manifest, folder.former_cases, folder.typed)
    cases = list(results.snapshot().worklist.cases.values())
    with (
        closing(Commands(folder.path, folder.manifest)) as commands,
        closing(CaseReader(folder.options.rules, partial(_preview, folder, cases))) as reader,
        serving(Review(results, reader, commands), provenance_of(cases, {}).cohort, port) as link,
    ):
        yield link


@contextmanager
def _until_stopped() -> Iterator[None]:
    """Leave the block quietly on Ctrl+C, or when the system asks the program to end."""
    if threading.current_thread() is not threading.main_thread():
        yield
        return
    earlier = {number: signal.signal(number, signal.default_int_handler) for number in (signal.SIGINT, signal.SIGTERM)}
    try:
        with suppress(KeyboardInterrupt):
            yield
    finally:
        for number, handler in earlier.items():
            signal.signal(number, handler)


def _preview(
    folder: FusedFolder, cohort: Sequence[CaseRows], case: Case, decisions: Sequence[Decision]
) -> dict[str, Mask]:
    """Return the consensus that fusing the folder would write for the case."""
    options = folder.options
    engine = engine_for(options, [row for rows in cohort for row in rows.rows])
    model = load_model(folder.path / MODEL, options.method) if engine.method.learns else {}
    findings = screen(case, options.rules) if options.protects else None
    _, fused = fuse_as_decided(engine, model, case, findings, decisions)
    return {structure: consensus.mask for structure, consensus in fused.items()}


def send_back(folder: FusedFolder, execution: ExecutionOptions) -> Outcome:
    """Write a page and a table for each rater to whom masks are sent back, in place of those written before."""
    from curate.reviewing.sending import FULL_PICTURES, SentMask, files_for, masks_to_send

    if not _is_up_to_date(folder):
        apply_decisions(folder, execution)
    cases = without_candidates(raters_cases_of(folder.manifest))
    with open_job(folder.path, replace(execution, jobs=1), cases) as job:
        store = job.store
        decided, consensus = read_decided(store, cases), cases_in(folder.path / CONSENSUS)
        sent: defaultdict[str, list[SentMask]] = defaultdict(list)
        for name, decisions in decided.decisions.items():
            if sending := [one for one in decisions if one.action == Action.SEND_BACK]:
                in_full = all(len(sent.get(one.rater, ())) < FULL_PICTURES for one in sending)
                rules = folder.options.rules
                for mask in masks_to_send(decided.cases[name], consensus.get(name), sending, rules, in_full):
                    sent[mask.decision.rater].append(mask)

        notes = store.set_aside(SENT_BACK)
        raters = {row.rater for case in cases for row in case.rows if row.role.is_rater}
        provenance, written = provenance_of(cases, {}), []
        with store.writing(SENT_BACK) as stage:
            for rater, name in file_names(sent).items():
                (stage / SENT_BACK / name).mkdir(parents=True)
                for file, content in files_for(rater, sent[rater], raters, provenance).items():
                    (stage / SENT_BACK / name / file).write_bytes(content)
                    written.append(f"{SENT_BACK}/{name}/{file}")
                notes.append(
                    f"For rater '{rater}', {counted(len(sent[rater]), 'mask')}: {store.folder / SENT_BACK / name}"
                )
        store.withdraw(SENT_BACK, keep=written)
    if not sent:
        notes.append("Nothing is waiting to be sent back.")
    return Outcome(folder.path, len(cases), len(cases), notes=tuple(notes))
