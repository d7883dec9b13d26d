"""An output folder: who may write in it, which files are curate's own, and what has been done already.

Only the coordinator changes the folder. Workers write into a staging folder, and each file is entered in the ledger
before it is renamed into place, so a run that dies at any moment leaves whole files that the next run knows.
"""

import itertools
import json
import shutil
import sqlite3
import uuid
from collections.abc import Collection, Iterable, Iterator, Mapping
from contextlib import closing, contextmanager, suppress
from pathlib import Path
from typing import Any

from curate.errors import CurateError, ExportError, UsageError
from curate.files import STATE, content_hash

FORMAT_VERSION = 1
RUN = "run.json"

_SETUP = f"""
    PRAGMA journal_mode = WAL;
    PRAGMA synchronous = NORMAL;
    BEGIN EXCLUSIVE;
    PRAGMA user_version = {FORMAT_VERSION};
    CREATE TABLE IF NOT EXISTS files (path, hash, job, PRIMARY KEY (path, hash));
    CREATE TABLE IF NOT EXISTS records (job, name, fingerprint, value, PRIMARY KEY (job, name));
    COMMIT;
"""


@contextmanager
def open_store(folder: Path) -> Iterator[Store]:
    folder = folder.resolve()
    if folder.is_file():
        raise ExportError(f"{folder} is a file. Give -o the name of a folder.")
    state, staging = folder / STATE, folder / STATE / "staging"
    state.mkdir(parents=True, exist_ok=True)
    try:
        # The database's lock is the folder's: the system releases it however the process ends.
        with closing(sqlite3.connect(state / "ledger.sqlite", timeout=0.5)) as ledger:
            ledger.execute("PRAGMA locking_mode = EXCLUSIVE")
            _refuse_newer(folder, ledger)
            ledger.executescript(_SETUP)
            shutil.rmtree(staging, ignore_errors=True)
            try:
                yield Store(folder, staging, ledger)
            finally:
                shutil.rmtree(staging, ignore_errors=True)
    except sqlite3.Error as error:
        if error.sqlite_errorname == "SQLITE_BUSY":
            raise CurateError(f"Another run is writing to {folder}. Wait for it, or choose another folder.") from error
        if error.sqlite_errorname in ("SQLITE_NOTADB", "SQLITE_CORRUPT"):
            raise CurateError(
                f"{state} is damaged, so curate cannot tell its own files from others. Rename {folder} and repeat the "
                "command. If it holds a model.npz, pass that as --model to get the same masks."
            ) from error
        raise CurateError(
            f"{state}: progress cannot be recorded ({error}). Check the free space and permissions, and run again."
        ) from error


def _refuse_newer(folder: Path, ledger: sqlite3.Connection) -> None:
    (version,) = ledger.execute("PRAGMA user_version").fetchone()
    with suppress(OSError, ValueError, LookupError, TypeError):  # A run.json may be anybody's.
        version = max(version, json.loads((folder / RUN).read_bytes())["format_version"])
    if version > FORMAT_VERSION:
        raise CurateError(
            f"{folder} holds results of format version {version}; this curate knows {FORMAT_VERSION}. Upgrade curate."
        )


def staged_files(stage: Path) -> dict[str, str]:
    """The hash of each file in a staging folder, by its path in the output folder."""
    files = sorted(path for path in stage.rglob("*") if path.is_file())
    return {path.relative_to(stage).as_posix(): content_hash([path]) for path in files}


class Store:
    def __init__(self, folder: Path, staging: Path, ledger: sqlite3.Connection) -> None:
        self.folder, self.scratch, self._ledger = folder, staging, ledger

    def new_stage(self) -> Path:
        """Where to build files, laid out as the output folder is. It does not exist yet."""
        return self.scratch / uuid.uuid4().hex

    def publish(self, job: str, stage: Path, files: Mapping[str, str]) -> None:
        """Move staged files into place, leaving alone those that are there already."""
        self.claim(name for name, digest in files.items() if self._hash(name) != digest)
        with self._ledger:
            self._ledger.executemany("REPLACE INTO files VALUES (?, ?, ?)", [(*file, job) for file in files.items()])
        for name, digest in files.items():
            if self._hash(name) != digest:
                (self.folder / name).parent.mkdir(parents=True, exist_ok=True)
                (stage / name).replace(self.folder / name)
        shutil.rmtree(stage, ignore_errors=True)

    @contextmanager
    def writing(self, job: str) -> Iterator[Path]:
        """Yield a staging folder whose files are published if the block succeeds."""
        stage = self.new_stage()
        stage.mkdir(parents=True)
        yield stage
        self.publish(job, stage, staged_files(stage))

    def claim(self, names: Iterable[str]) -> None:
        """Refuse if writing any of these would replace a file that curate did not write."""
        for name in names:
            path = self.folder / name
            if not path.resolve().is_relative_to(self.folder):
                raise ExportError(f"{path} is a link that leads out of the output folder. Remove the link.")
            if blocking := [above for above in Path(name).parents if (self.folder / above).is_file()]:
                raise ExportError(f"{self.folder / blocking[0]} is a file where curate needs a folder. Move it away.")
            if path.exists() and not self._is_ours(name):
                raise ExportError(
                    f"{path} was not written by curate, or has been edited since, so it is not replaced. "
                    "Move it away, or choose another output folder."
                )

    def spare(self, job: str, inputs: Iterable[Path]) -> None:
        """Refuse if the job would replace or withdraw its own inputs."""
        own = {self.folder / name for name in self._files_of(job)}
        for path in own.intersection(inputs):
            raise UsageError(f"{path} is an input, and would be replaced as an earlier output. Choose another folder.")

    def holds(self, files: Mapping[str, str]) -> bool:
        return all(self._hash(name) == digest for name, digest in files.items())

    def withdraw(self, job: str, keep: Collection[str] = ()) -> list[str]:
        """Delete a job's files but those to `keep`, with a note on each that had to stay."""
        notes = []
        for name in self._files_of(job):
            if name in keep:
                continue
            if self._is_ours(name):
                (self.folder / name).unlink()
                with suppress(OSError):
                    for parent in Path(name).parents[:-1]:
                        (self.folder / parent).rmdir()
            elif (self.folder / name).exists():
                notes.append(f"{name} is out of date, but was edited, so it stays.")
            with self._ledger:
                self._ledger.execute("DELETE FROM files WHERE path = ?", (name,))
        return notes

    def set_aside(self, job: str) -> list[str]:
        """Rename those of a job's files that were edited, to make room for new ones, with a note on each."""
        notes = []
        for name in self._files_of(job):
            if self._hash(name) and not self._is_ours(name):
                path = self.folder / name
                copies = (path.with_stem(f"{path.stem}-edited-{number}") for number in itertools.count(1))
                kept = path.rename(next(copy for copy in copies if not copy.exists()))
                notes.append(f"{name} was edited, so your version is now {kept.name}.")
        return notes

    def recall(self, job: str, name: str, fingerprint: str) -> Any:
        """What was remembered under this fingerprint, or None."""
        query = "SELECT value FROM records WHERE job = ? AND name = ? AND fingerprint = ?"
        found = self._ledger.execute(query, (job, name, fingerprint)).fetchone()
        return found and json.loads(found[0])

    def knows(self, job: str, name: str) -> bool:
        return bool(self._ledger.execute("SELECT 1 FROM records WHERE job = ? AND name = ?", (job, name)).fetchone())

    def remember(self, job: str, name: str, fingerprint: str, value: Any) -> None:
        with self._ledger:
            self._ledger.execute(
                "REPLACE INTO records VALUES (?, ?, ?, ?)", (job, name, fingerprint, json.dumps(value))
            )

    def _files_of(self, job: str) -> list[str]:
        return [name for (name,) in self._ledger.execute("SELECT DISTINCT path FROM files WHERE job = ?", (job,))]

    def _is_ours(self, name: str) -> bool:
        query = "SELECT 1 FROM files WHERE path = ? AND hash = ?"
        return self._ledger.execute(query, (name, self._hash(name))).fetchone() is not None

    def _hash(self, name: str) -> str | None:
        path = self.folder / name
        return content_hash([path]) if path.is_file() and path.resolve().is_relative_to(self.folder) else None
