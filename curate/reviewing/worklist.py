"""The list of all that there is to review, worst first, and the reviewer's filters on it."""

import math
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field
from typing import NamedTuple

from curate.decisions.rulings import State, raters_by_structure
from curate.manifest.row import CaseRows
from curate.report.case_lists import sorted_findings
from curate.report.cells import Cells, alphabetical, cells_of
from curate.report.summary import Tables


@dataclass(eq=False)
class Item:
    """One structure of one case."""

    case: str
    structure: str
    raters: set[str]
    rank: float = math.inf
    """Its place in the audit's queue. A case that failed comes before all others."""
    dice: float | None = None
    reason: str = ""
    findings: list[Cells] = field(default_factory=list)
    """A finding on several raters has a row for each."""

    @property
    def statements(self) -> list[Cells]:
        """Its findings, each once."""
        return list({finding["message"]: finding for finding in self.findings}.values())

    def findings_on(self, rater: str) -> list[Cells]:
        return [finding for finding in self.findings if rater in (finding["rater"], finding["other_rater"])]

    @property
    def text(self) -> str:
        """All that a search looks through."""
        return " ".join([self.case, self.structure, *(finding["message"] for finding in self.findings)]).casefold()


class Filters(NamedTuple):
    """What the reviewer has narrowed the list to. An empty filter lets everything pass."""

    search: str = ""
    rater: str = ""
    structure: str = ""
    finding: str = ""
    state: str = ""


type StatesOf = Callable[[Item], set[State]]


class Worklist:
    def __init__(self, cases: Sequence[CaseRows], tables: Tables) -> None:
        self.cases = {case.name: case for case in cases}
        self._ratings = tables["ratings"]
        self.by_case: dict[str, dict[str, Item]] = {
            case.name: {name: Item(case.name, name, raters) for name, raters in raters_by_structure(case).items()}
            for case in cases
        }
        for entry in cells_of(tables["cases"][["case", "structure", "rank", "dice", "reason"]]):
            for item in self._items_of(entry):
                item.rank, item.dice, item.reason = entry["rank"], entry["dice"], entry["reason"]
        for finding in sorted_findings(tables["findings"]):
            for item in self._items_of(finding):
                item.findings.append(finding)
                if finding["kind"] == "failed":
                    item.rank = 0
        items = (item for own in self.by_case.values() for item in own.values())
        self._items = sorted(items, key=lambda item: item.rank)
        self.raters = sorted({row.rater for case in cases for row in case.rows if row.role.is_rater}, key=alphabetical)
        self.structures = sorted({item.structure for item in self._items}, key=alphabetical)
        self.kinds = list(dict.fromkeys(finding["kind"] for item in self._items for finding in item.findings))

    def ratings_of(self, item: Item) -> list[Cells]:
        ratings = self._ratings[self._ratings["case"] == item.case]
        return cells_of(ratings[ratings["structure"] == item.structure])

    def matching(self, filters: Filters, states_of: StatesOf) -> list[list[Item]]:
        """Return the items that pass the filters, case by case, worst first."""
        items = [item for item in self._items if _passes(item, filters, states_of)]
        if filters.rater:
            items = self._worst_for_rater(items, filters.rater)
        by_case: dict[str, list[Item]] = {}
        for item in items:
            by_case.setdefault(item.case, []).append(item)
        return list(by_case.values())

    def around(self, item: Item, filters: Filters, states_of: StatesOf) -> tuple[list[Item], list[Item]]:
        """Return the matching items before and after one, which may itself have left the state that is filtered for."""
        items = [one for own in self.matching(filters._replace(state=""), states_of) for one in own]
        place = items.index(item) if item in items else -1
        before, after = items[: max(place, 0)], items[place + 1 :]
        if filters.state:
            before, after = ([one for one in side if filters.state in states_of(one)] for side in (before, after))
        return before, after

    def _items_of(self, row: Cells) -> list[Item]:
        """Return the items that a row of a table is about. One without a structure is about its whole case."""
        own: Mapping[str, Item] = self.by_case.get(row["case"], {})
        if row["structure"] is None:
            return list(own.values())
        return [own[row["structure"]]] if row["structure"] in own else []

    def _worst_for_rater(self, items: Sequence[Item], rater: str) -> list[Item]:
        """Return first the items with a finding on this rater, and then those in which the rater's Dice is lowest."""
        own = self._ratings[self._ratings["rater"] == rater].dropna(subset="dice")
        dice = dict(zip(zip(own["case"], own["structure"]), own["dice"]))

        def urgency(item: Item) -> tuple[bool, float]:
            return not item.findings_on(rater), dice.get((item.case, item.structure), math.inf)

        return sorted(items, key=urgency)


def _passes(item: Item, filters: Filters, states_of: StatesOf) -> bool:
    if filters.structure and filters.structure != item.structure:
        return False
    if filters.rater and filters.rater not in item.raters:
        return False
    if filters.finding:
        findings = item.findings_on(filters.rater) if filters.rater else item.findings
        if all(finding["kind"] != filters.finding for finding in findings):
            return False
    if filters.search and not all(word in item.text for word in filters.search.casefold().split()):
        return False
    return not filters.state or filters.state in states_of(item)
