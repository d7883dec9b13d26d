"""The functions that take or make a manifest. docs/api.md describes their keyword arguments."""

from typing import Unpack

from curate.api.arguments import Arguments, Auditing, Comparing, Exporting, Fusing, Ingesting, Running, Where, path
from curate.execution.options import ExecutionOptions
from curate.manifest.schema import Manifest
from curate.results.outcome import Outcome
from curate.votes.rules import Rules
from curate.workflows import cohorts


def read_manifest(manifest: Where) -> Manifest:
    """Open a manifest, or a consensus.parquet, which is one. `.to_pandas()` gives its table."""
    return cohorts.read_manifest(path(manifest))


def ingest(data: Where, output: Where, **arguments: Unpack[Ingesting]) -> Outcome:
    """List the annotations under the folder `data` in the manifest `output`."""
    from curate.ingestion.options import IngestOptions
    from curate.workflows.ingest import ingest as workflow

    given = Arguments(arguments, Ingesting)
    return workflow(path(data), path(output), given.build(IngestOptions), given.build(ExecutionOptions))


def check(manifest: Where, **arguments: Unpack[Running]) -> Outcome:
    """List every problem of a cohort under `failed`, and change nothing."""
    from curate.workflows.check import check as workflow

    return workflow(path(manifest), Arguments(arguments, Running).build(ExecutionOptions))


def fuse(manifest: Where, output: Where, **arguments: Unpack[Fusing]) -> Outcome:
    """Write each case's consensus into the folder `output`, and list them in its consensus.parquet."""
    from curate.exporting.masks import Style
    from curate.workflows.fuse import FuseOptions
    from curate.workflows.fuse import fuse as workflow

    given = Arguments(arguments, Fusing)
    options = given.build(FuseOptions, rules=given.build(Rules), style=given.build(Style))
    return workflow(path(manifest), path(output), options, given.build(ExecutionOptions))


def audit(manifest: Where, output: Where, **arguments: Unpack[Auditing]) -> Outcome:
    """Write the rater tables, the findings and report.html into the folder `output`."""
    from curate.workflows.audit import AuditOptions
    from curate.workflows.audit import audit as workflow

    given = Arguments(arguments, Auditing)
    options = given.build(AuditOptions, rules=given.build(Rules))
    return workflow(path(manifest), path(output), options, given.build(ExecutionOptions))


def export(manifest: Where, output: Where, **arguments: Unpack[Exporting]) -> Outcome:
    """Write a manifest's masks into the folder `output` in another `format`, or as the dataset "nnunet"."""
    from curate.exporting.masks import Style
    from curate.workflows.export import export as workflow

    given = Arguments(arguments, Exporting)
    return workflow(path(manifest), path(output), given.build(Style), given.build(ExecutionOptions))


def compare(manifest: Where, output: Where | None = None, **arguments: Unpack[Comparing]) -> Outcome:
    """Score fusion methods on a cohort, into the folder `output`, by default "comparison" beside the manifest."""
    from curate.comparison import CompareOptions
    from curate.workflows.compare import compare as workflow

    given = Arguments(arguments, Comparing)
    options = given.build(CompareOptions, rules=given.build(Rules))
    return workflow(path(manifest), path(output) if output else None, options, given.build(ExecutionOptions))
