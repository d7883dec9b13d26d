"""Finding the names of cases in paths, where a number could just as well be a rater's or a series'."""

import itertools
import re
from collections import Counter, defaultdict
from collections.abc import Callable, Collection, Iterator, Mapping, Sequence
from dataclasses import dataclass
from functools import lru_cache

from curate.ingestion.inference.candidates import CandidateFile
from curate.text import without_numbers

type Span = tuple[int, int]

type Context = tuple[int, int, str, str]
"""Where a name stands in a path: the path's depth, the index of the folder or file name, a side, and the text on that
side within that name, without its numbers. The true name of a case has the same context in most paths."""

_RUN = re.compile(r"\{slice\}|\d+|[^\W\d_]+|.", re.DOTALL)
_MAX_FRAMES = 200

_CONSISTENT = 0.9
"""A second place holds the case too if it does so in this share of the paths that have a name there."""


@dataclass(frozen=True, slots=True)
class Occurrence:
    """A known name within a path."""

    name: str
    span: Span
    contexts: tuple[Context, Context]
    is_whole: bool
    """Whether it is all of a folder's or a file's name."""


type Hint = Callable[[CandidateFile, Occurrence], bool]
"""Whether something besides the path itself speaks for an occurrence, such as an image in the very same folder."""


@dataclass(frozen=True)
class Locations:
    """Where each of some paths names its case."""

    names: dict[CandidateFile, str]
    spans: dict[CandidateFile, list[Span]]
    alike: int
    """How many further paths have the same form, with a name that is not known."""
    hinted: float
    """The share of the names for which the hint speaks."""
    whole: float
    """The share of the names that are all of a folder's or a file's name."""
    first_contexts: frozenset[Context]
    """The contexts of the place that was tried first. Ruling them out gives the next best way to read the paths."""


def locate(
    files: Sequence[CandidateFile],
    names: Mapping[str, str],
    hint: Hint,
    ruled_out: Collection[Context] = (),
) -> Locations:
    """Find one of the names in each path. `names` maps each way to write a name to that name."""
    lengths = {len(text) for text in names}
    found = {file: list(_occurrences(file.path, names, lengths)) for file in files}
    at: defaultdict[Context, dict[CandidateFile, Occurrence]] = defaultdict(dict)
    for file, occurrences in found.items():
        # A longer name replaces a shorter one that has the same start or end.
        for occurrence in sorted(occurrences, key=lambda one: len(one.name)):
            for context in occurrence.contexts:
                at[context][file] = occurrence

    def rank(context: Context) -> tuple[float, ...]:
        own = at[context]
        is_hinted = 2 * sum(hint(file, one) for file, one in own.items()) > len(own)
        is_whole = 2 * sum(one.is_whole for one in own.values()) > len(own)
        return is_hinted, len({one.name for one in own.values()}), is_whole, len(own), context[2] == "before"

    ranked = sorted((context for context in at if context not in ruled_out), key=rank, reverse=True)
    chosen: dict[CandidateFile, Occurrence] = {}
    fits_a_frame = _frame_test({})
    for context in ranked:
        # In `7/rater-1`, case 1 is found by chance if case 7 has no image. That path has the form of the others.
        new = {
            file: one
            for file, one in at[context].items()
            if file not in chosen and not (_may_be_chance(one.name) and fits_a_frame(file.path))
        }
        if new:
            chosen |= new
            fits_a_frame = _frame_test(chosen)
    first = at[ranked[0]].values() if ranked else ()
    count = len(chosen) or 1
    return Locations(
        names={file: one.name for file, one in chosen.items()},
        spans=_with_repeats(chosen, found, at),
        alike=sum(file not in chosen and bool(fits_a_frame(file.path)) for file in files),
        hinted=sum(hint(file, one) for file, one in chosen.items()) / count,
        whole=sum(one.is_whole for one in chosen.values()) / count,
        first_contexts=frozenset(context for one in first for context in one.contexts),
    )


def template(path: str, parts: Sequence[Sequence[Span]]) -> str | None:
    """Return the path with {case}, {case2} and so on at the spans of each part, or None if a part has no room."""
    marks: dict[Span, str] = {}
    number = 0
    for spans in parts:
        free = [span for span in spans if all(span[1] <= start or end <= span[0] for start, end in marks)]
        if not free:
            return None
        folders = path[slice(*free[0])].count("/") + 1
        marks |= dict.fromkeys(free, "/".join(placeholder("case", number + step) for step in range(folders)))
        number += folders
    for (start, end), mark in sorted(marks.items(), reverse=True):
        path = path[:start] + mark + path[end:]
    return path


def placeholder(field: str, part: int) -> str:
    """Return the field as a pattern spells its first part, which is part 0, or a later one."""
    return f"{{{field}{part + 1 if part else ''}}}"


@lru_cache(maxsize=2**12)
def _boundaries(path: str) -> frozenset[int]:
    """Return the places where a name may start or end: not inside a number or a word."""
    return frozenset([0, *itertools.accumulate(map(len, _RUN.findall(path)))])


def _occurrences(path: str, names: Mapping[str, str], lengths: Collection[int]) -> Iterator[Occurrence]:
    boundaries, depth = _boundaries(path), path.count("/")
    for start, length in itertools.product(sorted(boundaries), lengths):
        end = start + length
        if end in boundaries and path[start:end] in names:
            before, after = path[:start].rpartition("/")[2], path[end:].partition("/")[0]
            index = path.count("/", 0, start)
            contexts = (
                (depth, index, "before", without_numbers(before)),
                (depth, index, "after", without_numbers(after)),
            )
            yield Occurrence(names[path[start:end]], (start, end), contexts, not before and not after)


def _may_be_chance(name: str) -> bool:
    return name.isdecimal() or len(name) <= 2


def _frame_test(chosen: Mapping[CandidateFile, Occurrence]) -> Callable[[str], object]:
    """Return a test of whether a path is like these, with any text for its case and any other numbers."""
    frames: Counter[str] = Counter()
    for file, one in chosen.items():
        texts = without_numbers(file.path[: one.span[0]]), without_numbers(file.path[one.span[1] :])
        any_name = "/".join(["[^/]+"] * (one.name.count("/") + 1))
        frames[any_name.join(re.escape(text).replace("\\#", r"\d+") for text in texts)] += 1
    return re.compile("|".join(frame for frame, _ in frames.most_common(_MAX_FRAMES))).fullmatch


def _with_repeats(
    chosen: Mapping[CandidateFile, Occurrence],
    found: Mapping[CandidateFile, Sequence[Occurrence]],
    at: Mapping[Context, Mapping[CandidateFile, Occurrence]],
) -> dict[CandidateFile, list[Span]]:
    """Return the span of each chosen name, and the spans where its path repeats it, as in `p1/p1_ana`."""

    def is_consistent(context: Context) -> bool:
        agree = [one.name == chosen[file].name for file, one in at[context].items() if file in chosen]
        return len(agree) > 1 and sum(agree) >= _CONSISTENT * len(agree)

    consistent = set(filter(is_consistent, at))
    spans = {}
    for file, first in chosen.items():
        spans[file] = [first.span]
        for one in found[file]:
            is_apart = all(one.span[1] <= start or end <= one.span[0] for start, end in spans[file])
            is_repeat = consistent.issuperset(one.contexts) or not _may_be_chance(one.name)
            if one.name == first.name and is_apart and is_repeat:
                spans[file].append(one.span)
    return spans
