"""The view of a running thread, which grows by the new messages and is built again only when something else changed."""

import zlib
from collections.abc import Sequence
from dataclasses import dataclass, field
from typing import NamedTuple

from langchain_core.messages import AnyMessage

from turngraph.compression.view.view import ViewBuilder, layout_of
from turngraph.models.tokens import count_message
from turngraph.state.caches import ThreadCache
from turngraph.state.memo import ListMemo, Snapshot
from turngraph.state.messages import fingerprint, opens_turn
from turngraph.state.records import Compaction

CACHED_TOKENS = 8_000_000
"""In all the views that one agent keeps."""
_SMALLEST_VIEW = 20_000
"""A view counts as at least this many tokens, which bounds the number of views too."""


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


class _Stage(NamedTuple):
    builder: ViewBuilder
    view: View

    def extended(self, transcript: Sequence[AnyMessage], stop: int) -> "_Stage":
        builder = self.builder.extended(transcript, stop)
        return _Stage(builder, self.view.grown_to(builder.messages(), self.builder.settled))


class _Built(NamedTuple):
    newest: _Stage
    before_turn: _Stage
    """A checkpointer gives the last turn's messages back as new objects, so the next turn goes on from here."""
    sources: Snapshot
    thread_ids: tuple[str]


class ViewCache:
    """The last view of each thread of one agent."""

    def __init__(self) -> None:
        self._built: ThreadCache[_Built] = ThreadCache(
            CACHED_TOKENS, lambda built: max(built.newest.view.tokens, _SMALLEST_VIEW)
        )

    def view_of(self, transcript: Sequence[AnyMessage], record: Compaction, thread_id: str) -> View:
        # A sub-agent can share its parent's thread and middleware, but never its first message.
        key = (thread_id, transcript[0].id if transcript else None)
        layout = layout_of(transcript, record)
        earlier = [transcript[index] for index in (*layout.head, *layout.carried)]
        sources = Snapshot([*earlier, *transcript[layout.start :]])
        stage = before_turn = None
        if (last := self._built.get(key)) and last.newest.builder.can_go_on(layout, record):
            unchanged_until = layout.start + sources.shared_with(last.sources) - len(earlier)
            if unchanged_until == last.newest.builder.stop == len(transcript):
                return last.newest.view
            before_turn = last.before_turn
            stage = next((each for each in (last.newest, before_turn) if each.builder.stop <= unchanged_until), None)
        if stage is None or before_turn is None:
            builder = ViewBuilder(transcript, record, layout, min(layout.start + 1, len(transcript)))
            stage = before_turn = _Stage(builder, View().grown_to(builder.messages(), 0))
        new = range(stage.builder.stop, len(transcript))
        if turn_start := next((index for index in reversed(new) if opens_turn(transcript[index])), None):
            stage = before_turn = stage.extended(transcript, turn_start)
        stage = stage.extended(transcript, len(transcript))
        self._built.put(key, _Built(stage, before_turn, sources, (thread_id,)))
        return stage.view


class RunViews:
    """One node or hook asks for its view many times. Nobody edits the transcript meanwhile, so it is checked once."""

    def __init__(self, cache: ViewCache) -> None:
        self._cache = cache
        self._last: tuple[Sequence[AnyMessage], int, Compaction, View] | None = None

    def view_of(self, transcript: Sequence[AnyMessage], record: Compaction, thread_id: str) -> View:
        last = self._last
        if last is None or last[0] is not transcript or last[1] != len(transcript) or last[2] != record:
            last = (transcript, len(transcript), record, self._cache.view_of(transcript, record, thread_id))
            self._last = last
        return last[3]
