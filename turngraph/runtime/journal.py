"""The events and requests of one node or hook: streamed as they happen, and saved with its update."""

import logging
from collections.abc import Callable, Mapping, Sequence
from contextlib import suppress
from dataclasses import replace
from typing import Any, cast

from langchain_core.messages import AnyMessage
from langgraph.errors import GraphBubbleUp
from langgraph.types import Command

from turngraph.core.effects import Steps, steps_of
from turngraph.core.request_log.writing import SentRequest, entry_for
from turngraph.core.spending import book
from turngraph.runtime.channels import StateUpdate
from turngraph.runtime.execution import calling_run
from turngraph.runtime.invocation import Invocation
from turngraph.runtime.private import write_outside_task
from turngraph.runtime.stored import without_prompts
from turngraph.runtime.tracing import tell_callbacks
from turngraph.state.events import EVENT_VERSION, Event
from turngraph.state.messages import encodable
from turngraph.state.records import LoggedRequest

_ABOUT_A_FAILURE = ("retry", "model_error", "warning")


class Journal:
    def __init__(self, call: Invocation, state: Mapping[str, Any], checkpointed: Sequence[AnyMessage]) -> None:
        """`checkpointed` are the messages that the log of requests can point to."""
        self.events: list[Event] = []
        self.unsaved = StateUpdate()
        """Records that were changed as the state was read. They are saved unless the update has newer ones."""
        self._call = call
        self._books_spending = bool(call.checkpointer) and calling_run() is None  # Its parent books a sub-agent's.
        self._state = state
        self._checkpointed = checkpointed
        self._requests: list[LoggedRequest] = []
        self._step: int = (state.get("context_meter") or {}).get("steps", 0) + 1
        agent = call.config.get("metadata", {}).get("lc_agent_name") if call.setup.is_middleware else None
        self._agent = agent or call.setup.name

    def emit(self, event: Event) -> None:
        call = self._call
        stamped: dict[str, Any] = {**event, "agent": self._agent, "step": self._step, "version": EVENT_VERSION}
        if event["type"] == "step":
            self._step += 1
        for key in stamped.keys() & {"message", "reason", "note"}:
            stamped[key] = encodable(call.setup.redactor(stamped[key]))
        if event["type"] == "warning":
            logging.getLogger("turngraph").warning("%s", stamped["message"])
        self.events.append(cast(Event, stamped))
        call.runtime.stream_writer(dict(stamped))
        tell_callbacks(call.config, self.events[-1])
        if self._books_spending:
            book(call.setup.settings, call.shelf, call.thread_id, call.setup.name, event)

    def all_events(self) -> list[Event]:
        return [*(self._state.get("context_events") or ()), *self.events]

    def log_request(self, sent: SentRequest) -> None:
        """With no checkpointer, nobody could ask for the request later."""
        if not self._call.checkpointer:
            return
        log = self._state.get("context_requests") or []
        if self._requests:
            log = log + self._requests
        checkpoints = self._call.config["configurable"].get("checkpoint_map", {})
        self._requests.append(entry_for(sent, log, self._checkpointed, checkpoints))

    def added_to(self, update: Mapping[str, Any]) -> dict[str, Any]:
        """The update as it is stored."""
        whole = cast(StateUpdate, {**self.unsaved, **update})
        if self.events:
            whole["context_events"] = list(self.events)
        if self._requests:
            whole["context_requests"] = list(self._requests)
        return dict(without_prompts(whole, self._call.shelf))

    def added_to_commands(self, commands: Sequence[Command[Any]]) -> list[Command[Any]]:
        """The first command is turngraph's own."""
        first, *others = commands
        return [replace(first, update=self.added_to(first.update or {})), *others]

    def keeping_failures(self, work: Callable[[], Any]) -> Steps[Any]:
        """A node that raises or pauses writes nothing, so what it spent and why it failed go beside its checkpoint."""
        try:
            return (yield from steps_of(work))
        except Exception as error:
            kept: list[Event] = [event for event in self.events if event["type"] == "subagent"]
            failed: list[LoggedRequest] = []
            if not isinstance(error, GraphBubbleUp):
                kept += [event for event in self.events if event["type"] in _ABOUT_A_FAILURE]
                failed = [entry for entry in self._requests if "failed" in entry]
            if kept and self._call.checkpointer:
                with suppress(Exception):  # The first error is the one that the caller must see.
                    update = without_prompts(
                        {"context_events": kept, "context_requests": failed[-1:]}, self._call.shelf
                    )
                    writes = [(key, value) for key, value in update.items() if value]
                    yield from write_outside_task(self._call.checkpointer, self._call.config, writes)
            raise
