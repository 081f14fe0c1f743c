"""Erasing text or messages from a thread, which then goes on.

Checkpoints build on each other, so none can be changed alone. The thread's present state is cleaned and stored under
another id, the thread is deleted, and the copy is moved back. After a kill, the next call finds the copy.
"""

import time
from collections.abc import Collection
from contextlib import nullcontext, suppress
from typing import Any

from langchain_core.messages import AnyMessage, ToolMessage
from langchain_core.runnables import RunnableConfig
from langgraph.channels.delta import DeltaChannel
from langgraph.checkpoint.base import CheckpointTuple

from turngraph.core.effects import run_async, steps_of
from turngraph.core.spending import SPENT
from turngraph.errors import InputError, StorageError
from turngraph.graph.salvage import OPEN_TURNS
from turngraph.prompt.memory import User, personal_memory
from turngraph.runtime import savers
from turngraph.runtime.admission import first_id
from turngraph.runtime.channels import PRIVATE_PREFIX
from turngraph.runtime.checkpointer import SqliteCheckpointer
from turngraph.runtime.owners import USERS, forget_guest, user_from, users_in
from turngraph.runtime.private import stored_values
from turngraph.runtime.shelves import SHELF_NAMESPACE, StoreShelf, shelf_for
from turngraph.runtime.stored import upgraded
from turngraph.state.messages import Spill, opens_turn, ref_of, spill_of, text_of, with_ids
from turngraph.state.scrubbing import ERASED, Scrubber, messages_in
from turngraph.storage.asides import ASIDES
from turngraph.storage.inbox import INBOX
from turngraph.storage.results import RESULTS, read_span, store_result
from turngraph.storage.shelf import Shelf
from turngraph.threads.find import Graph, agents_in, checkpointer_of, lock_of, thread_id_of
from turngraph.threads.manage import clear_outside_checkpointer

_KEPT_ITEMS = (INBOX, OPEN_TURNS, USERS, ASIDES, SPENT)
_WRITTEN_FROM_THE_TRANSCRIPT = ("compaction", "context_requests", "compaction_pass")
_ABOUT_THE_VIEW = (
    "started_summary",
    "looked_ahead",
    "compacted_from",
    "prompt_tokens",
    "engine",
    "other_engines",
    "speaker",
)


def erase(agent: Graph, config: RunnableConfig, *, text: str | None = None, message_ids: Collection[str] = ()) -> None:
    """Replace `text` by `[erased]` wherever the thread holds it, or remove whole messages. The thread goes on.

    Its earlier checkpoints, its log of requests and its summary are dropped. If the call is stopped, run it again.
    """
    wanted = message_ids if text is None else text.strip()
    if isinstance(message_ids, str) or not wanted:
        raise InputError("erase needs text=, which is not blank, or a list of message_ids=")
    with lock_of(agent, config):
        _Eraser(agent, thread_id_of(config)).erase(text or "", set(message_ids))


async def aerase(
    agent: Graph, config: RunnableConfig, *, text: str | None = None, message_ids: Collection[str] = ()
) -> None:
    """`erase`, for async callers."""
    await run_async(steps_of(lambda: erase(agent, config, text=text, message_ids=message_ids)))


def erase_turns(graph: Graph, thread_id: str, opening_ids: Collection[str], user: str) -> None:
    """Remove the turns that a user began with these messages in someone else's thread, and the record of that user."""
    config = savers.address(thread_id)
    ids: set[str] = set()
    is_theirs = False
    for message in with_ids(graph.get_state(config).values.get("messages", [])):
        is_theirs = message.id in opening_ids or (is_theirs and not opens_turn(message))
        if is_theirs and message.id:
            ids.add(message.id)
    with lock_of(graph, config):
        eraser = _Eraser(graph, thread_id)
        eraser.erase("", ids)
        forget_guest(eraser.shelf, thread_id, user)


class _Eraser:
    def __init__(self, graph: Graph, thread_id: str) -> None:
        self.graph = graph
        self.saver = checkpointer_of(graph)
        self.setups = [agent.setup for agent in agents_in(graph)]
        self.thread_id = thread_id
        self.copy_id = savers.ERASING + thread_id
        self.shelf = self._shelf_of(thread_id)

    def erase(self, text: str, message_ids: set[str]) -> None:
        is_ours = isinstance(self.saver, SqliteCheckpointer)
        with self.saver.database.transaction() if is_ours else nullcontext():  # type: ignore[attr-defined]
            self._move_copy_back()
            self._write_clean_copy(text, message_ids)
            self._move_copy_back()
        if text:
            self._erase_from_memory(Scrubber({text: ERASED}))
        savers.overwrite_deleted(self.saver)

    def _shelf_of(self, thread_id: str) -> Shelf:
        return shelf_for(self.setups[0], self.saver, self.graph.store, thread_id)

    def _write_clean_copy(self, text: str, message_ids: set[str]) -> None:
        saved = savers.newest(self.saver, self.thread_id)
        if saved is None:
            raise InputError(f"there is no thread {self.thread_id!r}")
        deltas = {key: channel for key, channel in self.graph.channels.items() if isinstance(channel, DeltaChannel)}
        values = {**saved.checkpoint["channel_values"], **stored_values(self.saver, saved, deltas)}
        transcript = with_ids(values.get("messages") or [])
        gone = {message.id for message in transcript} & message_ids
        if unknown := sorted(message_ids - gone - set(str(saved.metadata.get("turngraph_erased", "")).split())):
            raise InputError(f"thread {self.thread_id!r} has no message with the id {unknown[0]!r}")
        values["messages"] = self._without(transcript, gone)
        values = self._without_derived(values, first_id(values["messages"]), keeps_text=not gone)
        metadata: Any = {**saved.metadata, savers.ERASED_AT: time.time(), "turngraph_erased": " ".join(message_ids)}
        metadata.pop("counters_since_delta_snapshot", None)
        root = saved._replace(
            checkpoint={**saved.checkpoint, "channel_values": values}, metadata=metadata, parent_config=None
        )
        checkpoints = [*self._of_unfinished_subgraphs(), root]
        scrubber = self._with_results_copied(checkpoints, Scrubber({text: ERASED} if text else {}))
        items = {kind: self.shelf.entries(kind, self.thread_id) for kind in _KEPT_ITEMS}
        items[INBOX] = {key: scrubber.text(value.decode()).encode() for key, value in items[INBOX].items()}
        self._write(self.copy_id, [self._scrubbed(each, scrubber) for each in checkpoints], items)

    def _without(self, transcript: list[AnyMessage], ids: set[str | None]) -> list[AnyMessage]:
        """Without those messages, and without what `recall` and `read_result` have quoted of them."""
        refs = [ref_of(message) for message in transcript if message.id in ids]
        readers = {name for setup in self.setups for name in setup.toolbox.names}
        calls = {call["id"]: str(call["args"]) for message in transcript for call in getattr(message, "tool_calls", ())}
        kept = [message for message in transcript if message.id not in ids]
        for index, message in enumerate(kept):
            if isinstance(message, ToolMessage) and message.name in readers:
                named = text_of(message) + calls.get(message.tool_call_id, "")
                if any(ref in named for ref in refs):
                    kept[index] = message.model_copy(update={"content": ERASED})
        return kept

    def _without_derived(self, values: dict[str, Any], first: str, keeps_text: bool) -> dict[str, Any]:
        """What was written from the messages may paraphrase them. The figures of the events stay, for the report."""
        values = {key: value for key, value in upgraded(values).items() if key not in _WRITTEN_FROM_THE_TRANSCRIPT}
        for key in [key for key in values if key.startswith(PRIVATE_PREFIX) and isinstance(values[key], dict)]:
            values[key] = self._without_derived(values[key], first, keeps_text)
        for key in ("cached_prompt", "context_frame"):
            if key in values:
                values[key] = {}
        if meter := values.get("context_meter"):
            values["context_meter"] = {key: value for key, value in meter.items() if key not in _ABOUT_THE_VIEW}
            values["context_meter"]["first"] = first
        if not keeps_text and "context_events" in values:
            quoting = ("warning", "steering", "retry", "model_error")
            values["context_events"] = [
                {**event, "message": ERASED} if event["type"] in quoting else event
                for event in values["context_events"]
            ]
        return values

    def _of_unfinished_subgraphs(self) -> list[CheckpointTuple]:
        """Those that a resume goes on from, and those of subgraphs that keep their own state between turns."""
        tasks = [task.id for task in self.graph.get_state(savers.address(self.thread_id)).tasks]
        kept = []
        for saved in self._of_subgraphs(self.thread_id):
            _, has_task, task_id = _namespace_of(saved).partition("|")[0].partition(":")
            if not has_task or task_id in tasks:
                kept.append(saved)
        return kept

    def _of_subgraphs(self, thread_id: str) -> list[CheckpointTuple]:
        """Oldest first."""
        every = savers.listed(self.saver, {"configurable": {"thread_id": thread_id}})
        every.sort(key=lambda saved: saved.checkpoint["id"])
        return [saved for saved in every if (name := _namespace_of(saved)) and not name.startswith(SHELF_NAMESPACE)]

    def _with_results_copied(self, checkpoints: list[CheckpointTuple], scrubber: Scrubber) -> Scrubber:
        """A result that changes gets a new hash, so the scrubber that is returned also renames it."""
        held = [(saved.checkpoint["channel_values"], saved.pending_writes) for saved in checkpoints]
        spills = {spill["hash"]: spill for message in messages_in(held) if (spill := spill_of(message))}
        copy = self._shelf_of(self.copy_id)
        renamed: dict[str, Spill] = {}
        for name, spill in spills.items():
            with suppress(StorageError):  # It was lost before.
                clean = store_result(copy, self.copy_id, scrubber.text(read_span(self.shelf, spill, 0, spill["chars"])))
                renamed[name] = {**clean, "thread": self.thread_id}
        return scrubber.renaming(renamed)

    def _scrubbed(self, saved: CheckpointTuple, scrubber: Scrubber) -> CheckpointTuple:
        values = scrubber.state(saved.checkpoint["channel_values"])
        writes = [
            (task, key, scrubber.state({key: value})[key])
            for task, key, value in saved.pending_writes or ()
            if key not in (*_WRITTEN_FROM_THE_TRANSCRIPT, "cached_prompt", "context_frame")
        ]
        checkpoint = {**saved.checkpoint, "channel_values": values}
        return saved._replace(checkpoint=checkpoint, metadata=scrubber.metadata(saved.metadata), pending_writes=writes)  # type: ignore[arg-type]

    def _move_copy_back(self) -> None:
        """A copy that is not whole was stopped before the thread was touched, and is only deleted."""
        if root := savers.newest(self.saver, self.copy_id):
            checkpoints = [*self._of_subgraphs(self.copy_id), root]
            copy = shelf_for(self.setups[0], self.saver, None, self.copy_id)
            items = {kind: copy.entries(kind, self.copy_id) for kind in (*_KEPT_ITEMS, RESULTS)}
            clear_outside_checkpointer(self.graph, self.thread_id)
            savers.call(self.saver, "delete_thread", self.thread_id)
            self._write(self.thread_id, checkpoints, items)
        savers.call(self.saver, "delete_thread", self.copy_id)

    def _write(self, thread_id: str, checkpoints: list[CheckpointTuple], items: dict[str, dict[str, bytes]]) -> None:
        """The graph's own checkpoint must come last, so that a copy that has it is whole.

        Checkpoints keep their ids, so that a paused turn can still be resumed.
        """
        shelf = self._shelf_of(thread_id)
        for kind, entries in items.items():
            for key, value in entries.items():
                shelf.put(kind, thread_id, key, value)
        for saved in checkpoints:
            namespace = _namespace_of(saved)
            for task in dict.fromkeys(task for task, _, _ in saved.pending_writes or ()):
                writes = [(key, value) for owner, key, value in saved.pending_writes or () if owner == task]
                at = savers.address(thread_id, namespace, saved.checkpoint["id"])
                savers.call(self.saver, "put_writes", at, writes, task)
            versions = saved.checkpoint["channel_versions"]
            values = {key: value for key, value in saved.checkpoint["channel_values"].items() if key in versions}
            parent = savers.address(thread_id, namespace, savers.parent_id(saved))
            checkpoint = {**saved.checkpoint, "channel_values": values}
            savers.call(self.saver, "put", parent, checkpoint, saved.metadata, versions)

    def _erase_from_memory(self, scrubber: Scrubber) -> None:
        """What the agent has remembered of the text would enter the thread again with its next prompt."""
        users = users_in(self.shelf, self.thread_id)
        keys = [users["owner"], *users["guests"]] if users else [User().key]
        store = None if self.graph.store is None else StoreShelf(self.graph.store)
        for setup in (setup for setup in self.setups if setup.has_memory or setup.toolbox.is_ours("skill_manage")):
            for memory in filter(None, (personal_memory(user_from(key), store, setup.settings) for key in keys)):
                memory.erase(scrubber.text)


def _namespace_of(saved: CheckpointTuple) -> str:
    return str(saved.config["configurable"]["checkpoint_ns"])
