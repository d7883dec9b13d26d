"""Writing an RTSTRUCT along voxel edges, so that filling it gives the same voxels."""

from collections.abc import Iterator
from dataclasses import replace
from pathlib import Path
from typing import Any

from pydicom import Dataset
from pydicom.uid import RTStructureSetStorage

from curate.errors import ExportError
from curate.formats import Segmentation, Source, Written, blaming
from curate.grid import Grid, triple
from curate.mask import Mask
from curate.model import Structure
from curate_adapters.dicom.contours import trace
from curate_adapters.dicom.encoding import decimals, file_at, fitted, save
from curate_adapters.dicom.identity import CONSENSUS, person
from curate_adapters.dicom.parsing import items, number, plain, quietly
from curate_adapters.dicom.rtstruct_reading import (
    REFERENCED_SERIES,
    Region,
    contour_points,
    facing,
    frames_of_reference,
    regions_of,
    structure_set,
)
from curate_adapters.dicom.stack import dicom_stack
from curate_adapters.dicom.structures import code_items, naming
from curate_adapters.dicom.target import Link, Target, slices_at

_STUDY_CLASS = "1.2.840.10008.3.1.2.3.1"


@quietly()
def write(segmentation: Segmentation, stem: Path, like: Source | None, image: Source | None) -> Written:
    model, regions = Dataset(), []
    if like:
        with blaming(like):
            regions = list(regions_of(model := structure_set(like)).values())
    target = Target.of(stack) if (stack := dicom_stack(image)) else _like(model, regions, segmentation.grid)
    types = {region.structure.name.casefold(): region.type for region in regions}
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
        "RTROIObservationsSequence": [_observation(part.structure, key, author, types) for key, part in numbered],
    }
    path = file_at(stem, ".rtstruct.dcm")
    save(path, elements)
    return Written(Source("rtstruct", (path,)), tuple(str(key) for key, _ in numbered))


def _like(model: Dataset, regions: list[Region], grid: Grid) -> Target:
    """The references of another structure set, if any, stand in for the images."""
    grid = facing(grid, [polygon for region in regions for polygon in region.polygons])
    drawn = [
        (
            points[0],
            Link(
                plain(item, "ReferencedSOPClassUID"),
                plain(item, "ReferencedSOPInstanceUID"),
                int(number(item, "ReferencedFrameNumber")),
            ),
        )
        for contour in items(model, "ROIContourSequence", "ContourSequence")
        if len(points := contour_points(contour))
        for item in items(contour, "ContourImageSequence")
    ]
    links = {index: link for index, (_, link) in zip(slices_at(grid, [point for point, _ in drawn]), drawn)}
    series = next((plain(item, "SeriesInstanceUID") for item in items(model, *REFERENCED_SERIES)), "")
    return Target.like(model, grid, min(frames_of_reference(regions), default=""), series, links)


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


def _observation(structure: Structure, key: int, author: str, types: dict[str, str]) -> dict[str, Any]:
    is_coded = structure.code or structure.modifier
    return {
        "ObservationNumber": key,
        "ReferencedROINumber": key,
        "RTROIInterpretedType": types.get(structure.name.casefold(), ""),
        "ROIInterpreter": author,
        "RTROIIdentificationCodeSequence": is_coded and code_items(structure.code, structure.modifier),
        "SegmentedPropertyCategoryCodeSequence": structure.category and code_items(structure.category),
    }
