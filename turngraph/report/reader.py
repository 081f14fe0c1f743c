"""Reading a thread from its checkpointer alone, without the program that wrote it."""

from typing import Any

from langchain_core.runnables import RunnableConfig
from langgraph.checkpoint.base import BaseCheckpointSaver
from langgraph.graph import START, StateGraph

from turngraph.graph.create import create_context_agent
from turngraph.graph.embedding import add_context_agent, private_key
from turngraph.models.scripted import ScriptedModel
from turngraph.runtime.channels import TurnInput
from turngraph.settings import Settings
from turngraph.threads.find import Graph

UNNAMED = ScriptedModel(script=lambda _: "", model="(no model named)")
"""The model of an agent that is built only to be looked at."""


def plain_reader(saver: Any, settings: Settings | None = None) -> Graph:
    """An agent that is never run. It reads `messages`, and our own keys if the thread has them."""
    return create_context_agent(UNNAMED, settings=settings or Settings.model_construct(), checkpointer=saver)


def reader_of(saver: BaseCheckpointSaver[Any], config: RunnableConfig, settings: Settings) -> Graph:
    """For a thread that a larger graph wrote, this is a graph with just enough of its state to read its agents."""
    saved = saver.get(config)
    prefix = private_key("")
    names = [key.removeprefix(prefix) for key in (saved["channel_versions"] if saved else ()) if key.startswith(prefix)]
    if not names:
        return plain_reader(saver, settings)
    builder: StateGraph[Any] = StateGraph(TurnInput)
    for name in names:
        add_context_agent(builder, name, UNNAMED, settings=settings)
        builder.add_edge(START, name)
    return builder.compile(saver)
