"""What LangChain's callbacks, and so LangSmith and other tracers, see of a run."""

from collections.abc import Callable, Mapping
from typing import Any

from langchain_core.runnables import RunnableConfig
from langchain_core.runnables.config import get_callback_manager_for_config
from langgraph.types import TracePolicy

from turngraph.runtime.private import RunnableCallable, node_trace_policy
from turngraph.state.events import Event

_SHOWN_KEYS = ("context_route", "compress", "index", "tool_call")


def tell_callbacks(config: RunnableConfig, event: Event) -> None:
    """Tracers ignore custom events, so an event is also a span of its own. A step has the model's span already."""
    if not config.get("callbacks"):
        return
    manager = get_callback_manager_for_config(config)
    name = f"turngraph.{event['type']}"
    manager.on_custom_event(name, dict(event), run_id=manager.parent_run_id)
    if event["type"] != "step" and manager.handlers:
        manager.on_chain_start(None, {}, name=name).on_chain_end(dict(event))


def node_policy() -> TracePolicy:
    """A node's span shows why the turn came to it, and not the whole state. A policy of the caller's comes first."""
    general = node_trace_policy(None)

    def inputs(state: Any) -> Any:
        shown = general.process_inputs(state) if general.process_inputs else state
        if shown is not state or not isinstance(state, Mapping):
            return shown
        counts = {"messages_in_transcript": len(state["messages"])} if "messages" in state else {}
        return {key: state[key] for key in _SHOWN_KEYS if key in state} | counts

    return TracePolicy(process_inputs=inputs, process_outputs=general.process_outputs)


def untraced(router: Callable[[Any], Any]) -> RunnableCallable:
    """A router's own span would repeat the transcript, to say what its node's span has said."""

    async def arouter(state: Any) -> Any:
        return router(state)

    return RunnableCallable(router, arouter, trace=False)
