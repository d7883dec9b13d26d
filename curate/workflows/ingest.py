"""`curate ingest`: listing a folder's annotations in a manifest, on its own or as the first step of a run."""

import itertools
import json
import shlex
from collections.abc import Iterator, Sequence
from contextlib import contextmanager, suppress
from dataclasses import replace
from functools import partial
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import TYPE_CHECKING, Any, NamedTuple

import pyarrow.parquet as pq

from curate.errors import CurateError, ExportError, UsageError
from curate.execution.options import ExecutionOptions
from curate.execution.workers import workers
from curate.files import atomic
from curate.ingestion.explaining import UnclearLayout
from curate.ingestion.ingest import Ingested
from curate.ingestion.ingest import ingest as ingest_folder
from curate.ingestion.options import IngestOptions
from curate.manifest.decoded import Folders, sharing_decoded
from curate.manifest.row import CaseRows, Row
from curate.manifest.schema import Manifest
from curate.results.outcome import Outcome
from curate.settled import Settled

if TYPE_CHECKING:
    from curate.results.job import Job

MANIFEST = "manifest.parquet"
PLAN = "plan.toml"
QUESTION = "layout.toml"

_SETTLED = "curate.settled"
"""The key in a manifest's metadata under which it keeps what was decided from its cohort."""


class _EarlierManifest(NamedTuple):
    decisions: dict[str, Any]
    rows: Sequence[Row]


def ingest(
    data: Path, output: Path, options: IngestOptions, execution: ExecutionOptions, decide_anew: bool = False
) -> Outcome:
    """List the annotations under the folder `data` in the manifest `output`."""
    if output.suffix.lower() in (".csv", ".tsv", ".txt", ".xlsx", ".json"):
        raise UsageError(f"A manifest is a Parquet file. Give -o a name such as {output.with_suffix('.parquet')}.")
    earlier = _replaceable_manifest(output)
    root = data.resolve()
    # A manifest of another folder says nothing about this one.
    if earlier and (decide_anew or not any(row.mask.files[0].is_relative_to(root) for row in earlier.rows)):
        earlier = None
    settled = Settled(earlier.decisions if earlier else None)
    with workers(execution) as run, TemporaryDirectory() as scratch, _asking(output.with_suffix(".toml")):
        # The workers of a cluster cannot reach this machine's temporary folder.
        sharing = run if execution.scheduler else sharing_decoded(run, Folders(Path(scratch), Path(scratch)))
        ingested = ingest_folder(data, options, sharing, settled, earlier.rows if earlier else ())
    ingested.manifest.write(output, metadata={_SETTLED: json.dumps(settled.to_record())})
    return _outcome(ingested, output)


def ingest_into(job: Job, data: Path, options: IngestOptions, decide_anew: bool) -> tuple[list[CaseRows], Outcome]:
    """Return the cases, whose manifest is written if the run goes ahead. Only new and touched files are opened."""
    from curate.results.lasting import is_settled, keep_decisions, kept_decisions

    store = job.store
    path = store.folder / MANIFEST
    earlier = _replaceable_manifest(path)
    if not is_settled(store, decide_anew):
        earlier = None
    # The ledger has the decisions too, so that they outlast the manifest.
    settled = (
        Settled(earlier.decisions) if earlier and earlier.decisions else kept_decisions(store, "ingest", decide_anew)
    )
    with _asking(None if store.read_only else store.folder / QUESTION):
        rows = earlier.rows if earlier else ()
        ingested = ingest_folder(data, replace(options, is_final=True), job.remembering, settled, rows)
    staged = store.new_stage() / MANIFEST
    ingested.manifest.write(staged, home=path.parent, metadata={_SETTLED: json.dumps(settled.to_record())})
    store.postpone(partial(staged.replace, path))
    store.postpone(partial(_write_plan, job, ingested.plan))
    keep_decisions(store, "ingest", settled)
    return ingested.manifest.cases(), _outcome(ingested, path)


@contextmanager
def _asking(path: Path | None) -> Iterator[None]:
    """Write the config file of a question about the layout, unless `path` is None. No other file is replaced."""
    try:
        yield
    except UnclearLayout as error:
        if path is None:
            raise UsageError(f"{error}\nWithout --dry-run, this reading is written down for you to edit.") from error
        text = error.config.encode()
        names = (path.with_stem(f"{path.stem}-{number}") for number in itertools.count(2))
        target = path
        while target.exists() and not (target.is_file() and target.read_bytes() == text):
            target = next(names)
        with atomic(target) as partial_file:
            partial_file.write_bytes(text)
        raise UsageError(
            f"{error}\nThis reading is written down in {target}, with the question marked. Edit it if need be, "
            f"and run again with `--config {shlex.quote(str(target))}` in place of any patterns."
        ) from error


def _write_plan(job: Job, plan: str) -> None:
    """Write the plan for people to read. One that somebody has edited, perhaps to pass as the config, stays."""
    if job.store.is_ours(PLAN) or not (job.store.folder / PLAN).exists():
        with job.store.writing("plan") as stage:
            (stage / PLAN).write_text(plan, encoding="utf-8")


def _replaceable_manifest(path: Path) -> _EarlierManifest | None:
    """Return the manifest at this path, if any. Refuse a file that ingest did not write, or that was edited."""
    if path.is_dir():
        raise UsageError(f"{path} is a folder. Give -o the name of a file, such as {path / MANIFEST}.")
    if not path.exists():
        return None
    with suppress(CurateError, ValueError):
        rows = Manifest.read(path).rows
        # pandas and pyarrow sign what they save, and a manifest that passed through them holds somebody's work.
        metadata = pq.read_metadata(path).metadata or {}
        decisions = json.loads(metadata.pop(_SETTLED.encode(), "{}"))
        if not metadata and not any(row.role.is_fused for row in rows):
            return _EarlierManifest(decisions, rows)
    raise ExportError(f"{path} was not written by ingest, or was edited since. Move it, or choose another output.")


def _outcome(ingested: Ingested, path: Path) -> Outcome:
    cases = len({row.case for row in ingested.manifest.rows})
    return Outcome(path, cases, cases, tuple(ingested.problems), tuple(ingested.notes), tuple(ingested.unmatched))
