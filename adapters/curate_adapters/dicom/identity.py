"""Whose file it is: the patient and study that a written file inherits, and the rater that a file names."""

import re
from typing import Any

from pydicom import Dataset, config
from pydicom.datadict import dictionary_VR
from pydicom.valuerep import validate_value

from curate import __version__
from curate_adapters.dicom.encoding import MAKER, derived_uid, fitted
from curate_adapters.dicom.parsing import items, plain, text

CONSENSUS = "consensus"

_REQUIRED = (
    *("PatientName", "PatientID", "PatientBirthDate", "PatientSex"),
    *("StudyDate", "StudyTime", "StudyID", "AccessionNumber", "ReferringPhysicianName"),
)
_OPTIONAL = ("IssuerOfPatientID", "StudyDescription")
_NOBODY = {
    *("anon", "anonymous", "anonymized", "anonymised", "unknown", "none", "removed"),
    *("slicer", "3d slicer", "dcmqi", "mitk", "ohif", "pixelmed", "highdicom"),
}
"""What programs and de-identifiers write in place of a person."""


def inherited(parent: Dataset, content: str) -> dict[str, Any]:
    """The patient, study and equipment of a new file. What `parent` lacks or holds malformed is left empty."""
    elements = {keyword: _cleaned(parent, keyword) for keyword in _REQUIRED}
    return {
        **elements,
        **{keyword: _cleaned(parent, keyword) or None for keyword in _OPTIONAL},
        "PatientSex": elements["PatientSex"] if elements["PatientSex"] in ("M", "F", "O") else "",
        "StudyInstanceUID": plain(parent, "StudyInstanceUID") or derived_uid("study", content),
        "Manufacturer": MAKER,
        "ManufacturerModelName": MAKER,
        "DeviceSerialNumber": "1",
        "SoftwareVersions": __version__,
    }


def invented_frame(unit: str, study: str) -> str:
    """The frame of reference for a mask that names none. Reading recognises it, so that it conflicts with no image."""
    return derived_uid(unit, study)


def person(name: str) -> str:
    """A rater's name as the family name of a person name."""
    name = fitted(name.replace("=", " ").replace("^", " "), 63)
    return name and f"{name}^"


def is_ours(dataset: Dataset) -> bool:
    return plain(dataset, "Manufacturer") == MAKER


def creator(dataset: Dataset) -> str:
    """Who drew a SEG or an RTSTRUCT; empty unless the file names one person or one automatic algorithm."""
    names = [{text(dataset, "ContentCreatorName")}]
    if segments := items(dataset, "SegmentSequence"):
        if all(plain(segment, "SegmentAlgorithmType") == "AUTOMATIC" for segment in segments):
            names.append({text(segment, "SegmentAlgorithmName") for segment in segments})
    else:
        # Not the operator or the reviewer: one technician or senior often stands in the files of every rater.
        names.append({text(item, "ROIInterpreter") for item in items(dataset, "RTROIObservationsSequence")} - {""})
    patient = [text(dataset, keyword) for keyword in ("PatientName", "PatientID")]
    nobody = set(map(_words, ["", *map(_spoken, patient), *(() if is_ours(dataset) else _NOBODY)]))
    spoken = (_spoken(*found) for found in names if len(found) == 1)
    return next((name for name in spoken if _words(name) not in nobody), "")


def _words(name: str) -> frozenset[str]:
    """What stays the same however a name is ordered or punctuated."""
    return frozenset(re.findall(r"[^\W_]+", name.casefold()))


def _spoken(name: str) -> str:
    return " ".join(name.strip("=").split("=")[0].replace("^", " ").split())


def _cleaned(parent: Dataset, keyword: str) -> str:
    vr = dictionary_VR(keyword)
    try:
        value = fitted(text(parent, keyword), 16 if vr == "SH" else 64)
        if vr in ("DA", "TM"):
            value = value.replace(":", "").replace("-", "").replace(".", "" if vr == "DA" else ".")
        validate_value(vr, value, config.RAISE)
    except ValueError:
        return ""
    return "" if vr == "DA" and value[:1] not in "12" else value
