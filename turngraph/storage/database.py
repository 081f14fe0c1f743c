"""One SQLite file: opening it, its format version, and errors that say what is wrong with it."""

import sqlite3
import threading
import time
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

import sqlite_utils

from turngraph.errors import StorageError

FORMAT_VERSION = 1
MEMORY = ":memory:"
WAIT_SECONDS = 30.0

_WAL_PAGES = 64
_ADVICE = {
    sqlite3.SQLITE_BUSY: "is locked by another program; close it and try again",
    sqlite3.SQLITE_FULL: "cannot grow because the disk is full; free some space and continue the thread",
    sqlite3.SQLITE_IOERR: "cannot be written or read; check that the disk is not full, then continue the thread",
    sqlite3.SQLITE_CORRUPT: "is corrupt; restore a backup, or rescue it with sqlite3's .recover",
    sqlite3.SQLITE_NOTADB: "is corrupt or is not a SQLite database; move it aside or choose another path",
    sqlite3.SQLITE_READONLY: "is read-only; check its permissions",
    sqlite3.SQLITE_CANTOPEN: "cannot be opened; check the path and its permissions",
}


class Database:
    """A connection that any thread may use, one at a time."""

    def __init__(self, path: str | Path, wait: float = WAIT_SECONDS) -> None:
        self.path = None if path == MEMORY else Path(path).expanduser().resolve()
        self._lock = threading.RLock()
        self._flushes: bool | None = None
        if self.path:
            try:
                self.path.parent.mkdir(parents=True, exist_ok=True)
                if not self.path.exists():
                    self.path.touch(mode=0o600)  # conversations are private
            except OSError as error:
                raise StorageError(f"{self.path} cannot be created: {error.strerror}") from error
        with self._explained():
            self.connection = sqlite3.connect(self.path or MEMORY, timeout=wait, check_same_thread=False)
            self._tables = sqlite_utils.Database(self.connection, execute_plugins=False)
            self._refuse_newer_format()
            self._use_wal(wait)
            self.connection.execute("PRAGMA secure_delete=ON")  # Deleted text is overwritten, and not only unlinked.
            with self.transaction() as db:
                _create_tables(db)

    @contextmanager
    def reading(self) -> Iterator[sqlite_utils.Database]:
        with self._lock, self._explained():
            yield self._tables

    @contextmanager
    def transaction(self, flush: bool = True) -> Iterator[sqlite_utils.Database]:
        """Takes the write lock at once, so what is read inside still holds when it is written.

        Any commit outlives a killed process. One with `flush` also outlives a power cut, with all those before it.
        """
        with self.reading() as db:
            if self.connection.in_transaction:
                yield db
                return
            if flush != self._flushes:
                self.connection.execute(f"PRAGMA synchronous={'FULL' if flush else 'NORMAL'}")
                self._flushes = flush
            self.connection.execute("BEGIN IMMEDIATE")
            with self.connection:
                yield db

    def was_made_by_another_program(self) -> bool:
        """Whether LangGraph's tables are older than ours, as in a file that its own `SqliteSaver` made."""
        with self.reading() as db:
            names = [name for (name,) in db.execute("SELECT name FROM sqlite_master ORDER BY rowid")]
        return "checkpoints" in names[: names.index("turngraph_format")]

    def empty_log(self) -> None:
        """The write-ahead log keeps old pages, and so the text that was just deleted, until it is emptied."""
        with self.reading():
            if not self.connection.in_transaction:
                self.connection.execute("PRAGMA wal_checkpoint(TRUNCATE)")

    def close(self) -> None:
        with self._lock:
            self.connection.close()

    def _refuse_newer_format(self) -> None:
        table = self._tables.table("turngraph_format")
        version = max((row["version"] for row in table.rows), default=0) if table.exists() else 0
        if version > FORMAT_VERSION:
            raise StorageError(
                f"{self.path} has format {version}, and this turngraph reads up to {FORMAT_VERSION}; upgrade turngraph"
            )

    def _use_wal(self, wait: float) -> None:
        deadline = time.monotonic() + wait
        while True:
            try:
                self.connection.execute("PRAGMA journal_mode=WAL")
                break
            except sqlite3.OperationalError as error:  # this one statement does not wait for a lock by itself
                if error.sqlite_errorcode & 0xFF != sqlite3.SQLITE_BUSY or time.monotonic() > deadline:
                    raise
                time.sleep(0.05)
        self.connection.execute(f"PRAGMA wal_autocheckpoint={_WAL_PAGES}")
        self.connection.execute(f"PRAGMA journal_size_limit={_WAL_PAGES * 4096}")

    @contextmanager
    def _explained(self) -> Iterator[None]:
        try:
            yield
        except sqlite3.Error as error:
            advice = _ADVICE.get(getattr(error, "sqlite_errorcode", 0) & 0xFF, "failed")
            raise StorageError(f"the database {self.path or MEMORY} {advice} ({error})") from error


def _create_tables(db: sqlite_utils.Database) -> None:
    if db.table("turngraph_format").exists():
        return
    db.table("turngraph_format").insert({"version": FORMAT_VERSION}, pk="version")
    columns = {"kind": str, "owner": str, "key": str, "value": bytes}
    db.table("turngraph_shelf").create(columns, pk=("kind", "owner", "key"))
