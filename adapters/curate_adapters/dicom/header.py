"""What curate needs to know of an image or a SEG: its identity, and where each of its frames lies."""

from collections.abc import Callable
from dataclasses import dataclass
from functools import lru_cache
from pathlib import Path
from typing import Any, NamedTuple

from pydicom import Dataset
from pydicom.dataelem import RawDataElement, convert_raw_data_element
from pydicom.uid import UID

from curate.errors import InputError
from curate.grid import check_shape
from curate_adapters.dicom.identity import is_ours
from curate_adapters.dicom.parsing import CUT_OFF, items, number, numbers, parse, plain, remembered, tag
from curate_adapters.dicom.pixels import PIXEL_KEYWORDS, Pixels
from curate_adapters.dicom.signature import declared_mask

MAX_FRAMES = 2**17
_BRIEF = 2**12
"""Bytes of a functional group that are worth remembering."""

type Reference = tuple[str, int]
"""A SOP instance UID and a frame number from 1, or 0 for all of its frames."""

_TIME = ("TemporalPositionIdentifier", "EchoNumbers", "TriggerTime", "AcquisitionNumber", "InstanceNumber")
_KEYWORDS = (
    *("SOPClassUID", "SOPInstanceUID", "SeriesInstanceUID", "FrameOfReferenceUID", "Modality", "PatientID"),
    *("ImagePositionPatient", "ImageOrientationPatient", "PixelSpacing", "SpacingBetweenSlices", "SliceThickness"),
    *("SharedFunctionalGroupsSequence", "PerFrameFunctionalGroupsSequence", "RescaleSlope", "RescaleIntercept"),
    "Manufacturer",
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
    modality: str
    series: str
    patient: str
    frame_of_reference: str
    time: tuple[float, ...]
    """Orders the files that lie at one position."""
    frames: tuple[Frame, ...]
    pixels: Pixels


def image_header(path: Path) -> Header:
    kind, header = glance(path)
    if not header:
        raise InputError(f"it holds {_describe(kind)}, not an image. Give the series that was annotated.")
    return header


@remembered(4096)
def glance(path: Path) -> tuple[str, Header | None]:
    """A file's kind and, for an image, its header. Remembered, since every mask of a case asks for its series."""
    if declared := declared_mask(path):
        return declared, None
    dataset, end = parse(path, _KEYWORDS)
    if (kind := _kind_of(dataset)) == "":
        sop_class = UID(plain(dataset, "SOPClassUID") or plain(dataset.file_meta, "MediaStorageSOPClassUID"))
        if not sop_class or "Image Storage" in sop_class.name:
            raise InputError(CUT_OFF)
    return kind, header_of(path, dataset, end) if kind == "dicom" else None


def parse_as(path: Path, wanted: str) -> tuple[Dataset, int]:
    """Parse a file that must be a mask of this format."""
    dataset, end = parse(path)
    if (kind := _kind_of(dataset)) != wanted:
        wrong = f"it holds {_describe(kind)}, not {_describe(wanted)}. Give the mask's own file."
        raise InputError(CUT_OFF if declared_mask(path) == wanted else wrong)
    return dataset, end


def _kind_of(dataset: Dataset) -> str:
    """The name of the format that reads this file; empty for reports, plans, doses and the like."""
    modality = plain(dataset, "Modality")
    if modality == "RTSTRUCT":
        return "rtstruct"
    if "Rows" not in dataset or modality == "RTDOSE":
        return ""
    return "dicom-seg" if modality == "SEG" else "dicom"


def _describe(kind: str) -> str:
    return {"dicom": "an image", "dicom-seg": "a SEG", "rtstruct": "an RTSTRUCT"}.get(kind, "no image and no mask")


def header_of(path: Path, dataset: Dataset, end: int) -> Header:
    pixels = Pixels.of(path, dataset, end)
    check_shape((1, *pixels.shape))
    if not 1 <= pixels.count <= MAX_FRAMES:
        raise InputError(f"it claims {pixels.count:,} frames; the limits are 1 to {MAX_FRAMES:,}. Export it again.")
    shared = _position(dataset) | _orientation(dataset) | _measures(dataset) | _rescale(dataset)
    for group in items(dataset, "SharedFunctionalGroupsSequence"):
        shared |= _grouped(group)
    frames = [Frame(**shared | _grouped(group)) for group in items(dataset, "PerFrameFunctionalGroupsSequence")]
    if frames and len(frames) != pixels.count:
        raise InputError(f"it claims {pixels.count:,} frames but describes {len(frames):,}. Export it again.")
    if not frames and pixels.count > 1:
        # A cine loop has one position for all of its frames, if any.
        frames = [Frame(**shared)._replace(position=())] * pixels.count
    return Header(
        plain(dataset, "SOPInstanceUID"),
        plain(dataset, "SOPClassUID"),
        _modality(dataset),
        plain(dataset, "SeriesInstanceUID"),
        plain(dataset, "PatientID"),
        plain(dataset, "FrameOfReferenceUID"),
        tuple(number(dataset, keyword) for keyword in _TIME),
        tuple(frames or [Frame(**shared)]),
        pixels,
    )


def _modality(dataset: Dataset) -> str:
    """curate calls any grey volume CT if it knows no better, which must not pass for knowledge."""
    modality = plain(dataset, "Modality")
    return "" if modality == "CT" and is_ours(dataset) else modality


def references(found: Dataset, *keywords: str) -> tuple[Reference, ...]:
    return tuple(
        (plain(item, "ReferencedSOPInstanceUID"), int(frame))
        for item in items(found, *keywords)
        for frame in numbers(item, "ReferencedFrameNumber") or (0,)
    )


def _grouped(group: Dataset) -> dict[str, Any]:
    """The fields of a frame that one functional group gives."""
    fields: dict[str, Any] = {}
    for element in list(group.values()):
        if macro := _MACROS.get(int(element.tag)):
            if isinstance(element, RawDataElement) and len(element.value or b"") < _BRIEF:
                fields |= _parsed_once(element._replace(value_tell=0))
            else:
                fields |= next(map(macro, group[element.tag].value or ()), {})
    return fields


@lru_cache(2**13)
def _parsed_once(element: RawDataElement) -> dict[str, Any]:
    """Frames repeat each other's bytes, and so do the raters of one series."""
    return next(map(_MACROS[int(element.tag)], convert_raw_data_element(element).value or ()), {})


def _stated(**fields: Any) -> dict[str, Any]:
    return {name: value for name, value in fields.items() if value}


def _position(item: Dataset) -> dict[str, Any]:
    return _stated(position=numbers(item, "ImagePositionPatient"))


def _orientation(item: Dataset) -> dict[str, Any]:
    return _stated(orientation=numbers(item, "ImageOrientationPatient"))


def _measures(item: Dataset) -> dict[str, Any]:
    between, thickness = abs(number(item, "SpacingBetweenSlices")), abs(number(item, "SliceThickness"))
    return _stated(spacing=numbers(item, "PixelSpacing"), between=between, thickness=thickness)


def _rescale(item: Dataset) -> dict[str, Any]:
    slope, intercept = (next(iter(numbers(item, keyword)), 0) for keyword in ("RescaleSlope", "RescaleIntercept"))
    return {"rescale": (slope or 1, intercept)}


_MACROS: dict[int, Callable[[Dataset], dict[str, Any]]] = {
    int(tag("PlanePositionSequence")): _position,
    int(tag("PlaneOrientationSequence")): _orientation,
    int(tag("PixelMeasuresSequence")): _measures,
    int(tag("PixelValueTransformationSequence")): _rescale,
    int(tag("SegmentIdentificationSequence")): lambda item: {"segment": int(item.ReferencedSegmentNumber)},
    int(tag("DerivationImageSequence")): lambda item: _stated(sources=references(item, "SourceImageSequence")),
}
