"""One tool call in the middleware, and the round that it belongs to."""

import time
from collections.abc import Mapping
from typing import Any

from langchain_core.messages import ToolMessage
from langgraph.errors import GraphBubbleUp
from langgraph.prebuilt.tool_node import ToolCallRequest

from turngraph.core.effects import Effect, Steps
from turngraph.core.results import budget_result, failed_call, last_round, refusal_of_cut
from turngraph.core.thread import Run, ThreadState
from turngraph.errors import SpendLimitError
from turngraph.middleware.neighbours import Neighbours
from turngraph.runtime.approvals import arun_if_approved, run_if_approved
from turngraph.runtime.execution import for_async_caller, for_sync_caller, in_scope
from turngraph.runtime.invocation import Invocation
from turngraph.runtime.outputs import answers_to, gives_the_answer, storable_output, with_result
from turngraph.runtime.races import refuse_if_overtaken
from turngraph.runtime.run import Opened, thread_of
from turngraph.state.answers import with_answers
from turngraph.state.events import Event
from turngraph.state.messages import calls_of, spill_of
from turngraph.state.staging import open_round
from turngraph.tools.errors import error_result, unknown_tool, why_not_run
from turngraph.tools.mcp_calls import with_runtime_kept
from turngraph.tools.schemas import as_tool, name_of_tool

_EVENTS = "turngraph_events"
"""In a result's `response_metadata`. They are not written by a `Command`, since other middleware expects a message."""
_RECENT_EVENTS = 200


def tool_call(
    invocation: Invocation, opened: Opened, neighbours: Neighbours, request: ToolCallRequest, handler: Any
) -> Steps[Any]:
    state, run, journal = opened
    thread = thread_of(state)
    call = request.tool_call
    started = time.time()
    if done := [result for result in last_round(thread.transcript) if result.tool_call_id == call["id"]]:
        return done[0]  # It had finished before another user's run was taken out of the thread.

    def budgeted(result: ToolMessage) -> ToolMessage:
        answers = answers_to(state, invocation.config, call)
        if neighbours.sees_results_later:
            result = with_answers(result, answers)
        else:
            is_answer = bool(request.tool and request.tool.return_direct) or gives_the_answer(run, call)
            result = budget_result(run, thread, call, result, is_answer, answers)
        if not journal.events:
            return result
        return result.model_copy(update={"response_metadata": {**result.response_metadata, _EVENTS: journal.events}})

    output = refusal_of_cut(run, thread, call) or (yield from _output(run, thread, request, handler))
    refuse_if_overtaken(invocation, started)
    return with_result(storable_output(run, state, invocation.config, call, output), call, budgeted, thread.transcript)


def _output(run: Run, thread: ThreadState, request: ToolCallRequest, handler: Any) -> Steps[Any]:
    """The host runs every call. It is handed the deferred tools and ours, which it does not know."""
    call = request.tool_call
    toolbox = run.setup.toolbox
    if request.tool is None and (tool := toolbox.find(call["name"], run.catalog)):
        if problem := why_not_run(call, tool, run.catalog):
            return error_result(call, problem)
        request = request.override(tool=tool)
    elif request.tool is None and toolbox.has_bridges and call["name"] not in map(name_of_tool, run.tools):
        return error_result(call, unknown_tool(call["name"], [*map(name_of_tool, run.tools)], run.catalog))
    elif request.tool:
        request = request.override(tool=as_tool(request.tool))

    def execute(request: ToolCallRequest) -> Any:
        return handler(request.override(tool_call=with_runtime_kept(request.tool_call, request.tool)))

    effect = Effect(
        lambda: run_if_approved(for_sync_caller(request), execute),
        lambda: arun_if_approved(for_async_caller(request), execute),
    )
    try:
        return (yield in_scope(run, thread, call, effect))
    except SpendLimitError as error:
        return error_result(call, str(error))
    except Exception as error:
        if not toolbox.is_ours(call["name"]) or isinstance(error, GraphBubbleUp):
            raise  # What becomes of an error in the caller's own tool is the host's to decide.
        return failed_call(run, call, error)


def budgeted_late(run: Run, thread: ThreadState, results: list[ToolMessage], is_answer: bool) -> list[ToolMessage]:
    """Each result held to its budget, now that every hook has seen the whole of it."""
    reply, _ = open_round(thread.transcript)
    calls = {call["id"]: call for call in calls_of(reply)} if reply else {}
    return [
        budget_result(run, thread, calls[result.tool_call_id], result, is_answer, ())
        if result.tool_call_id in calls and not spill_of(result)
        else result
        for result in results
    ]


def unsaved_events(state: Mapping[str, Any]) -> list[Event]:
    """The events that the last round's results carry, unless an earlier hook has saved them."""
    saved = (state.get("context_events") or [])[-_RECENT_EVENTS:]
    carried = (result.response_metadata.get(_EVENTS, ()) for result in last_round(state["messages"]))
    return [event for events in carried for event in events if event not in saved]
