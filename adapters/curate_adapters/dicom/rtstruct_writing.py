"""Writing an RTSTRUCT along voxel edges, so that filling it gives the same voxels."""

from collections.abc import Iterator
from dataclasses import replace
from pathlib import Path
from typing import Any

from pydicom.uid import RTStructureSetStorage

from curate.errors import ExportError
from curate.formats import Segmentation, Source, Written, blaming
from curate.grid import triple
from curate.mask import Mask
from curate.model import Structure
from curate_adapters.colours import default_colour
from curate_adapters.dicom.contours import trace
from curate_adapters.dicom.destination import Destination, Link
from curate_adapters.dicom.encoding import decimals, one_line, save
from curate_adapters.dicom.identity import person_name
from curate_adapters.dicom.parsing import ignoring_warnings
from curate_adapters.dicom.rtstruct_reading import rois_of, structure_set
from curate_adapters.dicom.structures import algorithm_of, code_items, name_elements, region_items, tracking_elements
from curate_adapters.files import output_path

_STUDY_CLASS = "1.2.840.10008.3.1.2.3.1"


@ignoring_warnings()
def write(segmentation: Segmentation, stem: Path, like: Source | None, image: Source | None) -> Written:
    """Write an RTSTRUCT. Its ROIs keep the interpreted types of those with the same names in `like`."""
    destination = Destination.find(segmentation.grid, like, image)
    types = {}
    if like and like.format == "rtstruct":
        with blaming(like):
            types = {roi.structure.name.casefold(): roi.type for roi in rois_of(structure_set(like)).values()}
    if destination.grid.unit == "px":
        raise ExportError("an RTSTRUCT holds positions in the patient, and a picture has none. Use DICOM-SEG or PNG.")
    segments = [replace(part, fraction=None) for part in destination.segments(segmentation)]
    if not segments:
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
                **_generation(part.structure, segmentation.creator),
                **tracking_elements(part.structure, elements["PatientID"]),
            }
            for key, part in numbered
        ],
        "ROIContourSequence": [
            {
                "ReferencedROINumber": key,
                "ROIDisplayColor": triple(part.structure.colour or default_colour(key)),
                "ContourSequence": list(_contours(part.mask, destination)) or None,
            }
            for key, part in numbered
        ],
        "RTROIObservationsSequence": [_observation(part.structure, key, author, types) for key, part in numbered],
    }
    path = output_path(stem, ".rtstruct.dcm", ".dcm")
    save(path, elements)
    return Written(Source("rtstruct", (path,)), tuple(str(key) for key, _ in numbered))


def _generation(structure: Structure, creator: str) -> dict[str, Any]:
    """Return the elements that say how an ROI was made."""
    algorithm_type, algorithm_name = algorithm_of(structure, creator)
    return {"ROIGenerationAlgorithm": algorithm_type, "ROIGenerationDescription": algorithm_name or None}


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
        "AnatomicRegionSequence": region_items(structure),
        "RTROIIdentificationCodeSequence": is_coded and code_items(structure.code, structure.modifier),
        "SegmentedPropertyCategoryCodeSequence": structure.category and code_items(structure.category),
    }
