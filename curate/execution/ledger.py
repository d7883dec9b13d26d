"""The ledger of an output folder: which files are curate's own, and what has been done and decided.

It is an SQLite database in the hidden folder. All of it that could not be computed again is also appended to a text
file among the results, from which a database that is damaged or lost is rebuilt.
"""

import json
import sqlite3
from collections.abc import Iterator, Mapping, Sequence
from contextlib import closing, contextmanager, suppress
from pathlib import Path
from typing import Any, NamedTuple

from curate.errors import CurateError, ExportError
from curate.files import STATE, atomic

FORMAT_VERSION = 2
RUN = "run.json"
COPY = "ledger.jsonl"

_TITLE = "curate ledger"
_HEADER = json.dumps({_TITLE: FORMAT_VERSION}) + "\n"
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
    # A file of that name may be anybody's.
    with suppress(OSError, ValueError, LookupError, TypeError):
        _refuse_newer(folder, int(json.loads((folder / RUN).read_bytes())["format_version"]))
    try:
        with closing(_in_memory(path) if read_only else _on_disk(path)) as database:
            ledger = Ledger(database, folder / COPY, read_only)
            try:
                yield ledger
            finally:
                # On a full disk the copy stays as it is, which is longer but just as true.
                with suppress(OSError):
                    ledger.compact_copy()
    except sqlite3.Error as error:
        if getattr(error, "sqlite_errorname", "") == "SQLITE_BUSY":
            raise CurateError(f"Another run is writing to {folder}. Wait for it, or choose another folder.") from error
        raise CurateError(
            f"{path.parent}: progress cannot be recorded ({error}). Check the free space and permissions, and run "
            f"again. If they are in order, delete {path.name} there: it is rebuilt."
        ) from error


def _on_disk(path: Path) -> sqlite3.Connection:
    """Return the database, which is a new one if the earlier one is damaged."""
    path.parent.mkdir(parents=True, exist_ok=True)
    with suppress(_Damaged):
        return _connect(path)
    for suffix in ("-wal", "-shm", ""):
        Path(f"{path}{suffix}").unlink(missing_ok=True)
    return _connect(path)


def _in_memory(path: Path) -> sqlite3.Connection:
    """Return a copy of the database, which is empty if there is no sound one."""
    if path.exists():
        with suppress(_Damaged), closing(_connect(path)) as stored:
            copy = sqlite3.connect(":memory:")
            stored.backup(copy)
            return copy
    return sqlite3.connect(":memory:")


class _Damaged(sqlite3.DatabaseError):
    pass


def _connect(path: Path) -> sqlite3.Connection:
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
        if database.execute("PRAGMA quick_check(1)").fetchone() != ("ok",):
            raise ValueError("its pages do not fit together")
        # SQLite checks how its pages are linked, but not what they hold.
        if _version(database) == FORMAT_VERSION:
            for (value,) in database.execute("SELECT CAST(value AS BLOB) FROM kept"):
                json.loads(value)
    except (sqlite3.Error, ValueError) as error:
        database.close()
        if isinstance(error, ValueError) or error.sqlite_errorname.startswith(_DAMAGE):
            raise _Damaged(error) from error
        raise
    return database


def _version(database: sqlite3.Connection) -> int:
    """Return the format version, which is 0 for a database that holds nothing yet."""
    return int(database.execute("PRAGMA user_version").fetchone()[0])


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
        self._has_appended = False
        version = _version(database)
        _refuse_newer(copy.parent, version)
        self.rebuilt = version == 0 and copy.exists()
        """Whether the database had to be rebuilt from its copy."""
        if copy.is_symlink():
            raise ExportError(f"{copy} is a link, where curate needs a file of its own. Remove the link.")
        # A folder that is up to date is opened without writing, so that it can be pruned on a full disk.
        if version < FORMAT_VERSION:
            entries = _read_copy(copy) if copy.exists() else []
            database.executescript(_TABLES)
            with database:
                self._apply(entries if self.rebuilt else [])
                database.execute(f"PRAGMA user_version = {FORMAT_VERSION}")

    def enter(self, entries: Sequence[Entry], moves: Sequence[Move] | None = None) -> None:
        """Make all of these entries or none. `moves`, if given, become the moves that are still to be made."""
        if entries and not self._read_only:
            # An earlier run may have been killed between its entry in the copy and that in the database.
            if not self._has_appended:
                self.compact_copy()
                self._has_appended = True
            with self._copy.open("a", encoding="utf-8") as stream:
                stream.write(("" if stream.tell() else _HEADER) + _line(entries))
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

    def adopt(self, job: str, files: Mapping[str, str]) -> None:
        """Enter files that are known by other means to be curate's, with the hashes that they should have."""
        self.enter([FileEntry(name, digest, job) for name, digest in files.items()])

    def keep(self, topic: str, values: Mapping[str, Any]) -> None:
        """Keep JSON values by name for the life of the folder, even if the database has to be rebuilt."""
        kept = self.kept(topic)
        self.enter([KeptValue(topic, name, value) for name, value in values.items() if kept.get(name) != value])

    def kept(self, topic: str) -> dict[str, Any]:
        query = "SELECT name, value FROM kept WHERE topic = ? ORDER BY name"
        return {name: json.loads(value) for name, value in self._database.execute(query, (topic,))}

    def has_kept(self, topic: str) -> bool:
        return self._database.execute("SELECT 1 FROM kept WHERE topic = ?", (topic,)).fetchone() is not None

    def remember(self, job: str, name: str, fingerprint: str, value: Any) -> None:
        """Cache a JSON value that could be computed again."""
        with self._database:
            row = (job, name, fingerprint, json.dumps(value))
            self._database.execute("REPLACE INTO records VALUES (?, ?, ?, ?)", row)

    def recall(self, job: str, name: str, fingerprint: str) -> Any:
        """Return what was remembered under this fingerprint. It is None if there is nothing, or it is damaged."""
        query = "SELECT CAST(value AS BLOB) FROM records WHERE job = ? AND name = ? AND fingerprint = ?"
        for (value,) in self._database.execute(query, (job, name, fingerprint)).fetchall():
            with suppress(ValueError):
                return json.loads(value)
        return None

    def compact_copy(self) -> None:
        """Write the copy anew, with only the entries that still hold."""
        if self._read_only:
            return
        files = self._database.execute("SELECT path, hash, job FROM files ORDER BY path, hash")
        kept = self._database.execute("SELECT topic, name, value FROM kept ORDER BY topic, name")
        lines = [_line([FileEntry(*row)]) for row in files]
        lines += [_line([KeptValue(topic, name, json.loads(value))]) for topic, name, value in kept]
        content = "".join([_HEADER, *lines]).encode()
        is_outdated = self._copy.read_bytes() != content if self._copy.exists() else bool(lines)
        if is_outdated:
            with atomic(self._copy) as partial:
                partial.write_bytes(content)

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


def _read_copy(copy: Path) -> list[Entry]:
    """Return the entries in order. A damaged line is passed over, so the files that it named count as foreign."""
    try:
        first, *lines = copy.read_bytes().splitlines()
        _refuse_newer(copy.parent, int(json.loads(first)[_TITLE]))
    except (ValueError, LookupError, TypeError) as error:
        raise ExportError(f"{copy} is damaged, or was not written by curate. Restore it, or move it away.") from error
    entries: list[Entry] = []
    for line in lines:
        with suppress(ValueError, LookupError, TypeError):
            entries += [_ENTRY_TYPES[word](*fields) for word, *fields in json.loads(line)]
    return entries


def _line(entries: Sequence[Entry]) -> str:
    return json.dumps([[_ENTRY_WORDS[type(entry)], *entry] for entry in entries]) + "\n"
