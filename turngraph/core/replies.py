"""Making a model's reply safe to store and to act on."""

import uuid
from typing import cast

from langchain_core.messages import LC_ID_PREFIX, AIMessage, message_chunk_to_message
from langchain_core.messages.ai import add_usage
from langchain_core.messages.tool import invalid_tool_call

from turngraph.core.thread import Run, ThreadState
from turngraph.state.bridge import unwrapped
from turngraph.state.messages import (
    ORIGIN,
    as_json,
    blocks_of,
    calls_of,
    has_provider_parts,
    nests_too_deep,
    type_of,
    with_valid_unicode,
)


def checked(run: Run, thread: ThreadState, reply: AIMessage) -> AIMessage:
    """Give the reply and its calls ids of their own, and let no cut-off call pass as whole."""
    reply = cast(AIMessage, with_valid_unicode(message_chunk_to_message(reply))).model_copy()
    is_fresh = (reply.id or "").startswith(LC_ID_PREFIX)  # LangChain made it for this very call.
    if not is_fresh and (not reply.id or any(reply.id == message.id for message in thread.transcript)):
        reply.id = f"reply-{uuid.uuid4()}"  # With a used id, the reply would replace the earlier message.
    ending = run.provider.ending(reply)
    if has_provider_parts(reply):
        reply.response_metadata = {**reply.response_metadata, ORIGIN: run.provider.origin}
    if ending in ("refused", "failed"):  # The reply is unfinished, so its calls must not run.
        reply.tool_calls = []
        reply.invalid_tool_calls = []
        reply.additional_kwargs = {key: value for key, value in reply.additional_kwargs.items() if key == "refusal"}
        if isinstance(reply.content, list):
            reply.content = [block for block in reply.content if type_of(block) in ("text", "refusal")]
    malformed = dict(reply.response_metadata.get("malformed_calls", {}))
    for call in reply.tool_calls:
        if nests_too_deep(call["args"]) or _has_huge_number(call["args"]):
            malformed[call["id"] or ""] = "(nested too deeply, or with a number over 64 bits)"
        elif call is reply.tool_calls[-1] and ending == "cut" and not reply.invalid_tool_calls:
            malformed.setdefault(call["id"] or "", as_json(call["args"]))
    broken = [call for call in reply.tool_calls if (call["id"] or "") in malformed]
    reply.tool_calls = [call for call in reply.tool_calls if call not in broken]
    reply.invalid_tool_calls = reply.invalid_tool_calls + [
        invalid_tool_call(name=call["name"], args=malformed[call["id"] or ""], id=call["id"]) for call in broken
    ]
    calls = calls_of(reply)
    whole = len(reply.tool_calls)
    reply.tool_calls = calls[:whole]
    reply.invalid_tool_calls = [
        {**bad, "id": call["id"]} for bad, call in zip(reply.invalid_tool_calls, calls[whole:], strict=True)
    ]
    return unwrapped(reply) if run.setup.toolbox.has_bridges else reply


def continued(paused: AIMessage, rest: AIMessage) -> AIMessage:
    """A reply that the provider paused, with its continuation, as the one reply that they are."""
    content = [block for part in (paused, rest) if part.content for block in blocks_of(part.content)]
    metadata = {**paused.response_metadata, **rest.response_metadata}
    usage = add_usage(paused.usage_metadata, rest.usage_metadata)
    return rest.model_copy(update={"content": content, "response_metadata": metadata, "usage_metadata": usage})


def _has_huge_number(value: object) -> bool:
    """No checkpoint can hold an integer of more than 64 bits."""
    if isinstance(value, dict | list):
        return any(map(_has_huge_number, value.values() if isinstance(value, dict) else value))
    return isinstance(value, int) and not -(2**63) <= value < 2**64
