"""Results wait outside `messages`, as plain values, until their round is complete and within budget."""

from collections.abc import Iterable, Sequence
from typing import Any, NamedTuple

from langchain_core.messages import AIMessage, AnyMessage, BaseMessage, ToolMessage, message_to_dict, messages_from_dict

from turngraph.state.messages import FROM_TOOL, calls_of, payload_of, spill_of
from turngraph.state.records import StagedResult


def open_round(transcript: Sequence[AnyMessage]) -> tuple[AIMessage | None, list[int]]:
    """The tool-calling message that ends the transcript, and which of its calls have no result yet."""
    answered = set()
    for message in reversed(transcript):
        if isinstance(message, AIMessage):
            return message, [index for index, call in enumerate(calls_of(message)) if call["id"] not in answered]
        if isinstance(message, ToolMessage):
            answered.add(message.tool_call_id)
        elif FROM_TOOL not in message.additional_kwargs:  # The user has spoken since, so the calls must not run.
            break
    return None, []


class Round(NamedTuple):
    edits: list[Any]
    """The tools' changes to earlier messages."""
    results: list[ToolMessage]
    """In the order of their calls."""
    added: list[Any]
    """The other messages that the tools added."""

    @property
    def messages(self) -> list[Any]:
        return [*self.edits, *self.results, *self.added]


def staged(index: int, result: ToolMessage, added: Iterable[BaseMessage], edits: Iterable[BaseMessage]) -> StagedResult:
    fields = {name: value for name, value in result if value is not None}  # `model_dump` would flatten an artifact.
    extra, changes = ([message_to_dict(message) for message in messages] for messages in (added, edits))
    size = f"{len(payload_of(result)):,} characters"
    why = f"{result.name} failed with {size}" if result.status == "error" else f"{result.name} returned {size}"
    if spill := spill_of(result):
        why = f"{result.name} returned {spill['chars']:,} characters, which were spilled for a preview of {size}"
    return {"index": index, "why": why, "result": fields, "extra": extra, "edits": changes}


def unstaged(entries: Iterable[StagedResult]) -> Round:
    ordered = [entry for _, entry in sorted({entry["index"]: entry for entry in entries}.items())]
    return Round(
        [message for entry in ordered for message in messages_from_dict(entry.get("edits", []))],
        [ToolMessage(**entry["result"]) for entry in ordered],
        [message for entry in ordered for message in messages_from_dict(entry["extra"])],
    )
