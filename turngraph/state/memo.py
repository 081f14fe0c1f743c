"""Remembering a fact about a message for as long as the message lives, or about each message of a growing list."""

import operator
import weakref
from collections.abc import Callable, Hashable, Sequence
from functools import wraps
from itertools import compress, count
from typing import Any, TypeVar

from langchain_core.messages import AnyMessage

K = TypeVar("K")
T = TypeVar("T")


class _Known(weakref.ref[AnyMessage]):
    """The facts about one message, with the content and the calls that it had when they were found."""

    __slots__ = ("calls", "content", "facts", "key")
    key: int
    content: Any
    calls: Any
    facts: dict[Hashable, Any]


_known: dict[int, _Known] = {}


def _forget(known: Any, table: dict[int, _Known] = _known) -> None:
    """The table is bound here, since a module's names are gone when the last messages are freed at exit."""
    table.pop(known.key, None)


def _facts_of(message: AnyMessage) -> dict[Hashable, Any]:
    fields = message.__dict__
    known = _known.get(id(message))
    if known is None or known.content is not fields["content"] or known.calls is not fields.get("tool_calls"):
        known = _Known(message, _forget)
        known.key = id(message)
        known.content = fields["content"]
        known.calls = fields.get("tool_calls")
        known.facts = {}
        _known[known.key] = known
    return known.facts


def per_message(compute: Callable[[AnyMessage], T]) -> Callable[[AnyMessage], T]:
    """Compute once for each message, and again if it is given new content or calls.

    The value must not refer to the message, or neither is ever freed.
    """

    @wraps(compute)
    def remembered(message: AnyMessage) -> T:
        facts: dict[Hashable, T] = _facts_of(message)
        if compute not in facts:
            facts[compute] = compute(message)
        return facts[compute]

    return remembered


def per_message_and(compute: Callable[[AnyMessage, K], T]) -> Callable[[AnyMessage, K], T]:
    """The same for a fact that also depends on a second, hashable argument."""

    @wraps(compute)
    def remembered(message: AnyMessage, argument: K) -> T:
        facts: dict[Hashable, T] = _facts_of(message)
        key = (compute, argument)
        if key not in facts:
            facts[key] = compute(message, argument)
        return facts[key]

    return remembered


def common_start(first: Sequence[Any], second: Sequence[Any], differ: Callable[[Any, Any], bool] = operator.ne) -> int:
    """How many first items are the same in both. No Python code runs for each, so it is quick for thousands."""
    return next(compress(count(), map(differ, first, second)), min(len(first), len(second)))


class ListMemo:
    """For work on each message of a list that mostly grows at its end: only the new messages are worked on.

    A message counts as unchanged while it is the same object, so the messages must be ones that nobody else edits.
    """

    def __init__(self) -> None:
        self._last: dict[str, tuple[Hashable, list[AnyMessage], list[Any]]] = {}
        self.last_logged: tuple[object, list[str]] = (None, [])
        """The newest entry in the log of requests, and the hashes of all its messages."""

    def map(self, job: str, key: Hashable, messages: Sequence[AnyMessage], compute: Callable[[int], T]) -> list[T]:
        """`compute` is given an index. `key` is all that it depends on besides the messages up to there."""
        results: list[T] = []
        if (last := self._last.get(job)) and last[0] == key:
            results = last[2][: common_start(messages, last[1], operator.is_not)]
        results += map(compute, range(len(results), len(messages)))
        self._last[job] = (key, list(messages), results)
        return results.copy()
