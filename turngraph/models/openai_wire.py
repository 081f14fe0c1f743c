"""Between LangChain messages and the JSON of the chat completions API."""

from collections.abc import Callable, Sequence
from operator import attrgetter
from typing import Any

from langchain_core.messages import (
    AIMessage,
    AIMessageChunk,
    BaseMessage,
    ChatMessage,
    HumanMessage,
    SystemMessage,
    ToolMessage,
    convert_to_openai_data_block,
    is_data_content_block,
)
from langchain_core.messages.ai import UsageMetadata
from langchain_core.messages.tool import invalid_tool_call, tool_call, tool_call_chunk

from turngraph.state.messages import as_compact_json, as_json, calls_of, is_media, is_text, media_of, parse_arguments

Json = dict[str, Any]

_ECHOED = ("reasoning_content", "reasoning_details")
"""Fields of a reply that DeepSeek and OpenRouter need sent back."""
_PLAIN_ROLES: dict[type, str] = {HumanMessage: "user", AIMessage: "assistant"}
CALL_EXTRAS = "tool_call_extras"
"""Gemini's thought signatures, by call id."""


def to_wire(messages: Sequence[BaseMessage]) -> list[Json]:
    return list(map(_message, messages))


def with_media_after_results(messages: Sequence[Any], stays: Callable[[Any], bool]) -> list[Any]:
    """Where a result may hold only text, a round's media follow it in a user message."""
    if list not in map(type, map(attrgetter("content"), messages)):
        return list(messages)
    arranged: list[Any] = []
    media: list[Json] = []
    for message, following in zip(messages, [*messages[1:], None], strict=False):
        if (
            isinstance(message.content, list)
            and isinstance(message, ToolMessage)
            and media_of(message)
            and not stays(message)
        ):
            media += media_of(message)
            text = [block for block in message.content if not is_media(block)] or "(attached below)"
            message = message.model_copy(update={"content": text})
        arranged.append(message)
        if media and not isinstance(following, ToolMessage):
            arranged.append(HumanMessage([{"type": "text", "text": "Attached by the tools above:"}, *media]))
            media = []
    return arranged


def _message(message: BaseMessage) -> Json:
    fields = message.__dict__
    has_more = fields["additional_kwargs"] or fields.get("tool_calls") or fields.get("invalid_tool_calls")
    if not has_more and type(message) in _PLAIN_ROLES and isinstance(fields["content"], str):
        return {"role": _PLAIN_ROLES[type(message)], "content": fields["content"]}  # A long chat has thousands.
    if isinstance(message, AIMessage):
        return _assistant(message)
    content = message.content if isinstance(message.content, str) else [_block(block) for block in message.content]
    if isinstance(message, ToolMessage):
        return {"role": "tool", "tool_call_id": message.tool_call_id, "content": content}
    if isinstance(message, ChatMessage):
        return {"role": message.role, "content": content}
    return {"role": "system" if isinstance(message, SystemMessage) else "user", "content": content}


def _assistant(message: AIMessage) -> Json:
    content = (
        message.content if isinstance(message.content, str) else [_block(b) for b in message.content if is_text(b)]
    )
    entry: Json = {"role": "assistant", "content": content or ""}
    kept = message.additional_kwargs
    if calls := calls_of(message):
        entry["content"] = content or None
        entry["tool_calls"] = [
            {
                "id": call["id"],
                "type": "function",
                "function": {"name": call["name"], "arguments": as_compact_json(call["args"]).decode()},
            }
            | kept.get(CALL_EXTRAS, {}).get(call["id"], {})
            for call in calls
        ]
    return entry | {field: kept[field] for field in _ECHOED if field in kept}


def _block(block: str | Json) -> Json:
    if isinstance(block, str):
        return {"type": "text", "text": block}
    mark = {"cache_control": block["cache_control"]} if "cache_control" in block else {}
    if is_text(block):
        return {"type": "text", "text": block["text"]} | mark
    if block.get("type") == "image" and isinstance(source := block.get("source"), dict):
        url = source.get("url") or f"data:{source.get('media_type')};base64,{source.get('data')}"
        return {"type": "image_url", "image_url": {"url": url}} | mark
    if is_data_content_block(block):
        return convert_to_openai_data_block(block) | mark
    return block if is_media(block) else {"type": "text", "text": as_json(block)}


def reply_from(response: Json) -> AIMessage:
    choice = response["choices"][0]
    message = choice["message"]
    calls = []
    malformed = []
    for call in message.get("tool_calls") or []:
        name = call["function"].get("name") or ""
        raw = call["function"].get("arguments")
        if (arguments := parse_arguments(raw)) is None:
            malformed.append(invalid_tool_call(name=name, args=str(raw), id=call.get("id")))
        else:
            calls.append(tool_call(name=name, args=arguments, id=call.get("id")))
    return AIMessage(
        message.get("content") or message.get("refusal") or "",
        tool_calls=calls,
        invalid_tool_calls=malformed,
        additional_kwargs=_kept_fields(message),
        usage_metadata=usage_from(response.get("usage")),
        response_metadata={"finish_reason": choice.get("finish_reason"), "model_name": response.get("model")},
    )


def _kept_fields(message: Json) -> Json:
    kept = {field: message[field] for field in _ECHOED if message.get(field) is not None}
    calls = message.get("tool_calls") or []
    if extras := {
        call.get("id"): {"extra_content": call["extra_content"]} for call in calls if "extra_content" in call
    }:
        kept[CALL_EXTRAS] = extras
    return kept


def usage_from(usage: Json | None) -> UsageMetadata | None:
    if not usage:
        return None
    prompt = usage.get("prompt_tokens") or 0
    output = usage.get("completion_tokens") or 0
    details = usage.get("prompt_tokens_details") or {}
    cached = (
        details.get("cached_tokens") or usage.get("prompt_cache_hit_tokens") or usage.get("cache_read_input_tokens")
    )
    written = details.get("cache_write_tokens") or usage.get("cache_creation_input_tokens")
    metadata = UsageMetadata(input_tokens=prompt, output_tokens=output, total_tokens=prompt + output)
    metadata["input_token_details"] = {"cache_read": cached or 0, "cache_creation": written or 0}
    if reasoning := (usage.get("completion_tokens_details") or {}).get("reasoning_tokens"):
        metadata["output_token_details"] = {"reasoning": reasoning}
    return metadata


class StreamReader:
    """Turns a stream's events into chunks, and holds back for the last chunk what must be said only once."""

    def __init__(self) -> None:
        self.finish_reason: str | None = None
        self._model: str | None = None
        self._usage: Json | None = None
        self._ids: list[str | None] = []
        self._arguments: list[str] = []
        self._places: dict[Any, int] = {}

    def chunk(self, event: Json) -> AIMessageChunk | None:
        self._usage = event.get("usage") or self._usage  # some servers repeat a running total
        self._model = event.get("model") or self._model
        if not event.get("choices"):
            return None
        choice = event["choices"][0]
        self.finish_reason = choice.get("finish_reason") or self.finish_reason
        delta = choice.get("delta") or {}
        return AIMessageChunk(
            content=delta.get("content") or delta.get("refusal") or "",
            additional_kwargs=_kept_fields(delta),
            tool_call_chunks=[self._call_chunk(call) for call in delta.get("tool_calls") or []],
        )

    def _call_chunk(self, call: Json) -> Any:
        """Some servers give every call index 0, or none: a new id then starts a new call."""
        function = call.get("function") or {}
        call_id = call.get("id")
        place = self._places.get(call.get("index"))
        is_new = place is None or bool(call_id and call_id != self._ids[place] and function.get("name"))
        if place is None or is_new:
            place = len(self._ids)
            self._places[call.get("index")] = place
            self._ids.append(call_id)
            self._arguments.append("")
        arguments = function.get("arguments") or ""
        arguments = arguments if isinstance(arguments, str) else as_json(arguments)
        self._arguments[place] += arguments
        return tool_call_chunk(name=function.get("name"), args=arguments, id=call_id if is_new else None, index=place)

    def last_chunk(self) -> AIMessageChunk:
        metadata: Json = {"finish_reason": self.finish_reason, "model_name": self._model}
        calls = zip(self._ids, self._arguments, strict=True)
        # LangChain repairs cut-off JSON when it joins chunks, so the originals are reported here.
        if malformed := {call_id or "": raw for call_id, raw in calls if parse_arguments(raw) is None}:
            metadata["malformed_calls"] = malformed
        return AIMessageChunk(
            content="", usage_metadata=usage_from(self._usage), response_metadata=metadata, chunk_position="last"
        )
