"""`run` and its steps: the commands that go from a folder to its consensus and report."""

from pathlib import Path
from typing import Literal

from curate.api.arguments import (
    FormatName,
    ManifestLike,
    MethodName,
    MethodParameters,
    NamedNumbers,
    NameList,
    Numbers,
    PathLike,
    Patterns,
    Scheduler,
    Seed,
    build,
    manifest_source,
)
from curate.api.boundary import command
from curate.execution.options import ExecutionOptions
from curate.results.outcome import Outcome


@command
def run(
    data: PathLike,
    output: PathLike,
    *,
    masks: Patterns = (),
    images: Patterns = (),
    references: Patterns = (),
    candidates: Patterns = (),
    ignore: Patterns = (),
    table: PathLike | None = None,
    config: PathLike | None = None,
    invert: bool | None = None,
    outlines: Literal["fill", "keep"] | None = None,
    threshold: float | None = None,
    resample: bool = False,
    instances: bool | None = None,
    absent: NameList = (),
    not_annotated: NameList = (),
    voxel_order: bool = False,
    hold_out: float | None = None,
    method: MethodName = "learned",
    parameters: MethodParameters | None = None,
    model: PathLike | None = None,
    format: FormatName | None = None,
    split: bool = False,
    priority: NameList = (),
    probabilities: bool = False,
    keep_faulty: bool = False,
    min_raters: int | None = None,
    keep_gaps: bool = False,
    ignore_empty: bool = False,
    seed: Seed = 0,
    margin: NamedNumbers | None = None,
    tolerance: NamedNumbers | None = None,
    sizes: Numbers | None = None,
    by: NameList = (),
    pseudonyms: bool = False,
    pictures: bool = True,
    decide_anew: bool = False,
    dry_run: bool = False,
    force: bool = False,
    jobs: int | None = None,
    time_limit: float | None = None,
    scheduler: Scheduler | None = None,
) -> Outcome:
    """Ingest, fuse, audit and report in one go.

    Returns
    -------
    Outcome
        The counts of cases, the failures and the notes of all three steps.

    Examples
    --------
    >>> outcome = curate.run("data", "results", method="vote", pictures=False, jobs=1)
    >>> outcome.succeeded, (outcome.output / "report.html").exists()
    (2, True)
    """
    arguments = locals()
    from curate.ingestion.options import IngestOptions
    from curate.results.options import FuseOptions
    from curate.workflows.audit import AuditOptions
    from curate.workflows.run import run as workflow

    ingesting = build(IngestOptions, arguments)
    fusing = build(FuseOptions, arguments)
    auditing = build(AuditOptions, arguments)
    return workflow(Path(data), Path(output), ingesting, fusing, auditing, build(ExecutionOptions, arguments))


@command
def demo(folder: PathLike = "curate-demo", *, jobs: int | None = None, scheduler: Scheduler | None = None) -> Outcome:
    """Make a small simulated cohort in three formats, and run it.

    Parameters
    ----------
    folder : path, default "curate-demo"
        The folder that receives the cohort in data/, and its results in results/.

    Returns
    -------
    Outcome
        The outcome of `run` on the simulated cohort.

    Examples
    --------
    >>> curate.demo().output / "report.html"  # doctest: +SKIP
    """
    arguments = locals()
    from curate.workflows.demo import demo as workflow

    return workflow(Path(folder), build(ExecutionOptions, arguments))


@command
def ingest(
    data: PathLike,
    output: PathLike,
    *,
    masks: Patterns = (),
    images: Patterns = (),
    references: Patterns = (),
    candidates: Patterns = (),
    ignore: Patterns = (),
    table: PathLike | None = None,
    config: PathLike | None = None,
    invert: bool | None = None,
    outlines: Literal["fill", "keep"] | None = None,
    threshold: float | None = None,
    resample: bool = False,
    instances: bool | None = None,
    absent: NameList = (),
    not_annotated: NameList = (),
    voxel_order: bool = False,
    hold_out: float | None = None,
    seed: Seed = 0,
    decide_anew: bool = False,
    jobs: int | None = None,
    time_limit: float | None = None,
    scheduler: Scheduler | None = None,
) -> Outcome:
    """List a folder's annotations in a manifest.

    DICOM and the common layouts need no patterns. Patterns are relative to the data folder, and may hold * and fields
    such as {case}, {rater}, {structure}, {channel}, {patient} and {split}.

    Parameters
    ----------
    output : path
        The manifest to write, such as cohort.parquet.

    Returns
    -------
    Outcome
        Its `notes` say what was inferred, and `unmatched` lists the files that were not used.

    Examples
    --------
    >>> curate.ingest("data", "cohort.parquet", masks="{case}/rater-{rater}.nii.gz", jobs=1).cases
    2
    """
    arguments = locals()
    from curate.ingestion.options import IngestOptions
    from curate.workflows.ingest import ingest as workflow

    return workflow(
        Path(data), Path(output), build(IngestOptions, arguments), build(ExecutionOptions, arguments), decide_anew
    )


@command
def check(
    manifest: ManifestLike,
    *,
    jobs: int | None = None,
    time_limit: float | None = None,
    scheduler: Scheduler | None = None,
) -> Outcome:
    """List every problem of a cohort, and change nothing.

    Returns
    -------
    Outcome
        Its `failed` holds a finding for each problem.

    Examples
    --------
    >>> curate.check("cohort.parquet", jobs=1).failed
    ()
    """
    arguments = locals()
    from curate.workflows.check import check as workflow

    return workflow(manifest_source(manifest), build(ExecutionOptions, arguments))


@command
def fuse(
    manifest: ManifestLike,
    output: PathLike,
    *,
    method: MethodName = "learned",
    parameters: MethodParameters | None = None,
    model: PathLike | None = None,
    format: FormatName | None = None,
    split: bool = False,
    priority: NameList = (),
    probabilities: bool = False,
    keep_faulty: bool = False,
    min_raters: int | None = None,
    keep_gaps: bool = False,
    ignore_empty: bool = False,
    seed: Seed = 0,
    decide_anew: bool = False,
    dry_run: bool = False,
    force: bool = False,
    jobs: int | None = None,
    time_limit: float | None = None,
    scheduler: Scheduler | None = None,
) -> Outcome:
    """Write consensus masks, in the source format by default.

    Returns
    -------
    Outcome
        Its `output` folder holds the masks, and consensus.parquet, which lists them.

    Examples
    --------
    >>> table = curate.read_manifest("cohort.parquet").to_pandas()
    >>> curate.fuse(table[table["rater"] != "c"], "fused", method="vote", jobs=1).succeeded
    2
    """
    arguments = locals()
    from curate.results.options import FuseOptions
    from curate.workflows.fuse import fuse as workflow

    options = build(FuseOptions, arguments)
    return workflow(manifest_source(manifest), Path(output), options, build(ExecutionOptions, arguments))


@command
def audit(
    manifest: ManifestLike,
    output: PathLike,
    *,
    keep_gaps: bool = False,
    ignore_empty: bool = False,
    seed: Seed = 0,
    margin: NamedNumbers | None = None,
    tolerance: NamedNumbers | None = None,
    sizes: Numbers | None = None,
    by: NameList = (),
    pseudonyms: bool = False,
    pictures: bool = True,
    jobs: int | None = None,
    time_limit: float | None = None,
    scheduler: Scheduler | None = None,
) -> Outcome:
    """Write the rater tables, the findings and the report.

    Returns
    -------
    Outcome
        Its `output` folder holds the tables and report.html.

    Examples
    --------
    >>> import pandas as pd
    >>> outcome = curate.audit("cohort.parquet", "audited", pictures=False, jobs=1)
    >>> sorted(set(pd.read_parquet(outcome.output / "raters.parquet")["rater"]))
    ['a', 'b', 'c']
    """
    arguments = locals()
    from curate.workflows.audit import AuditOptions
    from curate.workflows.audit import audit as workflow

    options = build(AuditOptions, arguments)
    return workflow(manifest_source(manifest), Path(output), options, build(ExecutionOptions, arguments))
