"""The part of a compaction that calls a model."""

from turngraph.core import summarize as core
from turngraph.core.effects import Steps
from turngraph.core.model_input import Sender
from turngraph.core.thread import Outcome, Run, ThreadState
from turngraph.graph.setup import GraphSetup, route
from turngraph.runtime.channels import StateUpdate, TurnState
from turngraph.state.records import Pass


def summarize(state: TurnState, run: Run, *, graph: GraphSetup) -> Steps[StateUpdate]:
    """Put a model's summary of what leaves the view into the handoff: one that is ready, or one that it waits for."""
    pending = state.get("compaction_pass") or Pass()

    def work(run: Run, thread: ThreadState, sender: Sender) -> Steps[Outcome[Pass]]:
        return core.summarize(run, thread, pending, sender)

    outcome = yield from graph.compacting(state, run, work)
    return route(state, run, outcome, "rebuild_prompt", compaction_pass=outcome.value)
