"""Open a turn: settle the window, and build the system prompt unless the thread already has one."""

from turngraph.errors import InputError, StorageError
from turngraph.models.profile import DEFAULT_WINDOW, name_of, window_of
from turngraph.models.tokens import fetch_vocabulary_in_background
from turngraph.nodes.fitting import MIN_ROOM
from turngraph.nodes.turn import Turn, Update
from turngraph.state.events import warning
from turngraph.state.messages import spill_of
from turngraph.state.records import STATE_VERSION
from turngraph.storage.results import hold_results


def assemble_prompt(turn: Turn) -> Update:
    meter, model = turn.meter, name_of(turn.parts.model)
    if meter.get("version", STATE_VERSION) > STATE_VERSION:
        raise StorageError(f"this thread has state format {meter['version']}, which needs a newer turngraph")
    focus = turn.state.get("compress")
    if not turn.transcript and not focus:
        raise InputError('there is no message to answer; pass {"messages": [...]}')
    if turn.settings.download_vocabulary:
        fetch_vocabulary_in_background()
    if "version" not in meter:
        meter["engine"] = turn.engine.on_session_start(turn.thread_id)
    _follow_thread(turn)
    _settle_window(turn, model)
    meter.update({"version": STATE_VERSION, "turn_steps": 0, "passes": 0, "refusals": 0})
    _clear_leftovers(turn)

    prompt = turn.prompt
    is_reused = prompt and (prompt["model"], prompt["memory_namespace"]) == (model, turn.memory_namespace)
    if not is_reused:
        turn.build_prompt()
    if focus:
        return turn.go_compact("manual", "the caller asked for a compaction", focus if isinstance(focus, str) else None)
    return turn.go("preflight_check", "the stored prompt is reused" if is_reused else "the prompt was built")


def _follow_thread(turn: Turn) -> None:
    """A copied thread takes its own hold on the spilled results, so that they outlast the original."""
    if turn.meter.get("thread") != turn.thread_id:
        hold_results(turn.results, turn.thread_id, filter(None, map(spill_of, turn.transcript)))
        turn.meter["thread"] = turn.thread_id


def _settle_window(turn: Turn, model: str) -> None:
    meter = turn.meter
    is_same_model = meter.get("model") == model
    window = (
        turn.settings.context_window or window_of(turn.parts.model) or (meter.get("window") if is_same_model else None)
    )
    if window is None:
        window = DEFAULT_WINDOW
        advice = "set context_window to the real size"
        turn.emit(
            warning("default_window", f"the window of {model} is unknown, so {window:,} tokens are assumed; {advice}")
        )
    if not is_same_model:
        meter.pop("anchor", None)
    is_hopeless = "window" in meter.get("learned", {}) and turn.room <= MIN_ROOM  # so the provider is asked again
    if not is_same_model or meter.get("window") != window or is_hopeless:
        meter.pop("learned", None)
    meter.update({"model": model, "window": window})


def _clear_leftovers(turn: Turn) -> None:
    if turn.state.get("compaction") and not turn.record:
        turn.set_record({})
        turn.emit(
            warning("record_dropped", "a message that the compaction hung on was removed, so the view starts over")
        )
    for key, empty in (("compress", None), ("staged_results", None), ("compaction_pass", {})):
        if turn.state.get(key):
            turn.write(**{key: empty})
