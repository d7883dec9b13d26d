"""The ledger of an output folder: which files are curate's own, and what has been done and decided.

It is an SQLite database in the hidden folder. All of it that could not be computed again is also appended to a text
file among the results, from which a database that is damaged or lost is rebuilt.
"""

import json
import sqlite3
from collections.abc import Iterator, Sequence
from contextlib import closing, contextmanager, suppress
from pathlib import Path
from typing import Any, NamedTuple

from curate.errors import CurateError, ExportError
from curate.files import STATE, atomic

FORMAT_VERSION = 2
RUN = "run.json"
COPY = "ledger.jsonl"

_COPY_HEADER = "curate ledger"
_DAMAGE = ("SQLITE_NOTADB", "SQLITE_CORRUPT")
_TABLES = """
    CREATE TABLE IF NOT EXISTS files (path, hash, job, PRIMARY KEY (path, hash));
    CREATE INDEX IF NOT EXISTS files_by_job ON files (job);
    CREATE TABLE IF NOT EXISTS kept (topic, name, value, PRIMARY KEY (topic, name));
    CREATE TABLE IF NOT EXISTS records (job, name, fingerprint, value, PRIMARY KEY (job, name));
    CREATE TABLE IF NOT EXISTS moves (source, target);
"""


class FileEntry(NamedTuple):
    """Curate wrote this content to this path. While a file is being replaced, its path has two entries."""

    path: str
    hash: str
    job: str


class Disowning(NamedTuple):
    """No content at this path is curate's any longer, apart from the one with this hash, if there is one."""

    path: str
    but_hash: str = ""


class KeptValue(NamedTuple):
    """A JSON value that lasts as long as the folder. None removes it."""

    topic: str
    name: str
    value: Any


type Entry = FileEntry | Disowning | KeptValue
type Move = tuple[str | None, str]
"""A staged file and its place, both relative to the output folder. A source of None removes the file at that place."""

_ENTRY_TYPES: dict[str, type[Entry]] = {"file": FileEntry, "disown": Disowning, "keep": KeptValue}
_ENTRY_WORDS = {kind: word for word, kind in _ENTRY_TYPES.items()}


@contextmanager
def open_ledger(folder: Path, read_only: bool) -> Iterator[Ledger]:
    """Open the ledger, and lock the folder against other runs. A `read_only` ledger takes changes in memory alone."""
    path = folder / STATE / "ledger.sqlite"
    _refuse_newer(folder, _version_of_results(folder))
    try:
        database = _in_memory(path) if read_only else _on_disk(path)
        with closing(database):
            ledger = Ledger(database, folder / COPY, read_only)
            _refuse_newer(folder, ledger.version)
            ledger.prepare()
            try:
                yield ledger
            finally:
                # On a full disk the copy stays as it is, which is longer but just as true.
                with suppress(OSError):
                    ledger.compact_copy()
    except sqlite3.Error as error:
        if error.sqlite_errorname == "SQLITE_BUSY":
            raise CurateError(f"Another run is writing to {folder}. Wait for it, or choose another folder.") from error
        raise CurateError(
            f"{path.parent}: progress cannot be recorded ({error}). Check the free space and permissions, and run "
            "again."
        ) from error


def _on_disk(path: Path) -> sqlite3.Connection:
    """Return the database, which is a new one if the earlier one is damaged."""
    path.parent.mkdir(parents=True, exist_ok=True)
    database = _connect_if_sound(path)
    if database is None:
        for suffix in ("-wal", "-shm", ""):
            Path(f"{path}{suffix}").unlink(missing_ok=True)
        database = _connect_if_sound(path)
    if database is None:
        raise CurateError(f"{path} is damaged as soon as it is written. Check the disk.")
    return database


def _in_memory(path: Path) -> sqlite3.Connection:
    """Return a copy of the database, which is empty if there is no sound one."""
    stored = _connect_if_sound(path) if path.exists() else None
    database = sqlite3.connect(":memory:")
    if stored is not None:
        with closing(stored):
            stored.backup(database)
    return database


def _connect_if_sound(path: Path) -> sqlite3.Connection | None:
    database = sqlite3.connect(path, timeout=0.5)
    try:
        # The database's lock is the folder's, since the system releases it however the process ends.
        database.executescript("""
            PRAGMA locking_mode = EXCLUSIVE;
            PRAGMA journal_mode = WAL;
            PRAGMA synchronous = NORMAL;
            BEGIN EXCLUSIVE;
            COMMIT;
        """)
        is_sound = database.execute("PRAGMA quick_check(1)").fetchone() == ("ok",)
    except sqlite3.Error as error:
        if not error.sqlite_errorname.startswith(_DAMAGE):
            database.close()
            raise
        is_sound = False
    if not is_sound:
        database.close()
        return None
    return database


def _version_of_results(folder: Path) -> int:
    # A file of that name may be anybody's.
    with suppress(OSError, ValueError, LookupError, TypeError):
        return int(json.loads((folder / RUN).read_bytes())["format_version"])
    return 0


def _refuse_newer(folder: Path, version: int) -> None:
    if version > FORMAT_VERSION:
        raise CurateError(
            f"{folder} holds results of format version {version}; this curate knows {FORMAT_VERSION}. Upgrade curate."
        )


class Ledger:
    def __init__(self, database: sqlite3.Connection, copy: Path, read_only: bool) -> None:
        self._database = database
        self._copy = copy
        self._read_only = read_only
        self._copy_is_compact = False
        self.rebuilt = False
        """Whether the database had to be rebuilt from its copy."""

    @property
    def version(self) -> int:
        """The format version, which is 0 for a database that holds nothing yet."""
        return int(self._database.execute("PRAGMA user_version").fetchone()[0])

    def prepare(self) -> None:
        """Add the tables that the database lacks, and fill a new database from the copy."""
        self._check_copy()
        is_new = self.version == 0
        self._database.executescript(_TABLES)
        with self._database:
            if is_new and self._copy.exists():
                self._apply(list(self._read_copy()))
                self.rebuilt = True
            self._database.execute(f"PRAGMA user_version = {FORMAT_VERSION}")
        # An earlier run may have been killed between its entry in the copy and that in the database.
        self.compact_copy()

    def enter(self, entries: Sequence[Entry], moves: Sequence[Move] | None = None) -> None:
        """Make all of these entries or none. `moves`, if given, become the moves that are still to be made."""
        if entries and not self._read_only:
            self._copy_is_compact = False
            with self._copy.open("a", encoding="utf-8") as stream:
                header = "" if stream.tell() else _header()
                stream.write(header + _line(entries))
        with self._database:
            self._apply(entries)
            if moves is not None:
                self._database.execute("DELETE FROM moves")
                self._database.executemany("INSERT INTO moves VALUES (?, ?)", moves)

    def pending_moves(self) -> list[Move]:
        return self._database.execute("SELECT source, target FROM moves ORDER BY rowid").fetchall()

    def files_of(self, job: str) -> list[str]:
        query = "SELECT DISTINCT path FROM files WHERE job = ? ORDER BY path"
        return [path for (path,) in self._database.execute(query, (job,))]

    def hashes_of(self, path: str) -> set[str]:
        return {digest for (digest,) in self._database.execute("SELECT hash FROM files WHERE path = ?", (path,))}

    def has_kept(self, topic: str) -> bool:
        return self._database.execute("SELECT 1 FROM kept WHERE topic = ?", (topic,)).fetchone() is not None

    def kept(self, topic: str) -> dict[str, Any]:
        query = "SELECT name, value FROM kept WHERE topic = ? ORDER BY name"
        return {name: json.loads(value) for name, value in self._database.execute(query, (topic,))}

    def recall(self, job: str, name: str, fingerprint: str) -> Any:
        query = "SELECT value FROM records WHERE job = ? AND name = ? AND fingerprint = ?"
        found = self._database.execute(query, (job, name, fingerprint)).fetchone()
        return json.loads(found[0]) if found else None

    def remember(self, job: str, name: str, fingerprint: str, value: Any) -> None:
        with self._database:
            row = (job, name, fingerprint, json.dumps(value))
            self._database.execute("REPLACE INTO records VALUES (?, ?, ?, ?)", row)

    def compact_copy(self) -> None:
        """Write the copy anew, with only the entries that still hold."""
        if self._read_only or self._copy_is_compact:
            return
        files = self._database.execute("SELECT path, hash, job FROM files ORDER BY path, hash")
        kept = self._database.execute("SELECT topic, name, value FROM kept ORDER BY topic, name")
        lines = [_line([FileEntry(*row)]) for row in files]
        lines += [_line([KeptValue(topic, name, json.loads(value))]) for topic, name, value in kept]
        content = "".join([_header(), *lines]).encode()
        is_outdated = self._copy.read_bytes() != content if self._copy.exists() else bool(lines)
        if is_outdated:
            with atomic(self._copy) as partial:
                partial.write_bytes(content)
        self._copy_is_compact = True

    def _apply(self, entries: Sequence[Entry]) -> None:
        execute = self._database.execute
        for entry in entries:
            match entry:
                case FileEntry():
                    execute("REPLACE INTO files VALUES (?, ?, ?)", entry)
                case Disowning():
                    execute("DELETE FROM files WHERE path = ? AND hash != ?", entry)
                case KeptValue(topic, name, None):
                    execute("DELETE FROM kept WHERE topic = ? AND name = ?", (topic, name))
                case KeptValue(topic, name, value):
                    execute("REPLACE INTO kept VALUES (?, ?, ?)", (topic, name, json.dumps(value)))

    def _check_copy(self) -> None:
        """Refuse a file of that name that is somebody else's. A folder of this format has only ever had curate's."""
        if self._copy.is_symlink():
            raise ExportError(f"{self._copy} is a link, where curate needs a file of its own. Remove the link.")
        if self.version == FORMAT_VERSION or not self._copy.exists():
            return
        with self._copy.open("rb") as stream:
            first_line = stream.readline(1000)
        try:
            _refuse_newer(self._copy.parent, int(json.loads(first_line)[_COPY_HEADER]))
        except (ValueError, LookupError, TypeError) as error:
            raise ExportError(
                f"{self._copy} is damaged, or was not written by curate. Restore it, or choose another output folder."
            ) from error

    def _read_copy(self) -> Iterator[Entry]:
        """Yield the entries in order. A damaged line is passed over, so the files that it named count as foreign."""
        for line in self._copy.read_bytes().splitlines()[1:]:
            with suppress(ValueError, LookupError, TypeError):
                yield from [_ENTRY_TYPES[word](*fields) for word, *fields in json.loads(line)]


def _header() -> str:
    return json.dumps({_COPY_HEADER: FORMAT_VERSION}) + "\n"


def _line(entries: Sequence[Entry]) -> str:
    return json.dumps([[_ENTRY_WORDS[type(entry)], *entry] for entry in entries]) + "\n"
