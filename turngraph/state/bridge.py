"""A deferred tool is called through `tool_call`. The transcript holds the direct call, and the view the bridged one.

So approvals, middleware and the ledger see the tool under its own name, while the model sees only calls to tools
that it was offered.
"""

from typing import Any

from langchain_core.messages import AIMessage, ToolCall

from turngraph.state.messages import as_json, parse_arguments

BRIDGE = "tool_call"
DOTTED = "arguments."
BRIDGED = "turngraph_bridged"
"""In a reply's `additional_kwargs`: by call id, whether the model sent the arguments as an object or as text."""


def direct_call(call: ToolCall) -> ToolCall:
    """The call that a bridged one stands for. A bridge inside a bridge is left as it is, and so never runs."""
    name = call["args"].get("name")
    if call["name"] != BRIDGE or not isinstance(name, str) or name == BRIDGE:
        return call
    arguments = parse_arguments(call["args"].get("arguments"))
    return call if arguments is None else {**call, "name": name, "args": _with_strays(arguments, call["args"])}


def _with_strays(arguments: dict[str, Any], given: dict[str, Any]) -> dict[str, Any]:
    """Take in the arguments that stand beside `name`, or under dotted keys.

    One that is nested, or that has two values, keeps its dotted key, for which the call is then refused.
    """
    merged = dict(arguments)
    for key, value in given.items():
        if key in ("name", "arguments"):
            continue
        name = key.removeprefix(DOTTED)
        is_ambiguous = "." in name or merged.get(name, value) != value
        merged[DOTTED + name if is_ambiguous else name] = value
    return merged


def unwrapped(reply: AIMessage) -> AIMessage:
    calls = [direct_call(call) for call in reply.tool_calls]
    forms = {
        call["id"]: "text" if isinstance(call["args"].get("arguments"), str) else "object"
        for call, direct in zip(reply.tool_calls, calls, strict=True)
        if direct is not call
    }
    marks = {**reply.additional_kwargs, BRIDGED: forms}
    return reply.model_copy(update={"tool_calls": calls, "additional_kwargs": marks}) if forms else reply


def bridged_call(call: ToolCall, reply: AIMessage) -> ToolCall:
    """One of the reply's calls in the form in which the model made it."""
    if (form := reply.additional_kwargs.get(BRIDGED, {}).get(call["id"])) is None:
        return call
    arguments = as_json(call["args"]) if form == "text" else call["args"]
    return {**call, "name": BRIDGE, "args": {"name": call["name"], "arguments": arguments}}
