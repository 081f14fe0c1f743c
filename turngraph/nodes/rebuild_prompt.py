"""The last part of a compaction."""

from dataclasses import replace

from langgraph.graph import END

from turngraph.core import compact
from turngraph.core.thread import Run
from turngraph.graph.setup import route
from turngraph.runtime.channels import StateUpdate, TurnState
from turngraph.runtime.run import thread_of
from turngraph.state.records import Pass


def rebuild_prompt(state: TurnState, run: Run) -> StateUpdate:
    """Build the system prompt again, if the compaction changed the view and so lost the cache anyway."""
    finished = state.get("compaction_pass") or Pass()
    outcome = compact.rebuild_prompt(run, thread_of(state), finished)
    if finished.get("trigger") == "manual":
        return route(state, run, replace(outcome, why="a manual compaction starts no turn"), END, compaction_pass={})
    return route(state, run, outcome, "preflight_check", compaction_pass={})
