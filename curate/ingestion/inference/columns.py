"""Paths of one shape, cut into the texts that they share and the columns in which they differ."""

import itertools
import re
from collections import defaultdict
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass

from curate.ingestion.discovery.vocabulary import ANATOMY, RATER, SIDE, words_in

_FRAME = re.compile(r"(/|\{\w+\})")
_SEPARATOR = re.compile(r"([-_. ]+)")


@dataclass(frozen=True)
class Column:
    values: tuple[str, ...]
    """One for each path."""

    def share(self, vocabulary: frozenset[str]) -> float:
        """Of its distinct values, those that hold one of these words."""
        distinct = set(self.values)
        return sum(bool(words_in(value) & vocabulary) for value in distinct) / len(distinct)

    def after(self, text: str) -> Column:
        return Column(tuple(text + value for value in self.values))

    def joined(self, separator: str, other: Column) -> Column:
        return Column(tuple(map(separator.join, zip(self.values, other.values))))

    def follows(self, *others: Column) -> bool:
        """Whether its value can be told from the others'."""
        keys = list(zip(*(other.values for other in others)))
        return bool(others) and len(set(zip(keys, self.values))) == len(set(keys))


type Cut = list[str | Column]


def shared_start(rows: Iterable[Sequence[str]]) -> list[str]:
    return [same[0] for same in itertools.takewhile(lambda tokens: len(set(tokens)) == 1, zip(*rows))]


def shapes(paths: Sequence[tuple[str, str]]) -> Iterator[list[tuple[str, str]]]:
    """Groups of (path, suffix) with their folders and fields in the same places."""
    groups: defaultdict[tuple[object, ...], list[tuple[str, str]]] = defaultdict(list)
    for path, suffix in paths:
        cells = _FRAME.split(path)
        groups[suffix, *cells[1::2], *map(bool, cells[::2])].append((path, suffix))
    for group in groups.values():
        # In experts/reader-1 and crowd/worker-1, the first folder only sorts the raters.
        columns = [Column(values) for values in zip(*(_FRAME.split(path) for path, _ in group))]
        sorting = [
            folder
            for place, folder in enumerate(columns)
            for raters in columns[place + 1 :]
            if 1 < len(set(folder.values)) < len(set(raters.values))
            and raters.share(RATER) > 0.5
            and "{case" in group[0][0]
            and folder.follows(raters)
            and not folder.share(ANATOMY)
        ]
        keys = sorting[0].values if sorting else [""] * len(group)
        yield from ([path for path, key in zip(group, keys) if key == value] for value in dict.fromkeys(keys))


def cut(paths: Sequence[str]) -> Cut:
    """Shared texts and columns in turn, starting and ending with a text."""
    result: Cut = [""]
    for cell in zip(*map(_FRAME.split, paths)):
        for part in _factors([_SEPARATOR.split(value) for value in cell]):
            if isinstance(part, Column):
                result += [part, ""]
            else:
                result[-1] = f"{result[-1]}{part}"
    return result


def _factors(rows: Sequence[list[str]]) -> Cut:
    """Rows are words and separators in turn."""
    distinct = {tuple(row) for row in rows}
    if len(distinct) == 1:
        return ["".join(rows[0])]
    shortest = min(map(len, distinct))
    head = min(len(shared_start(distinct)), shortest - 1) // 2 * 2
    tail = min(len(shared_start(row[::-1] for row in distinct)), shortest - 1 - head) // 2 * 2
    if head or tail:
        inner = _factors([row[head : len(row) - tail] for row in rows])
        return ["".join(rows[0][:head]), *inner, "".join(rows[0][len(rows[0]) - tail :])]
    options = []
    for place in (*range(1, shortest, 2), *range(-2, -shortest, -2)):
        left, right = {row[:place] for row in distinct}, {row[place:][1:] for row in distinct}
        named = [any(words_in(" ".join(row)) & ANATOMY for row in side) for side in (left, right)]
        sided = any(words_in(row[-1]) & SIDE for row in left) or any(words_in(row[0]) & SIDE for row in right)
        repeats = max(len(left), len(right)) < len(distinct)
        if len({row[place] for row in distinct}) == 1 and not all(named) and (repeats or any(named)):
            options.append((sided and any(named), len(left) * len(right), abs(place), place))
    if not options:
        return [Column(tuple("".join(row) for row in rows))]
    place = min(options)[-1]
    return [*_factors([row[:place] for row in rows]), rows[0][place], *_factors([row[place:][1:] for row in rows])]
