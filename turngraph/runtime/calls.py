"""Running one call through LangGraph's `ToolNode`, so that injection, interrupts and commands work as usual."""

from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager
from typing import Any, NamedTuple

from langchain.agents.middleware import ToolRetryMiddleware
from langchain_core.messages import AIMessage, ToolCall, ToolMessage
from langchain_core.runnables import RunnableConfig
from langchain_core.tools import BaseTool
from langgraph.errors import GraphBubbleUp, is_invalid_resume
from langgraph.prebuilt import ToolNode
from langgraph.prebuilt.tool_node import ToolCallRequest, ToolInvocationError

from turngraph.core.effects import Effect, Steps
from turngraph.core.results import budget_result, failed_call, refusal_of_cut
from turngraph.core.thread import Run, ThreadState
from turngraph.errors import SpendLimitError
from turngraph.runtime.approvals import arun_if_approved, run_if_approved
from turngraph.runtime.execution import for_async_caller, for_sync_caller, in_scope
from turngraph.runtime.hook_kinds import AnyMiddleware, chained
from turngraph.runtime.outputs import answers_to, gives_the_answer, storable_output, with_result
from turngraph.runtime.run import thread_of
from turngraph.state.bridge import direct_call
from turngraph.tools.errors import describe_error, error_result, unknown_tool, why_not_run


class _Prepared(NamedTuple):
    """A call that `ToolNode` has made ready. It is run afterwards, in the node's own thread, where Ctrl-C arrives."""

    request: ToolCallRequest
    execute: Any


def _prepare(request: ToolCallRequest, execute: Any) -> Any:
    return _Prepared(request, execute)


async def _aprepare(request: ToolCallRequest, execute: Any) -> Any:
    return _Prepared(request, execute)


def _bad_arguments(error: ToolInvocationError) -> str:
    """`ToolNode` handles only the type that is named here. Any other error is raised, for middleware to see."""
    return describe_error(error)


class ToolCaller:
    def __init__(self, tools: Sequence[BaseTool], hooks: Sequence[AnyMiddleware]) -> None:
        self._hooks = hooks
        self._raises = any(isinstance(each, ToolRetryMiddleware) and each.on_failure == "error" for each in hooks)
        self._node = ToolNode(
            tools, handle_tool_errors=_bad_arguments, wrap_tool_call=_prepare, awrap_tool_call=_aprepare
        )

    def run(self, run: Run, state: Mapping[str, Any], call: ToolCall, seen: Any, config: RunnableConfig) -> Steps[Any]:
        """A message, a command, or a list of them, held to budget. The tool reads `seen` as the state."""
        thread = thread_of(state)
        call = direct_call(call) if run.setup.toolbox.has_bridges else call

        def budgeted(result: ToolMessage) -> ToolMessage:
            answers = answers_to(state, config, call)
            return budget_result(run, thread, call, result, gives_the_answer(run, call), answers)

        output = refusal_of_cut(run, thread, call) or (yield from self._output(run, thread, call, seen, config))
        return with_result(storable_output(run, state, config, call, output), call, budgeted, thread.transcript)

    def _output(self, run: Run, thread: ThreadState, call: ToolCall, state: Any, config: RunnableConfig) -> Steps[Any]:
        """The hooks see a tool's exception before it becomes a result."""
        tool = run.setup.toolbox.find(call["name"], run.catalog)
        given = {"messages": [AIMessage.model_construct(content="", tool_calls=[call])]}
        raised: list[Exception] = []

        def call_sync() -> Any:
            request, execute = self._node.invoke(given, config)["messages"][0]

            def innermost(request: ToolCallRequest) -> Any:
                with _noting(raised):
                    return _refusal(run, request) or run_if_approved(for_sync_caller(request), execute)

            hooks = [each.wrap_tool_call for each in self._hooks]
            return chained(hooks, innermost)(request.override(tool=tool, state=state))

        async def call_async() -> Any:
            request, execute = (await self._node.ainvoke(given, config))["messages"][0]

            async def innermost(request: ToolCallRequest) -> Any:
                with _noting(raised):
                    return _refusal(run, request) or await arun_if_approved(for_async_caller(request), execute)

            hooks = [each.awrap_tool_call for each in self._hooks]
            return await chained(hooks, innermost)(request.override(tool=tool, state=state))

        try:
            return (yield in_scope(run, thread, call, Effect(call_sync, call_async)))
        except SpendLimitError as error:
            return error_result(call, str(error))
        except Exception as error:
            if self._raises or error not in raised or isinstance(error, GraphBubbleUp) or is_invalid_resume(error):
                raise  # The caller has asked for that, or it is a hook's own error, or a pause.
            return failed_call(run, call, error)


def _refusal(run: Run, request: ToolCallRequest) -> ToolMessage | None:
    call = request.tool_call
    if request.tool is None:
        return error_result(call, unknown_tool(call["name"], run.setup.toolbox.core, run.catalog))
    return error_result(call, problem) if (problem := why_not_run(call, request.tool, run.catalog)) else None


@contextmanager
def _noting(raised: list[Exception]) -> Iterator[None]:
    try:
        yield
    except Exception as error:
        raised.append(error)
        raise
