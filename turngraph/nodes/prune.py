"""The first part of a compaction."""

from turngraph.core import compact
from turngraph.core.effects import Steps, steps_of
from turngraph.core.model_input import Sender
from turngraph.core.thread import Outcome, Run, ThreadState
from turngraph.graph.setup import GraphSetup, route
from turngraph.runtime.channels import StateUpdate, TurnState
from turngraph.state.records import Pass


def prune(state: TurnState, run: Run, *, graph: GraphSetup) -> Steps[StateUpdate]:
    """Plan a smaller view with no model, and commit it if that is enough."""
    asked = state.get("compaction_pass") or Pass()
    trigger = asked.get("trigger", "manual")
    focus = yield from graph.masked(state, run, asked.get("focus"))

    def work(run: Run, thread: ThreadState, _: Sender) -> Steps[Outcome[Pass]]:
        return steps_of(lambda: compact.prune(run, thread, trigger, focus, asked.get("why", "")))

    outcome = yield from graph.compacting(state, run, work)
    to = "summarize" if "draft" in outcome.value else "rebuild_prompt"
    return route(state, run, outcome, to, compaction_pass=outcome.value)
