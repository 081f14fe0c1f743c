"""Remembering a fact about a message for as long as the message lives."""

import weakref
from collections.abc import Callable
from functools import wraps
from typing import Any, TypeVar

from langchain_core.messages import AnyMessage

K = TypeVar("K")
T = TypeVar("T")


def per_message(compute: Callable[[AnyMessage], T]) -> Callable[[AnyMessage], T]:
    """Compute once for each message, and again if it is given new content or calls.

    Every step walks the whole view, so without this a step's cost grows with the text in it.
    The value must not refer to the message, or neither is ever freed.
    """
    known: dict[int, tuple[Any, Any, T, Any]] = {}

    @wraps(compute)
    def remembered(message: AnyMessage) -> T:
        key, fields = id(message), message.__dict__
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
