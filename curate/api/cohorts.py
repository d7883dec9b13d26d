"""The functions that take or make a manifest. docs/api.md describes their keyword arguments."""

from typing import Unpack

from curate.api.arguments import Arguments, Auditing, Comparing, Exporting, Fusing, Ingesting, Running, Where, path
from curate.errors import InputError, UsageError
from curate.execution.workers import workers
from curate.files import STATE
from curate.manifest.row import CaseRows
from curate.manifest.schema import Manifest
from curate.results.outcome import Outcome
from curate.votes.rules import Rules

_MANIFESTS = ("consensus.parquet", "manifest.parquet", "exported.parquet")


def read_manifest(manifest: Where) -> Manifest:
    """Open a manifest, or a consensus.parquet, which is one. `.to_pandas()` gives its table."""
    file = path(manifest)
    if (file / STATE).is_dir():
        held = [str(file / name) for name in _MANIFESTS if (file / name).exists()]
        raise UsageError(f"{file} is an output folder. Name a manifest: {' or '.join(held) or 'it holds none'}.")
    return Manifest.read(file)


def ingest(data: Where, output: Where, **arguments: Unpack[Ingesting]) -> Outcome:
    """List the annotations under the folder `data` in the manifest `output`."""
    from curate.ingestion.options import IngestOptions
    from curate.workflows.ingest import ingest_to_file

    given = Arguments(arguments, Ingesting)
    with workers(*given.running) as run:
        return ingest_to_file(path(data), path(output), given.build(IngestOptions), run)


def check(manifest: Where, **arguments: Unpack[Running]) -> Outcome:
    """List every problem of a cohort under `failed`, and change nothing."""
    from curate.ingestion.check import check as find_problems

    given, cases = Arguments(arguments, Running), cases_of(manifest)
    with workers(*given.running, cases) as run:
        problems = find_problems(Manifest([row for case in cases for row in case.rows]), run)
    return Outcome(path(manifest), len(cases), len(cases), tuple(problems))


def fuse(manifest: Where, output: Where, **arguments: Unpack[Fusing]) -> Outcome:
    """Write each case's consensus into the folder `output`, and list them in its consensus.parquet."""
    from curate.exporting.masks import Style
    from curate.results.job import open_job
    from curate.workflows.fuse import FuseOptions, fuse_cohort

    given = Arguments(arguments, Fusing)
    options = given.build(FuseOptions, rules=given.build(Rules), style=given.build(Style))
    cases = _raters_cases(manifest)
    with open_job(path(output), *given.running, cases) as job:
        return fuse_cohort(job, cases, options)


def audit(manifest: Where, output: Where, **arguments: Unpack[Auditing]) -> Outcome:
    """Write the rater tables, the findings and report.html into the folder `output`."""
    from curate.results.job import open_job
    from curate.workflows.audit import AuditOptions, audit_into

    given = Arguments(arguments, Auditing)
    options, cases = given.build(AuditOptions, rules=given.build(Rules)), _raters_cases(manifest)
    with open_job(path(output), *given.running, cases) as job:
        return audit_into(job, cases, options)


def export(manifest: Where, output: Where, **arguments: Unpack[Exporting]) -> Outcome:
    """Write a manifest's masks into the folder `output` in another `format`, or as the dataset "nnunet"."""
    from curate.exporting.masks import Style
    from curate.results.job import open_job
    from curate.workflows.export import check_format, export_cohort

    given = Arguments(arguments, Exporting)
    style, cases = given.build(Style), cases_of(manifest)
    check_format(style, cases)
    with open_job(path(output), *given.running, cases) as job:
        return export_cohort(job, cases, style)


def compare(manifest: Where, output: Where | None = None, **arguments: Unpack[Comparing]) -> Outcome:
    """Score fusion methods on a cohort, into the folder `output`, by default "comparison" beside the manifest."""
    from curate.comparison import CompareOptions
    from curate.results.job import open_job
    from curate.workflows.compare import compare_into

    given = Arguments(arguments, Comparing)
    options, cases = given.build(CompareOptions, rules=given.build(Rules)), _raters_cases(manifest)
    with open_job(path(output or path(manifest).with_name("comparison")), *given.running, cases) as job:
        return compare_into(job, cases, options)


def cases_of(manifest: Where) -> list[CaseRows]:
    if not (cases := read_manifest(manifest).cases()):
        raise InputError(f"{manifest} lists no case. If you filtered it, check the filter.")
    # Failing case by case would withdraw every earlier result, for a drive that is merely not mounted.
    if not any(row.mask.files[0].exists() for case in cases for row in case.rows):
        raise InputError(
            f"None of the masks that {manifest} lists is there, such as {cases[0].rows[0].mask.path}. Its paths are "
            "relative to itself: move it together with the data, mount the data, or ingest again."
        )
    return cases


def _raters_cases(manifest: Where) -> list[CaseRows]:
    cases = cases_of(manifest)
    if {row.rater for case in cases for row in case.rows} == {"consensus"}:
        raise UsageError(f"{manifest} holds a consensus, not raters' masks. Give the manifest that was fused.")
    return cases
