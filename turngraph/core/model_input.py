"""The next request: its parts and its size, both derived from a run and a thread."""

import time
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, replace
from functools import cached_property, partial
from typing import Any

from langchain_core.language_models import BaseChatModel
from langchain_core.messages import AnyMessage, SystemMessage
from langchain_core.runnables import RunnableConfig
from langchain_core.runnables.config import merge_configs

from turngraph.compression.engine import Moment, Pressure
from turngraph.compression.job import CompactionJob, Limits, limits_for, sensible_cap, unless_spilled
from turngraph.compression.view.adapting import Past, adapted_history
from turngraph.compression.view.cache import View
from turngraph.compression.view.view import opening_system
from turngraph.core.effects import Effect
from turngraph.core.thread import Content, Run, ThreadState
from turngraph.models.providers.base import Provider
from turngraph.models.tokens import MESSAGE_OVERHEAD, Scale, count_messages, count_text
from turngraph.prompt.builder import split_prompt
from turngraph.state.messages import blocks_of, content_hash, encodable, text_in, text_of
from turngraph.state.records import Trigger
from turngraph.storage.results import unspilled
from turngraph.tools.toolbox import NO_TOOLS, Offer


@dataclass(frozen=True)
class ModelInput:
    """One request, ready to send."""

    provider: Provider
    model: BaseChatModel
    """The provider's client, with this request's cap on the reply."""
    options: Mapping[str, Any]
    """What is bound to the model with its tools."""
    call_options: Mapping[str, Any]
    system: SystemMessage | None
    messages: list[AnyMessage]
    offer: Offer
    aside: RunnableConfig | None = None
    """The config of a summary, which is no step of the conversation, and whose tokens must not be streamed."""
    has_own_model: bool = False
    """The model is the caller's explicit `summary_model`, which a hook's choice of model does not override."""

    @property
    def is_aside(self) -> bool:
        return self.aside is not None

    @property
    def all_messages(self) -> list[AnyMessage]:
        return [self.system, *self.messages] if self.system else self.messages

    def config(self, base: RunnableConfig) -> RunnableConfig:
        """The run's config, with any that the caller has bound to the model."""
        base = base if self.aside is None else self.aside
        return merge_configs(base, self.provider.config) if self.provider.config else base


Sender = Callable[[ModelInput], Effect]
"""How a host reaches the model. The effect's result is the reply."""


@dataclass(frozen=True)
class NextRequest:
    """What the thread would send now. Each part is worked out when it is first asked for."""

    run: Run
    thread: ThreadState

    @cached_property
    def limits(self) -> Limits:
        settings = self.run.settings
        meter = self.thread.meter
        window = settings.context_window or meter.get("window") or self.run.provider.default_window
        provider = self.run.provider
        cap = settings.max_output_tokens or self.run.provider.output_cap
        if cap and provider.has_default_cap and not settings.max_output_tokens:
            cap = min(cap, sensible_cap(window) + provider.thinking_budget)
        return limits_for(window, cap, settings, self.thread.learned, provider.thinking_budget)

    @cached_property
    def offer(self) -> Offer:
        run = self.run
        prompt = self.thread.prompt
        if not run.provider.takes_tools and not (run.setup.is_middleware and run.tools):
            return NO_TOOLS
        window = prompt["window"] if prompt else self.limits.window  # The listing changes only with the prompt.
        budget = min(int(window * run.settings.tool_listing_share), run.settings.tool_listing_max_tokens)
        return run.setup.toolbox.offer(run.tools, run.catalog, budget, run.provider.takes_free_form_objects)

    @cached_property
    def system(self) -> Content:
        """The system prompt without the ephemeral one. It is text, unless the caller's part comes as blocks."""
        prompt = self.thread.prompt
        given = self.run.host_prompt
        opening = [encodable(text_of(message)) for message in opening_system(self.thread.transcript)]
        if given is None:
            return _joined([prompt["text"] if prompt else "", *opening])
        before, _, after = split_prompt(prompt) if prompt else ("", "", "")
        return _joined([given, *opening, after] if self.run.setup.is_middleware else [before, given, after, *opening])

    @property
    def system_text(self) -> str:
        return text_in(self.system)

    @cached_property
    def view(self) -> View:
        return self.run.views.view_of(self.thread.transcript, self.thread.record, self.run.thread_id)

    @cached_property
    def fixed_tokens(self) -> int:
        """The part of the request that no compaction can shrink."""
        run = self.run
        texts = count_text(self.system_text) + count_text(run.ephemeral_prompt)
        added = count_messages(run.appended) + max(run.added_tokens(), 0)
        return MESSAGE_OVERHEAD + texts + self.offer.tokens + added

    @property
    def counted(self) -> int:
        """The whole request by our own count."""
        return self.fixed_tokens + self.view.tokens

    @property
    def tokens(self) -> int:
        """The whole request as the provider is expected to count it."""
        return self.scale.to_provider_tokens(self.counted)

    @property
    def history_capacity(self) -> int:
        """The most that the window can hold besides the fixed part, by our own count."""
        return max(self.scale.to_local_tokens(self.limits.usable) - self.fixed_tokens, 0)

    @cached_property
    def scale(self) -> Scale:
        return Scale.of(self.thread.meter)

    @cached_property
    def idle_seconds(self) -> float:
        last = self.thread.meter.get("last_request")
        return max(time.time() - last["time"], 0) if last and "time" in last else 0

    @property
    def is_cold(self) -> bool:
        """Whether the provider has been caching, and has by now forgotten the last request."""
        return self.idle_seconds > self.run.provider.cache_seconds(self.run.settings.cache_ttl)

    def pressure(self, tokens: int, moment: Moment, saved_from: int | None = None) -> Pressure:
        meter = self.thread.meter
        reported = None if meter.get("compacted_from") else meter.get("prompt_tokens")
        pressure = Pressure(tokens, moment, self.limits, self.run.settings, reported, saved_from)
        return replace(pressure, idle_seconds=self.idle_seconds, is_cold=self.is_cold)

    def job(self, trigger: Trigger) -> CompactionJob:
        run = self.run
        thread = self.thread
        limits = self.limits
        local = self.scale.to_local_tokens
        limits = replace(limits, threshold=local(limits.threshold), usable=local(limits.usable))
        return CompactionJob(
            run.views.cache.copies_of(thread.transcript, run.thread_id),
            thread.record,
            limits,
            run.settings,
            trigger,
            self.fixed_tokens,
            run.setup.digests,
            run.setup.redactor,
            run.setup.toolbox.names,
            whole=unless_spilled if run.setup.has_masking_hooks else partial(unspilled, run.shelf),
            is_cold=self.is_cold and not run.summary_provider,
            roles=run.setup.roles,
        )

    @property
    def past(self) -> Past:
        meter = self.thread.meter
        return Past(set(meter.get("plain", ())), meter.get("changed_through"), not meter.get("other_models"))

    def model_input(self, history: Sequence[AnyMessage], output_cap: int | None, is_aside: bool = False) -> ModelInput:
        run = self.run
        settings = self.run.settings
        provider = self.run.provider
        adapted = adapted_history([*history, *run.appended], provider, self.past, self.view.memo)
        messages = [SystemMessage(self.system), *adapted]
        model, options = provider.configured(output_cap, self.limits.window, is_aside)
        has_key = run.thread_id and not self.thread.learned.get("no_cache_key")
        call_options = provider.call_options(content_hash(run.thread_id)[:32] if has_key else None, is_aside)
        if provider.wants_cache_marks if settings.cache_marks is None else settings.cache_marks:
            messages, caching = provider.with_caching(messages, self.offer.tools, settings.cache_ttl)
            call_options |= caching
        content = _joined([messages[0].content, run.ephemeral_prompt])
        system = SystemMessage(content, id=None) if content else None
        aside = run.config() if is_aside else None
        return ModelInput(provider, model, options, call_options, system, messages[1:], self.offer, aside)


def _joined(parts: Sequence[Content]) -> Content:
    parts = [part for part in parts if part]
    if all(isinstance(part, str) for part in parts):
        return "\n\n".join(map(text_in, parts))
    return [block for part in parts for block in blocks_of(part)]
