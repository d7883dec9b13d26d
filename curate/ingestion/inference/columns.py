"""Paths of one shape, cut into shared texts and differing columns, and written again as a pattern."""

import itertools
import re
from collections import defaultdict
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass

from curate.ingestion.discovery.patterns import WORD_BOUNDARY
from curate.ingestion.discovery.vocabulary import ANATOMY, FILLER, IMAGE, MODALITY, PATIENT, RATER, SIDE, SITE, words_in
from curate.ingestion.groups import grouped, lists_by_key
from curate.ingestion.inference.case_names import placeholder
from curate.ingestion.inference.grouping import CaseName, Placed
from curate.ingestion.inference.unsorted import UnsortedFile
from curate.manifest.splits import split_named
from curate.text import without_numbers

_FRAME = re.compile(r"(/|\{\w+\})")
_SERIAL = re.compile(r"^\d+$|\d{3}")
_SEPARATOR = re.compile(r"([-_. ()]+)")
_ANY_BOUNDARY = re.compile(rf"([-_. ()]+|{WORD_BOUNDARY.pattern})")

_TOKEN = re.compile(r"\{\w+\}|[^\W_]+")
_SEPARATORS = "-_. "


@dataclass(frozen=True)
class Column:
    """A place in which paths differ."""

    values: tuple[str, ...]
    """One for each path."""

    @property
    def is_numbered(self) -> bool:
        """Whether its values differ in their numbers only."""
        return len(set(map(without_numbers, self.values))) == 1

    def share(self, vocabulary: frozenset[str]) -> float:
        """Return the share of its distinct values that hold one of these words."""
        distinct = set(self.values)
        return sum(bool(words_in(value) & vocabulary) for value in distinct) / len(distinct)

    def after(self, text: str) -> Column:
        """Return the column with a text before each value."""
        return Column(tuple(text + value for value in self.values))

    def joined(self, separator: str, other: Column) -> Column:
        """Return one column in place of this one and the next."""
        return Column(tuple(map(separator.join, zip(self.values, other.values))))

    def follows(self, *others: Column) -> bool:
        """Whether its value can be told from the others'."""
        keys = list(zip(*(other.values for other in others)))
        return bool(others) and len(set(zip(keys, self.values))) == len(set(keys))


@dataclass(frozen=True)
class PathTable:
    """Paths as the columns in which they differ, with the fixed text before, between and after those."""

    texts: list[str]
    columns: list[Column]

    @staticmethod
    def of(paths: Sequence[str], within_words: bool = False) -> PathTable:
        """Cut paths that have their folders and fields in the same places; on request also within words like `cup2`."""
        separator = _ANY_BOUNDARY if within_words else _SEPARATOR
        texts, columns = [""], []
        for cell in zip(*map(_FRAME.split, paths)):
            for part in _factors([separator.split(value) for value in cell]):
                if isinstance(part, Column):
                    columns.append(part)
                    texts.append("")
                else:
                    texts[-1] += part
        return PathTable(texts, columns)

    def spelt(self, marks: Sequence[str]) -> str:
        """Return the path that has these texts in place of the columns."""
        return "".join(itertools.chain(*itertools.zip_longest(self.texts, marks, fillvalue="")))

    def text_before(self, column: Column) -> str:
        """Return the fixed text between the column and the one before it."""
        return self.texts[self.columns.index(column)]

    def are_neighbours(self, first: Column, second: Column) -> bool:
        """Whether two columns stand side by side within one folder or file name."""
        low, high = sorted(map(self.columns.index, (first, second)))
        return high == low + 1 and not re.search("[/{]", self.texts[high])


@dataclass(frozen=True)
class Slot:
    """A path that recurs from case to case, such as `{case}/ana` with the suffix `.png`."""

    template: str
    suffix: str

    @property
    def pattern(self) -> str:
        return self.template + self.suffix

    @property
    def frame(self) -> tuple[object, ...]:
        """Where its folders and fields are. Slots with one frame can be cut into a table."""
        cells = _FRAME.split(self.template)
        return *cells[1::2], *map(bool, cells[::2])


type Slots = dict[Slot, dict[CaseName, UnsortedFile]]
"""The file of each case in each slot."""


def slots_of(files: Mapping[UnsortedFile, Placed], keep_names: bool = False, numbers_are_serial: bool = False) -> Slots:
    """Return the slots of these files. What changes only from case to case, such as a split or a date, is a `*`.

    With `keep_names`, that does not hold for a slot that is alone of its kind, whose name may be its rater's.
    With `numbers_are_serial`, it also holds for numbers that the names do not need, as in `3 Arterial`.
    """
    exact: Slots = defaultdict(dict)
    for file, template in _with_patient_folders(files).items():
        placed = files[file]
        exact[Slot(template, file.suffix)].setdefault(placed.case, file)
    slots: Slots = defaultdict(dict)
    for group in grouped(exact, lambda slot: (slot.suffix, slot.frame)):
        table = PathTable.of([slot.template for slot in group])
        rows_of = lists_by_key((case, row) for row, slot in enumerate(group) for case in exact[slot])
        is_alone = all(len(rows) == 1 for rows in rows_of.values())
        wildcards: dict[Column, str] = {}
        for column in table.columns:
            if all(len({column.values[row] for row in rows}) == 1 for rows in rows_of.values()):
                has_split = "{split}" in (*wildcards.values(), *group[0].frame)
                # A split with an unknown name, beside known ones, must not pass for training.
                are_splits = [split_named(value) is not None for value in set(column.values)]
                if 2 * sum(are_splits) >= len(are_splits) and not has_split:
                    wildcards[column] = "{split}"
                elif not (keep_names and is_alone) and (column.is_numbered or column.share(ANATOMY) < 1):
                    wildcards[column] = "*"
            elif numbers_are_serial and all(map(str.isdecimal, column.values)):
                names = [other for other in table.columns if not other.is_numbered]
                keys = list(zip(*(other.values for other in names)))
                are_distinct = names and all(len({keys[row] for row in rows}) == len(rows) for rows in rows_of.values())
                if are_distinct and not column.follows(*names):
                    wildcards[column] = "*"
        for row, slot in enumerate(group):
            marks = [wildcards.get(column, column.values[row]) for column in table.columns]
            slots[Slot(re.sub(r"\*([-_. ]*\*)+", "*", table.spelt(marks)), slot.suffix)] |= exact[slot]
    return dict(slots)


def _with_patient_folders(files: Mapping[UnsortedFile, Placed]) -> dict[UnsortedFile, str]:
    """Return each file's template, with {patient} for a folder of cases that begins their names or is called so."""
    folders: defaultdict[tuple[int, int], dict[UnsortedFile, str]] = defaultdict(dict)
    for file, placed in files.items():
        names = placed.template.split("/")
        for index, name in enumerate(names[:-1] if "{patient}" not in placed.template else ()):
            begins_name = re.match(rf"{re.escape(name)}[\W_]", "/".join(placed.case))
            if "{" not in name and (words_in(name) & PATIENT or (begins_name and not words_in(name) & SITE)):
                folders[len(names), index][file] = name
    templates = {file: placed.template for file, placed in files.items()}
    for (_, index), own in folders.items():
        cases = {(files[file].case, name) for file, name in own.items()}
        if len(set(own.values())) > 1 and len(cases) == len(dict(cases)):
            for file in own:
                names = templates[file].split("/")
                names[index] = "*" if "{patient}" in names else "{patient}"
                templates[file] = "/".join(names)
    return templates


def _shared_start(rows: Iterable[Sequence[str]]) -> int:
    """Return how many first items all rows have in common."""
    return len(list(itertools.takewhile(lambda items: len(set(items)) == 1, zip(*rows))))


def _factors(rows: Sequence[list[str]]) -> list[str | Column]:
    """Return the fixed texts and columns of names that are given as words and separators in turn.

    Names are cut at the separator that leaves the fewest combinations of a left and a right side, since a cohort is
    nearly the product of its raters and its structures.
    """
    distinct = {tuple(row) for row in rows}
    if len(distinct) == 1:
        return ["".join(rows[0])]
    shortest = min(map(len, distinct))
    head = min(_shared_start(distinct), shortest - 1) // 2 * 2
    tail = min(_shared_start(row[::-1] for row in distinct), shortest - 1 - head) // 2 * 2
    if head or tail:
        inner = _factors([row[head : len(row) - tail] for row in rows])
        return ["".join(rows[0][:head]), *inner, "".join(rows[0][len(rows[0]) - tail :])]
    options = []
    for place in (*range(1, shortest, 2), *range(-2, -shortest, -2)):
        left, right = {row[:place] for row in distinct}, {row[place:][1:] for row in distinct}
        # Where one side is a serial number, only the other side repeats.
        sides = sorted((len(left), len(right)))
        has_serial = any(all(_SERIAL.search("".join(row)) for row in side) for side in (left, right))
        repeats = sides[1] < len(distinct) or (has_serial and 2 * sides[0] <= len(distinct))
        if len({row[place] for row in distinct}) == 1 and repeats:
            options.append((len(left) * len(right), abs(place), place))
    if not options:
        return [Column(tuple("".join(row) for row in rows))]
    place = min(options)[-1]
    return [*_factors([row[:place] for row in rows]), rows[0][place], *_factors([row[place:][1:] for row in rows])]


@dataclass(frozen=True)
class WrittenPattern:
    """A pattern without its suffix, and the raters that it should find."""

    text: str
    raters: list[tuple[str, ...]]
    """For each path, the values of the rater's columns. There are none if all paths are by one rater."""


def written(table: PathTable, fields: Mapping[Column, str]) -> WrittenPattern:
    """Return the table's paths with a field in place of each column. Neighbours of one field become one name."""
    texts, columns = list(table.texts), list(table.columns)
    names = [fields[column] for column in columns]
    for place in reversed(range(len(columns))):
        before = texts[place]
        if place and names[place] == names[place - 1] and not re.search("[/{]", before):
            columns[place - 1] = columns[place - 1].joined(before, columns[place])
            del columns[place], names[place], texts[place]
        elif names[place] not in ("*", "part") and columns[place].values[0].isdecimal():
            label = _label(before)
            columns[place] = columns[place].after(label)
            texts[place] = before.removesuffix(label)
    parts = {name: list(dict.fromkeys(one for one, own in zip(columns, names) if own == name)) for name in names}
    marks = [name if name == "*" else placeholder(name, parts[name].index(one)) for one, name in zip(columns, names)]
    raters = list(zip(*(column.values for column in parts.get("rater", ()))))
    return WrittenPattern(PathTable(texts, columns).spelt(marks), raters)


def with_structure_field(pattern: str) -> str:
    """Return the pattern with {structure} for a structure that all paths name, so that the masks keep that name."""
    if "{structure" in pattern:
        return pattern
    start = min(pattern.rfind("/") + 1, max(0, pattern.find("{case")))
    tokens = [token for token in _TOKEN.finditer(pattern, start) if token[0].isalpha()]
    named = [token for token in tokens if words_in(token[0]) <= (ANATOMY | SIDE) - {"task", "class"}]
    organs = [token for token in named if words_in(token[0]) & ANATOMY]
    if not organs:
        return pattern
    first, end = organs[-1].span()
    for token in (*named, *reversed(named)):
        if token.start() == end + 1 and pattern[end] in _SEPARATORS:
            end = token.end()
        elif token.end() == first - 1 and pattern[first - 1] in _SEPARATORS:
            first = token.start()
    return f"{pattern[:first]}{{structure}}{pattern[end:]}"


def with_rater_field(pattern: str) -> str:
    """Return a pattern that fits one rater only with {rater} in place of that rater's name, if one can be told."""
    if "{rater" in pattern:
        return pattern
    tokens = [token for token in _TOKEN.finditer(pattern) if token[0][0] != "{"]
    telling = [token for token in tokens if words_in(token[0]) - FILLER - MODALITY - IMAGE - ANATOMY - {"slice", "z"}]
    if not telling:
        return pattern
    case = pattern.find("{case")
    first = min(telling, key=lambda token: (not words_in(token[0]) & RATER, token.start() < case, token.start()))
    end = first.end()
    for token in tokens:
        if token.start() == end + 1 and pattern[end] in _SEPARATORS and (token in telling or token[0].isdecimal()):
            end = token.end()
    return f"{pattern[: first.start()]}{{rater}}{pattern[end:]}"


def _label(text: str) -> str:
    """Return the words at the end of a text that belong to the name of the number after them, as in rater-1."""
    tokens = list(_TOKEN.finditer(text, max(text.rfind("/"), text.rfind("}"), text.rfind("*")) + 1))
    named = [token for token in tokens if words_in(token[0]) & RATER] or tokens[-1:]
    if not named or words_in(named[-1][0]) & ANATOMY - {"task", "class"}:
        return ""
    return text[named[-1].start() :]
