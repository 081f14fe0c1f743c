"""The decision after each tool round."""

from turngraph.core.step import check_unless_stopping
from turngraph.core.thread import Run
from turngraph.graph.setup import route, route_to_prune
from turngraph.runtime.channels import StateUpdate, TurnState
from turngraph.runtime.run import thread_of


def should_compress(state: TurnState, run: Run) -> StateUpdate:
    """Ask the engine whether it is time to compact, by the provider's count of the last request."""
    outcome = check_unless_stopping(run, thread_of(state), "response")
    if outcome.value:
        return route_to_prune(state, run, outcome)
    return route(state, run, outcome, "preflight_check")
