"""Writing a SEG on the planes of its image, one frame at a time."""

from collections.abc import Iterable, Iterator, Sequence
from pathlib import Path
from typing import Any

import numpy as np
from pydicom.uid import SegmentationStorage

from curate.errors import ExportError
from curate.formats import Segment, Segmentation, Source, Written, blaming
from curate.grid import Array, Box, Grid
from curate.model import Code, Structure
from curate_adapters.colours import default_colour
from curate_adapters.dicom import structures
from curate_adapters.dicom.destination import Destination
from curate_adapters.dicom.encoding import Elements, decimals, derived_uid, save, sequence
from curate_adapters.dicom.identity import UNKNOWN_ALGORITHM, person_name
from curate_adapters.dicom.parsing import ascii_text, ignoring_warnings, tag
from curate_adapters.dicom.planes import shared_geometry
from curate_adapters.dicom.seg_reading import BACKGROUND, SegFile
from curate_adapters.files import output_path
from curate_adapters.labelmaps.painting import are_disjoint, label_values, painted

LABEL_MAP_STORAGE = "1.2.840.10008.5.1.4.1.1.66.7"
_BACKGROUND = Code(BACKGROUND, "DCM", "Background")
_PURPOSE = structures.code_items(Code("121322", "DCM", "Source image for image processing operation"))
_DERIVATION = structures.code_items(Code("113076", "DCM", "Segmentation"))
_MAX_BYTES = 2**32 - 2
"""An element's length has 32 bits, and must be even."""


@ignoring_warnings()
def write(segmentation: Segmentation, stem: Path, like: Source | None, image: Source | None) -> Written:
    """Write a SEG. It is fractional if there are probabilities, a label map if `like` is one, and otherwise binary."""
    destination = Destination.find(segmentation.grid, like, image)
    segments = destination.segments(segmentation)
    if not segments:
        raise ExportError("a SEG must describe at least one segment, and there is none.")
    kind = _type(segments, like)
    # Only a label map may number its segments freely.
    numbers = label_values(segments, 2**16 - 1) if kind == "LABELMAP" else list(range(1, len(segments) + 1))
    frames = _frames(segments, kind, destination)
    depth = {"BINARY": 1, "FRACTIONAL": 8, "LABELMAP": 8 if max(numbers) < 256 else 16}[kind]
    size = (len(frames) * destination.grid.shape[1] * destination.grid.shape[2] * depth + 7) // 8
    if size >= _MAX_BYTES:
        raise ExportError("its frames exceed the 4 GB that a SEG holds. Write fewer structures to a file.")

    sop_class = LABEL_MAP_STORAGE if kind == "LABELMAP" else SegmentationStorage
    elements = destination.common(sop_class, segmentation.creator, segments, image)
    described = [
        _described(part.structure, number, segmentation.creator)
        | structures.tracking_elements(part.structure, elements["PatientID"])
        for part, number in zip(segments, numbers)
    ]
    if kind == "LABELMAP":
        described.append(_described(Structure("Background", 0, (0, 0, 0), _BACKGROUND, _BACKGROUND), 0, ""))
    elements |= {
        "Modality": "SEG",
        "ImageType": ("DERIVED", "PRIMARY"),
        "ContentLabel": "SEGMENTATION",
        "ContentDescription": "",
        "ContentCreatorName": person_name(segmentation.creator),
        "ContentDate": elements["StudyDate"] or "19700101",
        "ContentTime": elements["StudyTime"] or "000000",
        "SegmentationType": kind,
        "SegmentationFractionalType": "PROBABILITY" if kind == "FRACTIONAL" else None,
        "MaximumFractionalValue": 255 if kind == "FRACTIONAL" else None,
        "SegmentsOverlap": "NO" if kind == "LABELMAP" or len(segments) == 1 else "UNDEFINED",
        "SegmentSequence": sorted(described, key=lambda item: item["SegmentNumber"]),
        "LossyImageCompression": "01" if ascii_text(destination.parent, "LossyImageCompression") == "01" else "00",
        "PhotometricInterpretation": "MONOCHROME2",
        "SamplesPerPixel": 1,
        "PixelRepresentation": 0,
        "PixelPaddingValue": 0 if kind == "LABELMAP" else None,
        "BitsAllocated": depth,
        "BitsStored": depth,
        "HighBit": depth - 1,
        "Rows": destination.grid.shape[1],
        "Columns": destination.grid.shape[2],
        "NumberOfFrames": len(frames),
        **_layout(destination, frames, derived_uid("dimensions", elements["SOPInstanceUID"])),
    }
    planes = (_plane(segments, numbers, frame, kind, destination.grid) for frame in frames)
    pixels = _bits(planes) if kind == "BINARY" else (plane.astype(f"<u{depth // 8}").tobytes() for plane in planes)
    path = output_path(stem, ".seg.dcm", ".dcm")
    save(path, elements, pixels, size)
    return Written(Source("dicom-seg", (path,)), tuple(map(str, numbers)))


def _type(segments: Sequence[Segment], like: Source | None) -> str:
    if any(part.fraction for part in segments):
        return "FRACTIONAL"
    if like and like.format == "dicom-seg":
        with blaming(like):
            if SegFile.of(like.path).type == "LABELMAP" and are_disjoint(segments):
                return "LABELMAP"
    return "BINARY"


def _frames(segments: Sequence[Segment], kind: str, destination: Destination) -> list[tuple[int, int]]:
    """Return the segment number, which is 0 in a label map, and the slice of each frame to write.

    Empty frames are written only where a reader without the image needs them to rebuild the grid.
    """
    grid = destination.grid
    count = grid.shape[0]
    slices = [_drawn_slices(segment, count) for segment in segments]
    if kind == "LABELMAP":
        slices = [set().union(*slices)]
    if not grid.is_regular or (grid.unit == "px" and not destination.is_image):
        slices[0] = set(range(count))
    elif not destination.is_image:
        slices[0] |= {0, count - 1}
    # Every segment has a frame, even if it is empty.
    any_slice = min(set().union(*slices), default=0)
    first_number = 0 if kind == "LABELMAP" else 1
    return [(number, index) for number, own in enumerate(slices, first_number) for index in sorted(own or {any_slice})]


def _drawn_slices(segment: Segment, count: int) -> set[int]:
    """Return the slices, among the grid's `count`, on which a segment is not zero everywhere."""
    fraction = segment.fraction
    if not fraction:
        return set(segment.mask.drawn_slices().tolist())
    if fraction.outside:
        return set(range(count))
    slices = np.flatnonzero(fraction.values.any(axis=(1, 2))) + fraction.box.start[0]
    return set(slices.tolist()) & set(range(count))


def _described(structure: Structure, number: int, creator: str) -> dict[str, Any]:
    """Return a segment's item of the Segment Sequence."""
    algorithm_type, algorithm_name = structures.algorithm_of(structure, creator)
    is_manual = algorithm_type in ("", "MANUAL")
    return {
        **structures.name_elements(structure, number, "SegmentLabel"),
        "SegmentNumber": number,
        "SegmentAlgorithmType": algorithm_type or "MANUAL",
        "SegmentAlgorithmName": None if is_manual else algorithm_name or UNKNOWN_ALGORITHM,
        "SegmentedPropertyCategoryCodeSequence": structures.code_items(structure.category),
        "SegmentedPropertyTypeCodeSequence": structures.code_items(structure.code, structure.modifier),
        "AnatomicRegionSequence": structures.region_items(structure),
        "RecommendedDisplayCIELabValue": structures.to_cielab(structure.colour or default_colour(number)),
    }


def _layout(destination: Destination, frames: Sequence[tuple[int, int]], organization: str) -> dict[str, Any]:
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


def _plane(segments: Sequence[Segment], numbers: Sequence[int], frame: tuple[int, int], kind: str, grid: Grid) -> Array:
    """Return the values to store in one frame."""
    number, index = frame
    box = Box((index, 0, 0), (index + 1, *grid.shape[1:]))
    if kind == "LABELMAP":
        return painted(segments, numbers, box, np.uint16)
    part = segments[number - 1]
    if part.fraction:
        return np.asarray(np.rint(part.fraction.dense(box).clip(0, 1) * 255.0))
    return part.mask.dense(box) if kind == "BINARY" else part.mask.dense(box) * np.uint8(255)


def _bits(planes: Iterable[Array]) -> Iterator[bytes]:
    """Yield the frames as one stream of bits, with no padding between them."""
    spare_bits = np.zeros(0, bool)
    for plane in planes:
        bits = np.concatenate([spare_bits, plane.ravel()]) if spare_bits.size else plane.ravel()
        whole, spare_bits = np.split(bits, [bits.size // 8 * 8])
        yield np.packbits(whole, bitorder="little").tobytes()
    yield np.packbits(spare_bits, bitorder="little").tobytes()
