"""`curate ingest`: listing a folder's annotations in a manifest, on its own or as the first step of a run."""

from functools import partial
from pathlib import Path
from typing import TYPE_CHECKING

import pyarrow.parquet as pq

from curate.errors import CurateError, ExportError, UsageError
from curate.execution.options import ExecutionOptions
from curate.execution.workers import workers
from curate.ingestion.ingest import Ingested, IngestOptions
from curate.ingestion.ingest import ingest as ingest_folder
from curate.manifest.row import CaseRows
from curate.manifest.schema import Manifest
from curate.results.outcome import Outcome

if TYPE_CHECKING:
    from curate.results.job import Job

MANIFEST = "manifest.parquet"


def ingest(
    data: Path, output: Path, options: IngestOptions, execution: ExecutionOptions, decide_anew: bool = False
) -> Outcome:
    """List the annotations under the folder `data` in the manifest `output`."""
    if output.suffix.lower() in (".csv", ".tsv", ".txt", ".xlsx", ".json"):
        raise UsageError(f"A manifest is a Parquet file. Give -o a name such as {output.with_suffix('.parquet')}.")
    _check_replaceable(output)
    with workers(execution) as run:
        ingested = ingest_folder(data, options, run)
    ingested.manifest.write(output)
    return _outcome(ingested, output)


def ingest_into(job: Job, data: Path, options: IngestOptions) -> tuple[list[CaseRows], Outcome]:
    """Return the cases, whose manifest is written if the run goes ahead. Only new and touched files are opened."""
    path = job.store.folder / MANIFEST
    _check_replaceable(path)
    ingested = ingest_folder(data, options, job.remembering)
    staged = job.store.new_stage() / MANIFEST
    ingested.manifest.write(staged, home=path.parent)
    job.store.postpone(partial(staged.replace, path))
    return ingested.manifest.cases(), _outcome(ingested, path)


def _check_replaceable(path: Path) -> None:
    """Refuse to replace anything but a manifest that ingest wrote and nobody has changed."""
    if path.is_dir():
        raise UsageError(f"{path} is a folder. Give -o the name of a file, such as {path / MANIFEST}.")
    if path.exists() and not _written_by_ingest(path):
        raise ExportError(f"{path} was not written by ingest, or was edited since. Move it, or choose another output.")


def _written_by_ingest(path: Path) -> bool:
    try:
        rows = Manifest.read(path).rows
    except CurateError:
        return False
    # pandas and pyarrow sign what they save, and a manifest that passed through them holds somebody's work.
    return not pq.read_metadata(path).metadata and not any(row.role.is_fused for row in rows)


def _outcome(ingested: Ingested, path: Path) -> Outcome:
    cases = len({row.case for row in ingested.manifest.rows})
    return Outcome(path, cases, cases, tuple(ingested.problems), tuple(ingested.notes), tuple(ingested.unmatched))
