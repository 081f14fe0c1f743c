"""The last node before the model."""

from turngraph.core.step import check_unless_stopping
from turngraph.core.thread import Run
from turngraph.graph.setup import route, route_to_prune
from turngraph.runtime.channels import StateUpdate, TurnState
from turngraph.runtime.run import thread_of


def preflight_check(state: TurnState, run: Run) -> StateUpdate:
    """Count the next request, and send it to `prune` if it does not fit or a compaction is due."""
    outcome = check_unless_stopping(run, thread_of(state), "preflight")
    if outcome.value:
        return route_to_prune(state, run, outcome)
    return route(state, run, outcome, "call_model")
