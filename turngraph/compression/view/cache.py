"""The view of a running thread, which grows by the new messages and is built again only when something else changed."""

import operator
import zlib
from collections.abc import Sequence
from dataclasses import dataclass, field

from langchain_core.messages import AnyMessage

from turngraph.compression.view.view import Layout, ViewBuilder, layout_of
from turngraph.models.tokens import count_message
from turngraph.state.caches import ThreadCache
from turngraph.state.messages import fingerprint
from turngraph.state.records import Compaction

CACHED_TOKENS = 8_000_000
"""In all the views that one agent keeps."""
_SMALLEST_VIEW = 20_000
"""A view counts as at least this many tokens, which bounds the number of views too."""
_CONTENT = operator.itemgetter("content")
_CALLS = operator.methodcaller("get", "tool_calls")


class _Sources:
    """The transcript's messages behind a view. They are compared by identity, so that any edit is seen."""

    def __init__(self, transcript: Sequence[AnyMessage], layout: Layout) -> None:
        messages = [*(transcript[index] for index in (*layout.head, *layout.carried)), *transcript[layout.start :]]
        self.fields = list(map(vars, messages))
        self.contents = list(map(_CONTENT, self.fields))
        self.calls = list(map(_CALLS, self.fields))

    def start_with(self, other: "_Sources") -> bool:
        return (
            len(self.fields) >= len(other.fields)
            and all(map(operator.is_, self.fields, other.fields))
            and all(map(operator.is_, self.contents, other.contents))
            and all(map(operator.is_, self.calls, other.calls))
        )


@dataclass(frozen=True)
class View:
    """What the model sees. It never changes once it is made, so that runs can share it."""

    messages: list[AnyMessage] = field(default_factory=list)
    totals: list[int] = field(default_factory=lambda: [0])
    """For each count of first messages, their tokens."""
    checksums: list[int] = field(default_factory=lambda: [zlib.crc32(b"[")])
    """For each count of first messages, the checksum of their fingerprints, written as a list that is not closed."""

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
        return View(messages, totals, checksums)


@dataclass(frozen=True)
class _Built:
    view: View
    builder: ViewBuilder
    sources: _Sources
    thread_ids: tuple[str]


class ViewCache:
    """The last view of each thread of one agent."""

    def __init__(self) -> None:
        self._built: ThreadCache[_Built] = ThreadCache(CACHED_TOKENS, lambda b: max(b.view.tokens, _SMALLEST_VIEW))

    def view_of(self, transcript: Sequence[AnyMessage], record: Compaction, thread_id: str) -> View:
        # A sub-agent can share its parent's thread and middleware, but never its first message.
        key = (thread_id, transcript[0].id if transcript else None)
        layout = layout_of(transcript, record)
        sources = _Sources(transcript, layout)
        last = self._built.get(key)
        if last and last.builder.can_go_on(layout, record) and sources.start_with(last.sources):
            if len(sources.fields) == len(last.sources.fields):
                return last.view
            builder = last.builder.extended(transcript)
            view = last.view.grown_to(builder.messages(), last.builder.settled)
        else:
            builder = ViewBuilder(transcript, record, layout)
            view = View().grown_to(builder.messages(), 0)
        self._built.put(key, _Built(view, builder, sources, (thread_id,)))
        return view
