"""Getting a summary from a model: from the cached conversation where possible, else from text, in pieces."""

from collections.abc import Sequence
from dataclasses import replace

from langchain_core.messages import AnyMessage

from turngraph.compression.limits import DEFAULT_RESERVE
from turngraph.compression.plan import summary as rules
from turngraph.compression.plan.summary import SummaryCutShort, UnusableSummary
from turngraph.compression.view.repair import followed_by
from turngraph.core.backoff import wait_before_retry
from turngraph.core.effects import Steps
from turngraph.core.model_input import ModelInput, NextRequest, Sender
from turngraph.models.failures import OVERFLOWS, classify
from turngraph.models.tokens import count_message, count_messages, count_text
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


class Summarizer:
    def __init__(self, request: NextRequest, sender: Sender, budget: int, focus: str | None) -> None:
        self.request, self.run, self.sender, self.focus = request, request.run, sender, focus
        self.usage = SummaryUsage(calls=0, prompt_tokens=0, cached_tokens=0, output_tokens=0)
        self.also_read: set[str | None] = set()
        """The ids of the messages in the request, if that was the whole conversation."""
        self.named_rules: list[str] = []
        own = self.run.summary_provider
        self.provider = own or self.run.provider
        self.usage["model"] = self.provider.name
        self.window = (own and own.window()) or request.limits.window
        self.budget = min(budget, self.window // 8)
        usual = min(DEFAULT_RESERVE, self.window // 4) if own else request.limits.reserve
        self.cap = max(usual, int(self.budget * _HEADROOM) + self.provider.thinking_budget)
        self.cap = min(self.cap, request.thread.meter.get("learned", {}).get("output_cap", self.cap))

    @property
    def _rules(self) -> str:
        return rules.rules_text(self.budget, self.focus, self.run.settings.summary_instructions)

    def summary_of(self, missed: Sequence[AnyMessage], leaving: Sequence[AnyMessage], previous: str) -> Steps[str]:
        """`missed` left the view earlier with no summary, so the cached conversation does not hold them."""
        if not missed and (in_place := self._in_place_request(leaving)):
            try:
                summary = yield from self._ask(in_place)
                self.also_read = {message.id for message in in_place.messages} - {None}
                return summary
            except Exception as error:  # a model that is shown tools may call one; shown text alone, it cannot
                if not isinstance(error, UnusableSummary) and classify(error).kind not in _CURED_BY_TEXT:
                    raise
        is_brief = self.request.is_cold and not self.run.summary_provider
        entries = rules.serialized([*missed, *leaving], self.run.setup.redactor, is_brief)
        return (yield from self._from_text(entries, previous))

    def _in_place_request(self, leaving: Sequence[AnyMessage]) -> ModelInput | None:
        """The last request with one message more, if the provider has been caching and the whole still fits."""
        request, meter = self.request, self.request.thread.meter
        view, limits, last = request.view.messages, request.limits, meter.get("last_request")
        if self.run.summary_provider or not last or not last["cached"] or meter.get("refusals") or not leaving:
            return None
        if last["model"] != self.provider.name or request.is_cold:
            return None
        position = next((index for index, message in enumerate(view) if message.id == leaving[-1].id), len(view))
        instruction = rules.request_in_place(self._rules)
        end = max(last["messages"], position + 1)
        while end < len(view) and view[end].type == "tool":
            end += 1
        history = followed_by(view[:end], instruction)
        size = request.scale.to_provider_tokens(request.fixed_tokens + count_messages(history))
        if not request.offer.tools or size + self.cap > limits.usable + limits.reserve:
            return None
        alone = NextRequest(replace(self.run, appended=()), request.thread)
        return alone.model_input(history, limits.output_cap and self.cap, is_aside=True)

    def _from_text(self, entries: list[str], summary: str) -> Steps[str]:
        """Each piece updates the summary of those before it."""
        scale, resizes, was_cut = _PIECE_SHARE / max(self.request.scale.rate, 1), 0, False
        asked = rules.current_request(self.request.thread.transcript, self.budget // 2, self.run.setup.redactor)
        while entries:
            frame = count_message(rules.request_for_text(asked, "", summary, self._rules))
            piece, rest = rules.next_piece(entries, max(int((self.window - self.cap) * scale) - frame, self.budget))
            message = rules.request_for_text(asked, piece, summary, self._rules)
            try:
                summary, entries = (yield from self._ask(self._alone(message))), rest
            except SummaryCutShort:
                if was_cut:
                    raise
                self.budget, was_cut = self.budget // 2, True
            except Exception as error:
                failure, resizes = classify(error), resizes + 1
                if resizes > _MAX_RESIZES or failure.kind not in (*_TOO_LARGE, "output_cap"):
                    raise
                if failure.kind == "output_cap":
                    self.cap = min(failure.limit or self.cap, self.cap // 2)
                else:
                    halved = (count_text(piece) + frame) // 2 + self.cap
                    self.window = failure.limit if failure.limit and failure.limit < self.window else halved
                    self.cap = min(self.cap, self.window // 4)
                self.budget = min(self.budget, int(self.cap / _HEADROOM))
        return summary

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
            is_background=self.run.is_background,
        )

    def _ask(self, request: ModelInput) -> Steps[str]:
        waits = 0
        while True:
            try:
                reply = yield self.sender(request)
                break
            except Exception as error:
                failure, waits = classify(error), waits + 1
                is_worth_waiting = waits <= _MAX_WAITS and failure.kind != "timeout"
                if not (is_worth_waiting and (yield from wait_before_retry(self.run, failure, waits - 1))):
                    raise
        usage = self.provider.usage(reply)
        self.usage["calls"] += 1
        self.usage["prompt_tokens"] += usage.prompt
        self.usage["cached_tokens"] += usage.cached
        self.usage["output_tokens"] += usage.output
        if usage.written:
            self.usage["written_tokens"] = self.usage.get("written_tokens", 0) + usage.written
        summary, named = rules.split_rules(rules.accepted(reply, self.provider.ending(reply), self.run.setup.redactor))
        self.named_rules += named
        return summary
