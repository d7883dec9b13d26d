"""How 3D Slicer and MITK describe segments in an NRRD header, where each is a value on a layer."""

import json
import re
from collections.abc import Mapping

from curate.errors import InputError
from curate.formats import Segment, Segmentation
from curate.grid import triple
from curate.mask import Mask
from curate.model import Code, Structure
from curate_adapters.itk.volumes import ItkFile
from curate_adapters.labelmaps import splitting

CREATOR = "curate_creator"
_OUR_TERMS = "Segmentation category and type - DICOM master list"
_OUR_REGIONS = "Anatomic codes - DICOM master list"
_MITK_GROUPS = "org.mitk.multilabel.segmentation.labelgroups"
_TISSUE = ("85756007", "T-D0050")


def read(file: ItkFile) -> Segmentation | None:
    """Return the segments that a file's header describes, or None if it describes none."""
    described = _descriptions(file.fields) or _from_mitk(file.fields)
    if not described:
        return None
    layers = [splitting.volume_masks(file.patches(n), file.grid.box, {}, range(2**31)) for n in range(file.channels)]
    segments, claimed = [], set()
    for number, fields in enumerate(described):
        # Before Slicer 4.11 each segment had a layer to itself.
        layer = int(fields.get("Layer", number if file.channels > 1 else 0))
        if not 0 <= layer < file.channels:
            raise InputError(f"segment {number + 1} is on layer {layer}, which it does not have. Save it again.")
        label = int(fields["LabelValue"]) if "LabelValue" in fields else None
        if label is not None:
            values = [label]
        elif len(described) == file.channels:
            values = list(layers[layer])
        else:
            values = [number + 1]
        claimed |= {(layer, value) for value in values}
        mask = Mask.union(layers[layer].get(value, Mask()) for value in values)
        segments.append((_structure(fields, label or number + 1), mask))
    for layer, masks in enumerate(layers):
        segments += [(Structure("", value), mask) for value, mask in masks.items() if (layer, value) not in claimed]
    numbered = tuple(Segment(structure, mask, str(key)) for key, (structure, mask) in enumerate(segments, 1))
    return Segmentation(file.grid, numbered, file.fields.get(CREATOR, ""))


def _descriptions(fields: Mapping[str, str]) -> list[dict[str, str]]:
    """Return the fields of each of Slicer's segments, without their prefix."""
    found: dict[int, dict[str, str]] = {}
    for name, text in fields.items():
        if match := re.fullmatch(r"Segment(\d+)_(\w+)", name):
            found.setdefault(int(match[1]), {})[match[2]] = text
    return [found[number] for number in sorted(found)]


def _from_mitk(fields: Mapping[str, str]) -> list[dict[str, str]]:
    """Return MITK's labels as Slicer's fields. Each of its groups is a layer."""
    found = []
    for layer, group in enumerate(json.loads(fields.get(_MITK_GROUPS, "[]")) or ()):
        for label in group.get("labels") or ():
            own = {"Layer": str(layer), "LabelValue": str(label["value"]), "Name": label.get("name", "")}
            if isinstance(colour := label.get("color"), dict):
                own["Color"] = " ".join(map(str, colour["value"]))
            if label["value"]:
                found.append(own)
    return found


def _structure(fields: Mapping[str, str], label: int) -> Structure:
    colour = triple(round(255 * float(part)) for part in fields["Color"].split()) if "Color" in fields else None
    entry = re.search(r"TerminologyEntry:([^|]*)", fields.get("Tags", ""))
    context, *terms = (entry[1] if entry else "").split("~")
    category, code, modifier = map(_code, [*terms, "", "", ""][:3])
    # Slicer calls every new segment "Tissue", which would match any structure to any other.
    if code and code.value in _TISSUE and context != _OUR_TERMS:
        category = code = None
    return Structure(fields.get("Name", ""), label, colour, code, category, modifier)


def _code(term: str) -> Code | None:
    """Return the code that Slicer spells `scheme^value^meaning`, if it has a value."""
    scheme, value, meaning = [*term.split("^"), "", ""][:3]
    return Code(value, scheme, meaning) if value else None


def description(segment: Segment) -> dict[str, str]:
    structure, box = segment.structure, segment.mask.box
    codes = (structure.category, structure.code, structure.modifier)
    terms = (
        "^".join(re.sub(r"[|~^]", " ", part) for part in (code.scheme, code.value, code.meaning)) if code else "^^"
        for code in codes
    )
    return {
        "Name": structure.name,
        "Color": " ".join(f"{part / 255:.6g}" for part in structure.colour or ()),
        "Extent": " ".join(f"{start} {stop - 1}" for start, stop in zip(box.start[::-1], box.stop[::-1])),
        "Tags": f"TerminologyEntry:{_OUR_TERMS}~{'~'.join(terms)}~{_OUR_REGIONS}~^^~^^|" if any(codes) else "",
    }
