"""How 3D Slicer and MITK describe segments in an NRRD header, where each is a value on a layer."""

import json
import re
from collections.abc import Mapping

from curate.errors import InputError
from curate.formats import Segment, Segmentation
from curate.grid import Box, triple
from curate.mask import Mask
from curate.model import Code, Structure
from curate_adapters.colours import default_colour
from curate_adapters.itk.volumes import ItkFile

CREATOR = "curate_creator"
_OUR_TERMS = "Segmentation category and type - DICOM master list"
_OUR_REGIONS = "Anatomic codes - DICOM master list"
_MITK_GROUPS = "org.mitk.multilabel.segmentation.labelgroups"
_TISSUE = ("85756007", "T-D0050")
_DEFAULT_COLOUR = "curate.DefaultColour"
_TAGS = {
    "algorithm_type": "DICOM.SegmentAlgorithmType",
    "algorithm_name": "DICOM.SegmentAlgorithmName",
    "tracking_id": "DICOM.TrackingID",
    "tracking_uid": "DICOM.TrackingUID",
}
"""These tags hold a structure's fields. The first two are those of Slicer's own DICOM import."""


def read(file: ItkFile) -> Segmentation | None:
    """Return the segments that a file's header describes, or None if it describes none."""
    described = _descriptions(file.fields) or _from_mitk(file.fields)
    if not described:
        return None
    layers = file.masks({}, known=range(2**31))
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
    tags = dict(tag.partition(":")[::2] for tag in fields.get("Tags", "").split("|"))
    # An entry is a context and three codes, for what the segment is, and a context and two, for where it lies.
    context, *terms = [*tags.get("TerminologyEntry", "").split("~"), *[""] * 6][:7]
    category, code, modifier, _, region, region_modifier = map(_code, terms)
    # Slicer calls every new segment "Tissue", which would match any structure to any other.
    if code and code.value in _TISSUE and context != _OUR_TERMS:
        category = code = None
    if _DEFAULT_COLOUR in tags and colour == default_colour(label):
        colour = None
    texts = {name: tags.get(tag, "") for name, tag in _TAGS.items()}
    return Structure(fields.get("Name", ""), label, colour, code, category, modifier, region, region_modifier, **texts)


def _code(term: str) -> Code | None:
    """Return the code that Slicer spells `scheme^value^meaning`, if it has a value."""
    scheme, value, meaning = [*term.split("^"), "", ""][:3]
    return Code(value, scheme, meaning) if value else None


def description(structure: Structure, value: int, extent: Box) -> dict[str, str]:
    """Return the header fields of a segment that is stored as `value`, on a layer that is drawn within `extent`."""
    tags = {tag: _without_separators(getattr(structure, name)) for name, tag in _TAGS.items()}
    what, where = (
        (structure.category, structure.code, structure.modifier),
        (structure.region, structure.region_modifier),
    )
    if any(what + where):
        tags["TerminologyEntry"] = "~".join([_OUR_TERMS, *map(_term, what), _OUR_REGIONS, *map(_term, where)])
    if structure.colour is None:
        tags[_DEFAULT_COLOUR] = "1"
    return {
        "Name": structure.name,
        "Color": " ".join(f"{part / 255:.6g}" for part in structure.colour or default_colour(value)),
        "Extent": " ".join(f"{start} {stop - 1}" for start, stop in zip(extent.start[::-1], extent.stop[::-1])),
        "Tags": "".join(f"{tag}:{text}|" for tag, text in tags.items() if text),
    }


def _term(code: Code | None) -> str:
    return "^".join(map(_without_separators, (code.scheme, code.value, code.meaning))) if code else "^^"


def _without_separators(text: str) -> str:
    return re.sub(r"[|~^]", " ", text)
