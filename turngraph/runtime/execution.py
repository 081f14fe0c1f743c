"""Running one tool call, with its scope set for our own tools to read, and counting the model calls that it makes."""

import asyncio
import threading
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from contextvars import ContextVar
from typing import Any
from uuid import UUID

from langchain_core.callbacks import BaseCallbackHandler
from langchain_core.messages import AIMessage, ToolCall
from langchain_core.outputs import LLMResult
from langchain_core.runnables import ensure_config
from langchain_core.runnables.config import ContextThreadPoolExecutor
from langchain_core.tools import BaseTool, StructuredTool, Tool
from langchain_core.tracers.context import register_configure_hook
from langgraph.prebuilt.tool_node import ToolCallRequest

from turngraph.core.effects import Effect, in_own_thread
from turngraph.core.results import call_scope
from turngraph.core.spending import RoundSpending, has_limit, round_spending
from turngraph.core.thread import Run, ThreadState
from turngraph.models.usage import Usage, usage_in
from turngraph.state.events import SubagentEvent
from turngraph.state.messages import calls_of
from turngraph.state.staging import open_round
from turngraph.tools.scope import CURRENT_CALL

_CALLING_RUN: ContextVar[Run | None] = ContextVar("turngraph_calling_run", default=None)


def in_scope(run: Run, thread: ThreadState, tool_call: ToolCall, effect: Effect) -> Effect:
    reply, _ = open_round(thread.transcript)
    scope = call_scope(run, thread, len(calls_of(reply)) if reply else 1)
    spending = round_spending(run, thread) if has_limit(run.settings) else None

    @contextmanager
    def surroundings() -> Iterator[None]:
        call_token = CURRENT_CALL.set(scope)
        run_token = _CALLING_RUN.set(run)
        try:
            with counting_models(run, tool_call, spending):
                yield
        except asyncio.CancelledError:  # A command left running would run beside its rerun after a resume.
            scope.cancellation.cancel()
            raise
        finally:
            CURRENT_CALL.reset(call_token)
            _CALLING_RUN.reset(run_token)

    return effect.within(surroundings)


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


class _Counter(BaseCallbackHandler):
    run_inline = True
    ignore_chain = True
    ignore_agent = True
    ignore_custom_event = True

    raise_error = True

    def __init__(self, spending: RoundSpending | None) -> None:
        self.usage: dict[str, Usage] = {}
        self.agent = ""
        self.saved_at: list[list[str]] = []
        self._spending = spending
        self._models: dict[UUID, str] = {}
        self._lock = threading.Lock()

    def on_chat_model_start(self, serialized: Any, messages: Any, *, run_id: UUID, **details: Any) -> None:
        metadata = details.get("metadata") or {}
        self._models[run_id] = metadata.get("ls_model_name") or (serialized or {}).get("name") or ""
        if self._spending:
            self._spending.allow_call(self._models[run_id])
        self.agent = self.agent or metadata.get("lc_agent_name") or ""
        graph_namespace = metadata.get("langgraph_checkpoint_ns", "").rpartition("|")[0]
        place = [str(metadata.get("thread_id", "")), graph_namespace]
        if place not in self.saved_at:
            self.saved_at.append(place)

    def on_llm_end(self, response: LLMResult, *, run_id: UUID, **details: Any) -> None:
        reply = getattr(next(iter(response.generations[0]), None), "message", None) if response.generations else None
        if run_id not in self._models or not isinstance(reply, AIMessage):
            return
        model = self._models.pop(run_id)
        used = usage_in(reply)
        with self._lock:
            self.usage[model] = self.usage.get(model, Usage()) + used
        if self._spending:
            self._spending.add(used.for_event(model))


_COUNTER: ContextVar[_Counter | None] = ContextVar("turngraph_counter", default=None)
register_configure_hook(_COUNTER, inheritable=True)


@contextmanager
def counting_models(run: Run, call: ToolCall, spending: RoundSpending | None) -> Iterator[None]:
    """A sub-agent with no name of its own inherits its parent's, and is then named after the tool."""
    counter = _Counter(spending)
    parent = ensure_config().get("metadata", {}).get("lc_agent_name")
    token = _COUNTER.set(counter)
    try:
        yield
    finally:
        _COUNTER.reset(token)
        if usage := [used.for_event(model) for model, used in list(counter.usage.items())]:
            name = call["name"] if counter.agent in ("", parent) else counter.agent
            total = sum(map(Usage.from_event, usage), Usage())
            message = f"{name} made {total.calls:,} model calls with {total.prompt:,} prompt tokens"
            event = SubagentEvent(
                type="subagent", tool=call["name"], call_id=call["id"] or "", name=name, usage=usage, message=message
            )
            event["saved_at"] = counter.saved_at
            run.emit(event)
