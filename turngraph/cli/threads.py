"""The commands that list threads and delete data: `threads`, `erase`, `delete-user` and `delete-idle`."""

import os
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from datetime import datetime, timedelta

import click
from rich.console import Console

from turngraph.cli.database import open_store, open_threads
from turngraph.cli.setup import settings_from
from turngraph.compression.text import one_line
from turngraph.errors import InputError
from turngraph.graph.agent import ContextAgent
from turngraph.graph.create import create_context_agent
from turngraph.printable import printable
from turngraph.report.reader import UNNAMED
from turngraph.report.table import table
from turngraph.report.wording import counted
from turngraph.runtime.savers import ERASING, address, thread_ids
from turngraph.state.messages import text_of
from turngraph.threads.erase import erase
from turngraph.threads.find import checkpointer_of
from turngraph.threads.manage import delete_thread
from turngraph.threads.users import delete_idle_threads, delete_user, threads_of

_OPENING_CHARS = 50


def list_threads(user: str | None, identity: str | None, database: str | None) -> None:
    with _operator(database) as agent:
        if user is None and identity is None:
            threads = thread_ids(checkpointer_of(agent))
        else:
            threads = threads_of(agent, user or "", identity=identity or "")
        rows = [_row(agent, thread) for thread in threads]
    columns = ("thread", "last used", ">messages", "first message")
    Console().print(table("Threads", columns, rows) if rows else "No threads.")


def delete_threads(threads: Sequence[str], yes: bool, database: str | None, store: str | None) -> None:
    with _operator(database, store, threads) as agent:
        _confirm(f"Delete {', '.join(threads)}?", yes or not os.isatty(0))  # A script has named what it deletes.
        for thread in threads:
            delete_thread(agent, address(thread))
            click.echo(printable(f"Deleted {thread}."))


def erase_from_thread(
    thread: str, text: str | None, message_ids: Sequence[str], yes: bool, database: str | None, store: str | None
) -> None:
    with _operator(database, store, [thread]) as agent:
        if text is None and not message_ids:
            text = click.prompt("The text to erase", hide_input=os.isatty(0), err=True)
        what = "the text" if text else counted(len(message_ids), "message")
        _confirm(f"Erase {what} from {thread}, and drop its earlier checkpoints?", yes)
        erase(agent, address(thread), text=text, message_ids=message_ids)
    click.echo(printable(f"Erased from {thread}."))


def delete_a_user(user: str, identity: str | None, yes: bool, database: str | None, store: str | None) -> None:
    with _operator(database, store) as agent:
        threads = threads_of(agent, user, identity=identity or "")
        stored = "" if agent.store is None else ", memory and skills"
        _confirm(f"Delete the {counted(len(threads), 'thread')}{stored} of {user or identity}?", yes)
        deleted = delete_user(agent, user, identity=identity or "")
    click.echo(f"Deleted {counted(len(deleted), 'thread')}{stored}.")
    if agent.store is None:
        click.secho("If the agent has a store, it still holds memory and skills: pass --store.", err=True, fg="yellow")


def delete_idle(days: int, yes: bool, database: str | None, store: str | None) -> None:
    with _operator(database, store) as agent:
        _confirm(f"Delete every thread that has not been used for {days} days?", yes)
        deleted = delete_idle_threads(agent, timedelta(days=days))
    click.echo(f"Deleted {counted(len(deleted), 'thread')}.")


@contextmanager
def _operator(database: str | None, store: str | None = None, wanted: Sequence[str] = ()) -> Iterator[ContextAgent]:
    """Its tools tell deletion where else to look: on the backend, for files of earlier releases, and in memory."""
    settings = settings_from()
    with open_threads(database, settings, creates=False) as saver, open_store(store, database) as opened:
        known = thread_ids(saver) if wanted else []
        if missing := [thread for thread in wanted if thread not in known and ERASING + thread not in known]:
            raise InputError(f"there is no thread {missing[0]!r}; see turngraph threads")
        yield create_context_agent(
            UNNAMED, builtin_tools=["terminal", "memory"], settings=settings, checkpointer=saver, store=opened
        )


def _confirm(question: str, yes: bool) -> None:
    try:
        is_confirmed = yes or click.confirm(printable(f"{question} This cannot be undone."), err=True)
    except click.Abort:  # There is no input to answer with.
        is_confirmed = False
    if not is_confirmed:
        raise InputError("nothing was deleted; answer y, or pass --yes")


def _row(agent: ContextAgent, thread: str) -> tuple[str, str, int, str]:
    snapshot = agent.get_state(address(thread))
    messages = snapshot.values.get("messages", [])
    used = f"{datetime.fromisoformat(snapshot.created_at).astimezone():%Y-%m-%d %H:%M}" if snapshot.created_at else ""
    return thread, used, len(messages), one_line(text_of(messages[0]), _OPENING_CHARS) if messages else ""
