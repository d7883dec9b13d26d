"""`curate demo`: a run on a small simulated cohort."""

from pathlib import Path

from curate.execution.options import ExecutionOptions
from curate.exporting.placing import placing
from curate.ingestion.options import IngestOptions
from curate.results.options import FuseOptions
from curate.results.outcome import Outcome
from curate.simulation.cohort import INGEST, write_cohort
from curate.workflows.audit import AuditOptions
from curate.workflows.run import run


def demo(folder: Path, execution: ExecutionOptions) -> Outcome:
    """Simulate a cohort in `folder`/data, and run it into `folder`/results."""
    data = folder / "data"
    with placing(data, overwrite=False) as stage:
        write_cohort(stage)
    return run(data, folder / "results", IngestOptions(**INGEST), FuseOptions(), AuditOptions(), execution)
