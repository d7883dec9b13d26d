"""`curate compare`: scoring fusion methods on a cohort."""

from collections.abc import Sequence
from functools import partial
from pathlib import Path

from curate.comparison.compare import compare_methods
from curate.comparison.options import CompareOptions
from curate.comparison.plotting import plot
from curate.errors import UsageError
from curate.execution.options import ExecutionOptions
from curate.manifest.loading import load_case
from curate.manifest.patients import independent_patients, patients_note
from curate.manifest.row import CaseRows, without_candidates
from curate.report.spreadsheet import to_csv
from curate.results.job import Job, open_job
from curate.results.outcome import Outcome
from curate.workflows.cohorts import ManifestSource, raters_cases_of

_TABLES = ("scores", "summary")
_PLOT = "comparison.png"


def compare(
    manifest: ManifestSource, output: Path | None, options: CompareOptions, execution: ExecutionOptions
) -> Outcome:
    """Score fusion methods into the folder `output`, which by default is "comparison" beside the manifest."""
    cases = without_candidates(raters_cases_of(manifest))
    if output is None:
        if not isinstance(manifest, Path):
            raise UsageError("This manifest has no file to put the comparison beside. Give an output folder.")
        output = manifest.with_name("comparison")
    with open_job(output, execution, cases) as job:
        return _compare_into(job, cases, options)


def _compare_into(job: Job, cases: Sequence[CaseRows], options: CompareOptions) -> Outcome:
    edited = job.store.set_aside("compare")
    job.store.claim([_PLOT, *(f"{name}.{suffix}" for name in _TABLES for suffix in ("parquet", "csv"))])
    patients = independent_patients(cases)
    comparison = compare_methods({case.name: partial(load_case, case) for case in cases}, job.run, options, patients)
    with job.store.writing("compare") as stage:
        for name, table in zip(_TABLES, (comparison.scores, comparison.summary)):
            table.to_parquet(stage / f"{name}.parquet", index=False)
            (stage / f"{name}.csv").write_bytes(to_csv(table))
        (stage / _PLOT).write_bytes(plot(comparison))
    notes = (
        comparison.table().to_string(index=False),
        comparison.verdict,
        *comparison.notes,
        *patients_note(patients),
        *edited,
    )
    return Outcome(job.store.folder, len(cases), len(cases), comparison.failures, notes)
