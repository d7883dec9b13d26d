"""`curate demo`: a run on a small simulated cohort."""

from pathlib import Path

from curate.errors import ExportError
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
    try:
        with placing(data, overwrite=False) as stage:
            write_cohort(stage)
    except ExportError as error:
        raise ExportError(f"{data} holds other files than the demo's. Name another folder.") from error
    return run(data, folder / "results", IngestOptions(**INGEST), FuseOptions(), AuditOptions(), execution)
