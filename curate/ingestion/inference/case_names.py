"""The pieces of a path that could name a case, and where other paths hold those names."""

import itertools
import re
from collections import Counter, defaultdict
from collections.abc import Callable, Collection, Iterator, Mapping, Sequence
from dataclasses import dataclass
from functools import lru_cache

from curate.ingestion.discovery.variants import loosely
from curate.ingestion.groups import lists_by_key, spread
from curate.ingestion.inference.unsorted import UnsortedFile
from curate.text import without_numbers

_SAMPLE = 160
"""How many masks are used to compare the ways of naming cases."""

_IMAGES_A_MASK = 12
"""How many related files are taken for each file of a sample."""

_DEEPEST = 6
"""How many folder and file names are tried from each end of a path."""

_WORD = re.compile(r"[^-_. ]+")
_WORD_SLICES = list(itertools.product((0, 1, 2, 3, -1, -2, -3), (None, 1, 2, 3, 4, -1, -2, -3)))
"""The runs of words within a name that are tried, as the bounds of slices."""

type Span = tuple[int, int]

type Context = tuple[int, int, str, str]
"""Where a name stands in a path: the path's depth, the index of the folder or file name, a side, and the text on that
side within that name, without its numbers. The true name of a case has the same context in most paths."""

_RUN = re.compile(r"\{slice\}|\d+|[^\W\d_]+|.", re.DOTALL)
_MAX_FRAMES = 200

_CONSISTENT = 0.9
"""A second place holds the case too if it does so in this share of the paths that have a name there."""


@dataclass(frozen=True)
class NameRule:
    """A rule that takes a piece out of every path: some whole folder names, or some words or digits of one name."""

    index: int
    """Which folder or file name it starts in. The last one is -1."""
    cut: int = 0
    """Which of that name's `cuts` it takes."""
    names: int = 1
    """How many whole names it takes."""

    @property
    def takes_words(self) -> bool:
        """Whether it ends at separators, and not within a word such as `T1`."""
        return self.cut <= len(_WORD_SLICES)

    def of(self, path: str) -> str:
        """Return the piece of this path, which is empty if the path has none."""
        names = path.split("/")
        if not -len(names) <= self.index < len(names):
            return ""
        taken = names[self.index :][: self.names]
        if self.names == 1:
            return cuts(taken[0])[self.cut]
        return "/".join(taken) if len(taken) == self.names and "{" not in "".join(taken) else ""

    def folder_of(self, path: str) -> str:
        """Return the path up to the end of the last name that the piece touches."""
        names = path.split("/")
        return "/".join(names[: self.index % len(names) + self.names]) + "/"


@lru_cache(maxsize=2**14)
def cuts(name: str) -> tuple[str, ...]:
    """Return the texts that may name a case within one folder or file name, in a fixed order: the whole name first."""
    words = [word.span() for word in _WORD.finditer(name)]
    runs = [words[start:stop] for start, stop in _WORD_SLICES]
    texts = [name, *(name[run[0][0] : run[-1][1]] if run else "" for run in runs)]
    numbers = list(re.finditer(r"\d+", name))
    for index in (0, 1, -1):
        number = numbers[index] if -len(numbers) <= index < len(numbers) else None
        texts += [number[0], name[: number.end()], name[number.start() :]] if number else ["", "", ""]
    return tuple("" if "{" in text or "*" in text else text for text in texts)


def distinct_rules(files: Sequence[UnsortedFile]) -> dict[NameRule, dict[UnsortedFile, str]]:
    """Return the pieces of these paths with their values, and of several with the same values a whole name."""
    depth = min(_DEEPEST, max((one.path.count("/") + 1 for one in files), default=0))
    rules: dict[tuple[str, ...], NameRule] = {}
    kinds = [(cut, 1) for cut in range(len(cuts("")))] + [(0, 2), (0, 3)]
    for (cut, names), index in itertools.product(kinds, (*range(-1, -depth - 1, -1), *range(depth))):
        rule = NameRule(index, cut, names)
        rules.setdefault(tuple(rule.of(one.path) for one in files), rule)
    return {
        rule: {file: value for file, value in zip(files, values) if value}
        for values, rule in rules.items()
        if any(values)
    }


def tokens_of(path: str) -> set[str]:
    """Return the words and numbers of a path, without capitals and leading zeros."""
    return set(re.findall(r"\d+|[^\W\d_]+", loosely(path)))


def sample_of(masks: Sequence[UnsortedFile]) -> list[UnsortedFile]:
    """Return a few masks from all over the folder, with those of each one's neighbours that share its rarest word."""
    if len(masks) <= _SAMPLE:
        return list(masks)
    return related_to(masks, spread(masks, _SAMPLE // _IMAGES_A_MASK))


def related_to(files: Sequence[UnsortedFile], sample: Sequence[UnsortedFile]) -> list[UnsortedFile]:
    """Return, of many files, those whose paths have most in common with the sample's, counting rare words most."""
    if len(files) <= _SAMPLE:
        return list(files)
    holders = lists_by_key((token, file) for file in files for token in tokens_of(file.path))
    related: dict[UnsortedFile, None] = {}
    for one in sample:
        scores: Counter[UnsortedFile] = Counter()
        for token in sorted(tokens_of(one.path) & holders.keys(), key=lambda token: (len(holders[token]), token))[:3]:
            scores.update(dict.fromkeys(holders[token][: 50 * _SAMPLE], len(files) // len(holders[token])))
        related |= dict.fromkeys(file for file, _ in scores.most_common(_IMAGES_A_MASK))
    return list(related)


@dataclass(frozen=True, slots=True)
class Occurrence:
    """A known name within a path."""

    name: str
    span: Span
    contexts: tuple[Context, Context]
    is_whole: bool
    """Whether it is all of a folder's or a file's name."""


type Hint = Callable[[UnsortedFile, Occurrence], bool]
"""Whether something besides the path itself speaks for an occurrence, such as an image in the very same folder."""


@dataclass(frozen=True)
class Locations:
    """Where each of some paths names its case."""

    names: dict[UnsortedFile, str]
    spans: dict[UnsortedFile, list[Span]]
    alike: int
    """How many further paths have the same form, with a name that is not known."""
    hinted: float
    """The share of the names for which the hint speaks."""
    whole: float
    """The share of the names that are all of a folder's or a file's name."""
    first_contexts: frozenset[Context]
    """The contexts of the place that was tried first. Ruling them out gives the next best way to read the paths."""


def locate(
    files: Sequence[UnsortedFile],
    names: Mapping[str, str],
    hint: Hint,
    ruled_out: Collection[Context] = (),
) -> Locations:
    """Find one of the names in each path, where a number could just as well be a rater's or a series'.

    `names` maps each way to write a name to that name.
    """
    lengths = {len(text) for text in names}
    found = {file: list(_occurrences(file.path, names, lengths)) for file in files}
    at: defaultdict[Context, dict[UnsortedFile, Occurrence]] = defaultdict(dict)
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
    chosen: dict[UnsortedFile, Occurrence] = {}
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


def _frame_test(chosen: Mapping[UnsortedFile, Occurrence]) -> Callable[[str], object]:
    """Return a test of whether a path is like these, with any text for its case and any other numbers."""
    frames: Counter[str] = Counter()
    for file, one in chosen.items():
        texts = without_numbers(file.path[: one.span[0]]), without_numbers(file.path[one.span[1] :])
        any_name = "/".join(["[^/]+"] * (one.name.count("/") + 1))
        frames[any_name.join(re.escape(text).replace("\\#", r"\d+") for text in texts)] += 1
    return re.compile("|".join(frame for frame, _ in frames.most_common(_MAX_FRAMES))).fullmatch


def _with_repeats(
    chosen: Mapping[UnsortedFile, Occurrence],
    found: Mapping[UnsortedFile, Sequence[Occurrence]],
    at: Mapping[Context, Mapping[UnsortedFile, Occurrence]],
) -> dict[UnsortedFile, list[Span]]:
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
