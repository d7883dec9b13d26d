"""The commands that go the whole way from a folder to its consensus and report."""

from pathlib import Path
from typing import Literal

from curate.api.arguments import (
    FormatName,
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
)
from curate.api.boundary import command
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

    Parameters
    ----------
    data : path
        The folder that holds the masks and images.
    output : path
        The output folder. Running again does only what is missing or stale.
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
        The counts of cases, the failures and the notes of all three steps.

    Examples
    --------
    >>> outcome = curate.run("data", "results", method="vote", pictures=False, jobs=1)
    >>> outcome.succeeded, (outcome.output / "report.html").exists()
    (2, True)
    """
    arguments = locals()
    from curate.execution.options import ExecutionOptions
    from curate.ingestion.options import IngestOptions
    from curate.workflows.audit import AuditOptions
    from curate.workflows.fuse import FuseOptions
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
    jobs : int, optional
        The number of worker processes. By default, it is what the cores and the memory allow.
    scheduler : str or distributed.Client, optional
        Run on this Dask cluster, over a shared file system.

        A client stays open afterwards.

    Returns
    -------
    Outcome
        The outcome of `run` on the simulated cohort.

    Examples
    --------
    >>> outcome = curate.demo(jobs=1)
    >>> outcome.failed, (outcome.output / "report.html").exists()
    ((), True)
    """
    arguments = locals()
    from curate.execution.options import ExecutionOptions
    from curate.workflows.demo import demo as workflow

    return workflow(Path(folder), build(ExecutionOptions, arguments))
