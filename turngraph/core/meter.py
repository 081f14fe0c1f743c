"""Every change to a thread's counters. Each function returns a new meter and leaves the old one as it is."""

import time
from typing import cast

from turngraph.compression.engine import ContextEngine, EngineState
from turngraph.core.thread import Run
from turngraph.models.tokens import counter_name
from turngraph.state.events import warning
from turngraph.state.records import STATE_VERSION, Learned, Meter, ModelFacts, RequestShape, StartedSummary

_REMEMBERED_MODELS = 4
_GROWTH_MEMORY = 5
"""The weight of the earlier steps against the newest."""
_ABOUT_ONE_MODEL = tuple(ModelFacts.__annotations__)


def _without(meter: Meter, *keys: str) -> Meter:
    return cast(Meter, {key: value for key, value in meter.items() if key not in keys})


def at_turn_start(run: Run, meter: Meter) -> Meter:
    counters = Meter(turn_steps=0, passes=0, refusals=0, turn_events=len(run.events()))
    return {**_without(meter, "warned"), **counters, "version": STATE_VERSION}


def opened_in(run: Run, meter: Meter) -> Meter:
    return {**at_turn_start(run, meter), "thread": run.thread_id}


def with_rewritten_messages(meter: Meter) -> Meter:
    return meter if "is_rewritten" in meter else {**meter, "is_rewritten": True}


def engine_state(run: Run, meter: Meter) -> EngineState:
    """The state that the run's engine made for this thread. An engine is never handed another's."""
    name = _engine_name(run.engine)
    if "engine" in meter and meter["engine_name"] == name:
        return meter["engine"]
    others = meter.get("other_engines", {})
    return others[name] if name in others else run.engine.on_session_start(run.thread_id)


def with_engine_state(run: Run, meter: Meter, state: EngineState) -> Meter:
    name = _engine_name(run.engine)
    owner = meter.get("engine_name", name)
    if "engine" in meter and owner != name:
        others = {other: kept for other, kept in meter.get("other_engines", {}).items() if other != name}
        meter = {**meter, "other_engines": {**others, owner: meter["engine"]}}
    return {**meter, "engine": state, "engine_name": name}


def _engine_name(engine: ContextEngine) -> str:
    return type(engine).__name__


def for_model(meter: Meter, model: str) -> Meter:
    """Put aside what is known of the last model, and bring back what is known of this one."""
    if meter.get("model", model) == model:
        return {**meter, "model": model}
    others = meter.get("other_models", {}).copy()
    known = others.pop(model, {})
    others[meter["model"]] = cast(ModelFacts, {key: value for key, value in meter.items() if key in _ABOUT_ONE_MODEL})
    kept = dict(list(others.items())[-_REMEMBERED_MODELS:])
    return {**_without(meter, *_ABOUT_ONE_MODEL), **known, "model": model, "other_models": kept}


def with_window(meter: Meter, window: int) -> Meter:
    """What refusals taught holds only for the window that was assumed then."""
    return meter if meter.get("window") == window else {**without_learned(meter), "window": window}


def without_learned(meter: Meter) -> Meter:
    return _without(meter, "learned")


def with_learned(meter: Meter, facts: Learned) -> Meter:
    return {**meter, "learned": {**meter.get("learned", {}), **facts}}


def calibrated(meter: Meter, counted: int, reported: int) -> Meter:
    """Note one request's size by our count and by the provider's."""
    return {**meter, "anchor": {"counter": counter_name(), "counted": counted, "reported": reported}}


def with_plain(meter: Meter, ids: list[str]) -> Meter:
    return {**meter, "plain": ids}


def after_prefix_change(meter: Meter, last_reply: str) -> Meter:
    return {**meter, "changed_through": last_reply}


def warn_once(run: Run, meter: Meter, reason: str, message: str) -> Meter:
    """Give a warning, unless this turn has had it."""
    if reason in meter.get("warned", ()):
        return meter
    run.emit(warning(reason, message))
    return {**meter, "warned": [*meter.get("warned", ()), reason]}


def after_refusal(meter: Meter) -> Meter:
    return {**meter, "refusals": meter.get("refusals", 0) + 1}


def after_response(meter: Meter, shape: RequestShape, prompt_tokens: int) -> Meter:
    if (grown := prompt_tokens - meter.get("prompt_tokens", prompt_tokens)) > 0 and "compacted_from" not in meter:
        meter = {**meter, "growth": (grown + _GROWTH_MEMORY * meter.get("growth", grown)) // (1 + _GROWTH_MEMORY)}
    meter = _without(meter, "compacted_from", "compacted_by_hand")
    learned = meter.get("learned", {})
    if prompt_tokens > learned.get("refused_at", prompt_tokens):  # A larger request has now been accepted.
        meter["learned"] = cast(Learned, {key: value for key, value in learned.items() if key != "refused_at"})
    meter.update({"last_request": shape, "prompt_tokens": prompt_tokens, "passes": 0, "refusals": 0})
    return after_step({**meter, "steps": meter.get("steps", 0) + 1})


def after_step(meter: Meter) -> Meter:
    """Count a step against the turn's budget, whether or not a model was called for it."""
    return {**meter, "turn_steps": meter.get("turn_steps", 0) + 1}


def after_pass(meter: Meter) -> Meter:
    return {**meter, "passes": meter.get("passes", 0) + 1}


def after_compaction(meter: Meter, tokens_before: int, by_hand: bool) -> Meter:
    since = meter.get("compacted_from", tokens_before)
    return {**_without(meter, "held", "looked_ahead"), "compacted_from": since, "compacted_by_hand": by_hand}


def after_looking_ahead(meter: Meter) -> Meter:
    return {**meter, "looked_ahead": True}


def with_started_summary(meter: Meter, started: StartedSummary) -> Meter:
    return {**meter, "started_summary": started}


def without_started_summary(meter: Meter) -> Meter:
    return _without(meter, "started_summary", "looked_ahead") if "started_summary" in meter else meter


def held_for(meter: Meter, reason: str) -> Meter:
    return {**meter, "held": reason}


def with_cooldown(meter: Meter, seconds: float) -> Meter:
    return {**meter, "cooldown_until": time.time() + seconds}


def without_cooldown(meter: Meter) -> Meter:
    return _without(meter, "cooldown_until")


def is_cooling_down(meter: Meter) -> bool:
    return time.time() < meter.get("cooldown_until", 0)
