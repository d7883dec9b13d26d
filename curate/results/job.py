"""Work on a cohort that does only what is missing or stale."""

import hashlib
import math
import os
import pickle
from collections.abc import Callable, Iterator, Sequence
from contextlib import AbstractContextManager, contextmanager
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

from curate import __version__
from curate.errors import CurateError, ExportError, UsageError
from curate.execution.options import ExecutionOptions
from curate.execution.store import Store, open_store, staged_files
from curate.execution.workers import workers
from curate.files import STATE
from curate.manifest.loading import verify
from curate.manifest.row import CaseRows
from curate.results import fingerprints
from curate.tasks import Failure, Mapper

_BYTES_PER_VOXEL = 12

type CaseTask = Callable[[CaseRows, Path], Any]
"""Returns a JSON value, and may write files under the path as if it were the output folder."""


@dataclass(frozen=True)
class Work:
    """One case's share of a step."""

    case: CaseRows
    task: CaseTask
    settings: Any = None
    """All that decides the result besides the case's content."""


@dataclass
class Step:
    """What became of each case. The values stay on disk, so that a large cohort takes little memory."""

    name: str
    store: Store
    done: dict[str, str] = field(default_factory=dict)
    failed: dict[str, str] = field(default_factory=dict)
    files: set[str] = field(default_factory=set)
    computed: int = 0
    replaced: int = 0
    """How many of the computed cases had an earlier result."""

    def values(self) -> Iterator[tuple[str, Any]]:
        return ((case, self.store.recall(self.name, case, self.done[case])["value"]) for case in sorted(self.done))


@dataclass(frozen=True)
class Job:
    store: Store
    run: Mapper

    def step(self, name: str, works: Sequence[Work], label: str, index: str | None = None) -> Step:
        """Do each work that is not done. The files of the job `index` describe the old results, so they go first."""
        inputs = (source.files[0] for work in works for source, _ in fingerprints.sources(work.case))
        self.store.spare(name, inputs)
        step, todo = Step(name, self.store), []
        keys = {
            work.case.name: fingerprints.fingerprint(fingerprints.of_case(work.case), work.settings) for work in works
        }
        files = {case: known["files"] for case, key in keys.items() if (known := self.store.recall(name, case, key))}
        unchanged = self.unchanged([work.case for work in works if work.case.name in files])
        for work in works:
            if (case := work.case.name) in unchanged and self.store.holds(files[case]):
                step.done[case] = keys[case]
                step.files.update(files[case])
            else:
                todo.append((work, self.store.new_stage()))
        if todo and index:
            self.store.withdraw(index)
        states = [_state(work.case) for work, _ in todo]
        for (work, stage), state, record in zip(todo, states, self.run(_perform, todo, label)):
            case = work.case.name
            if isinstance(record, Failure):
                step.failed[case] = record.message
                continue
            try:
                self.store.publish(name, stage, record["files"])
            except ExportError as error:
                step.failed[case] = str(error)
                continue
            step.replaced += self.store.knows(name, case)
            self.store.remember(name, case, keys[case], record)
            self.store.remember("inputs", case, state, True)
            step.done[case] = keys[case]
            step.files.update(record["files"])
            step.computed += 1
        return step

    def unchanged(self, cases: Sequence[CaseRows]) -> set[str]:
        """The cases whose files are as the manifest has them. Only files that were touched are read."""
        states = {case.name: _state(case) for case in cases}
        touched = [case for case in cases if not self.store.recall("inputs", case.name, states[case.name])]
        for case, outcome in zip(touched, self.run(_verify, touched, "Checking files")):
            if isinstance(outcome, Failure):
                del states[case.name]
            else:
                self.store.remember("inputs", case.name, states[case.name], True)
        return set(states)

    def remembering[Item, Result](
        self, task: Callable[[Item], Result], items: Sequence[Item], label: str
    ) -> Iterator[Result | Failure]:
        """A mapper for tasks that turn files into JSON values: each runs again only if its files were touched."""
        # Pickling only names the call; nothing is ever unpickled.
        calls = [hashlib.sha256(pickle.dumps((task, item))).hexdigest() for item in items]
        states = [__version__ + fingerprints.of_files(fingerprints.files_in(item)) for item in items]
        known = [self.store.recall("files", call, state) is not None for call, state in zip(calls, states)]
        fresh = self.run(task, [item for item, done in zip(items, known) if not done], label)
        for call, state, done in zip(calls, states, known):
            outcome = self.store.recall("files", call, state)[0] if done else next(fresh)
            if not done and not isinstance(outcome, Failure):
                self.store.remember("files", call, state, [outcome])
            yield outcome


@contextmanager
def open_job(folder: Path, execution: ExecutionOptions, cases: Sequence[CaseRows]) -> Iterator[Job]:
    if not (folder / STATE).is_dir():
        # The next ingest would take the results for a rater's masks, or skip a rater's folder as curate's own.
        inside = f"{folder.resolve()}{os.sep}"
        for mask in (row.mask.files[0] for case in cases for row in case.rows):
            if str(mask).startswith(inside):
                raise UsageError(f"The output folder {folder} holds data, such as {mask}. Give -o a folder of its own.")
    with open_store(folder) as store, job_in(store, execution, cases) as job:
        yield job


@contextmanager
def job_in(store: Store, execution: ExecutionOptions, cases: Sequence[CaseRows] = ()) -> Iterator[Job]:
    with workers_for(cases, execution) as run:
        if execution.scheduler is not None:
            # Otherwise every case would fail, and lose its earlier result.
            (outcome,) = run(_check_worker, [(__version__, store.folder)], "Waiting for a worker")
            if isinstance(outcome, Failure):
                raise CurateError(outcome.message)
        yield Job(store, run)


def workers_for(cases: Sequence[CaseRows], execution: ExecutionOptions) -> AbstractContextManager[Mapper]:
    """Start workers, by default no more than the memory holds if each works on the largest case."""
    voxels = max((math.prod(row.shape) for case in cases for row in case.rows[:1] if row.shape), default=0)
    return workers(execution, voxels * _BYTES_PER_VOXEL)


def _check_worker(expected: tuple[str, Path]) -> None:
    version, folder = expected
    if version != __version__:
        raise CurateError(f"The Dask workers have curate {__version__}, not {version}. Install the same everywhere.")
    if not (folder / STATE).is_dir():
        raise CurateError(f"The Dask workers cannot see {folder}. Keep data and output on a shared file system.")


def _state(case: CaseRows) -> str:
    files = fingerprints.files_in(fingerprints.sources(case))
    return fingerprints.of_case(case) + fingerprints.of_files(files)


def _verify(case: CaseRows) -> None:
    for source, digest in fingerprints.sources(case):
        verify(source, digest)


def _perform(order: tuple[Work, Path]) -> dict[str, Any]:
    work, stage = order
    return {"value": work.task(work.case, stage), "files": staged_files(stage)}
