"""Names that differ only as people's typing and file managers make them differ."""

from __future__ import annotations

import re
from collections import defaultdict
from collections.abc import Collection, Sequence
from dataclasses import replace

from curate.manifest.finding.entry import Entry
from curate.manifest.text import counted, plain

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


def with_versions_refused(entries: Sequence[Entry], named: Collection[str]) -> list[Entry]:
    """`ana - Copy` beside `ana` would vote twice, and only the user knows which is meant."""
    files = {(entry.case, entry.structure, entry.rater): entry for entry in entries if entry.role == "rater"}

    def checked(entry: Entry) -> Entry:
        first = files.get((entry.case, entry.structure, _VERSION.sub("", entry.rater)), entry)
        if first.rater == entry.rater or entry.role != "rater" or entry.rater in named:
            return entry
        problem = (
            f"{entry.mask.path}: it looks like another version of {first.mask.path}, not another rater's mask. "
            "Leave one out with --ignore, or tell them apart with {read} in a pattern or with a --table."
        )
        return replace(entry, problem=entry.problem or problem)

    return list(map(checked, entries))
