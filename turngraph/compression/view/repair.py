"""Making any run of messages a history that strict providers and chat templates accept."""

from collections.abc import Sequence
from dataclasses import dataclass, field
from typing import Any

from langchain_core.messages import AIMessage, AnyMessage, HumanMessage, ToolCall, ToolMessage

from turngraph.compression.text import TEXT
from turngraph.compression.view.markers import as_steering
from turngraph.state.messages import RENAMED_CALL, blocks_of, is_steering, media_of, text_of

_NO_REPLY = AIMessage(TEXT["no_reply"], id=None)
_CARRY_ON = HumanMessage(TEXT["carry_on"], id=None)


@dataclass
class LegalHistory:
    """Each call gets exactly one result, user and assistant alternate, and the model is next to speak.

    Gaps are filled with a placeholder rather than by merging, which would change a message already cached.
    Steering stays a user message right after its round; a provider that refuses that has it moved into the result.
    """

    settled: list[AnyMessage] = field(default_factory=list)
    open_round: list[AnyMessage] = field(default_factory=list)
    """The last reply and its results so far. More may come, so its gaps are not filled yet."""
    used_ids: set[str | None] = field(default_factory=set)
    last_speaker: str = "ai"

    def copy(self) -> "LegalHistory":
        return LegalHistory(self.settled.copy(), self.open_round.copy(), self.used_ids.copy(), self.last_speaker)

    def add(self, messages: Sequence[AnyMessage]) -> None:
        for message in messages:
            if isinstance(message, ToolMessage):
                if self.open_round:  # Otherwise its call is not in view.
                    self.open_round.append(message)
                continue
            self._close_round()
            last = self.last_speaker
            if isinstance(message, AIMessage):
                if last == "ai":
                    self.settled.append(_CARRY_ON)
                self.open_round = [message]
            elif last == "tool" and is_steering(message):
                self.settled.append(HumanMessage(as_steering(text_of(message)), id=message.id))
            else:
                self.settled += [message] if last == "ai" else [_NO_REPLY, message]
                self.last_speaker = "human"

    def whole(self) -> list[AnyMessage]:
        ended = self.copy()
        ended._close_round()
        return [*ended.settled, _CARRY_ON] if ended.last_speaker == "ai" else ended.settled

    def _close_round(self) -> None:
        if self.open_round and isinstance(reply := self.open_round[0], AIMessage):
            self.settled += _with_new_ids(reply, _paired(reply.tool_calls, self.open_round[1:]), self.used_ids)
            self.last_speaker = "tool" if reply.tool_calls else "ai"
            self.open_round = []


def followed_by(history: Sequence[AnyMessage], message: HumanMessage) -> list[AnyMessage]:
    """A history that is already legal, with one more message from the user. Nothing before it changes."""
    return [*history, message] if isinstance(history[-1], AIMessage) else [*history, _NO_REPLY, message]


def _paired(calls: Sequence[ToolCall], results: Sequence[Any]) -> list[AnyMessage]:
    ids = [call["id"] or "" for call in calls]
    if ids == [result.tool_call_id for result in results]:
        return list(results)
    unclaimed = list(results)
    paired: list[AnyMessage] = []
    for call, call_id in zip(calls, ids, strict=True):
        result = next((result for result in unclaimed if result.tool_call_id == call_id), None)
        if result is None and call_id.startswith(RENAMED_CALL):  # its result still has the empty or repeated id
            result = next((other for other in unclaimed if other.tool_call_id not in ids[len(paired) :]), None)
        if result is None:
            paired.append(
                ToolMessage(TEXT["unanswered"], tool_call_id=call_id, name=call["name"], status="error", id=None)
            )
            continue
        unclaimed = [other for other in unclaimed if other is not result]
        paired.append(result.model_copy(update={"tool_call_id": call_id}))
    return paired


def _with_new_ids(message: AIMessage, results: list[AnyMessage], used: set[str | None]) -> list[AnyMessage]:
    """Some servers number calls from zero in every round, and others refuse an id that they have seen."""
    ids = [call["id"] for call in message.tool_calls]
    if not used.isdisjoint(ids):
        ids = [f"{RENAMED_CALL}{len(used) + number}" for number in range(len(ids))]
        calls = [{**call, "id": new} for call, new in zip(message.tool_calls, ids, strict=True)]
        message = message.model_copy(update={"tool_calls": calls, "content": text_of(message)})
        results = [result.model_copy(update={"tool_call_id": new}) for result, new in zip(results, ids, strict=True)]
    used.update(ids)
    return [message, *results]


def joined(first: AnyMessage, second: AnyMessage) -> AnyMessage:
    """`first`, with the content of `second` after its own."""
    if not media_of(second) and isinstance(first.content, str):
        return first.model_copy(update={"content": f"{first.content}\n\n{text_of(second)}"})
    return first.model_copy(update={"content": [*blocks_of(first.content), *blocks_of(second.content)]})
