"""The end of a tool round."""

from itertools import takewhile

from langchain_core.messages import RemoveMessage
from langgraph.graph import END

from turngraph.core import meter as meters
from turngraph.core.results import budget_round, steering
from turngraph.core.thread import Outcome, Run
from turngraph.graph.commands import parent_of_run
from turngraph.graph.setup import GraphSetup, route
from turngraph.runtime.channels import StateUpdate, TurnState
from turngraph.runtime.run import thread_of
from turngraph.state.staging import unstaged


def budget_results(state: TurnState, run: Run, *, graph: GraphSetup) -> StateUpdate:
    """Hold the round's results to their budget, and add them to the transcript with any steering that has arrived."""
    thread = thread_of(state)
    edits, staged, added = unstaged(state.get("staged_results") or ())
    results = budget_round(run, thread, staged)
    said = steering(run, thread, follows_round=bool(results))
    # What was added since the calls, at a breakpoint or by a hook, moves behind the results, which must follow them.
    early = [*takewhile(lambda message: message.type not in ("ai", "tool"), reversed(thread.transcript))][::-1]
    messages = [*edits, *(RemoveMessage(message.id or "") for message in early), *results, *said, *early, *added]
    if said and not results:  # The steering follows an answer, and so opens a turn.
        thread = meters.at_turn_start(run, thread)
    committed = thread.with_transcript([*thread.transcript, *results, *said, *added])
    why_over = graph.why_turn_is_over(state, run, committed) if graph.hooks.at("before_model") else ""
    outcome = Outcome(thread, None, why_over or f"{len(results)} results were committed")
    update = route(state, run, outcome, END if why_over else "should_compress", messages=messages, staged_results=None)
    if edits and parent_of_run():
        update["parent_updates"] = [("messages", edits)]
    return update
