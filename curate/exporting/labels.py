"""One value for each structure across a cohort, so that label 2 means the same in every file."""

import itertools
from collections import Counter, defaultdict
from collections.abc import Iterable, Mapping
from dataclasses import dataclass

from curate.exporting.names import file_names
from curate.formats import format_named
from curate.manifest.row import Row


@dataclass(frozen=True)
class Labels:
    numbers: Mapping[str, int]
    """Distinct across the cohort, and the sources' own values wherever they allow it."""
    mapped: frozenset[str]
    """The structures that share a file with another somewhere."""
    steady: frozenset[str]
    """The structures to which every source gives one and the same value in a label map."""
    stems: Mapping[str, str]
    """The name of a file that holds this structure alone."""

    @staticmethod
    def of(rows: Iterable[Row], issued: Mapping[str, tuple[int, bool]] = {}) -> Labels:
        """`issued` has the number of each structure in files that are to stay, and whether it was mapped."""
        used: defaultdict[str, Counter[int | None]] = defaultdict(Counter)
        in_file, numbered = defaultdict(set), set()
        for row in rows:
            used[row.structure.name][row.structure.label] += 1
            in_file[row.mask.files[0]].add(row.structure.name)
            if "overlap" in format_named(row.mask.format).can:
                numbered.add(row.structure.name)
        sharing = {name for names in in_file.values() if len(names) > 1 for name in names}
        mapped = frozenset(name for name in used if (issued[name][1] if name in issued else name in sharing))
        numbers = {name: issued[name][0] for name in used if name in issued}
        for name in sorted(mapped - numbers.keys()):
            label = max(used[name], key=lambda value: (used[name][value], -(value or 0)))
            if label and label not in numbers.values():
                numbers[name] = label
        free = (number for number in itertools.count(1) if number not in numbers.values())
        for name in sorted(used.keys() - numbers.keys()):
            numbers[name] = next(free)
        steady = frozenset(name for name in used if len(used[name]) == 1) - numbered
        return Labels(numbers, mapped, steady, file_names(used))

    def affecting(self, rows: Iterable[Row], gathered: bool) -> list[object]:
        """The part of this that decides how these rows are written, if `gathered` into shared files or not."""
        names = sorted({row.structure.name for row in rows})
        numbers = {name: self.numbers[name] for name in names if gathered or name in self.mapped}
        return [(numbers.get(name), name in self.mapped, name in self.steady, self.stems[name]) for name in names]
