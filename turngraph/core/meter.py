"""The changes to a thread's meter that have a rule to them. Each function returns a new thread."""

from typing import cast

from turngraph.compression.engine import EngineState, Pressure
from turngraph.core.thread import Run, ThreadState
from turngraph.models.tokens import counter_name
from turngraph.state.events import warning
from turngraph.state.records import STATE_VERSION, Learned, ModelFacts, RequestShape

_REMEMBERED_MODELS = 4
_GROWTH_MEMORY = 5
"""The weight of the earlier steps against the newest."""
_ABOUT_ONE_MODEL = tuple(ModelFacts.__annotations__)


def at_turn_start(run: Run, thread: ThreadState) -> ThreadState:
    thread = thread.forgetting("warned")
    return thread.noting(turn_steps=0, passes=0, refusals=0, turn_events=len(run.events()), version=STATE_VERSION)


def engine_state(run: Run, thread: ThreadState) -> EngineState:
    """The state that the run's engine made for this thread. An engine is never handed another's."""
    meter = thread.meter
    name = type(run.engine).__name__
    if "engine" in meter and meter["engine_name"] == name:
        return meter["engine"]
    others = meter.get("other_engines", {})
    return others[name] if name in others else run.engine.on_session_start(run.thread_id)


def with_engine_state(run: Run, thread: ThreadState, state: EngineState) -> ThreadState:
    meter = thread.meter
    name = type(run.engine).__name__
    owner = meter.get("engine_name", name)
    if "engine" in meter and owner != name:
        others = {other: kept for other, kept in meter.get("other_engines", {}).items() if other != name}
        thread = thread.noting(other_engines={**others, owner: meter["engine"]})
    return thread.noting(engine=state, engine_name=name)


def with_engine_told(run: Run, thread: ThreadState, pressure: Pressure) -> ThreadState:
    return with_engine_state(run, thread, run.engine.update_from_response(engine_state(run, thread), pressure))


def for_model(thread: ThreadState, model: str) -> ThreadState:
    """Put aside what is known of the last model, and bring back what is known of this one."""
    meter = thread.meter
    if meter.get("model", model) == model:
        return thread.noting(model=model)
    others = meter.get("other_models", {}).copy()
    known = others.pop(model, {})
    others[meter["model"]] = cast(ModelFacts, {key: value for key, value in meter.items() if key in _ABOUT_ONE_MODEL})
    kept = dict(list(others.items())[-_REMEMBERED_MODELS:])
    return thread.forgetting(*_ABOUT_ONE_MODEL).noting(**known, model=model, other_models=kept)


def calibrated(thread: ThreadState, counted: int, reported: int) -> ThreadState:
    """Note one request's size by our count and by the provider's."""
    return thread.noting(anchor={"counter": counter_name(), "counted": counted, "reported": reported})


def warn_once(run: Run, thread: ThreadState, reason: str, message: str) -> ThreadState:
    """Give a warning, unless this turn has had it."""
    warned = thread.meter.get("warned", [])
    if reason in warned:
        return thread
    run.emit(warning(reason, message))
    return thread.noting(warned=[*warned, reason])


def after_response(thread: ThreadState, shape: RequestShape, prompt_tokens: int) -> ThreadState:
    meter = thread.meter
    if (grown := prompt_tokens - meter.get("prompt_tokens", prompt_tokens)) > 0 and "compacted_from" not in meter:
        thread = thread.noting(growth=(grown + _GROWTH_MEMORY * meter.get("growth", grown)) // (1 + _GROWTH_MEMORY))
    if prompt_tokens > thread.learned.get("refused_at", prompt_tokens):  # A larger request has now been accepted.
        still_true = {key: value for key, value in thread.learned.items() if key != "refused_at"}
        thread = thread.noting(learned=cast(Learned, still_true))
    thread = thread.forgetting("compacted_from", "compacted_by_hand")
    thread = thread.noting(last_request=shape, prompt_tokens=prompt_tokens, passes=0, refusals=0)
    return thread.counting("steps").counting("turn_steps")


def after_compaction(thread: ThreadState, tokens_before: int, by_hand: bool) -> ThreadState:
    since = thread.meter.get("compacted_from", tokens_before)
    return thread.forgetting("held", "looked_ahead").noting(compacted_from=since, compacted_by_hand=by_hand)


def without_started_summary(thread: ThreadState) -> ThreadState:
    return thread.forgetting("started_summary", "looked_ahead") if "started_summary" in thread.meter else thread
