"""Who made a mask where no field says so, and which "raters" are not people at all."""

import re
from collections import defaultdict
from collections.abc import Collection, Mapping, Sequence
from dataclasses import replace

from curate.ingestion.discovery.catalogue import Catalogue, Item
from curate.ingestion.discovery.entry import Entry
from curate.ingestion.discovery.patterns import Pattern
from curate.ingestion.discovery.words import ANATOMY, FILLER, MODALITY, SIDE, kind_of, words
from curate.model import Role
from curate.text import counted, listed

_NOT_A_NAME = FILLER | MODALITY | {"rs", "rt", "rtstruct", "rtss", "struct", "structure", "set", "dicom", "dcm"}


def names_from_paths(catalogue: Catalogue, homes: Mapping[Item, str], notes: list[str]) -> dict[Item, str]:
    """For segmentations that name nobody, or all the same person, or that are filed as gold or as a consensus."""
    items = [item for item in catalogue.items if item.found and item.found[0].role == Role.RATER]
    names = {item: _path_name(item, catalogue, homes.get(item, "")) for item in items}
    creators, varied = {item.found[0].rater for item in items}, len(set(names.values())) > 1
    cases = [item.found[0].case for item in items]
    if len(creators) == 1 and varied and len(set(cases)) < len(cases) and any(creators):
        notes.append("All segmentations name one creator, so their raters were named after their paths.")
        return names
    return {item: name for item, name in names.items() if not item.found[0].rater or (varied and kind_of(name))}


def _path_name(item: Item, catalogue: Catalogue, case: str) -> str:
    """What is left of its path without its image's or its case, without UIDs, and without words that any mask has."""
    image = item.found[0].image
    shared = catalogue.name(image.path).removesuffix(item.suffix).split("/") if image else case.split("/")
    text = "/".join(part for part in item.stem.split("/") if part not in shared)
    for part in sorted(filter(re.compile(r"\d").search, shared), key=len, reverse=True):
        text = re.sub(rf"(?<![^\W_]){re.escape(part)}(?![^\W_])", "", text, count=1)
    tokens = re.findall(r"[^\W_]+", re.sub(r"\d+(\.\d+){3,}", "", text))
    vague = _NOT_A_NAME | ANATOMY | {side for side in SIDE if len(side) > 1}
    named = [token for token in tokens if words(token) - vague or token.isdecimal()]
    return (
        "-".join(named or [token for token in tokens if not token.isalpha() and not words(token) & ANATOMY])
        or "unnamed"
    )


def rater_of(pattern: Pattern) -> str:
    """`{case}/first.png` is by the rater "first"."""
    parts = (re.sub(r"^[\W_]+|[\W_]+$", "", part) for part in reversed(pattern.literal.split("/")))
    return next(filter(None, parts), "rater")


def without_impostors(
    entries: Sequence[Entry], named: Collection[str], catalogue: Catalogue, notes: list[str]
) -> list[Entry]:
    """A wide pattern also catches gold masks, images and fused masks. Those that a pattern names are meant."""
    raters = {entry.rater for entry in entries if entry.role == Role.RATER}
    kinds = {rater: kind_of(rater) for rater in raters - set(named)}
    people = [rater for rater in raters if not kinds.get(rater)]
    among_initials = all(rater.isupper() and len(rater) <= 3 for rater in people)
    doubtful = [rater for rater, kind in kinds.items() if kind and (not people or (among_initials and len(rater) <= 3))]
    if doubtful:
        notes.append(f"Counted as raters, despite their names: {listed(doubtful)}. If that is wrong, use --ignore.")
        kinds = {rater: kind for rater, kind in kinds.items() if rater not in doubtful}
    has_references = any(entry.role == Role.REFERENCE for entry in entries)
    golds = [rater for rater, kind in kinds.items() if kind == "gold"]
    kept, others = [], defaultdict(list)
    for entry in entries:
        kind = (
            "derived" if entry.role == Role.CONSENSUS else kinds.get(entry.rater) if entry.role == Role.RATER else None
        )
        if kind is None:
            kept.append(entry)
        elif kind == "gold" and len(golds) == 1 and not has_references:
            kept.append(replace(entry, role=Role.REFERENCE))
            others["Taken as references, which never vote, since they look like gold masks"].append(entry)
        else:
            what = {"derived": "fused or predicted masks", "gold": "gold masks", "image": "images"}[kind]
            others[f"Left out, since they look like {what}"].append(entry)
    for what, some in others.items():
        notes.append(
            f"{what}: {counted(len(some), 'file')} such as {catalogue.name(some[0].mask.path)}. "
            "To count them as a rater's, list them in a --table, or give a --masks pattern that spells out their name."
        )
    return kept
