"""A structure's name, codes, colour, tracking and algorithm, as SEG and RTSTRUCT hold them."""

import json
from collections.abc import Sequence
from dataclasses import replace
from typing import Any

import numpy as np
from pydicom import Dataset

from curate.grid import Array, Triple, triple
from curate.model import Code, Structure
from curate_adapters.colours import default_colour
from curate_adapters.dicom.encoding import MAKER, NOTE, derived_uid, one_line
from curate_adapters.dicom.identity import CONSENSUS, UNKNOWN_ALGORITHM
from curate_adapters.dicom.parsing import ascii_text, items, text

TISSUE = Code("85756007", "SCT", "Tissue")
"""Writers put this where a code is required and none is known, so it must not make two structures match."""

_ALGORITHM_TYPES = ("MANUAL", "SEMIAUTOMATIC", "AUTOMATIC")

D50 = np.array([[0.436066, 0.385151, 0.143078], [0.222493, 0.716887, 0.060620], [0.013924, 0.097081, 0.714099]])
"""Linear sRGB to XYZ, adapted by Bradford's method to the white of ICC profiles, which PS3.3 C.10.7.1.1 asks for."""
D65 = np.array([[0.4124, 0.3576, 0.1805], [0.2126, 0.7152, 0.0722], [0.0193, 0.1192, 0.9505]])
"""Linear sRGB to XYZ under its own white, in which curate 0.1.0 wrote its colours."""
_TO_LAB = np.array([[0, 116, 0], [500, -500, 0], [0, 200, -200]])
_LAB_SHIFT, _LAB_SCALE = np.array([-16, 128, 128]), 65535 / np.array([100, 255, 255])
_KNEE = 6 / 29


def read_structure(item: Dataset, named: Structure, coded: Dataset, keyword: str) -> Structure:
    """Return `named` with its codes and with what curate noted in `item`.

    The codes are in `coded`, where `keyword` holds the type.
    """
    code, category = _code(coded, keyword), _code(coded, "SegmentedPropertyCategoryCodeSequence")
    modifier = _code(coded, keyword, "SegmentedPropertyTypeModifierCodeSequence")
    structure = replace(
        named,
        code=code,
        category=category,
        modifier=modifier,
        region=_code(coded, "AnatomicRegionSequence"),
        region_modifier=_code(coded, "AnatomicRegionSequence", "AnatomicRegionModifierSequence"),
        tracking_id=text(item, "TrackingID"),
        tracking_uid=ascii_text(item, "TrackingUID"),
        **_algorithm(item),
    )
    try:
        note = item.private_block(0x0099, MAKER)[0x01].value
    except KeyError:
        return structure
    shown, name, label, *filled_in = json.loads(note)
    # Another program may have changed any of these since.
    if "colour" in filled_in and structure.colour == default_colour(named.label or 0):
        structure = replace(structure, colour=None)
    if "algorithm_type" in filled_in and structure.algorithm_type == "MANUAL":
        structure = replace(structure, algorithm_type="")
    return replace(structure, name=name, label=label) if shown == named.name else structure


def _algorithm(item: Dataset) -> dict[str, Any]:
    """Return the fields that say how a segment or an ROI was made."""
    kind = (ascii_text(item, "SegmentAlgorithmType") or ascii_text(item, "ROIGenerationAlgorithm")).upper()
    if kind not in _ALGORITHM_TYPES:
        return {}
    name = text(item, "SegmentAlgorithmName") or text(item, "ROIGenerationDescription")
    return {"algorithm_type": kind, "algorithm_name": "" if kind == "MANUAL" or name == UNKNOWN_ALGORITHM else name}


def algorithm_of(structure: Structure, creator: str) -> tuple[str, str]:
    """Return the type and the name of the algorithm to write, each of which may be empty."""
    if creator == CONSENSUS:
        return "SEMIAUTOMATIC", MAKER
    if structure.algorithm_type not in _ALGORITHM_TYPES:
        return "", ""
    return structure.algorithm_type, one_line(structure.algorithm_name)


def tracking_elements(structure: Structure, patient: str) -> dict[str, Any]:
    """Return the tracking identifiers. The standard asks for both or neither, so a missing one is derived."""
    if not (structure.tracking_id or structure.tracking_uid):
        return {}
    return {
        "TrackingID": structure.tracking_id or structure.name or structure.tracking_uid,
        "TrackingUID": structure.tracking_uid or derived_uid("tracking", patient, structure.tracking_id),
    }


def region_items(structure: Structure) -> list[dict[str, Any]] | None:
    """Return the items of a structure's Anatomic Region Sequence, or None if it has no region."""
    if structure.region is None:
        return None
    modifier = structure.region_modifier and code_items(structure.region_modifier)
    return [code_items(structure.region)[0] | {"AnatomicRegionModifierSequence": modifier}]


def name_elements(structure: Structure, number: int, keyword: str) -> dict[str, Any]:
    """Return the name under `keyword`, and a private note if the structure would not read back as it is.

    The note holds a name or a label value that does not fit, and lists the fields that the structure lacks, which
    are filled in because viewers or the standard need a value.
    """
    shown = one_line(structure.name) or f"Segment {structure.label or number}"
    label = number if structure.label is None else int(structure.label)
    filled_in = [name for name in ("colour", "algorithm_type") if not getattr(structure, name)]
    if (shown, number) == (structure.name, label) and not filled_in:
        return {keyword: shown}
    return {keyword: shown, NOTE[0]: MAKER, NOTE[1]: json.dumps([shown, structure.name, label, *filled_in])}


def code_items(code: Code | None, modifier: Code | None = None) -> list[dict[str, Any]]:
    """Return a code as the items of a code sequence, with the filler code in place of none."""
    value, scheme, meaning = code or TISSUE
    keyword = "CodeValue" if len(value) <= 16 else "LongCodeValue"
    if value.startswith(("urn:", "http:", "https:")):
        keyword = "URNCodeValue"
    return [
        {
            keyword: value,
            "CodingSchemeDesignator": one_line(scheme, 16) or None,
            "CodeMeaning": one_line(meaning or value),
            "SegmentedPropertyTypeModifierCodeSequence": modifier and code_items(modifier),
        }
    ]


def to_cielab(colour: Sequence[int]) -> Triple:
    """Return an sRGB colour as DICOM's scaled CIELab."""
    rgb = np.divide(colour, 255)
    xyz = D50 @ np.where(rgb > 0.04045, ((rgb + 0.055) / 1.055) ** 2.4, rgb / 12.92) / D50.sum(axis=1)
    bent = np.where(xyz > _KNEE**3, np.cbrt(xyz), xyz / (3 * _KNEE**2) + 4 / 29)
    return triple(np.rint((_TO_LAB @ bent + _LAB_SHIFT) * _LAB_SCALE).clip(0, 65535))


def from_cielab(lab: Sequence[int], to_xyz: Array = D50) -> Triple:
    """Return the sRGB colour of DICOM's scaled CIELab. This is the inverse of `to_cielab`."""
    bent = np.linalg.solve(_TO_LAB, np.divide(lab, _LAB_SCALE) - _LAB_SHIFT)
    xyz = np.where(bent > _KNEE, bent**3, 3 * _KNEE**2 * (bent - 4 / 29)) * to_xyz.sum(axis=1)
    linear = np.linalg.solve(to_xyz, xyz).clip(0, 1)
    return triple(np.rint(255 * np.where(linear > 0.0031308, 1.055 * linear ** (1 / 2.4) - 0.055, 12.92 * linear)))


def _code(dataset: Dataset, *keywords: str) -> Code | None:
    """Return the first code in a sequence that is not the filler."""
    for item in items(dataset, *keywords):
        value = text(item, "CodeValue") or text(item, "LongCodeValue") or text(item, "URNCodeValue")
        if value not in ("", TISSUE.value, "T-D0050"):
            return Code(value, text(item, "CodingSchemeDesignator"), text(item, "CodeMeaning"))
    return None
