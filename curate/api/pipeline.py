"""The whole way from a folder to its consensus and report."""

from typing import Unpack

from curate.api.arguments import Arguments, Everything, Running, Where, path
from curate.execution.options import ExecutionOptions
from curate.exporting.masks import Style
from curate.ingestion.options import IngestOptions
from curate.results.outcome import Outcome
from curate.votes.rules import Rules
from curate.workflows.audit import AuditOptions
from curate.workflows.fuse import FuseOptions
from curate.workflows.run import run as workflow


def run(data: Where, output: Where, **arguments: Unpack[Everything]) -> Outcome:
    """Ingest the folder `data`, then fuse and audit it into the folder `output`. Takes the arguments of all three."""
    given, data, output = Arguments(arguments, Everything), path(data), path(output)
    fusing = given.build(FuseOptions, rules=given.build(Rules), style=given.build(Style))
    auditing = given.build(AuditOptions, rules=fusing.rules)
    return workflow(data, output, given.build(IngestOptions), fusing, auditing, given.build(ExecutionOptions))


def demo(folder: Where = "curate-demo", **arguments: Unpack[Running]) -> Outcome:
    """Simulate a small cohort in `folder`/data, and run it into `folder`/results."""
    from curate.workflows.demo import demo as workflow

    return workflow(path(folder), Arguments(arguments, Running).build(ExecutionOptions))
