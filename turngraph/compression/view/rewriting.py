"""One message as the model sees it: its replacement applied, and nothing in it that a provider refuses."""

import re
from collections.abc import Mapping
from typing import Any

from langchain_core.messages import AIMessage, AnyMessage, HumanMessage, SystemMessage, ToolMessage

from turngraph.compression.text import TEXT
from turngraph.compression.view.markers import defused
from turngraph.compression.view.shrinking import material_of, shrunk_content
from turngraph.state.bridge import bridged_call
from turngraph.state.messages import (
    CALL_BLOCKS,
    FROM_TOOL,
    blocks_of,
    calls_of,
    encodable,
    is_media,
    is_text,
    legal_tool_name,
    previewed,
    ref_of,
    strings_in,
    text_of,
    type_of,
)
from turngraph.state.records import Replacement

_CUT_NOTE = re.compile(r"…\[[\d,]+ more (?:characters|items) in ref (\w+)\]")
_SIGNED_BLOCKS = {"thinking", "redacted_thinking", "reasoning_content"}


def rewritten(message: AnyMessage, replacement: Replacement | None, unsign: bool) -> AnyMessage:
    """Returns `message` itself when nothing changes."""
    if not isinstance(message, AIMessage | HumanMessage | ToolMessage):
        text = (
            TEXT["system_note"].format(text=text_of(message))
            if isinstance(message, SystemMessage)
            else text_of(message)
        )
        as_role = AIMessage if getattr(message, "role", None) == "assistant" else HumanMessage
        return rewritten(as_role(text, id=message.id), replacement, unsign)
    fields: dict[str, Any] = {"content": _with_additions(_content(message, replacement), replacement or {})}
    if isinstance(message, AIMessage):
        fields |= _assistant_fields(message, fields["content"], replacement, unsign)
    if not fields["content"]:
        fields["content"] = "" if fields.get("tool_calls") else TEXT["empty"]
    changes = {name: value for name, value in fields.items() if value != getattr(message, name)}
    return message.model_copy(update=changes) if changes else message


def _content(message: AnyMessage, replacement: Replacement | None) -> str | list[Any]:
    clean = defused if isinstance(message, ToolMessage) or FROM_TOOL in message.additional_kwargs else encodable
    content = shrunk_content(message) if material_of(message) else previewed(message).content
    if replacement and "text" in replacement:
        media = [] if isinstance(content, str) or replacement.get("no_media") else list(filter(is_media, content))
        content = [replacement["text"], *media] if media else replacement["text"]
    if isinstance(content, str):
        return clean(content) if content.strip() else ""
    blocks: list[Any] = []
    for block in content:
        if is_text(block):
            block = {"type": "text", "text": block} if isinstance(block, str) else block
            if block["text"].strip():  # Anthropic refuses a blank text block
                blocks.append({**block, "text": clean(block["text"])})
        elif is_media(block):
            gone = replacement and replacement.get("no_media")
            blocks.append({"type": "text", "text": TEXT["media_removed"]} if gone else block)
        else:
            blocks.append(_mapped(block, clean) if isinstance(message, ToolMessage) else block)
    if isinstance(message, ToolMessage) and (text := "".join(b["text"] for b in blocks if is_text(b))) != clean(text):
        return [{"type": "text", "text": clean(text)}, *filter(is_media, blocks)]  # a marker split across blocks
    return blocks


def _with_additions(content: str | list[Any], replacement: Mapping[str, Any]) -> str | list[Any]:
    """These are our own words, so the tags in them are not defused as a tool's would be."""
    before = [encodable(replacement[key]) for key in ("recalled",) if key in replacement]
    after = [encodable(replacement[key]) for key in ("notes", "date") if key in replacement]
    if isinstance(content, str):
        return "\n\n".join([*before, content, *after])
    return [*blocks_of(before), *content, *blocks_of(after)]


def _assistant_fields(
    message: AIMessage, content: str | list[Any], replacement: Replacement | None, unsign: bool
) -> dict[str, Any]:
    calls = calls_of(message)
    original = [bridged_call(call, message) for call in message.tool_calls]
    extras = dict(message.additional_kwargs)
    if replacement and (chars := replacement.get("argument_chars")) is not None:
        calls = [{**call, "args": shortened(call["args"], chars, ref_of(message))} for call in calls]
    calls = [bridged_call(call, message) for call in calls]
    calls = [{**call, "name": legal_tool_name(call["name"])} for call in calls]
    if calls != original:  # the provider's own copies of the calls would win over ours
        extras.pop("tool_calls", None)
        if isinstance(content, list):  # In Responses, reasoning needs the call after it, and a text's id the reasoning.
            content = [block for block in content if type_of(block) not in {*CALL_BLOCKS, "reasoning"}]
            content = [{"type": "text", "text": block["text"]} if is_text(block) else block for block in content]
    if unsign:
        if isinstance(content, list):
            content = [block for block in content if not _is_signed(block, message)]
        extras.pop("thinking_blocks", None)
        if "anthropic" in str([part.get("format") for part in extras.get("reasoning_details") or ()]):
            del extras["reasoning_details"]
    return {"content": content, "tool_calls": calls, "invalid_tool_calls": [], "additional_kwargs": extras}


def _is_signed(block: dict[str, Any], message: AIMessage) -> bool:
    """Claude binds its thinking to everything before it, so any rewrite voids it. Gemini needs its own sent back."""
    provider = str(message.response_metadata.get("model_provider"))
    kind = type_of(block)
    return not provider.startswith("google") and (
        kind in _SIGNED_BLOCKS or (kind == "reasoning" and "signature" in (block.get("extras") or ()))
    )


def shortened(arguments: dict[str, Any], chars: int, ref: str) -> dict[str, Any]:
    """Cut inside the values, never through the JSON: a provider refuses a broken call on every later request."""

    def cut(text: str) -> str:
        note = TEXT["argument_cut"].format(chars=len(text) - chars, ref=ref)
        return text if len(text) <= chars + len(note) else text[:chars] + note

    result: dict[str, Any] = _mapped(arguments, cut, max(chars // 10, 1), ref)
    return result


def refs_of_cuts(arguments: dict[str, Any]) -> list[str]:
    """The refs in any notes of `shortened` that the model has copied into a new call."""
    return [ref for text in strings_in(arguments) if "…" in text for ref in _CUT_NOTE.findall(text)]


def _mapped(value: Any, change: Any, max_items: int | None = None, ref: str = "") -> Any:
    if isinstance(value, str):
        return change(value)
    if isinstance(value, dict):
        items = list(value.items())[: max_items and max_items + 20]
        return {key: _mapped(item, change, max_items, ref) for key, item in items}
    if isinstance(value, list):
        kept = [_mapped(item, change, max_items, ref) for item in value[:max_items]]
        if len(kept) < len(value):
            kept.append(TEXT["items_cut"].format(count=len(value) - len(kept), ref=ref))
        return kept
    return value
