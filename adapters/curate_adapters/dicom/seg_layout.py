"""The functional groups of a written SEG: where each frame lies and what it was derived from."""

from collections.abc import Sequence
from typing import Any

import numpy as np

from curate.model import Code
from curate_adapters.dicom.encoding import Elements, decimals, sequence
from curate_adapters.dicom.parsing import tag
from curate_adapters.dicom.planes import frame_of
from curate_adapters.dicom.structures import code_items
from curate_adapters.dicom.target import Target

_PURPOSE = code_items(Code("121322", "DCM", "Source image for image processing operation"))
_DERIVATION = code_items(Code("113076", "DCM", "Segmentation"))


def layout(target: Target, frames: Sequence[tuple[int, int]], organization: str) -> dict[str, Any]:
    """`frames` are pairs of a segment number, 0 in a label map, and a slice."""
    grid, slices = target.grid, sorted({index for _, index in frames})
    placed = grid.unit == "mm" or len(target.links) < grid.shape[0]
    dimensions = [("ReferencedSegmentNumber", "SegmentIdentificationSequence")] if frames[0][0] else []
    dimensions.append(
        ("ImagePositionPatient", "PlanePositionSequence")
        if placed
        else ("InStackPositionNumber", "FrameContentSequence")
    )
    ranks = {index: rank for rank, index in enumerate(slices, 1)}
    planes = {index: _slice_groups(target, index, placed) for index in slices}
    shared = frame_of(grid)
    measures = {
        "PixelSpacing": decimals(shared.spacing),
        "SliceThickness": decimals([shared.thickness]),
        "SpacingBetweenSlices": decimals([shared.between]) if shared.between else None,
    }
    geometry = {
        "PixelMeasuresSequence": [measures],
        "PlaneOrientationSequence": [{"ImageOrientationPatient": decimals(shared.orientation)}],
    }
    instances = dict.fromkeys(link._replace(frame=0) for link in target.links.values())
    series = {"SeriesInstanceUID": target.series, "ReferencedInstanceSequence": [link.item() for link in instances]}
    return {
        **(
            {}
            if placed
            else {"FrameOfReferenceUID": None, "PositionReferenceIndicator": None, "PatientOrientation": ""}
        ),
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


def _slice_groups(target: Target, index: int, placed: bool) -> Elements:
    derivations = []
    if link := target.links.get(index):
        source = link.item() | {
            "PurposeOfReferenceCodeSequence": _PURPOSE,
            "SpatialLocationsPreserved": "YES" if target.is_image else None,
        }
        derivations.append({"SourceImageSequence": [source], "DerivationCodeSequence": _DERIVATION})
    return {
        "DerivationImageSequence": sequence(derivations) if target.links else None,
        "PlanePositionSequence": sequence([{"ImagePositionPatient": decimals(target.grid.positions[index])}])
        if placed
        else None,
    }
