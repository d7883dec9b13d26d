"""A small simulated cohort in DICOM-SEG, NIfTI and PNG, laid out as a team might keep it."""

from collections.abc import Mapping
from pathlib import Path
from typing import Any

import numpy as np

from curate.formats import Segment, Segmentation, Source, format_named
from curate.grid import Array, Grid
from curate.mask import Mask
from curate.model import Code, Structure
from curate.simulation import raters, scenes

INGEST: dict[str, Any] = {
    "masks": ("**/*.dcm", "{case}/masks/{rater}.nii.gz", "{case}/masks/{rater}_{structure}.png"),
    "images": ("{case}/image.nii.gz", "{case}/image.png"),
}
"""The options that ingest the cohort. A SEG names its own case, rater and image."""

LESION = Structure(
    "lesion",
    label=1,
    colour=(230, 120, 60),
    code=Code("52988006", "SCT", "Lesion"),
    category=Code("49755003", "SCT", "Morphologically abnormal structure"),
)

Drawing = Mapping[str, Array]


def write_cohort(folder: Path, seed: int = 0) -> None:
    """Write a folder for each case. `raters.FAULTS` lists what is wrong with them."""
    random = np.random.default_rng(seed)
    for organ, count, simulate, image_format, image_name, write_masks in (
        ("liver", 6, scenes.abdomen, "dicom", "dicom", _write_seg),
        ("brain", 6, scenes.brain, "nifti", "image", _write_label_map),
        ("eye", 10, scenes.fundus, "png", "image", _write_pictures),
    ):
        for number in range(1, count + 1):
            case, scene = f"{organ}-{number:02}", simulate(random)
            masks = folder / case / "masks"
            masks.mkdir(parents=True, exist_ok=True)
            image = format_named(image_format).adapter.write_image(scene.image, folder / case / image_name)
            for rater, drawing in raters.draw(case, scene, random).items():
                write_masks(drawing, scene.image.grid, masks / rater, image)


def _write_seg(drawing: Drawing, grid: Grid, stem: Path, image: Source) -> None:
    segmentation = Segmentation(grid, (Segment(LESION, Mask.of(drawing["lesion"])),), creator=stem.name)
    format_named("dicom-seg").adapter.write(segmentation, stem, None, image)


def _write_label_map(drawing: Drawing, grid: Grid, stem: Path, image: Source) -> None:
    oedema = Segment(Structure("oedema", label=1), Mask.of(drawing["oedema"] & ~drawing["core"]))
    core = Segment(Structure("core", label=2), Mask.of(drawing["core"]))
    format_named("nifti").adapter.write(Segmentation(grid, (oedema, core)), stem, None, image)


def _write_pictures(drawing: Drawing, grid: Grid, stem: Path, image: Source) -> None:
    for structure, voxels in drawing.items():
        segmentation = Segmentation(grid, (Segment(Structure(""), Mask.of(voxels)),))
        format_named("png").adapter.write(segmentation, stem.with_name(f"{stem.name}_{structure}"), None, image)
