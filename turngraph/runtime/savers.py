"""Using any checkpointer from a worker thread: calling it, listing its threads, and locking one."""

import asyncio
import copy
import sqlite3
import threading
from collections.abc import Iterator
from contextlib import closing, contextmanager
from pathlib import Path
from typing import Any, TypeGuard
from weakref import WeakKeyDictionary

from cachetools import cached
from langchain_core.runnables import RunnableConfig
from langgraph.checkpoint.base import BaseCheckpointSaver, CheckpointTuple
from langgraph.checkpoint.memory import InMemorySaver
from langgraph.checkpoint.sqlite import SqliteSaver
from langgraph.checkpoint.sqlite.aio import AsyncSqliteSaver

from turngraph.core.effects import CALLERS_LOOP
from turngraph.errors import StorageError, TurngraphError
from turngraph.runtime.checkpointer import SqliteCheckpointer
from turngraph.runtime.postgres import AdvisoryLock, postgres_of
from turngraph.storage.database import WAIT_SECONDS
from turngraph.storage.locks import LockFile, ThreadLock

Saver = BaseCheckpointSaver[Any]
ERASED_AT = "turngraph_erased_at"
"""In the metadata of a checkpoint that `erase` has written: when it did."""
ERASING = "turngraph-erasing-"
"""Before a thread's id, this names the copy that `erase` keeps while it writes the thread anew."""
_LISTING_TRIES = 10
_OVERWRITE = "VACUUM; PRAGMA wal_checkpoint(TRUNCATE);"


def address(thread_id: str, namespace: str = "", checkpoint_id: str | None = None) -> RunnableConfig:
    named = {"checkpoint_id": checkpoint_id} if checkpoint_id else {}
    return {"configurable": {"thread_id": thread_id, "checkpoint_ns": namespace, **named}}


def call(saver: Saver, method: str, *arguments: Any) -> Any:
    """A checkpointer that has only the async form of a method runs it on the caller's event loop."""
    with _explained(saver):
        try:
            return getattr(saver, method)(*arguments)
        except NotImplementedError:
            return _on_callers_loop(getattr(saver, f"a{method}")(*arguments))


def call_after_the_run(saver: Saver, method: str, *arguments: Any) -> Any:
    """Python crashes if one thread closes a SQLite connection while another uses it, so this opens its own."""
    if not allows_calls_after_the_run(saver):
        raise StorageError("the checkpointer has been closed")
    if not _is_stock_sqlite(saver):
        return call(saver, method, *arguments)
    twin = copy.copy(saver)
    uri = f"{_file_of(saver).as_uri()}?mode=rw"
    with _explained(saver), closing(sqlite3.connect(uri, uri=True)) as twin.conn:
        return call(twin, method, *arguments)


def allows_calls_after_the_run(saver: Any) -> bool:
    """A SQLite database has a log while it is open, unless it is in memory, where no second connection reaches it."""
    return not _is_stock_sqlite(saver) or Path(f"{_file_of(saver)}-wal").exists()


def _is_stock_sqlite(saver: Any) -> TypeGuard[SqliteSaver]:
    """Our own checkpointer waits for its callers before it closes."""
    return isinstance(saver, SqliteSaver) and not isinstance(saver, SqliteCheckpointer)


@cached(WeakKeyDictionary(), key=lambda saver: saver, lock=threading.Lock())
def _file_of(saver: SqliteSaver) -> Path:
    with _explained(saver), saver.cursor(transaction=False) as cursor:
        return Path(cursor.execute("PRAGMA database_list").fetchone()[2])


def listed(saver: Saver, config: RunnableConfig | None, **options: Any) -> list[CheckpointTuple]:
    """Checkpoints, newest first within each namespace."""

    async def gathered() -> list[CheckpointTuple]:
        return [saved async for saved in saver.alist(config, **options)]

    with _explained(saver):
        for _ in range(_LISTING_TRIES):
            try:
                return list(saver.list(config, **options))
            except NotImplementedError:
                found: list[CheckpointTuple] = _on_callers_loop(gathered())
                return found
            except RuntimeError:  # `InMemorySaver` walks its dicts while other runs add to them.
                if not isinstance(saver, InMemorySaver):
                    raise
        return list(saver.list(config, **options))


def newest(saver: Saver, thread_id: str, checkpoint_id: str | None = None) -> CheckpointTuple | None:
    """The thread's newest checkpoint, or the one that is named."""
    return next(iter(listed(saver, address(thread_id, "", checkpoint_id), limit=1)), None)


def parent_id(saved: CheckpointTuple) -> str | None:
    return saved.parent_config["configurable"]["checkpoint_id"] if saved.parent_config else None


def thread_ids(saver: Saver) -> list[str]:
    """Every thread, the most recently used first."""
    if database := saver if isinstance(saver, SqliteCheckpointer) else postgres_of(saver):
        return database.thread_ids()
    places = sorted((saved.config["configurable"] for saved in listed(saver, None)), key=lambda at: at["checkpoint_id"])
    return list(dict.fromkeys(str(at["thread_id"]) for at in reversed(places) if not at.get("checkpoint_ns")))


def overwrite_deleted(saver: Saver) -> None:
    """A SQLite file keeps deleted text in its free pages and in its log."""

    async def on_its_loop(saver: AsyncSqliteSaver) -> None:
        async with saver.lock:
            await saver.conn.executescript(_OVERWRITE)

    if isinstance(saver, SqliteSaver):
        with saver.cursor(transaction=False) as cursor:
            cursor.executescript(_OVERWRITE)
    elif isinstance(saver, AsyncSqliteSaver):
        asyncio.run_coroutine_threadsafe(on_its_loop(saver), saver.loop).result()


def thread_lock(saver: Saver, thread_id: str, *, waits: bool = True) -> ThreadLock:
    seconds = getattr(saver, "wait", WAIT_SECONDS) if waits else 0
    if isinstance(saver, SqliteCheckpointer):
        path = saver.database.path
        return ThreadLock(id(saver.database), thread_id, seconds, LockFile(path, thread_id) if path else None)
    # LangGraph may copy a checkpointer, so the lock is named after what the copies share.
    shared = getattr(saver, "conn", getattr(saver, "storage", saver))
    database = postgres_of(saver)
    return ThreadLock(id(shared), thread_id, seconds, AdvisoryLock(database, thread_id) if database else None)


def _on_callers_loop(coroutine: Any) -> Any:
    if loop := CALLERS_LOOP.get():
        return asyncio.run_coroutine_threadsafe(coroutine, loop).result()
    coroutine.close()
    raise StorageError("this checkpointer is only async, so use the async form, such as ainvoke or asteer")


@contextmanager
def _explained(saver: Saver) -> Iterator[None]:
    loop = getattr(saver, "loop", None)
    if loop is not None and loop is asyncio.events._get_running_loop():
        advice = "use the async form, such as asteer or acontext_report"
        raise StorageError(f"an async checkpointer cannot be waited for on its own event loop; {advice}")
    try:
        yield
    except TurngraphError:
        raise
    except Exception as error:
        raise StorageError(f"the checkpointer failed: {error}") from error
