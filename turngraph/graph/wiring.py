"""One turn, as a graph of nine nodes. Middleware adds a node for each of its hooks."""

import time
from collections.abc import Callable
from functools import partial
from inspect import signature
from typing import Any

from langchain_core.runnables import RunnableConfig
from langgraph.graph import END, START, StateGraph
from langgraph.runtime import Runtime

from turngraph.core.effects import Steps, run_async, run_sync
from turngraph.graph import routes
from turngraph.graph.hooks import Junctions, add_hook_edges, run_hook
from turngraph.graph.schemas import Schemas
from turngraph.graph.setup import GraphSetup
from turngraph.nodes.assemble_prompt import assemble_prompt
from turngraph.nodes.budget_results import budget_results
from turngraph.nodes.call_model import call_model
from turngraph.nodes.preflight_check import preflight_check
from turngraph.nodes.prune import prune
from turngraph.nodes.rebuild_prompt import rebuild_prompt
from turngraph.nodes.run_tools import run_tools
from turngraph.nodes.should_compress import should_compress
from turngraph.nodes.summarize import summarize
from turngraph.runtime.invocation import Invocation, RunScope
from turngraph.runtime.private import SCOPE_KEY, RunnableCallable, node_trace_policy, read_channels
from turngraph.runtime.races import refuse_if_overtaken
from turngraph.runtime.run import open_run
from turngraph.runtime.tracing import node_policy, untraced

NODES = (
    assemble_prompt,
    preflight_check,
    call_model,
    run_tools,
    budget_results,
    should_compress,
    prune,
    summarize,
    rebuild_prompt,
)
_WAITING = (call_model, run_tools, summarize)
"""While these wait, another run may write to the thread."""


def wire(parts: GraphSetup, schemas: Schemas) -> StateGraph[Any, Any, Any, Any]:
    graph = StateGraph(schemas.state, schemas.context, input_schema=schemas.input, output_schema=schemas.output)
    at = Junctions.of(parts.hooks)
    keys = list(schemas.state.__annotations__)
    for node in NODES:
        about = {"description": node.__doc__}
        graph.add_node(node.__name__, _adapted(node, parts, keys), metadata=about, trace_policy=node_policy())
    for hook in at.hooks:
        policy = node_trace_policy(hook.middleware.trace_policy)
        graph.add_node(hook.node, _adapted(run_hook(hook), parts, keys, hook.node), trace_policy=policy)

    def branch(node: str, router: Callable[[Any], Any], targets: dict[Any, str]) -> None:
        graph.add_conditional_edges(node, untraced(router), targets)

    graph.add_edge(START, "assemble_prompt")
    branch("assemble_prompt", routes.after_assemble_prompt, {"new turn": at.turn_start, "manual": "prune"})
    branch("preflight_check", routes.after_preflight_check, {"fits": "call_model", "too large": "prune"})
    if not parts.hooks.at("after_model"):
        after_reply = {"tool calls": "run_tools", "steered": at.step_start, "answer": at.turn_end}
        branch("call_model", routes.after_call_model, {**after_reply, "overflow": "prune"})
    graph.add_edge("run_tools", "budget_results")
    if not parts.hooks.at("before_model"):
        graph.add_edge("budget_results", "should_compress")
    branch("should_compress", routes.after_should_compress, {"time to compact": "prune", "not yet": "preflight_check"})
    branch("prune", routes.after_prune, {"enough": "rebuild_prompt", "not enough": "summarize"})
    graph.add_edge("summarize", "rebuild_prompt")
    branch("rebuild_prompt", routes.after_rebuild_prompt, {"continue": "preflight_check", "manual": END})
    add_hook_edges(graph, parts.hooks, at)
    return graph


def _adapted(node: Callable[..., Any], parts: GraphSetup, keys: list[str], hook: str = "") -> RunnableCallable:
    """Give a node its run, save the events that it emits, and make both a sync and an async form of it."""
    bound = partial(node, graph=parts) if "graph" in signature(node).parameters else node

    def steps(stored: Any, config: RunnableConfig, runtime: Runtime[Any]) -> Steps[Any]:
        work = bound
        if node is run_tools:  # It is sent only the index of its call, so that no checkpoint holds a copy of the state.
            work = partial(bound, index=stored["index"])
            stored = read_channels(config, keys)
        call = Invocation(parts.setup, config, runtime, config["configurable"].get(SCOPE_KEY) or RunScope())
        started = time.time()
        state, run, journal = open_run(call, stored, starts_turn=node is assemble_prompt)
        output = yield from journal.keeping_failures(lambda: work(state, run))
        if node in _WAITING:
            refuse_if_overtaken(call, started)
        if hook:
            return output
        return journal.added_to_commands(output) if isinstance(output, list) else journal.added_to(output)

    def call(state: Any, config: RunnableConfig, runtime: Runtime[Any]) -> Any:
        return run_sync(steps(state, config, runtime))

    async def acall(state: Any, config: RunnableConfig, runtime: Runtime[Any]) -> Any:
        return await run_async(steps(state, config, runtime))

    return RunnableCallable(call, acall, name=hook or node.__name__, trace=False)
