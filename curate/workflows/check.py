"""`curate check`: listing every problem of a cohort without changing anything."""

from pathlib import Path

from curate.execution.options import ExecutionOptions
from curate.ingestion.check import check as find_problems
from curate.manifest.schema import Manifest
from curate.results.job import workers_for
from curate.results.outcome import Outcome
from curate.workflows.cohorts import ManifestSource, cases_of


def check(manifest: ManifestSource, execution: ExecutionOptions) -> Outcome:
    """Return the cohort's problems as the outcome's `failed`."""
    cases = cases_of(manifest)
    with workers_for(cases, execution) as run:
        problems = find_problems(Manifest([row for case in cases for row in case.rows]), run)
    output = manifest if isinstance(manifest, Path) else Path()
    return Outcome(output, len(cases), len(cases), tuple(problems))
