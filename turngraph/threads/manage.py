"""Steering a running turn, and ending, deleting or copying a thread."""

from contextlib import suppress

from langchain_core.messages import AnyMessage, RemoveMessage
from langchain_core.runnables import RunnableConfig
from langgraph.graph import END, START
from langgraph.graph.message import REMOVE_ALL_MESSAGES
from langgraph.pregel.remote import RemoteGraph
from langgraph.types import StateUpdate

from turngraph.core.effects import Steps, run_async, run_sync, steps_of
from turngraph.errors import InputError, SettingsError, StorageError
from turngraph.graph.salvage import OPEN_TURNS
from turngraph.recall import sessions
from turngraph.runtime import savers
from turngraph.runtime.admission import MAX_MESSAGE_CHARS, first_id
from turngraph.runtime.shelves import StoreShelf, other_shelves, shelf_for
from turngraph.state.caches import forget_thread
from turngraph.state.messages import spill_of, with_ids
from turngraph.storage import inbox, summaries
from turngraph.storage.results import release_results
from turngraph.threads.find import AnyGraph, Graph, agents_in, checkpointer_of, lock_of, snapshot_of, thread_id_of
from turngraph.threads.server import shelf_on_server
from turngraph.tools.terminal import remove_files


def steer(graph: AnyGraph, config: RunnableConfig, text: str) -> None:
    """Send the user's words to a running turn, from any thread or process.

    They reach the model after the next tool result. If none follows, they are the next user message.
    """
    if not text.strip() or len(text) > MAX_MESSAGE_CHARS:
        raise InputError(f"a steering message needs between 1 and {MAX_MESSAGE_CHARS:,} characters")
    if isinstance(graph, RemoteGraph):
        shelf = shelf_on_server(graph)
    else:
        shelf = shelf_for(agents_in(graph)[0].setup, graph.checkpointer, graph.store)
    inbox.post(shelf, thread_id_of(config), text)


async def asteer(graph: AnyGraph, config: RunnableConfig, text: str) -> None:
    """`steer`, for async callers."""
    await run_async(steps_of(lambda: steer(graph, config, text)))


def end_session(graph: Graph, config: RunnableConfig) -> Steps[list[AnyMessage]]:
    """Tell the engines that the user has left this thread for good. Returns the transcript that they were shown."""
    messages = with_ids((yield from snapshot_of(graph, config)).values.get("messages", []))
    for agent in agents_in(graph):
        agent.setup.engine_for(agent.setup.settings).on_session_end(thread_id_of(config), messages)
    return messages


def delete_thread(graph: Graph, config: RunnableConfig) -> None:
    """Delete a whole thread: its checkpoints, its spilled results, its inbox and its rows in any index."""
    with lock_of(graph, config):
        delete_locked_thread(graph, thread_id_of(config))


async def adelete_thread(graph: Graph, config: RunnableConfig) -> None:
    """`delete_thread`, for async callers."""
    async with lock_of(graph, config):
        await run_async(steps_of(lambda: delete_locked_thread(graph, thread_id_of(config))))


def delete_locked_thread(graph: Graph, thread_id: str) -> None:
    saver = checkpointer_of(graph)
    with suppress(StorageError):  # A thread that cannot be read must still be deleted.
        messages = run_sync(end_session(graph, savers.address(thread_id)))
        # Earlier releases kept a file for each spilled result until its thread was deleted.
        paths = [spill.get("path", "") for spill in map(spill_of, messages) if spill]
        for backend in filter(None, (agent.setup.backend for agent in agents_in(graph))):
            remove_files(backend, paths)
    clear_outside_checkpointer(graph, thread_id)
    if graph.store is not None:
        sessions.unregister(StoreShelf(graph.store), thread_id)
    for name in (savers.ERASING + thread_id, thread_id):
        savers.call(saver, "delete_thread", name)


def clear_outside_checkpointer(graph: Graph, thread_id: str) -> None:
    """What this process remembers of a thread, and what a server or format 1 has put in a store or a file."""
    for agent in agents_in(graph):
        for shelf in other_shelves(agent.setup, graph.checkpointer, graph.store):
            release_results(shelf, thread_id)
            for kind in (summaries.KIND, inbox.INBOX, OPEN_TURNS):
                shelf.clear(kind, thread_id)
    forget_thread(thread_id)


def copy_messages(source: Graph, target: Graph, config: RunnableConfig) -> None:
    """Give `target` the whole transcript that `source` has for a thread, in the form in which `target` stores it.

    With one agent as both, a thread whose oldest checkpoints were deleted goes on with the messages that are left.
    """
    values = run_sync(snapshot_of(source, config)).values
    messages = values.get("messages")
    if not messages:
        raise InputError(f"thread {thread_id_of(config)!r} has no messages to copy")
    write = StateUpdate({"messages": [RemoveMessage(REMOVE_ALL_MESSAGES), *messages]}, START)
    target.bulk_update_state(config, [[write], [StateUpdate(None, END)]])
    try:
        agents = agents_in(target)
    except SettingsError:  # The target is a graph with no turngraph in it.
        return
    for agent in agents:
        if meter := agent.state_in(values).get("context_meter"):
            run_sync(agent.write(target, config, {"context_meter": {**meter, "first": first_id(with_ids(messages))}}))
