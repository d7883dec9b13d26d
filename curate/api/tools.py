"""The commands that work on what the pipeline wrote, or on one file."""

from pathlib import Path
from typing import Literal

from curate.api.arguments import (
    FormatName,
    LabelValues,
    ManifestLike,
    NameList,
    PathLike,
    Scheduler,
    Seed,
    build,
    manifest_source,
)
from curate.api.boundary import command
from curate.execution.options import ExecutionOptions
from curate.results.outcome import Outcome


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
    format : str, optional
        The format to write, or nnunet or monai for a training set. By default, each mask keeps its own.
    channels : str or list of str, optional
        The channels of a training set, in order. By default, all that at least half of the cases have.
    labels : str or dict, optional
        Fix label values of a training set, as in liver=1,tumour=2. By default, the raters' values stay if they can.
    hold_out : float, optional
        Make test cases of this share of a training set's patients, drawn at random.
    rater_labels : path, optional
        For monai, also write each rater's label map, from this manifest of the raters.
    probabilities : bool, default False
        For monai, also write the probability maps of the consensus.
    reviewed : bool, default False
        Take only the consensus masks that a reviewer accepted or overrode.
    force : bool, default False
        Go ahead even if most exported cases would be withdrawn, or a patient is both trained and tested on.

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
    output : path, optional
        The folder for the tables and the plot. By default, it is 'comparison' beside the manifest's file.
    methods : str or list of str, optional
        The methods to score. By default, all are.
    raters : int, optional
        Fuse only this many raters of each case, drawn at random.
    protocol : {"raters", "classifier"}, default "raters"
        Score against gold masks or raters left out, or by a classifier that learns from each consensus.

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
    from curate.comparison.options import CompareOptions
    from curate.workflows.compare import compare as workflow

    folder = None if output is None else Path(output)
    return workflow(
        manifest_source(manifest), folder, build(CompareOptions, arguments), build(ExecutionOptions, arguments)
    )


@command
def review(
    results: PathLike,
    *,
    apply: bool = False,
    send_back: bool = False,
    manifest: PathLike | None = None,
    port: int = 0,
    browser: bool = True,
    jobs: int | None = None,
) -> Outcome:
    """Look at any case in a browser, and decide on it.

    This prints a link, and serves the app on this machine alone until it is interrupted. Decisions are kept in the
    folder's decisions.csv, and its masks follow them.

    Parameters
    ----------
    results : path
        The output folder of `run` or `fuse`.
    apply : bool, default False
        Open no app. Have the masks follow decisions.csv, with the options that they were fused with.
    send_back : bool, default False
        Open no app. Write a page and a table for each rater to whom masks are sent back.
    manifest : path, optional
        The manifest that was fused, if it has moved or was a DataFrame.
    port : int, default 0
        The port to listen on. 0 takes any that is free.
    browser : bool, default True
        Open the link in the browser, when run from a terminal.

    Returns
    -------
    Outcome
        Its notes say which decisions were followed, or where each rater's page is.

    Examples
    --------
    >>> results = curate.fuse("cohort.parquet", "results", method="vote", jobs=1).output
    >>> _ = (results / "decisions.csv").write_text("case,decision,rater\\n001,use,b\\n")
    >>> curate.review(results, apply=True, jobs=1).computed
    1
    """
    arguments = locals()
    from curate.workflows import review as workflow

    folder = workflow.FusedFolder.open(Path(results), None if manifest is None else Path(manifest))
    execution = build(ExecutionOptions, arguments)
    if send_back:
        return workflow.send_back(folder, execution)
    if apply:
        return workflow.apply_decisions(folder, execution)
    return workflow.serve(folder, port, browser, execution)


@command
def show(manifest: ManifestLike, case: str, output: PathLike, *, overwrite: bool = False) -> Outcome:
    """Draw one case's contours and its consensus, with its findings and scores.

    The consensus comes from a consensus.parquet beside the manifest's file. Without one, the majority vote is drawn.

    Parameters
    ----------
    case : str
        The name of the case.
    output : path
        The HTML page to write.

    Returns
    -------
    Outcome
        Its `output` is the page.

    Examples
    --------
    >>> curate.show("cohort.parquet", "001", "case.html").output.name
    'case.html'
    """
    from curate.workflows.show import show as workflow

    return workflow(manifest_source(manifest), case, Path(output), overwrite)


@command
def convert(
    source: PathLike,
    output: PathLike,
    image: PathLike | None = None,
    *,
    format: FormatName | None = None,
    split: bool = False,
    priority: NameList = (),
    invert: bool | None = None,
    outlines: Literal["fill", "keep"] | None = None,
    threshold: float | None = None,
    resample: bool = False,
    voxel_order: bool = False,
    overwrite: bool = False,
) -> Outcome:
    """Convert one segmentation, exactly or not at all.

    Parameters
    ----------
    source : path
        The segmentation to read. A DICOM series or a JPEG is converted as an image.
    output : path
        The file to write.
    image : path, optional
        The image, or the folder of the DICOM series, that the mask was drawn on. The result lies on its voxels.
    format : str, optional
        The format to write, or dicom for an image. By default, the output's suffix decides.
    invert : bool, optional
        Whether pictures show black objects on white. By default, this is decided from the picture.
    resample : bool, default False
        Move masks that lie off the image's voxels to the nearest ones.

    Returns
    -------
    Outcome
        Its `output` is the file or folder that was written.

    Examples
    --------
    >>> curate.convert("data/000/rater-a.nii.gz", "rater-a.seg.nrrd").output.name
    'rater-a.seg.nrrd'
    """
    arguments = locals()
    from curate.exporting.masks import Style
    from curate.ingestion.options import IngestOptions
    from curate.workflows.convert import convert as workflow

    drawn_on = None if image is None else Path(image)
    reading, style = build(IngestOptions, arguments), build(Style, arguments)
    return workflow(Path(source), Path(output), drawn_on, reading, style, overwrite)


@command
def prune(folder: PathLike, *, older_than: float = 0.0, dry_run: bool = False) -> Outcome:
    """Delete replaced and withdrawn masks from the history.

    No other command deletes a mask. The current and the stale masks stay, as does any file that was edited.

    Parameters
    ----------
    folder : path
        The output folder of `run`, `fuse` or `export`.
    older_than : float, default 0.0
        Delete only what was moved to the history at least this many days ago.
    dry_run : bool, default False
        Say what would be deleted, and change nothing.

    Returns
    -------
    Outcome
        Its `notes` say what was deleted.

    Examples
    --------
    >>> fused = curate.fuse("cohort.parquet", "fused", method="vote", jobs=1)
    >>> curate.prune(fused.output, older_than=90).notes
    ('There is nothing to delete.',)
    """
    from curate.workflows.prune import prune as workflow

    return workflow(Path(folder), older_than, dry_run)
