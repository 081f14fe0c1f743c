"""The commands that look without talking to a model: `prompt` and `report`."""

import re
import sys
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any

import click
from langchain_core.runnables import RunnableConfig
from rich.console import Console

from turngraph.cli.database import open_threads
from turngraph.cli.setup import builtin_tools, create_agent, settings_from
from turngraph.core.model_input import NextRequest
from turngraph.core.opening import prompt_builder
from turngraph.errors import InputError, SettingsError
from turngraph.models.tokens import count_text
from turngraph.models.windows import known_window
from turngraph.printable import printable
from turngraph.report.data import context_report
from turngraph.report.reader import UNNAMED, reader_of
from turngraph.report.records import Text
from turngraph.report.wording import notice_text
from turngraph.runtime.models import provider_of
from turngraph.runtime.run import thread_of
from turngraph.runtime.savers import thread_ids
from turngraph.textfiles import read_bytes, write_atomically
from turngraph.threads.find import Graph, agent_named


def show_prompt(tools: str | None, **options: Any) -> None:
    settings = settings_from(**options)
    agent = create_agent(settings.model or UNNAMED, settings, builtin_tools(tools, settings))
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
def saved_thread(thread: str, database: str | None) -> Iterator[tuple[Graph, RunnableConfig]]:
    """A graph that can read a saved thread, whichever program wrote it."""
    settings = settings_from()
    config: RunnableConfig = {"configurable": {"thread_id": thread}}
    with open_threads(database, settings, creates=False) as saver:
        if thread not in thread_ids(saver):
            raise InputError(f"there is no thread {thread!r}; see turngraph threads")
        yield reader_of(saver, config, settings), config


def write_report(thread: str, name: str | None, output: Path | None, database: str | None, text: Text) -> None:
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
