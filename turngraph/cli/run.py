"""`turngraph run`: one turn, for a person or for a script."""

import asyncio
import os
import sys
import threading
from contextlib import nullcontext
from typing import Any

import click

from turngraph.cli.display import Display
from turngraph.cli.keyboard import read_line
from turngraph.cli.outcome import RunOutcome
from turngraph.cli.session import open_session
from turngraph.cli.text import TEXT
from turngraph.cli.writers import NoText
from turngraph.errors import InputError
from turngraph.textfiles import MAX_FILE_BYTES, decode

_STDIN = 0
_SILENCE_SECONDS = 3


def run_task(task: str | None, as_json: bool = False, reads_stdin: bool | None = None, **options: Any) -> None:
    outcome = RunOutcome()
    display = Display(shows_results=sys.stderr.isatty(), outcome=outcome)
    if as_json:
        display.writer = NoText()
    if reads_stdin is None:
        reads_stdin = task == "-" or not os.isatty(_STDIN)
    ask = _ask_at_terminal if reads_stdin else read_line  # No line of a piped text may approve a command.

    async def work(message: str) -> None:
        async with open_session(display, **options) as session:
            outcome.thread = session.thread_id
            outcome.model = session.settings.model
            try:
                await session.turn(message, ask)
            except asyncio.CancelledError:
                display.note(f"Stopped. Continue with --thread {session.thread_id}")
                raise
            display.note(f"{display.status} · thread {session.thread_id}")
            outcome.refuse_unless_whole()

    with outcome.printed() if as_json else nullcontext():
        if task is not None and not task.strip():
            raise InputError("the task is empty")
        asyncio.run(work(_message(task, _standard_input(display) if reads_stdin else "")))


def _message(task: str | None, piped: str) -> str:
    if task is not None and task != "-":
        return TEXT["task_with_input"].format(task=task, text=piped) if piped.strip() else task
    if not piped.strip():
        raise click.UsageError("Missing argument 'TASK'. Give one, or pipe it to standard input.")
    return piped


def _standard_input(display: Display) -> str:
    """All of it, however long that takes."""
    reminder = threading.Timer(_SILENCE_SECONDS, display.note, ["Waiting for standard input. --no-stdin skips it."])
    reminder.start()
    try:
        os.set_blocking(_STDIN, True)  # Another program may have left the pipe otherwise, and a read would end early.
        with open(_STDIN, "rb", closefd=False) as stdin:
            data = stdin.read(MAX_FILE_BYTES + 1)
    except OSError:  # It is closed, or cannot be read, as under `nohup`.
        return ""
    finally:
        reminder.cancel()
    if len(data) > MAX_FILE_BYTES:
        advice = "name the file in the task, or pass --no-stdin if it holds answers to approvals"
        raise InputError(f"standard input: is over the limit of {MAX_FILE_BYTES:,} bytes; {advice}")
    return decode(data, "standard input", lambda problem: display.note(f"warning: {problem}", "yellow")).strip("\n")


async def _ask_at_terminal(question: str) -> str | None:
    """The user must be able to see the command, so nobody is asked if standard error goes elsewhere."""
    if not sys.stderr.isatty():
        return None
    try:
        terminal = os.open("/dev/tty", os.O_RDONLY)
    except OSError:
        return None
    try:
        return await read_line(question, terminal)
    finally:
        os.close(terminal)
