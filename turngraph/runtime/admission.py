"""What is checked before a turn starts: the size of its messages, its user, and that the thread is whole."""

from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager
from typing import Any

from langchain_core.messages import AnyMessage, BaseMessage

from turngraph.core.thread import Run
from turngraph.errors import InputError, SettingsError, StorageError, WrongUserError
from turngraph.prompt.memory import why_no_memory
from turngraph.runtime import savers
from turngraph.runtime.invocation import Invocation
from turngraph.runtime.owners import claimed
from turngraph.runtime.races import refuse_if_second, undo_input, undo_resume
from turngraph.state.messages import MAX_NESTING, nests_too_deep, strings_in
from turngraph.state.records import Meter
from turngraph.tools.history import SESSION_SEARCH

MAX_MESSAGE_CHARS = 50_000_000


def admitted(call: Invocation, state: Mapping[str, Any]) -> Meter:
    """The meter with which the turn starts."""
    transcript: Sequence[AnyMessage] = state.get("messages") or []
    meter = state.get("context_meter") or Meter()
    new = transcript[new_from(transcript) :]
    refuse_oversize(new if meter.get("steps") else transcript)
    meter = claimed(call, meter, [message.id for message in new if message.id])
    if not call.checkpointer or not call.scope.is_steerable:
        return meter
    refuse_if_second(call)
    if meter.get("first") != (first := first_id(transcript)):
        _refuse_if_cut(call)
    return {**meter, "first": first}


def refuse_without_person(run: Run) -> None:
    """Otherwise all the users of a service that does not name them would share one memory, and search each other."""
    has_person = any(run.user) or run.settings.single_user
    if run.setup.has_memory and run.memory is None:
        raise SettingsError(why_no_memory("memory", run.user, run.settings))
    if run.setup.toolbox.is_ours(SESSION_SEARCH) and not has_person:
        raise SettingsError(why_no_memory(SESSION_SEARCH, run.user, run.settings))


@contextmanager
def refusing(call: Invocation, starts_turn: bool) -> Iterator[None]:
    """LangGraph stores a run's input before any node runs, so a run that is refused takes its input out again."""
    try:
        yield
    except (InputError, SettingsError, WrongUserError) as error:
        if starts_turn:
            undo_input(call)
        elif isinstance(error, WrongUserError):
            undo_resume(call)
        raise


def new_from(transcript: Sequence[AnyMessage]) -> int:
    """The index of the first message after the last reply or result."""
    return next((at + 1 for at in reversed(range(len(transcript))) if transcript[at].type in ("ai", "tool")), 0)


def first_id(transcript: Sequence[AnyMessage]) -> str:
    return next((message.id or "" for message in transcript if message.type != "system"), "")


def refuse_oversize(messages: Sequence[Any]) -> None:
    for message in messages:
        parts = vars(message) if isinstance(message, BaseMessage) else message
        if nests_too_deep([parts], MAX_NESTING + 2):
            raise InputError(f"a message is nested more than {MAX_NESTING} deep")
        content = message.content if isinstance(message, BaseMessage) else message
        chars = sum(map(len, strings_in(list(content) if isinstance(content, tuple) else content)))
        if chars > MAX_MESSAGE_CHARS:
            raise InputError(f"a message has {chars:,} characters, over the limit of {MAX_MESSAGE_CHARS:,}")


def refuse_if_cut(call: Invocation, state: Mapping[str, Any]) -> None:
    """For a run that goes on with a turn."""
    first = (state.get("context_meter") or {}).get("first")
    if call.checkpointer and first and first != first_id(state.get("messages") or []):
        _refuse_if_cut(call)


def _refuse_if_cut(call: Invocation) -> None:
    """The thread starts with another message than it did. Either the caller removed one, or checkpoints are gone."""
    saver = call.checkpointer
    if savers.newest(saver, savers.ERASING + call.thread_id):
        undo_input(call)
        raise StorageError(f"erase was stopped while it rewrote thread {call.thread_id!r}; run it again to finish")
    at = savers.address(call.thread_id)
    if any(saved.parent_config is None for saved in savers.listed(saver, at, filter={"step": -1})):
        return
    checkpoints = savers.listed(saver, at)
    # With no snapshot in its oldest checkpoint, the transcript is made of writes that have been deleted.
    if checkpoints and checkpoints[-1].parent_config and "messages" not in checkpoints[-1].checkpoint["channel_values"]:
        raise StorageError(
            f"the oldest checkpoints of thread {call.thread_id!r} were deleted, and its first messages with them. "
            "Restore them from a backup, or call copy_messages(agent, agent, config) to go on with what is left"
        )
