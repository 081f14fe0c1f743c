"""Two runs on one thread, in a graph that we cannot lock: the run whose messages would be lost is told.

A checkpointer takes the checkpoint with the highest id for the thread's state. A run that must give way therefore
stores a copy of the right checkpoint, with an id just above its own.
"""

import time
import uuid
from collections.abc import Iterator, Sequence
from contextlib import suppress
from typing import Any, NamedTuple

from langchain_core.messages import BaseMessage, ToolMessage
from langgraph.checkpoint.base import CheckpointTuple, empty_checkpoint
from langgraph.types import Command

from turngraph.errors import StorageError, ThreadBusyError
from turngraph.runtime import savers
from turngraph.runtime.checkpointer import SqliteCheckpointer
from turngraph.runtime.invocation import Invocation
from turngraph.runtime.private import (
    CONFIG_KEY_DURABILITY,
    NULL_TASK_ID,
    RESUME,
    is_time_travel,
)

UNDOES = "turngraph_undoes"
"""In the metadata of such a copy: the ids of the checkpoints that no longer count."""
_RUN_STARTS = ("input", "fork", "update")
_AT_THE_START, _LATER = 12, 4
"""How many of the newest checkpoints are read."""
_STORING_SECONDS = 5
_GIVING_WAY_SECONDS = 2
_POLL_SECONDS = 0.005


class _Recent(NamedTuple):
    own: list[CheckpointTuple]
    """This run's checkpoints, newest first."""
    base: CheckpointTuple | None
    """The checkpoint to which its input was added."""
    others: list[CheckpointTuple]
    """Those that another run has stored since."""


def refuse_if_second(call: Invocation) -> None:
    """At the start of a turn. Of two runs that started from one checkpoint, the earlier goes on."""
    if not _may_race(call) or is_time_travel(call.config) or not _is_stored(call):
        return
    for _ in _polling(_GIVING_WAY_SECONDS):
        recent = _recent(call, _AT_THE_START)
        if not recent.others:
            return
        if not _is_first(recent):
            break
    _restore(call, recent.others[0], recent.own)
    raise _busy(call)


def _is_first(recent: _Recent) -> bool:
    """If so, the other run will see this one and give way, unless it has looked already."""
    oldest = recent.others[-1]
    is_input = oldest.metadata.get("source") == "input"
    return bool(recent.own) and is_input and oldest.checkpoint["id"] > recent.own[-1].checkpoint["id"]


def refuse_if_overtaken(call: Invocation, since: float, *, ends_turn: bool = False) -> None:
    """After a wait that began at `since`. What this run wrote now would hide the other's messages, or be hidden."""
    if not _may_race(call):
        return
    if ends_turn:
        _is_stored(call)
    recent = _recent(call, _LATER if ends_turn else 1)
    was_erased = any(saved.metadata.get(savers.ERASED_AT, 0) >= since for saved in recent.own)  # type: ignore[operator]
    if recent.others or was_erased:
        raise _busy(call)
    if not recent.own and _stores_each_step(call) and not savers.newest(call.checkpointer, call.thread_id):
        raise ThreadBusyError(f"thread {call.thread_id!r} was deleted during this run")


def finished_before_input(call: Invocation) -> list[ToolMessage]:
    """The results of a stopped round, which LangGraph drops when new input comes."""
    if not call.checkpointer or is_time_travel(call.config):
        return []
    base = _start(call).base
    return _finished_in(base) if base else []


def undo_input(call: Invocation) -> None:
    if call.checkpointer and _own_id(call) and call.scope.is_steerable:
        with suppress(StorageError):
            start = _start(call)
            if not start.own or start.own[-1].metadata.get("source") == "input":
                _restore(call, start.base, start.own)


def undo_resume(call: Invocation) -> None:
    """Put the thread back at its interrupt, so that another user's approval counts for nothing."""
    if not call.checkpointer or not _own_id(call) or call.scope.parent or not call.scope.is_steerable:
        return
    with suppress(StorageError):
        own = _start(call).own
        meters = [saved.checkpoint["channel_values"].get("context_meter") for saved in own]
        for count, saved in enumerate(own):
            if meters[count] == meters[0] and any(key == RESUME for _, key, _ in saved.pending_writes or ()):
                _restore(call, saved, own[:count])
                return


def was_restored(saver: savers.Saver, thread_id: str) -> bool:
    saved = savers.newest(saver, thread_id)
    return saved is not None and UNDOES in saved.metadata


def _may_race(call: Invocation) -> bool:
    """LangGraph's server queues the runs of a thread."""
    scope = call.scope
    is_alone = scope.holds_the_thread or call.runtime.server_info or not scope.is_steerable
    return bool(call.checkpointer and _own_id(call) and not is_alone)


def _own_id(call: Invocation) -> str:
    """The checkpoint of the outermost graph at which this node runs."""
    own: str = call.config["configurable"].get("checkpoint_map", {}).get("", "")
    return own


def _polling(seconds: float) -> Iterator[None]:
    deadline = time.monotonic() + seconds
    pause = _POLL_SECONDS
    while time.monotonic() < deadline:
        yield
        time.sleep(pause)
        pause *= 1.5


def _stores_each_step(call: Invocation) -> bool:
    return bool(call.config["configurable"].get(CONFIG_KEY_DURABILITY) != "exit")


def _is_stored(call: Invocation) -> bool:
    """LangGraph stores a checkpoint while the next node runs. Each run waits for its own, so one sees the other."""
    if not _stores_each_step(call):
        return False
    saver = call.checkpointer
    for _ in _polling(_STORING_SECONDS):
        if savers.newest(saver, call.thread_id, _own_id(call)):
            return True
        if isinstance(saver, SqliteCheckpointer) and saver.has_refused(_own_id(call)):
            raise _busy(call)
    return False


def _start(call: Invocation) -> _Recent:
    if _is_stored(call):
        return _recent(call, _AT_THE_START)
    return _Recent([], savers.newest(call.checkpointer, call.thread_id), [])


def _recent(call: Invocation, count: int) -> _Recent:
    newest = savers.listed(call.checkpointer, savers.address(call.thread_id), limit=count)
    by_id = {saved.checkpoint["id"]: saved for saved in newest}
    own: list[CheckpointTuple] = []
    saved = by_id.get(_own_id(call))
    while saved:
        own.append(saved)
        saved = None if saved.metadata.get("source") in _RUN_STARTS else by_id.get(savers.parent_id(saved) or "")
    floor = own[-1].checkpoint["id"] if own else _own_id(call)
    base = None
    if count == _AT_THE_START and own and own[-1].metadata.get("source") == "input":
        floor = savers.parent_id(own[-1]) or ""
        base = by_id.get(floor) or (savers.newest(call.checkpointer, call.thread_id, floor) if floor else None)
    ignored = {saved.checkpoint["id"] for saved in own}
    for copy in (saved for saved in newest if UNDOES in saved.metadata):
        ignored |= {copy.checkpoint["id"], *str(copy.metadata.get(UNDOES)).split()}
    return _Recent(own, base, [saved for name, saved in by_id.items() if name > floor and name not in ignored])


def _restore(call: Invocation, right: CheckpointTuple | None, undone: Sequence[CheckpointTuple]) -> None:
    """With nothing to restore, the thread was new, and becomes empty again."""
    saver = call.checkpointer
    name = str(uuid.UUID(int=uuid.UUID(_own_id(call)).int + 1))
    checkpoint = {**(right.checkpoint if right else {**empty_checkpoint(), "v": 4}), "id": name}
    metadata = {**(right.metadata if right else {"step": -1, "parents": {}}), "source": "update"}
    metadata[UNDOES] = " ".join(saved.checkpoint["id"] for saved in undone)
    parent = savers.address(call.thread_id, "", savers.parent_id(right) if right else None)
    savers.call(saver, "put", parent, checkpoint, metadata, {})
    if right:
        # The tasks of the copy have other ids, so what the finished ones returned is kept as a write of no task.
        writes = [
            (key, value) for task, key, value in right.pending_writes or () if task == NULL_TASK_ID and key != RESUME
        ]
        if finished := _finished_in(right):
            writes.append(("messages", finished))
        if writes:
            savers.call(saver, "put_writes", savers.address(call.thread_id, "", name), writes, NULL_TASK_ID)


def _finished_in(saved: CheckpointTuple) -> list[ToolMessage]:
    written = [value for task, _, value in saved.pending_writes or () if task != NULL_TASK_ID]
    return [message for message in _messages_in(written) if isinstance(message, ToolMessage)]


def _messages_in(value: Any) -> Iterator[BaseMessage]:
    if isinstance(value, BaseMessage):
        yield value
    elif isinstance(value, Command) and isinstance(value.update, dict):
        yield from _messages_in(value.update.get("messages"))
    elif isinstance(value, list):
        for item in value:
            yield from _messages_in(item)


def _busy(call: Invocation) -> ThreadBusyError:
    return ThreadBusyError(f"another run wrote to thread {call.thread_id!r} during this one; try again after it")
