"""The messages of a request, and the bookkeeping once it has been answered."""

from collections.abc import Sequence

from langchain_core.messages import AIMessage, AnyMessage, SystemMessage

from turngraph.models.cache_marks import wants_cache_marks, with_cache_marks
from turngraph.models.profile import name_of
from turngraph.models.tokens import counter_name
from turngraph.models.usage import Usage, usage_of
from turngraph.nodes.turn import Turn
from turngraph.state.events import warning
from turngraph.state.messages import checksum, fingerprint
from turngraph.state.records import RequestShape

PLAUSIBLE_SHARE = 0.5
"""A provider that reports less than this share of our count has not read the whole prompt."""
_SMALLEST_TRUNCATED = 1500
_SMALLEST_CACHED = 1024


def request_for(turn: Turn, history: Sequence[AnyMessage]) -> list[AnyMessage]:
    settings, stored, ephemeral = turn.settings, turn.system_text, turn.ephemeral
    is_marked = wants_cache_marks(name_of(turn.parts.model)) if settings.cache_marks is None else settings.cache_marks
    if not is_marked:
        return [SystemMessage(f"{stored}\n\n{ephemeral}" if ephemeral else stored), *history]
    system = SystemMessage([{"type": "text", "text": text} for text in (stored, ephemeral) if text])
    return with_cache_marks([system, *history], settings.cache_ttl)


def record_response(turn: Turn, reply: AIMessage) -> None:
    """Anchor the count on the provider's, tell the engine, and report the step."""
    meter, usage, counted, expected = turn.meter, usage_of(reply), turn.counted(), turn.tokens()
    is_reported = usage.prompt >= counted * PLAUSIBLE_SHARE
    tokens = usage.prompt if is_reported else expected
    if is_reported:
        meter["anchor"] = {"counter": counter_name(), "counted": counted, "reported": tokens}
    elif usage.prompt and counted > _SMALLEST_TRUNCATED and not meter.get("turn_steps"):
        message = f"the provider read {usage.prompt:,} of about {counted:,} prompt tokens, so it is cutting requests"
        turn.emit(warning("silent_truncation", f"{message}; raise the server's window or set context_window to it"))
    learned = meter.get("learned", {}).copy()
    if tokens > learned.get("refused_at", tokens):
        del learned["refused_at"]
        meter["learned"] = learned

    shape, limits = _shape(turn, usage), turn.limits
    turn.emit(
        {
            "type": "step",
            "prompt_tokens": tokens,
            "cached_tokens": usage.cached,
            "written_tokens": usage.written,
            "output_tokens": usage.output,
            "reported": is_reported,
            "window": limits.window,
            "threshold": limits.threshold,
            "miss": _miss(turn, shape),
        }
    )
    pressure = turn.pressure(tokens, "response", meter.pop("compacted_from", None))
    meter["engine"] = turn.engine.update_from_response(meter.get("engine", {}), pressure)
    meter.update({"last_request": shape, "prompt_tokens": tokens, "passes": 0, "refusals": 0})
    meter.update({"steps": meter.get("steps", 0) + 1, "turn_steps": meter.get("turn_steps", 0) + 1})


def _digest(messages: Sequence[AnyMessage]) -> int:
    return checksum(str(list(map(fingerprint, messages))))


def _shape(turn: Turn, usage: Usage) -> RequestShape:
    return RequestShape(
        model=name_of(turn.parts.model),
        tools=turn.offer.checksum,
        tool_tokens=turn.offer.tokens,
        system=checksum(turn.system_text),
        ephemeral=checksum(turn.ephemeral),
        messages=len(turn.view),
        digest=_digest(turn.view),
        cached=usage.cached,
    )


def _miss(turn: Turn, now: RequestShape) -> str | None:
    """The first thing, in the order that a cache matches, that kept this request from extending the last."""
    if (last := turn.meter.get("last_request")) is None:
        return "first request"
    if now["model"] != last["model"]:
        return "model changed"
    if now["tools"] != last["tools"]:
        return "tools changed"
    if now["system"] != last["system"] or _digest(turn.view[: last["messages"]]) != last["digest"]:
        if turn.meter.get("compacted_from"):
            return "compaction"
        return "transcript edited" if now["system"] == last["system"] else "system prompt changed"
    if now["ephemeral"] != last["ephemeral"]:
        return "ephemeral prompt changed"
    sent = turn.meter.get("prompt_tokens", 0)
    if last["cached"] and sent > _SMALLEST_CACHED and now["cached"] < min(last["cached"], sent / 2):
        return "provider's cache expired"
    return None
