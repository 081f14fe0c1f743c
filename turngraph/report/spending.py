"""What a thread has spent, by what the calls were for and by model."""

from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass, replace
from typing import Any, Literal

from langchain_core.messages import AnyMessage

from turngraph.models.prices import PriceList
from turngraph.models.providers.base import TTL_SECONDS
from turngraph.models.usage import Usage
from turngraph.settings import Settings
from turngraph.state.records import Meter

Purpose = Literal["steps", "summaries", "unused summaries", "waiting summaries", "asides", "sub-agent"]
"""A waiting summary was written in the background, and has so far been neither used nor discarded."""

NOT_RECORDED = "(not recorded)"
"""The model of a call that the first release stored, when the thread does not show which it was."""


@dataclass(frozen=True)
class Spending:
    """Calls to one model for one purpose."""

    purpose: Purpose
    model: str
    calls: int
    prompt_tokens: int
    """With those that were read from the cache or written to it."""
    cached_tokens: int
    written_tokens: int
    output_tokens: int
    dollars: float | None
    """None when the model has no known price."""
    dollars_without_cache: float | None
    priced_as: str
    """The price library's `provider:model`, or `your price`. Empty when there is no price."""
    subagent: str = ""

    @property
    def label(self) -> str:
        return f"sub-agent {self.subagent}" if self.purpose == "sub-agent" else self.purpose


@dataclass(frozen=True)
class SubagentCall:
    """A tool call that called models itself."""

    step: int
    """The step whose reply made the tool call."""
    name: str
    tool: str
    call_id: str
    spending: list[Spending]

    @property
    def dollars(self) -> float | None:
        return total(row.dollars for row in self.spending)


class Pricer:
    """Prices the usage in one thread's events."""

    def __init__(self, settings: Settings, transcript: Sequence[AnyMessage], meter: Meter) -> None:
        replies = [message.response_metadata for message in transcript]
        local = {one.get("model") or meter.get("model", "") for one in replies if one.get("model_provider") == "ollama"}
        self._prices = PriceList(settings.prices, local)
        self._seconds = TTL_SECONDS[settings.cache_ttl]
        # The first release stored only a thread's last model. It stands for every step if no reply names another.
        named = {reply.get("model_name") for reply in replies} - {None}
        has_others = len(named) > 1 or meter.get("other_models")
        self._only_model = NOT_RECORDED if has_others else meter.get("model", NOT_RECORDED)

    def __call__(self, purpose: Purpose, usage: Mapping[str, Any], subagent: str = "") -> Spending:
        model = usage.get("model") or (self._only_model if purpose == "steps" else NOT_RECORDED)
        tokens = Usage.from_event(usage)
        # Only a step records how long its cache writes last. Any other call is taken to be like the last step.
        self._seconds = usage.get("cache_seconds", self._seconds)
        is_hourly = self._seconds == TTL_SECONDS["1h"]
        source = self._prices.source(model)
        if is_hourly and tokens.written and self._prices.lacks_hourly_rate(model):
            source += ", with 1h cache writes at the 5m rate"
        return Spending(
            purpose,
            model,
            tokens.calls,
            tokens.prompt,
            tokens.cached,
            tokens.written,
            tokens.output,
            dollars=self._prices.dollars(model, tokens, is_hourly),
            dollars_without_cache=self._prices.dollars(model, tokens.without_cache()),
            priced_as=source,
            subagent=subagent,
        )


def total(amounts: Iterable[float | None]) -> float | None:
    """The sum of the amounts that are known. None if none is."""
    known = [amount for amount in amounts if amount is not None]
    return sum(known) if known else None


def summed(rows: Iterable[Spending]) -> list[Spending]:
    """One row for each purpose and model, in the order in which they first come."""
    sums: dict[tuple[str, str], Spending] = {}
    for row in rows:
        key = row.label, row.model
        sums[key] = _added(sums[key], row) if key in sums else row
    return list(sums.values())


def _added(first: Spending, second: Spending) -> Spending:
    return replace(
        first,
        calls=first.calls + second.calls,
        prompt_tokens=first.prompt_tokens + second.prompt_tokens,
        cached_tokens=first.cached_tokens + second.cached_tokens,
        written_tokens=first.written_tokens + second.written_tokens,
        output_tokens=first.output_tokens + second.output_tokens,
        dollars=total([first.dollars, second.dollars]),
        dollars_without_cache=total([first.dollars_without_cache, second.dollars_without_cache]),
        priced_as=max(first.priced_as, second.priced_as, key=len),
    )
