"""`curate run`: the whole way from a folder of data to its consensus and report."""

from dataclasses import replace
from pathlib import Path

from curate.errors import UsageError
from curate.execution.options import ExecutionOptions
from curate.ingestion.options import IngestOptions
from curate.results.job import job_in, open_folder
from curate.results.options import FuseOptions
from curate.results.outcome import Outcome
from curate.results.reviewed import read_decided
from curate.workflows.audit import REPORT, AuditOptions, audit_into, check_study
from curate.workflows.fuse import fuse_into
from curate.workflows.ingest import ingest_into


def run(
    data: Path,
    output: Path,
    ingesting: IngestOptions,
    fusing: FuseOptions,
    auditing: AuditOptions,
    execution: ExecutionOptions,
) -> Outcome:
    """Ingest the folder `data`, then fuse and audit it into the folder `output`."""
    if not data.is_dir():
        raise UsageError(f"{data} is not a folder. Give the folder that holds the masks, or use `curate fuse`.")
    if data.resolve().is_relative_to(output.resolve()):
        raise UsageError(f"The output folder {output} is, or holds, the data. Give -o a folder of its own.")
    with open_folder(output, fusing.dry_run) as store:
        with job_in(store, execution) as job:
            cases, ingested = ingest_into(job, data, ingesting, fusing.decide_anew)
        check_study(cases, auditing.study)
        # New workers are started, since the size of the cases now says how many the memory allows.
        with job_in(store, execution, cases, fusing.force) as job:
            fused = fuse_into(job, cases, fusing)
            audited = fused if fusing.dry_run else audit_into(job, cases, auditing)
        excluded = read_decided(store, cases).excluded
    failed = {found.case: found for found in (*audited.failed, *fused.failed) if found.case is not None}
    left_out = dict.fromkeys(found for found in (*ingested.failed, *audited.failed) if found.case not in failed)
    # A reviewer who excluded a case has dealt with whatever is wrong with it.
    problems = tuple(found for found in (*left_out, *failed.values()) if found.case not in excluded)
    notes = [*ingested.notes, *fused.notes]
    if not fusing.dry_run:
        notes += [*audited.notes, f"The report is {output / REPORT}"]
    return replace(fused, failed=problems, notes=tuple(notes), unmatched=ingested.unmatched)
