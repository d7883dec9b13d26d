"""The files of an output folder as the app sees them. Each is read again when another program has changed it."""

import threading
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import NamedTuple

import pandas as pd

from curate.decisions import hashes
from curate.decisions.cohort import DECISIONS_HASH
from curate.decisions.hashes import Hashes
from curate.decisions.rulings import Action, Decision, Ruling, State, overrides_hash, ruling_on
from curate.decisions.table import DECISIONS, DecisionTable
from curate.grid import Triple, triple
from curate.manifest.row import CaseRows, without_candidates
from curate.report.cells import cells_of
from curate.results.objects import OBJECTS
from curate.results.picturing import cases_in
from curate.results.receipts import CONSENSUS
from curate.reviewing.worklist import Item, Worklist

AUDIT_TABLES = ("cases", "findings", "ratings")
_VOXEL = ("slice", "row", "column")


class Watched[Value]:
    """The content of some files, which is loaded again if one of them has changed."""

    def __init__(self, paths: Sequence[Path], load: Callable[[], Value], transient: bool = False) -> None:
        """A `transient` file is missing only while a run replaces it, and its last content stands in for it."""
        self._paths, self._load, self._transient = paths, load, transient
        self._lock = threading.Lock()
        self._seen = self._stamps()
        self._value = load()

    def get(self) -> Value:
        with self._lock:
            stamps = self._stamps()
            if stamps != self._seen and not (self._transient and None in stamps):
                self._value, self._seen = self._load(), stamps
            return self._value

    def save(self, value: Value, write: Callable[[], None]) -> None:
        """Write the files, and take `value` as their content without reading them."""
        with self._lock:
            write()
            self._value, self._seen = value, self._stamps()

    def _stamps(self) -> list[tuple[int, int] | None]:
        return [_stamp(path) for path in self._paths]


def _stamp(path: Path) -> tuple[int, int] | None:
    try:
        status = path.stat()
    except FileNotFoundError:
        return None
    return status.st_mtime_ns, status.st_size


class DisputedObject(NamedTuple):
    """An object that some raters found and others missed."""

    voxel: Triple
    voxels: int
    found_by: Sequence[str]
    kept: bool
    decided: bool
    """Whether it is the reviewer who kept or dropped it."""


@dataclass(frozen=True)
class Snapshot:
    """The folder at one moment, from which one request is answered."""

    worklist: Worklist
    table: DecisionTable
    consensus: dict[str, CaseRows]
    disputed: pd.DataFrame | None
    """The rows of objects.parquet that some rater missed, or gave another class."""

    def decisions_on(self, case: str) -> list[Decision]:
        return self.table.by_case.get(case, [])

    def files_hash(self, case: str) -> str:
        return hashes.of_files(self.worklist.cases[case])

    def written_consensus(self, case: str) -> CaseRows | None:
        """Return the case's rows in consensus.parquet, unless they have yet to follow its decisions."""
        rows = self.consensus.get(case)
        if rows and rows.rows[0].extra.get(DECISIONS_HASH) == overrides_hash(self.decisions_on(case)):
            return rows
        return None

    def hashes_of(self, item: Item) -> Hashes:
        """Return what the item consisted of when it was last fused."""
        files = self.files_hash(item.case)
        for row in self.consensus[item.case].rows if item.case in self.consensus else ():
            if row.structure.name == item.structure:
                consensus = row.extra.get("consensus_hash") if self.written_consensus(item.case) else None
                return Hashes(files, row.extra.get("masks_hash"), consensus)
        return Hashes(files)

    def ruling(self, item: Item) -> Ruling:
        return ruling_on(item.structure, item.raters, self.decisions_on(item.case), self.hashes_of(item))

    def state(self, item: Item) -> State:
        return self.ruling(item).state if self.decisions_on(item.case) else State.OPEN

    def states(self, item: Item) -> set[State]:
        """Return the states under which the item is listed. It counts as sent back whatever else was decided."""
        states = {self.state(item)}
        for decision in self.decisions_on(item.case):
            is_sent = decision.action == Action.SEND_BACK and decision.covers(item.structure)
            if is_sent and not decision.is_outdated(self.hashes_of(item)):
                states.add(State.SENT_BACK)
        return states

    def disputed_objects(self, item: Item) -> list[DisputedObject]:
        if self.disputed is None:
            return []
        table, choices, objects = self.disputed, self.ruling(item).choices, []
        for row in cells_of(table[(table["case"] == item.case) & (table["structure"] == item.structure)]):
            voxel = triple(row[axis] for axis in _VOXEL)
            kept = choices.get(voxel, row["kept"])
            objects.append(DisputedObject(voxel, row["voxels"], list(row["found_by"]), kept, voxel in choices))
        return objects


class ResultsFolder:
    def __init__(self, path: Path, manifest: Path, former_cases: Mapping[str, str], typed: Mapping[str, str]) -> None:
        self._path = path
        tables = {name: path / f"{name}.parquet" for name in AUDIT_TABLES}
        consensus, objects = path / CONSENSUS, path / OBJECTS

        def read_worklist() -> Worklist:
            cases = without_candidates(cases_in(manifest).values())
            return Worklist(cases, {name: pd.read_parquet(file) for name, file in tables.items()})

        def read_decisions() -> DecisionTable:
            return DecisionTable.read(path, self._worklist.get().cases.values(), former_cases, typed)

        self._worklist = Watched([manifest, *tables.values()], read_worklist, transient=True)
        self._table = Watched([path / DECISIONS, manifest], read_decisions)
        self._consensus = Watched([consensus], lambda: cases_in(consensus), transient=True)
        self._disputed = Watched([objects], lambda: _read_disputed(objects), transient=True)

    def snapshot(self) -> Snapshot:
        return Snapshot(self._worklist.get(), self._table.get(), self._consensus.get(), self._disputed.get())

    def save(self, table: DecisionTable) -> None:
        self._table.save(table, lambda: table.write(self._path))


def _read_disputed(path: Path) -> pd.DataFrame | None:
    if not path.exists():
        return None
    raters = ("found_by", "classes", "missed_by")
    table = pd.read_parquet(path, columns=["case", "structure", *_VOXEL, "voxels", "kept", *raters])
    is_missed = table["missed_by"].map(len) > 0
    has_several_classes = table["classes"].map(lambda classes: len(set(classes))) > 1
    return table[is_missed | has_several_classes]
