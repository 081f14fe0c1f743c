"""One run at a time on a thread: within a process, and across processes where the database has a way."""

import asyncio
import contextlib
import threading
import time
from collections.abc import Hashable, Iterator
from pathlib import Path
from typing import Protocol
from weakref import WeakValueDictionary

from filelock import FileLock, Timeout

from turngraph.errors import StorageError, ThreadBusyError
from turngraph.state.messages import content_hash

_POLL_SECONDS = 0.02
_holders: WeakValueDictionary[tuple[Hashable, str], "ThreadLock"] = WeakValueDictionary()
_holders_lock = threading.Lock()


class ProcessLock(Protocol):
    """A lock between processes, which the system frees when its holder dies."""

    def try_acquire(self) -> bool: ...

    def release(self) -> None: ...


class LockFile:
    """For a thread in a SQLite file."""

    def __init__(self, database: Path, thread_id: str) -> None:
        self._path = database.with_name(f"{database.name}-locks") / content_hash(thread_id)[:32]
        self._lock = FileLock(self._path, thread_local=False)

    def try_acquire(self) -> bool:
        try:
            self._lock.acquire(blocking=False)
        except Timeout:
            return False
        except OSError as error:
            raise StorageError(f"the lock {self._path} cannot be made: {error}") from error
        return True

    def release(self) -> None:
        with contextlib.suppress(OSError):  # It is removed while it is held, so that no file outlives its thread.
            self._path.unlink()
        self._lock.release()


class ThreadLock:
    """A sync and an async context manager. `database` is any value that names where the thread is stored."""

    def __init__(self, database: Hashable, thread_id: str, wait: float, between: ProcessLock | None = None) -> None:
        self._key = (database, thread_id)
        self._wait = wait
        self.between_processes = between

    def __enter__(self) -> None:
        for pause in self._pauses():
            if self._try():
                return
            time.sleep(pause)

    def __exit__(self, *_: object) -> None:
        try:
            if self.between_processes:
                self.between_processes.release()
        finally:
            self._leave()

    async def __aenter__(self) -> None:
        for pause in self._pauses():
            attempt = asyncio.ensure_future(asyncio.to_thread(self._try))
            try:
                if await asyncio.shield(attempt):
                    return
            except asyncio.CancelledError:  # The attempt goes on in its thread, and may yet take the lock.
                if await attempt:
                    await self.__aexit__()
                raise
            await asyncio.sleep(pause)

    async def __aexit__(self, *_: object) -> None:
        await asyncio.to_thread(self.__exit__)

    def _pauses(self) -> Iterator[float]:
        deadline = time.monotonic() + self._wait
        yield _POLL_SECONDS
        while time.monotonic() < deadline:
            yield _POLL_SECONDS
        raise ThreadBusyError(f"thread {self._key[1]!r} is in use by another run; let that finish, or close its stream")

    def _try(self) -> bool:
        with _holders_lock:
            if _holders.setdefault(self._key, self) is not self:
                return False
        is_held = False
        try:
            is_held = self.between_processes is None or self.between_processes.try_acquire()
        finally:
            if not is_held:
                self._leave()
        return is_held

    def _leave(self) -> None:
        with _holders_lock:
            del _holders[self._key]
