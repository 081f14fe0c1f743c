"""What `preflight_check` and `should_compress` share: asking the engine, and the reasons to hold it back."""

import time

from turngraph.compression.engine import INEFFECTIVE, Decision, Pressure
from turngraph.nodes.turn import Turn, Update

_HELD = {
    "disabled": "automatic compaction is off; compact by hand before the window fills",
    "cooldown": "the last summary failed, so automatic compaction is waiting; a manual one retries at once",
    "ineffective": "two compactions in a row saved under 10%, so automatic compaction has stopped; "
    "compact by hand with a topic, or start a new thread",
}


def compact_or_continue(turn: Turn, pressure: Pressure, otherwise: str) -> Update:
    decision = turn.engine.should_compress(turn.meter.get("engine", {}), pressure)
    held = _held_by(turn, decision)
    if decision.trigger and not held:
        return turn.go_compact(decision.trigger, decision.why)
    if not held or decision.trigger == "early":  # one that only saves money can wait unannounced
        return turn.go(otherwise, _HELD.get(held, decision.why))
    if turn.meter.get("held") != held:
        turn.meter["held"] = held
        turn.emit({"type": "compaction_held", "reason": held, "message": _HELD[held]})
    return turn.go(otherwise, _HELD[held])


def _held_by(turn: Turn, decision: Decision) -> str:
    if decision == INEFFECTIVE:
        return "ineffective"
    if decision.trigger and not turn.settings.compression_enabled:
        return "disabled"
    return "cooldown" if decision.trigger and is_cooling_down(turn) else ""


def is_cooling_down(turn: Turn) -> bool:
    return time.time() < turn.meter.get("cooldown_until", 0)
