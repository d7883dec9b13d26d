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
from curate_adapters.dicom.encoding import MAKER, derived_uid, file_at, save
from curate_adapters.dicom.identity import CONSENSUS, person
from curate_adapters.dicom.parsing import items, plain, quietly
from curate_adapters.dicom.placement import own_slices
from curate_adapters.dicom.planes import in_plane_steps, turned_like
from curate_adapters.dicom.seg_layout import layout
from curate_adapters.dicom.seg_reading import BACKGROUND, SegFile
from curate_adapters.dicom.stack import dicom_stack
from curate_adapters.dicom.structures import code_items, naming, to_cielab
from curate_adapters.dicom.target import Link, Target, slices_at
from curate_adapters.labelmaps.writing import are_disjoint, label_values, painted

LABEL_MAP_STORAGE = "1.2.840.10008.5.1.4.1.1.66.7"
_BACKGROUND = Code(BACKGROUND, "DCM", "Background")


@quietly()
def write(segmentation: Segmentation, stem: Path, like: Source | None, image: Source | None) -> Written:
    model = None
    if like:
        with blaming(like):
            model = SegFile.of(like.path)
    stack = dicom_stack(image)
    target = Target.of(stack) if stack else _like(model, segmentation.grid) if model else Target(segmentation.grid)
    if not (segments := target.segments(segmentation)):
        raise ExportError("a SEG must describe at least one segment, and there is none.")
    kind = _type(segments, model)
    # Only a label map may number its segments freely.
    numbers = label_values(segments, 2**16 - 1) if kind == "LABELMAP" else list(range(1, len(segments) + 1))
    frames = _frames(segments, kind, target)
    depth = 1 if kind == "BINARY" else 8 if kind == "FRACTIONAL" or max(numbers) < 256 else 16
    if (size := (len(frames) * target.grid.shape[1] * target.grid.shape[2] * depth + 7) // 8) >= 2**32 - 2:
        raise ExportError("its frames exceed the 4 GB that a SEG holds. Write fewer structures to a file.")

    sop_class = LABEL_MAP_STORAGE if kind == "LABELMAP" else SegmentationStorage
    elements = target.common(sop_class, segmentation.creator, segments, image)
    described = [_described(part.structure, number, segmentation.creator) for part, number in zip(segments, numbers)]
    if kind == "LABELMAP":
        described.append(_described(Structure("Background", 0, code=_BACKGROUND, category=_BACKGROUND), 0, ""))
    elements |= {
        "Modality": "SEG",
        "ImageType": ("DERIVED", "PRIMARY"),
        "ContentLabel": "SEGMENTATION",
        "ContentDescription": "",
        "ContentCreatorName": person(segmentation.creator),
        "ContentDate": elements["StudyDate"] or "19700101",
        "ContentTime": elements["StudyTime"] or "000000",
        "SegmentationType": kind,
        "SegmentationFractionalType": "PROBABILITY" if kind == "FRACTIONAL" else None,
        "MaximumFractionalValue": 255 if kind == "FRACTIONAL" else None,
        "SegmentsOverlap": "NO" if kind == "LABELMAP" or len(segments) == 1 else "UNDEFINED",
        "SegmentSequence": sorted(described, key=lambda item: item["SegmentNumber"]),
        "LossyImageCompression": "01" if plain(target.parent, "LossyImageCompression") == "01" else "00",
        "PhotometricInterpretation": "MONOCHROME2",
        "SamplesPerPixel": 1,
        "PixelRepresentation": 0,
        "PixelPaddingValue": 0 if kind == "LABELMAP" else None,
        "BitsAllocated": depth,
        "BitsStored": depth,
        "HighBit": depth - 1,
        "Rows": target.grid.shape[1],
        "Columns": target.grid.shape[2],
        "NumberOfFrames": len(frames),
        **layout(target, frames, derived_uid("dimensions", elements["SOPInstanceUID"])),
    }
    planes = (_plane(segments, numbers, frame, kind, target.grid) for frame in frames)
    pixels = _bits(planes) if kind == "BINARY" else (plane.astype(f"<u{depth // 8}").tobytes() for plane in planes)
    path = file_at(stem, ".seg.dcm")
    save(path, elements, pixels, size)
    return Written(Source("dicom-seg", (path,)), tuple(map(str, numbers)))


def _like(model: SegFile, grid: Grid) -> Target:
    """The references of another SEG stand in for the images."""
    frames = [frame for frame in model.header.frames if frame.sources]
    if grid.unit == "mm" and all(frame.is_placed for frame in model.header.frames):
        grid = turned_like(grid, in_plane_steps(model.header.frames[:1])[0])
        slices = slices_at(grid, [frame.position for frame in frames])
    else:
        slices = own_slices(frames) if frames and grid.unit == "px" else []
    series = items(model.dataset, "ReferencedSeriesSequence")[:1]
    classes = {
        plain(item, "ReferencedSOPInstanceUID"): plain(item, "ReferencedSOPClassUID")
        for found in series
        for item in items(found, "ReferencedInstanceSequence")
    }
    links = {
        index: Link(classes.get(frame.sources[0][0], ""), *frame.sources[0]) for index, frame in zip(slices, frames)
    }
    uid = plain(series[0], "SeriesInstanceUID") if series else ""
    return Target.like(model.dataset, grid, model.frame_of_reference, uid, links)


def _type(segments: Sequence[Segment], model: SegFile | None) -> str:
    if any(part.fraction for part in segments):
        return "FRACTIONAL"
    return "LABELMAP" if model and model.type == "LABELMAP" and are_disjoint(segments) else "BINARY"


def _frames(segments: Sequence[Segment], kind: str, target: Target) -> list[tuple[int, int]]:
    """The segment number (0 in a label map) and slice of each frame. Empty ones stay only where they say something."""
    count = target.grid.shape[0]
    drawn = [_drawn(part, count) for part in segments]
    drawn = [set().union(*drawn)] if kind == "LABELMAP" else drawn
    if not target.grid.is_regular or (target.grid.unit == "px" and not target.is_image):
        drawn[0] = set(range(count))
    elif not target.is_image:
        drawn[0] |= {0, count - 1}
    spare = min(set().union(*drawn), default=0)
    first = int(kind != "LABELMAP")
    return [(number, index) for number, slices in enumerate(drawn, first) for index in sorted(slices or {spare})]


def _drawn(segment: Segment, count: int) -> set[int]:
    if not (fraction := segment.fraction):
        return set(segment.mask.drawn_slices().tolist())
    if fraction.outside:
        return set(range(count))
    slices = np.flatnonzero(fraction.values.any(axis=(1, 2))) + fraction.box.start[0]
    return set(slices.tolist()) & set(range(count))


def _described(structure: Structure, number: int, creator: str) -> dict[str, Any]:
    return {
        **naming(structure, number, "SegmentLabel"),
        "SegmentNumber": number,
        "SegmentAlgorithmType": "SEMIAUTOMATIC" if creator == CONSENSUS else "MANUAL",
        "SegmentAlgorithmName": MAKER if creator == CONSENSUS else None,
        "SegmentedPropertyCategoryCodeSequence": code_items(structure.category),
        "SegmentedPropertyTypeCodeSequence": code_items(structure.code, structure.modifier),
        "RecommendedDisplayCIELabValue": structure.colour and to_cielab(structure.colour),
    }


def _plane(segments: Sequence[Segment], numbers: Sequence[int], frame: tuple[int, int], kind: str, grid: Grid) -> Array:
    number, index = frame
    box = Box((index, 0, 0), (index + 1, *grid.shape[1:]))
    if kind == "LABELMAP":
        return painted(segments, numbers, box, np.uint16)
    part = segments[number - 1]
    if part.fraction:
        return np.asarray(np.rint(part.fraction.dense(box).clip(0, 1) * 255.0))
    return part.mask.dense(box) if kind == "BINARY" else part.mask.dense(box) * np.uint8(255)


def _bits(planes: Iterable[Array]) -> Iterator[bytes]:
    """One stream of bits, with no padding between frames."""
    left = np.zeros(0, bool)
    for plane in planes:
        bits = np.concatenate([left, plane.ravel()]) if left.size else plane.ravel()
        whole, left = np.split(bits, [bits.size // 8 * 8])
        yield np.packbits(whole, bitorder="little").tobytes()
    yield np.packbits(left, bitorder="little").tobytes()
