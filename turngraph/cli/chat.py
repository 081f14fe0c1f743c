"""`turngraph chat`: turns and slash commands, from a keyboard or a pipe."""

import asyncio
import contextlib
import difflib
import os
import signal
import sys
from typing import Any

import click
from rich.console import Console

from turngraph.cli.display import Display, compaction_line
from turngraph.cli.keyboard import Keyboard, read_line
from turngraph.cli.session import Ask, Session, new_thread_id, open_session
from turngraph.core.effects import run_async
from turngraph.errors import InputError, TurngraphError
from turngraph.models.openai_chat import OpenAIChat
from turngraph.printable import printable
from turngraph.report.data import context_report
from turngraph.threads.aside import aask_aside
from turngraph.threads.compress import acompress
from turngraph.threads.manage import end_session, steer

_COMMANDS = ("/context", "/compress", "/new", "/exit")
_COMMANDS_LIKE_PATHS = ("/model", "/pin", "/btw")
HELP = (
    "/context  /compress [topic]  /pin [message]  /btw question  /model [name]  /new  /exit. "
    "Type during a turn to steer it; Ctrl-C stops it."
)


def run_chat(**options: Any) -> None:
    has_keyboard = os.isatty(0) and sys.stdout.isatty()

    async def work() -> None:
        async with open_session(Display(shows_results=True), renders_markdown=has_keyboard, **options) as session:
            session.display.note(f"Thread {session.thread_id}. {HELP}")
            chat = Chat(session)
            await (chat.at_keyboard() if has_keyboard else chat.from_pipe())
            session.display.note(f"Continue with --thread {session.thread_id}")

    asyncio.run(work())


class Chat:
    def __init__(self, session: Session) -> None:
        self.session = session
        self.display = session.display
        self.running: asyncio.Task[None] | None = None
        self._asides: set[asyncio.Task[None]] = set()

    async def at_keyboard(self) -> None:
        """The prompt stays open during a turn, so that the user can steer it."""
        with Keyboard(self.session) as keyboard:
            while True:
                try:
                    line = await keyboard.read()
                except KeyboardInterrupt:
                    await self._stop()
                    continue
                if line is None or line in ("/exit", "/quit"):
                    return await self._stop()
                if self.running and not self.running.done():
                    self._interject(line, keyboard.ask)
                elif line:
                    self.running = asyncio.create_task(self._reporting_errors(line, keyboard.ask))

    async def from_pipe(self) -> None:
        """Each line is a turn, and an error ends the run."""
        loop = asyncio.get_running_loop()
        while (line := await read_line("")) not in (None, "/exit", "/quit"):
            if not line:
                continue
            running = asyncio.create_task(self._handle(line, read_line))
            with contextlib.suppress(NotImplementedError):
                loop.add_signal_handler(signal.SIGINT, running.cancel)
            await asyncio.wait([running])
            with contextlib.suppress(NotImplementedError):
                loop.remove_signal_handler(signal.SIGINT)
            if running.cancelled():
                self.display.note("Stopped.")
            else:
                running.result()

    def _interject(self, line: str, ask: Ask) -> None:
        if _command_in(line) == "/btw":
            aside = asyncio.create_task(self._reporting_errors(line, ask))
            self._asides.add(aside)
            aside.add_done_callback(self._asides.discard)
        elif _command_in(line):
            self.display.note("Commands wait for the end of the turn; Ctrl-C stops it.")
        elif line:
            steer(self.session.agent, self.session.config, line)
            self.display.note("Sent to the running turn.")

    async def _stop(self) -> None:
        if self.running and self.running.cancel():
            await asyncio.wait([self.running])
            self.display.note("Stopped.")

    async def _reporting_errors(self, line: str, ask: Ask) -> None:
        try:
            await self._handle(line, ask)
        except TurngraphError as error:
            self.display.note(f"turngraph: {error}", "red")

    async def _handle(self, line: str, ask: Ask) -> None:
        session = self.session
        command = _command_in(line)
        rest = line.removeprefix(command or "").strip()
        if command is None or (command == "/pin" and rest):
            await session.turn(rest, ask, is_pinned=command == "/pin")
            self.display.note(self.display.status)
        elif command == "/pin":
            await session.pin_last_message()
        elif command == "/btw":
            with session.explaining_errors():
                reply = await aask_aside(session.agent, session.config, rest)
            self.display.writer.pause()
            click.echo(printable(reply.text), file=sys.stdout)
        elif command == "/compress":
            event = await acompress(session.agent, session.config, rest)
            self.display.note(compaction_line(event), "magenta")
            self.display.status = f"context {event['tokens_after']:,}"
        elif command == "/context":
            with (console := Console()).capture() as captured:
                console.print(context_report(session.agent, session.config, requests=False))
            click.echo(captured.get(), file=sys.stdout)
        elif command == "/model":
            self._model(line.split()[1:])
        elif command == "/new":
            await run_async(end_session(session.agent, session.config))
            session.thread_id = new_thread_id()
            self.display.status = ""
            self.display.note(f"Thread {session.thread_id}.")
        else:
            self.display.note(HELP)

    def _model(self, words: list[str]) -> None:
        if len(words) > 2:
            raise InputError("/model takes a model's name, and its window in tokens if you want to set that too")
        if words:
            self.session.change_model(words[0], words[1] if len(words) == 2 else None)
        settings = self.session.settings
        model = self.session.agent.setup.model
        endpoint = f" at {model.endpoint}" if isinstance(model, OpenAIChat) else ""
        window = f", with the window set to {settings.context_window:,}" if settings.context_window else ""
        advice = "" if words else " /model NAME [WINDOW] changes it."
        self.display.note(f"The model is {settings.model}{endpoint}{window}.{advice}")


def _command_in(line: str) -> str | None:
    """A message may well start with a path, such as /etc/hosts or /tmp, so only what is near a command counts."""
    word = line.partition(" ")[0]
    is_short = len(line.split()) <= 2  # "/models holds what?" is a question, and "/modle gpt-5" is a slip.
    commands = (*_COMMANDS, *_COMMANDS_LIKE_PATHS) if is_short or word in _COMMANDS_LIKE_PATHS else _COMMANDS
    is_near = word.startswith("/") and (word == line or difflib.get_close_matches(word, commands, cutoff=0.75))
    return word if is_near and word[1:].isalpha() else None
