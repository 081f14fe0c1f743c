"""The messages that a search may return, each with who said it, when, and in answer to which call."""

from collections.abc import Collection, Sequence
from typing import NamedTuple

from langchain_core.messages import AnyMessage, ToolCall, ToolMessage

from turngraph.compression.plan.boundaries import continues_round
from turngraph.compression.view.view import indexes_in_view, opening_system, replacement_for, window_start
from turngraph.state.bridge import direct_call
from turngraph.state.messages import (
    PREVIEW,
    as_json,
    calls_of,
    full_text,
    is_from_user,
    opens_turn,
    ref_of,
    spill_of,
    text_of,
)
from turngraph.state.records import Compaction
from turngraph.storage.results import read_span
from turngraph.storage.shelf import Shelf
from turngraph.templates import load_text

TEXT = load_text("turngraph.recall")

CALL_CHARS = 160
"""A result is shown with this much of its call, so a call that is no longer needs no entry of its own."""
_SHORTENINGS = frozenset({"text", "argument_chars", "no_media"})


class Entry(NamedTuple):
    message: AnyMessage
    position: int
    turn: int
    call: ToolCall | None = None
    source: str = ""
    """For a message of another thread: which one, in words."""
    is_in_view: bool = False
    """Whether the model can see all of it."""

    @property
    def ref(self) -> str:
        return ref_of(self.message)

    @property
    def call_text(self) -> str:
        return "" if self.call is None else _call_text(self.call)[:CALL_CHARS]

    @property
    def key(self) -> str:
        """What the index knows it by. Two calls can have the same result, and so the same ref."""
        return self.ref + self.call_text

    @property
    def role(self) -> str:
        if is_from_user(self.message):
            return "user"
        return "assistant" if self.message.type == "ai" else "tool"

    @property
    def tools(self) -> list[str]:
        """The tool that gave this result, or those that this message calls."""
        return [self.call["name"]] if self.call else [direct_call(call)["name"] for call in calls_of(self.message)]


def _call_text(call: ToolCall) -> str:
    return f"{call['name']} {as_json(call['args'])}"


def length_of(message: AnyMessage) -> int:
    spill = spill_of(message)
    return spill["chars"] if spill else len(full_text(message))


def span_of(message: AnyMessage, shelf: Shelf, start: int, stop: int) -> str:
    spill = spill_of(message)
    if spill and PREVIEW not in message.additional_kwargs:
        return read_span(shelf, spill, start, stop)
    return full_text(message)[start:stop]


def entries_of(transcript: Sequence[AnyMessage], searches: Collection[str | None]) -> list[Entry]:
    """Every message but the results of the tools `searches`, which only repeat others."""
    entries = []
    turn = 0
    calls: dict[str | None, ToolCall] = {}
    for position, message in enumerate(transcript):
        if opens_turn(message):
            turn += 1
        if made := calls_of(message):
            calls = {call["id"]: direct_call(call) for call in made}
            if not text_of(message).strip() and all(len(_call_text(call)) <= CALL_CHARS for call in calls.values()):
                continue
        call = calls.get(message.tool_call_id) if isinstance(message, ToolMessage) else None
        if not (call and call["name"] in searches):
            entries.append(Entry(message, position, max(turn, 1), call))
    return entries


def own_entries(transcript: Sequence[AnyMessage], record: Compaction, searches: Collection[str | None]) -> list[Entry]:
    """Those of the running thread, each with whether it is in view."""
    visible = {*range(len(opening_system(transcript))), *indexes_in_view(transcript, record)}
    orphan = window_start(transcript, record)
    while orphan < len(transcript) and continues_round(transcript[orphan]):
        visible.discard(orphan)
        orphan += 1

    def is_whole(message: AnyMessage) -> bool:
        return not spill_of(message) and _SHORTENINGS.isdisjoint(replacement_for(message, record) or ())

    return [
        entry._replace(is_in_view=True) if entry.position in visible and is_whole(entry.message) else entry
        for entry in entries_of(transcript, searches)
    ]
