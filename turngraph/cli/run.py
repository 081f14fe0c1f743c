"""`turngraph run`: one turn, for a person or for a script."""

import asyncio
import os
import sys
import threading
from collections.abc import Iterator
from contextlib import nullcontext
from functools import partial
from typing import Any

import click

from turngraph.cli.display import Display, Writer
from turngraph.cli.keyboard import read_line
from turngraph.cli.outcome import RunOutcome
from turngraph.cli.session import Ask, open_session
from turngraph.cli.setup import TEXT
from turngraph.errors import InputError
from turngraph.state.answers import is_approval, is_bare_refusal
from turngraph.textfiles import MAX_FILE_BYTES, decode

_STDIN = 0
_SILENCE_SECONDS = 3
_ANSWERS_BYTES = 4096


def run_task(task: str | None, as_json: bool, reads_stdin: bool | None, **options: Any) -> None:
    outcome = RunOutcome()
    display = Display(shows_results=sys.stderr.isatty(), outcome=outcome)
    if as_json:
        display.writer = Writer()

    async def work(message: str, ask: Ask) -> None:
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
        if reads_stdin is False or (reads_stdin is None and task != "-" and os.isatty(_STDIN)):
            asyncio.run(work(_message(task, ""), read_line))
        else:
            text, answers = _piped(display, may_answer=reads_stdin is None and task not in (None, "-"))
            asyncio.run(work(_message(task, text), partial(_ask_after_pipe, iter(answers))))


def _message(task: str | None, piped: str) -> str:
    if task is not None and task != "-":
        return TEXT["task_with_input"].format(task=task, text=piped) if piped.strip() else task
    if not piped.strip():
        raise click.UsageError("Missing argument 'TASK'. Give one, or pipe it to standard input.")
    return piped


def _piped(display: Display, may_answer: bool) -> tuple[str, list[str]]:
    """The text for the model, and the answers to approvals.

    Lines are answers only if all of them are yes or no. Otherwise a document could give orders and approve them too.
    """
    data = _standard_input(display)
    lines = data[:_ANSWERS_BYTES].decode(errors="replace").split()
    is_endless = len(data) > MAX_FILE_BYTES
    if is_endless:
        lines = lines[:-1]  # The last may be cut.
    are_answers = may_answer and all(is_approval(line) or is_bare_refusal(line) for line in lines)
    if is_endless and are_answers and lines:  # As from `yes`.
        return "", lines
    if is_endless:
        raise InputError(f"standard input: is over the limit of {MAX_FILE_BYTES:,} bytes; name the file in the task")
    text = decode(data, "standard input", lambda problem: display.note(f"warning: {problem}", "yellow")).strip("\n")
    return text, lines if are_answers and len(data) <= _ANSWERS_BYTES else []


def _standard_input(display: Display) -> bytes:
    """All of it, however long that takes."""
    reminder = threading.Timer(_SILENCE_SECONDS, display.note, ["Waiting for standard input. --no-stdin skips it."])
    reminder.start()
    try:
        os.set_blocking(_STDIN, True)  # Another program may have left the pipe otherwise, and a read would end early.
        with open(_STDIN, "rb", closefd=False) as stdin:
            return stdin.read(MAX_FILE_BYTES + 1)
    except OSError:  # It is closed, or cannot be read, as under `nohup`.
        return b""
    finally:
        reminder.cancel()


async def _ask_after_pipe(answers: Iterator[str], question: str) -> str | None:
    """With no answer left, the terminal is asked, unless standard error, which shows the call, goes elsewhere."""
    if answer := next(answers, None):
        click.echo(question + answer, err=True)
        return answer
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
