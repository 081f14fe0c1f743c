"""The first node of a turn."""

from turngraph.core.opening import open_turn
from turngraph.core.thread import Outcome, Run
from turngraph.errors import InputError
from turngraph.graph.setup import GraphSetup, route, route_to_prune
from turngraph.runtime.channels import StateUpdate, TurnState
from turngraph.runtime.run import thread_of

_LEFT_BY_THE_LAST_TURN = StateUpdate(compress=None, staged_results=None, compaction_pass={})


def assemble_prompt(state: TurnState, run: Run, *, graph: GraphSetup) -> StateUpdate:
    """Open a turn: settle the window, and build the system prompt unless the thread already has one."""
    focus = state.get("compress")
    if not state.get("messages") and not focus and not graph.hooks.middleware:
        raise InputError('there is no message to answer; pass {"messages": [...]}')
    opened = open_turn(run, thread_of(state), hooks_come_later=bool(graph.hooks.around_model))
    cleared = _LEFT_BY_THE_LAST_TURN if any(map(state.get, _LEFT_BY_THE_LAST_TURN)) else {}
    if not focus:
        return route(state, run, opened, "preflight_check", **cleared)
    asked = Outcome(opened.thread, "manual", "the caller asked for a compaction")
    return {**cleared, **route_to_prune(state, run, asked, focus if isinstance(focus, str) else None)}
