"""What this process remembers of threads, and the one call that makes it forget one."""

import threading
import weakref
from collections.abc import Callable, Collection, Hashable
from typing import Any, Generic, Protocol, TypeVar

from cachetools import Cache, LRUCache


class Cached(Protocol):
    @property
    def thread_ids(self) -> Collection[str]:
        """The threads whose text this value holds."""


V = TypeVar("V", bound=Cached)

_lock = threading.Lock()
_caches: "weakref.WeakSet[ThreadCache[Any]]" = weakref.WeakSet()


class ThreadCache(Generic[V]):
    """The values that were used last. Their sizes add up to at most `capacity`."""

    def __init__(self, capacity: int, size_of: Callable[[V], int] = lambda _: 1) -> None:
        self._values: LRUCache[Hashable, V] = LRUCache(capacity, lambda value: min(size_of(value), capacity))
        with _lock:
            _caches.add(self)

    def get(self, key: Hashable) -> V | None:
        with _lock:
            return self._values.get(key)

    def put(self, key: Hashable, value: V) -> None:
        with _lock:
            self._values[key] = value


def forget_thread(thread_id: str) -> None:
    """Drop the thread's views, search indexes and vectors, in every agent of this process."""
    with _lock:
        for cache in _caches:
            kept = cache._values  # `Cache.__getitem__` reads a value without counting that as a use.
            for key in [key for key in kept if thread_id in Cache.__getitem__(kept, key).thread_ids]:
                del kept[key]
