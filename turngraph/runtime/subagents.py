"""Counting the model calls that a tool makes, so that a sub-agent's cost appears under its parent."""

import threading
from collections.abc import Iterator
from contextlib import contextmanager
from contextvars import ContextVar
from typing import Any
from uuid import UUID

from langchain_core.callbacks import BaseCallbackHandler
from langchain_core.messages import AIMessage, ToolCall
from langchain_core.outputs import LLMResult
from langchain_core.runnables import ensure_config
from langchain_core.tracers.context import register_configure_hook

from turngraph.core.spending import RoundSpending
from turngraph.core.thread import Run
from turngraph.models.usage import Usage, usage_in
from turngraph.state.events import SubagentEvent


class _Counter(BaseCallbackHandler):
    run_inline = True
    ignore_chain = True
    ignore_agent = True
    ignore_custom_event = True

    raise_error = True

    def __init__(self, spending: RoundSpending | None) -> None:
        self.usage: dict[str, Usage] = {}
        self.agent = ""
        self.saved_at: list[list[str]] = []
        self._spending = spending
        self._models: dict[UUID, str] = {}
        self._lock = threading.Lock()

    def on_chat_model_start(self, serialized: Any, messages: Any, *, run_id: UUID, **details: Any) -> None:
        metadata = details.get("metadata") or {}
        self._models[run_id] = metadata.get("ls_model_name") or (serialized or {}).get("name") or ""
        if self._spending:
            self._spending.allow_call(self._models[run_id])
        self.agent = self.agent or metadata.get("lc_agent_name") or ""
        graph_namespace = metadata.get("langgraph_checkpoint_ns", "").rpartition("|")[0]
        place = [str(metadata.get("thread_id", "")), graph_namespace]
        if place not in self.saved_at:
            self.saved_at.append(place)

    def on_llm_end(self, response: LLMResult, *, run_id: UUID, **details: Any) -> None:
        reply = getattr(next(iter(response.generations[0]), None), "message", None) if response.generations else None
        if run_id not in self._models or not isinstance(reply, AIMessage):
            return
        model = self._models.pop(run_id)
        used = usage_in(reply)
        with self._lock:
            self.usage[model] = self.usage.get(model, Usage()) + used
        if self._spending:
            self._spending.add(used.for_event(model))


_COUNTER: ContextVar[_Counter | None] = ContextVar("turngraph_counter", default=None)
register_configure_hook(_COUNTER, inheritable=True)


@contextmanager
def counting_models(run: Run, call: ToolCall, spending: RoundSpending | None) -> Iterator[None]:
    """A sub-agent with no name of its own inherits its parent's, and is then named after the tool."""
    counter = _Counter(spending)
    parent = ensure_config().get("metadata", {}).get("lc_agent_name")
    token = _COUNTER.set(counter)
    try:
        yield
    finally:
        _COUNTER.reset(token)
        if usage := [used.for_event(model) for model, used in list(counter.usage.items())]:
            name = call["name"] if counter.agent in ("", parent) else counter.agent
            total = sum(map(Usage.from_event, usage), Usage())
            message = f"{name} made {total.calls:,} model calls with {total.prompt:,} prompt tokens"
            event = SubagentEvent(
                type="subagent", tool=call["name"], call_id=call["id"] or "", name=name, usage=usage, message=message
            )
            event["saved_at"] = counter.saved_at
            run.emit(event)
