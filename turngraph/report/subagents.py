"""The requests of the sub-agents that a thread's tools ran, read from the checkpoints that they left."""

from collections.abc import Sequence
from functools import cached_property

from langchain_core.messages import AnyMessage
from langchain_core.runnables import RunnableConfig
from langgraph.checkpoint.base import BaseCheckpointSaver

from turngraph.errors import TurngraphError
from turngraph.report.reader import plain_reader
from turngraph.runtime.private import CONFIG_KEY_CHECKPOINTER
from turngraph.state.events import SubagentEvent
from turngraph.threads.find import AnyGraph, Graph, read_agent
from turngraph.threads.requests import Request, requests_in_state

_NOT_LOGGED = (
    "This sub-agent does not use turngraph, so it logged no request. These are the messages that it had stored, "
    "without its system prompt and tools."
)


class SubagentReader:
    def __init__(self, graph: AnyGraph, transcript: Sequence[AnyMessage]) -> None:
        self._saver = getattr(graph, "checkpointer", None)
        self._parents_messages = {message.id for message in transcript}

    @cached_property
    def _graph(self) -> Graph:
        return plain_reader(self._saver)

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
