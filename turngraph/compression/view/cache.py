"""The view of a running thread, which grows by the new messages and is built again only when something else changed.

It is made from private copies of the messages. A checkpointer gives back new objects at each turn, and a caller may
edit one in place. A copy that still equals its message is kept, and with it all that was worked out about it.
"""

import zlib
from collections.abc import Sequence
from dataclasses import dataclass, field
from operator import attrgetter
from typing import NamedTuple

from langchain_core.messages import AnyMessage

from turngraph.compression.view.view import Layout, ViewBuilder, layout_of
from turngraph.models.tokens import CHARS_PER_TOKEN, count_message
from turngraph.state.caches import ThreadCache
from turngraph.state.memo import ListMemo
from turngraph.state.messages import fingerprint, plain_copy, strings_in
from turngraph.state.records import Compaction

CACHED_TOKENS = 8_000_000
"""In all the transcripts that one agent keeps."""
_SMALLEST_THREAD = 20_000
"""A thread counts as at least this many tokens, which bounds the number of threads too."""
_SENT_FIELDS = ("content", "tool_calls", "invalid_tool_calls", "additional_kwargs")
"""A copy has its own of these. It shares the others, such as an artifact, which are not sent and may be large."""
_FIELDS = attrgetter("__dict__")


@dataclass(frozen=True)
class View:
    """What the model sees. It never changes once it is made, so that runs can share it."""

    messages: list[AnyMessage] = field(default_factory=list)
    totals: list[int] = field(default_factory=lambda: [0])
    """For each count of first messages, their tokens."""
    checksums: list[int] = field(default_factory=lambda: [zlib.crc32(b"[")])
    """For each count of first messages, the checksum of their fingerprints, written as a list that is not closed."""
    memo: ListMemo = field(default_factory=ListMemo)
    """For the work of sending it. Each longer view takes this over."""

    @property
    def tokens(self) -> int:
        return self.totals[-1]

    def digest(self, count: int | None = None) -> int:
        """A checksum of the first `count` messages, or of all. Threads store it, so its form is fixed."""
        last = len(self.messages) if count is None else min(count, len(self.messages))
        return zlib.crc32(b"]", self.checksums[last])

    def grown_to(self, messages: list[AnyMessage], kept: int) -> "View":
        """The view of `messages`, whose first `kept` are those of this view."""
        totals = self.totals[: kept + 1]
        checksums = self.checksums[: kept + 1]
        for index in range(kept, len(messages)):
            separator = ", " if index else ""
            totals.append(totals[-1] + count_message(messages[index]))
            checksums.append(zlib.crc32(f"{separator}{fingerprint(messages[index])}".encode(), checksums[-1]))
        return View(messages, totals, checksums, self.memo)


class _Built(NamedTuple):
    copies: list[AnyMessage]
    """Of the whole transcript. Those that are out of view may be out of date."""
    builder: ViewBuilder
    view: View
    size: int
    thread_ids: tuple[str]

    def can_go_on(self, transcript: Sequence[AnyMessage], record: Compaction, layout: Layout) -> bool:
        if not self.builder.can_go_on(layout, record):
            return False
        return _are_equal(_in_view(transcript[: len(self.copies)], layout), _in_view(self.copies, layout))

    def extended(self, transcript: Sequence[AnyMessage]) -> "_Built":
        new = list(map(_copy_of, transcript[len(self.copies) :]))
        if not new:
            return self
        copies = self.copies + new
        builder = self.builder.extended(copies, len(copies))
        view = self.view.grown_to(builder.messages(), self.builder.settled)
        return _Built(copies, builder, view, self.size + _size_of(new), self.thread_ids)


class ViewCache:
    """The last view of each thread of one agent."""

    def __init__(self) -> None:
        self._built: ThreadCache[_Built] = ThreadCache(CACHED_TOKENS, lambda built: max(built.size, _SMALLEST_THREAD))

    def view_of(self, transcript: Sequence[AnyMessage], record: Compaction, thread_id: str) -> View:
        key = _key_of(transcript, thread_id)
        layout = layout_of(transcript, record)
        if (built := self._built.get(key)) and built.can_go_on(transcript, record, layout):
            built = built.extended(transcript)
        else:
            copies = self.copies_of(transcript, thread_id)
            builder = ViewBuilder(copies, record, layout, len(copies))
            built = _Built(copies, builder, View().grown_to(builder.messages(), 0), _size_of(copies), (thread_id,))
        self._built.put(key, built)
        return built.view

    def copies_of(self, transcript: Sequence[AnyMessage], thread_id: str) -> list[AnyMessage]:
        built = self._built.get(_key_of(transcript, thread_id))
        known = {copy.id: copy for copy in built.copies} if built else {}
        copies = []
        for message in transcript:
            copy = known.get(message.id)
            copies.append(copy if copy and _are_equal([copy], [message]) else _copy_of(message))
        return copies


class RunViews:
    """One node or hook asks for its view many times. Nobody edits the transcript meanwhile, so it is checked once."""

    def __init__(self, cache: ViewCache) -> None:
        self.cache = cache
        self._last: tuple[Sequence[AnyMessage], int, Compaction, View] | None = None

    def view_of(self, transcript: Sequence[AnyMessage], record: Compaction, thread_id: str) -> View:
        last = self._last
        if last is None or last[0] is not transcript or last[1] != len(transcript) or last[2] != record:
            last = (transcript, len(transcript), record, self.cache.view_of(transcript, record, thread_id))
            self._last = last
        return last[3]


def _key_of(transcript: Sequence[AnyMessage], thread_id: str) -> tuple[str, str | None]:
    """A sub-agent can share its parent's thread and middleware, but never its first message."""
    return thread_id, transcript[0].id if transcript else None


def _in_view(transcript: Sequence[AnyMessage], layout: Layout) -> list[AnyMessage]:
    return [*(transcript[index] for index in (*layout.head, *layout.carried)), *transcript[layout.start :]]


def _copy_of(message: AnyMessage) -> AnyMessage:
    fields = vars(message)
    return message.model_copy(update={name: plain_copy(fields[name]) for name in _SENT_FIELDS if name in fields})


def _are_equal(first: Sequence[AnyMessage], second: Sequence[AnyMessage]) -> bool:
    try:
        return list(map(_FIELDS, first)) == list(map(_FIELDS, second))  # Dicts compare far faster than messages.
    except (TypeError, ValueError):  # An artifact such as an array has no plain equality.
        return False


def _size_of(messages: Sequence[AnyMessage]) -> int:
    return sum(len(text) for message in messages for text in strings_in(vars(message))) // CHARS_PER_TOKEN
