"""`curate fuse`: writing each case's consensus into an output folder."""

from collections import Counter
from collections.abc import Iterator, Mapping, Sequence, Set
from dataclasses import asdict
from functools import partial
from pathlib import Path
from typing import Any

from curate.execution.ledger import RUN
from curate.execution.options import ExecutionOptions
from curate.fusion.engine import Engine
from curate.fusion.method import method_named
from curate.manifest.row import CaseRows, Row, without_candidates
from curate.model import Case
from curate.results import fingerprints
from curate.results.consensus import CaseFusion, load_for_fusion
from curate.results.issuing import Issued, described, issue
from curate.results.job import Job, folder_notes, open_job
from curate.results.lasting import keep_decisions, kept_decisions, settled_labels
from curate.results.models import choose_model
from curate.results.objects import OBJECTS
from curate.results.options import FuseOptions
from curate.results.outcome import Action, Outcome, failures
from curate.results.planning import Plan, make_plan
from curate.results.provenance import cohort_key, record_run
from curate.results.receipts import CONSENSUS, FINDINGS, read_receipts
from curate.results.reviewed import keep_for_review, read_decided
from curate.results.screened import Screener
from curate.results.tables import consensus_rows, findings_of, write_consensus, write_findings, write_second_reads
from curate.screening.screen import protect
from curate.text import counted
from curate.workflows.cohorts import ManifestSource, raters_cases_of


def fuse(manifest: ManifestSource, output: Path, options: FuseOptions, execution: ExecutionOptions) -> Outcome:
    """Write each case's consensus into the folder `output`, and list them in its consensus.parquet."""
    cases = raters_cases_of(manifest)
    with open_job(output, execution, cases, options.dry_run, options.force) as job:
        return fuse_into(job, cases, options, manifest)


def fuse_into(
    job: Job, cases: Sequence[CaseRows], options: FuseOptions, manifest: ManifestSource | None = None
) -> Outcome:
    """Fuse the cases whose own inputs, decisions or options changed, and leave every other mask as it is.

    The `manifest` is where the cases come from, if that is not the folder's own.
    """
    store, cases = job.store, without_candidates(cases)
    store.claim([CONSENSUS, OBJECTS, RUN])
    if FINDINGS not in store.ledger.files_of("audit"):
        store.claim([FINDINGS])
    job.refuse_own_outputs("masks", cases)
    rows = [row for case in cases for row in case.rows]
    options.style.check_priority(row.structure.name for row in rows)
    engine = engine_for(options, rows)
    method = engine.method
    decided = read_decided(store, cases)
    screener = Screener(options.rules, store.scratch) if options.protects else None

    receipts = read_receipts(store)
    settled = kept_decisions(store, "fuse", options.decide_anew)
    model = choose_model(job, decided.included, receipts, settled, engine, partial(_training_case, screener), options)
    plan = make_plan(job, decided, receipts, options, model.digest)
    if options.dry_run:
        return _dry_run(job, plan, model.notes)
    labels = settled_labels(settled, cases, plan.continues)
    keep_decisions(store, "fuse", settled)
    store.postpone(partial(store.ledger.keep, "options", {"fuse": options.choices()}))
    store.postpone(partial(keep_for_review, store, decided, manifest))
    issued = issue(job, plan, CaseFusion(engine, model.arrays, screener, options.style, labels, options.probabilities))

    section = {
        "method": options.method,
        "method_version": method.version,
        "parameters": asdict(method) | asdict(options.rules) | {"keep_faulty": not options.protects},
        "seed": options.seed,
        "model": model.digest if model.arrays else None,
        "failed": issued.failed,
    }
    if decided.file_hash:
        section["decisions"] = decided.file_hash
    consensus = decided.with_states(consensus_rows(store.folder, cases, issued.receipts))
    notes = [*_notes(issued, method.version), *issued.notes, *model.notes, *decided.notes(consensus)]
    if not _audit_is_current(job, cases, section, issued, decided.excluded):
        notes += store.set_aside("audit")
        write_findings(store, issued.receipts, issued.failed)
    write_consensus(store, consensus, issued.receipts)
    notes += write_second_reads(store, consensus)
    record_run(store, cases, "fuse", section)
    notes += [*described(issued.changes, dry_run=False), *folder_notes(store)]
    return Outcome(
        store.folder, len(cases), issued.computed, failures(issued.failed), tuple(notes), changes=tuple(issued.changes)
    )


def engine_for(options: FuseOptions, rows: Sequence[Row]) -> Engine:
    method = method_named(options.method, options.parameters)
    return Engine(method, options.rules, _roster(rows) if method.fills_in else {}, options.seed)


def _dry_run(job: Job, plan: Plan, model_notes: Sequence[str]) -> Outcome:
    changes = plan.expected_changes()
    notes = [*model_notes, *described(changes, dry_run=True)]
    if not changes:
        notes.append("No mask would change.")
    reason = plan.reason_to_stop()
    if reason and not job.force:
        notes.append(f"Without --force the run would stop, and change nothing. {reason}")
    return Outcome(
        job.store.folder, len(plan.cases), 0, failures(plan.failing), tuple(notes), changes=tuple(changes), dry_run=True
    )


def _training_case(screener: Screener | None, rows: CaseRows) -> Case:
    case, findings = load_for_fusion(screener, rows)
    return protect(case, findings or ())


def _roster(rows: Sequence[Row]) -> dict[str, list[str]]:
    """Return the cohort's raters of each structure."""
    roster: dict[str, list[str]] = {}
    for structure, rater in sorted({(row.structure.name, row.rater) for row in rows if row.role.is_rater}):
        roster.setdefault(structure, []).append(rater)
    return roster


def _audit_is_current(
    job: Job, cases: Sequence[CaseRows], section: Mapping[str, Any], issued: Issued, excluded: Set[str]
) -> bool:
    """Return whether the folder's audit, with its fuller findings, is of this cohort and shows no other consensus.

    A reviewer's decisions leave it standing, since it is what the review goes by.
    """
    cohort = cohort_key(cases)
    audited, fused = (job.store.ledger.recall("run", command, cohort) for command in ("audit", "fuse"))
    if not audited or not (job.store.folder / FINDINGS).exists():
        return False
    settings = [
        {name: value for name, value in one.items() if name not in ("decisions", "failed")}
        for one in (fused or section, section)
    ]
    same_fusion = len(set(map(fingerprints.fingerprint, settings))) == 1
    reasons = [change.reason for change in issued.changes if change.action == Action.CHANGED]
    same_masks = all(reason.startswith(fingerprints.DECISION) for reason in reasons)
    failed = {case: cause for case, cause in audited["failed"].items() if case not in excluded}
    return same_fusion and same_masks and bool(failed == section["failed"])


def _notes(issued: Issued, method_version: int) -> Iterator[str]:
    left_out = Counter(row["kind"] for row in findings_of(issued.receipts) if row["left_out"])
    if left_out:
        kinds = ", ".join(f"{count} {kind}" for kind, count in sorted(left_out.items()))
        yield f"Some masks were left out of the consensus ({kinds}); {FINDINGS} says which and why."
    good = [receipt for receipt in issued.receipts.values() if not receipt.stale]
    without_image = sum(not receipt.fused["image"] for receipt in good)
    if without_image:
        yield f"{without_image} of {len(good)} cases have no image, and were fused from their masks alone."
    # Version 0.1.0 took no missing mask for a vote, whatever the options say now.
    older = sum(
        receipt.method_version < method_version
        or (receipt.curate_version == "0.1.0" and fingerprints.ABSENCES in receipt.inputs)
        for receipt in good
    )
    if older:
        yield (
            f"An earlier version of the method made the masks of {counted(older, 'case')}. They stay as they were "
            "issued until you pass --decide-anew."
        )
