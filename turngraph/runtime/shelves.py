"""A thread's shelf is in its checkpointer, so it lasts as long as the transcript and any worker can read it."""

import asyncio
import base64
import threading
import uuid
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager, suppress
from typing import Any
from urllib.parse import quote
from weakref import WeakKeyDictionary

from cachetools import cached
from langgraph.checkpoint.base import CheckpointTuple, empty_checkpoint
from langgraph.store.base import BaseStore
from langgraph.store.memory import InMemoryStore

from turngraph.core.thread import Setup
from turngraph.errors import StorageError
from turngraph.runtime import savers
from turngraph.runtime.checkpointer import SqliteCheckpointer
from turngraph.storage.database import FORMAT_VERSION
from turngraph.storage.shelf import Shelf, SqliteShelf

SHELF_NAMESPACE = "turngraph."
"""How the checkpoint namespaces of the shelf begin."""
_RESULTS_FILE = "results.db"
_PAGE = 500


def shelf_for(setup: Setup, checkpointer: Any, store: BaseStore | None, thread_id: str = "") -> Shelf:
    """With no checkpointer it holds only steering, in the store or else in this process."""
    if not checkpointer:
        return _in_memory_beside(setup) if store is None else StoreShelf(store)
    own = checkpointer.shelf if isinstance(checkpointer, SqliteCheckpointer) else CheckpointShelf(checkpointer)
    return _ThreadShelf(thread_id, own, other_shelves(setup, checkpointer, store))


def other_shelves(setup: Setup, checkpointer: Any, store: BaseStore | None) -> list[Shelf]:
    if store is not None:
        return [StoreShelf(store)]
    return [] if isinstance(checkpointer, SqliteCheckpointer) else _in_home(setup)


def memory_shelf() -> Shelf:
    return StoreShelf(InMemoryStore())


@cached(WeakKeyDictionary(), key=lambda setup: setup, lock=threading.Lock())
def _in_memory_beside(setup: Setup) -> Shelf:
    return memory_shelf()


@cached(WeakKeyDictionary(), key=lambda setup: setup, lock=threading.Lock())
def _in_home(setup: Setup) -> list[Shelf]:
    path = setup.settings.home / _RESULTS_FILE if setup.settings.home else None
    return [SqliteShelf(path)] if path and path.exists() else []


class _ThreadShelf(Shelf):
    """Writes go to the checkpointer. The other shelves hold steering sent through a server, and items of format 1."""

    def __init__(self, thread_id: str, own: Shelf, others: Sequence[Shelf]) -> None:
        self.thread_id = thread_id
        self._own = own
        self._others = others

    def put(self, kind: str, owner: str, key: str, value: bytes) -> None:
        self._own.put(kind, owner, key, value)

    def get(self, kind: str, owner: str, key: str) -> bytes | None:
        value = self._own.get(kind, owner, key)
        for other in self._others:
            with suppress(StorageError):  # A store that is down must not stop a turn.
                value = other.get(kind, owner, key) if value is None else value
        return value

    def entries(self, kind: str, owner: str) -> dict[str, bytes]:
        found: dict[str, bytes] = {}
        for other in self._others:
            with suppress(StorageError):
                found |= other.entries(kind, owner)
        return found | self._own.entries(kind, owner)

    def by_owner(self, kind: str, key: str) -> dict[str, bytes]:
        return self._own.by_owner(kind, key)

    def outliving_the_run(self) -> Shelf:
        return self._own.outliving_the_run()

    def delete(self, kind: str, owner: str, key: str) -> None:
        self._own.delete(kind, owner, key)
        for other in self._others:
            with suppress(StorageError):
                other.delete(kind, owner, key)


class CheckpointShelf(Shelf):
    """Each item is a checkpoint of its owner's thread, in a namespace for its kind. `delete_thread` removes them."""

    def __init__(self, saver: savers.Saver, call: Callable[..., Any] = savers.call) -> None:
        self.saver = saver
        self._call = call

    def outliving_the_run(self) -> Shelf:
        return CheckpointShelf(self.saver, savers.call_after_the_run)

    def put(self, kind: str, owner: str, key: str, value: bytes) -> None:
        item = {"turngraph_kind": kind, "turngraph_key": key, "turngraph_version": FORMAT_VERSION}
        self._write(kind, owner, key, base64.b64encode(value).decode(), item)

    def get(self, kind: str, owner: str, key: str) -> bytes | None:
        saved = self._call(self.saver, "get_tuple", savers.address(owner, SHELF_NAMESPACE + kind, _id_of(key)))
        return _value_in(saved) if saved and "turngraph_key" in saved.metadata else None

    def entries(self, kind: str, owner: str) -> dict[str, bytes]:
        found = savers.listed(
            self.saver, savers.address(owner, SHELF_NAMESPACE + kind), filter={"turngraph_kind": kind}
        )
        return {str(saved.metadata.get("turngraph_key")): _value_in(saved) for saved in found}

    def by_owner(self, kind: str, key: str) -> dict[str, bytes]:
        found = savers.listed(self.saver, None, filter={"turngraph_kind": kind, "turngraph_key": key})
        return {str(saved.config["configurable"]["thread_id"]): _value_in(saved) for saved in found}

    def delete(self, kind: str, owner: str, key: str) -> None:
        """A checkpointer deletes only whole threads, so the item is written over with nothing."""
        if self.get(kind, owner, key) is not None:
            self._write(kind, owner, key, "", {})

    def _write(self, kind: str, owner: str, key: str, text: str, item: dict[str, Any]) -> None:
        """A checkpointer may store a value by its channel and version, so each item has a channel of its own."""
        name = _id_of(key)
        versions = {name: 1}
        checkpoint = {**empty_checkpoint(), "v": 4, "id": name, "channel_values": {name: text}}
        checkpoint["channel_versions"] = versions
        checkpoint.pop("pending_sends", None)  # Version 4 has no such field.
        metadata = {"source": "update", "step": -1, "parents": {}, **item}
        self._call(self.saver, "put", savers.address(owner, SHELF_NAMESPACE + kind), checkpoint, metadata, versions)


def _id_of(key: str) -> str:
    """It starts with zeros, so that an item is never taken for its thread's newest checkpoint."""
    return "00000000" + str(uuid.uuid5(uuid.NAMESPACE_OID, key))[8:]


def _value_in(saved: CheckpointTuple) -> bytes:
    _refuse_newer_format(saved.metadata.get("turngraph_version"))
    return base64.b64decode(saved.checkpoint["channel_values"][saved.checkpoint["id"]])


def _refuse_newer_format(version: Any) -> None:
    if version > FORMAT_VERSION:
        raise StorageError(f"an item of the shelf has format {version}, which needs a newer turngraph")


class StoreShelf(Shelf):
    """In a LangGraph store, where any worker can reach it."""

    def __init__(self, store: BaseStore) -> None:
        self.store = store

    def put(self, kind: str, owner: str, key: str, value: bytes) -> None:
        item = {"version": FORMAT_VERSION, "data": base64.b64encode(value).decode()}
        with _explained():
            self.store.put(_namespace(kind, owner), key, item, index=False)

    def get(self, kind: str, owner: str, key: str) -> bytes | None:
        with _explained():
            item = self.store.get(_namespace(kind, owner), key)
        return None if item is None else _data_in(item.value)

    def entries(self, kind: str, owner: str) -> dict[str, bytes]:
        items: list[Any] = []
        while True:
            with _explained():
                page = self.store.search(_namespace(kind, owner), limit=_PAGE, offset=len(items))
            items += page
            if len(page) < _PAGE:
                return {item.key: _data_in(item.value) for item in items}

    def delete(self, kind: str, owner: str, key: str) -> None:
        with _explained():
            self.store.delete(_namespace(kind, owner), key)


def _data_in(item: dict[str, Any]) -> bytes:
    _refuse_newer_format(item["version"])
    return base64.b64decode(item["data"])


@contextmanager
def _explained() -> Iterator[None]:
    try:
        yield
    except asyncio.InvalidStateError as error:
        advice = "use asteer, acompress and adelete_thread, or call from another thread"
        raise StorageError(f"an async store cannot be used from its own event loop; {advice}") from error
    except Exception as error:
        raise StorageError(f"the store failed: {error}") from error


def _namespace(kind: str, owner: str) -> tuple[str, ...]:
    """Labels may hold no dot. The closing label keeps a prefix search for `ann` away from `anna`."""
    return (
        "turngraph",
        kind,
        quote(owner, safe="", errors="replace").replace(".", "%2E").replace("_", "%5F") or "%",
        "items",
    )
