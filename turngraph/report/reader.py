"""Reading a thread or its sub-agents from checkpoints alone, without the program that wrote them."""

from collections.abc import Sequence
from functools import cached_property
from typing import Any

from langchain_core.messages import AnyMessage
from langchain_core.runnables import RunnableConfig
from langgraph.checkpoint.base import BaseCheckpointSaver
from langgraph.graph import START, StateGraph

from turngraph.errors import TurngraphError
from turngraph.graph.create import create_context_agent
from turngraph.graph.embedding import add_context_agent, private_key
from turngraph.models.scripted import ScriptedModel
from turngraph.runtime.channels import TurnInput
from turngraph.runtime.private import CONFIG_KEY_CHECKPOINTER
from turngraph.settings import Settings
from turngraph.state.events import SubagentEvent
from turngraph.threads.find import AnyGraph, Graph, read_agent
from turngraph.threads.requests import Request, requests_in_state

UNNAMED = ScriptedModel(script=lambda _: "", model="(no model named)")
"""The model of an agent that is built only to be looked at."""
_NOT_LOGGED = (
    "This sub-agent does not use turngraph, so it logged no request. These are the messages that it had stored, "
    "without its system prompt and tools."
)


def reader_of(saver: BaseCheckpointSaver[Any], config: RunnableConfig, settings: Settings) -> Graph:
    """A graph that is never run. If a larger graph wrote the thread, it has just enough state to read its agents."""
    saved = saver.get(config)
    prefix = private_key("")
    names = [key.removeprefix(prefix) for key in (saved["channel_versions"] if saved else ()) if key.startswith(prefix)]
    if not names:
        return create_context_agent(UNNAMED, settings=settings, checkpointer=saver)
    builder: StateGraph[Any] = StateGraph(TurnInput)
    for name in names:
        add_context_agent(builder, name, UNNAMED, settings=settings)
        builder.add_edge(START, name)
    return builder.compile(saver)


class SubagentReader:
    """Reads the requests of the sub-agents that a thread's tools ran."""

    def __init__(self, graph: AnyGraph, transcript: Sequence[AnyMessage]) -> None:
        self._saver = getattr(graph, "checkpointer", None)
        self._parents_messages = {message.id for message in transcript}

    @cached_property
    def _graph(self) -> Graph:
        return create_context_agent(UNNAMED, settings=Settings.model_construct(), checkpointer=self._saver)

    def requests_of(self, event: SubagentEvent) -> list[Request]:
        """Empty if they are not in the thread's own checkpointer, or cannot be read. The figures do not need them."""
        if not isinstance(self._saver, BaseCheckpointSaver):
            return []
        try:
            return [request for place in event.get("saved_at", ()) for request in self._requests_at(*place)]
        except (TurngraphError, ValueError, LookupError):
            return []

    def _requests_at(self, thread_id: str, namespace: str) -> list[Request]:
        # Given the checkpointer, LangGraph reads the namespace without looking for a subgraph of that name.
        address = {"thread_id": thread_id, "checkpoint_ns": namespace, CONFIG_KEY_CHECKPOINTER: self._saver}
        config: RunnableConfig = {"configurable": address}
        agent, state = read_agent(self._graph, config)
        messages = state.get("messages", [])
        replies = [i for i, one in enumerate(messages) if one.type == "ai" and one.id not in self._parents_messages]
        if not replies:  # The tool called a model directly, so these checkpoints are the parent's own.
            return []
        if state.get("context_requests"):
            return list(requests_in_state(self._graph, config, agent, state))
        return [Request(step, "", messages[:end], [], {}, False, _NOT_LOGGED) for step, end in enumerate(replies, 1)]
