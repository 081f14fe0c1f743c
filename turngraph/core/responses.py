"""Once a request has been answered: making the reply safe to store, its usage, and why it missed the cache."""

import uuid
from dataclasses import replace
from typing import cast

from langchain_core.messages import LC_ID_PREFIX, AIMessage, message_chunk_to_message
from langchain_core.messages.ai import add_usage
from langchain_core.messages.tool import invalid_tool_call

from turngraph.compression.view.adapting import adapted
from turngraph.core import meter as meters
from turngraph.core.model_input import NextRequest
from turngraph.core.thread import Run, ThreadState
from turngraph.core.truncation import has_grown_too_little, is_plausible, window_shown_by
from turngraph.models.failures import FailedReplyError, PromptCutError
from turngraph.models.providers.base import stop_reason
from turngraph.models.usage import Usage
from turngraph.state.bridge import unwrapped
from turngraph.state.events import StepEvent, warning
from turngraph.state.messages import (
    ORIGIN,
    as_json,
    blocks_of,
    calls_of,
    checksum,
    has_provider_parts,
    nests_too_deep,
    type_of,
    with_valid_unicode,
)
from turngraph.state.records import RequestShape

_SMALLEST_CACHED = 1024
_EXPIRED = "provider's cache expired"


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


def require_whole(request: NextRequest, reply: AIMessage) -> None:
    """Raise, as the provider should have, if the reply failed or if it answers only the end of the request."""
    provider = request.run.provider
    usage = provider.usage(reply)
    error: Exception
    if provider.ending(reply) == "failed":
        reason = "failed_reply"
        error = FailedReplyError(f"{provider.name} ended its reply with {stop_reason(reply)!r:.80}, so it is not used")
    elif window := window_shown_by(request, usage):
        reason = "silent_truncation"
        problem = f"the server read only {usage.prompt:,} of about {request.tokens:,} tokens, so its reply is not used"
        error = PromptCutError(f"{problem}; raise its window to send more than {window:,}", window)
    else:
        return
    notice = warning(reason, str(error))
    notice["usage"] = usage.for_event(provider.name)
    request.run.emit(notice)
    raise error


def record_response(request: NextRequest, reply: AIMessage, sent_at: float) -> ThreadState:
    """Calibrate our count by the provider's, report the step, and tell the engine."""
    run = request.run
    thread = request.thread
    meter = thread.meter
    usage = run.provider.usage(reply)
    is_reported = usage.prompt > 0 and is_plausible(request, usage)
    is_exact = is_reported and not run.provider.usage_sums_requests(reply)
    tokens = usage.prompt if is_exact else request.tokens
    for message_in_view in request.view.messages[accepted_messages(request) :]:
        for what in adapted(message_in_view, run.provider, request.past).left_out:
            run.emit(warning("unsupported_content", f"{run.provider.name} was sent a note in place of: {what}"))
    shape = _shape(request, usage)
    if usage.cached or usage.written or "time" in meter.get("last_request", {}):
        shape["time"] = sent_at
    if is_exact and not has_grown_too_little(request, usage):
        thread = meters.calibrated(thread, request.counted, tokens)
    answered = NextRequest(run, meters.after_response(thread, shape, tokens))
    step: StepEvent = {
        "type": "step",
        "model": run.provider.name,
        "prompt_tokens": usage.prompt if is_reported else tokens,
        "cached_tokens": usage.cached,
        "written_tokens": usage.written,
        "output_tokens": usage.output,
        "reported": is_reported,
        "window": answered.limits.window,
        "threshold": answered.limits.threshold,
        "miss": _why_missed(request, shape, sent_at),
    }
    if usage.written:
        step["cache_seconds"] = run.provider.cache_seconds(run.settings.cache_ttl)
    run.emit(step)
    pressure = answered.pressure(tokens, "response", meter.get("compacted_from"))
    pressure = replace(pressure, was_manual=meter.get("compacted_by_hand", False))
    return meters.with_engine_told(run, answered.thread, pressure)


def accepted_messages(request: NextRequest) -> int:
    """How many messages at the start of the view the provider took in the last request, which this one extends."""
    last = request.thread.meter.get("last_request")
    return last["messages"] if last and not _change_since(request, last, _shape(request, Usage())) else 0


def with_changes_noted(request: NextRequest) -> ThreadState:
    """Some providers refuse a reply's reasoning or its id once anything before it has changed."""
    thread = request.thread
    if not request.run.provider.minds_the_prefix or "last_request" not in thread.meter:
        return thread
    if accepted_messages(request) and not thread.meter.get("compacted_from"):
        return thread
    return with_prefix_changed(request, thread)


def with_prefix_changed(request: NextRequest, thread: ThreadState) -> ThreadState:
    replies = [message.id for message in request.view.messages if message.type == "ai" and message.id]
    return thread.noting(changed_through=replies[-1]) if replies else thread


def _shape(request: NextRequest, usage: Usage) -> RequestShape:
    return RequestShape(
        model=request.run.provider.name,
        tools=request.offer.checksum,
        tool_tokens=request.offer.tokens,
        system=checksum(request.system_text),
        ephemeral=checksum(request.run.ephemeral_prompt),
        messages=len(request.view.messages),
        digest=request.view.digest(),
        cached=usage.cached,
    )


def _change_since(request: NextRequest, last: RequestShape, now: RequestShape) -> str | None:
    """The first thing, in the order that a cache matches, that keeps this request from extending the last."""
    changes = {
        "model changed": now["model"] != last["model"],
        "tools changed": now["tools"] != last["tools"],
        "system prompt changed": now["system"] != last["system"],
        "transcript edited": request.view.digest(last["messages"]) != last["digest"],
        "ephemeral prompt changed": now["ephemeral"] != last["ephemeral"],
    }
    return next((change for change, has_happened in changes.items() if has_happened), None)


def _why_missed(request: NextRequest, now: RequestShape, sent_at: float) -> str | None:
    meter = request.thread.meter
    if (last := meter.get("last_request")) is None:
        return "first request"
    change = _change_since(request, last, now)
    sent = meter.get("prompt_tokens", 0)
    lifetime = request.run.provider.cache_seconds(request.run.settings.cache_ttl)
    if sent_at - last.get("time", sent_at) > lifetime and now["cached"] < sent / 2 and change != "model changed":
        return _EXPIRED
    is_ours = change in ("system prompt changed", "transcript edited") or (not change and now["cached"] < sent)
    if meter.get("compacted_from") and is_ours:
        return "compaction"
    if not change and last["cached"] and sent > _SMALLEST_CACHED and now["cached"] < min(last["cached"], sent / 2):
        return _EXPIRED
    return change
