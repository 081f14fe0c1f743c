"""Calling a tool of `langchain-mcp-adapters` so that it ends, and no argument or part of the result is lost."""

import asyncio
import contextlib
import inspect
import json
from collections.abc import Sequence
from functools import partial
from typing import Annotated, Any

from langchain_core.messages import ToolCall
from langchain_core.tools import BaseTool, InjectedToolArg, StructuredTool

from turngraph.state.messages import as_json
from turngraph.tools.text import TEXT

TIMEOUT = "timeout_seconds"
"""The key in a tool's `metadata` that says how long a call may take."""
DEFAULT_TIMEOUT_SECONDS = 300
_CANCEL_SECONDS = 1
_ADAPTER = "langchain_mcp_adapters.tools"
_MADE_WITH = {"session", "tool", "connection", "callbacks", "tool_interceptors", "server_name"}
"""The arguments that the adapter made a tool with. It keeps them only in the closure of the tool's coroutine."""
_OWN_RUNTIME = "turngraph_runtime"
_JSON_TYPES = (str, int, float, list, dict, type(None))


class _McpTool(StructuredTool):
    def _to_args_and_kwargs(self, tool_input: Any, tool_call_id: str | None) -> tuple[tuple[()], dict[str, Any]]:
        """The arguments travel as one value. As keywords, `config`, `run_manager` and `self` would be LangChain's."""
        arguments = dict(tool_input)
        is_injected = not isinstance(arguments.get("runtime"), _JSON_TYPES)
        injected = {"runtime": arguments.pop("runtime")} if is_injected else {}
        if _OWN_RUNTIME in arguments:
            arguments["runtime"] = arguments.pop(_OWN_RUNTIME)
        return (), {"arguments": arguments, **injected}


def with_runtime_kept(call: ToolCall, tool: BaseTool | None) -> ToolCall:
    """A `ToolNode` that was given the adapter's own tool drops an argument named `runtime`, so that one is renamed."""
    if not isinstance(tool, _McpTool) or "runtime" not in call["args"]:
        return call
    arguments = {_OWN_RUNTIME if name == "runtime" else name: value for name, value in call["args"].items()}
    return {**call, "args": arguments}


def with_whole_calls(tool: BaseTool) -> BaseTool:
    """A copy of an MCP tool that loses no argument and no structured content. Any other tool is returned as it is."""
    if type(tool) is not StructuredTool or getattr(tool.coroutine, "__module__", None) != _ADAPTER:
        return tool
    made_with = dict(inspect.getclosurevars(tool.coroutine).nonlocals) if inspect.isfunction(tool.coroutine) else {}
    if made_with.keys() != _MADE_WITH:  # The caller has wrapped the coroutine, and the wrapper must still run.
        return tool
    from langchain_mcp_adapters.tools import convert_mcp_tool_to_langchain_tool

    interceptors = made_with["tool_interceptors"] or []
    seconds = (tool.metadata or {}).get(TIMEOUT, DEFAULT_TIMEOUT_SECONDS)
    made_with["tool_interceptors"] = [_call_whole, *interceptors, partial(_call_in_time, seconds, made_with["session"])]
    remade: Any = convert_mcp_tool_to_langchain_tool(**made_with)

    async def call(arguments: dict[str, Any], **injected: Any) -> Any:
        return await remade.coroutine(arguments=arguments, **injected)

    async def call_with_runtime(arguments: dict[str, Any], runtime: Annotated[Any, InjectedToolArg()] = None) -> Any:
        return await call(arguments, runtime=runtime)

    # LangGraph puts its runtime in place of any argument of that name. Only an interceptor has a use for it.
    wants_runtime = interceptors and "runtime" not in (made_with["tool"].inputSchema.get("properties") or {})
    return _McpTool(**{**dict(tool), "coroutine": call_with_runtime if wants_runtime else call})


async def _call_whole(request: Any, handler: Any) -> Any:
    """The outermost interceptor. It unpacks the arguments, and adds as text the structured content that no text has."""
    from mcp.types import CallToolResult, TextContent

    result = await handler(request.override(args=request.args["arguments"]))
    if not isinstance(result, CallToolResult):
        return result
    content = [_as_resource(block) if block.type == "audio" else block for block in result.content]
    if result.structuredContent is not None and not _repeats(result.content, result.structuredContent):
        content.append(TextContent(type="text", text=as_json(result.structuredContent)))
    return result.model_copy(update={"content": content})


def _as_resource(audio: Any) -> Any:
    """The adapter raises on audio, but passes the same data as a file."""
    from mcp.types import EmbeddedResource

    resource = {"uri": "audio:result", "mimeType": audio.mimeType, "blob": audio.data}
    return EmbeddedResource.model_validate({"type": "resource", "resource": resource})


async def _call_in_time(seconds: float, session: Any, request: Any, handler: Any) -> Any:
    """The innermost interceptor. A session made for this one call is closed at the timeout, which cancels it."""
    from mcp import types

    request_id = getattr(session, "_request_id", None)  # The SDK has no public way to cancel a call.
    with contextlib.suppress(TimeoutError):
        async with asyncio.timeout(seconds):
            return await handler(request)
    if request_id is not None:
        params = types.CancelledNotificationParams(requestId=request_id, reason="timed out")
        cancelled = types.ClientNotification(types.CancelledNotification(params=params))
        with contextlib.suppress(Exception):  # The server may be gone.
            await asyncio.wait_for(session.send_notification(cancelled), _CANCEL_SECONDS)
    text = TEXT["tool_failed"].format(error=f"no answer in {seconds:g} seconds. The call may still take effect.")
    return types.CallToolResult(content=[types.TextContent(type="text", text=text)], isError=True)


def _repeats(blocks: Sequence[Any], structured: dict[str, Any]) -> bool:
    """Whether the blocks hold the same data. Servers wrap a lone value in an object, and send a list item by item."""
    texts = [block.text for block in blocks if block.type == "text"]
    values = [_parsed(text) for text in texts]
    as_sent = [block.model_dump(mode="json", by_alias=True, exclude_none=True) for block in blocks]
    forms = [*texts, *values, *([texts, values] if texts else []), *([as_sent] if blocks else [])]
    return structured in forms or (len(structured) == 1 and next(iter(structured.values())) in forms)


def _parsed(text: str) -> Any:
    try:
        return json.loads(text)
    except (ValueError, RecursionError):
        return text
