"""The items of OpenAI's Responses API that are not messages: calls of every kind, and their results."""

from typing import Any

from turngraph.replay.entries import Json, LeftOut, tool_result, word_in

_RESULTS = ("output", "outputs", "results", "result", "tools", "error")
_ARGUMENTS = ("input", "action", "actions", "operation", "queries", "code", "revised_prompt")
"""Where each kind of call that has no `arguments` says what to do."""
_HOSTED = {"web_search_call", "file_search_call", "code_interpreter_call", "image_generation_call", "mcp_call"}
"""Calls that the provider runs. No other item follows with the result."""
_COMPACTIONS = {"compaction", "compaction_summary"}


def is_item(entry: Json) -> bool:
    kind = word_in(entry, "type")
    return "role" not in entry and (kind.endswith(("_call", "_output")) or kind in ("reasoning", *_COMPACTIONS))


def as_chat(item: Json, left_out: LeftOut) -> list[Json]:
    kind = word_in(item, "type")
    call_id = item.get("call_id") or item.get("id")
    if item.get("execution") == "server":  # A search for tools and its result then share no id.
        call_id = item.get("call_id")
    if kind.endswith("_output"):
        return [_result(item, call_id)]
    if kind.endswith("_call"):
        name = item.get("name") if kind == "function_call" else item.get("name") or kind.removesuffix("_call")
        others = {key: item[key] for key in _ARGUMENTS if key in item}
        call = {"id": call_id, "name": name, "arguments": item.get("arguments", others)}
        return [{"role": "assistant", "tool_calls": [call]}, *([_result(item, call_id)] if kind in _HOSTED else [])]
    if kind in _COMPACTIONS:
        left_out[LeftOut.COMPACTIONS] += 1
    return []


def _result(item: Json, call_id: Any) -> Json:
    output: Any = next((item[key] for key in _RESULTS if item.get(key) is not None), item.get("status"))
    failed = item.get("status") == "failed" or bool(item.get("error"))
    if item["type"] == "image_generation_call" and item.get("result"):
        output = [{"type": "image", "base64": output, "mime_type": "image/png"}]
    elif isinstance(output, dict) and output.get("type") == "computer_screenshot":
        output = [output | {"type": "input_image"}]
    elif isinstance(output, dict) and output.keys() <= {"content", "success"}:
        failed = output.get("success") is False
        output = output.get("content")
    return tool_result(call_id, output, failed)
