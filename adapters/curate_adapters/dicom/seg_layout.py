"""The functional groups of a written SEG: where each frame lies and what it was derived from."""

from collections.abc import Sequence
from typing import Any

import numpy as np

from curate.model import Code
from curate_adapters.dicom.destination import Destination
from curate_adapters.dicom.encoding import Elements, decimals, sequence
from curate_adapters.dicom.parsing import tag
from curate_adapters.dicom.planes import shared_geometry
from curate_adapters.dicom.structures import code_items

_PURPOSE = code_items(Code("121322", "DCM", "Source image for image processing operation"))
_DERIVATION = code_items(Code("113076", "DCM", "Segmentation"))


def layout(destination: Destination, frames: Sequence[tuple[int, int]], organization: str) -> dict[str, Any]:
    """Return the elements that say where each frame lies and what it shows.

    Each of `frames` is a segment number, which is 0 in a label map, and a slice.
    """
    grid, slices = destination.grid, sorted({index for _, index in frames})
    # Frames need positions unless each can be found by the slice that it refers to.
    placed = grid.unit == "mm" or len(destination.links) < grid.shape[0]
    is_label_map = frames[0][0] == 0
    dimensions = [] if is_label_map else [("ReferencedSegmentNumber", "SegmentIdentificationSequence")]
    if placed:
        dimensions.append(("ImagePositionPatient", "PlanePositionSequence"))
    else:
        dimensions.append(("InStackPositionNumber", "FrameContentSequence"))
    ranks = {index: rank for rank, index in enumerate(slices, 1)}
    planes = {index: _slice_groups(destination, index, placed) for index in slices}
    shared = shared_geometry(grid)
    measures = {
        "PixelSpacing": decimals(shared.spacing),
        "SliceThickness": decimals([shared.thickness]),
        "SpacingBetweenSlices": decimals([shared.between]) if shared.between else None,
    }
    geometry = {
        "PixelMeasuresSequence": [measures],
        "PlaneOrientationSequence": [{"ImageOrientationPatient": decimals(shared.orientation)}],
    }
    instances = dict.fromkeys(link._replace(frame=0) for link in destination.links.values())
    series = {
        "SeriesInstanceUID": destination.series,
        "ReferencedInstanceSequence": [link.item() for link in instances],
    }
    without_position = {"FrameOfReferenceUID": None, "PositionReferenceIndicator": None, "PatientOrientation": ""}
    return {
        **({} if placed else without_position),
        "ReferencedSeriesSequence": [series] if instances else None,
        "SourceImageSequence": series["ReferencedInstanceSequence"] if instances else None,
        "DimensionOrganizationSequence": [{"DimensionOrganizationUID": organization}],
        "DimensionIndexSequence": [
            {
                "DimensionOrganizationUID": organization,
                "DimensionIndexPointer": tag(keyword),
                "FunctionalGroupPointer": tag(group),
            }
            for keyword, group in dimensions
        ],
        "SharedFunctionalGroupsSequence": [geometry if placed else {}],
        "PerFrameFunctionalGroupsSequence": [
            {
                **planes[index],
                "SegmentIdentificationSequence": [{"ReferencedSegmentNumber": number}] if number else None,
                "FrameContentSequence": [
                    {
                        "DimensionIndexValues": np.array((number, ranks[index])[-len(dimensions) :], "<u4").tobytes(),
                        "StackID": None if placed else "1",
                        "InStackPositionNumber": None if placed else ranks[index],
                    }
                ],
            }
            for number, index in frames
        ],
    }


def _slice_groups(destination: Destination, index: int, placed: bool) -> Elements:
    """Return the functional groups that all frames on one slice share, encoded once."""
    derivations = []
    if link := destination.links.get(index):
        source = link.item() | {
            "PurposeOfReferenceCodeSequence": _PURPOSE,
            "SpatialLocationsPreserved": "YES" if destination.is_image else None,
        }
        derivations.append({"SourceImageSequence": [source], "DerivationCodeSequence": _DERIVATION})
    position = {"ImagePositionPatient": decimals(destination.grid.positions[index])}
    return {
        "DerivationImageSequence": sequence(derivations) if destination.links else None,
        "PlanePositionSequence": sequence([position]) if placed else None,
    }
