"""`curate audit`: writing the tables on a cohort's raters, and the report, into an output folder."""

from collections import defaultdict
from collections.abc import Iterable, Iterator, Mapping, Sequence
from dataclasses import asdict, dataclass, field, replace
from functools import partial
from importlib import import_module
from pathlib import Path
from typing import Any

from curate import __version__
from curate.auditing.case import audit_case
from curate.auditing.grouping import Grouping, grouping_by
from curate.auditing.options import Measuring, Study
from curate.auditing.tables import ALWAYS_WRITTEN, RECORD_FORMAT, TABLES, CaseRecord
from curate.execution.ledger import RUN
from curate.execution.options import ExecutionOptions
from curate.findings import Finding, failure
from curate.manifest.loading import load_with_candidates
from curate.manifest.patients import independent_patients, patients_note
from curate.manifest.row import CaseRows, without_candidates
from curate.model import Role
from curate.report.page import Entry, pictured, render
from curate.report.pictures import Budget, Picture
from curate.report.rendering import load_templates
from curate.report.spreadsheet import to_csv
from curate.report.summary import summary
from curate.results import fingerprints
from curate.results.job import Job, Step, Work, open_job
from curate.results.outcome import Outcome, failures
from curate.results.picturing import cases_in, load_with_consensus, majority_vote, picture_case, provenance_of
from curate.results.provenance import cohort_key, record_run, versions
from curate.results.pseudonyms import KEY, lasting_key
from curate.results.receipts import CONSENSUS, has_receipts
from curate.results.reviewed import keep_manifest
from curate.results.screened import Screener
from curate.votes.rules import Rules
from curate.workflows.cohorts import ManifestSource, raters_cases_of

REPORT = "report.html"
NAMED_REPORT = "report-named.html"
"""The report with the real names, where report.html has pseudonyms."""
_FUSED = "\0"
"""The name under which the consensus is loaded, which no real candidate can have."""


@dataclass(frozen=True)
class AuditOptions:
    pseudonyms: bool = False
    """Whether the report hides the raters' names."""
    pictures: bool = True
    """Whether the report pictures the cases that most need a review."""
    rules: Rules = field(default_factory=Rules)
    seed: int = 0
    study: Study = field(default_factory=Study)


def audit(manifest: ManifestSource, output: Path, options: AuditOptions, execution: ExecutionOptions) -> Outcome:
    """Write the rater tables, the findings and report.html into the folder `output`."""
    cases = raters_cases_of(manifest)
    with open_job(output, execution, cases) as job:
        if not has_receipts(job.store):
            keep_manifest(job.store, manifest)
        return audit_into(job, cases, options, manifest.parent if isinstance(manifest, Path) else None)


def audit_into(job: Job, cases: Sequence[CaseRows], options: AuditOptions, home: Path | None = None) -> Outcome:
    """Audit the cases. The report shows their consensus if the job's folder holds it, or else the manifest's `home`."""
    outputs = [REPORT]
    if options.pseudonyms:
        outputs.append(NAMED_REPORT)
    notes = job.store.set_aside("audit")
    job.store.claim([*outputs, *_files_of(TABLES), RUN])
    scored, cases = cases, without_candidates(cases)
    groupings = check_study(scored, options.study)
    fused = job.store.ledger.recall("run", "fuse", cohort_key(cases)) or {}
    consensus = {}
    if fused:
        consensus = cases_in(job.store.folder / CONSENSUS)
    elif home and home.resolve() != job.store.folder:
        consensus = cases_in(home / CONSENSUS)

    # Importing pandas and scipy takes as long as auditing a few cases, and the workers need neither.
    works, imports = _works(job, scored, consensus, options), partial(import_module, "curate.auditing.cohort")
    step = job.step("ratings", works, "Auditing", index="audit", meanwhile=imports)
    from curate.auditing.cohort import audit_cohort

    failed = step.failed | fused.get("failed", {})
    unusable: list[Finding] = []
    patients = independent_patients(cases)
    tables = audit_cohort(_records(step, unusable), failures(failed), options.study, patients, groupings)
    notes += patients_note(patients)

    section: dict[str, Any] = {"parameters": asdict(options.rules), "seed": options.seed, "failed": failed}
    section["study"] = asdict(options.study)
    run = fused or section
    provenance = replace(
        provenance_of(cases, consensus), settings={**run["parameters"], "seed": run["seed"]}, versions=versions()
    )
    pictures = _pictures(job, cases, pictured(tables), consensus, options.rules) if options.pictures else []
    key = None
    if options.pseudonyms:
        key, key_notes = lasting_key(job.store, tables, cases)
        notes += [*key_notes, f"{REPORT} is the page to share. {NAMED_REPORT} and {KEY} hold the real names."]
    written = {name: table for name, table in tables.items() if name in ALWAYS_WRITTEN or len(table)}
    with job.store.writing("audit") as stage:
        (stage / "csv").mkdir()
        for name, table in written.items():
            table.to_parquet(stage / f"{name}.parquet", index=False)
            (stage / "csv" / f"{name}.csv").write_bytes(to_csv(table))
        (stage / REPORT).write_text(render(tables, provenance, pictures, key), encoding="utf-8")
        if options.pseudonyms:
            (stage / NAMED_REPORT).write_text(render(tables, provenance, pictures), encoding="utf-8")
    job.store.withdraw("audit", keep=[*outputs, *_files_of(written)])
    record_run(job.store, cases, "audit", section)
    problems = (*failures(step.failed), *unusable)
    return Outcome(job.store.folder, len(cases), step.computed, problems, (*notes, *summary(tables)))


def check_study(cases: Sequence[CaseRows], study: Study) -> list[Grouping]:
    """Refuse a structure or a column that the cohort lacks. Return the values of the columns to split results by."""
    study.check_structures(row.structure.name for case in cases for row in case.rows)
    return [grouping_by(column, cases) for column in dict.fromkeys(study.by)]


def _files_of(tables: Iterable[str]) -> list[str]:
    return [name for table in tables for name in (f"{table}.parquet", f"csv/{table}.csv")]


def _works(job: Job, cases: Sequence[CaseRows], consensus: Mapping[str, CaseRows], options: AuditOptions) -> list[Work]:
    """Return the work of measuring each case that has more than candidates' masks."""
    structures = {row.structure.name for case in cases for row in case.rows if row.role.votes}
    # Margins and groups only change how the cases are summed up, so a change of them measures no case again.
    measuring = Measuring(replace(options.study, margin={}, by=()), options.seed, has_classes=len(structures) > 1)
    screener = Screener(options.rules, job.store.scratch)
    works = []
    for case in cases:
        if case.without_candidates().rows:
            fused = consensus.get(case.name) if any(row.role.is_gold for row in case.rows) else None
            made = fused and (fingerprints.of_case(fused), _method_of(fused))
            settings = (__version__, RECORD_FORMAT, options.rules, measuring, made, case.candidates_absences())
            works.append(Work(case, partial(_audit_case, screener, measuring, fused), settings))
    return works


def _method_of(consensus: CaseRows) -> str:
    return str(consensus.rows[0].extra.get("method", "consensus"))


def _audit_case(screener: Screener, measuring: Measuring, fused: CaseRows | None, rows: CaseRows, _: Path) -> Any:
    """Return the case's record, and the message of each file of a candidate that cannot be used."""
    # The consensus is loaded as a candidate is, so that it lies on the case's grid and has no say in it.
    extra = tuple(replace(row, rater=_FUSED, role=Role.CANDIDATE, image=None) for row in fused.rows) if fused else ()
    case, errors = load_with_candidates(replace(rows, rows=rows.rows + extra))
    loaded = case.others.get(Role.CANDIDATE, ())
    consensus = [replace(one, rater=_method_of(fused)) for one in loaded if fused and one.rater == _FUSED]
    case = replace(case, others={**case.others, Role.CANDIDATE: tuple(one for one in loaded if one.rater != _FUSED)})
    findings = screener.findings(rows.without_candidates(), case)
    messages = [str(error).replace(f"{Role.CANDIDATE} {_FUSED}", "consensus") for error in errors]
    return audit_case(case, findings, screener.rules, measuring, consensus), messages


def _records(step: Step, unusable: list[Finding]) -> Iterator[CaseRecord]:
    """Yield each case's record, and add a finding to `unusable` for each file that could not be scored."""
    for _, (record, messages) in step.values():
        unusable += [failure(None, message, kind="unreadable") for message in messages]
        yield record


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
    drawn = dict(job.step("pictures", works, "Drawing", meanwhile=load_templates).values())
    return [drawn[case][structure] for case, structure in wanted if case in drawn]


def _picture_case(
    budgets: Mapping[str, Budget], rules: Rules, is_fused: bool, consensus: CaseRows | None, rows: CaseRows, _: Path
) -> dict[str, Picture]:
    if consensus:
        consensus = replace(consensus, rows=tuple(row for row in consensus.rows if row.structure.name in budgets))
    case, masks = load_with_consensus(rows, consensus)
    return picture_case(case, masks if is_fused else majority_vote(case, rules), rules, budgets)
