"""RTSTRUCT: contours filled at voxel centres, and written along voxel edges."""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Iterator, Sequence
from dataclasses import replace
from pathlib import Path
from typing import Any

import numpy as np
from pydicom import Dataset
from pydicom.uid import RTStructureSetStorage

from curate import formats
from curate.alignment import align
from curate.errors import ExportError, GeometryError, InputError, UsageError
from curate.formats import Segment, Segmentation, Source, Written, blaming
from curate.grid import Array, Grid, triple
from curate.mask import Mask
from curate.model import Structure
from curate_adapters.dicom.contours import fill, trace
from curate_adapters.dicom.encoding import decimals, derived_uid, fitted, save
from curate_adapters.dicom.header import describe, kind_of, references
from curate_adapters.dicom.identity import CONSENSUS, creator, person
from curate_adapters.dicom.parsing import CUT_OFF, items, number, numbers, parse, plain, quietly, text
from curate_adapters.dicom.planes import gaps, normal_of, with_omitted
from curate_adapters.dicom.stack import dicom_stack
from curate_adapters.dicom.structures import code_items, naming, read_structure
from curate_adapters.dicom.target import Link, Target, slices_at

OFF_PLANE = 0.2
"""How far from its slice a contour may lie, in slices. Planning systems round positions to a tenth of a millimetre."""

REFERENCED_SERIES = ("ReferencedFrameOfReferenceSequence", "RTReferencedStudySequence", "RTReferencedSeriesSequence")
_STUDY_CLASS = "1.2.840.10008.3.1.2.3.1"


@quietly()
def read(source: Source, image: Source | None) -> Segmentation:
    dataset = _structure_set(source)
    if image is None:
        raise UsageError("it holds contours, which only their image turns into voxels. Give the image (--image).")
    stack = dicom_stack(image)
    grid = stack.grid if stack else formats.read_image(image).grid
    if grid.unit == "px":
        raise GeometryError("its image has no position in the world. Use the series that it was drawn on.")
    invented = derived_uid("mm", plain(dataset, "StudyInstanceUID"))
    if grid.frame and frames_of_reference(dataset) - {invented, grid.frame}:
        raise GeometryError("it is in another frame of reference than the image. Use the image it was drawn on.")

    structures, polygons, notes = _regions(dataset)
    everything = [polygon for found in polygons.values() for polygon in found]
    planes = _facing(grid, everything)
    if (off := _off_planes(planes, everything)) is not None:
        if not source.options.get("resample"):
            raise GeometryError(
                f"its contours lie up to {off:.2f} mm off the image's slices. "
                "If it was drawn on another reconstruction of this scan, pass --resample."
            )
        grid = planes = _contour_planes(planes, everything)
    masks = {key: _filled(found, planes, structures[key]) for key, found in polygons.items()}
    if planes is not grid:
        masks = {key: align(planes, grid).mask(mask) for key, mask in masks.items()}
    segments = tuple(Segment(structure, masks[key], str(key)) for key, structure in structures.items())
    return Segmentation(grid, segments, creator(dataset), notes=notes)


def frames_of_reference(dataset: Dataset) -> set[str]:
    return {plain(item, "ReferencedFrameOfReferenceUID") for item in items(dataset, "StructureSetROISequence")} - {""}


def contour_points(contour: Dataset) -> Array:
    values = np.array(numbers(contour, "ContourData"))
    if values.size % 3 or not np.isfinite(values).all():
        raise InputError("one of its contours is not a list of points. Export it again.")
    return values.reshape(-1, 3)


def _structure_set(source: Source) -> Dataset:
    dataset = parse(source.path)[0]
    if (kind := kind_of(dataset)) != "rtstruct":
        raise InputError(f"it holds {describe(kind)}, not an RTSTRUCT. Give the structure set's file.")
    if "ROIContourSequence" not in dataset or "StructureSetROISequence" not in dataset:
        raise InputError(f"it has no contours, as if {CUT_OFF}")
    return dataset


def _regions(dataset: Dataset) -> tuple[dict[int, Structure], dict[int, list[Array]], tuple[str, ...]]:
    """The structures and their polygons by ROI number, and a note on those that enclose nothing."""
    by_roi: dict[str, dict[int, list[Dataset]]] = defaultdict(lambda: defaultdict(list))
    for keyword in ("ROIContourSequence", "RTROIObservationsSequence"):
        for item in items(dataset, keyword):
            by_roi[keyword][int(number(item, "ReferencedROINumber"))].append(item)
    structures, polygons, skipped = {}, {}, []
    for item in items(dataset, "StructureSetROISequence"):
        if (key := int(number(item, "ROINumber"))) in structures:
            raise InputError(f"two of its structures have the number {key}. Export it again.")
        drawings, observations = by_roi["ROIContourSequence"].pop(key, []), by_roi["RTROIObservationsSequence"][key]
        contours = [contour for drawing in drawings for contour in items(drawing, "ContourSequence")]
        closed = [contour for contour in contours if plain(contour, "ContourGeometricType").startswith("CLOSED")]
        if contours and not closed:
            skipped.append(text(item, "ROIName"))
            continue
        colour = numbers(drawings[0], "ROIDisplayColor") if drawings else ()
        named = Structure(text(item, "ROIName"), key, triple(np.clip(colour, 0, 255)) if len(colour) == 3 else None)
        coded = observations[0] if observations else Dataset()
        structures[key] = read_structure(item, named, coded, "RTROIIdentificationCodeSequence")
        # A contour that is stored twice would cancel itself.
        unique = {points.tobytes(): points for points in map(contour_points, closed) if len(points) > 2}
        polygons[key] = list(unique.values())
    if stray := by_roi["ROIContourSequence"]:
        raise InputError(f"it has contours of ROI {min(stray)}, which it does not describe. Export it again.")
    notes = (f"Points and open lines enclose no voxels, so these were left out: {', '.join(skipped)}.",)
    return structures, polygons, notes if skipped else ()


def _facing(grid: Grid, polygons: Sequence[Array]) -> Grid:
    """The grid with its slices parallel to the contours, since a volume file may store them along any axis."""
    spread, inverse = np.zeros(3), np.linalg.inv(grid.steps)
    for polygon in polygons:
        spread = np.maximum(spread, np.ptp(polygon @ inverse, axis=0))
    if spread[0] <= 2 * OFF_PLANE:
        return grid
    if spread[axis := int(spread.argmin())] > 2 * OFF_PLANE or not grid.is_regular:
        raise GeometryError("its contours are turned against the image's slices. Use the image it was drawn on.")
    return grid.reoriented((axis, *(other for other in range(3) if other != axis)), [False] * 3)


def _off_planes(grid: Grid, polygons: Sequence[Array]) -> float | None:
    """How many millimetres the contours lie off the slices, or None if each has its slice."""
    if not polygons:
        return None
    centres = np.array([polygon.mean(axis=0) for polygon in polygons])
    indices = grid.to_index(centres)
    indices[:, 0] = np.rint(indices[:, 0])
    off = float(np.abs((centres - grid.to_world(indices)) @ normal_of(grid.steps)).max())
    return off if off > OFF_PLANE * min(gaps(grid), default=grid.spacing[0]) else None


def _contour_planes(grid: Grid, polygons: Sequence[Array]) -> Grid:
    """The image's rows and columns on the contours' own planes, for resampling."""
    depths = np.sort(grid.to_index([polygon.mean(axis=0) for polygon in polygons])[:, 0])
    depths = depths[np.diff(depths, prepend=-np.inf) > 0.05]
    positions = grid.to_world(np.outer(depths, (1, 0, 0)))
    planes = replace(grid, shape=(len(depths), *grid.shape[1:]), positions=positions)
    if len(depths) == 1:
        return planes
    planes = replace(planes, steps=np.vstack([(positions[-1] - positions[0]) / (len(depths) - 1), grid.steps[1:]]))
    return with_omitted(planes, [float(gaps(planes).min())])


def _filled(polygons: Sequence[Array], grid: Grid, structure: Structure) -> Mask:
    if not polygons:
        return Mask()
    indices = grid.to_index(np.concatenate(polygons))
    # Rounding keeps a centre that lies on a contour on one side of it, however the image is stored.
    indices[:, 1:] = indices[:, 1:].round(6)
    excess = np.maximum(-0.5 - indices, indices - grid.shape + 0.5).max(axis=0)
    if (excess > (0, 0.499, 0.499)).any():
        raise GeometryError(
            f"'{structure.name}' reaches up to {(excess * grid.spacing).max():.1f} mm outside the image. "
            "Check that it belongs to this image, and that the image is complete."
        )
    by_slice = defaultdict(list)
    for polygon in np.split(indices, np.cumsum([len(polygon) for polygon in polygons])[:-1]):
        by_slice[round(polygon[:, 0].mean())].append(polygon[:, 1:])
    return Mask.union(fill(found, index) for index, found in by_slice.items())


@quietly()
def write(segmentation: Segmentation, stem: Path, like: Source | None, image: Source | None) -> Written:
    stack = dicom_stack(image)
    target = Target.of(stack) if stack else _like(like, segmentation.grid) if like else Target(segmentation.grid)
    if target.grid.unit == "px":
        raise ExportError("an RTSTRUCT holds positions in the patient, and a picture has none. Use DICOM-SEG or PNG.")
    if not (segments := [replace(part, fraction=None) for part in target.segments(segmentation)]):
        raise ExportError("an RTSTRUCT must describe at least one structure, and there is none.")
    elements = target.common(RTStructureSetStorage, segmentation.creator, segments, image)
    frame, author = elements["FrameOfReferenceUID"], person(segmentation.creator)
    series = {
        "SeriesInstanceUID": target.series,
        "ContourImageSequence": [link.item() for link in target.links.values()],
    }
    study = Link(_STUDY_CLASS, elements["StudyInstanceUID"]).item() | {"RTReferencedSeriesSequence": [series]}
    numbered = list(enumerate(segments, 1))
    elements |= {
        "Modality": "RTSTRUCT",
        "OperatorsName": author,
        "StructureSetLabel": fitted(segmentation.creator, 16) or "Structures",
        "StructureSetDate": "",
        "StructureSetTime": "",
        "ReferencedFrameOfReferenceSequence": [
            {"FrameOfReferenceUID": frame, "RTReferencedStudySequence": [study] if target.links else None}
        ],
        "StructureSetROISequence": [
            {
                **naming(part.structure, key, "ROIName"),
                "ROINumber": key,
                "ReferencedFrameOfReferenceUID": frame,
                "ROIGenerationAlgorithm": "SEMIAUTOMATIC" if segmentation.creator == CONSENSUS else "",
            }
            for key, part in numbered
        ],
        "ROIContourSequence": [
            {
                "ReferencedROINumber": key,
                "ROIDisplayColor": part.structure.colour and triple(part.structure.colour),
                "ContourSequence": list(_contours(part.mask, target)) or None,
            }
            for key, part in numbered
        ],
        "RTROIObservationsSequence": [_observation(part.structure, key, author) for key, part in numbered],
    }
    path = stem.with_name(f"{stem.name}.rtstruct.dcm")
    save(path, elements)
    return Written(Source("rtstruct", (path,)), tuple(str(key) for key, _ in numbered))


def _like(like: Source, grid: Grid) -> Target:
    """The references of another structure set stand in for the images."""
    with blaming(like):
        dataset = _structure_set(like)
        contours = items(dataset, "ROIContourSequence", "ContourSequence")
        drawn = [(contour, points) for contour in contours if len(points := contour_points(contour)) > 2]
        grid = _facing(grid, [points for _, points in drawn])
    links = {
        index: Link(plain(item, "ReferencedSOPClassUID"), *reference)
        for index, (contour, _) in zip(slices_at(grid, [points[0] for _, points in drawn]), drawn)
        for item, reference in zip(items(contour, "ContourImageSequence"), references(contour, "ContourImageSequence"))
        if index >= 0
    }
    series = next((plain(item, "SeriesInstanceUID") for item in items(dataset, *REFERENCED_SERIES)), "")
    grid = replace(grid, frame=grid.frame or min(frames_of_reference(dataset), default=None))
    return Target(grid, dataset, series, links if series else {})


def _contours(mask: Mask, target: Target) -> Iterator[dict[str, Any]]:
    grid = target.grid
    for index, pixels in enumerate(mask.dense(), mask.box.start[0]):
        link = target.links.get(index)
        for polygon in trace(pixels):
            points = grid.positions[index] + (polygon + mask.box.start[1:]) @ grid.steps[1:]
            yield {
                "ContourImageSequence": link and [link.item()],
                "ContourGeometricType": "CLOSED_PLANAR",
                "NumberOfContourPoints": len(points),
                "ContourData": decimals(points.ravel().tolist()),
            }


def _observation(structure: Structure, key: int, author: str) -> dict[str, Any]:
    is_coded = structure.code or structure.modifier
    return {
        "ObservationNumber": key,
        "ReferencedROINumber": key,
        "RTROIInterpretedType": "",
        "ROIInterpreter": author,
        "RTROIIdentificationCodeSequence": is_coded and code_items(structure.code, structure.modifier),
        "SegmentedPropertyCategoryCodeSequence": structure.category and code_items(structure.category),
    }
