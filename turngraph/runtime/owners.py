"""Whose thread it is. The thread's shelf names its users, and its meter repeats the owner for each node to check."""

import json
from collections.abc import Iterator, Mapping
from contextlib import suppress
from functools import partial
from typing import Any, NotRequired, cast

from langgraph.checkpoint.base import CheckpointTuple
from langgraph.store.memory import InMemoryStore
from typing_extensions import TypedDict

from turngraph.errors import StorageError, WrongUserError
from turngraph.prompt.memory import User
from turngraph.recall import sessions
from turngraph.recall.sessions import SavedThread
from turngraph.runtime import savers
from turngraph.runtime.channels import MERGED, MESSAGES, NEWEST, PRIVATE_PREFIX
from turngraph.runtime.execution import calling_run
from turngraph.runtime.invocation import Invocation
from turngraph.runtime.private import stored_values
from turngraph.runtime.shelves import StoreShelf
from turngraph.runtime.stored import upgraded
from turngraph.state.records import STATE_VERSION, Meter
from turngraph.storage.shelf import Shelf
from turngraph.tools.history import SESSION_SEARCH

USERS = "users"
_KEY = "all"
_FORMAT = 1


class Users(TypedDict):
    version: int
    owner: str
    guests: dict[str, list[str]]
    """In a shared thread, the ids of the messages with which each other user has started a turn."""
    last_input: NotRequired[list[str]]
    """The ids of the messages that waited for a reply at the last turn. If that turn failed, they still wait."""


def user_from(key: str) -> User:
    return User(*json.loads(key))


def users_in(shelf: Shelf, thread_id: str) -> Users | None:
    users: Users | None = json.loads(shelf.get(USERS, thread_id, _KEY) or "null")
    return users


def forget_guest(shelf: Shelf, thread_id: str, user: str) -> None:
    if users := users_in(shelf, thread_id):
        users["guests"].pop(user, None)
        shelf.put(USERS, thread_id, _KEY, json.dumps(users).encode())


def users_by_thread(shelf: Shelf) -> dict[str, Users]:
    return {thread_id: json.loads(value) for thread_id, value in shelf.by_owner(USERS, _KEY).items()}


def acting_user(call: Invocation, meter: Meter) -> User:
    """The user for whom the run acts. A run that names nobody acts for the one whose turn or thread it is."""
    asked = call.named_user
    if (caller := calling_run()) and _is_part_of(asked, caller.user):
        asked = caller.user
    is_shared = call.setup.settings.shared_threads
    if key := (is_shared and meter.get("speaker")) or meter.get("owner"):
        if _is_part_of(asked, user_from(key)):
            return user_from(key)
    elif not (label := meter.get("owner_label")) or asked.label == label:
        return asked
    elif not any(asked):
        return User("", label.replace("//", "/"))
    if is_shared:
        return asked
    raise WrongUserError(
        f"thread {call.thread_id!r} belongs to another user; start a new thread, "
        "or for a group chat set shared_threads=True"
    )


def _is_part_of(asked: User, user: User) -> bool:
    """A server names the identity at every run, where the caller may have left out the namespace."""
    return all(part in ("", whole) for part, whole in zip(asked, user, strict=True))


def _has_own_thread(call: Invocation) -> bool:
    """A sub-agent is usually stored inside the thread of the run that called it."""
    caller = calling_run()
    return bool(call.checkpointer) and not (caller and caller.thread_id == call.thread_id)


def with_known_owner(call: Invocation, meter: Meter) -> Meter:
    """The shelf knows the owner where the meter does not: in a fork from the start, or for another embedded agent."""
    if "owner" in meter or not _has_own_thread(call):
        return meter
    users = users_in(call.shelf, call.thread_id)
    return {**meter, "owner": users["owner"]} if users else meter


def claimed(call: Invocation, meter: Meter, message_ids: list[str]) -> Meter:
    """At the start of a turn: refuse another user, or note whose turn it is. `message_ids` are the new messages."""
    is_noted = "owner" in meter and meter.get("thread") == call.thread_id
    meter = with_known_owner(call, cast(Meter, {key: value for key, value in meter.items() if key != "speaker"}))
    user = acting_user(call, meter)
    if _has_own_thread(call):
        _list_for_search(call, user)
    if not any(user) or ("owner_label" in meter and not any(call.named_user)):
        return meter
    meter = {"owner": user.key, **meter}
    is_guest = user.key != meter["owner"]
    if _has_own_thread(call) and (call.setup.settings.shared_threads or not is_noted):
        users = users_in(call.shelf, call.thread_id) or Users(version=_FORMAT, owner=meter["owner"], guests={})
        if is_guest:
            users["guests"].setdefault(user.key, []).extend(
                name for name in message_ids if name not in users.get("last_input", ())
            )
        users["last_input"] = message_ids
        call.shelf.put(USERS, call.thread_id, _KEY, json.dumps(users).encode())
    return {**meter, "speaker": user.key} if is_guest else meter


def _list_for_search(call: Invocation, user: User) -> None:
    """A store finds a user's threads by its index, where a checkpointer must look at all of its own."""
    if call.runtime.store is not None and call.setup.toolbox.is_ours(SESSION_SEARCH):
        with suppress(StorageError):  # The next turn lists it.
            sessions.register(StoreShelf(call.runtime.store), user.key, call.thread_id)


def is_owner(user: User, saver: savers.Saver, thread_id: str, users: Users | None) -> bool:
    """A thread with no named user is that of the user with no name."""
    if users:
        return users["owner"] == user.key
    saved = savers.newest(saver, thread_id)
    if saved and (owner := (saved.checkpoint["channel_values"].get("context_meter") or {}).get("owner")):
        return bool(owner == user.key)
    return saved is not None and _label_in(saver, saved) == user.label


def _label_in(saver: savers.Saver, saved: CheckpointTuple) -> str | None:
    """The user of a thread that was stored before threads had owners."""
    meter = saved.checkpoint["channel_values"].get("context_meter") or {}
    if meter.get("version") == STATE_VERSION:
        return meter.get("owner_label")
    embedded = [key for key in saved.checkpoint["channel_versions"] if key.startswith(PRIVATE_PREFIX)]
    values = stored_values(saver, saved, {"cached_prompt": NEWEST, **dict.fromkeys(embedded, MERGED)})
    states: list[Mapping[str, Any]] = [{**values, "context_meter": meter}, *(values[key] for key in embedded)]
    labels = ((upgraded(state).get("context_meter") or {}).get("owner_label") for state in states)
    return next(filter(None, labels), None)


def other_threads_of(call: Invocation, user: User) -> Iterator[SavedThread]:
    """The user's other threads, the most recently used first. One in which two users have written is left out."""
    saver = call.checkpointer
    store = call.runtime.store
    if not saver:
        return
    if store is None or isinstance(store, InMemoryStore):  # Its list would not outlast a restart.
        known = users_by_thread(call.shelf)
        candidates = ((thread_id, known.get(thread_id)) for thread_id in savers.thread_ids(saver))
    else:
        listed = sessions.threads_listed(StoreShelf(store), user.key)
        candidates = ((thread_id, users_in(call.shelf, thread_id)) for thread_id in listed)
    for thread_id, users in candidates:
        if thread_id == call.thread_id or thread_id.startswith(savers.ERASING) or (users and users["guests"]):
            continue
        with suppress(StorageError):  # One damaged thread must not hide the others.
            if not is_owner(user, saver, thread_id, users):
                continue
            saved = savers.newest(saver, thread_id)
            if saved and (users or not sessions.had_several_users(call.shelf, thread_id)):
                yield _as_saved(saver, thread_id, saved)


def _as_saved(saver: savers.Saver, thread_id: str, saved: CheckpointTuple) -> SavedThread:
    version = f"{saved.checkpoint['id']} {saved.metadata.get(savers.ERASED_AT)}"
    return SavedThread(thread_id, version, saved.checkpoint["ts"][:10], partial(_messages_in, saver, saved))


def _messages_in(saver: savers.Saver, saved: CheckpointTuple) -> Any:
    return stored_values(saver, saved, {"messages": MESSAGES})["messages"]
