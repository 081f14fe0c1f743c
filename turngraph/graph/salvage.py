"""Finished steps of an embedded turn that never ended, handed to the parent at the start of the next one.

A node that fails cannot write to its graph. If the caller then resumes, LangGraph continues the agent's own
checkpoint. If the caller sends a new message instead, that checkpoint is abandoned with steps whose tools have run.
"""

import json
from contextlib import suppress
from typing import Any

from langchain_core.messages import AnyMessage, RemoveMessage
from langchain_core.runnables import RunnableConfig
from langgraph.channels.base import BaseChannel
from langgraph.channels.last_value import LastValue
from langgraph.graph.message import add_messages
from langgraph.pregel import Pregel

from turngraph.core.effects import Effect, Steps
from turngraph.errors import StorageError
from turngraph.graph.agent import ContextAgent
from turngraph.runtime.channels import LOGS, PARENT_GOTO
from turngraph.runtime.private import CONFIG_KEY_CHECKPOINTER, reduce_messages
from turngraph.runtime.races import was_restored
from turngraph.state.messages import fingerprint
from turngraph.state.staging import unstaged
from turngraph.storage.shelf import Shelf

OPEN_TURNS = "open_turns"


class Salvage:
    def __init__(
        self,
        agent: ContextAgent,
        shelf: Shelf,
        config: RunnableConfig,
        channel: BaseChannel[Any, Any, Any],
        is_active: bool,
    ) -> None:
        configurable = config["configurable"]
        self.agent = agent
        self.shelf = shelf
        self.channel = channel
        self.saver: Any = configurable.get(CONFIG_KEY_CHECKPOINTER)
        self.namespace = configurable.get("checkpoint_ns", "")
        self.address = (OPEN_TURNS, str(configurable.get("thread_id", "")), agent.setup.name)
        self.is_active = is_active and bool(self.saver)
        self.recovered: list[AnyMessage] = []
        self.displaced: list[AnyMessage] = []
        self.updates: list[tuple[str, Any]] = []
        self.logs: dict[str, list[Any]] = {key: [] for key in LOGS}
        self.steps = 0

    def begin(self, history: list[AnyMessage]) -> Steps[list[AnyMessage]]:
        """Note that this turn is open, and return `history` with what earlier open turns finished put in place."""
        if not self.is_active or not history:
            return history
        try:
            earlier = json.loads(self.shelf.get(*self.address) or "[]")
        except StorageError:  # The turn can do without the store, and warns when it looks there for steering.
            self.is_active = False
            return history
        earlier = [turn for turn in earlier if turn["namespace"] != self.namespace]
        restored = list(history)
        still_open = []
        for turn in earlier:
            # It counts only if the conversation went on from there. A fork that edits or drops that message does not.
            found = (i for i, m in enumerate(restored) if (m.id, fingerprint(m)) == (turn["after"], turn["of"]))
            index = next(found, None)
            if index is not None and (index < len(restored) - 1 or was_restored(self.saver, self.address[1])):
                restored[index + 1 : index + 1] = yield from self._finished_in(
                    turn["namespace"], {m.id for m in restored}
                )
                still_open.append(turn)
        if self.recovered:
            self.displaced = restored[restored.index(self.recovered[0]) :]
        if not self._can_reorder:
            restored = history + self.recovered
            self.displaced = []
        still_open.append({"namespace": self.namespace, "after": history[-1].id, "of": fingerprint(history[-1])})
        with suppress(StorageError):
            self.shelf.put(*self.address, json.dumps(still_open).encode())
        return restored

    def end(self) -> None:
        if self.is_active:
            with suppress(StorageError):
                self.shelf.delete(*self.address)

    def writes(self, history: list[AnyMessage], final: list[AnyMessage]) -> list[tuple[str, Any]]:
        """What to write to the parent, which has `history` but for the recovered steps, so that it has `final`."""
        if isinstance(self.channel, LastValue):
            return [("messages", final)]
        recovered = {message.id for message in self.recovered}
        before = {message.id: message for message in history}
        moved = {message.id for message in self.displaced} | recovered
        kept = {message.id for message in final}
        gone = [name for name in before if name not in recovered and (name in moved or name not in kept)]
        added = [message for message in final if message.id in moved or before.get(message.id) is not message]
        if not self._can_reorder:  # A reducer that only appends can take neither an edit nor a removal.
            return [("messages", [m for m in added if m.id in recovered or m.id not in before])]
        return [*([("messages", [RemoveMessage(name or "") for name in gone])] if gone else []), ("messages", added)]

    @property
    def _can_reorder(self) -> bool:
        reducer = getattr(self.channel, "operator", None) or getattr(self.channel, "reducer", None)
        return isinstance(self.channel, LastValue) or reducer in (add_messages, reduce_messages)

    def _finished_in(self, namespace: str, known: set[str | None]) -> Steps[list[AnyMessage]]:
        configurable = {"thread_id": self.address[1], "checkpoint_ns": namespace, CONFIG_KEY_CHECKPOINTER: self.saver}
        config: RunnableConfig = {"configurable": configurable}
        snapshot = yield Effect(
            lambda: Pregel.get_state(self.agent, config), lambda: Pregel.aget_state(self.agent, config)
        )
        _, results, extra = unstaged(snapshot.values.get("staged_results") or ())
        for number, message in enumerate([*results, *extra]):
            message.id = message.id or f"{namespace}-{number}"
        finished = [m for m in (*snapshot.values.get("messages", ()), *results, *extra) if m.id not in known]
        self.recovered += finished
        self.steps = max(self.steps, (snapshot.values.get("context_meter") or {}).get("steps", 0))
        for key in LOGS:
            self.logs[key] += snapshot.values.get(key, ())
        self.updates += [(key, value) for key, value in snapshot.values.get("parent_updates", ()) if key != PARENT_GOTO]
        return finished
