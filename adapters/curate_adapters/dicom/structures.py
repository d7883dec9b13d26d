"""Names, codes and colours, as SEG and RTSTRUCT hold them."""

import json
from collections.abc import Sequence
from dataclasses import replace
from typing import Any

import numpy as np
from pydicom import Dataset

from curate.grid import Triple, triple
from curate.model import Code, Structure
from curate_adapters.dicom.encoding import MAKER, NOTE, one_line
from curate_adapters.dicom.parsing import items, text

TISSUE = Code("85756007", "SCT", "Tissue")
"""Writers put this where a code is required and none is known, so it must not make two structures match."""

_TO_XYZ = np.array([[0.4124, 0.3576, 0.1805], [0.2126, 0.7152, 0.0722], [0.0193, 0.1192, 0.9505]])
_TO_XYZ /= _TO_XYZ.sum(axis=1, keepdims=True)
_TO_LAB = np.array([[0, 116, 0], [500, -500, 0], [0, 200, -200]])
_LAB_SHIFT, _LAB_SCALE = np.array([-16, 128, 128]), 65535 / np.array([100, 255, 255])
_KNEE = 6 / 29


def read_structure(item: Dataset, named: Structure, coded: Dataset, keyword: str) -> Structure:
    """Return `named` with its codes and with what curate noted in `item`.

    The codes are in `coded`, where `keyword` holds the type.
    """
    code, category = _code(coded, keyword), _code(coded, "SegmentedPropertyCategoryCodeSequence")
    modifier = _code(coded, keyword, "SegmentedPropertyTypeModifierCodeSequence")
    structure = replace(named, code=code, category=category, modifier=modifier)
    try:
        note = item.private_block(0x0099, MAKER)[0x01].value
    except KeyError:
        return structure
    shown, name, label = json.loads(note)
    # Another program may have renamed the structure since.
    return replace(structure, name=name, label=label) if shown == named.name else structure


def name_elements(structure: Structure, number: int, keyword: str) -> dict[str, Any]:
    """Return the name under `keyword`, and a private note if the name or the label value does not fit."""
    shown = one_line(structure.name) or f"Segment {structure.label or number}"
    label = number if structure.label is None else int(structure.label)
    if (shown, number) == (structure.name, label):
        return {keyword: shown}
    return {keyword: shown, NOTE[0]: MAKER, NOTE[1]: json.dumps([shown, structure.name, label])}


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
    """Return an sRGB colour as DICOM's scaled CIELab, under D65 as dcmqi, highdicom and their viewers take it."""
    rgb = np.divide(colour, 255)
    xyz = _TO_XYZ @ np.where(rgb > 0.04045, ((rgb + 0.055) / 1.055) ** 2.4, rgb / 12.92)
    bent = np.where(xyz > _KNEE**3, np.cbrt(xyz), xyz / (3 * _KNEE**2) + 4 / 29)
    return triple(np.rint((_TO_LAB @ bent + _LAB_SHIFT) * _LAB_SCALE).clip(0, 65535))


def from_cielab(lab: Sequence[int]) -> Triple:
    """Return the sRGB colour of DICOM's scaled CIELab. This is the inverse of `to_cielab`."""
    bent = np.linalg.solve(_TO_LAB, np.divide(lab, _LAB_SCALE) - _LAB_SHIFT)
    linear = np.linalg.solve(_TO_XYZ, np.where(bent > _KNEE, bent**3, 3 * _KNEE**2 * (bent - 4 / 29))).clip(0, 1)
    return triple(np.rint(255 * np.where(linear > 0.0031308, 1.055 * linear ** (1 / 2.4) - 0.055, 12.92 * linear)))


def _code(dataset: Dataset, *keywords: str) -> Code | None:
    """Return the first code in a sequence that is not the filler."""
    for item in items(dataset, *keywords):
        value = text(item, "CodeValue") or text(item, "LongCodeValue") or text(item, "URNCodeValue")
        if value not in ("", TISSUE.value, "T-D0050"):
            return Code(value, text(item, "CodingSchemeDesignator"), text(item, "CodeMeaning"))
    return None
