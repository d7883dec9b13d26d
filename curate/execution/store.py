"""An output folder, in which files appear whole, and nothing that was issued or is somebody else's is destroyed.

Only the coordinator changes the folder. Workers write into staging folders. The files of one result are entered in the
ledger together with the moves that put them in place, so the next run completes what a killed one had begun.
"""

import itertools
import shutil
import tempfile
import uuid
from collections.abc import Callable, Collection, Iterable, Iterator, Mapping, Sequence
from contextlib import contextmanager, suppress
from datetime import UTC, datetime
from pathlib import Path, PurePosixPath

from curate.errors import ExportError
from curate.execution.ledger import Disowning, Entry, FileEntry, KeptValue, Ledger, Move, open_ledger
from curate.files import STATE, content_hash

HISTORY = "history"
"""The folder of the files that were replaced or withdrawn, and the job that owns them. Each run has a folder in it."""
_RUN_NAME = "%Y-%m-%dT%H%M%SZ"


@contextmanager
def open_store(folder: Path, issuing: Collection[str] = (), read_only: bool = False) -> Iterator[Store]:
    """Open an output folder. The files of the `issuing` jobs are never deleted, but moved to its history."""
    folder = folder.resolve()
    if folder.is_file():
        raise ExportError(f"{folder} is a file. Give -o the name of a folder.")
    with open_ledger(folder, read_only) as ledger:
        if read_only:
            with tempfile.TemporaryDirectory() as scratch:
                yield Store(folder, Path(scratch), ledger, issuing, read_only)
            return
        store = Store(folder, folder / STATE / "staging", ledger, issuing, read_only)
        store.complete_moves()
        shutil.rmtree(store.scratch, ignore_errors=True)
        try:
            yield store
        finally:
            if not ledger.pending_moves():
                shutil.rmtree(store.scratch, ignore_errors=True)


def staged_files(stage: Path) -> dict[str, str]:
    """Return the hash of each file in a staging folder, by its path in the output folder."""
    files = sorted(path for path in stage.rglob("*") if path.is_file())
    return {path.relative_to(stage).as_posix(): content_hash([path]) for path in files}


class Store:
    """Files go by their path in the folder, and each belongs to a job, which is a name for what wrote it."""

    def __init__(self, folder: Path, scratch: Path, ledger: Ledger, issuing: Collection[str], read_only: bool) -> None:
        self.folder = folder
        self.scratch = scratch
        """A folder that workers may write in, and that lasts as long as the command."""
        self.issuing = issuing
        self.read_only = read_only
        self.history: str | None = None
        """This run's folder in the history, once something has been moved there."""
        self.ledger = ledger
        self._postponed: list[Callable[[], object]] = []

    def new_stage(self) -> Path:
        """Return a place to build files in, laid out as the output folder is. It does not exist yet."""
        return self.scratch / uuid.uuid4().hex

    @contextmanager
    def writing(self, job: str) -> Iterator[Path]:
        """Yield a staging folder whose files are published if the block succeeds."""
        stage = self.new_stage()
        stage.mkdir(parents=True)
        yield stage
        self.publish(job, stage, staged_files(stage))

    def publish(
        self,
        job: str,
        stage: Path,
        files: Mapping[str, str],
        earlier: Collection[str] = (),
        keeping: Sequence[KeptValue] = (),
    ) -> None:
        """Put staged files in the place of the `earlier` files of the same result, and keep values, all as one change.

        A file that is there already with the same content is left untouched.
        """
        differing = self.claim_differing(files)
        obsolete = [name for name in earlier if name not in files and self.is_ours(name)]
        outgoing = [*obsolete, *(name for name in differing if (self.folder / name).exists())]
        if job in self.issuing and outgoing:
            # A header is no use without its voxels, so the files beside an outgoing one are archived with it.
            places = {PurePosixPath(name).parent for name in outgoing}
            beside = {name for name in (*files, *earlier) if PurePosixPath(name).parent in places}
            self._archive([name for name in sorted(beside) if self.is_ours(name)])
        staged = stage.relative_to(self.folder).as_posix()
        moves: list[Move] = [(f"{staged}/{name}", name) for name in differing]
        moves += [(None, name) for name in obsolete]
        new = [FileEntry(name, digest, job) for name, digest in files.items() if not self._owns(name, digest)]
        self.ledger.enter([*new, *keeping], moves)
        self.complete_moves()
        shutil.rmtree(stage, ignore_errors=True)

    def withdraw(self, job: str, keep: Collection[str] = ()) -> list[str]:
        """Remove a job's files, apart from those to `keep`. Return a note on each that stays since it was edited."""
        return self.remove(job, [name for name in self.ledger.files_of(job) if name not in keep])

    def remove(self, job: str, names: Collection[str], keeping: Sequence[KeptValue] = ()) -> list[str]:
        """Remove these files of a job, and keep values, as one change. An edited file stays, and gets a note."""
        ours = [name for name in names if self.is_ours(name)]
        foreign = sorted(set(names) - set(ours))
        if job in self.issuing:
            self._archive(ours)
        self.ledger.enter([*map(Disowning, foreign), *keeping], [(None, name) for name in ours])
        self.complete_moves()
        edited = [name for name in foreign if (self.folder / name).exists()]
        return [f"{name} is out of date, but was edited, so it stays." for name in edited]

    def complete_moves(self) -> None:
        """Make the moves that the ledger lists. Any of them may have been made before, by a run that was killed."""
        moves = self.ledger.pending_moves()
        done: list[Entry] = []
        for source, name in moves:
            path = self.folder / name
            if path.exists() and not self.is_ours(name):
                continue
            if source is None:
                self.unlink(name)
            elif (self.folder / source).exists():
                path.parent.mkdir(parents=True, exist_ok=True)
                (self.folder / source).replace(path)
            done.append(Disowning(name, but_hash=self._hash(name) or ""))
        if moves:
            self.ledger.enter(done, moves=[])

    def unlink(self, name: str) -> None:
        """Delete a file, and the folders that this leaves empty, without a word to the ledger."""
        (self.folder / name).unlink(missing_ok=True)
        with suppress(OSError):
            for parent in PurePosixPath(name).parents[:-1]:
                (self.folder / parent).rmdir()

    def set_aside(self, job: str) -> list[str]:
        """Rename those of a job's files that were edited, to make room for new ones. Return a note on each."""
        notes = []
        for name in self.ledger.files_of(job):
            if self._hash(name) and not self.is_ours(name):
                path = self.folder / name
                copies = (path.with_stem(f"{path.stem}-edited-{number}") for number in itertools.count(1))
                renamed = path.rename(next(copy for copy in copies if not copy.exists()))
                notes.append(f"{name} was edited, so your version is now {renamed.name}.")
        return notes

    def postpone(self, change: Callable[[], object]) -> None:
        """Hold a change of the folder back until `go_ahead`, so that a run that stops before then changes nothing."""
        self._postponed.append(change)

    def go_ahead(self) -> None:
        while self._postponed:
            self._postponed.pop(0)()

    def claim(self, names: Iterable[str]) -> None:
        """Refuse if writing any of these would replace a file that curate did not write."""
        for name in names:
            path = self.folder / name
            if not path.resolve().is_relative_to(self.folder):
                raise ExportError(f"{path} is a link that leads out of the output folder. Remove the link.")
            for above in PurePosixPath(name).parents:
                if (self.folder / above).is_file():
                    raise ExportError(f"{self.folder / above} is a file where curate needs a folder. Move it away.")
            if path.exists() and not self.is_ours(name):
                raise ExportError(
                    f"{path} was not written by curate, or has been edited since, so it is not replaced. "
                    "Move it away, or choose another output folder."
                )

    def claim_differing(self, files: Mapping[str, str]) -> list[str]:
        """Claim and return those of the files that the folder does not hold with this hash."""
        differing = [name for name, digest in files.items() if self._hash(name) != digest]
        self.claim(differing)
        return differing

    def holds(self, files: Mapping[str, str]) -> bool:
        """Return whether each of the files is there with this hash."""
        return all(self._hash(name) == digest for name, digest in files.items())

    def is_ours(self, name: str) -> bool:
        """Return whether the file is there as curate wrote it."""
        return self._owns(name, self._hash(name))

    def history_by_run(self) -> dict[str, list[str]]:
        """Return the files in the history by their run's name, oldest first. `time_of_run` reads such a name."""
        runs: dict[str, list[str]] = {}
        for name in self.ledger.files_of(HISTORY):
            runs.setdefault(PurePosixPath(name).parts[1], []).append(name)
        return runs

    def _archive(self, names: Collection[str]) -> None:
        """Copy files to this run's history. They are copied before anything replaces them, so no moment is unsafe."""
        if not names:
            return
        if self.history is None:
            started = f"{HISTORY}/{datetime.now(UTC):{_RUN_NAME}}"
            candidates = itertools.chain([started], (f"{started}-{number:03}" for number in itertools.count(2)))
            self.history = next(name for name in candidates if not (self.folder / name).exists())
        with self.writing(HISTORY) as stage:
            for name in names:
                copy = stage / self.history / name
                copy.parent.mkdir(parents=True, exist_ok=True)
                if not (self.folder / self.history / name).exists():
                    shutil.copy2(self.folder / name, copy)

    def _owns(self, name: str, digest: str | None) -> bool:
        return digest in self.ledger.hashes_of(name)

    def _hash(self, name: str) -> str | None:
        path = self.folder / name
        if path.is_file() and path.resolve().is_relative_to(self.folder):
            return content_hash([path])
        return None


def time_of_run(name: str) -> datetime:
    """Return when the run with this folder in the history moved its first file there."""
    return datetime.strptime(name[: name.index("Z") + 1], _RUN_NAME).replace(tzinfo=UTC)
