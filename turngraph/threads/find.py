"""Finding the turngraph agents in a graph, and reading their state, whichever host they run in."""

import warnings
from collections.abc import Callable, Mapping
from typing import Any, NamedTuple, TypeVar

from langchain_core.runnables import RunnableConfig
from langgraph.checkpoint.base import BaseCheckpointSaver
from langgraph.graph import END
from langgraph.pregel import Pregel
from langgraph.pregel.remote import RemoteGraph
from langgraph.runtime import Runtime
from langgraph.types import StateSnapshot, StateUpdate

from turngraph.core.effects import Effect, Steps, run_sync
from turngraph.core.model_input import Sender
from turngraph.core.request_log.format import unpacked
from turngraph.core.thread import Run, Setup, ThreadState
from turngraph.custom.tool_node import ContextToolNode
from turngraph.errors import InputError, SettingsError
from turngraph.graph.agent import ContextAgent, take_our_context
from turngraph.graph.embedding import private_key
from turngraph.middleware.context import ContextMiddleware
from turngraph.runtime.channels import LOGS
from turngraph.runtime.invocation import Invocation, RunScope
from turngraph.runtime.model_hooks import ModelHooks, Request, inside_hooks
from turngraph.runtime.options import setup_from
from turngraph.runtime.owners import with_known_owner
from turngraph.runtime.private import config_inside, node_owners, runtime_for
from turngraph.runtime.run import Opened, open_run, thread_of
from turngraph.runtime.savers import Saver, address, thread_lock
from turngraph.runtime.shelves import shelf_for
from turngraph.runtime.stored import upgraded, with_logged_prompts
from turngraph.state.messages import with_ids
from turngraph.state.records import LoggedRequest, Meter
from turngraph.storage.locks import ThreadLock
from turngraph.threads.server import values_on_server

T = TypeVar("T")
Graph = Pregel[Any, Any, Any, Any]
AnyGraph = Graph | RemoteGraph
_UNREADABLE = (
    "this graph keeps nothing of the agent {name!r}, so its steps cannot be shown; "
    "add it to this graph itself with add_context_agent"
)


class Agent(NamedTuple):
    name: str
    setup: Setup
    is_embedded: bool
    model_hooks: ModelHooks = ModelHooks()
    node: str = "call_model"
    """A node in whose name the agent's state can be written."""

    def state_in(self, values: Mapping[str, Any]) -> dict[str, Any]:
        """The agent's own state, from that of the graph that was searched."""
        own = values.get(private_key(self.name), {}) if self.is_embedded else values
        messages = values.get("messages") or []
        has_ids = all(getattr(message, "id", None) for message in messages)
        return {**own, "messages": messages if has_ids else with_ids(messages)}

    def unsaved_run(self, config: RunnableConfig) -> Run:
        """For working out what the agent would send. It has no checkpointer, so it stores nothing."""
        return open_run(Invocation(self.setup, config, Runtime(), RunScope()), {}).run

    def between_runs(self, graph: Graph, values: Mapping[str, Any], config: RunnableConfig, context: Any) -> "Visit":
        """Open a thread as a node would, for its user."""
        options = {"context": context}
        scope = RunScope(context=take_our_context(graph.context_schema, options))
        runtime = runtime_for(graph, config, options["context"])
        call = Invocation(self.setup, config_inside(graph, config, runtime), runtime, scope)
        state = self.state_in(values)
        meter = with_known_owner(call, state.get("context_meter") or Meter())
        opened = open_run(call, {**state, "context_meter": meter})
        request = self.model_hooks.request(opened.run, {**values, **opened.state}, runtime)
        return Visit(opened, self.model_hooks, request, call.config)

    def write(self, graph: Graph, config: RunnableConfig, update: Mapping[str, Any]) -> Steps[None]:
        """Change the agent's state between two runs. The second update clears the nodes that the first sets off."""
        write = StateUpdate(dict(update), self.node)
        if self.is_embedded:
            write = StateUpdate({private_key(self.name): dict(update)}, self.name)
        steps = [[write], [StateUpdate(None, END)]]
        yield Effect(lambda: graph.bulk_update_state(config, steps), lambda: graph.abulk_update_state(config, steps))


class Visit(NamedTuple):
    opened: Opened
    hooks: ModelHooks
    request: Request
    config: RunnableConfig

    def inside_hooks(self, work: Callable[[Run, ThreadState, Sender], Steps[T]]) -> Steps[T | None]:
        """None if a hook answers in the model's place."""
        return inside_hooks(self.hooks, self.request, self.opened.run, thread_of(self.opened.state), self.config, work)


def agents_in(graph: Graph) -> list[Agent]:
    if own := _hosted_by(graph, is_embedded=False):
        return [own]
    found = (_hosted_by(subgraph, is_embedded=True) for _, subgraph in graph.get_subgraphs(recurse=True))
    if embedded := [agent for agent in found if agent]:
        return embedded
    raise SettingsError(
        "this graph is not a turngraph agent, holds none, and has no ContextMiddleware or ContextModel.tool_node()"
    )


def _hosted_by(graph: Any, is_embedded: bool) -> Agent | None:
    if isinstance(graph, ContextAgent):
        return Agent(graph.setup.name, graph.setup, is_embedded, graph.model_hooks)
    for node, owner in node_owners(graph):
        if isinstance(owner, ContextMiddleware):
            name = (graph.config or {}).get("metadata", {}).get("lc_agent_name")
            return Agent(name or owner.setup.name, owner.setup, is_embedded, owner.neighbours.model_hooks, "model")
        if isinstance(owner, ContextToolNode):
            return Agent(owner.setup.name, owner.setup, is_embedded, node=node)
    return None


def agent_named(graph: Graph, name: str | None) -> Agent:
    return _named(agents_in(graph), name)


def read_agent(graph: AnyGraph, config: RunnableConfig, name: str | None = None) -> tuple[Agent, dict[str, Any]]:
    """An agent and its state in a thread. A server does not tell an agent's settings, so the defaults stand in."""
    if not isinstance(graph, RemoteGraph):
        agent = agent_named(graph, name)
        snapshot = run_sync(snapshot_of(graph, config))
        if agent.is_embedded and private_key(agent.name) not in graph.channels:
            warnings.warn(_UNREADABLE.format(name=agent.name), stacklevel=3)
        shelf = shelf_for(agent.setup, graph.checkpointer, None, thread_id_of(config))
        return agent, with_logged_prompts(upgraded(with_open_turn(graph, snapshot, agent)), shelf)
    thread_id_of(config)
    values = values_on_server(graph, config)
    prefix = private_key("")
    setup = setup_from({})
    embedded = [Agent(key.removeprefix(prefix), setup, True) for key in values if key.startswith(prefix)]
    if not embedded and values["messages"] and "context_events" not in values:
        raise SettingsError("this thread on the server was not run by a turngraph agent or with ContextMiddleware")
    agent = _named(embedded, name) if embedded else Agent(name or setup.name, setup, False)
    state = upgraded(agent.state_in(values))
    if embedded:
        state["context_requests"] = [_with_prompt(graph, config, entry) for entry in state.get("context_requests", ())]
    return agent, state


def _with_prompt(graph: RemoteGraph, config: RunnableConfig, entry: LoggedRequest) -> LoggedRequest:
    """A server gives an embedded agent's system prompt only with that agent's own state, in the turn that logged it."""
    if "ref" not in entry:
        return entry
    namespace = max(unpacked(entry["details"])["at"], key=len)
    own: list[LoggedRequest] = values_at(graph, config, namespace, None).get("context_requests", [])
    return next((each for each in own if (each["step"], each["system"]) == (entry["step"], entry["system"])), entry)


def with_open_turn(graph: Graph, snapshot: StateSnapshot, agent: Agent) -> dict[str, Any]:
    """While an embedded agent's turn is paused or has failed, its steps are only in its own checkpoints."""
    state = agent.state_in(snapshot.values)
    paused = [task.state for task in snapshot.tasks if agent.is_embedded and task.name == agent.name]
    for own in (graph.get_state(at).values for at in paused if isinstance(at, dict)):
        grown = {key: [*state.get(key, ()), *own.get(key, ())] for key in ("messages", *LOGS)}
        state = {**state, **own, **grown}
    return state


def values_at(graph: AnyGraph, config: RunnableConfig, namespace: str, checkpoint_id: str | None) -> dict[str, Any]:
    """The state at one of a thread's checkpoints. Empty if that was never written, or cannot be reached."""
    at = address(thread_id_of(config), namespace, checkpoint_id)
    if isinstance(graph, RemoteGraph):
        return values_on_server(graph, at)
    values: dict[str, Any] = run_sync(snapshot_of(graph, at)).values
    return {**values, "messages": with_ids(values.get("messages", []))}


def _named(agents: list[Agent], name: str | None) -> Agent:
    if len(chosen := [agent for agent in agents if name in (None, agent.name)]) != 1:
        raise SettingsError(f"name the agent, one of: {', '.join(agent.name for agent in agents)}")
    return chosen[0]


def thread_id_of(config: RunnableConfig) -> str:
    if not isinstance(config, Mapping) or (thread_id := config.get("configurable", {}).get("thread_id")) is None:
        raise InputError('the config names no thread; pass {"configurable": {"thread_id": ...}}')
    return str(thread_id)


def saver_of(graph: Graph, config: RunnableConfig) -> Saver:
    thread_id_of(config)
    return checkpointer_of(graph)


def lock_of(graph: Graph, config: RunnableConfig) -> ThreadLock:
    return thread_lock(saver_of(graph, config), thread_id_of(config))


def checkpointer_of(graph: Graph) -> Saver:
    if not isinstance(graph.checkpointer, BaseCheckpointSaver):
        raise SettingsError(
            "a graph with no checkpointer keeps no threads; pass checkpointer=, "
            "or for a thread on LangGraph's server, pass a RemoteGraph in place of the graph"
        )
    return graph.checkpointer


def snapshot_of(graph: Graph, config: RunnableConfig) -> Steps[StateSnapshot]:
    """A thread's state with its private keys, whichever keys the graph chooses to stream."""
    saver_of(graph, config)
    whole = graph.copy({"stream_channels": list(graph.builder.channels)})  # type: ignore[attr-defined]
    snapshot: StateSnapshot = yield Effect(lambda: whole.get_state(config), lambda: whole.aget_state(config))
    return snapshot
