"""An output folder with its workers, and the steps of a command that do only what is missing or out of date."""

import hashlib
import math
import os
import pickle
import shutil
from collections.abc import Callable, Iterator, Sequence
from contextlib import AbstractContextManager, contextmanager
from dataclasses import dataclass, field
from pathlib import Path, PurePosixPath
from typing import Any, NamedTuple

from curate import __version__
from curate.errors import CurateError, ExportError, UsageError
from curate.execution.ledger import COPY
from curate.execution.options import ExecutionOptions
from curate.execution.store import Store, open_store, staged_files
from curate.execution.workers import workers
from curate.files import STATE
from curate.formats import verify
from curate.manifest.decoded import Folders, sharing_decoded, trim
from curate.manifest.row import CaseRows
from curate.results import fingerprints
from curate.results.adoption import adopt_results
from curate.results.guard import once_safe
from curate.results.pseudonyms import adopt_key
from curate.tasks import Failure, Mapper
from curate.text import listed

DECODED = f"{STATE}/decoded"
"""The folder of the cropped masks that later commands need not decode again."""

_ISSUING = ("masks", "model", "export")
"""The jobs whose files people train on and cite. They are moved to the history, and never deleted."""

_BYTES_PER_VOXEL = 12
"""The memory that a case takes in a worker: its image as read and as floats, and the masks being decoded."""

type CaseTask = Callable[[CaseRows, Path], Any]
"""Returns a JSON value, and may write files under the path as if it were the output folder."""


@dataclass(frozen=True)
class Work:
    """One case's share of a step."""

    case: CaseRows
    task: CaseTask
    settings: Any = None
    """All that decides the result besides the case's content."""


class Staged(NamedTuple):
    """The result of a work, whose files are not in place yet."""

    value: Any
    stage: Path
    files: dict[str, str]


@dataclass
class Step:
    """What became of each case. The values stay on disk, so that a large cohort takes little memory."""

    name: str
    store: Store
    done: dict[str, str] = field(default_factory=dict)
    """The fingerprint of each case's result."""
    failed: dict[str, str] = field(default_factory=dict)
    files: set[str] = field(default_factory=set)
    computed: int = 0

    def values(self) -> Iterator[tuple[str, Any]]:
        return (
            (case, self.store.ledger.recall(self.name, case, self.done[case])["value"]) for case in sorted(self.done)
        )


@dataclass(frozen=True)
class Job:
    store: Store
    run: Mapper
    force: bool = False
    """Whether to go ahead although most of what was issued would be withdrawn."""

    def step(
        self,
        name: str,
        works: Sequence[Work],
        label: str,
        index: str | None = None,
        meanwhile: Callable[[], object] = lambda: None,
    ) -> Step:
        """Do each work that is not done, and call `meanwhile` while the workers are busy.

        The files of the job `index` describe the old results, so they go first.
        """
        self.refuse_own_outputs(name, [work.case for work in works])
        step = Step(name, self.store)
        keys = {
            work.case.name: fingerprints.fingerprint(fingerprints.of_case(work.case), work.settings) for work in works
        }
        files = {}
        for case, key in keys.items():
            known = self.store.ledger.recall(name, case, key)
            if known and self.store.holds(known["files"]):
                files[case] = known["files"]
        changed = self.changed_files([work.case for work in works if work.case.name in files])
        for case in files.keys() - changed.keys():
            step.done[case] = keys[case]
            step.files.update(files[case])

        todo = [work for work in works if work.case.name not in step.done]
        outcomes = self.perform(todo, label, meanwhile)
        if name in self.store.issuing and not self.force:
            issued = self.store.ledger.kept("cases").get(name, [])
            left = {case: "it is no longer among the cases that can be used." for case in issued if case not in keys}
            outcomes = once_safe(issued, left, [work.case.name for work in todo], outcomes)
        self.store.go_ahead()
        if todo and index:
            self.store.withdraw(index)
        for case, outcome in outcomes:
            if isinstance(outcome, Failure):
                step.failed[case] = outcome.message
                continue
            self.store.publish(name, outcome.stage, outcome.files)
            self.store.ledger.remember(name, case, keys[case], {"value": outcome.value, "files": outcome.files})
            step.done[case] = keys[case]
            step.files.update(outcome.files)
            step.computed += 1
        if name in self.store.issuing:
            self.store.ledger.keep("cases", {name: sorted(step.done)})
        return step

    def perform(
        self, works: Sequence[Work], label: str, meanwhile: Callable[[], object] = lambda: None
    ) -> Iterator[tuple[str, Staged | Failure]]:
        """Yield each case's staged result. A case fails if its files would replace any that are not curate's."""
        # The files' times are taken first, so that a change during the work is noticed by the next run.
        states = [{_file_state(work.case), _file_state(fingerprints.voting(work.case))} for work in works]
        outcomes = self.run(_perform, [(work, self.store.new_stage()) for work in works], label)
        meanwhile()
        for outcome, work, verified in zip(outcomes, works, states):
            if not isinstance(outcome, Failure):
                for state in verified:
                    self.store.ledger.remember("inputs", *state, True)
                try:
                    self.store.claim_differing(outcome.files)
                except ExportError as error:
                    outcome = Failure(str(error))
            yield work.case.name, outcome

    def refuse_own_outputs(self, name: str, cases: Sequence[CaseRows]) -> None:
        """Refuse if the job of this name would replace or withdraw one of its own inputs."""
        inputs = {source.files[0] for case in cases for source, _ in fingerprints.sources(case)}
        both = inputs.intersection(self.store.folder / file for file in self.store.ledger.files_of(name))
        if both:
            raise UsageError(f"{min(both)} is an input, and would be replaced as an output. Choose another folder.")

    def changed_files(self, cases: Sequence[CaseRows]) -> dict[str, str]:
        """Return the cause for each case whose files are not as the manifest says. Only touched files are read."""
        touched = []
        for case in cases:
            state = _file_state(case)
            if not self.store.ledger.recall("inputs", *state):
                touched.append((case, state))
        causes = {}
        for outcome, (case, state) in zip(self.run(_verify, [case for case, _ in touched], "Checking files"), touched):
            if isinstance(outcome, Failure):
                causes[case.name] = outcome.message
            else:
                self.store.ledger.remember("inputs", *state, True)
        return causes

    def remembering[Item, Result](
        self, task: Callable[[Item], Result], items: Sequence[Item], label: str
    ) -> Iterator[Result | Failure]:
        """A mapper for tasks that turn files into JSON values. Each runs again only if its files were touched."""
        # Pickling only names the call, and nothing is ever unpickled. If the name changes, a file is read once more.
        calls = [hashlib.sha256(pickle.dumps((task, item))).hexdigest() for item in items]
        states = [__version__ + fingerprints.of_files(fingerprints.files_in(item)) for item in items]
        known = [self.store.ledger.recall("files", call, state) is not None for call, state in zip(calls, states)]
        fresh = self.run(task, [item for item, is_known in zip(items, known) if not is_known], label)
        for call, state, is_known in zip(calls, states, known):
            if is_known:
                yield self.store.ledger.recall("files", call, state)[0]
                continue
            outcome = next(fresh)
            if not isinstance(outcome, Failure):
                # The list tells a result of None from no result.
                self.store.ledger.remember("files", call, state, [outcome])
            yield outcome


@contextmanager
def open_folder(folder: Path, dry_run: bool = False) -> Iterator[Store]:
    """Open an output folder, which an earlier version may have written. A dry run cannot change it."""
    with open_store(folder, _ISSUING, read_only=dry_run) as store:
        adopt_key(store)
        adopt_results(store)
        yield store


@contextmanager
def open_job(
    folder: Path, execution: ExecutionOptions, cases: Sequence[CaseRows], dry_run: bool = False, force: bool = False
) -> Iterator[Job]:
    if not (folder / STATE).is_dir():
        # The next ingest would take the results for a rater's masks, or skip a rater's folder as curate's own.
        inside = f"{folder.resolve()}{os.sep}"
        for mask in (row.mask.files[0] for case in cases for row in case.rows):
            if str(mask).startswith(inside):
                raise UsageError(f"The output folder {folder} holds data, such as {mask}. Give -o a folder of its own.")
    with open_folder(folder, dry_run) as store, job_in(store, execution, cases, force) as job:
        yield job


@contextmanager
def job_in(
    store: Store, execution: ExecutionOptions, cases: Sequence[CaseRows] = (), force: bool = False
) -> Iterator[Job]:
    """Start the workers for an open folder."""
    with workers_for(cases, execution) as run:
        if execution.scheduler is not None and not store.read_only:
            # One clear error is better than a failure of every case.
            (outcome,) = run(_check_worker, [(__version__, store.folder)], "Waiting for a worker")
            if isinstance(outcome, Failure):
                raise CurateError(outcome.message)
        masks = store.scratch / "masks" if store.read_only else store.folder / DECODED
        yield Job(store, sharing_decoded(run, Folders(masks, store.scratch / "pixels")), force)
        trim(masks)


def folder_notes(store: Store) -> list[str]:
    """Return the notes on what a command did to the folder itself."""
    notes = []
    if store.ledger.rebuilt:
        notes.append(f"The ledger in {STATE} was missing or damaged, and was rebuilt from {COPY}.")
    if store.history:
        files = store.history_by_run()[PurePosixPath(store.history).name]
        names = [name.removeprefix(f"{store.history}/") for name in files if not name.endswith(".json")]
        notes.append(f"What was replaced or withdrawn is now in {store.folder / store.history}: {listed(names, 10)}.")
    return notes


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


def _file_state(case: CaseRows) -> tuple[str, str]:
    """Return the digest of what the case's files should hold, and that of their sizes and times."""
    return fingerprints.of_case(case), fingerprints.of_files(fingerprints.files_in(fingerprints.sources(case)))


def _verify(case: CaseRows) -> None:
    for source, digest in fingerprints.sources(case):
        verify(source, digest)


def _perform(order: tuple[Work, Path]) -> Staged:
    work, stage = order
    # A worker that was lost may have begun this work.
    shutil.rmtree(stage, ignore_errors=True)
    return Staged(work.task(work.case, stage), stage, staged_files(stage))
