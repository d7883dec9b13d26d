"""The audit arranged by case: the review queue, the findings, and each rater's own cases."""

from collections import defaultdict
from dataclasses import dataclass, field
from typing import TYPE_CHECKING

from curate.findings import KINDS
from curate.report.cells import Cells, alphabetical, cells_of
from curate.report.privacy import without_paths
from curate.report.summary import Tables, mask_findings
from curate.text import sentence

if TYPE_CHECKING:
    from pandas import DataFrame

MAX_QUEUE_LINES = 7500
"""The report's queue holds this many lines, where each case and each of its findings is one."""
MAX_RATINGS = 3000
"""The lists of raters' cases share this many rows, though each has at least `FEWEST_RATINGS`."""
FEWEST_RATINGS = 3


@dataclass
class QueuedCase:
    """One case of the review queue, with all its structures."""

    rank: int
    name: str
    entries: list[Cells] = field(default_factory=list)
    """Its rows of the table `cases`, one a structure, worst first."""
    findings: list[Cells] = field(default_factory=list)
    """Its findings, most urgent first. One that concerns several raters is listed once."""
    raters: list[str] = field(default_factory=list)
    """The raters whom its findings name, or else the one who is furthest from the others."""

    @property
    def dice(self) -> float | None:
        """The lowest Dice among its structures."""
        return min((entry["dice"] for entry in self.entries if entry["dice"] is not None), default=None)


@dataclass(frozen=True)
class RaterCases:
    """The head of one rater's cases: those with findings, and then those with the lowest Dice."""

    rater: str
    rows: list[Cells]
    """Rows of the table `ratings`, each with the `kinds` of its findings."""
    total: int


def sorted_findings(findings: DataFrame) -> list[Cells]:
    """Return the findings, most urgent first, and otherwise in the order of the names that are shown."""
    urgency = {kind: place for place, kind in enumerate(KINDS)}

    def order(row: Cells) -> tuple[object, ...]:
        return urgency.get(row["kind"], 0), *(alphabetical(row[column]) for column in ("case", "structure", "rater"))

    return sorted(cells_of(findings), key=order)


def failures(tables: Tables) -> list[Cells]:
    """Return the findings on failed cases, without the paths in their causes."""
    findings = tables["findings"]
    rows = sorted_findings(findings[findings["kind"] == "failed"])
    return [{**row, "message": sentence(without_paths(row["message"]))} for row in rows]


def review_queue(tables: Tables) -> list[QueuedCase]:
    """Return every audited case, in the order of its worst structure."""
    queue: dict[str, QueuedCase] = {}
    for entry in cells_of(tables["cases"].drop(columns="why_null")):
        if entry["case"] not in queue:
            queue[entry["case"]] = QueuedCase(len(queue) + 1, entry["case"])
        queue[entry["case"]].entries.append(entry)

    listed = set()
    for finding in sorted_findings(mask_findings(tables["findings"])):
        if case := queue.get(finding["case"]):
            for rater in (finding["rater"], finding["other_rater"]):
                if rater and rater not in case.raters:
                    case.raters.append(rater)
            if (statement := (case.name, finding["structure"], finding["message"])) not in listed:
                listed.add(statement)
                case.findings.append(finding)

    furthest = _furthest_raters(tables["ratings"])
    for case in queue.values():
        if not case.findings and (rater := furthest.get((case.name, case.entries[0]["structure"]))):
            case.raters.append(rater)
    return list(queue.values())


def queue_head(queue: list[QueuedCase]) -> list[QueuedCase]:
    """Return as much of the queue as the report has room for."""
    lines = 0
    for place, case in enumerate(queue):
        lines += 1 + len(case.findings)
        if lines > MAX_QUEUE_LINES:
            return queue[: max(place, 1)]
    return queue


def cases_by_rater(tables: Tables) -> list[RaterCases]:
    kinds = defaultdict(list)
    for finding in sorted_findings(mask_findings(tables["findings"])):
        kinds[finding["case"], finding["structure"], finding["rater"]].append(finding["kind"])

    ratings = tables["ratings"][["case", "structure", "rater", "dice", "volume_bias"]]
    ratings = ratings.drop_duplicates(["case", "structure", "rater"])
    keys = list(zip(ratings["case"], ratings["structure"], ratings["rater"]))
    ratings = ratings.assign(kinds=[kinds.get(key, []) for key in keys], sound=[key not in kinds for key in keys])
    by_rater = ratings.sort_values(["sound", "dice", "case", "structure"]).groupby("rater")
    totals = by_rater.size()
    heads = defaultdict(list)
    for row in cells_of(by_rater.head(max(MAX_RATINGS // max(len(totals), 1), FEWEST_RATINGS))):
        heads[row["rater"]].append(row)
    return [RaterCases(rater, heads[rater], int(totals[rater])) for rater in sorted(heads, key=alphabetical)]


def _furthest_raters(ratings: DataFrame) -> dict[tuple[str, str], str]:
    """Return the rater with the lowest Dice for each case and structure, unless several share it, as two always do."""
    entry = ["case", "structure"]
    ratings = ratings.dropna(subset="dice").drop_duplicates([*entry, "rater"])
    lowest = ratings[ratings["dice"] == ratings.groupby(entry)["dice"].transform("min")]
    lowest = lowest.drop_duplicates(entry, keep=False)
    return dict(zip(zip(lowest["case"], lowest["structure"]), lowest["rater"]))
