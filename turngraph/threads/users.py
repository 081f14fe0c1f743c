"""Finding and deleting threads by their user or their age."""

from datetime import UTC, datetime, timedelta

from langgraph.checkpoint.base import CheckpointTuple

from turngraph.core.effects import run_async, steps_of
from turngraph.errors import InputError, ThreadBusyError
from turngraph.prompt.memory import StoreMemory, User
from turngraph.recall import sessions
from turngraph.runtime import savers
from turngraph.runtime.owners import Users, is_owner, user_from, users_by_thread
from turngraph.runtime.savers import ERASING
from turngraph.runtime.shelves import StoreShelf, shelf_for
from turngraph.threads.erase import erase_turns
from turngraph.threads.find import Graph, agents_in, checkpointer_of
from turngraph.threads.manage import delete_locked_thread, delete_thread


def threads_of(agent: Graph, user: str = "", *, identity: str = "") -> list[str]:
    """The ids of a user's threads, the most recently used first.

    `user` is the `memory_namespace` of the runs. `identity` is the name that a server has authenticated.
    """
    saver = checkpointer_of(agent)
    known = _users_by_thread(agent)
    return _threads_owned(saver, _users_named(user, identity, known), known)


def delete_user(agent: Graph, user: str = "", *, identity: str = "") -> list[str]:
    """Delete a user's threads, memory and skills, and their turns in shared threads. Returns the threads' ids."""
    known = _users_by_thread(agent)
    users = _users_named(user, identity, known)
    deleted = _threads_owned(checkpointer_of(agent), users, known) if agent.checkpointer else []
    for thread_id in deleted:
        delete_thread(agent, savers.address(thread_id))
    for each in users:
        for thread_id in known.keys() - set(deleted):
            if thread_id.startswith(ERASING) and known[thread_id]["owner"] == each.key:
                delete_thread(agent, savers.address(thread_id.removeprefix(ERASING)))
            elif each.key in known[thread_id]["guests"]:
                erase_turns(agent, thread_id, known[thread_id]["guests"][each.key], each.key)
        if agent.store is not None:
            sessions.unregister_user(StoreShelf(agent.store), each.key)
            StoreMemory(StoreShelf(agent.store), each).delete()
    return deleted


def delete_idle_threads(agent: Graph, idle_for: timedelta) -> list[str]:
    """Delete every thread in which nothing has happened for so long, and return their ids."""
    if not isinstance(idle_for, timedelta) or idle_for < timedelta(0):
        raise InputError(
            f"the time must be a timedelta that is not negative, such as timedelta(days=30), not {idle_for!r}"
        )
    saver = checkpointer_of(agent)
    since = datetime.now(UTC) - idle_for
    deleted = []
    for thread_id in savers.thread_ids(saver):
        if thread_id.startswith(ERASING) or not _is_idle(savers.newest(saver, thread_id), since):
            continue
        try:
            with savers.thread_lock(saver, thread_id, waits=False):
                if _is_idle(savers.newest(saver, thread_id), since):  # It may have been used while others were deleted.
                    delete_locked_thread(agent, thread_id)
                    deleted.append(thread_id)
        except ThreadBusyError:
            continue
    return deleted


async def athreads_of(agent: Graph, user: str = "", *, identity: str = "") -> list[str]:
    """`threads_of`, for async callers."""
    ids: list[str] = await run_async(steps_of(lambda: threads_of(agent, user, identity=identity)))
    return ids


async def adelete_user(agent: Graph, user: str = "", *, identity: str = "") -> list[str]:
    """`delete_user`, for async callers."""
    ids: list[str] = await run_async(steps_of(lambda: delete_user(agent, user, identity=identity)))
    return ids


async def adelete_idle_threads(agent: Graph, idle_for: timedelta) -> list[str]:
    """`delete_idle_threads`, for async callers."""
    ids: list[str] = await run_async(steps_of(lambda: delete_idle_threads(agent, idle_for)))
    return ids


def _users_named(namespace: str, identity: str, known: dict[str, Users]) -> set[User]:
    """An identity that is named alone stands for all of its namespaces."""
    if not namespace and not identity:
        raise InputError("name the user: their memory_namespace, or identity= for a server's user")
    user = User(str(identity or ""), str(namespace or ""))
    if namespace:
        return {user}
    seen = {key for users in known.values() for key in (users["owner"], *users["guests"])}
    return {user, *(each for each in map(user_from, seen) if each.identity == user.identity)}


def _threads_owned(saver: savers.Saver, users: set[User], known: dict[str, Users]) -> list[str]:
    ids = (name for name in savers.thread_ids(saver) if not name.startswith(ERASING))
    return [name for name in ids if any(is_owner(user, saver, name, known.get(name)) for user in users)]


def _users_by_thread(graph: Graph) -> dict[str, Users]:
    return users_by_thread(shelf_for(agents_in(graph)[0].setup, graph.checkpointer, None))


def _is_idle(saved: CheckpointTuple | None, since: datetime) -> bool:
    return saved is not None and datetime.fromisoformat(saved.checkpoint["ts"]) <= since
