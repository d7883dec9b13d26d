"""What curate needs to know of an image or a SEG: its identity, and where each of its frames lies."""

from collections.abc import Callable
from dataclasses import dataclass
from functools import lru_cache
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
from pydicom import Dataset
from pydicom.dataelem import RawDataElement, convert_raw_data_element
from pydicom.uid import UID

from curate.errors import InputError
from curate.grid import check_shape
from curate_adapters.dicom.identity import is_ours
from curate_adapters.dicom.parsing import CUT_OFF, ascii_text, items, number, numbers, parse, tag
from curate_adapters.dicom.pixels import PIXEL_KEYWORDS, Pixels
from curate_adapters.dicom.signature import declared_mask
from curate_adapters.files import cached_by_file

MAX_FRAMES = 2**17
_CACHED_BYTES = 2**12
"""Functional groups up to this long repeat from frame to frame, so they are parsed once."""

type Reference = tuple[str, int]
"""A SOP instance UID and a frame number from 1, or 0 for all of its frames."""

_TIME_KEYWORDS = ("TemporalPositionIdentifier", "EchoNumbers", "TriggerTime", "AcquisitionNumber", "InstanceNumber")
_KEYWORDS = (
    *("SOPClassUID", "SOPInstanceUID", "SeriesInstanceUID", "FrameOfReferenceUID", "Modality", "PatientID"),
    *("ImagePositionPatient", "ImageOrientationPatient", "PixelSpacing", "SpacingBetweenSlices", "SliceThickness"),
    *("SharedFunctionalGroupsSequence", "PerFrameFunctionalGroupsSequence", "RescaleSlope", "RescaleIntercept"),
    *("Manufacturer", "Units", "ImageType", "DetectorInformationSequence", "SliceVector"),
    *("GridFrameOffsetVector", "FrameTime", "FrameTimeVector"),
    *_TIME_KEYWORDS,
    *PIXEL_KEYWORDS,
)


class Frame(NamedTuple):
    """What a file says of one frame. Whatever it does not say is empty or zero."""

    position: tuple[float, ...] = ()
    orientation: tuple[float, ...] = ()
    spacing: tuple[float, ...] = ()
    between: float = 0
    """This is Spacing Between Slices."""
    thickness: float = 0
    rescale: tuple[float, ...] = (1, 0)
    """The slope and the intercept turn stored values into real ones."""
    segment: int = 0
    sources: tuple[Reference, ...] = ()
    """These are the frames of the image that a SEG's frame was drawn on."""

    @property
    def is_placed(self) -> bool:
        """Whether the frame has a position, an orientation and a pixel spacing."""
        return (len(self.position), len(self.orientation), len(self.spacing)) == (3, 6, 2)


@dataclass(frozen=True, eq=False)
class Header:
    """One file's identity, frames and way to its pixels."""

    uid: str
    sop_class: str
    modality: str
    series: str
    patient: str
    frame_of_reference: str
    time: tuple[float, ...]
    """These values order the files that lie at one position."""
    frames: tuple[Frame, ...]
    pixels: Pixels
    value_unit: str = ""


def image_header(path: Path) -> Header:
    """Return the header of a file that must be an image."""
    kind, header = identify(path)
    if not header:
        raise InputError(f"it holds {_describe(kind)}, not an image. Give the series that was annotated.")
    return header


@cached_by_file(4096)
def identify(path: Path) -> tuple[str, Header | None]:
    """Return the name of the format that reads a file, and its header if it is an image.

    The result is cached, since every mask of a case asks for the same series.
    """
    if declared := declared_mask(path):
        return declared, None
    dataset, end = parse(path, _KEYWORDS)
    kind = _kind_of(dataset)
    if kind == "dicom":
        return kind, header_of(path, dataset, end)
    if not kind:
        sop_class = UID(ascii_text(dataset, "SOPClassUID") or ascii_text(dataset.file_meta, "MediaStorageSOPClassUID"))
        # An image's header that ends before its number of rows is incomplete.
        if not sop_class or "Image Storage" in sop_class.name:
            raise InputError(CUT_OFF)
    return kind, None


def parse_as(path: Path, wanted: str) -> tuple[Dataset, int]:
    """Parse a file that must be a mask of this format, and return what `parse` does."""
    dataset, end = parse(path)
    kind = _kind_of(dataset)
    if kind == wanted:
        return dataset, end
    if declared_mask(path) == wanted:
        raise InputError(CUT_OFF)
    raise InputError(f"it holds {_describe(kind)}, not {_describe(wanted)}. Give the mask's own file.")


def _kind_of(dataset: Dataset) -> str:
    """Return the name of the format that reads this file, or "" for reports, plans, doses and the like."""
    modality = ascii_text(dataset, "Modality")
    if modality == "RTSTRUCT":
        return "rtstruct"
    if "Rows" not in dataset or modality == "RTDOSE":
        return ""
    return "dicom-seg" if modality == "SEG" else "dicom"


def _describe(kind: str) -> str:
    return {"dicom": "an image", "dicom-seg": "a SEG", "rtstruct": "an RTSTRUCT"}.get(kind, "no image and no mask")


def header_of(path: Path, dataset: Dataset, end: int) -> Header:
    """Return the header of a parsed file whose pixels start at the offset `end`."""
    pixels = Pixels.of(path, dataset, end)
    check_shape((1, *pixels.shape))
    if not 1 <= pixels.count <= MAX_FRAMES:
        raise InputError(f"it claims {pixels.count:,} frames; the limits are 1 to {MAX_FRAMES:,}. Export it again.")
    shared = _position(dataset) | _orientation(dataset) | _measures(dataset) | _rescale(dataset)
    for group in items(dataset, "SharedFunctionalGroupsSequence"):
        shared |= _group_fields(group)
    frames = [Frame(**shared | _group_fields(group)) for group in items(dataset, "PerFrameFunctionalGroupsSequence")]
    if frames and len(frames) != pixels.count:
        raise InputError(f"it claims {pixels.count:,} frames but describes {len(frames):,}. Export it again.")
    frames = frames or _ungrouped_frames(dataset, Frame(**shared), pixels.count)
    return Header(
        ascii_text(dataset, "SOPInstanceUID"),
        ascii_text(dataset, "SOPClassUID"),
        _modality(dataset),
        ascii_text(dataset, "SeriesInstanceUID"),
        ascii_text(dataset, "PatientID"),
        ascii_text(dataset, "FrameOfReferenceUID"),
        tuple(number(dataset, keyword) for keyword in _TIME_KEYWORDS),
        tuple(frames),
        pixels,
        ascii_text(dataset, "Units"),
    )


def _ungrouped_frames(dataset: Dataset, first: Frame, count: int) -> list[Frame]:
    """Return the frames of a file that states the position of only its first.

    A SPECT reconstruction states it with its detector, and stacks its slices along the normal, or against it if
    their spacing is negative (PS3.3 C.8.4.11 and C.8.4.15).
    """
    is_reconstruction = "RECON" in ascii_text(dataset, "ImageType") and ascii_text(dataset, "Modality") == "NM"
    if is_reconstruction:
        detector = next(iter(items(dataset, "DetectorInformationSequence")), Dataset())
        # The standard lets both be empty. The slices then lie at the origin, as ITK puts them.
        position = numbers(detector, "ImagePositionPatient") or first.position or (0, 0, 0)
        orientation = numbers(detector, "ImageOrientationPatient") or first.orientation or (1, 0, 0, 0, 1, 0)
        first = first._replace(position=position, orientation=orientation)
    if count == 1:
        return [first]

    step = number(dataset, "SpacingBetweenSlices") or (first.thickness if is_reconstruction else 0)
    is_film = "FrameTime" in dataset or "FrameTimeVector" in dataset
    is_stack = is_reconstruction or (not is_film and ascii_text(dataset, "Modality") != "NM")
    offsets = np.array(numbers(dataset, "GridFrameOffsetVector"))
    if len(offsets) == count:
        offsets -= offsets[0]
    elif step and is_stack:
        # A gated reconstruction repeats its slices for each phase of the heartbeat.
        slices = np.ravel(dataset.get("SliceVector") or ())
        offsets = step * (slices - 1 if len(slices) == count else np.arange(count))
    if len(offsets) != count or not first.is_placed:
        return [first._replace(position=())] * count
    normal = np.cross(first.orientation[:3], first.orientation[3:])
    positions = first.position + np.outer(offsets, normal / (np.linalg.norm(normal) or 1))
    return [first._replace(position=tuple(position)) for position in positions.tolist()]


def _modality(dataset: Dataset) -> str:
    """Return the modality, or "" where curate wrote CT only because it knew no better."""
    modality = ascii_text(dataset, "Modality")
    return "" if modality == "CT" and is_ours(dataset) else modality


def references(found: Dataset, *keywords: str) -> tuple[Reference, ...]:
    """Return the instances and frames that the items of a sequence refer to."""
    return tuple(
        (ascii_text(item, "ReferencedSOPInstanceUID"), int(frame))
        for item in items(found, *keywords)
        for frame in numbers(item, "ReferencedFrameNumber") or (0,)
    )


def _group_fields(group: Dataset) -> dict[str, Any]:
    """Return the fields of a `Frame` that one item of functional groups gives."""
    fields: dict[str, Any] = {}
    for element in list(group.values()):
        if macro := _MACROS.get(int(element.tag)):
            if isinstance(element, RawDataElement) and len(element.value or b"") < _CACHED_BYTES:
                fields |= _parsed_once(element._replace(value_tell=0))
            else:
                fields |= next(map(macro, group[element.tag].value or ()), {})
    return fields


@lru_cache(2**13)
def _parsed_once(element: RawDataElement) -> dict[str, Any]:
    """Return the fields that one functional group gives. Frames repeat these bytes, as do the raters of a series."""
    return next(map(_MACROS[int(element.tag)], convert_raw_data_element(element).value or ()), {})


def _stated(**fields: Any) -> dict[str, Any]:
    """Return the fields that have a value, so that they override no others with nothing."""
    return {name: value for name, value in fields.items() if value}


def _position(item: Dataset) -> dict[str, Any]:
    return _stated(position=numbers(item, "ImagePositionPatient"))


def _orientation(item: Dataset) -> dict[str, Any]:
    return _stated(orientation=numbers(item, "ImageOrientationPatient"))


def _measures(item: Dataset) -> dict[str, Any]:
    between, thickness = abs(number(item, "SpacingBetweenSlices")), abs(number(item, "SliceThickness"))
    spacing = numbers(item, "PixelSpacing")
    if len(spacing) not in (0, 2) and ascii_text(item, "ImagePositionPatient"):
        raise InputError("its PixelSpacing is not two numbers. Export it again.")
    return _stated(spacing=spacing, between=between, thickness=thickness)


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
"""For each functional group, this function gives the fields of a `Frame` that its item states."""
