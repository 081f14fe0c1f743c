"""Chat messages, as OpenAI, Anthropic and LangChain write them."""

from typing import Any

from langchain_core.messages import AIMessage, AnyMessage, HumanMessage, SystemMessage, ToolCall, ToolMessage

from turngraph.errors import InputError
from turngraph.replay.entries import Json, LeftOut, list_in, object_in, objects_in, word_in
from turngraph.replay.formats import responses
from turngraph.state.messages import CALL_BLOCKS, MALFORMED, as_json, is_media, parse_arguments

REPLY_ID = "turngraph_reply_id"
"""A key that a log's reader sets to one value on all the pieces of one reply."""
_ROLES = {"human": "user", "ai": "assistant", "model": "assistant", "developer": "system", "function": "tool"}
_CALLS = {*CALL_BLOCKS, "toolCall"}
_THINKING = {"thinking", "redacted_thinking", "reasoning"}
_FORMATS = "OpenAI or LangChain messages, or a log of Claude Code, Codex, Gemini CLI or pi"


def messages_in(entry: Json, left_out: LeftOut) -> list[AnyMessage]:
    if isinstance(entry.get("message"), dict):
        outer = {"role": entry["role"]} if "role" in entry else {}
        return messages_in(outer | entry["message"], left_out)
    if responses.is_item(entry):
        return [message for value in responses.as_chat(entry, left_out) for message in messages_in(value, left_out)]
    if "lc" in entry and isinstance(entry.get("kwargs"), dict):
        entry = entry["kwargs"]
    elif "content" in object_in(entry, "data"):
        entry = {"type": entry.get("type"), **entry["data"]}
    elif "role" not in entry and "type" in entry and ("content" not in entry or entry.keys() & {"sessionId", "uuid"}):
        left_out.unknown("entries", entry["type"])
        return []
    if (stated := entry.get("role") or entry.get("type")) is None:
        raise InputError(f"the message has no role; replay reads {_FORMATS}")
    role = str(stated).strip().lower().removesuffix("messagechunk")
    role = _ROLES.get(role, role)
    if role not in ("system", "user", "assistant", "tool"):
        raise InputError(f"the role should be system, user, assistant or tool, not {as_json(stated):.40}")
    if "content" not in entry and not any(map(entry.get, ("tool_calls", "function_call", "refusal"))):
        raise InputError("the message has no content")
    if role == "assistant":
        return [_reply(entry, left_out)]
    if role == "tool":
        if "tool_call_id" not in entry and stated != "function":
            raise InputError("the tool result has no tool_call_id")
        return [_result(entry.get("tool_call_id"), entry.get("content"), entry.get("status") == "error")]
    results = [block for block in objects_in(entry, "content") if block.get("type") == "tool_result"]
    content = _content(entry.get("content"), left_out, {"tool_result"})
    spoken = [SystemMessage(content) if role == "system" else HumanMessage(content)] if content or not results else []
    return [*(_result(b.get("tool_use_id"), b.get("content"), b.get("is_error")) for b in results), *spoken]


def _reply(entry: Json, left_out: LeftOut) -> AIMessage:
    if not isinstance(entry.get("tool_calls") or [], list):
        raise InputError("tool_calls should be a list")
    listed = [*(entry.get("tool_calls") or []), *objects_in(entry, "invalid_tool_calls")]
    in_content = [block for block in objects_in(entry, "content") if word_in(block, "type") in _CALLS]
    calls = listed or in_content or list(filter(None, list_in(entry, "function_call")))
    content = _content(entry.get("content") or entry.get("refusal") or "", left_out, _CALLS | _THINKING)
    left_out["media in replies"] += 0 if isinstance(content, str) else len(content) - 1
    return AIMessage(content, tool_calls=list(map(_call, calls)), id=word_in(entry, REPLY_ID) or None)


def _content(raw: Any, left_out: LeftOut | None = None, read_elsewhere: set[str] | None = None) -> Any:
    """Text, and any media after it. Another block is counted as left out, or without `left_out` is kept as JSON."""
    if raw is None or isinstance(raw, str):
        return raw or ""
    if not isinstance(raw, list):
        return as_json(raw)
    texts = []
    media = []
    for item in raw:
        block = item if isinstance(item, dict) else {"text": item if isinstance(item, str) else as_json(item)}
        kind = word_in(block, "type")
        if kind in (read_elsewhere or ()):
            continue
        if kind == "input_file" or is_media({"type": kind}):
            media.append(block | {"type": kind.replace("input_file", "file")})
        elif isinstance(text := block.get("text", block.get("refusal")), str):
            texts.append(text)
        elif left_out is None:
            texts.append(as_json(block))
        else:
            left_out.unknown("content blocks", kind)
    return [{"type": "text", "text": "\n".join(texts)}, *media] if media else "\n".join(texts)


def _result(call_id: Any, content: Any, is_error: Any) -> ToolMessage:
    return ToolMessage(_content(content), tool_call_id=str(call_id or ""), status="error" if is_error else "success")


def _call(call: Any) -> ToolCall:
    function = call.get("function", call.get("custom", call)) if isinstance(call, dict) else None
    if not isinstance(function, dict) or not isinstance(function.get("name"), str):
        raise InputError("a tool call has no name")
    raw = function.get("arguments", function.get("args", function.get("input")))
    arguments = {"input": raw} if function is call.get("custom") else parse_arguments(raw)
    return ToolCall(
        name=function["name"],
        args={MALFORMED: str(raw)} if arguments is None else arguments,
        id=word_in(call, "call_id" if call.get("type") == "function_call" and "call_id" in call else "id"),
    )
