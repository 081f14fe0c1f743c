"""What calls to a model used. Steps, summaries, sub-agents and prices all add it up here."""

from collections.abc import Mapping
from dataclasses import dataclass, replace
from typing import Any

from langchain_core.messages import AIMessage

from turngraph.state.events import ModelUsage


@dataclass(frozen=True)
class Usage:
    calls: int = 0
    prompt: int = 0
    """The whole prompt, with the tokens read from the cache and written to it. Zero when the provider did not say."""
    cached: int = 0
    written: int = 0
    output: int = 0

    def __add__(self, other: "Usage") -> "Usage":
        return Usage(
            self.calls + other.calls,
            self.prompt + other.prompt,
            self.cached + other.cached,
            self.written + other.written,
            self.output + other.output,
        )

    def without_cache(self) -> "Usage":
        return replace(self, cached=0, written=0)

    @classmethod
    def from_event(cls, stored: Mapping[str, Any]) -> "Usage":
        """Read a step's event, or the usage in the event of a summary or a sub-agent."""
        return cls(
            stored.get("calls", 1),
            stored["prompt_tokens"],
            stored["cached_tokens"],
            stored.get("written_tokens", 0),
            stored["output_tokens"],
        )

    def for_event(self, model: str) -> ModelUsage:
        return ModelUsage(
            model=model,
            calls=self.calls,
            prompt_tokens=self.prompt,
            cached_tokens=self.cached,
            written_tokens=self.written,
            output_tokens=self.output,
        )


def usage_in(reply: AIMessage) -> Usage:
    if not (usage := reply.usage_metadata):
        return Usage(calls=1)
    details = {key: value for key, value in usage.get("input_token_details", {}).items() if isinstance(value, int)}
    # LangChain reports cache_creation as 0 when it has the split by lifetime.
    by_lifetime = details.get("ephemeral_5m_input_tokens", 0) + details.get("ephemeral_1h_input_tokens", 0)
    written = details.get("cache_creation") or by_lifetime
    return Usage(1, usage["input_tokens"], details.get("cache_read", 0), written, usage["output_tokens"])
