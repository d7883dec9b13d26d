"""The whole way from a folder to its consensus and report."""

from typing import Unpack

from curate.api.arguments import Arguments, Everything, Running, Where, path
from curate.errors import UsageError
from curate.execution.store import open_store
from curate.exporting.masks import Style
from curate.exporting.placing import placing
from curate.ingestion.options import IngestOptions
from curate.results.job import job_in
from curate.results.outcome import Outcome
from curate.votes.rules import Rules
from curate.workflows.audit import REPORT, AuditOptions, audit_into
from curate.workflows.fuse import FuseOptions, fuse_cohort
from curate.workflows.ingest import ingest_into


def run(data: Where, output: Where, **arguments: Unpack[Everything]) -> Outcome:
    """Ingest the folder `data`, then fuse and audit it into the folder `output`. Takes the arguments of all three."""
    given, data, output = Arguments(arguments, Everything), path(data), path(output)
    fusing = given.build(FuseOptions, rules=given.build(Rules), style=given.build(Style))
    if not data.is_dir():
        raise UsageError(f"{data} is not a folder. Give the folder that holds the masks, or use `curate fuse`.")
    if data.resolve().is_relative_to(output.resolve()):
        raise UsageError(f"The output folder {output} is, or holds, the data. Give -o a folder of its own.")
    with open_store(output) as store:
        with job_in(store, *given.running) as job:
            cases, ingested = ingest_into(job, data, given.build(IngestOptions))
        # A new job, since the cases now say how many workers the memory allows.
        with job_in(store, *given.running, cases) as job:
            fused = fuse_cohort(job, cases, fusing)
            audited = audit_into(job, cases, given.build(AuditOptions, rules=fusing.rules))
    failed = {found.case: found for found in (*audited.failed, *fused.failed)}
    left_out = tuple(found for found in ingested.failed if found.case not in failed)
    notes = (*ingested.notes, *fused.notes, *audited.notes, f"The report is {output / REPORT}")
    return Outcome(fused.output, len(cases), fused.computed, (*left_out, *failed.values()), notes, ingested.unmatched)


def demo(folder: Where = "curate-demo", **arguments: Unpack[Running]) -> Outcome:
    """Simulate a small cohort in `folder`/data, and run it into `folder`/results."""
    from curate.simulation.cohort import INGEST, write_cohort

    data = path(folder) / "data"
    with placing(data, overwrite=False) as stage:
        write_cohort(stage)
    return run(data, path(folder) / "results", **INGEST, **arguments)
