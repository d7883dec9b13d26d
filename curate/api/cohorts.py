"""The commands that make a manifest, or work on all of its cases."""

from pathlib import Path
from typing import Literal

from curate.api.arguments import (
    FormatName,
    LabelValues,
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
from curate.results.outcome import Outcome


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

    DICOM, DRISHTI-GS and the common layouts need no patterns. Patterns are relative to the data folder, and may hold
    {case}, {rater}, {structure}, {read}, {slice} and *.

    Parameters
    ----------
    data : path
        The folder that holds the masks and images.
    output : path
        The manifest to write, such as cohort.parquet.
    masks : str or list of str, optional
        Where the masks are, as in '{case}/{structure}_{rater}.png'. By default, the layout is inferred.
    images : str or list of str, optional
        Where the images are, as in '{case}/image.png'.
    references : str or list of str, optional
        Where gold masks are, which never vote.
    candidates : str or list of str, optional
        Where models' or trainees' masks are, with {rater} as their name. They are scored, and never vote.
    ignore : str or list of str, optional
        The files and folders to leave out.
    table : path, optional
        A CSV, TSV, xlsx or Parquet list of annotations.
    config : path, optional
        A TOML file that names, merges and maps structures.
    invert : bool, optional
        Whether pictures show black objects on white. By default, this is decided for each rater.
    outlines : {"fill", "keep"}, optional
        What to do with masks that are drawn as outlines.
    threshold : float, optional
        Read probability maps as masks, from this value up.
    resample : bool, default False
        Move masks that lie off the image's voxels to the nearest ones, and interpolate further images onto them.
    instances : bool, optional
        The numbers in label maps only count each rater's objects, or are classes. By default the masks decide.
    absent : str or list of str, optional
        The structures of which no mask means that the rater saw none, as with lesions; * stands for all.
    not_annotated : str or list of str, optional
        The structures of which no mask means that the rater was not asked, as with organs; * stands for all.
    voxel_order : bool, default False
        Place masks that have their image's shape, but a lost or wrong header, voxel for voxel.
    hold_out : float, optional
        Make test cases of this share of the patients, drawn at random. No model learns from them.
    seed : int, default 0
        The seed of all random choices.
    decide_anew : bool, default False
        Drop the patterns, names, label values and model that earlier runs settled, and decide them from all files.

        This may change masks that were issued.
    jobs : int, optional
        The number of worker processes. By default, it is what the cores and the memory allow.
    time_limit : float, optional
        Fail a case that keeps a worker busy for more than this many seconds in one step.
    scheduler : str or distributed.Client, optional
        Run on this Dask cluster, over a shared file system.

        A client stays open afterwards.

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
    from curate.execution.options import ExecutionOptions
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

    Parameters
    ----------
    manifest : path or DataFrame
        The cohort: a manifest's file, or its table from `read_manifest`.
    jobs : int, optional
        The number of worker processes. By default, it is what the cores and the memory allow.
    time_limit : float, optional
        Fail a case that keeps a worker busy for more than this many seconds in one step.
    scheduler : str or distributed.Client, optional
        Run on this Dask cluster, over a shared file system.

        A client stays open afterwards.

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
    from curate.execution.options import ExecutionOptions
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

    Parameters
    ----------
    manifest : path or DataFrame
        The cohort: a manifest's file, or its table from `read_manifest`.
    output : path
        The output folder. Running again does only what is missing or stale.
    method : str, default "learned"
        The fusion method.
    parameters : mapping, optional
        Values for the method's own parameters, which docs/reference/fusion.md lists.
    model : path, optional
        Use this model.npz. By default, one is fitted in the first run and kept in the output folder.
    format : str, optional
        The format to write. By default, it is the commonest among the raters' masks.
    split : bool, default False
        Write one file for each structure.
    priority : str or list of str, optional
        Write one label map, in which earlier structures cover later and unlisted ones.
    probabilities : bool, default False
        Also write probability maps, for training on soft labels.
    keep_faulty : bool, default False
        Let copied and plainly faulty masks vote.
    min_raters : int, optional
        Keep exactly the objects that at least this many raters found. By default a majority decides.
    keep_gaps : bool, default False
        Count a slice that a rater skipped as empty, not as missing.
    ignore_empty : bool, default False
        Count a wholly empty mask as missing, not as a vote for 'absent'.
    seed : int, default 0
        The seed of all random choices.
    decide_anew : bool, default False
        Drop the patterns, names, label values and model that earlier runs settled, and decide them from all files.

        This may change masks that were issued.
    dry_run : bool, default False
        Say which masks would be added, changed and withdrawn, and why, and change nothing.
    force : bool, default False
        Go ahead even if most masks would be withdrawn, or a whole rater or all images are gone.
    jobs : int, optional
        The number of worker processes. By default, it is what the cores and the memory allow.
    time_limit : float, optional
        Fail a case that keeps a worker busy for more than this many seconds in one step.
    scheduler : str or distributed.Client, optional
        Run on this Dask cluster, over a shared file system.

        A client stays open afterwards.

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
    from curate.execution.options import ExecutionOptions
    from curate.workflows.fuse import FuseOptions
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

    Parameters
    ----------
    manifest : path or DataFrame
        The cohort: a manifest's file, or its table from `read_manifest`.
    output : path
        The output folder. Running again does only what is missing or stale.
    keep_gaps : bool, default False
        Count a slice that a rater skipped as empty, not as missing.
    ignore_empty : bool, default False
        Count a wholly empty mask as missing, not as a vote for 'absent'.
    seed : int, default 0
        The seed of all random choices.
    margin : float or mapping, optional
        How much worse than the raters a non-inferior candidate may be. By default, it is 0.05 Dice.

        A number holds for all shares, and a mapping gives single measures their own.
    tolerance : float or mapping, optional
        How far apart, in mm, outlines may lie and still agree. By default, it is 2.

        It applies to surface Dice and added path length. A mapping gives structures their own, and "*" the rest.
    sizes : list of float, optional
        The diameters, in mm, at which objects are divided into sizes. By default, they are 3, 6, 10 and 20.
    by : str or list of str, optional
        Also give the results by these columns of the table, such as a site or a batch.
    pseudonyms : bool, default False
        Replace raters' names in the report.
    pictures : bool, default True
        Whether the report shows images.
    jobs : int, optional
        The number of worker processes. By default, it is what the cores and the memory allow.
    time_limit : float, optional
        Fail a case that keeps a worker busy for more than this many seconds in one step.
    scheduler : str or distributed.Client, optional
        Run on this Dask cluster, over a shared file system.

        A client stays open afterwards.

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
    from curate.execution.options import ExecutionOptions
    from curate.workflows.audit import AuditOptions
    from curate.workflows.audit import audit as workflow

    options = build(AuditOptions, arguments)
    return workflow(manifest_source(manifest), Path(output), options, build(ExecutionOptions, arguments))


@command
def export(
    manifest: ManifestLike,
    output: PathLike,
    *,
    format: FormatName | None = None,
    split: bool = False,
    priority: NameList = (),
    channels: NameList = (),
    labels: LabelValues | None = None,
    absent: NameList = (),
    not_annotated: NameList = (),
    hold_out: float | None = None,
    seed: Seed = 0,
    rater_labels: PathLike | None = None,
    probabilities: bool = False,
    reviewed: bool = False,
    force: bool = False,
    jobs: int | None = None,
    time_limit: float | None = None,
    scheduler: Scheduler | None = None,
) -> Outcome:
    """Write a cohort in another format, or as a training set.

    Parameters
    ----------
    manifest : path or DataFrame
        The cohort: a manifest's file, or its table from `read_manifest`.
    output : path
        The output folder. Running again does only what is missing or stale.
    format : str, optional
        The format to write, or nnunet or monai for a training set. By default, each mask keeps its own.
    split : bool, default False
        Write one file for each structure.
    priority : str or list of str, optional
        Write one label map, in which earlier structures cover later and unlisted ones.
    channels : str or list of str, optional
        The channels of a training set, in order. By default, all that at least half of the cases have.
    labels : str or dict, optional
        Fix label values of a training set, as in liver=1,tumour=2. By default, the raters' values stay if they can.
    absent : str or list of str, optional
        The structures of which no mask means that the rater saw none, as with lesions; * stands for all.
    not_annotated : str or list of str, optional
        The structures of which no mask means that the rater was not asked, as with organs; * stands for all.
    hold_out : float, optional
        Make test cases of this share of a training set's patients, drawn at random.
    seed : int, default 0
        The seed of all random choices.
    rater_labels : path, optional
        For monai, also write each rater's label map, from this manifest of the raters.
    probabilities : bool, default False
        For monai, also write the probability maps of the consensus.
    reviewed : bool, default False
        Take only the consensus masks that a reviewer accepted or overrode.
    force : bool, default False
        Go ahead even if most of the exported cases would be withdrawn.
    jobs : int, optional
        The number of worker processes. By default, it is what the cores and the memory allow.
    time_limit : float, optional
        Fail a case that keeps a worker busy for more than this many seconds in one step.
    scheduler : str or distributed.Client, optional
        Run on this Dask cluster, over a shared file system.

        A client stays open afterwards.

    Returns
    -------
    Outcome
        Its `output` folder holds the masks and exported.parquet, or the training set.

    Examples
    --------
    >>> outcome = curate.export("cohort.parquet", "exported", format="nrrd", jobs=1)
    >>> len(list(outcome.output.rglob("*.nrrd")))
    6
    """
    arguments = locals()
    from curate.execution.options import ExecutionOptions
    from curate.exporting.masks import Style
    from curate.exporting.training.options import TrainingOptions
    from curate.workflows.export import export as workflow

    return workflow(
        manifest_source(manifest),
        Path(output),
        build(Style, arguments),
        build(TrainingOptions, arguments),
        build(ExecutionOptions, arguments),
        force=force,
        reviewed=reviewed,
    )


@command
def compare(
    manifest: ManifestLike,
    output: PathLike | None = None,
    *,
    methods: NameList | None = None,
    raters: int | None = None,
    protocol: Literal["raters", "classifier"] = "raters",
    keep_gaps: bool = False,
    ignore_empty: bool = False,
    seed: Seed = 0,
    jobs: int | None = None,
    scheduler: Scheduler | None = None,
) -> Outcome:
    """Score the fusion methods on this cohort.

    Parameters
    ----------
    manifest : path or DataFrame
        The cohort: a manifest's file, or its table from `read_manifest`.
    output : path, optional
        The folder for the tables and the plot. By default, it is 'comparison' beside the manifest's file.
    methods : str or list of str, optional
        The methods to score. By default, all are.
    raters : int, optional
        Fuse only this many raters of each case, drawn at random.
    protocol : {"raters", "classifier"}, default "raters"
        Score against gold masks or raters left out, or by a classifier that learns from each consensus.
    keep_gaps : bool, default False
        Count a slice that a rater skipped as empty, not as missing.
    ignore_empty : bool, default False
        Count a wholly empty mask as missing, not as a vote for 'absent'.
    seed : int, default 0
        The seed of all random choices.
    jobs : int, optional
        The number of worker processes. By default, it is what the cores and the memory allow.
    scheduler : str or distributed.Client, optional
        Run on this Dask cluster, over a shared file system.

        A client stays open afterwards.

    Returns
    -------
    Outcome
        Its `output` folder holds the tables and the plot, and its `notes` say which method did best.

    Examples
    --------
    >>> import pandas as pd
    >>> outcome = curate.compare("cohort.parquet", methods=["vote", "staple"], jobs=1)
    >>> sorted(set(pd.read_parquet(outcome.output / "summary.parquet")["method"]))
    ['staple', 'vote']
    """
    arguments = locals()
    from curate.comparison import CompareOptions
    from curate.execution.options import ExecutionOptions
    from curate.workflows.compare import compare as workflow

    folder = None if output is None else Path(output)
    return workflow(
        manifest_source(manifest), folder, build(CompareOptions, arguments), build(ExecutionOptions, arguments)
    )
