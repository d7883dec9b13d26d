"""What each file says about each structure, with unnamed values read in the light of the whole cohort."""

from collections import Counter, defaultdict
from collections.abc import Collection, Iterator, Sequence
from dataclasses import dataclass, replace
from functools import lru_cache

from curate.ingestion.survey import Record, Surveyed, structure_of
from curate.model import Structure
from curate.text import counted, listed, natural, plain

UNNAMED = "mask"
_FULL = ("1", "255", "65535")
"""The values that programs give a binary mask."""


@dataclass(frozen=True, slots=True)
class Piece:
    structure: Structure
    segments: tuple[Record, ...]
    """None if the rater's label map lacks it."""
    aliases: frozenset[str]
    """All that a config file or a table may call it."""
    origin: str
    """Pieces of one origin from two files are duplicates; those of different origins may be merged."""
    unnamed: bool = False
    doubt: str = ""
    """Why it cannot be used unless the user says what it is."""

    def named(self, name: str) -> Piece:
        return self if name == self.structure.name else replace(self, structure=replace(self.structure, name=name))


def pieces_of(files: Sequence[Surveyed], declared: Collection[str], notes: list[str]) -> dict[Surveyed, list[Piece]]:
    """`declared` are the label values that the user gave a meaning."""
    pieces = {file: list(_named(file)) for file in files}
    groups: defaultdict[str, dict[Surveyed, dict[str, Record]]] = defaultdict(dict)
    for file in files:
        unnamed = [segment for segment in file.file["segments"] if not segment["structure"][0].strip()]
        if unnamed:
            stem = "" if file.entry.segments else plain(file.entry.structure)
            groups[stem][file] = {_value(segment): segment for segment in unnamed if segment["drawn"] != "0"}
    for stem, group in groups.items():
        is_map = _is_label_map(group, bool(stem), declared)
        for file, own in (_label_maps if is_map else _binary_masks)(group, notes):
            pieces[file] += own
    return pieces


def _named(file: Surveyed) -> Iterator[Piece]:
    segments = [segment for segment in file.file["segments"] if segment["structure"][0].strip()]
    wanted = "" if file.entry.segments else file.entry.structure
    if wanted and len(file.file["segments"]) > 1:
        chosen = [segment for segment in segments if plain(segment["structure"][0]) == plain(wanted)]
        segments, wanted = chosen or segments, ""
    for segment in segments:
        structure = structure_of(segment)
        name = wanted or structure.name
        yield Piece(replace(structure, name=name), (segment,), _aliases(name, structure.name), plain(name))


def _value(segment: Record) -> str:
    _, label, colour, *_ = segment["structure"]
    return str(label) if label is not None else f"#{bytes(colour).hex()}" if colour else "1"


def _is_label_map(group: dict[Surveyed, dict[str, Record]], named: bool, declared: Collection[str]) -> bool:
    """Whether values tell structures apart, or are only the paint that each file happens to use."""
    several = sum(len(values) > 1 for values in group.values())
    if named:
        return several > 0 and 2 * several >= sum(map(bool, group.values()))
    users: defaultdict[str, set[str]] = defaultdict(set)
    for file, values in group.items():
        for value in values:
            users["1" if value in _FULL else value].add(file.entry.rater)
    shared = Counter(rater for raters in users.values() if len(raters) > 1 for rater in raters)
    selected = {plain(value) for file in group for value in file.entry.segments}
    return several > 0 or max(shared.values(), default=0) > 1 or len((set(declared) | selected) & set(users)) > 1


def _binary_masks(group: dict[Surveyed, dict[str, Record]], notes: list[str]) -> Iterator[tuple[Surveyed, list[Piece]]]:
    seen = {value for values in group.values() for value in values}
    if len({"1" if value in _FULL else value for value in seen}) > 1:
        odd = [file for file, values in group.items() if len(values) > 1]
        odd = odd or [file for file, values in group.items() if set(values) - set(_FULL)]
        notes.append(
            f"The values {listed(seen)} were all read as '{odd[0].entry.structure or UNNAMED}' (see "
            f"{odd[0].entry.mask.path}). If they are different structures, name them under [structures] in a --config."
        )
    for file, values in group.items():
        given = "" if file.entry.segments else file.entry.structure
        segments = tuple(values.values() or file.file["segments"][:1])
        name = given or UNNAMED
        aliases = _aliases(name, *(() if given else ("1", *sorted(seen))))
        yield file, [Piece(_structure(segments[0], name), segments, aliases, plain(name), unnamed=not given)]


def _label_maps(group: dict[Surveyed, dict[str, Record]], notes: list[str]) -> Iterator[tuple[Surveyed, list[Piece]]]:
    together = {value for values in group.values() if len(values) > 1 for value in values}
    full = next((value for value in _FULL if value in together), "1")
    is_convention = len({file.entry.rater for file, values in group.items() if len(values) > 1}) > 1
    doubtful = set()
    for file, values in group.items():
        if len(values) == 1 and (value := next(iter(values))) in _FULL and value not in together:
            if is_convention and value != "1":
                doubtful.add(file)
            elif not is_convention:
                group[file] = {full: values[value]}

    examples: dict[str, Record] = {}
    uses: Counter[str] = Counter()
    in_case: defaultdict[str, set[str]] = defaultdict(set)
    for file, values in group.items():
        if file not in doubtful:
            examples = values | examples if set(values) - set(examples) else examples
            uses.update(values.keys())
            in_case[file.entry.case].update(values)
    # A value that only one file holds stays in its case: one noisy file must not add rows to all others.
    common = {value for value, count in uses.items() if count > 1}
    if stray := set(uses) - common:
        first = next(file for file, values in group.items() if stray & set(values))
        notes.append(
            f"{counted(len(stray), 'label')} ({listed(stray)}) in only one file each, such as {first.entry.mask.path}. "
            "If they are slips, correct them, or drop them in a --config."
        )
    for file, values in group.items():
        if file in doubtful:
            ((value, segment),) = values.items()
            doubt = (
                f"{file.entry.mask.path}: it holds only {value}, while the label maps hold {listed(together)}. "
                f"Say which structure it is in a --config, such as liver = {value} under [raters.NAME.structures]."
            )
            yield file, [replace(_label(file, value, segment, (segment,)), doubt=doubt)]
            continue
        yield (
            file,
            [
                _label(file, value, examples[value], (values[value],) if value in values else ())
                for value in sorted(common | in_case[file.entry.case], key=natural)
            ],
        )


def _label(file: Surveyed, value: str, example: Record, segments: tuple[Record, ...]) -> Piece:
    given = "" if file.entry.segments else file.entry.structure
    name = f"{given or ('colour' if value[0] == '#' else 'label')}-{value.lstrip('#')}"
    aliases = _aliases(name, value, *([given] if given else ()))
    return Piece(_structure(segments[0] if segments else example, name), segments, aliases, plain(name))


def _structure(segment: Record, name: str) -> Structure:
    return _shared(replace(structure_of(segment), name=name))


@lru_cache(maxsize=2**12)
def _shared(structure: Structure) -> Structure:
    return structure


@lru_cache(maxsize=2**12)
def _aliases(*names: str) -> frozenset[str]:
    return frozenset(map(plain, names))
