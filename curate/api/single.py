"""The commands that work on one case or one file."""

from pathlib import Path
from typing import Literal

from curate.api.arguments import FormatName, ManifestLike, NameList, PathLike, build, manifest_source
from curate.api.boundary import command
from curate.results.outcome import Outcome


@command
def show(manifest: ManifestLike, case: str, output: PathLike, *, overwrite: bool = False) -> Outcome:
    """Draw one case's contours and its consensus, with its findings and scores.

    The consensus comes from a consensus.parquet beside the manifest's file. Without one, the majority vote is drawn.

    Parameters
    ----------
    manifest : path or DataFrame
        The cohort: a manifest's file, or its table from `read_manifest`.
    case : str
        The name of the case.
    output : path
        The HTML page to write.
    overwrite : bool, default False
        Replace the output if it exists. An input is never replaced.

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
    split : bool, default False
        Write one file for each structure.
    priority : str or list of str, optional
        Write one label map, in which earlier structures cover later and unlisted ones.
    invert : bool, optional
        Whether pictures show black objects on white. By default, this is decided from the picture.
    outlines : {"fill", "keep"}, optional
        What to do with masks that are drawn as outlines.
    threshold : float, optional
        Read probability maps as masks, from this value up.
    resample : bool, default False
        Move masks that lie off the image's voxels to the nearest ones.
    voxel_order : bool, default False
        Place masks that have their image's shape, but a lost or wrong header, voxel for voxel.
    overwrite : bool, default False
        Replace the output if it exists. An input is never replaced.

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
