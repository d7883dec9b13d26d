"""Names that differ only as people's typing and file managers make them differ: `7` and `007`, `ana` and `ana (1)`."""

import re
from collections import defaultdict
from collections.abc import Collection, Sequence
from dataclasses import replace

from curate.ingestion.discovery.catalogue import suffix_of
from curate.ingestion.discovery.entry import Entry
from curate.ingestion.groups import lists_by_key
from curate.text import counted, plain

_VERSION_WORDS = r"copy|kopie|copie|copia|old|new|bak|backup|final|fixed|corrected|edited|v\d+"
_VERSION_ENDING = re.compile(rf"(?: ?\(\d+\)|[-_. ]+(?:{_VERSION_WORDS})(?: \d+)?)+$", re.IGNORECASE)
_LAST_WORD = re.compile(r"[-_. ]+[^\W\d_]+$")


def without_version(name: str) -> str:
    """Return the name without an ending such as ` (1)`, ` - Copy` or `_v2`."""
    return _VERSION_ENDING.sub("", name)


def loosely(case: str) -> str:
    """Return a case's name without its capitals, its choice of separators and the leading zeros of its numbers."""
    return re.sub(r"(?<!\d)0+(?=\d)", "", plain(case))


def with_cases_joined(entries: Sequence[Entry], imaged: Collection[str], notes: list[str]) -> list[Entry]:
    """Make one case of one rater's `7` and the others' `007`, unless both have an image or some rater has both."""
    raters: defaultdict[str, set[str]] = defaultdict(set, {case: set() for case in imaged})
    for entry in entries:
        raters[entry.case].add(entry.rater)
    with_image = {*imaged, *(entry.case for entry in entries if entry.image)}
    alike = lists_by_key((loosely(case), case) for case in raters)
    renamed: dict[str, str] = {}
    for cases in alike.values():
        everyone = [rater for case in cases for rater in raters[case]]
        if len(with_image.intersection(cases)) < 2 and len(set(everyone)) == len(everyone):
            usual = min(cases, key=lambda case: (case not in with_image, -len(raters[case]), case))
            renamed |= {case: usual for case in cases if case != usual}
    if renamed:
        example = min(renamed)
        notes.append(f"Matched {counted(len(renamed), 'case')} by spelling, such as {example} as {renamed[example]}.")
    return [replace(entry, case=renamed[entry.case]) if entry.case in renamed else entry for entry in entries]


def with_renamed_cases_returned(entries: Sequence[Entry], imaged: Collection[str], notes: list[str]) -> list[Entry]:
    """Take `007_final`, which has no image and only one rater, for that rater's version of the others' `007`."""
    by_case: defaultdict[str, dict[str, Entry]] = defaultdict(dict)
    for entry in entries:
        by_case[entry.case][entry.rater] = entry
    first_versions: dict[tuple[str, str], Entry] = {}

    def returned(entry: Entry) -> Entry:
        stands_alone = len(by_case[entry.case]) == 1 and not entry.image and entry.case not in imaged
        if not stands_alone:
            return entry
        case = without_version(entry.case)
        # Any other last word may mean a version too, in some language. It does if the rater has the imaged case itself.
        shorter = _LAST_WORD.sub("", entry.case)
        if case == entry.case and entry.rater in by_case.get(shorter, {}) and shorter in imaged:
            case = shorter
        other_raters = by_case.get(case, {}).keys() - {entry.rater}
        if not other_raters:
            return entry
        first = first_versions.setdefault((case, entry.rater), by_case[case].get(entry.rater, entry))
        if first is entry:
            notes.append(f"Took {entry.rater}'s {entry.case} for the case {case}.")
        if first.case != entry.case:
            entry = _refused(entry, first)
        return replace(entry, case=case)

    return [returned(entry) for entry in entries]


def with_versions_refused(entries: Sequence[Entry], named: Collection[str]) -> list[Entry]:
    """Fail a case that holds `ana - Copy` beside `ana`, since only the user knows which is meant.

    The second file would otherwise vote again, or be united with the first. `named` raters are meant as they are.
    """
    by_rater = {(entry.case, entry.structure, entry.rater): entry for entry in entries if entry.role.is_rater}
    by_stem = {(entry.case, entry.read, _stem(entry)): entry for entry in entries}

    def checked(entry: Entry) -> Entry:
        if not entry.role.is_rater or entry.rater in named:
            return entry
        first = by_rater.get((entry.case, entry.structure, without_version(entry.rater)), entry)
        if first.rater == entry.rater:
            first = by_stem.get((entry.case, entry.read, without_version(_stem(entry))), entry)
        return entry if first.mask.files[0] == entry.mask.files[0] else _refused(entry, first)

    return [checked(entry) for entry in entries]


def _refused(entry: Entry, first: Entry) -> Entry:
    problem = (
        f"{entry.mask.path}: it looks like another version of {first.mask.path}. "
        "Leave one out with --ignore, or tell them apart with {read} in a pattern or with a --table."
    )
    return replace(entry, problem=entry.problem or problem)


def _stem(entry: Entry) -> str:
    """Return the path of the entry's first file without its format's suffix."""
    path = entry.mask.files[0]
    return str(path)[: len(str(path)) - len(suffix_of(path))]
