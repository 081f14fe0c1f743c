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

from turngraph.models.providers.base import usage_in
from turngraph.state.events import ModelUsage, SubagentEvent
from turngraph.tools.scope import CallScope


class _Counter(BaseCallbackHandler):
    counts_background_calls = True
    run_inline = True
    ignore_chain = True
    ignore_agent = True
    ignore_custom_event = True

    def __init__(self) -> None:
        self.usage: dict[str, ModelUsage] = {}
        self.agent = ""
        self.saved_at: list[list[str]] = []
        self._models: dict[UUID, str] = {}
        self._lock = threading.Lock()

    def on_chat_model_start(self, serialized: Any, messages: Any, *, run_id: UUID, **details: Any) -> None:
        metadata = details.get("metadata") or {}
        self._models[run_id] = metadata.get("ls_model_name") or (serialized or {}).get("name") or ""
        self.agent = self.agent or metadata.get("lc_agent_name") or ""
        graph_namespace = metadata.get("langgraph_checkpoint_ns", "").rpartition("|")[0]
        place = [str(metadata.get("thread_id", "")), graph_namespace]
        if place not in self.saved_at:
            self.saved_at.append(place)

    def on_llm_end(self, response: LLMResult, *, run_id: UUID, **details: Any) -> None:
        reply = getattr(next(iter(response.generations[0]), None), "message", None) if response.generations else None
        if run_id not in self._models or not isinstance(reply, AIMessage):
            return
        model, used = self._models.pop(run_id), usage_in(reply)
        with self._lock:
            none = ModelUsage(model=model, calls=0, prompt_tokens=0, cached_tokens=0, written_tokens=0, output_tokens=0)
            total = self.usage.setdefault(model, none)
            total["calls"] += 1
            total["prompt_tokens"] += used.prompt
            total["cached_tokens"] += used.cached
            total["written_tokens"] += used.written
            total["output_tokens"] += used.output


_COUNTER: ContextVar[_Counter | None] = ContextVar("turngraph_counter", default=None)
register_configure_hook(_COUNTER, inheritable=True)


@contextmanager
def counting_models(scope: CallScope, call: ToolCall) -> Iterator[None]:
    """A sub-agent with no name of its own inherits its parent's, and is then named after the tool."""
    counter, parent = _Counter(), ensure_config().get("metadata", {}).get("lc_agent_name")
    token = _COUNTER.set(counter)
    try:
        yield
    finally:
        _COUNTER.reset(token)
        if usage := list(counter.usage.values()):
            name = call["name"] if counter.agent in ("", parent) else counter.agent
            calls, tokens = (sum(each[key] for each in usage) for key in ("calls", "prompt_tokens"))
            message = f"{name} made {calls:,} model calls with {tokens:,} prompt tokens"
            event = SubagentEvent(
                type="subagent", tool=call["name"], call_id=call["id"] or "", name=name, usage=usage, message=message
            )
            event["saved_at"] = counter.saved_at
            scope.emit(event)
