"""What each file says of itself, as plain values that hold no UID and no patient details."""

import hashlib
from collections.abc import Iterable
from pathlib import Path
from typing import Any

from pydicom import Dataset

from curate.errors import CurateError
from curate.formats import Source, blaming
from curate.tasks import is_transient
from curate_adapters.dicom.header import Header, Reference, glance, references
from curate_adapters.dicom.identity import CONSENSUS, creator, is_ours
from curate_adapters.dicom.parsing import items, plain, quietly
from curate_adapters.dicom.rtstruct_reading import (
    REFERENCED_SERIES,
    contour_points,
    is_closed,
    structure_set,
)
from curate_adapters.dicom.seg_reading import SegFile
from curate_adapters.dicom.signature import may_be_dicom

type Record = dict[str, Any]


@quietly()
def survey(files: tuple[Path, ...]) -> list[Record | None]:
    """A record for each DICOM file, or for each that should be one."""
    records: list[Record | None] = []
    for path in files:
        try:
            with blaming(Source("dicom", (path,))):
                records.append(_record(path) if may_be_dicom(path) else None)
        except CurateError as error:
            if is_transient(error):
                raise
            records.append({"kind": "problem", "message": str(error).removeprefix(f"{path}: ")})
    return records


def _record(path: Path) -> Record:
    kind, header = glance(path)
    if header or not kind:
        return _image(header) if header else {"kind": "other"}
    if kind == "dicom-seg":
        file = SegFile.of(path)
        dataset, record = file.dataset, _seg(file)
    else:
        record = _rtstruct(dataset := structure_set(Source(kind, (path,))))
    rater = creator(dataset)
    return record | {
        "kind": kind,
        "uid": _hidden(plain(dataset, "SOPInstanceUID")),
        "rater": rater,
        "role": "consensus" if rater == CONSENSUS and is_ours(dataset) else "rater",
    }


def _image(header: Header) -> Record:
    return {
        "kind": "dicom",
        "uid": _hidden(header.uid),
        "series": _hidden(header.series),
        # Careless de-identifiers give many patients the same UIDs.
        "scan": _hidden(header.series, header.patient) if header.series else "",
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
    spaces = [plain(item, "ReferencedFrameOfReferenceUID") for item in items(dataset, "StructureSetROISequence")]
    closed = [contour for contour in contours if is_closed(contour)]
    return {
        "series": sorted(
            {_hidden(plain(item, "SeriesInstanceUID")) for item in items(dataset, *REFERENCED_SERIES)} - {""}
        ),
        "space": _hidden(min(spaces, default="")),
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
