"""LangGraph's SQLite checkpointer, made to serve sync and async callers and to stay small and fast."""

import asyncio
import builtins
import sqlite3
import zlib
from collections.abc import AsyncIterator, Iterator, Mapping, Sequence
from contextlib import closing, contextmanager
from pathlib import Path
from typing import Any, Self

from cachetools import LRUCache
from langchain_core.runnables import RunnableConfig
from langgraph.checkpoint.base import (
    BaseCheckpointSaver,
    ChannelVersions,
    Checkpoint,
    CheckpointMetadata,
    CheckpointTuple,
    DeltaChannelHistory,
    PendingWrite,
    writes_sort_key,
)
from langgraph.checkpoint.serde.jsonplus import JsonPlusSerializer
from langgraph.checkpoint.sqlite import SqliteSaver

from turngraph.errors import InputError, StorageError, ThreadBusyError
from turngraph.recall import sessions
from turngraph.runtime.history_cache import CachedHistory
from turngraph.runtime.private import NEXT_NODE_CHANNELS
from turngraph.state.caches import forget_thread
from turngraph.state.messages import MAX_NESTING, nests_too_deep
from turngraph.state.scrubbing import messages_in
from turngraph.storage.database import WAIT_SECONDS, Database
from turngraph.storage.results import release_results
from turngraph.storage.shelf import SqliteShelf

_PACKED = "+zlib"
_WORTH_PACKING = 200
_ROUTE = "context_route"
_CACHED_THREADS = 128
_WATCHED_THREADS = 10_000

_ANCESTORS_SINCE = """
WITH RECURSIVE chain(id, parent, type, checkpoint) AS (
    SELECT checkpoint_id, parent_checkpoint_id, type, checkpoint FROM checkpoints
    WHERE thread_id = :thread AND checkpoint_ns = :ns AND checkpoint_id = :target
    UNION ALL
    SELECT checkpoint_id, parent_checkpoint_id, c.type, c.checkpoint FROM chain CROSS JOIN checkpoints c
    ON thread_id = :thread AND checkpoint_ns = :ns AND checkpoint_id = chain.parent WHERE chain.parent >= :since
) SELECT id, type, checkpoint FROM chain
"""
_WRITES_OF = """
SELECT task_path, task_id, idx, channel, type, value FROM writes
WHERE thread_id = ? AND checkpoint_ns = ? AND checkpoint_id = ?
"""


class _PackingSerializer(JsonPlusSerializer):
    def __init__(self, packs: bool) -> None:
        super().__init__()
        self._packs = packs

    def dumps_typed(self, obj: Any) -> tuple[str, bytes]:
        try:
            kind, data = super().dumps_typed(obj)
        except TypeError as error:  # A host may store its input before turngraph can check it.
            if not (nests_too_deep(obj) or any(nests_too_deep(vars(message)) for message in messages_in(obj))):
                raise
            raise InputError(f"a value is nested more than {MAX_NESTING} deep, so it cannot be stored") from error
        if not self._packs or len(data) <= _WORTH_PACKING:
            return kind, data
        window_bits = min(max(len(data).bit_length(), 9), 15)
        return kind + _PACKED, zlib.compress(data, 3, window_bits)

    def loads_typed(self, data: tuple[str, bytes]) -> Any:
        kind, payload = data
        try:
            if kind.endswith(_PACKED):
                kind = kind.removesuffix(_PACKED)
                payload = zlib.decompress(payload)
            return super().loads_typed((kind, payload))
        except (zlib.error, ValueError) as error:
            raise StorageError(f"a checkpoint in the database is corrupt; restore a backup ({error})") from error


class AsyncThroughThreads(BaseCheckpointSaver[Any]):
    """Gives a sync checkpointer its async methods."""

    async def aget_tuple(self, *arguments: Any, **options: Any) -> Any:
        return await asyncio.to_thread(self.get_tuple, *arguments, **options)

    async def alist(self, *arguments: Any, **options: Any) -> AsyncIterator[Any]:
        for saved in await asyncio.to_thread(builtins.list, self.list(*arguments, **options)):
            yield saved

    async def aput(self, *arguments: Any, **options: Any) -> Any:
        return await asyncio.to_thread(self.put, *arguments, **options)

    async def aput_writes(self, *arguments: Any, **options: Any) -> None:
        await asyncio.to_thread(self.put_writes, *arguments, **options)

    async def adelete_thread(self, thread_id: str) -> None:
        await asyncio.to_thread(self.delete_thread, thread_id)

    async def aget_delta_channel_history(self, **options: Any) -> Any:
        return await asyncio.to_thread(self.get_delta_channel_history, **options)


class SqliteCheckpointer(AsyncThroughThreads, SqliteSaver):
    """Threads, and the results that they spill, in one SQLite file.

    `wait` is how many seconds to wait for a locked file, or for another run on the same thread.
    """

    def __init__(self, path: str | Path, *, wait: float = WAIT_SECONDS) -> None:
        self.database = Database(path, wait)
        self.wait = wait
        self.shelf = SqliteShelf(self.database)
        # Another program that made the file must still read it, so values are then not compressed.
        packs = not self.database.was_made_by_another_program()
        super().__init__(self.database.connection, serde=_PackingSerializer(packs))
        self._histories: LRUCache[tuple[str, str], CachedHistory] = LRUCache(_CACHED_THREADS)
        self._newest_seen: LRUCache[str, str | None] = LRUCache(_WATCHED_THREADS)
        self._named: LRUCache[str, bool] = LRUCache(_WATCHED_THREADS)
        """Checkpoints that were asked for by id, and so may be forked from."""
        self._refused: LRUCache[str, bool] = LRUCache(_WATCHED_THREADS)
        with self.database.reading():
            self.setup()

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.close()

    def close(self) -> None:
        self.database.close()

    def thread_ids(self) -> builtins.list[str]:
        """Every thread, the most recently used first."""
        with self.cursor() as cursor:
            rows = cursor.execute("SELECT thread_id FROM checkpoints GROUP BY 1 ORDER BY max(checkpoint_id) DESC")
            return [thread for (thread,) in rows]

    @contextmanager
    def cursor(self, transaction: bool = True) -> Iterator[sqlite3.Cursor]:
        """Every write opens its own transaction first, through `_writing`."""
        with self.database.reading(), closing(self.conn.cursor()) as cursor:
            yield cursor

    def get_tuple(self, config: RunnableConfig) -> CheckpointTuple | None:
        thread, namespace = _address(config)
        with self.database.reading():
            if not namespace:
                self._newest_seen[thread] = self._newest(thread)
            if not namespace and (named := config["configurable"].get("checkpoint_id")):
                self._named[named] = True
            return super().get_tuple(config)

    def list(self, config: RunnableConfig | None, **options: Any) -> Iterator[CheckpointTuple]:
        """Read at once: a half-consumed listing would otherwise hold the connection."""
        yield from builtins.list(super().list(config, **options))

    def put(
        self,
        config: RunnableConfig,
        checkpoint: Checkpoint,
        metadata: CheckpointMetadata,
        new_versions: ChannelVersions,
    ) -> RunnableConfig:
        thread, namespace = _address(config)
        parent = config["configurable"].get("checkpoint_id")
        continues = not namespace and metadata.get("source") in ("input", "loop") and parent not in self._named
        with self.database.reading():
            self._refused[checkpoint["id"]] = True
            with self._writing(config, flush=not _is_mid_turn(checkpoint)) as newest:
                if continues and newest not in (parent, checkpoint["id"], None):
                    raise ThreadBusyError(f"another run wrote to thread {thread!r} during this one; try again after it")
                saved = super().put(config, checkpoint, metadata, new_versions)
            del self._refused[checkpoint["id"]]
            if not namespace:
                self._newest_seen[thread] = max(checkpoint["id"], self._newest_seen.get(thread) or "")
        return saved

    def has_refused(self, checkpoint_id: str) -> bool:
        """Whether storing the checkpoint failed, which LangGraph tells its run only at the end."""
        with self.database.reading():
            return checkpoint_id in self._refused

    def put_writes(
        self, config: RunnableConfig, writes: Sequence[tuple[str, Any]], task_id: str, task_path: str = ""
    ) -> None:
        only_routes = all(channel == _ROUTE or channel.startswith(NEXT_NODE_CHANNELS) for channel, _ in writes)
        with self._writing(config, flush=not only_routes):
            super().put_writes(config, writes, task_id, task_path)

    def delete_thread(self, thread_id: str) -> None:
        """Delete the whole thread and all that it has on the shelf, leaving its text in no file."""
        thread_id = str(thread_id)
        with self.database.transaction():
            super().delete_thread(thread_id)
            release_results(self.shelf, thread_id)
            sessions.unregister(self.shelf, thread_id)
            self.shelf.delete_owner(thread_id)
            self._newest_seen.pop(thread_id, None)
            for key in [key for key in self._histories if key[0] == thread_id]:
                del self._histories[key]
        self.database.empty_log()
        forget_thread(thread_id)

    def get_next_version(self, current: str | None, channel: None) -> str:
        """Values are stored inside their checkpoint, so versions need no random part to keep forks apart."""
        return f"{int(str(current or 0).split('.')[0]) + 1:032}"

    def get_delta_channel_history(
        self, *, config: RunnableConfig, channels: Sequence[str]
    ) -> Mapping[str, DeltaChannelHistory]:
        address = _address(config)
        target = config["configurable"].get("checkpoint_id")
        if not target:
            return super().get_delta_channel_history(config=config, channels=channels)
        with self.database.reading():
            if not self._advance(address, channels, target):
                self._histories.pop(address, None)  # freed before its successor is read
                histories = super().get_delta_channel_history(config=config, channels=channels)
                self._histories[address] = CachedHistory(target, histories)
            return {channel: self._histories[address].copy_of(channel) for channel in channels}

    def _advance(self, address: tuple[str, str], channels: Sequence[str], target: str) -> bool:
        """Bring the cached history up to `target`, if that descends from it with no snapshot between."""
        cached = self._histories.get(address)
        if cached is None or not set(channels) <= cached.histories.keys():
            return False
        query = {"thread": address[0], "ns": address[1], "target": target, "since": cached.checkpoint_id}
        chain = self.conn.execute(_ANCESTORS_SINCE, query).fetchall()
        if not chain or chain[-1][0] != cached.checkpoint_id or not cached.is_intact():
            return False
        writes: builtins.list[PendingWrite] = []
        for checkpoint_id, kind, blob in reversed(chain[1:]):
            if cached.histories.keys() & self.serde.loads_typed((kind, blob))["channel_values"].keys():
                return False
            rows = self.conn.execute(_WRITES_OF, (*address, checkpoint_id))
            for _, task_id, _, channel, *value in sorted(rows, key=lambda row: writes_sort_key(*row[:3])):
                if channel in cached.histories:
                    writes.append((task_id, channel, self.serde.loads_typed((value[0], value[1]))))
        cached.extend(target, writes)
        return True

    @contextmanager
    def _writing(self, config: RunnableConfig, flush: bool) -> Iterator[str | None]:
        """Refuse to write over another process's work, which would silently drop its messages."""
        thread, namespace = _address(config)
        with self.database.transaction(flush):
            newest = None if namespace else self._newest(thread)
            if not namespace and self._newest_seen.get(thread, newest) != newest:
                raise ThreadBusyError(f"another process wrote to thread {thread!r} during this run; try again after it")
            yield newest

    def _newest(self, thread: str) -> str | None:
        query = "SELECT max(checkpoint_id) FROM checkpoints WHERE thread_id = ? AND checkpoint_ns = ''"
        newest: str | None = self.conn.execute(query, (thread,)).fetchone()[0]
        return newest


def _is_mid_turn(checkpoint: Checkpoint) -> bool:
    """Between two of our nodes. It needs no flush: it follows from the nodes' own writes, which had theirs."""
    updated = checkpoint.get("updated_channels") or ()
    is_ours = _ROUTE in updated or "staged_results" in updated
    return is_ours and any(channel.startswith(NEXT_NODE_CHANNELS) for channel in updated)


def _address(config: RunnableConfig) -> tuple[str, str]:
    return str(config["configurable"]["thread_id"]), config["configurable"].get("checkpoint_ns", "")
