"""Running one tool call, for a sync or an async caller, with its scope set for our own tools to read."""

import asyncio
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from contextvars import ContextVar
from typing import Any

from langchain_core.messages import ToolCall
from langchain_core.runnables.config import ContextThreadPoolExecutor
from langchain_core.tools import BaseTool, StructuredTool, Tool
from langgraph.prebuilt.tool_node import ToolCallRequest
from langgraph.types import interrupt

from turngraph.core.effects import Effect, in_own_thread
from turngraph.core.results import call_scope
from turngraph.core.spending import has_limit, round_spending
from turngraph.core.thread import Run, ThreadState
from turngraph.runtime.subagents import counting_models
from turngraph.state.messages import calls_of
from turngraph.state.staging import open_round
from turngraph.tools.scope import CURRENT_CALL

_CALLING_RUN: ContextVar[Run | None] = ContextVar("turngraph_calling_run", default=None)


def in_scope(run: Run, thread: ThreadState, tool_call: ToolCall, effect: Effect) -> Effect:
    reply, _ = open_round(thread.transcript)
    scope = call_scope(run, thread, len(calls_of(reply)) if reply else 1, interrupt)
    spending = round_spending(run, thread) if has_limit(run.settings) else None

    @contextmanager
    def surroundings() -> Iterator[None]:
        call_token = CURRENT_CALL.set(scope)
        run_token = _CALLING_RUN.set(run)
        try:
            with counting_models(run, tool_call, spending):
                yield
        finally:
            CURRENT_CALL.reset(call_token)
            _CALLING_RUN.reset(run_token)

    def call() -> Any:
        with surroundings():
            return effect.call()

    async def acall() -> Any:
        try:
            with surroundings():
                return await effect.acall()
        except asyncio.CancelledError:  # A command left running would run beside its rerun after a resume.
            scope.cancellation.cancel()
            raise

    return Effect(call, acall)


def calling_run() -> Run | None:
    """The run whose tool is running this code, if there is one."""
    return _CALLING_RUN.get()


def for_sync_caller(request: ToolCallRequest) -> ToolCallRequest:
    """A tool that is only async runs on a loop in another thread, since this thread may have one, as in a notebook."""
    tool = request.tool
    if tool is None or not getattr(tool, "coroutine", None) or getattr(tool, "func", None):
        return request

    def invoke(*arguments: Any, **options: Any) -> Any:
        with ContextThreadPoolExecutor(1) as thread:
            return thread.submit(asyncio.run, tool.ainvoke(*arguments, **options)).result()

    return request.override(tool=_with_method(tool, "invoke", invoke))


def for_async_caller(request: ToolCallRequest) -> ToolCallRequest:
    """A sync tool gets a thread of its own. In the loop's small pool, a few that hang would stop every conversation."""
    tool = request.tool
    if tool is None or _is_async(tool):
        return request

    async def ainvoke(*arguments: Any, **options: Any) -> Any:
        return await in_own_thread(lambda: tool.invoke(*arguments, **options))

    return request.override(tool=_with_method(tool, "ainvoke", ainvoke))


def _is_async(tool: BaseTool) -> bool:
    base = next((cls for cls in (StructuredTool, Tool) if isinstance(tool, cls)), BaseTool)
    is_overridden = any(getattr(type(tool), name) is not getattr(base, name) for name in ("ainvoke", "arun", "_arun"))
    return is_overridden or "ainvoke" in vars(tool) or bool(getattr(tool, "coroutine", None))


def _with_method(tool: BaseTool, name: str, method: Callable[..., Any]) -> BaseTool:
    copy = tool.model_copy()
    vars(copy)[name] = method
    return copy
