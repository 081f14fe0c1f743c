"""Bytes kept outside the checkpoint, by kind, owner and key: in the graph's store, else in SQLite."""

import base64
import threading
from abc import ABC, abstractmethod
from pathlib import Path
from urllib.parse import quote

from langgraph.store.base import BaseStore

from turngraph.errors import StorageError
from turngraph.storage.database import FORMAT_VERSION, Database

_PAGE = 500


class Shelf(ABC):
    @abstractmethod
    def put(self, kind: str, owner: str, key: str, value: bytes) -> None: ...

    @abstractmethod
    def get(self, kind: str, owner: str, key: str) -> bytes | None: ...

    @abstractmethod
    def keys(self, kind: str, owner: str) -> list[str]:
        """In sorted order."""

    @abstractmethod
    def delete(self, kind: str, owner: str, key: str) -> None: ...

    def clear(self, kind: str, owner: str) -> None:
        for key in self.keys(kind, owner):
            self.delete(kind, owner, key)


class StoreShelf(Shelf):
    """In a LangGraph store, where any worker can reach it."""

    def __init__(self, store: BaseStore) -> None:
        self.store = store

    def put(self, kind: str, owner: str, key: str, value: bytes) -> None:
        item = {"version": FORMAT_VERSION, "data": base64.b64encode(value).decode()}
        self.store.put(_namespace(kind, owner), key, item, index=False)

    def get(self, kind: str, owner: str, key: str) -> bytes | None:
        if (item := self.store.get(_namespace(kind, owner), key)) is None:
            return None
        if item.value["version"] > FORMAT_VERSION:
            raise StorageError(f"the store holds format {item.value['version']}, which needs a newer turngraph")
        return base64.b64decode(item.value["data"])

    def keys(self, kind: str, owner: str) -> list[str]:
        keys: list[str] = []
        while True:
            page = self.store.search(_namespace(kind, owner), limit=_PAGE, offset=len(keys))
            keys += [item.key for item in page]
            if len(page) < _PAGE:
                return sorted(keys)

    def delete(self, kind: str, owner: str, key: str) -> None:
        self.store.delete(_namespace(kind, owner), key)


def _namespace(kind: str, owner: str) -> tuple[str, ...]:
    """Labels may hold no dot. The closing label keeps a prefix search for `ann` away from `anna`."""
    return (
        "turngraph",
        kind,
        quote(owner, safe="", errors="replace").replace(".", "%2E").replace("_", "%5F") or "%",
        "items",
    )


class SqliteShelf(Shelf):
    """In a database. One given by its path is not created until something is put there."""

    _WHERE = "FROM turngraph_shelf WHERE kind = ? AND owner = ?"

    def __init__(self, database: Database | Path) -> None:
        self._database, self._lock = database, threading.Lock()

    def put(self, kind: str, owner: str, key: str, value: bytes) -> None:
        with self._open().transaction() as db:
            db.table("turngraph_shelf").insert({"kind": kind, "owner": owner, "key": key, "value": value}, replace=True)

    def get(self, kind: str, owner: str, key: str) -> bytes | None:
        rows = self._run(f"SELECT value {self._WHERE} AND key = ?", kind, owner, key)
        return bytes(rows[0]) if rows else None  # type: ignore[call-overload]

    def keys(self, kind: str, owner: str) -> list[str]:
        return [str(key) for key in self._run(f"SELECT key {self._WHERE} ORDER BY key", kind, owner)]

    def delete(self, kind: str, owner: str, key: str) -> None:
        self._run(f"DELETE {self._WHERE} AND key = ?", kind, owner, key)

    def _run(self, sql: str, *parameters: str) -> list[object]:
        if isinstance(self._database, Path) and not self._database.exists():
            return []
        with self._open().reading() as db:
            return [value for (value,) in db.execute(sql, parameters)]

    def _open(self) -> Database:
        with self._lock:
            if isinstance(self._database, Path):
                self._database = Database(self._database)
            return self._database
