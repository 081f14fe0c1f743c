"""Compacting a thread by hand."""

from contextlib import nullcontext
from typing import Any

from langchain_core.runnables import RunnableConfig
from langgraph.pregel.remote import RemoteGraph
from langgraph.types import StateSnapshot

from turngraph.core.effects import Effect, Steps, run_async, run_sync
from turngraph.core.model_input import Sender
from turngraph.core.opening import open_turn
from turngraph.core.summarize import compact
from turngraph.core.thread import Run, ThreadState
from turngraph.errors import InputError, SettingsError
from turngraph.graph.agent import ContextAgent
from turngraph.graph.embedding import private_key
from turngraph.runtime.model_hooks import masked_focus
from turngraph.runtime.run import state_update
from turngraph.state.events import CompactionEvent
from turngraph.threads.find import Agent, AnyGraph, Graph, agent_named, lock_of, snapshot_of, thread_id_of
from turngraph.threads.server import takes_input


def compress(
    agent: AnyGraph, config: RunnableConfig, focus: str | None = None, *, context: Any = None, name: str | None = None
) -> CompactionEvent:
    """Compact a thread now, and return what changed. The summary gives most of its space to `focus`.

    `name` picks among the agents that are embedded in a larger graph.
    """
    with _lock(agent, config):
        return run_sync(_compress(agent, config, focus, context, name))


async def acompress(
    agent: AnyGraph, config: RunnableConfig, focus: str | None = None, *, context: Any = None, name: str | None = None
) -> CompactionEvent:
    """`compress`, for async callers."""
    async with _lock(agent, config):
        return await run_async(_compress(agent, config, focus, context, name))


def _lock(graph: AnyGraph, config: RunnableConfig) -> Any:
    """Our own graph takes the thread's lock for each of its runs, and so does a server."""
    thread_id_of(config)
    return nullcontext() if isinstance(graph, ContextAgent | RemoteGraph) else lock_of(graph, config)


def _compress(
    graph: AnyGraph, config: RunnableConfig, focus: str | None, context: Any, name: str | None
) -> Steps[CompactionEvent]:
    focus = (focus or "").strip() or None
    if isinstance(graph, RemoteGraph):
        if not takes_input(graph, "compress"):
            raise SettingsError(
                "on a server, compress needs a graph from create_context_agent; "
                "for any other, call it on the graph with the server's checkpointer"
            )
        snapshot = graph.get_state(config)
    else:
        agent = agent_named(graph, name)
        snapshot = yield from snapshot_of(graph, config)
    if snapshot.interrupts or any(task.interrupts for task in snapshot.tasks):
        raise InputError("this thread is waiting for an answer to an interrupt; resume it before you compress it")
    if isinstance(graph, ContextAgent | RemoteGraph):
        given = {"compress": focus or True}

        async def gather() -> list[Any]:
            return [event async for event in graph.astream(given, config, context=context, stream_mode="custom")]

        events = yield Effect(lambda: list(graph.stream(given, config, context=context, stream_mode="custom")), gather)
    else:
        events = yield from _between_runs(graph, agent, snapshot, config, focus, context)
    event: CompactionEvent | None = next((each for each in reversed(events) if each.get("type") == "compaction"), None)
    if event is None:
        raise SettingsError("a wrap_model_call hook answered in the model's place, so nothing could be compacted")
    return event


def _between_runs(
    graph: Graph, agent: Agent, snapshot: StateSnapshot, config: RunnableConfig, focus: str | None, context: Any
) -> Steps[list[Any]]:
    """A run of someone else's graph would set off its other nodes, so the state is read and written directly."""
    if agent.is_embedded and (snapshot.next or private_key(agent.name) not in graph.channels):
        raise InputError(
            f"compress needs a parent whose run has ended, and which has {agent.name} by add_context_agent"
        )
    visit = agent.between_runs(graph, snapshot.values, config, context)
    opened = visit.opened
    focus = yield from masked_focus(visit.hooks, visit.request, opened.run, visit.config, focus)

    def work(run: Run, thread: ThreadState, sender: Sender) -> Steps[ThreadState]:
        return compact(run, open_turn(run, thread, hooks_come_later=True).thread, sender, "manual", focus)

    compacted = yield from visit.inside_hooks(work)
    if compacted and snapshot.values:
        yield from agent.write(graph, config, opened.journal.added_to(state_update(opened.state, compacted)))
    return opened.journal.events
