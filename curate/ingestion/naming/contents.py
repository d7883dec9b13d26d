"""Which structures each file holds. What an unnamed value means is decided from the whole cohort."""

from collections import Counter, defaultdict
from collections.abc import Callable, Collection, Iterable, Iterator, Sequence
from dataclasses import dataclass, replace
from functools import lru_cache
from typing import Any, TypedDict

from curate.ingestion.groups import sets_by_key
from curate.ingestion.survey import SegmentSummary, SurveyedFile, shared_structure
from curate.model import Structure
from curate.settled import Settled
from curate.text import counted, listed, natural, plain

UNNAMED = "mask"
"""The name of the structure in a binary mask that nothing names."""

_BINARY_VALUES = ("1", "255", "65535")
"""The values that programs give the foreground of a binary mask."""


@dataclass(frozen=True, slots=True)
class FileStructure:
    """One structure as one file gives it."""

    structure: Structure
    segments: tuple[SegmentSummary, ...]
    """The segments that make it. There are none if the file is a label map that lacks its value."""
    aliases: frozenset[str]
    """Every name or value by which a config file or a table may select it."""
    origin: str
    """What it was called before any renaming. Two files with the same origin are duplicates; others may be united."""
    unnamed: bool = False
    """Whether it is a binary mask that neither the file nor the user named."""
    problem: str = ""
    """Why it cannot be used unless the user says what it is."""
    instances: bool = False
    """Whether each of its segments is one object, which the rater numbered."""
    contradiction: str = ""
    """How it disagrees with what was settled before it came. Naming it does not mend that."""

    @property
    def name(self) -> str:
        return self.structure.name

    def named(self, name: str) -> FileStructure:
        return self if name == self.name else replace(self, structure=replace(self.structure, name=name))


type Contents = dict[SurveyedFile, list[FileStructure]]
"""The structures that each file holds."""

type _DrawnValues = dict[SurveyedFile, dict[str, SegmentSummary]]
"""The unnamed segments that are not empty in each file, by their label value or colour."""


class _Meaning(TypedDict):
    """What the values of a group of files were found to mean. It is kept, and later files are read by it."""

    stated: list[str]
    """The values that the config or the table spoke of. If the user changes them, the meaning is decided anew."""
    are_label_maps: bool
    values: list[str]
    map_values: list[str]
    """The values that occur together with another in one file."""
    is_convention: bool
    """Whether several raters have files of several values."""
    common: dict[str, dict[str, Any]]
    """The structure of each value that a label map is taken to have found absent if it lacks it."""
    accepted: dict[str, list[list[str]]]
    """For binary masks, the sets of values that each rater's files were accepted with."""


def file_contents(
    files: Sequence[SurveyedFile],
    declared_values: Collection[str],
    stated_values: Collection[str],
    settled: Settled,
    notes: list[str],
) -> Contents:
    """Return the structures of each file.

    `declared_values` are the label values that have a name, and `stated_values` those of them that the user named.
    """
    contents = {file: list(_named_structures(file)) for file in files}
    # Files whose paths give the same structure name, or none, are taken to use their values in the same way.
    groups: defaultdict[str, _DrawnValues] = defaultdict(dict)
    for file in files:
        unnamed = [segment for segment in file.content.segments if not segment.structure.name]
        if unnamed:
            drawn = {value_of(segment): segment for segment in unnamed if not segment.is_empty}
            groups[plain(_given_name(file))][file] = drawn
    for given_name, group in groups.items():
        meaning = _decided_meaning(group, bool(given_name), declared_values, stated_values)
        kept = settled.topic("label values").get(given_name)
        if kept and kept["stated"] == meaning["stated"]:
            meaning = kept
        # Files that are all empty show nothing of what values mean.
        if meaning["values"]:
            settled.topic("label values")[given_name] = meaning
        if meaning["are_label_maps"]:
            found = _read_as_label_maps(group, meaning, notes)
        else:
            found = _read_as_binary_masks(group, meaning, declared_values, notes)
        for file, structures in found.items():
            contents[file] += structures
    return contents


def _decided_meaning(
    group: _DrawnValues, has_given_name: bool, declared_values: Collection[str], stated_values: Collection[str]
) -> _Meaning:
    """Return what the values mean, judging by these files."""
    selected_values = {plain(value) for file in group for value in file.entry.segments}
    stated = [value for value in {*stated_values, *selected_values} if value.isdecimal() or value.startswith("#")]
    with_several = {file: values for file, values in group.items() if len(values) > 1}
    meaning = _Meaning(
        stated=sorted(stated),
        are_label_maps=_are_label_maps(group, has_given_name, declared_values),
        values=sorted({value for values in group.values() for value in values}),
        map_values=sorted({value for values in with_several.values() for value in values}),
        is_convention=len({file.entry.rater for file in with_several}) > 1,
        common={},
        accepted={},
    )
    if meaning["are_label_maps"]:
        usable, _ = _without_ambiguous_masks(group, meaning)
        # A value that only one file holds stays in its case: one noisy file must not add rows to all others.
        file_counts = Counter(value for values in usable.values() for value in values)
        examples = _examples(usable)
        common = sorted(value for value, count in file_counts.items() if count > 1)
        meaning["common"] = {value: examples[value].structure.to_record() for value in common}
    return meaning


def _given_name(file: SurveyedFile) -> str:
    """Return the name that the path or the table gives the whole file. One for chosen segments is applied later."""
    return "" if file.entry.segments else file.entry.structure


def _named_structures(file: SurveyedFile) -> Iterator[FileStructure]:
    """Yield the segments that the file names itself.

    A given name replaces that of a file's only segment. Among several, it selects those of that name, if any.
    """
    segments = [segment for segment in file.content.segments if segment.structure.name]
    given_name = _given_name(file)
    if given_name and len(file.content.segments) > 1:
        segments = [segment for segment in segments if plain(segment.structure.name) == plain(given_name)] or segments
        given_name = ""
    for segment in segments:
        name = given_name or segment.structure.name
        yield FileStructure(_structure(segment, name), (segment,), _aliases(name, segment.structure.name), plain(name))


def value_of(segment: SegmentSummary) -> str:
    """Return what marks the segment in its file: a label value such as `2`, or a colour such as `#ff0000`."""
    structure = segment.structure
    if structure.label is not None:
        return str(structure.label)
    if structure.colour:
        return f"#{bytes(structure.colour).hex()}"
    return "1"


def _unified(value: str) -> str:
    """Return the value, with all those that stand for a binary mask's foreground counted as 1."""
    return "1" if value in _BINARY_VALUES else value


def _are_label_maps(group: _DrawnValues, has_given_name: bool, declared_values: Collection[str]) -> bool:
    """Return whether the values tell structures apart, rather than being what each program happened to store."""
    with_several = sum(len(values) > 1 for values in group.values())
    if has_given_name:
        # A file that is named after a structure holds just that, unless half of such files have several values.
        not_empty = sum(bool(values) for values in group.values())
        return with_several > 0 and 2 * with_several >= not_empty
    if with_several:
        return True
    raters_of = sets_by_key((_unified(value), file.entry.rater) for file, values in group.items() for value in values)
    # A rater who uses two values that others use too follows a convention, and not a habit of their own.
    shared_values = Counter(rater for raters in raters_of.values() if len(raters) > 1 for rater in raters)
    follows_convention = max(shared_values.values(), default=0) > 1
    selected_values = {plain(value) for file in group for value in file.entry.segments}
    meaningful_values = (set(declared_values) | selected_values) & set(raters_of)
    return follows_convention or len(meaningful_values) > 1


def _read_as_binary_masks(
    group: _DrawnValues, meaning: _Meaning, declared_values: Collection[str], notes: list[str]
) -> Contents:
    """Return one structure for each file, made of all its values."""
    contradicting = _contradicting_masks(group, meaning, declared_values)
    problems = {
        file: (
            f"{file.entry.mask.path}: it holds {listed(group[file])}, but the masks that came before it each show one "
            f"structure, with {listed(meaning['values'])}. Correct it, or pass --decide-anew to read all as label maps."
        )
        for file in contradicting
    }
    all_values = {value for file, values in group.items() if file not in problems for value in values}
    for file, values in group.items():
        accepted = meaning["accepted"].get(file.entry.rater, [])
        if file not in problems and sorted(values) not in accepted:
            meaning["accepted"][file.entry.rater] = sorted([*accepted, sorted(values)])
    if len(set(map(_unified, all_values))) > 1:
        usable = [file for file in group if file not in problems]
        with_several = [file for file in usable if len(group[file]) > 1]
        with_unusual = [file for file in usable if set(group[file]) - set(_BINARY_VALUES)]
        example = (with_several or with_unusual)[0].entry
        notes.append(
            f"The values {listed(all_values)} were all read as '{example.structure or UNNAMED}' (see "
            f"{example.mask.path}). If they are different structures, name them under [structures] in a --config."
        )
    contents = {}
    for file, values in group.items():
        given_name = _given_name(file)
        name = given_name or UNNAMED
        segments = tuple(values.values() or file.content.segments[:1])
        aliases = _aliases(name) if given_name else _aliases(name, "1", *meaning["values"])
        structure = _structure(segments[0], name)
        held = FileStructure(structure, segments, aliases, plain(name), unnamed=not given_name)
        contents[file] = [replace(held, contradiction=problems[file]) if file in problems else held]
    return contents


def _contradicting_masks(
    group: _DrawnValues, meaning: _Meaning, declared_values: Collection[str]
) -> list[SurveyedFile]:
    """Return the newcomers on whose account a group of binary masks would now be taken for label maps."""
    has_given_name = bool(_given_name(next(iter(group))))
    if not _are_label_maps(group, has_given_name, declared_values):
        return []
    new = [file for file in group if sorted(group[file]) not in meaning["accepted"].get(file.entry.rater, [])]
    with_several = {file for file in new if len(group[file]) > 1}
    others = {file: values for file, values in group.items() if file not in with_several}
    if not _are_label_maps(others, has_given_name, declared_values):
        return list(with_several)
    return [file for file in new if file in with_several or set(group[file]) - set(_BINARY_VALUES)]


def _examples(group: _DrawnValues) -> dict[str, SegmentSummary]:
    """Return the first segment of each value."""
    return {value: segment for values in reversed(group.values()) for value, segment in values.items()}


def _read_as_label_maps(group: _DrawnValues, meaning: _Meaning, notes: list[str]) -> Contents:
    """Return a structure for each value. A value that a file lacks, and others use, is absent from that file."""
    map_values = meaning["map_values"]
    usable, ambiguous = _without_ambiguous_masks(group, meaning)
    common = {
        value: SegmentSummary("", Structure.from_record(record), 0) for value, record in meaning["common"].items()
    }
    files_of_case: defaultdict[str, _DrawnValues] = defaultdict(dict)
    for file, values in usable.items():
        files_of_case[file.entry.case][file] = values
    examples_of_case = {case: _examples(files) | common for case, files in files_of_case.items()}

    file_counts = Counter(value for values in usable.values() for value in values if value not in common)
    stray_values = {value for value, count in file_counts.items() if count == 1}
    if file_counts.keys() - stray_values:
        notes.append(
            f"The values {listed(file_counts.keys() - stray_values)} are new to this cohort, so a case without them "
            "counts as not annotated for them. With --decide-anew they count as absent from it."
        )
    if stray_values:
        first = next(file for file, values in (group | usable).items() if stray_values & set(values))
        notes.append(
            f"{counted(len(stray_values), 'label')} ({listed(stray_values)}) in only one file each, such as "
            f"{first.entry.mask.path}. If they are slips, correct them, or drop them in a --config."
        )

    contents: Contents = {}
    for file, values in usable.items():
        examples = examples_of_case[file.entry.case]
        contents[file] = [
            _labelled(file, value, values[value])
            if value in values
            else replace(_labelled(file, value, examples[value]), segments=())
            for value in sorted(examples, key=natural)
        ]
    for file in ambiguous:
        ((value, segment),) = group[file].items()
        problem = (
            f"{file.entry.mask.path}: it holds only {value}, while the label maps hold {listed(map_values)}. "
            f"Say which structure it is in a --config, such as liver = {value} under [raters.NAME.structures]. "
            "If the label maps were slips and have been corrected, pass --decide-anew."
        )
        contents[file] = [replace(_labelled(file, value, segment), problem=problem)]
    return contents


def _without_ambiguous_masks(group: _DrawnValues, meaning: _Meaning) -> tuple[_DrawnValues, list[SurveyedFile]]:
    """Return the files whose values have a clear meaning, and the binary masks among label maps that have none.

    If at most one rater has files of several values, the binary masks are the rule, and all show the same structure.
    If several do, the values are a convention, and a mask of 255 could be any of its structures.
    """
    map_values, is_convention = meaning["map_values"], meaning["is_convention"]
    foreground = next((value for value in _BINARY_VALUES if value in map_values), "1")
    usable: _DrawnValues = {}
    ambiguous = []
    for file, values in group.items():
        value = next(iter(values), "")
        is_binary_mask = len(values) == 1 and value in _BINARY_VALUES and value not in map_values
        if is_binary_mask and not is_convention:
            usable[file] = {foreground: values[value]}
        elif is_binary_mask and value != "1":
            ambiguous.append(file)
        else:
            usable[file] = values
    return usable, ambiguous


def _labelled(file: SurveyedFile, value: str, segment: SegmentSummary) -> FileStructure:
    """Return the structure that a value stands for, with a name such as `label-2`, `colour-ff0000` or `liver-2`."""
    given_name = _given_name(file)
    kind = "colour" if value.startswith("#") else "label"
    name = f"{given_name or kind}-{value.removeprefix('#')}"
    aliases = _aliases(name, value, given_name) if given_name else _aliases(name, value)
    return FileStructure(_structure(segment, name), (segment,), aliases, plain(name))


def all_structures(contents: Contents) -> Iterable[FileStructure]:
    """Return the structures of all files, one after another."""
    return (held for structures in contents.values() for held in structures)


def with_files(contents: Contents) -> Iterable[tuple[SurveyedFile, FileStructure]]:
    """Return the structures of all files, each after its file."""
    return ((file, held) for file, structures in contents.items() for held in structures)


def rewritten(contents: Contents, change: Callable[[SurveyedFile, FileStructure], FileStructure]) -> Contents:
    """Return the contents with a change applied to each structure."""
    return {file: [change(file, held) for held in structures] for file, structures in contents.items()}


def name_counts(contents: Contents) -> Counter[str]:
    """Return how often each structure name occurs."""
    return Counter(held.name for held in all_structures(contents))


def _structure(segment: SegmentSummary, name: str) -> Structure:
    return shared_structure(replace(segment.structure, name=name))


@lru_cache(maxsize=2**12)
def _aliases(*names: str) -> frozenset[str]:
    return frozenset(map(plain, names))
