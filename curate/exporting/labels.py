"""One value for each structure across a cohort, so that label 2 means the same in every file."""

import itertools
from collections import Counter, defaultdict
from collections.abc import Iterable, Mapping
from dataclasses import dataclass
from pathlib import Path

from curate.exporting.names import file_names
from curate.formats import format_named
from curate.manifest.row import Row


@dataclass(frozen=True)
class Labels:
    """How each structure of a cohort is numbered and named in the files that are written."""

    numbers: Mapping[str, int]
    """A different value for each structure. It is the raters' own wherever their files allow that."""
    mapped: frozenset[str]
    """The structures that share a file with another somewhere, and so need their number."""
    consistent: frozenset[str]
    """The structures to which all raters' files give the same label value."""
    stems: Mapping[str, str]
    """The name of a file that holds this structure alone."""
    nested: frozenset[str] = frozenset()
    """The structures that take a label value which another takes too, as an organ does that of its tumour."""

    @staticmethod
    def of(rows: Iterable[Row], issued: Mapping[str, tuple[int, bool]] = {}) -> Labels:
        """Number the rows' structures. `issued` gives the number that earlier files keep, and whether it was mapped."""
        value_counts: defaultdict[str, Counter[int | None]] = defaultdict(Counter)
        names_in_file: defaultdict[Path, set[str]] = defaultdict(set)
        names_of_key: defaultdict[tuple[Path, str], set[str]] = defaultdict(set)
        only_counted = set()
        for row in rows:
            value_counts[row.structure.name][row.structure.label] += 1
            names_in_file[row.mask.files[0]].add(row.structure.name)
            for key in row.keys:
                names_of_key[row.mask.files[0], key].add(row.structure.name)
            # In a format whose segments may overlap, their numbers only count them, and are no label values.
            if "overlap" in format_named(row.mask.format).can:
                only_counted.add(row.structure.name)

        sharing = {name for names in names_in_file.values() if len(names) > 1 for name in names}
        mapped = frozenset(name for name in value_counts if (issued[name][1] if name in issued else name in sharing))
        numbers = {name: issued[name][0] for name in value_counts if name in issued}
        for name in sorted(mapped - numbers.keys()):
            usual = _commonest(value_counts[name])
            if usual and usual not in numbers.values():
                numbers[name] = usual
        free_numbers = (number for number in itertools.count(1) if number not in numbers.values())
        for name in sorted(value_counts.keys() - numbers.keys()):
            numbers[name] = next(free_numbers)
        consistent = frozenset(name for name, counts in value_counts.items() if len(counts) == 1) - only_counted
        nested = frozenset(name for names in names_of_key.values() if len(names) > 1 for name in names)
        return Labels(numbers, mapped, consistent, file_names(value_counts), nested)

    def issued(self) -> dict[str, tuple[int, bool]]:
        """Return what `of` needs in order to number these structures in the same way again."""
        return {name: (number, name in self.mapped) for name, number in sorted(self.numbers.items())}

    def affecting(self, rows: Iterable[Row], gathered: bool) -> list[object]:
        """Return the part of the numbering that decides how these rows are written, to tell when files are stale.

        `gathered` says whether structures from separate files come to share one, in which case all need a number.
        """
        names = sorted({row.structure.name for row in rows})
        numbers = {name: self.numbers[name] for name in names if gathered or name in self.mapped}
        return [(numbers.get(name), name in self.mapped, name in self.consistent, self.stems[name]) for name in names]


def _commonest(counts: Counter[int | None]) -> int | None:
    """Return the value that is used most often, and of several such the lowest."""
    return max(counts, key=lambda value: (counts[value], -(value or 0)))
