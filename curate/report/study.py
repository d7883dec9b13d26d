"""The parts of the report that a study publishes: candidates, references, the field's measures, and groups."""

from collections.abc import Iterable, Mapping
from typing import TYPE_CHECKING

from curate.metrics.registry import AGAINST_OTHERS, PANEL, Measure
from curate.report.cells import Cells, alphabetical, cells_of
from curate.report.plots import Axis
from curate.report.summary import Tables, verdict_sentence

if TYPE_CHECKING:
    from pandas import DataFrame

MOST_ROWS = 200
"""Each of these tables shows this many rows. The CSV files have the rest."""
MOST_VERDICTS = 30
"""This many pairs of a candidate and a structure get their sentence and all their measures."""
NOT_BY_REFERENCE = ("jaccard", "hausdorff", "missed_objects", "extra_objects")
"""These say little that their neighbours do not, and the table is wide enough."""


class Part(list[Cells]):
    """The rows of one table that the page has room for, in the order of some of its columns."""

    def __init__(self, table: DataFrame, name: str, *order: str) -> None:
        super().__init__(cells_of(table[:MOST_ROWS]))
        self.sort(key=lambda row: [alphabetical(row[column]) for column in order])
        self.total, self.file = len(table), f"{name}.csv"


class StudySection:
    def __init__(self, tables: Tables) -> None:
        candidates, groups, pairs, classes = (tables[name] for name in ("candidates", "groups", "pairs", "classes"))
        self.candidates = Part(candidates[candidates["measure"] == "dice"], "candidates", "candidate", "structure")
        self.verdicts = [_verdict(row, candidates) for row in self.candidates[:MOST_VERDICTS]]
        differences = _values(self.candidates, "difference", "difference_low", "difference_high")
        self.difference_axis = Axis.about_zero(differences, 1.5 * max(_values(self.candidates, "margin"), default=1))

        self.references = Part(tables["references"], "references", "structure", "role", "name")
        measures = _with_values(AGAINST_OTHERS, self.references)
        self.reference_measures = [measure for measure in measures if measure.name not in NOT_BY_REFERENCE]

        self.agreement = Part(tables["agreement"].dropna(subset="dice"), "agreement", "structure")
        self.panel_measures = _with_values(PANEL, self.agreement)
        self.volumes = Part(pairs.dropna(subset="relative_difference"), "pairs", "structure", "rater", "other_rater")
        self.detection = Part(_of_lesions(tables["detection"]), "detection", "structure", "against", "role", "name")
        confused = classes[classes["structure"] != classes["other_structure"]]
        self.confusions = Part(confused, "classes", "structure", "other_structure", "rater", "other_rater")

        self.groups = Part(
            groups[groups["measure"] == "dice"], "groups", "column", "structure", "role", "name", "against"
        )
        self.group_axis = Axis.up_to_one(_values(self.groups, "mean", "mean_low"))


def _verdict(dice: Cells, candidates: DataFrame) -> tuple[str, list[Cells]]:
    """Return the sentence on one candidate and structure, and the rows of all its measures that have a value."""
    own = candidates[(candidates["candidate"] == dice["candidate"]) & (candidates["structure"] == dice["structure"])]
    return verdict_sentence(dice), cells_of(own.dropna(subset="difference"))


def _values(rows: Iterable[Cells], *columns: str) -> list[float]:
    return [row[column] for row in rows for column in columns if row[column] is not None]


def _with_values(measures: Mapping[str, Measure], part: Part) -> list[Measure]:
    return [measure for name, measure in measures.items() if _values(part, name)]


def _of_lesions(detection: DataFrame) -> DataFrame:
    """Return the rows of the structures on whose objects anybody differs. For most organs, nobody does."""
    return detection[detection["structure"].isin(detection.loc[detection["f1"] < 1, "structure"])]
