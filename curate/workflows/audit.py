"""`curate audit`: writing the tables on a cohort's raters, and the report, into an output folder."""

from collections import defaultdict
from collections.abc import Mapping, Sequence
from dataclasses import asdict, dataclass, field, replace
from functools import partial
from pathlib import Path
from typing import Any

from curate import __version__
from curate.auditing.case import audit_case
from curate.auditing.cohort import audit_cohort
from curate.auditing.tables import TABLES
from curate.execution.ledger import RUN
from curate.execution.options import ExecutionOptions
from curate.manifest.row import CaseRows
from curate.report.page import Entry, pictured, render
from curate.report.pictures import Budget, Picture
from curate.report.spreadsheet import to_csv
from curate.report.summary import summary
from curate.results import fingerprints
from curate.results.job import Job, Work, open_job
from curate.results.outcome import Outcome, failures
from curate.results.picturing import cases_in, load_with_consensus, majority_vote, picture_case, provenance_of
from curate.results.provenance import cohort_key, record_run, versions
from curate.results.pseudonyms import KEY, lasting_key
from curate.results.screened import Screener
from curate.votes.rules import Rules
from curate.workflows.cohorts import ManifestSource, raters_cases_of
from curate.workflows.fuse import CONSENSUS

REPORT = "report.html"
NAMED_REPORT = "report-named.html"
"""The report with the real names, where report.html has pseudonyms."""


@dataclass(frozen=True)
class AuditOptions:
    pseudonyms: bool = False
    """Whether the report hides the raters' names."""
    pictures: bool = True
    """Whether the report pictures the cases that most need a review."""
    rules: Rules = field(default_factory=Rules)
    seed: int = 0


def audit(manifest: ManifestSource, output: Path, options: AuditOptions, execution: ExecutionOptions) -> Outcome:
    """Write the rater tables, the findings and report.html into the folder `output`."""
    cases = raters_cases_of(manifest)
    with open_job(output, execution, cases) as job:
        return audit_into(job, cases, options, manifest.parent if isinstance(manifest, Path) else None)


def audit_into(job: Job, cases: Sequence[CaseRows], options: AuditOptions, home: Path | None = None) -> Outcome:
    """Audit the cases. The report shows their consensus if the job's folder holds it, or else the manifest's `home`."""
    outputs = [REPORT, *(name for table in TABLES for name in (f"{table}.parquet", f"csv/{table}.csv"))]
    if options.pseudonyms:
        outputs.append(NAMED_REPORT)
    notes = job.store.set_aside("audit")
    job.store.claim([*outputs, RUN])
    task = partial(_audit_case, Screener(options.rules, job.store.scratch), options.seed)
    settings = (__version__, options.rules, options.seed)
    step = job.step("ratings", [Work(case, task, settings) for case in cases], "Auditing", index="audit")
    fused = job.store.recall("run", "fuse", cohort_key(cases)) or {}
    failed = step.failed | fused.get("failed", {})
    tables = audit_cohort((value for _, value in step.values()), failures(failed), options.seed)

    section: dict[str, Any] = {"parameters": asdict(options.rules), "seed": options.seed, "failed": failed}
    consensus = {}
    if fused:
        consensus = cases_in(job.store.folder / CONSENSUS)
    elif home and home.resolve() != job.store.folder:
        consensus = cases_in(home / CONSENSUS)
    run = fused or section
    provenance = replace(
        provenance_of(cases, consensus), settings={**run["parameters"], "seed": run["seed"]}, versions=versions()
    )
    pictures = _pictures(job, cases, pictured(tables), consensus, options.rules) if options.pictures else []
    key = None
    if options.pseudonyms:
        key, key_notes = lasting_key(job.store, tables, cases)
        notes += [*key_notes, f"{REPORT} is the page to share. {NAMED_REPORT} and {KEY} hold the real names."]
    with job.store.writing("audit") as stage:
        (stage / "csv").mkdir()
        for name, table in tables.items():
            table.to_parquet(stage / f"{name}.parquet", index=False)
            (stage / "csv" / f"{name}.csv").write_bytes(to_csv(table))
        (stage / REPORT).write_text(render(tables, provenance, pictures, key), encoding="utf-8")
        if options.pseudonyms:
            (stage / NAMED_REPORT).write_text(render(tables, provenance, pictures), encoding="utf-8")
    job.store.withdraw("audit", keep=outputs)
    record_run(job.store, cases, "audit", section)
    return Outcome(job.store.folder, len(cases), step.computed, failures(step.failed), (*notes, *summary(tables)))


def _audit_case(screener: Screener, seed: int, rows: CaseRows, stage: Path) -> Any:
    case, findings = screener.load(rows)
    return audit_case(case, findings, screener.rules, seed)


def _pictures(
    job: Job, cases: Sequence[CaseRows], wanted: Mapping[Entry, Budget], consensus: Mapping[str, CaseRows], rules: Rules
) -> list[Picture]:
    """Return the pictures of the `wanted` cases and structures, in that order. Only those not yet drawn cost time."""
    budgets: dict[str, dict[str, Budget]] = defaultdict(dict)
    for (name, structure), budget in wanted.items():
        budgets[name][structure] = budget
    works = []
    for case in cases:
        if case.name not in budgets:
            continue
        own = consensus.get(case.name)
        settings = (__version__, budgets[case.name], rules, bool(consensus), own and fingerprints.of_case(own))
        works.append(Work(case, partial(_picture_case, budgets[case.name], rules, bool(consensus), own), settings))
    drawn = dict(job.step("pictures", works, "Drawing").values())
    return [drawn[case][structure] for case, structure in wanted if case in drawn]


def _picture_case(
    budgets: Mapping[str, Budget], rules: Rules, is_fused: bool, consensus: CaseRows | None, rows: CaseRows, _: Path
) -> dict[str, Picture]:
    case, masks = load_with_consensus(rows, consensus)
    return picture_case(case, masks if is_fused else majority_vote(case, rules), rules, budgets)
