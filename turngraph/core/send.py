"""One step: send the view to the model, with retries and fallbacks, and take in its reply."""

import time
from dataclasses import replace
from functools import reduce

from langchain_core.messages import AIMessage

from turngraph.core.decide import check_fit
from turngraph.core.effects import Steps
from turngraph.core.model_input import ModelInput, NextRequest, Sender
from turngraph.core.opening import settle_model, with_new_prompt
from turngraph.core.recalling import with_recalled
from turngraph.core.recovery import Attempts, recover
from turngraph.core.request_log.writing import SentRequest
from turngraph.core.responses import checked, continued, record_response, require_whole, with_changes_noted
from turngraph.core.spending import require_price
from turngraph.core.thread import Outcome, Run, ThreadState
from turngraph.errors import TurngraphError
from turngraph.state.events import warning
from turngraph.state.messages import calls_of
from turngraph.state.records import Trigger
from turngraph.tools.toolbox import NO_TOOLS

MAX_CONTINUATIONS = 10


class HostError(Exception):
    """A sender wraps in this an error that is not the provider's, which is then raised with no attempt at a cure."""

    def __init__(self, error: Exception) -> None:
        self.error = error


def send(run: Run, thread: ThreadState, sender: Sender) -> Steps[Outcome[AIMessage | Trigger]]:
    """Try each model until one answers. The value is the reply, or why to compact before the next try."""
    while True:
        fallback = run.provider.fallback
        first_try = replace(run, settings=run.settings.model_copy(update={"max_retries": 0})) if fallback else run
        try:
            return (yield from _send_with_retries(first_try, thread, sender))
        except HostError as wrapped:
            raise wrapped.error from wrapped.error.__cause__
        except Exception as error:
            if not fallback or isinstance(error, TurngraphError) or not isinstance(error, run.provider.falls_back_on):
                raise
            run.emit({"type": "retry", "reason": "fallback", "message": f"trying {fallback.name} instead"})
            run = replace(run, provider=fallback)


def _send_with_retries(run: Run, thread: ThreadState, sender: Sender) -> Steps[Outcome[AIMessage | Trigger]]:
    """Ask one model until its reply is whole: again after an error that can be cured, and on after a pause."""
    fit = check_fit(run, _ready_for_model(run, thread))  # A hook or a fallback may have changed the request.
    if fit.value:
        return Outcome(fit.thread, fit.value, fit.why)
    thread = with_changes_noted(NextRequest(run, with_recalled(run, fit.thread)))
    attempts = Attempts(NextRequest(run, thread).limits.output_cap)
    has_tools = True
    parts: list[AIMessage] = []
    while len(parts) <= MAX_CONTINUATIONS and (not parts or run.provider.ending(parts[-1]) == "paused"):
        request = NextRequest(
            replace(run, appended=[*run.appended, reduce(continued, parts)]) if parts else run, thread
        )
        sent = request.model_input(request.view.messages, attempts.output_cap)
        sent = sent if has_tools else replace(sent, offer=NO_TOOLS)
        sent_at = time.time()
        try:
            reply = yield sender(sent)
            require_whole(request, reply)
        except HostError:
            raise
        except Exception as error:  # noqa: BLE001 - any provider's; `recover` raises what it cannot cure
            if _refuses_tools(run, sent, error):
                has_tools = False
                continue
            try:
                recovered = yield from recover(request, error, attempts)
            except Exception:
                run.log_request(_as_logged(request, sent, attempts.output_cap)._replace(has_failed=True))
                raise
            thread = recovered.thread
            if recovered.value:
                return Outcome(thread, recovered.value, recovered.why)
            continue
        if not sent.offer.tools and (run.tools or run.catalog.tools) and not thread.meter.get("steps"):
            run.emit(warning("no_tool_support", f"{run.provider.name} cannot be told about tools"))
        run.log_request(_as_logged(request, sent, attempts.output_cap))
        parts.append(checked(run, thread, reply))
        thread = record_response(request, parts[-1], sent_at)
    whole = reduce(continued, parts)
    _report_ending(run, whole)
    return Outcome(thread, whole)


def _ready_for_model(run: Run, thread: ThreadState) -> ThreadState:
    for provider in filter(None, (run.provider, run.summary_provider)):
        require_price(run.settings, provider.name)
    if thread.prompt is None:  # The shelf has lost it.
        thread = with_new_prompt(run, thread)
    return thread if thread.meter.get("model") == run.provider.name else settle_model(run, thread)


def _refuses_tools(run: Run, sent: ModelInput, error: Exception) -> bool:
    """The model has a `bind_tools`, and refuses there. With tools of the host's own, that is the caller's error."""
    return (
        isinstance(error, NotImplementedError)
        and bool(sent.offer.tools)
        and not (run.setup.is_middleware and run.tools)
    )


def _as_logged(request: NextRequest, sent: ModelInput, output_cap: int | None) -> SentRequest:
    run = request.run
    tools = [
        {**schema, "extras": extras} if (extras := getattr(tool, "extras", None)) else schema
        for tool, schema in zip(sent.offer.tools, sent.offer.schemas, strict=True)
    ]
    options = {**({"max_output_tokens": output_cap} if output_cap else {}), **sent.options, **sent.call_options}
    step = request.thread.meter.get("steps", 0) + 1
    logged = SentRequest(
        step, run.provider.name, sent.all_messages, tools, sent.offer.checksum, options, run.ephemeral_prompt
    )
    return logged._replace(memo=request.view.memo)


def _report_ending(run: Run, reply: AIMessage) -> None:
    ending = run.provider.ending(reply)
    if ending == "refused":
        run.emit(
            warning("refusal", "the provider stopped the reply with a refusal or a filter, so no call of it is run")
        )
    elif ending != "complete":
        run.emit({"type": "truncation", "reason": "output_cap", "message": "the reply stopped at its length limit"})
    if ending != "refused" and not reply.content and not calls_of(reply):
        run.emit(warning("empty_reply", "the model's reply was empty"))
