"""The parts of the report that a study publishes: candidates, references, the field's measures, and groups."""

from collections.abc import Iterable, Mapping
from dataclasses import dataclass
from typing import TYPE_CHECKING

from curate.metrics.registry import AGAINST_OTHERS, PANEL, Measure
from curate.report.cells import Cells, alphabetical, cells_of
from curate.report.plots import Axis
from curate.report.summary import Tables
from curate.report.verdicts import verdict_sentence

if TYPE_CHECKING:
    from pandas import DataFrame

MOST_ROWS = 200
"""Each of these tables shows this many rows. The CSV files have the rest."""
MOST_VERDICTS = 30
"""This many pairs of a candidate and a structure get their sentence and all their measures."""
NOT_BY_REFERENCE = ("jaccard", "hausdorff", "missed_objects", "extra_objects")
"""These say little that their neighbours do not, and the table is wide enough."""


@dataclass(frozen=True)
class Part:
    """The rows of one table that the page has room for."""

    rows: list[Cells]
    total: int
    file: str

    def __bool__(self) -> bool:
        return bool(self.rows)


@dataclass(frozen=True)
class CandidateVerdict:
    """One candidate on one structure."""

    sentence: str
    measures: list[Cells]
    """Its rows of the table `candidates` that have a value."""


@dataclass(frozen=True)
class StudySection:
    candidates: Part
    """The rows whose measure is Dice."""
    verdicts: list[CandidateVerdict]
    difference_axis: Axis
    references: Part
    reference_measures: list[Measure]
    agreement: Part
    panel_measures: list[Measure]
    volumes: Part
    detection: Part
    confusions: Part
    groups: Part
    group_axis: Axis


def study_section(tables: Tables) -> StudySection:
    candidates, groups, pairs, classes = (tables[name] for name in ("candidates", "groups", "pairs", "classes"))
    on_dice = _part(candidates[candidates["measure"] == "dice"], "candidates", "candidate", "structure")
    references = _part(tables["references"], "references", "structure", "role", "name")
    agreement = _part(tables["agreement"].dropna(subset="dice"), "agreement", "structure")
    by_group = _part(groups[groups["measure"] == "dice"], "groups", "column", "structure", "role", "name", "against")
    confused = classes[classes["structure"] != classes["other_structure"]]
    return StudySection(
        candidates=on_dice,
        verdicts=[_verdict(row, candidates) for row in on_dice.rows[:MOST_VERDICTS]],
        difference_axis=Axis.about_zero(
            _values(on_dice.rows, "difference", "difference_low", "difference_high"),
            least=1.5 * max(_values(on_dice.rows, "margin"), default=1),
        ),
        references=references,
        reference_measures=[
            measure for measure in _with_values(AGAINST_OTHERS, references) if measure.name not in NOT_BY_REFERENCE
        ],
        agreement=agreement,
        panel_measures=_with_values(PANEL, agreement),
        volumes=_part(pairs.dropna(subset="relative_difference"), "pairs", "structure", "rater", "other_rater"),
        detection=_part(_of_lesions(tables["detection"]), "detection", "structure", "against", "role", "name"),
        confusions=_part(confused, "classes", "structure", "other_structure", "rater", "other_rater"),
        groups=by_group,
        group_axis=Axis.up_to_one(_values(by_group.rows, "mean", "mean_low")),
    )


def _part(table: DataFrame, name: str, *order: str) -> Part:
    rows = sorted(cells_of(table[:MOST_ROWS]), key=lambda row: [alphabetical(row[column]) for column in order])
    return Part(rows, len(table), f"{name}.csv")


def _verdict(dice: Cells, candidates: DataFrame) -> CandidateVerdict:
    own = candidates[(candidates["candidate"] == dice["candidate"]) & (candidates["structure"] == dice["structure"])]
    return CandidateVerdict(verdict_sentence(dice), cells_of(own.dropna(subset="difference")))


def _values(rows: Iterable[Cells], *columns: str) -> list[float]:
    return [row[column] for row in rows for column in columns if row[column] is not None]


def _with_values(measures: Mapping[str, Measure], part: Part) -> list[Measure]:
    return [measure for name, measure in measures.items() if _values(part.rows, name)]


def _of_lesions(detection: DataFrame) -> DataFrame:
    """Return the rows of the structures on whose objects anybody differs. For most organs, nobody does."""
    return detection[detection["structure"].isin(detection.loc[detection["f1"] < 1, "structure"])]
