"""Reading the user's lines without stopping the event loop."""

import asyncio
import contextlib
import os
import sys
import threading
from contextlib import ExitStack, redirect_stderr, redirect_stdout
from typing import Self, TextIO, cast

import click
from prompt_toolkit import PromptSession
from prompt_toolkit.formatted_text import ANSI
from prompt_toolkit.patch_stdout import StdoutProxy
from prompt_toolkit.utils import is_dumb_terminal

from turngraph.cli.display import PlainText
from turngraph.cli.markdown import MarkdownText
from turngraph.cli.session import Session
from turngraph.printable import printable

_FRAME_SECONDS = 0.05


async def read_line(question: str, descriptor: int = 0) -> str | None:
    """A line of input, or None at its end. The reader is a daemon, so Ctrl-C need not wait for Enter."""
    click.echo(question, file=sys.stderr, nl=False)
    loop = asyncio.get_running_loop()
    line: asyncio.Future[str | None] = loop.create_future()

    def read() -> None:
        data = bytearray()
        with contextlib.suppress(OSError):  # unbuffered, since a daemon that holds stdin's lock breaks the exit
            while not data.endswith(b"\n") and (byte := os.read(descriptor, 1)):
                data += byte
        text = data.decode(errors="replace").strip() if data else None
        with contextlib.suppress(RuntimeError):  # the loop has closed
            loop.call_soon_threadsafe(lambda: None if line.done() else line.set_result(text))

    threading.Thread(target=read, daemon=True).start()
    answer = await line
    if question and not os.isatty(descriptor):
        click.echo(file=sys.stderr)
    return answer


class Keyboard:
    """A prompt with the status line under it. While a question is open, the next line answers that."""

    def __init__(self, session: Session) -> None:
        self._session = session
        self._stack = ExitStack()
        self._question = ""
        self._answer: asyncio.Future[str] | None = None
        self._prompt: PromptSession[str] = PromptSession(
            self._message, bottom_toolbar=self._status, erase_when_done=True
        )
        self._prompt.app.min_redraw_interval = _FRAME_SECONDS
        self._reply = MarkdownText(self._prompt.app.invalidate)

    def __enter__(self) -> Self:
        """What is printed from now on appears above the prompt, within a frame of leaving the preview."""
        above = cast(TextIO, self._stack.enter_context(StdoutProxy(_FRAME_SECONDS, raw=True)))
        self._stack.enter_context(redirect_stdout(above))
        self._stack.enter_context(redirect_stderr(above))
        self._session.display.writer = self._reply
        return self

    def __exit__(self, *_: object) -> None:
        self._session.display.writer = PlainText()
        self._stack.close()

    async def read(self) -> str | None:
        while True:
            try:
                line = (await self._prompt.prompt_async()).strip()
            except EOFError:
                return None
            print(f"{self._question or '> '}{line}")
            if self._answer is None or self._answer.done() or line.startswith("/"):
                return line
            self._answer.set_result(line)
            self._question = ""

    async def ask(self, question: str) -> str:
        self._question = question
        self._answer = asyncio.get_running_loop().create_future()
        self._prompt.app.invalidate()
        if is_dumb_terminal():  # It cannot draw the prompt again with the question in it.
            print(question)
        try:
            return await self._answer
        finally:
            self._question = ""
            self._prompt.app.invalidate()

    def _message(self) -> ANSI:
        return ANSI(self._reply.preview() + (self._question or "> "))

    def _status(self) -> str:
        session = self._session
        parts = (session.display.status, f"thread {session.thread_id}", session.settings.model)
        return printable(" · ".join(filter(None, parts)))
