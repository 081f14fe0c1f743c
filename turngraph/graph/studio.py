"""The graphs that `langgraph.json` names. The server brings its own checkpointer and store."""

import os
from pathlib import Path

from langchain_core.messages import AIMessage
from langgraph.graph import END, START, MessagesState, StateGraph

from turngraph.graph.create import create_context_agent
from turngraph.graph.demo import demo_model, demo_options, demo_tools
from turngraph.graph.embedding import add_context_agent
from turngraph.runtime.channels import RunContext
from turngraph.settings import Settings

DEFAULT_MODEL = "gpt-4o-mini"
SMALL_WINDOW = 4_500
"""The recording's first turn needs a summary in it, so that one message takes a run through every node."""

_settings = Settings(home=os.environ.get("TURNGRAPH_HOME") or "~/.turngraph", single_user=True)
agent = create_context_agent(
    _settings.model or DEFAULT_MODEL,
    builtin_tools=["terminal", "read_file", "memory", "skills"],
    settings=_settings.changed({"cwd": _settings.cwd or Path.cwd()}),
    name="agent",
)

demo = create_context_agent(demo_model(), demo_tools(), name="demo", **demo_options(SMALL_WINDOW))


def sign_off(state: MessagesState) -> MessagesState:
    return {"messages": [AIMessage(f"The parent graph now holds {len(state['messages'])} messages.")]}


_builder = StateGraph(MessagesState, context_schema=RunContext)
add_context_agent(_builder, "researcher", demo_model(), demo_tools(), **demo_options(SMALL_WINDOW))
_builder.add_node(sign_off)
_builder.add_edge(START, "researcher").add_edge("researcher", "sign_off").add_edge("sign_off", END)
parent = _builder.compile(name="parent")
