"""What each file says of itself, as plain values that hold no UID and no patient details."""

from __future__ import annotations

import hashlib
from collections.abc import Iterable
from pathlib import Path
from typing import Any, TypeAlias

from pydicom import Dataset
from pydicom.uid import UID

from curate.errors import CurateError, InputError
from curate.formats import Source, blaming
from curate_adapters.dicom.header import KEYWORDS, Header, Reference, header_of, kind_of, references
from curate_adapters.dicom.identity import CONSENSUS, creator, is_ours
from curate_adapters.dicom.parsing import CUT_OFF, items, parse, plain, quietly
from curate_adapters.dicom.rtstruct import REFERENCED_SERIES, contour_points, frames_of_reference
from curate_adapters.dicom.seg_reading import SegFile
from curate_adapters.dicom.signature import may_be_dicom

Record: TypeAlias = dict[str, Any]

_MASK_CLASSES = ("1.2.840.10008.5.1.4.1.1.66.4", "1.2.840.10008.5.1.4.1.1.66.7", "1.2.840.10008.5.1.4.1.1.481.3")


@quietly()
def survey(files: tuple[Path, ...]) -> list[Record | None]:
    """A record for each DICOM file, or for each that should be one."""
    records: list[Record | None] = []
    for path in files:
        try:
            with blaming(Source("dicom", (path,))):
                records.append(_record(path) if may_be_dicom(path) else None)
        except CurateError as error:
            records.append({"kind": "problem", "message": str(error).removeprefix(f"{path}: ")})
    return records


def _record(path: Path) -> Record:
    dataset, end = parse(path, KEYWORDS)
    kind = kind_of(dataset)
    if kind == "dicom":
        return _image(header_of(path, dataset, end), dataset)
    if not kind:
        sop_class = plain(dataset, "SOPClassUID") or plain(dataset.file_meta, "MediaStorageSOPClassUID")
        if not sop_class or sop_class in _MASK_CLASSES or "Image Storage" in UID(sop_class).name:
            raise InputError(CUT_OFF)
        return {"kind": "other"}
    if kind == "dicom-seg":
        file = SegFile.of(Source(kind, (path,)))
        dataset, record = file.dataset, _seg(file)
    else:
        record = _rtstruct(dataset := parse(path)[0])
    rater = creator(dataset)
    return record | {
        "kind": kind,
        "uid": _hidden(plain(dataset, "SOPInstanceUID")),
        "rater": rater,
        "role": "consensus" if rater == CONSENSUS and is_ours(dataset) else "rater",
    }


def _image(header: Header, dataset: Dataset) -> Record:
    return {
        "kind": "dicom",
        "uid": _hidden(header.uid),
        "series": _hidden(header.series),
        "space": _hidden(header.frame_of_reference),
        "time": list(header.time),
        **_planes(header),
    }


def _seg(file: SegFile) -> Record:
    series = items(file.dataset, "ReferencedSeriesSequence")
    return {
        "series": sorted({_hidden(plain(item, "SeriesInstanceUID")) for item in series} - {""}),
        "space": _hidden(file.header.frame_of_reference),
        "sources": [_sources(frame.sources) for frame in file.header.frames],
        "listed": _sources(references(file.dataset, "ReferencedSeriesSequence", "ReferencedInstanceSequence")),
        **_planes(file.header),
    }


def _rtstruct(dataset: Dataset) -> Record:
    contours = items(dataset, "ROIContourSequence", "ContourSequence")
    drawn_on = {found for contour in contours for found in references(contour, "ContourImageSequence")}
    closed = [contour for contour in contours if plain(contour, "ContourGeometricType").startswith("CLOSED")]
    return {
        "series": sorted(
            {_hidden(plain(item, "SeriesInstanceUID")) for item in items(dataset, *REFERENCED_SERIES)} - {""}
        ),
        "space": _hidden(min(frames_of_reference(dataset), default="")),
        "sources": [],
        "listed": _sources(sorted(drawn_on) or references(dataset, *REFERENCED_SERIES, "ContourImageSequence")),
        "points": [
            point for contour in closed[:: len(closed) // 200 + 1] for point in contour_points(contour)[:1].tolist()
        ],
    }


def _planes(header: Header) -> Record:
    planes = [[*map(list, frame[:3]), *frame[3:5]] if frame.is_placed else [] for frame in header.frames]
    return {"shape": list(header.pixels.shape), "planes": planes}


def _sources(found: Iterable[Reference]) -> list[str]:
    return [f"{_hidden(uid)}:{frame}" for uid, frame in found if uid]


def _hidden(*values: str) -> str:
    return hashlib.sha256("\0".join(values).encode()).hexdigest()[:20] if any(values) else ""
