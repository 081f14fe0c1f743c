"""One task for each call, so that an approval or a crash in one never reruns its siblings."""

from typing import Any

from langgraph.config import get_config
from langgraph.types import Command

from turngraph.core.effects import Steps
from turngraph.core.thread import Run
from turngraph.graph.commands import commands_for, state_for_tools
from turngraph.graph.setup import GraphSetup
from turngraph.runtime.channels import TurnState
from turngraph.state.messages import calls_of
from turngraph.state.staging import open_round


def run_tools(state: TurnState, run: Run, *, graph: GraphSetup, index: int) -> Steps[list[Command[Any]]]:
    """Run one call of the round, and spill its result if that is too large."""
    message, _ = open_round(state["messages"])
    calls = calls_of(message) if message else []
    if not 0 <= index < len(calls):  # The caller has edited the round, and only its results are left to commit.
        return [Command()]
    seen = state_for_tools(state, graph.state_schema)
    output = yield from graph.tools.run(run, state, calls[index], seen, get_config())
    return commands_for(state, index, calls[index], output)
