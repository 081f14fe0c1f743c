"""One step."""

from typing import Any

from langgraph.graph import END
from langgraph.types import Command

from turngraph.core import meter as meters
from turngraph.core.effects import Steps
from turngraph.core.results import has_steering, steering
from turngraph.core.step import out_of_money, out_of_steps
from turngraph.core.thread import Outcome, Run
from turngraph.graph.commands import in_this_graph
from turngraph.graph.model_call import Step, take_step
from turngraph.graph.setup import GraphSetup, route, route_to_prune
from turngraph.runtime.channels import StateUpdate, TurnState
from turngraph.runtime.run import thread_of
from turngraph.state.messages import calls_of
from turngraph.state.staging import open_round


def call_model(state: TurnState, run: Run, *, graph: GraphSetup) -> Steps[StateUpdate | list[Command[Any]]]:
    """Send the view to the model, with retries, and add its reply to the transcript."""
    thread = thread_of(state)
    if why := graph.why_turn_is_over(state, run, thread):
        return route(state, run, Outcome(thread, None, why), END)
    if stopped := out_of_steps(run, thread) or out_of_money(run, thread):
        return route(state, run, Outcome(thread, None, stopped.text), END, messages=[stopped])
    step = yield from take_step(state, run, graph)
    if step.outcome.value:
        return {**step.writes, **route_to_prune(state, run, step.outcome)}
    update = _after_reply(state, run, graph, step)
    if not step.commands:
        return update
    return [Command(update=update), *(in_this_graph(state, command) for command in step.commands)]


def _after_reply(state: TurnState, run: Run, graph: GraphSetup, step: Step) -> StateUpdate:
    thread = step.outcome.thread
    messages = step.messages
    reply, waiting = open_round(messages)  # type: ignore[arg-type]
    calls = calls_of(reply) if reply else []
    why = "the user wrote during the answer"
    if waiting or (calls and step.writes.get("structured_response") is None):
        to = "run_tools"
        why = f"the model called {', '.join(call['name'] for call in calls)}"[:200]
    elif graph.hooks.at("after_model") and has_steering(run, thread):  # The hooks see the answer first.
        to = "budget_results"
    elif said := steering(run, thread, follows_round=False):
        to = "preflight_check"
        messages = [*messages, *said]
        thread = meters.at_turn_start(run, thread)
    else:
        to = END
        why = "the model answered"
    update: StateUpdate = {**step.writes, **route(state, run, Outcome(thread, None, why), to, messages=messages)}
    if graph.hooks.middleware:
        update["context_route"]["has_reply"] = True
    return update
