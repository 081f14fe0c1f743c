"""What a reply says of its own size and end, across providers."""

from typing import NamedTuple

from langchain_core.messages import AIMessage

_CUT_SHORT = {"length", "max_tokens", "max_output_tokens", "model_context_window_exceeded"}


class Usage(NamedTuple):
    prompt: int = 0
    """The whole prompt, cached tokens included. Zero when the provider did not say."""
    cached: int = 0
    written: int = 0
    output: int = 0


def usage_of(reply: AIMessage) -> Usage:
    if not (usage := reply.usage_metadata):
        return Usage()
    details = {key: value for key, value in usage.get("input_token_details", {}).items() if isinstance(value, int)}
    # LangChain reports cache_creation as 0 when it has the split by lifetime.
    by_lifetime = details.get("ephemeral_5m_input_tokens", 0) + details.get("ephemeral_1h_input_tokens", 0)
    raw = reply.response_metadata.get("token_usage") or {}
    cached = details.get("cache_read") or raw.get("prompt_cache_hit_tokens") or 0
    return Usage(usage["input_tokens"], cached, details.get("cache_creation") or by_lifetime, usage["output_tokens"])


def was_cut_short(reply: AIMessage) -> bool:
    metadata = reply.response_metadata
    reasons = [metadata.get(key) for key in ("finish_reason", "stop_reason", "stopReason", "done_reason")]
    reasons.append((metadata.get("incomplete_details") or {}).get("reason"))
    return any(str(reason).lower() in _CUT_SHORT for reason in reasons)
