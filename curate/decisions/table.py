"""decisions.csv: reading it as people and spreadsheets save it, and changing it without losing their cells."""

import csv
import difflib
import io
import itertools
import re
from collections.abc import Collection, Iterable, Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass, replace
from functools import cached_property
from pathlib import Path
from typing import NamedTuple

from curate.decisions import hashes
from curate.decisions.rulings import Action, Decision, by_case, raters_by_structure
from curate.errors import InputError
from curate.files import atomic
from curate.grid import Triple, triple
from curate.ingestion.discovery.table_cells import read_sheet
from curate.manifest.row import CaseRows
from curate.report.spreadsheet import guarded, unguarded
from curate.text import compact, listed, plain

DECISIONS = "decisions.csv"
COLUMNS = ("case", "structure", "decision", "rater", "note", "object", "time", "masks_hash", "consensus_hash")
SHOWN_PROBLEMS = 10
"""An error lists this many of the rows that are wrong."""
_SWALLOWED_ROW = re.compile(rf"\n.*[,;\t|] *({'|'.join(Action)}) *([,;\t|]|$)", re.IGNORECASE | re.MULTILINE)
"""A later line of a cell that holds a decision between separators, as after a quotation mark that is never closed."""


class _Row(NamedTuple):
    cells: list[str]
    decision: Decision | None
    """None if nothing has been decided in this row, or if its case has left the cohort."""


@dataclass(frozen=True)
class DecisionTable:
    """The rows of decisions.csv, each with its cells as they were found."""

    header: Sequence[str] = COLUMNS
    rows: Sequence[_Row] = ()
    title: Sequence[Sequence[str]] = ()
    """The rows above the header."""
    separator: str = ","

    @property
    def decisions(self) -> list[Decision]:
        return [row.decision for row in self.rows if row.decision]

    @cached_property
    def by_case(self) -> dict[str, list[Decision]]:
        return by_case(self.decisions)

    @staticmethod
    def read(
        folder: Path, cases: Iterable[CaseRows], former_cases: Mapping[str, str], typed: Mapping[str, str] | None = None
    ) -> DecisionTable:
        """Read the folder's decisions, if it has any, with the names in them spelled as the cohort spells them.

        A row that cannot be followed is an error, unless its case has left the cohort. `former_cases` gives the hash of
        the files of each case that ever had a decision, by which its decisions follow a case that is renamed. `typed`
        is what `DecidedCohort.keep_typed` kept.
        """
        path = folder / DECISIONS
        if not path.exists():
            return DecisionTable()
        sheet = read_sheet(path, _is_header, "the columns case and decision")
        columns = _columns(sheet.header)
        if repeated := {name for name in COLUMNS if columns.count(name) > 1}:
            raise InputError(f"{path}: it has two columns named {listed(repeated)}. Rename or remove one.")
        parser = _Parser({case.name: case for case in cases}, former_cases)
        rows, numbers, problems = [], {}, []
        for number, values in sheet.rows:
            cells = ["" if value is None else str(value) for value in values]
            try:
                decision = parser.decision(dict.fromkeys(COLUMNS, "") | dict(zip(columns, map(unguarded, cells))))
            except InputError as error:
                problems.append(f"{path}, row {number}: {error}")
                continue
            if decision:
                if typed and decision.is_typed_judgement:
                    decision = replace(decision, first_files=typed.get(decision.key, ""))
                numbers[decision] = number
            rows.append(_Row(cells, decision))
        for decisions in by_case(numbers).values():
            for first, second in itertools.combinations(decisions, 2):
                if first.contradicts(second):
                    pair = f"rows {numbers[first]} and {numbers[second]}"
                    problems.append(f"{path}, {pair}: they contradict each other on case {first.case}. Remove one.")
        if len(problems) > SHOWN_PROBLEMS:
            problems[SHOWN_PROBLEMS:] = [f"And {len(problems) - SHOWN_PROBLEMS:,} more."]
        if problems:
            raise InputError("\n".join(problems))
        return DecisionTable(sheet.header, rows, *_title_and_separator(path))

    def changed(self, removed: Collection[Decision], added: Iterable[Decision]) -> DecisionTable:
        """Return the table without some decisions and with others.

        A row that holds anything of the user's own is not removed: only its cell `decision` is emptied.
        """
        header = [*self.header, *(name for name in COLUMNS if name not in _columns(self.header))]
        columns, padding = _columns(header), [""] * (len(header) - len(self.header))
        rows = []
        for row in self.rows:
            cells = row.cells + padding
            if row.decision not in removed:
                rows.append(_Row(cells, row.decision))
            elif _holds_own_text(cells, columns):
                cells[columns.index("decision")] = ""
                rows.append(_Row(cells, None))
        for decision in added:
            values = _cells(decision)
            rows.append(_Row([str(guarded(values.get(name, ""))) for name in columns], decision))
        return replace(self, header=header, rows=rows)

    def write(self, folder: Path) -> None:
        # The user's own cells go back as they were, even formulas. Those of the app were guarded when they were added.
        with atomic(folder / DECISIONS) as partial, partial.open("w", encoding="utf-8-sig", newline="") as file:
            rows = [*self.title, self.header, *(row.cells for row in self.rows)]
            csv.writer(file, delimiter=self.separator).writerows(rows)


def _title_and_separator(path: Path) -> tuple[list[list[str]], str]:
    """Return the rows above the header and the separator, which the user's spreadsheet expects to find again."""
    text = path.read_text("utf-8-sig")
    for separator in ",;\t|":
        title: list[list[str]] = []
        # A wrong separator may leave a quotation mark open, and so make one overlong cell.
        with suppress(csv.Error):
            for row in csv.reader(io.StringIO(text), delimiter=separator, skipinitialspace=True):
                if _is_header(row):
                    return title, separator
                title.append(row)
    return [], ","


def _holds_own_text(cells: Sequence[str], columns: Sequence[str]) -> bool:
    """Whether a row has a cell in a column of the user's own, or a note that was not written in the app."""
    filled = {name for name, cell in zip(columns, cells) if cell}
    return bool(filled - set(COLUMNS)) or ("note" in filled and "masks_hash" not in filled)


def _columns(header: Sequence[str]) -> list[str]:
    """Return the names of the columns as `COLUMNS` spells them, whatever their letter case and number."""
    known = {compact(name) + ending: name for name in COLUMNS for ending in ("", "s")}
    return [known.get(compact(name), name) for name in header]


def _is_header(names: Sequence[str]) -> bool:
    return {"case", "decision"} <= set(_columns(names))


def _cells(decision: Decision) -> dict[str, str]:
    place = "slice {} row {} column {}".format(*decision.voxel) if decision.voxel else ""
    values = decision.case, decision.structure, decision.action, decision.rater, decision.note, place, decision.time
    return dict(zip(COLUMNS, (*values, decision.masks, decision.consensus), strict=True))


class _Names:
    """Finds which of some names was meant, whatever its letter case, and though a spreadsheet made 7 of 007."""

    def __init__(self, names: Iterable[str], noun: str) -> None:
        self._names, self._noun = set(names), noun
        self._by_key: dict[str, list[str]] = {}
        for name in self._names:
            self._by_key.setdefault(self._key(name), []).append(name)

    def find(self, typed: str) -> str | None:
        if typed in self._names:
            return typed
        matches = self._by_key.get(self._key(typed), [])
        if len(matches) > 1:
            raise InputError(f"'{typed}' could be the {self._noun} {listed(matches)}. Type its name exactly.")
        return matches[0] if matches else None

    def unknown(self, typed: str, owner: str) -> InputError:
        similar = difflib.get_close_matches(typed, self._names) or self._names
        return InputError(
            f"{owner} has no {self._noun} '{typed}', but has {listed(similar)}. Correct or remove the row."
        )

    @staticmethod
    def _key(name: str) -> str:
        number = re.fullmatch(r"0*(\d+?)(?:[.,]0+)?", name)
        return number[1] if number else plain(name)


class _Parser:
    """Turns the cells of a row into a decision on one of a cohort's cases."""

    def __init__(self, cases: Mapping[str, CaseRows], former_cases: Mapping[str, str]) -> None:
        self._cases, self._former_cases = cases, former_cases
        self._case_names, self._former_names = _Names(cases, "case"), _Names(former_cases, "case")
        self._raters = _Names({row.rater for case in cases.values() for row in case.rows if row.role.is_rater}, "rater")

    def decision(self, cells: Mapping[str, str]) -> Decision | None:
        if any(_SWALLOWED_ROW.search(cell) for cell in cells.values()):
            raise InputError("a cell runs on into the rows below it. Close its quotation mark.")
        if not cells["decision"]:
            return None
        action = _action(cells["decision"])
        if not cells["case"]:
            raise InputError("it names no case. Fill in the column case.")
        case = self._case(cells["case"])
        if case is None:
            return None
        raters = raters_by_structure(self._cases[case])
        # The app writes only true names. If one is gone, the masks have changed, and the decision is asked again.
        typed = not cells["masks_hash"]
        structure = _structure(cells["structure"], raters, case, typed)
        rater = self._rater(cells["rater"], action, typed)
        annotated = raters.get(structure, set()) if structure else set().union(*raters.values())
        if typed and action == Action.USE and rater not in annotated:
            raise InputError(f"rater '{rater}' has no mask of {structure or 'anything'} in case {case}. Name another.")
        voxel = _voxel(cells["object"], structure) if action.names_object else None
        seen = cells["masks_hash"], cells["consensus_hash"]
        return Decision(case, structure, action, rater, cells["note"], voxel, *seen, cells["time"])

    def _case(self, cell: str) -> str | None:
        """Return the present name of a case, or None if it has left the cohort."""
        if case := self._case_names.find(cell):
            return case
        former = self._former_names.find(cell)
        if former is None:
            raise self._case_names.unknown(cell, "the cohort")
        renamed = self._by_files.get(self._former_cases[former], [])
        return renamed[0] if len(renamed) == 1 else None

    @cached_property
    def _by_files(self) -> dict[str, list[str]]:
        names: dict[str, list[str]] = {}
        for name, case in self._cases.items():
            names.setdefault(hashes.of_files(case), []).append(name)
        return names

    def _rater(self, cell: str, action: Action, typed: bool) -> str:
        if not action.names_rater:
            if cell:
                raise InputError(
                    f"{action} is not about a rater, but it names '{cell}'. Empty the column rater, or decide use or "
                    "leave-out."
                )
            return ""
        if not cell:
            raise InputError(f"{action} needs a rater. Fill in the column rater.")
        rater = self._raters.find(cell)
        if rater is None and typed:
            raise self._raters.unknown(cell, "the cohort")
        return rater or cell


def _action(cell: str) -> Action:
    letters = re.sub(r"[\W_]", "", cell.casefold())
    for action in Action:
        if letters == action.replace("-", ""):
            return action
    raise InputError(f"'{cell}' is not a decision. Write one of {', '.join(Action)}.")


def _structure(cell: str, structures: Iterable[str], case: str, typed: bool) -> str:
    if not cell:
        return ""
    names = _Names(structures, "structure")
    if structure := names.find(cell):
        return structure
    if plain(cell) in ("all", "*"):
        return ""
    if typed:
        raise names.unknown(cell, f"case {case}")
    return cell


def _voxel(cell: str, structure: str) -> Triple:
    indices = re.findall(r"\d{1,9}", cell)
    if len(indices) != 3 or not structure:
        raise InputError(
            "keep and drop need a structure, and in the column object a voxel from objects.parquet, as in "
            "'slice 12 row 40 column 55'."
        )
    return triple(indices)
