"""`curate fuse`: writing each case's consensus into an output folder."""

import shlex
from collections import Counter
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import asdict, dataclass, field
from functools import partial
from pathlib import Path
from typing import Any

from curate import __version__
from curate.auditing.tables import TABLES
from curate.errors import UsageError
from curate.execution.options import ExecutionOptions
from curate.execution.store import RUN
from curate.exporting.masks import NNUNET, Style
from curate.exporting.names import file_names
from curate.findings import Finding
from curate.formats import format_named
from curate.fusion.engine import Engine
from curate.fusion.method import DEFAULT, method_named
from curate.manifest.parquet import write_columns
from curate.manifest.row import CaseRows, Row
from curate.manifest.schema import Manifest
from curate.model import Case
from curate.results import fingerprints, written
from curate.results.consensus import CaseFusion, load_for_fusion
from curate.results.job import Job, Step, Work, open_job
from curate.results.models import MODEL, fitted_model
from curate.results.numbering import lasting_labels
from curate.results.outcome import Outcome, failures
from curate.results.provenance import cohort_key, record_run
from curate.results.screened import Screener
from curate.votes.rules import Rules
from curate.workflows.cohorts import ManifestSource, raters_cases_of

CONSENSUS = "consensus.parquet"
FINDINGS = "findings.parquet"


@dataclass(frozen=True)
class FuseOptions:
    method: str = DEFAULT
    parameters: Mapping[str, Any] = field(default_factory=dict)
    model: Path | None = None
    probabilities: bool = False
    keep_faulty: bool = False
    rules: Rules = field(default_factory=Rules)
    style: Style = field(default_factory=Style)
    seed: int = 0

    def __post_init__(self) -> None:
        if self.model and not method_named(self.method).learns:
            raise UsageError(f"The method {self.method} has no model. Leave out --model, or --method.")
        method_named(self.method, self.parameters)
        if self.style.format == NNUNET:
            raise UsageError(f"A training set takes two steps. Leave out --format, then `curate export` {CONSENSUS}.")
        if self.style.format:
            format_named(self.style.format, "write")

    @property
    def protects(self) -> bool:
        """Whether copied and plainly faulty masks are left out."""
        return method_named(self.method).screens and not self.keep_faulty


def fuse(manifest: ManifestSource, output: Path, options: FuseOptions, execution: ExecutionOptions) -> Outcome:
    """Write each case's consensus into the folder `output`, and list them in its consensus.parquet."""
    cases = raters_cases_of(manifest)
    with open_job(output, execution, cases) as job:
        return fuse_into(job, cases, options)


def fuse_into(job: Job, cases: Sequence[CaseRows], options: FuseOptions) -> Outcome:
    job.store.claim([CONSENSUS, FINDINGS, RUN])
    rows = [row for case in cases for row in case.rows]
    options.style.check_priority(row.structure.name for row in rows)
    method = method_named(options.method, options.parameters)
    engine = Engine(method, options.rules, _roster(rows) if method.fills_in else {}, options.seed)
    recipe = (__version__, options.method, method.version, engine, options.protects)
    saved = options.model
    if saved and not saved.exists() and saved.resolve() == job.store.folder / MODEL:
        saved = None  # The first run fits it, so that a scheduled command can be the same every time.
    screener = Screener(options.rules, job.store.scratch) if options.protects else None
    model = fitted_model(job, cases, engine, partial(_training_case, screener), options.method, saved, recipe)

    labels, names = lasting_labels(job.store, "masks", cases), file_names(case.name for case in cases)
    task = CaseFusion(engine, model, screener, options.style, labels, options.probabilities)
    settings = (recipe, fingerprints.of_model(model), options.style, options.probabilities)
    works = []
    for case in cases:
        name, values = names[case.name], labels.affecting(case.rows, options.style.gathers(case.rows))
        works.append(Work(case, partial(task, name), (settings, name, values)))
    step = job.step("masks", works, "Fusing", index="consensus")
    stale = job.store.withdraw("masks", keep=step.files)

    findings = [Finding(**found) for _, value in step.values() for found in value["findings"]]
    section = {
        "method": options.method,
        "method_version": method.version,
        "parameters": asdict(method) | asdict(options.rules) | {"keep_faulty": not options.protects},
        "seed": options.seed,
        "model": fingerprints.of_model(model) if model else None,
        "failed": step.failed,
    }
    notes = [*_notes(step, findings), *stale]
    if not _audit_is_current(job, cases, section):
        notes += job.store.set_aside("audit")
        job.store.withdraw("audit")
        _write_findings(job, [*failures(step.failed), *findings])
    with job.store.writing("consensus") as stage:
        Manifest(list(_consensus_rows(step, cases, options.method))).write(stage / CONSENSUS, home=job.store.folder)
    record_run(job.store, cases, "fuse", section)

    if options.model and not saved:
        notes.append(f"There was no {options.model} yet, so it was fitted on these cases.")
    if step.replaced and model and not options.model:
        notes.append(
            f"Earlier cases fused again: {step.replaced}. To keep issued masks as they are when cases are added, "
            f"pass `--model {shlex.quote(str(job.store.folder / MODEL))}`."
        )
    return Outcome(job.store.folder, len(cases), step.computed, failures(step.failed), tuple(notes))


def _training_case(screener: Screener | None, rows: CaseRows) -> Case:
    return load_for_fusion(screener, rows)[0]


def _roster(rows: Sequence[Row]) -> dict[str, list[str]]:
    roster: dict[str, list[str]] = {}
    for structure, rater in sorted({(row.structure.name, row.rater) for row in rows if row.role.is_rater}):
        roster.setdefault(structure, []).append(rater)
    return roster


def _consensus_rows(step: Step, cases: Sequence[CaseRows], method: str) -> Iterator[Row]:
    by_name = {case.name: case for case in cases}
    for name, value in step.values():
        first, *others = by_name[name].rows
        # Users' columns that describe the case, such as a split or a site, carry over.
        shared = {key: cell for key, cell in first.extra.items() if all(row.extra.get(key) == cell for row in others)}
        shared |= {key: cell for key, cell in by_name[name].columns.items() if key in ("split", "patient")}
        for record, details in value["rows"]:
            yield written.from_record(record, by_name[name], step.store.folder, shared | {"method": method} | details)


def _audit_is_current(job: Job, cases: Sequence[CaseRows], section: Mapping[str, Any]) -> bool:
    """Whether the folder's audit, with its fuller findings, is of this cohort and pictures no other consensus."""
    cohort = cohort_key(cases)
    audited, fused = (job.store.recall("run", command, cohort) for command in ("audit", "fuse"))
    same = fingerprints.fingerprint(fused or section) == fingerprints.fingerprint(section)
    return bool(audited and same and audited["failed"] == section["failed"] and (job.store.folder / FINDINGS).exists())


def _write_findings(job: Job, findings: Sequence[Finding]) -> None:
    job.store.remember("run", "audit", "", None)
    with job.store.writing("audit") as stage:
        columns = {name: [getattr(finding, name) for finding in findings] for name in TABLES["findings"]}
        write_columns(columns, {"left_out": bool}, stage / FINDINGS)


def _notes(step: Step, findings: Sequence[Finding]) -> Iterator[str]:
    if left_out := Counter(finding.kind for finding in findings if finding.left_out):
        kinds = ", ".join(f"{count} {kind}" for kind, count in sorted(left_out.items()))
        yield f"Some masks were left out of the consensus ({kinds}); {FINDINGS} says which and why."
    if blind := sum(not value["image"] for _, value in step.values()):
        yield f"{blind} of {len(step.done)} cases have no image, and were fused from their masks alone."
