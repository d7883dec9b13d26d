"""Names that differ only as people's typing and file managers make them differ."""

import re
from collections import defaultdict
from collections.abc import Collection, Sequence
from dataclasses import replace

from curate.ingestion.discovery.entry import Entry
from curate.model import Role
from curate.text import counted, plain

_EDITS = r"copy|kopie|copie|copia|old|new|bak|backup|final|fixed|corrected|edited|v\d+"
_VERSION = re.compile(rf"(?: ?\(\d+\)|[-_. ]+(?:{_EDITS})(?: \d+)?)+$", re.IGNORECASE)


def with_cases_joined(entries: Sequence[Entry], imaged: Collection[str], notes: list[str]) -> list[Entry]:
    """One rater's `7` is the others' `007`, unless both have an image or some rater has both."""
    raters: defaultdict[str, set[str]] = defaultdict(set, {case: set() for case in imaged})
    pictured = {*imaged, *(entry.case for entry in entries if entry.image)}
    for entry in entries:
        raters[entry.case].add(entry.rater)
    alike: defaultdict[str, list[str]] = defaultdict(list)
    for case in raters:
        alike[re.sub(r"(?<!\d)0+(?=\d)", "", plain(case))].append(case)
    names: dict[str, str] = {}
    for cases in alike.values():
        everyone = [rater for case in cases for rater in raters[case]]
        if len(pictured.intersection(cases)) < 2 and len(set(everyone)) == len(everyone):
            usual = min(cases, key=lambda case: (case not in pictured, -len(raters[case]), case))
            names |= {case: usual for case in cases if case != usual}
    if names:
        notes.append(f"Matched {counted(len(names), 'case')} by spelling, such as {min(names)} as {names[min(names)]}.")
    return [replace(entry, case=names[entry.case]) if entry.case in names else entry for entry in entries]


def with_strays_returned(entries: Sequence[Entry], imaged: Collection[str], notes: list[str]) -> list[Entry]:
    """`007_final`, which has no image and only one rater, is that rater's version of the others' `007`."""
    cases: defaultdict[str, dict[str, Entry]] = defaultdict(dict)
    for entry in entries:
        cases[entry.case][entry.rater] = entry
    claimed: dict[tuple[str, str], Entry] = {}

    def returned(entry: Entry) -> Entry:
        case, alone = _VERSION.sub("", entry.case), len(cases[entry.case]) == 1
        if not alone or entry.image or entry.case in imaged or not cases.get(case, {}).keys() - {entry.rater}:
            return entry
        first = claimed.setdefault((case, entry.rater), cases[case].get(entry.rater, entry))
        if first is entry:
            notes.append(f"Took {entry.rater}'s {entry.case} for the case {case}.")
        return replace(entry if first.case == entry.case else _refused(entry, first), case=case)

    return list(map(returned, entries))


def with_versions_refused(entries: Sequence[Entry], named: Collection[str]) -> list[Entry]:
    """`ana - Copy` beside `ana` would vote twice, or be united with it, and only the user knows which is meant."""
    files = {(entry.case, entry.structure, entry.rater): entry for entry in entries if entry.role == Role.RATER}
    stems = {(entry.case, entry.read, _stem(entry)): entry for entry in entries}

    def checked(entry: Entry) -> Entry:
        first = files.get((entry.case, entry.structure, _VERSION.sub("", entry.rater)), entry)
        if first.rater == entry.rater:
            first = stems.get((entry.case, entry.read, _VERSION.sub("", _stem(entry))), entry)
        if first.mask.files[0] == entry.mask.files[0] or entry.role != Role.RATER or entry.rater in named:
            return entry
        return _refused(entry, first)

    return list(map(checked, entries))


def _refused(entry: Entry, first: Entry) -> Entry:
    problem = (
        f"{entry.mask.path}: it looks like another version of {first.mask.path}. "
        "Leave one out with --ignore, or tell them apart with {read} in a pattern or with a --table."
    )
    return replace(entry, problem=entry.problem or problem)


def _stem(entry: Entry) -> str:
    return re.sub(r"(\.[A-Za-z]+)+$", "", str(entry.mask.files[0]))
