"""Who the raters are: their names where no {rater} gives one, and which of them are people.

The config decides, or else the name. Only a name can tell of a gold mask, a prediction, or a consensus that was drawn
by hand. The checks do the rest.
"""

import re
from collections import defaultdict
from collections.abc import Collection, Iterable, Mapping, Sequence
from dataclasses import dataclass, replace
from functools import cache

from curate.ingestion.config import NO_ROLE, Config
from curate.ingestion.discovery.catalogue import Catalogue, DataFile
from curate.ingestion.discovery.entry import Entry
from curate.ingestion.discovery.patterns import Fields, Pattern
from curate.ingestion.discovery.vocabulary import ANATOMY, FILLER, MODALITY, SIDE, Origin, origin_by_name, words_in
from curate.model import Role
from curate.text import listed, natural, plain

_LONGEST_INITIALS = 3

NAMED_AS_MADE = "they are named as fused or predicted masks"
_WHY_LEFT_OUT = {
    Origin.MADE: NAMED_AS_MADE,
    Origin.GOLD: "they are named as gold masks, and a case has only one reference",
    None: f'their role is "{NO_ROLE}"',
}

ANONYMOUS = "anonymous"
"""What the name of an anonymous reader starts with."""

_DICOM_WORDS = frozenset({"rs", "rt", "rtstruct", "rtss", "struct", "structure", "set", "dicom", "dcm"})
_NOT_A_NAME = FILLER | MODALITY | ANATOMY | _DICOM_WORDS | {side for side in SIDE if len(side) > 1}
_UID = re.compile(r"\d+(\.\d+){3,}")


@dataclass(frozen=True)
class Cast:
    """The entries that are used, and the role that each rater was given."""

    entries: list[Entry]
    roles: dict[str, str]
    """Each rater's role as a config file spells it."""
    left_out: list[tuple[list[Entry], str]]
    """The other entries, with the reason."""


def with_roles(entries: Sequence[Entry], config: Config, named: Collection[str], notes: list[str]) -> Cast:
    """Leave out the fused masks that a pattern caught, and make references of gold masks. `named` raters stay."""
    raters = {entry.rater for entry in entries if entry.role.is_rater}
    roles = {rater: config.of(rater).role or Role.RATER.value for rater in raters}
    origins = _origins(raters, {one for one in raters if not config.of(one).role and one not in named}, notes)
    roles |= dict.fromkeys(origins, NO_ROLE)
    gold = [rater for rater, origin in origins.items() if origin == Origin.GOLD]
    if len(gold) == 1 and not any(entry.role.is_gold for entry in entries):
        roles[gold[0]] = Role.REFERENCE.value
        notes.append(f"The masks of '{gold[0]}' are named as gold masks, so they are references, which never vote.")
    if origins:
        notes.append(
            f"By their names, these are no raters: {listed(origins)}. To count one, spell it out in a --masks pattern, "
            'or set role = "rater" for it in a --config.'
        )

    kept, left_out = [], defaultdict(list)
    for entry in entries:
        if entry.role.is_fused:
            left_out["curate fused them"].append(entry)
        elif not entry.role.is_rater:
            kept.append(entry)
        elif roles[entry.rater] == NO_ROLE:
            left_out[_WHY_LEFT_OUT[origins.get(entry.rater)]].append(entry)
        else:
            kept.append(replace(entry, role=Role(roles[entry.rater])))
    return Cast(kept, roles, [(some, why) for why, some in left_out.items()])


def _origins(raters: Collection[str], undeclared: Collection[str], notes: list[str]) -> dict[str, Origin]:
    """Return what the names of the undeclared raters say, unless `GT` may be initials or nobody else would be left."""
    origins = {rater: origin for rater in undeclared if (origin := origin_by_name(rater))}
    people = [rater for rater in raters if rater not in origins]
    among_initials = all(rater.isupper() and len(rater) <= _LONGEST_INITIALS for rater in people)
    doubtful = [rater for rater in origins if not people or (among_initials and len(rater) <= _LONGEST_INITIALS)]
    if doubtful:
        notes.append(f"Counted as raters, despite their names: {listed(doubtful)}. If that is wrong, use --ignore.")
    return {rater: origin for rater, origin in origins.items() if rater not in doubtful}


def by_segments(entry: Entry, names: Iterable[str], config: Config) -> list[Entry]:
    """Return an entry for each segment whose name fits the config's `segments`, or the entry itself if none does."""
    if entry.segments or not entry.role.is_rater:
        return [entry]
    fitting = {name: fields for name in names if (fields := _fields(name, config.segments)) is not None}
    entries = [
        replace(
            entry,
            rater=fields.get("rater", entry.rater),
            structure=fields.get("structure") or entry.structure or "mask",
            part=fields.get("part", entry.part),
            read=fields.get("read", "1" if "rater" in fields else entry.read),
            segments=(name,),
        )
        for name, fields in fitting.items()
        if not any(selector.picks({plain(name)}) for selector in config.everyone.drop)
    ]
    return entries if fitting else [entry]


@cache
def _fields(name: str, patterns: tuple[str, ...]) -> Fields | None:
    """Return the fields of a segment's name, by the pattern with most fixed text among those that fit."""
    # In a segment's name, a slash is a character like any other.
    text = name.replace("/", "\0")
    for pattern in sorted((Pattern(one.replace("/", "\0")) for one in patterns), key=lambda one: -one.weight):
        if name and (parses := pattern.parses(text)):
            return {field: value.replace("\0", "/").strip() for field, value in parses[0].items()}
    return None


def numbered(entries: Sequence[Entry]) -> list[Entry]:
    """Return the entries with the readers of each object numbered from 1, in place of names that mean nothing."""
    objects: defaultdict[tuple[str, ...], list[int]] = defaultdict(list)
    for index, entry in enumerate(entries):
        if entry.role.is_rater:
            objects[entry.case, plain(entry.structure), entry.part].append(index)
    names: dict[int, str] = {}
    for indices in objects.values():
        indices.sort(key=lambda index: (natural(entries[index].rater), natural(str(entries[index].mask.path))))
        names |= {index: f"{ANONYMOUS}-{number}" for number, index in enumerate(indices, 1)}
    return [
        replace(entry, rater=names[index], read="1") if index in names else entry for index, entry in enumerate(entries)
    ]


def names_from_paths(catalogue: Catalogue, cases: Mapping[DataFile, str], notes: list[str]) -> dict[DataFile, str]:
    """Return a rater's name, taken from its path, for each self-describing segmentation that needs one.

    A file needs one if it names no creator, if it is filed as gold or as a consensus, or if all files name the same
    creator, who is then the program or the person that exported them.
    """
    files = [file for file in catalogue.files if file.found and file.found[0].role.is_rater]
    names = {file: _name_from_path(file, catalogue, cases.get(file, "")) for file in files}
    names_vary = len(set(names.values())) > 1
    creators = {file.found[0].rater for file in files}
    some_case_has_several = len({file.found[0].case for file in files}) < len(files)
    if len(creators) == 1 and any(creators) and names_vary and some_case_has_several:
        notes.append("All segmentations name one creator, so their raters were named after their paths.")
        return names
    return {
        file: name for file, name in names.items() if not file.found[0].rater or (names_vary and origin_by_name(name))
    }


def _name_from_path(file: DataFile, catalogue: Catalogue, case: str) -> str:
    """Return what is left of the path without its image's or its case, UIDs, and the words that any mask has."""
    image = file.found[0].image
    shared = (catalogue.name(image.path).removesuffix(file.suffix) if image else case).split("/")
    text = "/".join(part for part in file.stem.split("/") if part not in shared)
    numbered_parts = [part for part in shared if re.search(r"\d", part)]
    for part in sorted(numbered_parts, key=len, reverse=True):
        text = re.sub(rf"(?<![^\W_]){re.escape(part)}(?![^\W_])", "", text, count=1)
    tokens = re.findall(r"[^\W_]+", _UID.sub("", text))
    telling = [token for token in tokens if words_in(token) - _NOT_A_NAME or token.isdecimal()]
    numbered = [token for token in tokens if not token.isalpha() and not words_in(token) & ANATOMY]
    return "-".join(telling or numbered) or "unnamed"
