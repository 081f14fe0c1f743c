"""Remembering a fact about a message for as long as the message lives, or about each message of a growing list."""

import operator
import weakref
from collections.abc import Callable, Hashable, Sequence
from functools import wraps
from itertools import compress, count, repeat
from typing import Any, TypeVar

from langchain_core.messages import AnyMessage

K = TypeVar("K")
T = TypeVar("T")
_FIELDS = operator.attrgetter("__dict__")
_CONTENT = operator.itemgetter("content")


def per_message(compute: Callable[[AnyMessage], T]) -> Callable[[AnyMessage], T]:
    """Compute once for each message, and again if it is given new content or calls.

    Every step walks the whole view, so without this a step's cost grows with the text in it.
    The value must not refer to the message, or neither is ever freed.
    """
    known: dict[int, tuple[Any, Any, T, Any]] = {}

    @wraps(compute)
    def remembered(message: AnyMessage) -> T:
        key = id(message)
        fields = message.__dict__
        entry = known.get(key)
        if entry is None or entry[0] is not fields["content"] or entry[1] is not fields.get("tool_calls"):
            forget = weakref.ref(message, lambda _: known.pop(key, None))
            entry = known[key] = (fields["content"], fields.get("tool_calls"), compute(message), forget)
        return entry[2]

    return remembered


def per_message_and(compute: Callable[[AnyMessage, K], T]) -> Callable[[AnyMessage, K], T]:
    """The same for a fact that also depends on a second, hashable argument."""
    table: Callable[[AnyMessage], dict[K, T]] = per_message(lambda _: {})

    @wraps(compute)
    def remembered(message: AnyMessage, key: K) -> T:
        known = table(message)
        if key not in known:
            known[key] = compute(message, key)
        return known[key]

    return remembered


class Snapshot:
    """Which objects some messages are, and which their content and calls. Any edit makes one of those another."""

    def __init__(self, messages: Sequence[AnyMessage]) -> None:
        fields = list(map(_FIELDS, messages))
        self._parts = (fields, list(map(_CONTENT, fields)), list(map(dict.get, fields, repeat("tool_calls"))))

    def __len__(self) -> int:
        return len(self._parts[0])

    def shared_with(self, other: "Snapshot") -> int:
        """How many first messages are the same in both. No Python code runs for each, so it is quick for thousands."""
        shortest = min(len(self), len(other))
        return min(
            next(compress(count(), map(operator.is_not, ours, theirs)), shortest)
            for ours, theirs in zip(self._parts, other._parts, strict=True)
        )


class ListMemo:
    """For work on each message of a list that mostly grows at its end: only the new messages are worked on."""

    def __init__(self) -> None:
        self._last: dict[str, tuple[Hashable, Snapshot, list[Any]]] = {}

    def map(self, job: str, key: Hashable, messages: Sequence[AnyMessage], compute: Callable[[int], T]) -> list[T]:
        """`compute` is given a message's index. `key` is all that it depends on besides that message."""
        snapshot = Snapshot(messages)
        results: list[T] = []
        if (last := self._last.get(job)) and last[0] == key:
            results = last[2][: snapshot.shared_with(last[1])]
        results += map(compute, range(len(results), len(messages)))
        self._last[job] = (key, snapshot, results)
        return results.copy()
