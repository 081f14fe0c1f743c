"""Bytes kept outside a thread's state, by kind, owner and key. The owner is a thread or a user."""

import random
import threading
import time
import uuid
from abc import ABC, abstractmethod
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

from turngraph.errors import StorageError
from turngraph.storage.database import WAIT_SECONDS, Database

_LOCK_PAUSE_SECONDS = 0.1


class Shelf(ABC):
    thread_id = ""
    """The thread for which the shelf was opened, if there is one."""

    @abstractmethod
    def put(self, kind: str, owner: str, key: str, value: bytes) -> None: ...

    @abstractmethod
    def get(self, kind: str, owner: str, key: str) -> bytes | None: ...

    @abstractmethod
    def entries(self, kind: str, owner: str) -> dict[str, bytes]:
        """By key."""

    @abstractmethod
    def delete(self, kind: str, owner: str, key: str) -> None: ...

    def keys(self, kind: str, owner: str) -> list[str]:
        return sorted(self.entries(kind, owner))

    def by_owner(self, kind: str, key: str) -> dict[str, bytes]:
        """Every owner's value for one key. Only the shelf of a checkpointer can list them."""
        return {}

    def outliving_the_run(self) -> "Shelf":
        """The shelf for a worker that may still `get` and `put` while the caller closes the checkpointer."""
        return self

    def clear(self, kind: str, owner: str) -> None:
        for key in self.keys(kind, owner):
            self.delete(kind, owner, key)

    @contextmanager
    def exclusive(self, kind: str, owner: str) -> Iterator[None]:
        """A lock that holds across workers, since a store has no compare-and-set.

        Each writes a ticket and then looks for others, so of two at once at least one sees the other and tries again.
        """
        deadline = time.monotonic() + 2 * WAIT_SECONDS
        while time.monotonic() < deadline:
            ticket = f"{time.time():.3f}-{uuid.uuid4().hex}"
            self.put(kind, owner, ticket, b"")
            try:
                others = [key for key in self.keys(kind, owner) if key != ticket]
                if not others:
                    yield
                    return
            finally:
                self.delete(kind, owner, ticket)
            for key in others:
                if float(key.partition("-")[0]) < time.time() - WAIT_SECONDS:  # Its worker has died.
                    self.delete(kind, owner, key)
            time.sleep(random.uniform(0, _LOCK_PAUSE_SECONDS * len(others)))
        raise StorageError("other workers are writing the same entry of the store; try again")


class SqliteShelf(Shelf):
    """In a database. One given by its path is opened at its first use."""

    _WHERE = "FROM turngraph_shelf WHERE kind = ? AND owner = ?"

    def __init__(self, database: Database | Path) -> None:
        self._database = database
        self._lock = threading.Lock()

    def put(self, kind: str, owner: str, key: str, value: bytes) -> None:
        with self._open().transaction() as db:
            db.execute("INSERT OR REPLACE INTO turngraph_shelf VALUES (?, ?, ?, ?)", (kind, owner, key, value))

    def get(self, kind: str, owner: str, key: str) -> bytes | None:
        return self._rows(f"SELECT key, value {self._WHERE} AND key = ?", kind, owner, key).get(key)

    def entries(self, kind: str, owner: str) -> dict[str, bytes]:
        return self._rows(f"SELECT key, value {self._WHERE}", kind, owner)

    def by_owner(self, kind: str, key: str) -> dict[str, bytes]:
        return self._rows("SELECT owner, value FROM turngraph_shelf WHERE kind = ? AND key = ?", kind, key)

    def delete(self, kind: str, owner: str, key: str) -> None:
        self._rows(f"DELETE {self._WHERE} AND key = ?", kind, owner, key)

    def delete_owner(self, owner: str) -> None:
        self._rows("DELETE FROM turngraph_shelf WHERE owner = ?", owner)

    def _rows(self, sql: str, *parameters: str) -> dict[str, bytes]:
        with self._open().reading() as db:
            return {name: bytes(value) for name, value in db.execute(sql, parameters)}

    def _open(self) -> Database:
        with self._lock:
            if isinstance(self._database, Path):
                self._database = Database(self._database)
            return self._database
