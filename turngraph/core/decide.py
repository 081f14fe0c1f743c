"""Whether to compact: before each request, and after each tool round."""

from dataclasses import replace

from turngraph.compression.engine import INEFFECTIVE, MAX_INEFFECTIVE, Decision, Moment, Pressure
from turngraph.compression.text import TEXT
from turngraph.compression.view.handoff import tagged
from turngraph.compression.view.view import replacement_for
from turngraph.core import background
from turngraph.core import meter as meters
from turngraph.core.compact import providers_compaction, requested_focus
from turngraph.core.fitting import MAX_PASSES, cannot_shrink, require_compression, with_space_for_history
from turngraph.core.model_input import NextRequest
from turngraph.core.thread import Outcome, Run, ThreadState
from turngraph.state.messages import fingerprint
from turngraph.state.records import Replacement, Trigger

STEPS_AHEAD = 4
"""A summary starts this many steps before the threshold."""
MAX_LEAD = 0.2
"""It starts no more than this share of the threshold before it."""
GAUGE = "handoff-gauge"
GAUGE_FROM = 0.75
"""Of the threshold."""
_GAUGE_TOKENS = 200
_HELD = {
    "disabled": "automatic compaction is off; compact by hand before the window fills",
    "cooldown": "the last summary failed, so automatic compaction is waiting; a manual one retries at once",
    "ineffective": "two compactions in a row saved under 10%, so automatic compaction has stopped; "
    "compact by hand with a topic, or start a new thread",
}


def check(run: Run, thread: ThreadState, moment: Moment) -> Outcome[Trigger | None]:
    """The value is why to compact now, or None to go on."""
    if not run.setup.roles.has_compact_tool or thread.meter.get("passes"):
        return _check(run, thread, moment)
    if moment == "response" and requested_focus(run, thread) is not None:
        is_stopped = meters.engine_state(run, thread).get("ineffective", 0) >= MAX_INEFFECTIVE
        asked = _unless_held(
            run, thread, INEFFECTIVE if is_stopped else Decision("requested", "the model asked for it")
        )
        if asked.value:
            return asked
        thread = asked.thread
    return _with_gauge(run, _check(run, thread, moment))


def _with_gauge(run: Run, outcome: Outcome[Trigger | None]) -> Outcome[Trigger | None]:
    """Tell the model once that a compaction is near. The note follows a message not yet sent, so the cache holds."""
    thread = outcome.thread
    if outcome.value not in (None, "early") or not thread.transcript or thread.transcript[-1].type == "ai":
        return outcome
    newest = thread.transcript[-1]
    replacements = thread.record.get("replacements", {})
    told_in = [key for key, replacement in replacements.items() if f"<{GAUGE}>" in replacement.get("notes", "")]
    if told_in and newest.id not in told_in:
        return outcome
    if not told_in:
        request = NextRequest(run, thread)
        threshold = request.limits.threshold
        is_near = outcome.value or "started_summary" in thread.meter or request.tokens >= threshold * GAUGE_FROM
        has_room = request.tokens + _GAUGE_TOKENS < request.limits.usable
        if not (is_near and has_room and run.settings.compression_enabled):
            return outcome
        gauge = tagged(GAUGE, TEXT["gauge"].format(tokens=round(request.tokens, -2), threshold=round(threshold, -2)))
        known = replacement_for(newest, thread.record) or Replacement(of=fingerprint(newest))
        told: Replacement = {**known, "notes": gauge}
        thread = replace(thread, compaction={**thread.record, "replacements": {**replacements, newest.id or "": told}})
    return Outcome(thread, None, "the model is told that a compaction is near, and has a step to prepare for it")


def _check(run: Run, thread: ThreadState, moment: Moment) -> Outcome[Trigger | None]:
    if providers_compaction(run, thread) is not None and not thread.meter.get("passes"):
        return Outcome(thread, "provider", "the provider has compacted the conversation, so the view starts there")
    under_way = background.progress(run, thread) if run.settings.compression_enabled else None
    if under_way and under_way.written and not thread.meter.get("passes") and not check_fit(run, thread).value:
        return Outcome(thread, under_way.started["trigger"], "the summary from the background is ready")
    if under_way and not under_way.written:
        fit = check_fit(run, thread) if moment == "preflight" else Outcome(thread, None)
        return fit if fit.value else Outcome(fit.thread, None, "a summary is being written, and the request still fits")
    if moment == "response":  # Only prompt tokens count: a thinking model's output would trigger far too early.
        request = NextRequest(run, thread)
        return _ask_engine(run, thread, request.pressure(thread.meter.get("prompt_tokens") or request.tokens, moment))
    if (fit := check_fit(run, thread)).value:
        return fit
    request = NextRequest(run, fit.thread)
    meter = fit.thread.meter
    if meter.get("passes") or meter.get("compacted_from"):  # Our count runs high, so wait for the provider's.
        why = f"{request.tokens:,} tokens fit, and the provider has yet to count the last compaction"
        return Outcome(fit.thread, None, why)
    return _ask_engine(run, fit.thread, request.pressure(request.tokens, moment))


def trigger_ahead(run: Run, thread: ThreadState) -> Trigger | None:
    """Why the thread will compact within the next few steps, unless that compaction has been prepared already."""
    settings = run.settings
    meter = thread.meter
    request = NextRequest(run, thread)
    if meter.get("looked_ahead") or not (settings.compression_enabled and settings.model_summaries):
        return None
    if thread.is_cooling_down or background.progress(run, thread):
        return None
    tokens = meter.get("prompt_tokens", 0)
    state = meters.engine_state(run, thread)
    lead = min(STEPS_AHEAD * meter.get("growth", 0), int(request.limits.threshold * MAX_LEAD))
    now, soon = (run.engine.should_compress(state, request.pressure(n, "response")) for n in (tokens, tokens + lead))
    return now.trigger or (None if soon.trigger == "early" else soon.trigger)


def check_fit(run: Run, thread: ThreadState) -> Outcome[Trigger | None]:
    request = NextRequest(run, thread)
    if request.tokens > request.limits.usable:
        request = NextRequest(run, thread := with_space_for_history(run, thread))
    if request.tokens <= request.limits.usable:
        return Outcome(thread, None)
    problem = f"the request needs {request.tokens:,} tokens and the window has room for {request.limits.usable:,}"
    require_compression(run, problem)
    if thread.meter.get("passes", 0) >= MAX_PASSES + thread.meter.get("refusals", 0):
        raise cannot_shrink(problem)
    return Outcome(thread, "full", problem)


def _ask_engine(run: Run, thread: ThreadState, pressure: Pressure) -> Outcome[Trigger | None]:
    return _unless_held(run, thread, run.engine.should_compress(meters.engine_state(run, thread), pressure))


def _unless_held(run: Run, thread: ThreadState, decision: Decision) -> Outcome[Trigger | None]:
    if not (held := _why_held(run, thread, decision)):
        return Outcome(thread, decision.trigger, decision.why)
    # The caller is told once, and not at all of a compaction that would only have saved money.
    if decision.trigger not in ("early", "cold") and thread.meter.get("held") != held:
        thread = thread.noting(held=held)
        run.emit({"type": "compaction_held", "reason": held, "message": _HELD[held]})
    return Outcome(thread, None, _HELD[held])


def _why_held(run: Run, thread: ThreadState, decision: Decision) -> str:
    if decision == INEFFECTIVE:
        return "ineffective"
    if decision.trigger and not run.settings.compression_enabled:
        return "disabled"
    return "cooldown" if decision.trigger and thread.is_cooling_down else ""
