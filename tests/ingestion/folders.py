"""Small folders of images and masks, written with other libraries than the product's own readers."""

import zlib

import nibabel
import numpy as np
import PIL.Image

from curate.formats import Segment, Segmentation, format_named
from curate.grid import Grid
from curate.ingestion.ingest import ingest
from curate.ingestion.options import IngestOptions
from curate.manifest.loading import load_case
from curate.mask import Mask
from curate.model import Image, Structure
from curate.tasks import in_turn

SHAPE = (4, 40, 48)
GRID = Grid.plain(SHAPE, (2.0, 1.0, 1.0))


def blob(place=0, jitter=0, shape=SHAPE):
    """Blobs at different places are disjoint; jitter makes one a little wider."""
    voxels = np.zeros(shape, np.uint8)
    row, column = 3 + 12 * (place // 3 % 3), 3 + 15 * (place % 3)
    voxels[:, row : row + 9, column : column + 9 + jitter % 3] = 1
    return voxels


def noise(seed=0, shape=SHAPE):
    return np.random.default_rng(zlib.crc32(str(seed).encode())).integers(0, 250, shape).astype(np.uint8)


def save(path, voxels, shift=0.0):
    """A picture of the first slice, or a NIfTI volume on GRID."""
    path.parent.mkdir(parents=True, exist_ok=True)
    if path.suffix.lower() in (".png", ".jpg", ".tif"):
        PIL.Image.fromarray(voxels[0]).save(path)
    else:
        affine = np.diag([-1.0, -1.0, 2.0, 1.0])
        affine[0, 3] = shift
        nibabel.Nifti1Image(voxels.T, affine).to_filename(path)
    return path


def series(folder, seed=0):
    folder.parent.mkdir(parents=True, exist_ok=True)
    return format_named("dicom").adapter.write_image(Image.of(noise(seed).astype(np.int16), GRID), folder)


def segmentation(stem, image, masks, creator="", format="dicom-seg"):
    """`masks` maps names or structures to voxels."""
    stem.parent.mkdir(parents=True, exist_ok=True)
    grid = format_named("dicom").adapter.read_image(image).grid if image else GRID
    segments = tuple(
        Segment(Structure(name) if isinstance(name, str) else name, Mask.of(voxels)) for name, voxels in masks.items()
    )
    return format_named(format).adapter.write(Segmentation(grid, segments, creator), stem, None, image).source


def panel(root, cases=("01", "02"), raters="abc", suffix=".nii.gz"):
    for case in cases:
        save(root / case / f"image{suffix}", noise(case))
        for jitter, rater in enumerate(raters):
            save(root / case / f"{rater}{suffix}", blob(0, jitter))
    return {"masks": [f"{{case}}/{{rater}}{suffix}"], "images": [f"{{case}}/image{suffix}"]}


def ingested(root, config=None, settled=None, **options):
    """`config` is the text of a config file."""
    if config is not None:
        options["config"] = root / ".config.toml"
        options["config"].write_text(config, encoding="utf-8")
    return ingest(root, IngestOptions(**options), in_turn, settled)


def listing(result, role="rater"):
    return {(row.case, row.structure.name, row.rater) for row in result.manifest.rows if row.role == role}


def voxels(result, case):
    """Each annotation of a case as an array, by structure and rater."""
    loaded = load_case(next(rows for rows in result.manifest.cases() if rows.name == case))
    return {(one.structure, one.rater): one.mask.dense(loaded.grid.box) for one in loaded.annotations}


def holds(result, case, expected):
    found = voxels(result, case)
    assert found.keys() == expected.keys()
    for key, drawn in expected.items():
        np.testing.assert_array_equal(found[key], drawn, str(key))


def said(result, text):
    return any(text in note for note in result.notes)
