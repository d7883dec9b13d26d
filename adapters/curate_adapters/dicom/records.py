"""What each file says of itself, as JSON values that may be cached, since they hold no UID and no patient details."""

import hashlib
import re
from collections import Counter
from collections.abc import Iterable
from pathlib import Path
from typing import Any, Required, TypedDict

import numpy as np
from pydicom import Dataset

from curate.errors import CurateError
from curate.formats import Source, blaming
from curate.model import Role
from curate.tasks import is_transient
from curate_adapters.dicom.header import Header, Reference, identify, references
from curate_adapters.dicom.identity import CONSENSUS, creator, is_ours
from curate_adapters.dicom.parsing import ascii_text, ignoring_warnings, items, parse, text
from curate_adapters.dicom.rtstruct_reading import REFERENCED_SERIES, contour_points, is_closed, structure_set
from curate_adapters.dicom.seg_reading import SegFile
from curate_adapters.dicom.signature import may_be_dicom


class Record(TypedDict, total=False):
    """One file. Every UID is replaced by its hash, and `reference_key` spells references."""

    kind: Required[str]
    """This is the name of the format that reads the file, or "other", or "problem"."""
    message: str
    """It says what the problem is."""
    uid: str
    space: str
    """This is the frame of reference."""
    shape: list[int]
    planes: list[list[Any]]
    """Each frame of an image or a SEG has the geometric fields of its `Frame` here, or none if it has no position."""

    # Only images have these.
    series: str
    scan: str
    """It identifies the series together with its patient."""
    time: list[float]
    study: str
    """It identifies the study together with its patient."""
    modality: str
    is_grey: bool
    description: str
    """This is the series' description, without the patient's name and without long numbers, such as dates."""

    # Only masks have these.
    rater: str
    role: str
    referenced_series: list[str]
    sources: list[list[str]]
    """Each frame of a SEG refers to these slices."""
    listed: list[str]
    """The file as a whole refers to these slices."""
    changes_in_time: bool
    """A SEG draws one structure in several ways at one position, as it does for a beating heart."""
    points: list[list[float]]
    """This is a sample of the points on an RTSTRUCT's contours."""


_WORD = re.compile(r"[^\W_]+")
_LONG_NUMBER = re.compile(r"\d{5,}|\d{1,4}[./-]\d{1,2}[./-]\d{2,4}")

_SAMPLED_POINTS = 200
"""About this many contours are enough to tell which image an RTSTRUCT lies on."""


@ignoring_warnings()
def describe_files(files: tuple[Path, ...]) -> list[Record | None]:
    """Return a record for each file that is DICOM or should be, and None for each other file."""
    records: list[Record | None] = []
    series: dict[str, Record] = {}
    for path in files:
        try:
            with blaming(Source("dicom", (path,))):
                records.append(_record(path, series) if may_be_dicom(path) else None)
        except CurateError as error:
            if is_transient(error):
                raise
            records.append({"kind": "problem", "message": str(error).removeprefix(f"{path}: ")})
    return records


def reference_key(hashed_uid: str, frame: int) -> str:
    """Return how records spell a reference to a frame, which counts from 1, or to all frames, which is 0."""
    return f"{hashed_uid}:{frame}"


def _record(path: Path, series: dict[str, Record]) -> Record:
    """Return a file's record. `series` keeps what all slices of a series share, so that it is read only once."""
    kind, header = identify(path)
    if header:
        record = _image(header)
        if record["scan"] not in series:
            series[record["scan"]] = _series_facts(path, header)
        return record | series[record["scan"]]
    if kind == "dicom-seg":
        file = SegFile.of(path)
        dataset, record = file.dataset, _seg(file)
    elif kind == "rtstruct":
        dataset = structure_set(Source(kind, (path,)))
        record = _rtstruct(dataset)
    else:
        return {"kind": "other"}
    record["uid"] = _hashed(ascii_text(dataset, "SOPInstanceUID"))
    record["rater"] = creator(dataset)
    is_consensus = record["rater"] == CONSENSUS and is_ours(dataset)
    record["role"] = (Role.CONSENSUS if is_consensus else Role.RATER).value
    return record


def _image(header: Header) -> Record:
    return {
        "kind": "dicom",
        "uid": _hashed(header.uid),
        "series": _hashed(header.series),
        # Careless de-identifiers give many patients the same UIDs.
        "scan": _hashed(header.series, header.patient) if header.series else "",
        "space": _hashed(header.frame_of_reference),
        "time": list(header.time),
        "shape": list(header.pixels.shape),
        "planes": _planes(header),
    }


def _series_facts(path: Path, header: Header) -> Record:
    dataset, _ = parse(path, ("SpecificCharacterSet", "StudyInstanceUID", "SeriesDescription", "PatientName"))
    study = ascii_text(dataset, "StudyInstanceUID")
    private = {word.casefold() for word in _WORD.findall(f"{text(dataset, 'PatientName')} {header.patient}")}
    words = _WORD.findall(_LONG_NUMBER.sub(" ", text(dataset, "SeriesDescription")))
    return {
        "kind": "dicom",
        "study": _hashed(study, header.patient) if study else "",
        "modality": header.modality,
        "is_grey": header.pixels.options["photometric_interpretation"].startswith("MONOCHROME"),
        "description": " ".join(word for word in words if word.casefold() not in private),
    }


def _changes_in_time(file: SegFile) -> bool:
    """Return whether two frames at one position show a structure of one name differently, neither being empty."""
    names = {int(item.SegmentNumber): text(item, "SegmentLabel") for item in items(file.dataset, "SegmentSequence")}
    keys = [(names.get(frame.segment), *np.round(frame.position, 2)) for frame in file.header.frames]
    counts = Counter(keys)
    repeated = [index for index, key in enumerate(keys) if counts[key] > 1]
    if not repeated:
        return False
    file.header.pixels.check()
    first_drawing: dict[object, bytes] = {}
    for index, values in zip(repeated, file.header.pixels.frames(repeated), strict=True):
        drawing = hashlib.sha256(values.tobytes()).digest()
        if values.any() and first_drawing.setdefault(keys[index], drawing) != drawing:
            return True
    return False


def _seg(file: SegFile) -> Record:
    listed = references(file.dataset, "ReferencedSeriesSequence", "ReferencedInstanceSequence")
    return {
        "kind": "dicom-seg",
        "referenced_series": _series(items(file.dataset, "ReferencedSeriesSequence")),
        "space": _hashed(file.header.frame_of_reference),
        "sources": [_reference_keys(frame.sources) for frame in file.header.frames],
        "listed": _reference_keys(listed),
        "shape": list(file.header.pixels.shape),
        "planes": _planes(file.header),
        "changes_in_time": _changes_in_time(file),
    }


def _rtstruct(dataset: Dataset) -> Record:
    contours = items(dataset, "ROIContourSequence", "ContourSequence")
    drawn_on = {found for contour in contours for found in references(contour, "ContourImageSequence")}
    spaces = [ascii_text(item, "ReferencedFrameOfReferenceUID") for item in items(dataset, "StructureSetROISequence")]
    closed = [contour for contour in contours if is_closed(contour)]
    sample = closed[:: len(closed) // _SAMPLED_POINTS + 1]
    return {
        "kind": "rtstruct",
        "referenced_series": _series(items(dataset, *REFERENCED_SERIES)),
        "space": _hashed(min(spaces, default="")),
        "sources": [],
        "listed": _reference_keys(sorted(drawn_on) or references(dataset, *REFERENCED_SERIES, "ContourImageSequence")),
        "points": [point for contour in sample for point in contour_points(contour)[:1].tolist()],
    }


def _series(listed: Iterable[Dataset]) -> list[str]:
    return sorted({_hashed(ascii_text(item, "SeriesInstanceUID")) for item in listed} - {""})


def _planes(header: Header) -> list[list[Any]]:
    return [
        [list(frame.position), list(frame.orientation), list(frame.spacing), frame.between, frame.thickness]
        if frame.is_placed
        else []
        for frame in header.frames
    ]


def _reference_keys(found: Iterable[Reference]) -> list[str]:
    return [reference_key(_hashed(uid), frame) for uid, frame in found if uid]


def _hashed(*values: str) -> str:
    return hashlib.sha256("\0".join(values).encode()).hexdigest()[:20] if any(values) else ""
