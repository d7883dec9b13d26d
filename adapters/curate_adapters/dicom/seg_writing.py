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
from curate_adapters.dicom.destination import Destination
from curate_adapters.dicom.encoding import derived_uid, file_at, save
from curate_adapters.dicom.identity import UNKNOWN_ALGORITHM, person_name
from curate_adapters.dicom.parsing import ascii_text, ignoring_warnings
from curate_adapters.dicom.seg_layout import layout
from curate_adapters.dicom.seg_reading import BACKGROUND, SegFile
from curate_adapters.dicom.structures import (
    algorithm_of,
    code_items,
    name_elements,
    region_items,
    to_cielab,
    tracking_elements,
)
from curate_adapters.labelmaps.painting import are_disjoint, label_values, painted

LABEL_MAP_STORAGE = "1.2.840.10008.5.1.4.1.1.66.7"
_BACKGROUND = Code(BACKGROUND, "DCM", "Background")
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
        | tracking_elements(part.structure, elements["PatientID"])
        for part, number in zip(segments, numbers)
    ]
    if kind == "LABELMAP":
        described.append(
            _described(Structure("Background", 0, (0, 0, 0), code=_BACKGROUND, category=_BACKGROUND), 0, "")
        )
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
        **layout(destination, frames, derived_uid("dimensions", elements["SOPInstanceUID"])),
    }
    planes = (_plane(segments, numbers, frame, kind, destination.grid) for frame in frames)
    pixels = _bits(planes) if kind == "BINARY" else (plane.astype(f"<u{depth // 8}").tobytes() for plane in planes)
    path = file_at(stem, ".seg.dcm")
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
    algorithm_type, algorithm_name = algorithm_of(structure, creator)
    is_manual = algorithm_type in ("", "MANUAL")
    return {
        **name_elements(structure, number, "SegmentLabel"),
        "SegmentNumber": number,
        "SegmentAlgorithmType": algorithm_type or "MANUAL",
        "SegmentAlgorithmName": None if is_manual else algorithm_name or UNKNOWN_ALGORITHM,
        "SegmentedPropertyCategoryCodeSequence": code_items(structure.category),
        "SegmentedPropertyTypeCodeSequence": code_items(structure.code, structure.modifier),
        "AnatomicRegionSequence": region_items(structure),
        "RecommendedDisplayCIELabValue": to_cielab(structure.colour or default_colour(number)),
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
