"""The commands that look without talking to a model: `prompt`, `threads` and `report`."""

import re
import sys
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from datetime import datetime
from pathlib import Path
from typing import Any

import click
from langchain_core.runnables import RunnableConfig
from rich.console import Console

from turngraph.cli.manual import manual_access
from turngraph.cli.setup import builtin_tools, open_threads, settings_from
from turngraph.compression.text import one_line
from turngraph.core.model_input import NextRequest
from turngraph.core.opening import prompt_builder
from turngraph.errors import InputError, SettingsError
from turngraph.graph.agent import ContextAgent
from turngraph.graph.create import create_context_agent
from turngraph.models.tokens import count_text
from turngraph.models.windows import known_window
from turngraph.printable import printable
from turngraph.report.data import context_report, notice_text
from turngraph.report.reader import UNNAMED, reader_of
from turngraph.report.records import Text
from turngraph.report.table import table
from turngraph.runtime.models import provider_of
from turngraph.runtime.run import thread_of
from turngraph.state.messages import text_of
from turngraph.textfiles import read_bytes, write_atomically
from turngraph.threads.find import Graph, agent_named, saver_of
from turngraph.threads.manage import delete_thread
from turngraph.tools.toolbox import BuiltinName

_OPENING_CHARS = 50


def show_prompt(tools: str | None, **options: Any) -> None:
    settings = settings_from(**options)
    tool_names = builtin_tools(tools, settings)
    manual = manual_access(tool_names, settings)
    agent = create_context_agent(
        settings.model or UNNAMED, manual.tools, guidance=manual.guidance, builtin_tools=tool_names, settings=settings
    )
    try:
        window = settings.context_window or (settings.model and provider_of(agent.setup.model, {}, {}).window()) or None
    except SettingsError:  # There is no key, so the endpoint cannot be asked.
        window = known_window(settings.model or "")
    run = agent_named(agent, None).unsaved_run({})
    thread = thread_of({"context_meter": {"window": window}})
    request = NextRequest(run, thread)
    builder = prompt_builder(run, thread)
    blocks = list(builder.blocks())
    for block in blocks:
        size = f"{count_text(block.text):,} tokens" if block.text else f"absent: {block.why_absent}"
        click.secho(printable(f"── {block.name} ({block.tier}) · {size}"), bold=bool(block.text), dim=not block.text)
        if block.text:
            click.echo(printable(block.text) + "\n")
    total = sum(count_text(block.text) for block in blocks)
    assumed = "" if window else " (assumed)"
    click.echo(
        f"\n{total:,} tokens, and {request.offer.tokens:,} of tool schemas, "
        f"for a window of {request.limits.window:,}{assumed}."
    )
    for notice in builder.warnings:
        click.secho(printable(notice_text(notice)), err=True, fg="yellow")


@contextmanager
def _saved(
    database: Path | None, wanted: Sequence[str], tools: Sequence[BuiltinName] = ()
) -> Iterator[tuple[ContextAgent, list[str]]]:
    if database and not database.exists():
        raise InputError(f"{database}: no such file")
    settings = settings_from()
    with open_threads(database, settings) as saver:
        known = saver.thread_ids()
        if missing := [thread for thread in wanted if thread not in known]:
            raise InputError(f"there is no thread {missing[0]!r} in {saver.database.path}; see turngraph threads")
        yield create_context_agent(UNNAMED, builtin_tools=tools, settings=settings, checkpointer=saver), known


def _config(thread: str) -> RunnableConfig:
    return {"configurable": {"thread_id": thread}}


def manage_threads(delete: Sequence[str], database: Path | None) -> None:
    # With `terminal` the agent has a backend, on which a deleted thread's files are removed.
    with _saved(database, delete, ["terminal"]) as (agent, known):
        for thread in delete:
            delete_thread(agent, _config(thread))
            click.echo(printable(f"Deleted {thread}."))
        if not delete:
            columns = ("thread", "last used", ">messages", "first message")
            Console().print(
                table("Threads", columns, [_row(agent, thread) for thread in known]) if known else "No threads."
            )


def _row(agent: ContextAgent, thread: str) -> tuple[str, str, int, str]:
    snapshot = agent.get_state(_config(thread))
    messages = snapshot.values.get("messages", [])
    used = f"{datetime.fromisoformat(snapshot.created_at).astimezone():%Y-%m-%d %H:%M}" if snapshot.created_at else ""
    return thread, used, len(messages), one_line(text_of(messages[0]), _OPENING_CHARS) if messages else ""


@contextmanager
def saved_thread(thread: str, database: Path | None) -> Iterator[tuple[Graph, RunnableConfig]]:
    """A graph that can read a saved thread, whichever program wrote it."""
    with _saved(database, [thread]) as (agent, _):
        yield reader_of(saver_of(agent, _config(thread)), _config(thread), agent.setup.settings), _config(thread)


def write_report(
    thread: str, name: str | None, output: Path | None, database: Path | None, text: Text = "redacted"
) -> None:
    with saved_thread(thread, database) as (graph, config):
        report = context_report(graph, config, name)
    Console().print(report)
    write_page(output or default_page(re.sub(r"[^\w-]", "_", thread)[:100]), report.to_html(text))


def default_page(stem: str) -> Path:
    """A name that the user did not choose must not cost them a file."""
    path = Path(f"{stem}.html")
    if path.is_file() and b"<title>turngraph: " not in read_bytes(path, sys.maxsize):
        raise InputError(f"{path} exists and is not a turngraph page; name the page with --output")
    return path


def write_page(path: Path, html: str) -> None:
    if path.exists() and not path.is_file():  # a device or a pipe must be written to, not replaced
        path.write_text(html, encoding="utf-8")
    else:
        write_atomically(path, html)
    click.echo(printable(f"Wrote {path}"))
