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
from curate_adapters.dicom.destination import Destination, Link, slices_at
from curate_adapters.dicom.encoding import decimals, file_at, one_line, save
from curate_adapters.dicom.identity import CONSENSUS, person_name
from curate_adapters.dicom.parsing import ascii_text, ignoring_warnings, items, number
from curate_adapters.dicom.rtstruct_reading import (
    REFERENCED_SERIES,
    Roi,
    contour_points,
    frames_of_reference,
    parallel_to_contours,
    rois_of,
    structure_set,
)
from curate_adapters.dicom.stack import dicom_stack
from curate_adapters.dicom.structures import code_items, name_elements

_STUDY_CLASS = "1.2.840.10008.3.1.2.3.1"


@ignoring_warnings()
def write(segmentation: Segmentation, stem: Path, like: Source | None, image: Source | None) -> Written:
    model, rois = Dataset(), []
    if like:
        with blaming(like):
            rois = list(rois_of(model := structure_set(like)).values())
    destination = Destination.of(stack) if (stack := dicom_stack(image)) else _like(model, rois, segmentation.grid)
    types = {roi.structure.name.casefold(): roi.type for roi in rois}
    if destination.grid.unit == "px":
        raise ExportError("an RTSTRUCT holds positions in the patient, and a picture has none. Use DICOM-SEG or PNG.")
    if not (segments := [replace(part, fraction=None) for part in destination.segments(segmentation)]):
        raise ExportError("an RTSTRUCT must describe at least one structure, and there is none.")
    elements = destination.common(RTStructureSetStorage, segmentation.creator, segments, image)
    frame, author = elements["FrameOfReferenceUID"], person_name(segmentation.creator)
    series = {
        "SeriesInstanceUID": destination.series,
        "ContourImageSequence": [link.item() for link in destination.links.values()],
    }
    study = Link(_STUDY_CLASS, elements["StudyInstanceUID"]).item() | {"RTReferencedSeriesSequence": [series]}
    numbered = list(enumerate(segments, 1))
    elements |= {
        "Modality": "RTSTRUCT",
        "OperatorsName": author,
        "StructureSetLabel": one_line(segmentation.creator, 16) or "Structures",
        "StructureSetDate": "",
        "StructureSetTime": "",
        "ReferencedFrameOfReferenceSequence": [
            {"FrameOfReferenceUID": frame, "RTReferencedStudySequence": [study] if destination.links else None}
        ],
        "StructureSetROISequence": [
            {
                **name_elements(part.structure, key, "ROIName"),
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
                "ContourSequence": list(_contours(part.mask, destination)) or None,
            }
            for key, part in numbered
        ],
        "RTROIObservationsSequence": [_observation(part.structure, key, author, types) for key, part in numbered],
    }
    path = file_at(stem, ".rtstruct.dcm")
    save(path, elements)
    return Written(Source("rtstruct", (path,)), tuple(str(key) for key, _ in numbered))


def _like(model: Dataset, rois: list[Roi], grid: Grid) -> Destination:
    """Return the destination for which the references of another structure set, if any, stand in for the images."""
    grid = parallel_to_contours(grid, [polygon for roi in rois for polygon in roi.polygons])
    drawn = [
        (
            points[0],
            Link(
                ascii_text(item, "ReferencedSOPClassUID"),
                ascii_text(item, "ReferencedSOPInstanceUID"),
                int(number(item, "ReferencedFrameNumber")),
            ),
        )
        for contour in items(model, "ROIContourSequence", "ContourSequence")
        if len(points := contour_points(contour))
        for item in items(contour, "ContourImageSequence")
    ]
    links = {index: link for index, (_, link) in zip(slices_at(grid, [point for point, _ in drawn]), drawn)}
    series = next((ascii_text(item, "SeriesInstanceUID") for item in items(model, *REFERENCED_SERIES)), "")
    return Destination.like(model, grid, min(frames_of_reference(rois), default=""), series, links)


def _contours(mask: Mask, destination: Destination) -> Iterator[dict[str, Any]]:
    """Yield an item of the Contour Sequence for each polygon on each slice."""
    grid = destination.grid
    for index, pixels in enumerate(mask.dense(), mask.box.start[0]):
        link = destination.links.get(index)
        for polygon in trace(pixels):
            points = grid.positions[index] + (polygon + mask.box.start[1:]) @ grid.steps[1:]
            yield {
                "ContourImageSequence": link and [link.item()],
                "ContourGeometricType": "CLOSED_PLANAR",
                "NumberOfContourPoints": len(points),
                "ContourData": decimals(points.ravel().tolist()),
            }


def _observation(structure: Structure, key: int, author: str, types: dict[str, str]) -> dict[str, Any]:
    """Return an ROI's item of the RT ROI Observations Sequence."""
    is_coded = structure.code or structure.modifier
    return {
        "ObservationNumber": key,
        "ReferencedROINumber": key,
        "RTROIInterpretedType": types.get(structure.name.casefold(), ""),
        "ROIInterpreter": author,
        "RTROIIdentificationCodeSequence": is_coded and code_items(structure.code, structure.modifier),
        "SegmentedPropertyCategoryCodeSequence": structure.category and code_items(structure.category),
    }
