"""What `session_search` reads: a user's other threads, from the checkpointer, so that a deleted thread is gone."""

import time
from collections.abc import Callable, Collection, Iterable
from itertools import islice
from typing import NamedTuple

from langchain_core.messages import AnyMessage

from turngraph.recall.entries import Entry, entries_of
from turngraph.recall.index import Index
from turngraph.storage.shelf import Shelf

MAX_THREADS = 200
"""A search reads this many of the user's threads, the most recently used."""
_THREADS, _USER = "threads_of_user", "user_of_thread"


class SavedThread(NamedTuple):
    thread_id: str
    version: str
    """It changes whenever the thread's messages may have."""
    date: str
    messages: Callable[[], list[AnyMessage]]


ThreadReader = Callable[[], Iterable[SavedThread]]


def register(shelf: Shelf, user: str, thread_id: str) -> None:
    shelf.put(_USER, thread_id, user, user.encode())
    shelf.put(_THREADS, user, thread_id, str(time.time()).encode())


def unregister(shelf: Shelf, thread_id: str) -> None:
    for key, user in shelf.entries(_USER, thread_id).items():
        shelf.delete(_THREADS, user.decode(), thread_id)
        shelf.delete(_USER, thread_id, key)


def unregister_user(shelf: Shelf, user: str) -> None:
    for thread_id in shelf.keys(_THREADS, user):
        for key, listed in shelf.entries(_USER, thread_id).items():
            if listed == user.encode():
                shelf.delete(_USER, thread_id, key)
        shelf.delete(_THREADS, user, thread_id)


def threads_listed(shelf: Shelf, user: str) -> list[str]:
    """The most recently used first."""
    times = shelf.entries(_THREADS, user)
    return sorted(times, key=lambda thread_id: -float(times[thread_id]))


def had_several_users(shelf: Shelf, thread_id: str) -> bool:
    """Format 1 kept no owner, and marked a thread in which two users had written."""
    return shelf.get(_USER, thread_id, "user") == b"several"


def other_threads(read: ThreadReader, index: Index, searches: Collection[str | None]) -> list[Entry]:
    """A thread is read again only if it has changed."""
    known: dict[str, tuple[str, list[Entry]]] = {}
    for saved in islice(read(), MAX_THREADS):
        known[saved.thread_id] = index.threads.get(saved.thread_id, ("", []))
        if known[saved.thread_id][0] != saved.version:
            known[saved.thread_id] = (saved.version, _entries_in(saved, searches))
    index.threads = known
    return [entry for _, entries in known.values() for entry in entries]


def _entries_in(saved: SavedThread, searches: Collection[str | None]) -> list[Entry]:
    try:
        entries = entries_of(saved.messages(), searches)
    except Exception:  # noqa: BLE001 - a damaged thread fails in its checkpointer's way, and must not hide the others
        return []
    return [entry._replace(source=f"thread {saved.thread_id[:40]} of {saved.date}") for entry in entries]
