"""What curate needs to know of an image or a SEG: its identity, and where each of its frames lies."""

from __future__ import annotations

from dataclasses import dataclass
from functools import lru_cache
from pathlib import Path
from typing import NamedTuple, TypeAlias

from pydicom import Dataset

from curate.errors import InputError
from curate.grid import check_shape
from curate_adapters.dicom.parsing import items, number, numbers, parse, plain
from curate_adapters.dicom.pixels import PIXEL_KEYWORDS, Pixels

MAX_FRAMES = 2**17

Reference: TypeAlias = tuple[str, int]
"""A SOP instance UID and a frame number from 1, or 0 for all of its frames."""

_TIME = ("TemporalPositionIdentifier", "EchoNumbers", "TriggerTime", "AcquisitionNumber", "InstanceNumber")
KEYWORDS = (
    *("SOPClassUID", "SOPInstanceUID", "SeriesInstanceUID", "FrameOfReferenceUID", "Modality"),
    *("ImagePositionPatient", "ImageOrientationPatient", "PixelSpacing", "SpacingBetweenSlices", "SliceThickness"),
    *("SharedFunctionalGroupsSequence", "PerFrameFunctionalGroupsSequence", "RescaleSlope", "RescaleIntercept"),
    *_TIME,
    *PIXEL_KEYWORDS,
)


class Frame(NamedTuple):
    """Whatever the file does not say is empty or zero."""

    position: tuple[float, ...] = ()
    orientation: tuple[float, ...] = ()
    spacing: tuple[float, ...] = ()
    between: float = 0
    thickness: float = 0
    rescale: tuple[float, ...] = (1, 0)
    segment: int = 0
    sources: tuple[Reference, ...] = ()

    @property
    def is_placed(self) -> bool:
        return (len(self.position), len(self.orientation), len(self.spacing)) == (3, 6, 2)


@dataclass(frozen=True, eq=False)
class Header:
    uid: str
    sop_class: str
    series: str
    frame_of_reference: str
    time: tuple[float, ...]
    """Orders the files that lie at one position."""
    frames: tuple[Frame, ...]
    pixels: Pixels


def image_header(path: Path) -> Header:
    """Remembered while the file stays the same, since every mask of a case asks for its series."""
    state = path.stat()
    return _image_header(path, state.st_mtime_ns, state.st_ctime_ns, state.st_size)


@lru_cache(maxsize=8192)
def _image_header(path: Path, *state: int) -> Header:
    dataset, end = parse(path, KEYWORDS)
    if (kind := kind_of(dataset)) != "dicom":
        raise InputError(f"it holds {describe(kind)}, not an image. Give the series that was annotated.")
    return header_of(path, dataset, end)


def kind_of(dataset: Dataset) -> str:
    """The name of the format that reads this file; empty for reports, plans, doses and the like."""
    modality = plain(dataset, "Modality")
    if modality == "RTSTRUCT":
        return "rtstruct"
    if "Rows" not in dataset or modality == "RTDOSE":
        return ""
    return "dicom-seg" if modality == "SEG" else "dicom"


def describe(kind: str) -> str:
    return {"dicom": "an image", "dicom-seg": "a SEG", "rtstruct": "an RTSTRUCT"}.get(kind, "no image and no mask")


def header_of(path: Path, dataset: Dataset, end: int) -> Header:
    pixels = Pixels.of(path, dataset, end)
    check_shape((1, *pixels.shape))
    if not 1 <= pixels.count <= MAX_FRAMES:
        raise InputError(f"it claims {pixels.count:,} frames; the limits are 1 to {MAX_FRAMES:,}. Export it again.")
    shared = _measured(dataset, _positioned(dataset, _oriented(dataset, _rescaled(dataset, Frame()))))
    for group in items(dataset, "SharedFunctionalGroupsSequence"):
        shared = _grouped(group, shared)
    frames = [_grouped(group, shared) for group in items(dataset, "PerFrameFunctionalGroupsSequence")]
    if frames and len(frames) != pixels.count:
        raise InputError(f"it claims {pixels.count:,} frames but describes {len(frames):,}. Export it again.")
    if not frames and pixels.count > 1:
        # A cine loop has one position for all of its frames, if any.
        frames = [shared._replace(position=())] * pixels.count
    return Header(
        plain(dataset, "SOPInstanceUID"),
        plain(dataset, "SOPClassUID"),
        plain(dataset, "SeriesInstanceUID"),
        plain(dataset, "FrameOfReferenceUID"),
        tuple(number(dataset, keyword) for keyword in _TIME),
        tuple(frames or [shared]),
        pixels,
    )


def references(found: Dataset, *keywords: str) -> tuple[Reference, ...]:
    return tuple(
        (plain(item, "ReferencedSOPInstanceUID"), int(frame))
        for item in items(found, *keywords)
        for frame in numbers(item, "ReferencedFrameNumber") or (0,)
    )


def _grouped(group: Dataset, frame: Frame) -> Frame:
    """A frame with what one functional group says of it."""
    for keyword, update in _MACROS.items():
        for item in items(group, keyword):
            frame = update(item, frame)
    return frame._replace(sources=references(group, "DerivationImageSequence", "SourceImageSequence") or frame.sources)


def _positioned(item: Dataset, frame: Frame) -> Frame:
    return frame._replace(position=numbers(item, "ImagePositionPatient") or frame.position)


def _oriented(item: Dataset, frame: Frame) -> Frame:
    return frame._replace(orientation=numbers(item, "ImageOrientationPatient") or frame.orientation)


def _measured(item: Dataset, frame: Frame) -> Frame:
    return frame._replace(
        spacing=numbers(item, "PixelSpacing") or frame.spacing,
        between=abs(number(item, "SpacingBetweenSlices", frame.between)),
        thickness=abs(number(item, "SliceThickness", frame.thickness)),
    )


def _rescaled(item: Dataset, frame: Frame) -> Frame:
    return frame._replace(rescale=(number(item, "RescaleSlope") or 1, number(item, "RescaleIntercept")))


def _identified(item: Dataset, frame: Frame) -> Frame:
    return frame._replace(segment=int(item.ReferencedSegmentNumber))


_MACROS = {
    "PlanePositionSequence": _positioned,
    "PlaneOrientationSequence": _oriented,
    "PixelMeasuresSequence": _measured,
    "PixelValueTransformationSequence": _rescaled,
    "SegmentIdentificationSequence": _identified,
}
