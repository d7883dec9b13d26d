"""Inspecting and writing one case of a training set, which is a worker's part of the export."""

import re
from collections import defaultdict
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import TypedDict

import numpy as np

from curate.alignment import align
from curate.errors import ExportError
from curate.exporting.names import file_names
from curate.exporting.training.probabilities import read_probabilities
from curate.exporting.training.scheme import LabelScheme, Relations, relations
from curate.formats import format_named
from curate.grid import Array, Grid
from curate.manifest.channels import open_image
from curate.manifest.loading import load_case
from curate.manifest.placement import CaseGeometry
from curate.manifest.row import CaseRows
from curate.mask import Patch
from curate.model import Annotation, Case, Image
from curate.text import listed

SUFFIX = ".nii.gz"

_AIR = -900
"""Only CT, in Hounsfield units, has values this low."""

_THICK_SLICE = 999
"""nnU-Net takes the axis of the widest spacing for the one across slices, and gives a 2D image this many pixels."""

_SHEAR_TOLERANCE = 1e-4
"""ITK refuses a NIfTI file whose axes are further from right angles than this."""


class InspectedCase(TypedDict):
    """What must be known of every case before any is written, as JSON values."""

    relations: Relations
    channels: list[str]
    is_flat: bool
    axes: list[int]
    """The direction in the world that each of the stored image's axes is closest to, from 0 to 5."""
    is_sheared: bool


class Plane(TypedDict):
    """One file of a case's image: a grey channel, or one colour of a channel."""

    name: str
    is_ct: bool
    path: str


class WrittenCase(TypedDict):
    """The files of a case, with paths from the training set's folder, as JSON values."""

    images: list[Plane]
    label: str
    rater_labels: dict[str, str]
    probabilities: list[str]


def inspect_case(priority: Sequence[str], rows: CaseRows, stage: Path) -> InspectedCase:
    """Return what the layout of the training set depends on, or say why the case cannot be in one."""
    case = load_case(rows)
    if case.image is None or rows.image is None:
        raise ExportError("it has no image, and a training set needs one. Ingest it with --images.")
    if not case.grid.is_regular:
        raise ExportError("its slices are unevenly spaced, which NIfTI cannot hold. Check for missing slices.")
    stored = open_image(rows.image).grid
    directions = stored.steps / np.array(stored.spacing)[:, None]
    return InspectedCase(
        relations=relations(case.annotations, case.grid, priority),
        channels=list(case.image.channels),
        is_flat=case.grid.shape[0] == 1,
        axes=[int(np.concatenate([direction, -direction]).argmax()) for direction in directions],
        is_sheared=not np.allclose(directions @ directions.T, np.eye(3), atol=_SHEAR_TOLERANCE),
    )


@dataclass(frozen=True)
class CaseWriter:
    """How every case of a training set is written."""

    scheme: LabelScheme
    channels: Sequence[str]
    """The channels in their order. If there are none, only the image that the masks were drawn on is written."""
    keeps_orientation: bool
    """Whether the voxels are stored in the order of the case's image. Otherwise all cases get one order."""
    thickens_slices: bool
    """Whether each case is one slice that nnU-Net must recognise as such."""
    probabilities: bool

    def __call__(self, name: str, is_test: bool, raters: CaseRows | None, rows: CaseRows, stage: Path) -> WrittenCase:
        """Write a case under `stage`, with `name` in its files' names, and the label maps of `raters` if given."""
        case = load_case(rows)
        assert case.image and rows.image, "Inspecting fails a case without an image."
        geometry = CaseGeometry.of_image(rows.image, open_image(rows.image).grid)
        grid = geometry.reference if self.keeps_orientation else case.grid
        to_file, file_grid = align(case.grid, grid), self._file_grid(grid)
        part = "Ts" if is_test else "Tr"

        def write(stem: str, values: Array) -> str:
            stored = to_file.patch(Patch(case.grid.box, values)).values
            (stage / stem).parent.mkdir(parents=True, exist_ok=True)
            format_named("nifti").adapter.write_image(Image.of(stored, file_grid), stage / stem)
            return stem + SUFFIX

        images: list[Plane] = []
        for channel, image in self._channels_of(case.image).items():
            pixels = image.read(case.grid.box)
            if pixels.dtype.kind == "f" and not np.isfinite(pixels).all():
                path = next((file.source.path for file in rows.image_files if file.name == channel), rows.image.path)
                raise ExportError(f"{path} has pixels that are NaN or infinite. Replace them, as training needs.")
            is_ct = _is_ct(channel, image.modality, pixels)
            for component, plane_name in enumerate(_plane_names(channel, pixels.shape[3])):
                written = write(f"images{part}/{name}_{len(images):04d}", pixels[..., component])
                images.append(Plane(name=plane_name, is_ct=is_ct, path=written))

        label = write(f"labels{part}/{name}", self.scheme.painted(case.annotations, case.grid))
        rater_labels = {}
        if raters:
            by_author = _by_author(load_case(raters), case, rows)
            for author, stem in sorted(file_names(by_author).items()):
                labels = self.scheme.painted(by_author[author], case.grid)
                rater_labels[author] = write(f"raters{part}/{name}/{stem}", labels)
        probabilities = []
        if self.probabilities:
            stems = file_names(self.scheme.values)
            for structure in self.scheme.by_value:
                values = read_probabilities(rows, structure, geometry)
                probabilities.append(write(f"probabilities{part}/{name}/{stems[structure]}", values))
        return WrittenCase(images=images, label=label, rater_labels=rater_labels, probabilities=probabilities)

    def _channels_of(self, image: Image) -> dict[str, Image]:
        if not self.channels:
            return {"": next(iter(image.channels.values()))}
        lacking = [name for name in self.channels if name not in image.channels]
        if lacking:
            raise ExportError(
                f"it lacks the channel {listed(lacking)}, and a network needs the same ones in every case. Add the "
                "image and ingest again, or choose fewer with --channels."
            )
        return {name: image.channels[name] for name in self.channels}

    def _file_grid(self, grid: Grid) -> Grid:
        """Return the grid as the files describe it."""
        steps = grid.steps.copy()
        if self.thickens_slices:
            steps[0] *= _THICK_SLICE * max(grid.spacing[1:]) / grid.spacing[0]
        return Grid(grid.shape, grid.positions, steps)


def _is_ct(name: str, modality: str, pixels: Array) -> bool:
    """Return whether a channel is in Hounsfield units: as DICOM says, or else by its name or by the air in it."""
    if modality:
        return modality == "CT"
    return "ct" in re.findall("[a-z]+", name.casefold()) or bool(pixels.min() < _AIR)


def _plane_names(channel: str, components: int) -> list[str]:
    if components == 1:
        return [channel]
    endings = list("RGB") if components == 3 else [f"channel {index}" for index in range(components)]
    return [f"{channel} {ending}".strip() for ending in endings]


def _by_author(raters: Case, case: Case, rows: CaseRows) -> Mapping[str, list[Annotation]]:
    """Return each rater's and read's annotations of the case's structures, without those that fusion set aside."""
    same_voxels = raters.grid.shape == case.grid.shape and np.allclose(raters.grid.affine, case.grid.affine)
    if not same_voxels:
        raise ExportError("its raters' masks lie on another grid than its consensus. Give the manifest that was fused.")
    counted_raters = {row.structure.name: row.extra.get("raters") for row in rows.rows}
    by_author: defaultdict[str, list[Annotation]] = defaultdict(list)
    for annotation in raters.annotations:
        if annotation.structure not in counted_raters:
            continue
        counted = counted_raters[annotation.structure]
        if not counted or annotation.rater in counted:
            author = annotation.rater if annotation.read == "1" else f"{annotation.rater} read {annotation.read}"
            by_author[author].append(annotation)
    return by_author
