"""`ContextMiddleware`: which of LangChain's hooks does which part of a turn."""

import copy
import threading
from collections.abc import Callable, Mapping, Sequence
from dataclasses import replace
from typing import Annotated, Any, NotRequired, Required, Self, Unpack

from langchain.agents.middleware import (
    AgentMiddleware,
    AgentState,
    ModelRequest,
    TracePolicy,
    hook_config,
    omit_payload,
)
from langchain.agents.middleware.types import PrivateStateAttr, ResponseT
from langchain_core.messages import AnyMessage
from langchain_core.tools import BaseTool
from langgraph.channels.untracked_value import UntrackedValue
from langgraph.config import get_config
from langgraph.prebuilt.tool_node import ToolCallRequest
from langgraph.runtime import Runtime, get_runtime

from turngraph.core.effects import Steps, run_async, run_sync
from turngraph.middleware.model_call import model_call
from turngraph.middleware.neighbours import Neighbours
from turngraph.middleware.tool_call import tool_call
from turngraph.middleware.turn import end_round, end_turn, start_turn
from turngraph.runtime.channels import APPENDED, EVENTS, MESSAGES, NEWEST
from turngraph.runtime.hook_kinds import note_neighbours
from turngraph.runtime.invocation import Invocation, RunScope
from turngraph.runtime.options import ContextOptions, refuse_unknown, setup_from
from turngraph.runtime.private import create_agent_arguments
from turngraph.runtime.run import open_run
from turngraph.state.events import Event
from turngraph.state.records import Compaction, Frame, LoggedRequest, Meter, Prompt

_DEEP_AGENTS_RESULT_CHARS = 80_000
"""Deep Agents moves a larger result to a file, where `recall` would not find it."""
_STAGES = ("before_agent", "before_model", "wrap_model_call", "wrap_tool_call", "after_agent")
_HOOKS = frozenset(f"{prefix}{stage}" for stage in _STAGES for prefix in ("", "a"))


class MiddlewareState(AgentState[ResponseT]):
    """The same keys as in the graph, so that a thread can move between the hosts. None is in the input or output."""

    cached_prompt: NotRequired[Annotated[Prompt, NEWEST, PrivateStateAttr]]
    compaction: NotRequired[Annotated[Compaction, NEWEST, PrivateStateAttr]]
    context_frame: NotRequired[Annotated[Frame, NEWEST, PrivateStateAttr]]
    context_events: NotRequired[Annotated[list[Event], EVENTS, PrivateStateAttr]]
    context_requests: NotRequired[Annotated[list[LoggedRequest], APPENDED, PrivateStateAttr]]
    context_meter: NotRequired[Annotated[Meter, PrivateStateAttr]]
    context_run: NotRequired[Annotated[RunScope, UntrackedValue, PrivateStateAttr]]
    """Set only when there is no checkpointer, to hold the shelf for as long as the run lasts."""


class ContextState(AgentState[ResponseT]):
    """A `state_schema` for `create_agent` that stores each message once. The default stores all at every step."""

    messages: Required[Annotated[list[AnyMessage], MESSAGES]]


class _Joined(threading.local):
    """The copy of a middleware for the agent that this thread has built last."""

    copy: "ContextMiddleware | None" = None

    def __reduce__(self) -> tuple[type, tuple[()]]:
        return _Joined, ()


class ContextMiddleware(AgentMiddleware[Any, Any, Any]):
    """Keeps every request of a `create_agent` agent cached and inside the window. List it last.

    It learns the model and its window from each request. See `ContextOptions` for the arguments.
    """

    state_schema = MiddlewareState
    trace_policy = TracePolicy(process_inputs=omit_payload)

    def __init__(self, **options: Unpack[ContextOptions]) -> None:
        refuse_unknown(options, ContextOptions)
        self.setup = setup_from(options)
        self.neighbours = Neighbours()
        self._name = type(self).__name__
        self._joined = _Joined()

    @classmethod
    def for_deep_agents(cls, **options: Unpack[ContextOptions]) -> Self:
        """For `create_deep_agent`, where it takes the place of the summarizer, in the general-purpose sub-agent too."""
        middleware = cls(**options)
        middleware._name = "SummarizationMiddleware"  # Deep Agents replaces its own middleware by name.
        middleware.setup.max_result_chars = _DEEP_AGENTS_RESULT_CHARS
        return middleware

    @property
    def name(self) -> str:
        return self._name

    @property
    def tools(self) -> Sequence[BaseTool]:  # type: ignore[override]
        """`create_agent` reads this first, which is when we learn the agent's model and its middleware."""
        if agent := create_agent_arguments():
            joined = copy.copy(self)
            joined._joined = _Joined()
            joined.setup = replace(self.setup, model=agent["model"])
            joined.neighbours = Neighbours.of(self, agent)
            note_neighbours(joined.setup, joined.neighbours.model_hooks.stack, joined.neighbours.model_hooks.before)
            self._joined.copy = joined
        return [tool for tool in self.setup.toolbox.listed if isinstance(tool, BaseTool)]

    def __getattribute__(self, name: str) -> Any:
        """`create_agent` then reads the hooks, and gets those of its own copy, so one middleware can serve many."""
        if name in _HOOKS and (joined := self._joined.copy):
            return getattr(joined, name)
        return super().__getattribute__(name)

    def _hook(self, work: Callable[..., Any], state: Mapping[str, Any], *arguments: Any) -> Steps[Any]:
        call = Invocation(self.setup, get_config(), get_runtime(), state.get("context_run") or RunScope())
        opened = open_run(call, state, starts_turn=work is start_turn)
        return (yield from opened.journal.keeping_failures(lambda: work(call, opened, self.neighbours, *arguments)))

    def before_agent(self, state: Any, runtime: Runtime[Any]) -> Any:
        return run_sync(self._hook(start_turn, state))

    async def abefore_agent(self, state: Any, runtime: Runtime[Any]) -> Any:
        return await run_async(self._hook(start_turn, state))

    @hook_config(can_jump_to=["end"])
    def before_model(self, state: Any, runtime: Runtime[Any]) -> Any:
        return run_sync(self._hook(end_round, state))

    async def abefore_model(self, state: Any, runtime: Runtime[Any]) -> Any:
        return await run_async(self._hook(end_round, state))

    def wrap_model_call(self, request: ModelRequest[Any], handler: Any) -> Any:
        return run_sync(self._hook(model_call, request.state, request, handler))

    async def awrap_model_call(self, request: ModelRequest[Any], handler: Any) -> Any:
        return await run_async(self._hook(model_call, request.state, request, handler))

    def wrap_tool_call(self, request: ToolCallRequest, handler: Any) -> Any:
        return run_sync(self._hook(tool_call, request.state, request, handler))

    async def awrap_tool_call(self, request: ToolCallRequest, handler: Any) -> Any:
        return await run_async(self._hook(tool_call, request.state, request, handler))

    @hook_config(can_jump_to=["model"])
    def after_agent(self, state: Any, runtime: Runtime[Any]) -> Any:
        return run_sync(self._hook(end_turn, state))

    async def aafter_agent(self, state: Any, runtime: Runtime[Any]) -> Any:
        return await run_async(self._hook(end_turn, state))
