"""Getting a summary from an engine, or from a model: on the cached conversation if possible, else on text in pieces."""

from collections.abc import Collection
from dataclasses import replace
from functools import partial
from typing import NamedTuple

from langchain_core.messages import AIMessage, AnyMessage

from turngraph.compression.job import DEFAULT_RESERVE
from turngraph.compression.plan.summary import SummaryCutShort, UnusableSummary, accepted, next_piece, split_rules
from turngraph.compression.summary_request import SummaryRequest, accepted_from_engine
from turngraph.compression.view.repair import followed_by
from turngraph.core.backoff import wait_before_retry
from turngraph.core.effects import Effect, Steps, in_own_thread
from turngraph.core.model_input import ModelInput, NextRequest, Sender
from turngraph.core.thread import Run
from turngraph.core.truncation import require_all_read
from turngraph.models.failures import OVERFLOWS, Failure, classify
from turngraph.models.tokens import count_message, count_messages, count_text
from turngraph.models.usage import Usage, usage_in
from turngraph.state.events import SummaryUsage
from turngraph.tools.toolbox import NO_TOOLS

_HEADROOM = 1.3
"""A model overshoots the length that it is asked for."""
_PIECE_SHARE = 0.75
"""Of the window. Text alone may count differently from the requests that our count was calibrated on."""
_MAX_RESIZES = 4
_MAX_WAITS = 1
_TOO_LARGE = (*OVERFLOWS, "request_exceeds_tpm")
_ABOUT_TOOLS = ("tool_choice", "parallel_tool_calls", "strict", "response_format")
_CURED_BY_TEXT = (*_TOO_LARGE, "output_cap", "thinking_prefix_mismatch", "invalid_request")


class Summary(NamedTuple):
    text: str
    rules: list[str]
    """The lines that it names as rules. They have yet to be found in the user's words."""
    also_read: Collection[str | None] = ()
    """The ids of the messages in the request, if that was the whole conversation."""


class EngineSummarizer:
    """For an engine that writes its own summaries."""

    def __init__(self, run: Run) -> None:
        self.run = run
        self.usage: SummaryUsage | None = None

    def summary_of(self, wanted: SummaryRequest) -> Steps[Summary]:
        engine = self.run.engine
        write = partial(engine.write_summary, wanted)
        try:
            written = yield Effect(write, lambda: in_own_thread(write))
        except Exception as error:  # The engine's network or key may fail while the agent's own model still works.
            raise UnusableSummary(f"{type(engine).__name__}.write_summary raised {error!r}") from error
        if isinstance(written, AIMessage) and written.usage_metadata:
            self.usage = _stored(usage_in(written), written.response_metadata.get("model_name"))
        return Summary(*accepted_from_engine(written, wanted.redact))


def _stored(used: Usage, model: str | None) -> SummaryUsage:
    usage = SummaryUsage(
        calls=used.calls, prompt_tokens=used.prompt, cached_tokens=used.cached, output_tokens=used.output
    )
    if model:
        usage["model"] = model
    if used.written:
        usage["written_tokens"] = used.written
    return usage


class Summarizer:
    def __init__(self, request: NextRequest, sender: Sender, budget: int) -> None:
        self.request = request
        self.run = request.run
        self.sender = sender
        self._used = Usage()
        own = self.run.summary_provider
        self.provider = own or self.run.provider
        self.window = (own and own.window()) or request.limits.window
        self.budget = min(budget, self.window // 8)
        usual = min(DEFAULT_RESERVE, self.window // 4) if own else request.limits.reserve
        self.cap = max(usual, int(self.budget * _HEADROOM) + self.provider.thinking_budget)
        self.cap = min(self.cap, request.thread.learned.get("output_cap", self.cap))

    @property
    def usage(self) -> SummaryUsage:
        return _stored(self._used, self.provider.name)

    def summary_of(self, wanted: SummaryRequest) -> Steps[Summary]:
        if in_place := self._in_place_request(replace(wanted, max_tokens=self.budget)):
            try:
                summary = yield from self._ask(in_place)
                return summary._replace(also_read={message.id for message in in_place.messages} - {None})
            except Exception as error:  # a model that is shown tools may call one; shown text alone, it cannot
                if not isinstance(error, UnusableSummary) and classify(error).kind not in _CURED_BY_TEXT:
                    raise
        return (yield from self._from_text(wanted))

    def _in_place_request(self, wanted: SummaryRequest) -> ModelInput | None:
        """The last request with one message more, if the provider has been caching and the whole still fits."""
        request = self.request
        meter = request.thread.meter
        last = meter.get("last_request")
        if self.run.summary_provider or not last or not last["cached"] or meter.get("refusals"):
            return None
        if last["model"] != self.provider.name or request.is_cold or not (wanted.messages and wanted.is_all_in_view):
            return None
        view = request.view.messages
        position = next((at for at, message in enumerate(view) if message.id == wanted.messages[-1].id), len(view))
        end = max(last["messages"], position + 1)
        while end < len(view) and view[end].type == "tool":
            end += 1
        history = followed_by(view[:end], wanted.message_in_place)
        size = request.scale.to_provider_tokens(request.fixed_tokens + count_messages(history))
        limits = request.limits
        if not request.offer.tools or size + self.cap > limits.usable + limits.reserve:
            return None
        alone = NextRequest(replace(self.run, appended=()), request.thread)
        return alone.model_input(history, limits.output_cap and self.cap, is_aside=True)

    def _from_text(self, wanted: SummaryRequest) -> Steps[Summary]:
        """Each piece updates the summary of those before it."""
        entries = wanted.entries(brief_results=self.request.is_cold and not self.run.summary_provider)
        scale = _PIECE_SHARE / max(self.request.scale.rate, 1)
        summary = Summary(wanted.previous, [])
        resizes = 0
        was_cut = False
        while entries:
            wanted = replace(wanted, previous=summary.text, max_tokens=self.budget)
            frame = count_message(wanted.message_for(""))
            piece, rest = next_piece(entries, max(int((self.window - self.cap) * scale) - frame, self.budget))
            try:
                updated = yield from self._ask(self._alone(wanted.message_for(piece)))
            except SummaryCutShort:
                if was_cut:
                    raise
                self.budget //= 2
                was_cut = True
            except Exception as error:
                failure = classify(error)
                resizes += 1
                if resizes > _MAX_RESIZES or failure.kind not in (*_TOO_LARGE, "output_cap"):
                    raise
                self._shrink(failure, count_text(piece) + frame)
            else:
                summary = Summary(updated.text, summary.rules + updated.rules)
                entries = rest
        return summary

    def _shrink(self, failure: Failure, sent: int) -> None:
        if failure.kind == "output_cap":
            self.cap = min(failure.limit or self.cap, self.cap // 2)
        else:
            self.window = failure.limit if failure.limit and failure.limit < self.window else sent // 2 + self.cap
            self.cap = min(self.cap, self.window // 4)
        self.budget = min(self.budget, int(self.cap / _HEADROOM))

    def _alone(self, message: AnyMessage) -> ModelInput:
        """A request with no system prompt and no tools."""
        provider = self.provider
        model, options = provider.configured(max(self.cap, provider.thinking_budget + 1), self.window, is_quiet=True)
        return ModelInput(
            provider=provider,
            model=model,
            options={name: value for name, value in options.items() if name not in _ABOUT_TOOLS},
            call_options=provider.call_options(None, is_quiet=True),
            system=None,
            messages=[message],
            offer=NO_TOOLS,
            aside=self.run.config(),
            has_own_model=self.run.summary_provider is not None,
        )

    def _ask(self, request: ModelInput) -> Steps[Summary]:
        waits = 0
        while True:
            try:
                reply = yield self.sender(request)
                break
            except Exception as error:
                failure = classify(error)
                waits += 1
                is_worth_waiting = waits <= _MAX_WAITS and failure.kind != "timeout"
                if not (is_worth_waiting and (yield from wait_before_retry(self.run, failure, waits - 1))):
                    raise
        usage = self.provider.usage(reply)
        self._used += usage
        if request.system is None:
            require_all_read(self.provider, request.messages[-1], usage)
        return Summary(*split_rules(accepted(reply, self.provider.ending(reply), self.run.setup.redactor)))
