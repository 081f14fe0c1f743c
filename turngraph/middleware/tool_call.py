"""One tool call in the middleware, and the round that it belongs to."""

from typing import Any

from langchain_core.messages import ToolMessage
from langgraph.errors import GraphBubbleUp
from langgraph.prebuilt.tool_node import ToolCallRequest
from langgraph.types import interrupt

from turngraph.core.effects import Effect, Steps
from turngraph.core.results import budget_result, call_scope, failed_call, last_round, refusal_of_cut
from turngraph.middleware.neighbours import Neighbours
from turngraph.runtime.approvals import arun_if_approved, run_if_approved
from turngraph.runtime.execution import for_async_caller, for_sync_caller, in_scope
from turngraph.runtime.outputs import answers_to, storable_output, with_result
from turngraph.runtime.task import Task
from turngraph.state.events import Event
from turngraph.state.messages import calls_of
from turngraph.state.staging import open_round
from turngraph.tools.errors import error_result, unknown_tool, why_not_run
from turngraph.tools.schemas import as_tool, name_of_tool

_EVENTS = "turngraph_events"
"""In a result's `response_metadata`. They are not written by a `Command`, since other middleware expects a message."""
_RECENT_EVENTS = 200


def tool_call(task: Task, request: ToolCallRequest, handler: Any, neighbours: Neighbours) -> Steps[Any]:
    call = request.tool_call
    tool = request.tool or task.run.setup.toolbox.find(call["name"], task.run.catalog)

    def budgeted(result: ToolMessage) -> ToolMessage:
        result = neighbours.redacted_result(request, result)
        result = budget_result(
            task.run, task.thread, call, result, bool(tool and tool.return_direct), answers_to(task, call)
        )
        metadata = {**result.response_metadata, _EVENTS: task.events}
        return result.model_copy(update={"response_metadata": metadata}) if task.events else result

    output = refusal_of_cut(task.run, task.thread, call) or (yield from _output(task, request, handler))
    return with_result(storable_output(task, call, output), call, budgeted, task.thread.transcript)


def _output(task: Task, request: ToolCallRequest, handler: Any) -> Steps[Any]:
    """The host runs every call. It is handed the deferred tools and ours, which it does not know."""
    run, call, toolbox = task.run, request.tool_call, task.run.setup.toolbox
    if request.tool is None and (tool := toolbox.find(call["name"], run.catalog)):
        if problem := why_not_run(call, tool):
            return error_result(call, problem)
        request = request.override(tool=tool)
    elif request.tool is None and toolbox.has_bridges and call["name"] not in map(name_of_tool, run.tools):
        return error_result(call, unknown_tool(call["name"], [*map(name_of_tool, run.tools)], run.catalog))
    elif request.tool:
        request = request.override(tool=as_tool(request.tool))
    message, _ = open_round(task.thread.transcript)
    scope = call_scope(run, task.thread, len(calls_of(message)) if message else 1, interrupt)
    try:
        effect = Effect(
            lambda: run_if_approved(for_sync_caller(request), handler),
            lambda: arun_if_approved(for_async_caller(request), handler),
        )
        return (yield in_scope(scope, call, effect))
    except Exception as error:
        if not toolbox.is_ours(call["name"]) or isinstance(error, GraphBubbleUp):
            raise  # What becomes of an error in the caller's own tool is the host's to decide.
        return failed_call(run, call, error)


def unsaved_events(task: Task) -> list[Event]:
    """The events that the last round's results carry, unless an earlier hook has saved them."""
    results, saved = last_round(task.thread.transcript), (task.state.get("context_events") or [])[-_RECENT_EVENTS:]
    return [event for result in results for event in result.response_metadata.get(_EVENTS, ()) if event not in saved]
