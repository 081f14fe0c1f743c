"""Asking the user before a call runs, with the request and the decisions of LangChain's `HumanInTheLoopMiddleware`."""

from collections.abc import Awaitable, Callable, Mapping
from typing import Any

from langchain.agents.middleware.human_in_the_loop import HITLRequest
from langchain_core.messages import ToolCall, ToolMessage
from langchain_core.tools import BaseTool
from langgraph.prebuilt.tool_node import ToolCallRequest
from langgraph.types import interrupt

from turngraph.core.effects import in_own_thread
from turngraph.runtime.private import CONFIG_KEY_CHECKPOINTER
from turngraph.state.answers import as_decision
from turngraph.state.events import warning
from turngraph.state.messages import as_json, blocks_of
from turngraph.tools.errors import error_result
from turngraph.tools.scope import BuiltinTool, current_call
from turngraph.tools.text import TEXT


def run_if_approved(request: ToolCallRequest, execute: Callable[[ToolCallRequest], Any]) -> Any:
    """Every host runs its tools through this or its async twin, inside the call's scope."""
    reviewed = _reviewed(request)
    if isinstance(reviewed, ToolMessage):
        return reviewed
    return _noting_edit(execute(reviewed), request.tool_call, reviewed.tool_call)


async def arun_if_approved(request: ToolCallRequest, execute: Callable[[ToolCallRequest], Awaitable[Any]]) -> Any:
    if isinstance(request.tool, BuiltinTool):  # Its check may have to wait for the backend.
        reviewed = await in_own_thread(lambda: _reviewed(request))
    else:
        reviewed = _reviewed(request)
    if isinstance(reviewed, ToolMessage):
        return reviewed
    return _noting_edit(await execute(reviewed), request.tool_call, reviewed.tool_call)


def _reviewed(request: ToolCallRequest) -> ToolCallRequest | ToolMessage:
    """The request to run, or the result that the model gets in its place."""
    scope = current_call()
    call = request.tool_call
    if request.tool is None or not scope.settings.approve_commands or call["name"] in scope.reviewed_tools:
        return request
    reason = _why_ask(request.tool, call["args"])
    if not reason:
        return request
    if not request.runtime.config.get("configurable", {}).get(CONFIG_KEY_CHECKPOINTER):
        message = f"{call['name']} needs approval and was not run: only an agent with a checkpointer can pause to ask"
        scope.emit(warning("approval", message))
        return error_result(call, TEXT["nobody_to_ask"].format(reason=reason))
    # A hook that retries the call must not make it ask again, and the tool's runtime is what outlasts such a retry.
    decisions = vars(request.runtime).setdefault("_turngraph_decisions", {})
    asked = as_json([call["name"], call["args"]])
    if asked not in decisions:
        decisions[asked] = as_decision(interrupt(_question(call, reason)))
    return _decided(request, decisions[asked])


def _why_ask(tool: BaseTool, arguments: Mapping[str, Any]) -> str:
    if isinstance(tool, BuiltinTool):
        return tool.why_ask(arguments) if tool.why_ask else ""
    return TEXT["ask_destructive"] if (tool.metadata or {}).get("destructiveHint") else ""


def _question(call: ToolCall, reason: str) -> HITLRequest:
    return {
        "action_requests": [{"name": call["name"], "args": call["args"], "description": reason}],
        "review_configs": [
            {"action_name": call["name"], "allowed_decisions": ["approve", "edit", "reject", "respond"]}
        ],
    }


def _decided(request: ToolCallRequest, decision: Mapping[str, Any]) -> ToolCallRequest | ToolMessage:
    call = request.tool_call
    message = str(decision.get("message") or "")
    if decision["type"] == "approve":
        return request
    if decision["type"] == "respond":
        return ToolMessage(message, name=call["name"], tool_call_id=call["id"] or "")
    edited = decision.get("edited_action")
    if decision["type"] == "edit" and isinstance(edited, Mapping) and isinstance(edited.get("args"), dict):
        if edited.get("name", call["name"]) == call["name"]:
            return request.override(tool_call={**call, "args": edited["args"]})
        message = TEXT["call_this_instead"].format(call=as_json(edited))
    return error_result(call, TEXT["declined_because" if message else "declined"].format(message=message))


def _noting_edit(output: Any, asked: ToolCall, ran: ToolCall) -> Any:
    """The transcript shows the model's own arguments, so the result must say which ones ran."""
    if ran is asked or not isinstance(output, ToolMessage):
        return output
    note = TEXT["call_edited"].format(arguments=as_json(ran["args"]))
    if isinstance(output.content, str):
        return output.model_copy(update={"content": f"{note}\n{output.content}"})
    return output.model_copy(update={"content": blocks_of([note, *output.content])})
