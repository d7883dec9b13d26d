"""A small simulated cohort in DICOM-SEG, NIfTI and PNG, laid out as a team might keep it."""

from collections.abc import Callable
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np

from curate.formats import Segment, Segmentation, Source, format_named
from curate.grid import Grid
from curate.mask import Mask
from curate.model import Code, Structure
from curate.simulation import raters, scenes

INGEST: dict[str, Any] = {
    "masks": ("**/*.dcm", "{case}/masks/{rater}.nii.gz", "{case}/masks/{rater}_{structure}.png"),
    "images": ("{case}/image.nii.gz", "{case}/image.png"),
}
"""The options that ingest the cohort. SEG files need no fields, since each names its own case, rater and image."""

LESION = Structure(
    "lesion",
    label=1,
    colour=(230, 120, 60),
    code=Code("52988006", "SCT", "Lesion"),
    category=Code("49755003", "SCT", "Morphologically abnormal structure"),
)


class Series(NamedTuple):
    """The cases of one organ, and the formats in which their images and masks are saved."""

    organ: str
    cases: int
    simulate: Callable[[np.random.Generator], scenes.Scene]
    image_format: str
    image_stem: str
    write_masks: Callable[[raters.Drawing, Grid, Path, Source], None]


def write_cohort(folder: Path, seed: int = 0) -> None:
    """Write a folder for each case, with its image and its masks. `raters.FAULTS` lists the faults among them."""
    random = np.random.default_rng(seed)
    for series in (
        Series("liver", 6, scenes.abdomen, "dicom", "dicom", _write_seg),
        Series("brain", 6, scenes.brain, "nifti", "image", _write_label_map),
        Series("eye", 10, scenes.fundus, "png", "image", _write_pngs),
    ):
        image_adapter = format_named(series.image_format).adapter
        for number in range(1, series.cases + 1):
            case = f"{series.organ}-{number:02}"
            scene = series.simulate(random)
            masks = folder / case / "masks"
            masks.mkdir(parents=True, exist_ok=True)
            image = image_adapter.write_image(scene.image, folder / case / series.image_stem)
            for rater, drawing in raters.draw(case, scene, random).items():
                series.write_masks(drawing, scene.image.grid, masks / rater, image)


def _write_seg(drawing: raters.Drawing, grid: Grid, stem: Path, image: Source) -> None:
    segmentation = Segmentation(grid, (Segment(LESION, Mask.of(drawing["lesion"])),), creator=stem.name)
    format_named("dicom-seg").adapter.write(segmentation, stem, None, image)


def _write_label_map(drawing: raters.Drawing, grid: Grid, stem: Path, image: Source) -> None:
    oedema = Segment(Structure("oedema", label=1), Mask.of(drawing["oedema"] & ~drawing["core"]))
    core = Segment(Structure("core", label=2), Mask.of(drawing["core"]))
    format_named("nifti").adapter.write(Segmentation(grid, (oedema, core)), stem, None, image)


def _write_pngs(drawing: raters.Drawing, grid: Grid, stem: Path, image: Source) -> None:
    for structure, voxels in drawing.items():
        segmentation = Segmentation(grid, (Segment(Structure(""), Mask.of(voxels)),))
        format_named("png").adapter.write(segmentation, stem.with_name(f"{stem.name}_{structure}"), None, image)
