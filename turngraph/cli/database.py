"""Opening what `--database` and `--store` name: a SQLite file, or a PostgreSQL URL."""

import sqlite3
from collections.abc import Iterator
from contextlib import closing, contextmanager, suppress
from pathlib import Path
from typing import Any

from langgraph.checkpoint.base import BaseCheckpointSaver
from langgraph.checkpoint.sqlite import SqliteSaver
from langgraph.store.base import BaseStore

from turngraph.cli.setup import DEFAULT_HOME
from turngraph.errors import InputError, SettingsError, StorageError
from turngraph.runtime.checkpointer import AsyncThroughThreads, SqliteCheckpointer
from turngraph.settings import Settings

_THREADS_FILE = "threads.db"
_URL_SCHEMES = ("postgres://", "postgresql://")
_CONNECT_SECONDS = 10


@contextmanager
def open_threads(database: str | None, settings: Settings, *, creates: bool) -> Iterator[BaseCheckpointSaver[Any]]:
    """Unless it `creates`, a database that is named must exist, and no table is added to PostgreSQL."""
    if not database:
        with SqliteCheckpointer(Path(settings.home or DEFAULT_HOME, _THREADS_FILE)) as saver:
            yield saver
    elif not database.startswith(_URL_SCHEMES):
        with _sqlite(_file(database, must_exist=not creates), creates) as sqlite:
            yield sqlite
    else:
        with _connected(database) as connection:
            from langgraph.checkpoint.postgres import PostgresSaver

            class Saver(AsyncThroughThreads, PostgresSaver): ...

            postgres = Saver(connection)
            if creates:
                postgres.setup()
            elif not _has_table(connection, "checkpoints"):
                raise InputError(f"the database {connection.info.dbname!r} holds no LangGraph checkpoints")
            yield postgres


@contextmanager
def open_store(store: str | None, database: str | None) -> Iterator[BaseStore | None]:
    """With none named, it is the store that shares a PostgreSQL database with the threads, if there is one."""
    place = store or database or ""
    if place.startswith(_URL_SCHEMES):
        with _connected(place) as connection:
            from langgraph.store.postgres import PostgresStore

            has_store = _has_table(connection, "store")
            if store and not has_store:
                raise InputError(f"the database {connection.info.dbname!r} holds no LangGraph store")
            yield PostgresStore(connection) if has_store else None
    elif store:
        from langgraph.store.sqlite import SqliteStore

        with SqliteStore.from_conn_string(str(_file(store, must_exist=True))) as sqlite:
            yield sqlite
    else:
        yield None


@contextmanager
def _sqlite(path: Path, creates: bool) -> Iterator[BaseCheckpointSaver[Any]]:
    """A file of LangGraph's own checkpointer stays in its format, since its program could not read ours."""
    tables = set()
    if path.is_file():
        with suppress(sqlite3.Error), closing(sqlite3.connect(path)) as connection:  # Our checkpointer explains it.
            tables = {name for (name,) in connection.execute("SELECT name FROM sqlite_master")}
    if "checkpoints" in tables and "turngraph_format" not in tables:
        with _LangGraphSqlite.from_conn_string(str(path)) as theirs:
            theirs.is_setup = True  # Merely reading it must not change it.
            yield theirs
    elif tables and "checkpoints" not in tables and not creates:
        raise InputError(f"{path}: holds no LangGraph checkpoints")
    else:
        with SqliteCheckpointer(path) as ours:
            yield ours


def _file(name: str, must_exist: bool) -> Path:
    if "://" in name:  # The rest may hold a password, so it is not repeated.
        raise InputError(f"a database is a file or a postgresql:// URL, not {name.partition('://')[0]}://")
    path = Path(name).expanduser()
    if must_exist and not path.is_file():
        raise InputError(f"{path}: no such file")
    return path


@contextmanager
def _connected(url: str) -> Iterator[Any]:
    try:
        import langgraph.checkpoint.postgres  # noqa: F401 - its absence gets the same advice
        import psycopg
    except ImportError:
        raise SettingsError("a PostgreSQL URL needs the extra: pip install 'turngraph[postgres]'") from None
    try:
        options: dict[str, Any] = {"connect_timeout": _CONNECT_SECONDS, **psycopg.conninfo.conninfo_to_dict(url)}
    except psycopg.Error:  # Its message would repeat the password.
        raise InputError("the URL should look like postgresql://USER:PASSWORD@HOST/NAME") from None
    try:
        connection = psycopg.connect(
            autocommit=True, prepare_threshold=None, row_factory=psycopg.rows.dict_row, **options
        )
        with closing(connection):
            yield connection
    except psycopg.Error as error:
        raise StorageError(f"PostgreSQL: {error}") from None


def _has_table(connection: Any, name: str) -> bool:
    return bool(connection.execute("SELECT to_regclass(%s) AS found", [name]).fetchone()["found"])


class _LangGraphSqlite(AsyncThroughThreads, SqliteSaver): ...
