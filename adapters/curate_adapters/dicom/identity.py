"""Whose file it is: the patient and study that a written file inherits, and the rater that a file names."""

import re
from typing import Any

from pydicom import Dataset, config
from pydicom.datadict import dictionary_VR
from pydicom.valuerep import validate_value

from curate import __version__
from curate_adapters.dicom.encoding import MAKER, derived_uid, one_line
from curate_adapters.dicom.parsing import ascii_text, exact_text, items, text

CONSENSUS = "consensus"
UNKNOWN_ALGORITHM = "unknown algorithm"
"""A SEG must name the algorithm of a segment that is not manual, even if its source did not."""

_REQUIRED = (
    *("PatientName", "PatientID", "PatientBirthDate", "PatientSex"),
    *("StudyDate", "StudyTime", "StudyID", "AccessionNumber", "ReferringPhysicianName"),
)
"""These elements must be present, if only empty."""
_OPTIONAL = (
    *("IssuerOfPatientID", "TypeOfPatientID", "OtherPatientNames", "StudyDescription"),
    *("PatientIdentityRemoved", "DeidentificationMethod"),
)
_IDENTIFIERS = ("PatientName", "PatientID", "IssuerOfPatientID", "OtherPatientNames", "AccessionNumber")
"""Archives match these letter for letter, so they are copied even if they break the standard."""
_NOBODY = {
    *("anon", "anonymous", "anonymized", "anonymised", "unknown", "none", "removed"),
    *("slicer", "3d slicer", "dcmqi", "mitk", "ohif", "pixelmed", "highdicom"),
}
"""Programs and de-identifiers write these in place of a person."""


def inherited_elements(parent: Dataset, content: str) -> dict[str, Any]:
    """Return the patient, study and equipment of a new file.

    The patient's identifiers are copied exactly. Whatever else `parent` lacks or holds malformed is left empty. If it
    names no study, one is derived from `content`.
    """
    elements = {keyword: _cleaned(parent, keyword) for keyword in _REQUIRED}
    optional = {keyword: _cleaned(parent, keyword) or None for keyword in _OPTIONAL}
    if optional["PatientIdentityRemoved"] == "YES":
        # The standard then asks how, which the parent may say in codes or not at all.
        optional["DeidentificationMethod"] = optional["DeidentificationMethod"] or "As in the source image"
    return {
        **elements,
        **optional,
        "PatientSex": elements["PatientSex"] if elements["PatientSex"] in ("M", "F", "O") else "",
        "StudyInstanceUID": ascii_text(parent, "StudyInstanceUID") or derived_uid("study", content),
        "Manufacturer": MAKER,
        "ManufacturerModelName": MAKER,
        "DeviceSerialNumber": "1",
        "SoftwareVersions": __version__,
    }


def invented_frame(unit: str, study: str) -> str:
    """Return a frame of reference for a mask that names none.

    Reading recognises it, so that it conflicts with no image.
    """
    return derived_uid(unit, study)


def person_name(name: str) -> str:
    """Return a rater's name as the family name of a DICOM person name."""
    name = one_line(name.replace("=", " ").replace("^", " "), 63)
    return name and f"{name}^"


def is_ours(dataset: Dataset) -> bool:
    """Return whether curate wrote the file."""
    return ascii_text(dataset, "Manufacturer") == MAKER


def creator(dataset: Dataset) -> str:
    """Return who drew a SEG or an RTSTRUCT, or "" unless the file names one person or one automatic algorithm."""
    candidates = [{text(dataset, "ContentCreatorName")}]
    segments = items(dataset, "SegmentSequence")
    if not segments:
        # The operator and the reviewer do not count: one technician or senior often stands in every rater's files.
        candidates.append({text(item, "ROIInterpreter") for item in items(dataset, "RTROIObservationsSequence")} - {""})
    elif all(ascii_text(segment, "SegmentAlgorithmType") == "AUTOMATIC" for segment in segments):
        candidates.append({text(segment, "SegmentAlgorithmName") for segment in segments})

    not_raters = ["", UNKNOWN_ALGORITHM, _readable(text(dataset, "PatientName")), _readable(text(dataset, "PatientID"))]
    if not is_ours(dataset):
        not_raters += _NOBODY
    for names in candidates:
        if len(names) == 1:
            name = _readable(names.pop())
            if _words(name) not in map(_words, not_raters):
                return name
    return ""


def _words(name: str) -> frozenset[str]:
    """Return the words of a name, which stay the same however it is ordered or punctuated."""
    return frozenset(re.findall(r"[^\W_]+", name.casefold()))


def _readable(name: str) -> str:
    """Return the first spelling of a DICOM person name, with spaces between its parts."""
    return " ".join(name.strip("=").split("=")[0].replace("^", " ").split())


def _cleaned(parent: Dataset, keyword: str) -> str:
    """Return a value to inherit. One that is too long is cut, and one that is malformed is left empty."""
    vr = dictionary_VR(keyword)
    try:
        value = exact_text(parent, keyword)
        if keyword in _IDENTIFIERS:
            return value
        if vr in ("DA", "TM"):
            value = value.strip().replace(":", "").replace("-", "").replace(".", "" if vr == "DA" else ".")
        elif vr != "PN":
            value = "\\".join(part[: 16 if vr == "SH" else 64] for part in value.split("\\"))
        for part in value.split("\\"):
            validate_value(vr, part, config.RAISE)
    except ValueError:
        return ""
    return "" if vr == "DA" and value[:1] not in "12" else value
