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
from curate.decisions.rulings import Decision, by_case, overrides_hash
from curate.decisions.table import DECISIONS, DecisionTable
from curate.grid import Triple, triple
from curate.manifest.row import CaseRows, without_candidates
from curate.report.cells import cells_of
from curate.results.objects import OBJECTS
from curate.results.picturing import cases_in
from curate.results.receipts import CONSENSUS
from curate.reviewing.worklist import Item, Worklist

AUDIT_TABLES = ("cases", "findings", "ratings")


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


class Cohort(NamedTuple):
    cases: dict[str, CaseRows]
    worklist: Worklist


class Decided(NamedTuple):
    table: DecisionTable
    by_case: dict[str, list[Decision]]

    @staticmethod
    def of(table: DecisionTable) -> Decided:
        return Decided(table, by_case(table.decisions))


class DisputedObject(NamedTuple):
    """An object that some raters found and others missed."""

    voxel: Triple
    voxels: int
    found_by: Sequence[str]
    kept: bool
    decided: bool = False
    """Whether it is the reviewer who kept or dropped it."""


@dataclass(frozen=True)
class Snapshot:
    """The folder at one moment, from which one request is answered."""

    cases: dict[str, CaseRows]
    worklist: Worklist
    decided: Decided
    consensus: dict[str, CaseRows]

    def decisions_on(self, case: str) -> list[Decision]:
        return self.decided.by_case.get(case, [])

    def written_consensus(self, case: str) -> CaseRows | None:
        """Return the case's rows in consensus.parquet, unless they have yet to follow its decisions."""
        rows = self.consensus.get(case)
        if rows and rows.rows[0].extra.get(DECISIONS_HASH) == overrides_hash(self.decisions_on(case)):
            return rows
        return None

    def hashes_of(self, item: Item) -> Hashes:
        """Return what the item consisted of when it was last fused."""
        files = hashes.of_files(self.cases[item.case])
        for row in self.consensus[item.case].rows if item.case in self.consensus else ():
            if row.structure.name == item.structure:
                consensus = row.extra.get("consensus_hash") if self.written_consensus(item.case) else None
                return Hashes(files, row.extra.get("masks_hash"), consensus)
        return Hashes(files)


class ResultsFolder:
    def __init__(self, path: Path, manifest: Path, former_cases: Mapping[str, str]) -> None:
        self.path = path
        tables = {name: path / f"{name}.parquet" for name in AUDIT_TABLES}
        consensus, objects = path / CONSENSUS, path / OBJECTS

        def read_cohort() -> Cohort:
            cases = {case.name: case for case in without_candidates(cases_in(manifest).values())}
            return Cohort(cases, Worklist(cases.values(), {name: pd.read_parquet(at) for name, at in tables.items()}))

        def read_decisions() -> Decided:
            return Decided.of(DecisionTable.read(path, self._cohort.get().cases.values(), former_cases))

        self._cohort = Watched([manifest, *tables.values()], read_cohort, transient=True)
        self._decided = Watched([path / DECISIONS, manifest], read_decisions)
        self._consensus = Watched([consensus], lambda: cases_in(consensus), transient=True)
        self._objects = Watched([objects], lambda: _read_disputed(objects), transient=True)

    def snapshot(self) -> Snapshot:
        return Snapshot(*self._cohort.get(), self._decided.get(), self._consensus.get())

    def save(self, table: DecisionTable) -> None:
        self._decided.save(Decided.of(table), lambda: table.write(self.path))

    def disputed_objects(self, item: Item) -> list[DisputedObject]:
        """Return the item's objects that some rater missed, or gave another class, in the order of their places."""
        table = self._objects.get()
        if table is None:
            return []
        rows = cells_of(table[(table["case"] == item.case) & (table["structure"] == item.structure)])
        return [
            DisputedObject(triple(row[axis] for axis in _VOXEL), row["voxels"], list(row["found_by"]), row["kept"])
            for row in rows
        ]


_VOXEL = ("slice", "row", "column")
_RATERS = ("found_by", "classes", "missed_by")


def _read_disputed(path: Path) -> pd.DataFrame | None:
    if not path.exists():
        return None
    table = pd.read_parquet(path, columns=["case", "structure", *_VOXEL, "voxels", "kept", *_RATERS])
    is_missed = table["missed_by"].map(len) > 0
    has_several_classes = table["classes"].map(lambda classes: len(set(classes))) > 1
    return table[is_missed | has_several_classes]
