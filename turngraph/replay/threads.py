"""A stored thread as a recording, whether or not turngraph ran it."""

from collections.abc import Sequence
from contextlib import suppress
from typing import Any

from langchain_core.messages import AIMessage, AnyMessage, BaseMessage, SystemMessage, ToolMessage
from langchain_core.runnables import RunnableConfig
from langgraph.pregel.remote import RemoteGraph

from turngraph.compression.view.view import opening_system
from turngraph.errors import SettingsError, StorageError
from turngraph.models.windows import known_window
from turngraph.replay.reading import NothingToReplayError, script_in_list
from turngraph.replay.script import Log, script_of
from turngraph.runtime.shelves import memory_shelf, shelf_for
from turngraph.state.messages import FROM_TOOL, PREVIEW, SPILL, blocks_of, calls_of, media_of, spill_of
from turngraph.storage.results import read_span
from turngraph.storage.shelf import Shelf
from turngraph.threads.find import Agent, AnyGraph, agents_in, read_agent, saver_of, thread_id_of
from turngraph.threads.requests import requests_in_state
from turngraph.tools.scope import PAGES_ITSELF
from turngraph.tools.toolbox import OPTIONAL

_NO_PROMPT = (
    "The thread did not use turngraph, so it is played without its tools' schemas or any prompt that it did not store."
)


def read_thread(graph: AnyGraph, config: RunnableConfig, name: str | None) -> Log:
    """The thread is only read."""
    try:
        agent, state = read_agent(graph, config, name)
    except SettingsError:
        if name or _has_agents(graph):
            raise
        return _other_thread(graph, config)
    if any(event["type"] == "step" for event in state.get("context_events", ())):
        return _own_thread(graph, config, agent, state)
    return _other_thread(graph, config)


def _has_agents(graph: AnyGraph) -> bool:
    with suppress(SettingsError):
        return not isinstance(graph, RemoteGraph) and bool(agents_in(graph))
    return False


def _other_thread(graph: AnyGraph, config: RunnableConfig) -> Log:
    """Its conversation is `messages`, or else the longest list of messages under any other key of its state."""
    saved = None if isinstance(graph, RemoteGraph) else saver_of(graph, config).get(config)
    stored = saved["channel_values"] if saved else {}
    values = graph.get_state(config).values or {}
    lists = [value for value in [*stored.values(), *values.values()] if isinstance(value, list)]
    conversations = [one for one in lists if any(isinstance(item, BaseMessage) for item in one)]
    messages = values.get("messages") or max(conversations, key=len, default=[])
    if not messages:
        problem = "no conversation in thread" if saved else "no thread"
        raise NothingToReplayError(f"there is {problem} {thread_id_of(config)!r}")
    # A reducer other than LangGraph's own leaves a message that was given as a pair unconverted.
    messages = [{"role": one[0], "content": one[-1]} if isinstance(one, list | tuple) else one for one in messages]
    named = (getattr(message, "response_metadata", {}).get("model_name") for message in reversed(messages))
    model = next(filter(None, named), "")
    script = script_in_list(messages)
    script.notes.append(_NO_PROMPT)
    return Log(thread_id_of(config), script, None, known_window(model) if model else None, model)


def _own_thread(graph: AnyGraph, config: RunnableConfig, agent: Agent, state: dict[str, Any]) -> Log:
    """The whole transcript, with the system prompt and the tools of its last request."""
    steps = [event for event in state["context_events"] if event["type"] == "step"]
    if isinstance(graph, RemoteGraph):
        shelf = memory_shelf()
    else:
        shelf = shelf_for(agent.setup, graph.checkpointer, graph.store, thread_id_of(config))
    last = next(requests_in_state(graph, config, agent, state, -1))
    transcript = state["messages"]
    messages = _as_recorded(transcript[len(opening_system(transcript)) :], shelf)
    previews = sum(isinstance(message, ToolMessage) and bool(spill_of(message)) for message in messages)
    notes = [f"{previews:,} spilled results could not be read, and are played as their previews."] if previews else []
    if (missing := len(steps) - sum(message.type == "ai" for message in messages)) > 0:
        notes.append(
            f"{missing:,} of the thread's {len(steps):,} steps left no reply in its transcript, and are not played."
        )
    system = [message for message in last.messages[:1] if isinstance(message, SystemMessage)]
    script = script_of([*system, *messages], notes)
    functions = [tool["function"] for tool in last.tools if "function" in tool]
    script.functions = {each["name"]: each for each in functions if each["name"] not in agent.setup.toolbox.names}
    script.paged = agent.setup.toolbox.paged | _paged_among(functions)
    return Log(thread_id_of(config), script, agent.setup, steps[-1]["window"], steps[-1].get("model", ""))


def _as_recorded(transcript: Sequence[AnyMessage], shelf: Shelf) -> list[AnyMessage]:
    """What a tool added in the user's role joins the result before it, so that it opens no turn and is no ask."""
    recorded: list[AnyMessage] = []
    for message in transcript:
        if recorded and isinstance(last := recorded[-1], ToolMessage) and FROM_TOOL in message.additional_kwargs:
            recorded[-1] = last.model_copy(update={"content": [*blocks_of(last.content), *blocks_of(message.content)]})
        elif isinstance(message, AIMessage):
            recorded.append(message.model_copy(update={"tool_calls": calls_of(message)}))
        else:
            recorded.append(_whole(message, shelf))
    return recorded


def _whole(message: AnyMessage, shelf: Shelf) -> AnyMessage:
    """A result with its text back in place of its preview, so that another policy decides anew what to spill."""
    if not (spill := spill_of(message)):
        return message
    content = message.content
    if PREVIEW not in message.additional_kwargs:
        try:
            text = read_span(shelf, spill, 0, spill["chars"])
        except StorageError:
            return message
        media = media_of(message)
        content = [{"type": "text", "text": text}, *media] if media else text
    marks = {key: value for key, value in message.additional_kwargs.items() if key not in (SPILL, PREVIEW)}
    return message.model_copy(update={"content": content, "additional_kwargs": marks})


def _paged_among(functions: Sequence[dict[str, Any]]) -> set[str]:
    """Our own tools that keep their output within the budget, which the graph that reads the thread may not have."""
    ours = (tool for group in OPTIONAL.values() for tool in group if PAGES_ITSELF in (tool.metadata or {}))
    offered = {(function["name"], function.get("description")) for function in functions}
    return {tool.name for tool in ours if (tool.name, tool.description) in offered}
