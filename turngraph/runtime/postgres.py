"""What a checkpointer's interface does not offer, on PostgreSQL: a lock for each thread, and the list of threads."""

import os
import threading
from collections.abc import Mapping
from typing import Any
from weakref import WeakKeyDictionary

from cachetools import cached

from turngraph.errors import StorageError
from turngraph.runtime.hook_kinds import class_names

_LOCK = "SELECT pg_try_advisory_lock(hashtextextended(current_schema() || ' turngraph ' || %s, 0))"
_UNLOCK = "SELECT pg_advisory_unlock(hashtextextended(current_schema() || ' turngraph ' || %s, 0))"
_THREADS = "SELECT thread_id FROM checkpoints WHERE checkpoint_ns = '' GROUP BY 1 ORDER BY max(checkpoint_id) DESC"
_CONNECTION_OPTIONS = ("autocommit", "prepare_threshold", "row_factory", "cursor_factory", "context")


class Postgres:
    """One connection of our own, which holds all the locks of this process. The server frees them if it dies."""

    def __init__(self, conninfo: str, options: Mapping[str, Any]) -> None:
        self._conninfo = conninfo
        self._options = {name: value for name, value in options.items() if name not in _CONNECTION_OPTIONS}
        self._connection: Any = None
        self._process = os.getpid()
        self._held: set[str] = set()
        self._mutex = threading.Lock()

    def __del__(self) -> None:
        if self._connection and self._process == os.getpid():
            self._connection.close()

    def try_lock(self, thread_id: str) -> bool:
        with self._mutex:
            is_held: bool = self._rows(_LOCK, thread_id)[0][0]
            if is_held:
                self._held.add(thread_id)
            self._end_transaction()
            return is_held

    def unlock(self, thread_id: str) -> None:
        with self._mutex:
            if thread_id in self._held:
                self._held.remove(thread_id)
                self._rows(_UNLOCK, thread_id)
                self._end_transaction()

    def thread_ids(self) -> list[str]:
        with self._mutex:
            rows = self._rows(_THREADS)
            self._end_transaction()
        return [thread_id for (thread_id,) in rows]

    def _end_transaction(self) -> None:
        """It stays open while a lock is held, so that a pooler such as PgBouncer keeps us on one server session."""
        if not self._held:
            self._connection.commit()

    def _rows(self, query: str, *parameters: str) -> list[Any]:
        import psycopg

        if self._connection and self._process == os.getpid():
            try:
                return list(self._connection.execute(query, parameters))
            except psycopg.Error:  # The server has closed the connection, and has freed its locks with it.
                self._connection.close()
        self._held.clear()
        self._process = os.getpid()
        try:
            self._connection = psycopg.connect(self._conninfo, prepare_threshold=None, **self._options)
            return list(self._connection.execute(query, parameters))
        except psycopg.Error as error:
            raise StorageError(f"PostgreSQL cannot be reached to lock or list threads: {error}") from error


class AdvisoryLock:
    def __init__(self, database: Postgres, thread_id: str) -> None:
        self._database = database
        self._thread_id = thread_id

    def try_acquire(self) -> bool:
        return self._database.try_lock(self._thread_id)

    def release(self) -> None:
        self._database.unlock(self._thread_id)


def postgres_of(saver: Any) -> Postgres | None:
    """The database of one of LangGraph's Postgres checkpointers, which has a connection or a pool."""
    return _beside(saver.conn) if "BasePostgresSaver" in class_names(saver) else None


@cached(WeakKeyDictionary(), key=lambda source: source, lock=threading.Lock())
def _beside(source: Any) -> Postgres | None:
    if hasattr(source, "info"):
        return Postgres(source.info.dsn, {"password": source.info.password or None})
    if callable(source.conninfo) or callable(source.kwargs):  # Only the pool can work out how it connects.
        return None
    return Postgres(source.conninfo, source.kwargs or {})
