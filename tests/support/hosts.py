"""Making the same agent in any host."""

from inspect import isfunction

import pytest
from langchain.agents import create_agent
from langchain_core.runnables import RunnableLambda
from langchain_core.tools import tool
from langgraph.graph import START, StateGraph
from langgraph.prebuilt import tools_condition

from turngraph import (
    ContextMiddleware,
    ContextModel,
    ContextModelState,
    ContextState,
    add_context_agent,
    create_context_agent,
)

HOSTS = ["graph", "middleware"]
# `make quick` runs such a test in the graph alone.
_OTHERS = [pytest.param(host, marks=pytest.mark.slow) for host in ("middleware", "by hand", "embedded")]
both_hosts = pytest.mark.parametrize("host", ["graph", *_OTHERS[:1]])
three_hosts = pytest.mark.parametrize("host", ["graph", *_OTHERS[:2]])
every_host = pytest.mark.parametrize("host", ["graph", *_OTHERS])
_OF_THE_HOST = ("system_prompt", "checkpointer", "store", "state_schema", "context_schema", "response_format", "name")


def agent_in(host, model, tools=(), middleware=(), **options):
    if host == "graph":
        return create_context_agent(model, tools, **options, **({"middleware": middleware} if middleware else {}))
    if host in ("by hand", "embedded"):
        storage = {name: options.pop(name, None) for name in ("checkpointer", "store")}
        builder = StateGraph(options.pop("state_schema", ContextState), options.pop("context_schema", None))
        if host == "embedded":
            add_context_agent(builder, "agent", model, tools, middleware=middleware, **options)
        else:
            add_by_hand(builder, ContextModel(model, tools, **options))
        return builder.add_edge(START, "agent").compile(**storage)
    theirs = {"state_schema": ContextState} | {name: options.pop(name) for name in _OF_THE_HOST if name in options}
    tools = [tool(t, description=t.__doc__ or t.__name__) if isfunction(t) else t for t in tools]
    return create_agent(model, tools, middleware=[*middleware, ContextMiddleware(**options)], **theirs)


def add_by_hand(builder, model):
    builder.add_node("agent", RunnableLambda(model.invoke, model.ainvoke), input_schema=ContextModelState)
    builder.add_node("tools", model.tool_node())
    builder.add_conditional_edges("agent", tools_condition).add_edge("tools", "agent")
