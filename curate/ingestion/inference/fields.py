"""What each column of the masks' names stands for, judged by how the masks of a case overlap."""

import itertools
import re
from collections import Counter
from collections.abc import Collection, Hashable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from statistics import fmean

from curate.ingestion.checks.evidence import Drawing
from curate.ingestion.checks.voters import APART, SAME_THING, are_nested
from curate.ingestion.discovery.vocabulary import ANATOMY, MASK, RATER, READ, SIDE, words_in
from curate.ingestion.groups import grouped, lists_by_key
from curate.ingestion.inference.columns import Column, PathTable
from curate.text import listed

_LOOSELY_ALIKE = 0.25
"""The Dice from which masks may be different raters' of one hard structure, if something else speaks for that."""

_WORD_BONUS = 0.1
"""What a word such as "reader" adds to a column's Dice. It settles ties, and never outweighs the masks."""

_SIZE_BONUS = 0.015
"""What each of a column's first values adds, since raters tend to be more than repeats or versions."""

_CLASS_WORDS = frozenset({"task", "class", "label", "structure", "organ"})


@dataclass
class Meanings:
    """The field of each column, and what was not clear."""

    fields: dict[Column, str] = field(default_factory=dict)
    """A column that says nothing of its own has `*`."""
    only: dict[Column, str] = field(default_factory=dict)
    """The one value to use, of each column whose files repeat each other."""
    is_anonymous: bool = False
    doubts: list[str] = field(default_factory=list)
    alternatives: list[dict[Column, str]] = field(default_factory=list)
    """For each doubt, the fields that the other answer would change."""

    def doubt(self, column: Column, question: str, other_field: str) -> None:
        self.doubts.append(f"{listed(column.values, 3)} {question}")
        self.alternatives.append({column: other_field})


@dataclass
class ColumnReader:
    """Gives the columns of one table their fields."""

    table: PathTable
    cases: Sequence[Collection[Hashable]]
    """For each row, the cases that have it."""
    drawings: Mapping[Hashable, Mapping[int, Drawing]]
    """For each sampled case, the drawing of each row, unless that is empty."""

    def __post_init__(self) -> None:
        self._rows_of = lists_by_key((case, row) for row, cases in enumerate(self.cases) for case in cases)

    def read(self) -> Meanings:
        """Return the field of each column: first the raters', and then the others' by comparison with that."""
        meanings = Meanings()
        columns = list(dict.fromkeys(self.table.columns))
        for column in sorted(columns, key=lambda one: -len(set(one.values))):
            rest = [other for other in columns if other != column]
            if rest and not self._recurs(column) and self._tell_rows_apart(rest):
                meanings.fields[column] = "*"
                columns.remove(column)
        rater = self._rater_column(columns, meanings)
        if rater:
            meanings.fields[rater] = "rater"
            meanings.is_anonymous = not self._recurs(rater)
        # A finer column is judged first, so that the pieces of one name, such as left and kidney, end up in one field.
        for column in sorted(columns, key=lambda one: -len(set(one.values))):
            if column in meanings.fields:
                continue
            leader = next((other for other in columns if other in meanings.fields and column.follows(other)), None)
            # An anonymous reader's number gives away which object was drawn, but is no part of that object's name.
            agreement = self._agreement(column) if leader == rater else None
            if leader and (agreement is None or agreement >= APART):
                meanings.fields[column] = meanings.fields[leader] if self.table.are_neighbours(column, leader) else "*"
            else:
                meanings.fields[column] = self._field(column, rater, columns, meanings)
        return meanings

    def _recurs(self, column: Column) -> bool:
        """Whether its values come back in other cases, as people do and serial numbers do not."""
        cases = Counter(value for rows in self._rows_of.values() for value in {column.values[row] for row in rows})
        return len(self._rows_of) < 2 or sum(count > 1 for count in cases.values()) > 0.25 * len(cases)

    def _tell_rows_apart(self, columns: Sequence[Column]) -> bool:
        keys = list(zip(*(column.values for column in columns)))
        return all(len({keys[row] for row in rows}) == len(rows) for rows in self._rows_of.values())

    def _label(self, column: Column) -> frozenset[str]:
        """Return the words of the column itself, and the word before it if its values are bare numbers."""
        own = frozenset.intersection(*map(words_in, column.values))
        if not all(value.isdecimal() for value in column.values):
            return own
        return words_in(re.sub(r"(?s).*?([^\W\d_]*)[-_. ]*$", r"\1", self.table.text_before(column)))

    def _says_rater(self, column: Column) -> bool:
        return bool(self._label(column) & RATER) or (column.share(RATER) > 0.5 and not column.share(ANATOMY))

    def _says_structure(self, column: Column) -> bool:
        may_be_initials = all(value.isalpha() and len(value) < 3 for value in column.values)
        is_anatomy = column.share(ANATOMY) >= (1 if may_be_initials else 0.5) and not column.is_numbered
        return is_anatomy or column.share(SIDE - {"r", "l"}) == 1

    def _best_matches(self, column: Column) -> Iterator[tuple[bool, Drawing, Drawing]]:
        """Yield each drawing with its best match under each value of the column, and whether that value is its own."""
        recurs = self._recurs(column)
        for drawings in self.drawings.values():
            by_value = grouped(drawings, lambda row: column.values[row])
            for row, drawing in drawings.items():
                # An anonymous reader may have a new name for each object, so all other names count as one.
                own = next(rows for rows in by_value if row in rows)
                for rows in by_value if recurs else (own, [other for other in drawings if other not in own]):
                    if others := [drawings[other] for other in rows if other != row]:
                        yield row in rows, drawing, max(others, key=drawing.dice)

    def _pairs(self, column: Column, fixed: Sequence[Column]) -> list[tuple[Drawing, Drawing]]:
        """Return the pairs of one case's drawings that differ in the column and agree in the fixed ones."""
        return [
            (drawings[first], drawings[second])
            for drawings in self.drawings.values()
            for rows in grouped(drawings, lambda row: tuple(other.values[row] for other in fixed))
            for first, second in itertools.combinations(rows, 2)
            if column.values[first] != column.values[second]
        ]

    def _agreement(self, column: Column) -> float | None:
        """Return how well a mask is matched under the column's other values, which is the Dice of raters."""
        scores = [first.dice(second) for is_own, first, second in self._best_matches(column) if not is_own]
        return fmean(scores) if scores else None

    def _rater_column(self, columns: Sequence[Column], meanings: Meanings) -> Column | None:
        """Return the column whose values each hold the same things once, if there is one."""

        def likelihood(column: Column) -> float:
            within = [first.dice(second) for is_own, first, second in self._best_matches(column) if is_own]
            score = (self._agreement(column) or 0) - fmean(within or [0]) / 2
            if self._says_rater(column):
                score += _WORD_BONUS
            if self._label(column) & READ:
                score -= _WORD_BONUS
            return score + _SIZE_BONUS * min(5, len(set(column.values)))

        possible = [column for column in columns if not self._says_structure(column) and not self._repeats(column)]
        best = max(possible or [one for one in columns if not self._says_structure(one)], key=likelihood, default=None)
        if best is None:
            return None
        agreement = self._agreement(best)
        others = [column for column in columns if not column.follows(best)]
        if self._says_rater(best) or (agreement is None and any(map(self._says_structure, others))):
            return best
        if agreement is not None and agreement < APART:
            return None
        is_nested = are_nested([(first, second) for is_own, first, second in self._best_matches(best) if not is_own])
        is_supported = bool(others) or bool(self._label(best) & (MASK | {"r"}))
        is_clear = agreement is not None and (
            (agreement >= SAME_THING and not is_nested) or (agreement >= _LOOSELY_ALIKE and is_supported)
        )
        if not is_clear:
            meanings.doubt(best, "may be raters or structures", "structure")
        return best

    def _repeats(self, column: Column) -> bool:
        """Whether the files that differ only in this column hold the same lines."""
        pairs = self._pairs(column, [other for other in self.table.columns if not other.follows(column)])
        return bool(pairs) and all(first.repeats(second) for first, second in pairs)

    def _field(self, column: Column, rater: Column | None, columns: Sequence[Column], meanings: Meanings) -> str:
        """Return the field of a column in which the files of one rater differ."""
        if column.share(READ) > 0.5 or self._label(column) & READ:
            return "read"
        if rater and self._repeats(column):
            meanings.only[column] = self._steadiest(column, rater, meanings)
            return "*"
        if self._says_structure(column):
            return "structure"
        fixed = [other for other in columns if not other.follows(column)]
        pairs = self._pairs(column, fixed) or self._pairs(column, [rater] if rater else [])
        dice = fmean(first.dice(second) for first, second in pairs) if pairs else 0
        agreement = self._agreement(rater) if rater else None
        # Two masks of one thing differ by about as much as two raters do. Different things differ by clearly more.
        if rater and agreement and dice >= max(0.8 * agreement, 1 - 1.6 * (1 - agreement) - 0.02):
            combinations = len(set(zip(rater.values, column.values)))
            is_product = combinations == len(set(rater.values)) * len(set(column.values))
            if not is_product and not column.is_numbered:
                return "rater"
            meanings.doubt(column, "may be repeats by one rater, or part of the raters' names", "rater")
            return "read"
        if dice < APART and not self._recurs(column) and not column.share(ANATOMY) and column.is_numbered:
            return "part"
        if dice < APART and column.is_numbered and not self._label(column) & _CLASS_WORDS:
            return self._part_or_structure(column, rater, fixed, meanings)
        return "structure"

    def _part_or_structure(
        self, column: Column, rater: Column | None, fixed: Sequence[Column], meanings: Meanings
    ) -> str:
        """Return "part" for numbers that only count the objects of a structure, and "structure" for those that name."""
        if rater:
            same_number = self._pairs(rater, [column, *(other for other in fixed if other != rater)])
            mismatches = sum(first.dice(second) < APART for first, second in same_number)
            if mismatches > 0.15 * len(same_number) and (self._agreement(rater) or 0) >= SAME_THING:
                return "part"
        numbers = [int(re.findall(r"\d{1,9}", value)[-1]) for value in column.values]
        others = [other for other in fixed if other != rater]
        used = {
            frozenset(numbers[row] for row in same)
            for rows in self._rows_of.values()
            for same in grouped(rows, lambda row: tuple(other.values[row] for other in others))
        }
        counts_up = all(sorted(own) == list(range(min(numbers), min(numbers) + len(own))) for own in used)
        if not counts_up or len(used) == 1:
            return "structure"
        # Classes may happen to fill up from the first in two ways, but hardly in three.
        is_clear = others or len(used) > 2 or meanings.is_anonymous or self._label(column) & (ANATOMY | {"instance"})
        if not is_clear:
            meanings.doubt(column, "may count the objects of one structure, or be different structures", "structure")
        return "part"

    def _steadiest(self, column: Column, rater: Column, meanings: Meanings) -> str:
        """Return the value under which raters agree best on label values: classes do, and objects' numbers do not."""
        fixed = [other for other in self.table.columns if not other.follows(rater)]
        scores = {}
        for value in sorted(set(column.values), key=lambda text: (len(text), text)):
            own = {
                id(drawing)
                for drawings in self.drawings.values()
                for row, drawing in drawings.items()
                if column.values[row] == value
            }
            pairs = [pair for pair in self._pairs(rater, fixed) if id(pair[0]) in own]
            parts = sum(len(first.parts) for first, _ in pairs)
            scores[value] = round(fmean([first.dice_by_value(second) for first, second in pairs] or [0]), 2), parts
        best = max(scores, key=scores.__getitem__)
        rivals = [value for value in scores if value != best and scores[value][0] > scores[best][0] - 0.05]
        if rivals:
            meanings.doubts.append(f"{listed([best, *rivals], 3)} hold the same outlines, and only one can vote")
        return best
