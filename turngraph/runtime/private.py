"""Every private name of LangGraph or LangChain that turngraph uses, so that an upgrade has one file to check.

`tests/runtime/test_private.py` has a test for each.
"""

import sys
from collections.abc import Iterator, Mapping
from types import FrameType
from typing import Any

from langchain.agents._subagent_transformer import SubagentTransformer
from langchain.agents.factory import _supports_provider_strategy as supports_provider_strategy
from langchain.agents.middleware._trace_policy import _node_trace_policy as node_trace_policy
from langchain.agents.middleware.human_in_the_loop import _EDITED_TOOL_CALLS_KEY as EDITED_CALLS_KEY
from langchain.chat_models.base import _ConfigurableModel as ConfigurableModel
from langchain_core.runnables import RunnableConfig
from langgraph._internal._config import ensure_config
from langgraph._internal._constants import (
    CONFIG_KEY_CHECKPOINTER,
    CONFIG_KEY_DURABILITY,
    CONFIG_KEY_READ,
    CONFIG_KEY_REPLAY_STATE,
    CONFIG_KEY_RUNTIME,
    CONFIG_KEY_SCRATCHPAD,
    CONFIG_KEY_STREAM,
    CONFIG_KEY_TASK_ID,
    NULL_TASK_ID,
    PUSH,
    RESUME,
)
from langgraph._internal._runnable import RunnableCallable
from langgraph.channels.base import BaseChannel
from langgraph.checkpoint.base import CheckpointTuple
from langgraph.graph.message import _messages_delta_reducer as reduce_messages  # The one reducer that assigns ids.
from langgraph.pregel._checkpoint import channels_from_checkpoint
from langgraph.pregel._read import ChannelRead
from langgraph.pregel.main import _build_server_info, _coerce_context
from langgraph.runtime import DEFAULT_RUNTIME, Runtime

from turngraph.core.effects import Effect, Steps

__all__ = [
    "CONFIG_KEY_CHECKPOINTER",
    "CONFIG_KEY_DURABILITY",
    "EDITED_CALLS_KEY",
    "NULL_TASK_ID",
    "RESUME",
    "ConfigurableModel",
    "RunnableCallable",
    "SubagentTransformer",
    "ensure_config",
    "node_trace_policy",
    "reduce_messages",
    "supports_provider_strategy",
]

NEXT_NODE_CHANNELS = ("branch:to:", "__pregel_tasks")
"""How the names begin of the channels that start a node."""

SCOPE_KEY = "__pregel_turngraph_scope"
"""Where a run's live objects go in its config. LangGraph keeps keys with this prefix out of streams and storage."""


def read_channels(config: RunnableConfig, keys: list[str]) -> dict[str, Any]:
    """The graph's state, for a task that was started by `Send` and so was not handed it."""
    values: dict[str, Any] = ChannelRead.do_read(config, select=keys)
    return values


def channel_of(config: RunnableConfig, key: str) -> BaseChannel[Any, Any, Any]:
    """The channel of one of the keys of the graph in which this node runs."""
    channel: BaseChannel[Any, Any, Any] = config["configurable"][CONFIG_KEY_READ].args[1][key]
    return channel


def resume_values(config: RunnableConfig) -> list[Any]:
    """The answers that the running task's interrupts have been given."""
    return list(getattr(config.get("configurable", {}).get(CONFIG_KEY_SCRATCHPAD), "resume", ()))


def stored_values(saver: Any, saved: CheckpointTuple, channels: Mapping[str, Any]) -> dict[str, Any]:
    """A checkpoint's values in these channels, whichever kind of channel stored them."""
    loaded, _ = channels_from_checkpoint(channels, saved.checkpoint, saver=saver, config=saved.config)
    return {key: channel.get() for key, channel in loaded.items()}


def runtime_for(graph: Any, config: RunnableConfig, context: Any) -> Runtime[Any]:
    """The runtime that a run of the graph would give its nodes."""
    outer: Runtime[Any] = config.get("configurable", {}).get(CONFIG_KEY_RUNTIME, DEFAULT_RUNTIME)
    context = _coerce_context(graph.context_schema, context)
    return outer.merge(Runtime(context=context, store=graph.store, server_info=_build_server_info(config, outer)))


def config_inside(graph: Any, config: RunnableConfig, runtime: Runtime[Any]) -> RunnableConfig:
    """A config as a node of the graph has it, for work between two runs."""
    inside = {CONFIG_KEY_CHECKPOINTER: graph.checkpointer, CONFIG_KEY_RUNTIME: runtime}
    return {**config, "configurable": {**inside, **config.get("configurable", {})}}


def is_time_travel(config: RunnableConfig) -> bool:
    return config.get("configurable", {}).get(CONFIG_KEY_REPLAY_STATE) is not None


def fields_of_graph(graph: Any) -> dict[str, Any]:
    """The arguments with which a subclass becomes a copy of this compiled graph."""
    return {key: value for key, value in vars(graph).items() if key != "__orig_class__"}


def is_nested(config: RunnableConfig) -> bool:
    return CONFIG_KEY_TASK_ID in config.get("configurable", {})


def streams_subgraphs(config: RunnableConfig) -> bool:
    return CONFIG_KEY_STREAM in config.get("configurable", {})


def was_sent(config: RunnableConfig) -> bool:
    return PUSH in config.get("metadata", {}).get("langgraph_triggers", ())


def waiting_nodes(saved: CheckpointTuple) -> set[str]:
    """The nodes that would run next, whichever graph wrote the checkpoint."""
    values = saved.checkpoint["channel_values"]
    branch, sends = NEXT_NODE_CHANNELS
    branches = {key.removeprefix(branch) for key in values if key.startswith(branch)}
    return branches | {send.node for send in values.get(sends, ())}


def write_outside_task(saver: Any, config: RunnableConfig, new: list[tuple[str, Any]]) -> Steps[None]:
    """Store writes with the task's checkpoint, as LangGraph stores a `Command` from the caller."""
    configurable = config["configurable"]
    namespace = configurable["checkpoint_ns"].rpartition("|")[0]
    address = {"checkpoint_ns": namespace, "checkpoint_id": configurable["checkpoint_map"][namespace]}
    at = {"configurable": {"thread_id": configurable["thread_id"], **address}}
    saved = yield Effect.of(saver, "get_tuple", at)
    writes = [write[1:] for write in (saved.pending_writes if saved else ()) if write[0] == NULL_TASK_ID]
    yield Effect.of(saver, "put_writes", at, [*writes, *new], NULL_TASK_ID)


def configured_model(model: ConfigurableModel, config: RunnableConfig) -> Any:
    """The client that a configurable model from `init_chat_model` makes for a run."""
    return model._model(config)


def node_owners(graph: Any) -> Iterator[tuple[str, object]]:
    """Each node's name, and the object whose method it runs, such as a middleware."""
    for name, node in getattr(getattr(graph, "builder", None), "nodes", {}).items():
        yield name, getattr(getattr(node.runnable, "func", None), "__self__", None)


def create_agent_arguments() -> Mapping[str, Any]:
    """The variables of the `create_agent` call that is under way, if there is one.

    LangChain tells a middleware nothing of the agent that it joins, so this is the only way to see its neighbours.
    """
    frame: FrameType | None = sys._getframe(1)
    while frame:
        if (frame.f_globals.get("__name__"), frame.f_code.co_name) == ("langchain.agents.factory", "create_agent"):
            return dict(frame.f_locals)
        frame = frame.f_back
    return {}
