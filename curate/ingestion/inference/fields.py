"""What each column of the masks' paths stands for: by its words, or else by whether its masks overlap."""

import itertools
import random
import re
from collections import defaultdict
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field

from curate.ingestion.discovery.vocabulary import ANATOMY, CASE, IMAGE, MASK, RATER, READ, SIDE, words_in
from curate.ingestion.inference.cases import CaseName
from curate.ingestion.inference.columns import Column, Cut
from curate.ingestion.inference.specimens import CandidateFile, Overlaps

SAME, SAME_IF_NUMBERED, APART = 0.6, 0.3, 0.15
"""Mean Dice: from which masks show one thing, from which mask-1 and mask-2 do, and below which they do not."""

_PAIRS = 12


@dataclass
class Judge:
    overlaps: Overlaps
    leaning: str
    """The field that a doubtful column gets. If the patterns depend on it, they are not sure."""
    other: str = "structure"
    """What masks that do not overlap differ in."""
    doubts: list[str] = field(default_factory=list)

    def fields(self, cut: Cut, masks: Sequence[Mapping[CaseName, CandidateFile]]) -> dict[Column, str]:
        """`masks` has an entry for each path. A column that says nothing of its own gets `*`."""
        leads = {column: str(lead) for lead, column in zip(cut[::2], cut[1::2]) if isinstance(column, Column)}
        fields = {column: name for column, lead in leads.items() if (name := self._by_words(column, lead))}
        cases: defaultdict[CaseName, list[int]] = defaultdict(list)
        for row, own in enumerate(masks):
            for case in own:
                cases[case].append(row)
        raters = [column for column in fields if fields[column] == "rater"]
        for column in leads:
            per_case = all(len({column.values[row] for row in rows}) == 1 for rows in cases.values())
            if column not in fields and (per_case or column.follows(*raters)):
                fields[column] = "*"
        unknown = [column for column in leads if column not in fields]
        if len(unknown) == 1 and not raters and "structure" in fields.values() and self.other == "structure":
            return fields | {unknown[0]: "rater"}
        if not unknown:
            return fields

        dice = {column: self._dice(column, list(leads), cases, masks) for column in (*raters[:1], *unknown)}
        if not raters:
            best = max(unknown, key=lambda column: dice[column] or 0)
            numbered = (words_in(leads[best].rpartition("/")[2]) | words_in(best.values[0])) & (MASK | {"r"})
            if (dice[best] or 0) >= (SAME_IF_NUMBERED if numbered else SAME):
                raters, fields[best] = [best], "rater"
                unknown.remove(best)
        agreement = dice[raters[0]] if raters else None
        for column in unknown:
            overlap = dice[column]
            if self.other == "case" and raters and any(map(str.isdecimal, column.values[0])):
                fields[column] = "case"
            elif overlap is not None and overlap < max(APART, 0.7 * (agreement or 0)):
                fields[column] = self.other
            elif overlap and agreement and overlap >= 0.9 * agreement and not column.values[0].isdecimal():
                fields[column] = "rater"
            else:
                fields[column] = self.other if self.leaning != "rater" else "rater"
                self.doubts += column.values
        return fields

    def _by_words(self, column: Column, lead: str) -> str | None:
        *_, folder, start = ["", *re.sub(r"\{\w+\}", "/", lead).split("/")]
        numbered = all(value.isdecimal() for value in column.values)
        label = words_in(re.sub(r".*?([^\W\d_]*)[-_. ]*$", r"\1", start)) if numbered else frozenset()
        if self.other == "case" and (column.share(CASE | IMAGE) > 0.5 or label & (CASE | IMAGE)):
            return "case"
        if column.share(RATER) > 0.5 and not column.share(ANATOMY):
            return "rater"
        may_be_initials = all(value.isalpha() and len(value) < 3 for value in column.values)
        if (
            column.share(ANATOMY) >= (1 if may_be_initials else 0.3)
            or column.share(SIDE - {"r", "l"}) == 1
            or label & {"task", "class"}
        ):
            return "structure"
        if column.share(READ) > 0.5 or label & READ:
            return "read"
        under_raters = not start and words_in(folder) & RATER and not re.search(r"\d", folder)
        return (
            "rater" if (self.other != "case" and (words_in(start) & RATER or under_raters)) or label & RATER else None
        )

    def _dice(
        self,
        column: Column,
        columns: Sequence[Column],
        cases: Mapping[CaseName, Sequence[int]],
        masks: Sequence[Mapping[CaseName, CandidateFile]],
    ) -> float | None:
        """Between masks of one case that differ only in this column, and in those that follow from it."""
        fixed = [other for other in columns if not other.follows(column)]
        groups: defaultdict[tuple[object, ...], list[CandidateFile]] = defaultdict(list)
        for case, rows in cases.items():
            for row in rows:
                groups[case, *(other.values[row] for other in fixed)].append(masks[row][case])
        chooser = random.Random(0)
        several = [group for group in groups.values() if len(group) > 1]
        pairs = [
            pair
            for group in chooser.sample(several, min(len(several), _PAIRS))
            for pair in itertools.combinations(chooser.sample(group, min(len(group), 5)), 2)
        ]
        return self.overlaps.mean(chooser.sample(pairs, min(len(pairs), _PAIRS)))
