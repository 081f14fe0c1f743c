"""One agent on one thread, as `chat` and `run` use it."""

import os
import uuid
from collections.abc import AsyncIterator, Awaitable, Callable, Iterator
from contextlib import asynccontextmanager, contextmanager
from dataclasses import dataclass
from functools import partial
from typing import Any

from langchain.agents.middleware.human_in_the_loop import HITLRequest
from langchain_core.messages import AnyMessage, HumanMessage
from langchain_core.runnables import RunnableConfig
from langgraph.types import Command

from turngraph.cli.database import open_threads
from turngraph.cli.display import STREAM_MODES, Display, shown_action
from turngraph.cli.outcome import ModelError
from turngraph.cli.setup import TEXT, builtin_tools, create_agent, settings_from
from turngraph.compression.text import one_line
from turngraph.errors import InputError, SettingsError, TurngraphError
from turngraph.graph.agent import ContextAgent
from turngraph.models.failures import classify
from turngraph.models.openai_chat import OpenAIChat
from turngraph.prompt.environment import working_folder
from turngraph.runtime import savers
from turngraph.runtime.channels import NEWEST
from turngraph.runtime.models import ModelLike, chat_model
from turngraph.runtime.private import stored_values
from turngraph.settings import Settings
from turngraph.state.answers import as_decision
from turngraph.state.messages import PINNED, opens_turn, text_of
from turngraph.threads.find import checkpointer_of
from turngraph.tools.mcp import mcp_tools

Ask = Callable[[str], Awaitable[str | None]]
"""Puts a question to the user. None means that there is nobody to answer."""
_RECAP_CHARS = 60


def new_thread_id() -> str:
    return uuid.uuid4().hex[:8]


@dataclass
class Session:
    agent: ContextAgent
    make_agent: Callable[[ModelLike, Settings], ContextAgent]
    thread_id: str
    display: Display

    @property
    def settings(self) -> Settings:
        return self.agent.setup.settings

    @property
    def config(self) -> RunnableConfig:
        return {"configurable": {"thread_id": self.thread_id}}

    def change_model(self, name: str, window: str | None) -> None:
        """The thread goes on with another model. If that one cannot be used, nothing changes."""
        settings = self.settings.changed({"model": name, **({"context_window": window} if window else {})})
        self.agent = self.make_agent(_usable_model(settings), settings)
        self.display.status = ""

    async def continue_last_thread(self) -> None:
        folder = working_folder(self.agent.setup.backend, self.settings.cwd) or ""
        self.thread_id = _last_thread_in(folder, checkpointer_of(self.agent))
        last = await self._last_message()
        recap = one_line(text_of(last), _RECAP_CHARS) if last else ""
        self.display.note(f"Continuing thread {self.thread_id}, last asked: {recap}")

    async def pin_last_message(self) -> None:
        if (last := await self._last_message()) is None:
            raise InputError("there is no message to pin yet; /pin MESSAGE sends a pinned one")
        pinned = last.model_copy(update={"additional_kwargs": {**last.additional_kwargs, PINNED: True}})
        await self.agent.aupdate_state(self.config, {"messages": [pinned]})
        self.display.note(f"Pinned: {one_line(text_of(last), _RECAP_CHARS)}")

    async def _last_message(self) -> AnyMessage | None:
        messages = (await self.agent.aget_state(self.config)).values.get("messages", [])
        return next(filter(opens_turn, reversed(messages)), None)

    async def turn(self, text: str, ask: Ask, is_pinned: bool = False) -> None:
        given: Any = {"messages": [HumanMessage(text, additional_kwargs={PINNED: True} if is_pinned else {})]}
        try:
            while given is not None:
                with self.explaining_errors():
                    async for mode, chunk in self.agent.astream(given, self.config, stream_mode=STREAM_MODES):
                        self.display.show(mode, chunk)
                waiting = (await self.agent.aget_state(self.config)).interrupts  # in the order of the calls
                answers = {interrupt.id: await self._approval(interrupt.value, ask) for interrupt in waiting}
                given = Command(resume=answers) if answers else None
        finally:
            self.display.writer.abandon()

    @contextmanager
    def explaining_errors(self) -> Iterator[None]:
        try:
            yield
        except TurngraphError:
            raise
        except Exception as error:
            raise ModelError(self._explained(error)) from error

    def _explained(self, error: Exception) -> str:
        failure = classify(error)
        model = self.agent.setup.model
        key = "OPENAI_API_KEY" if isinstance(model, OpenAIChat) else "its API key"
        endpoint = model.endpoint if isinstance(model, OpenAIChat) else self.settings.model
        message = self.agent.setup.redactor(failure.message)
        if failure.kind in ("network", "timeout"):
            return f"cannot reach {endpoint}, or lost it ({message}); check --base-url and that the server is up"
        if failure.kind == "authentication":
            return f"{endpoint} refused the key ({message}); check {key}"
        return f"the request to {endpoint} failed ({failure.kind.replace('_', ' ')}): {message}"

    async def _approval(self, request: HITLRequest, ask: Ask) -> dict[str, Any]:
        decisions = []
        for action in request["action_requests"]:
            self.display.note(shown_action(action), "yellow")
            question = "Run this command?" if action["name"] == "terminal" else "Allow this?"
            answer = await ask(f"{question} [y/N, or say why not] ")
            decisions.append(as_decision(answer))
            if answer is None:
                self.display.note("Declined, since there is no input to ask. --yes waives approval.")
            elif decisions[-1]["type"] != "approve":
                self.display.note("Declined. Only y or yes allows it.")
        return {"decisions": decisions}


def _last_thread_in(folder: str, saver: savers.Saver) -> str:
    """A thread from another folder is never chosen, since its commands and edits would land in the wrong project.

    Nor is that of a named user, which a program's database may also hold.
    """
    elsewhere = ""
    for thread in savers.thread_ids(saver):
        saved = savers.newest(saver, thread)
        prompt = saved and stored_values(saver, saved, {"cached_prompt": NEWEST})["cached_prompt"]
        if not prompt or not prompt.get("folder") or prompt["memory_namespace"]:
            continue
        if _real(prompt["folder"]) == _real(folder):
            return thread
        elsewhere = elsewhere or f"; the last one ran in {prompt['folder']}, and --thread {thread} continues it here"
    raise InputError(f"there is no thread to continue in {folder}{elsewhere}")


def _real(folder: str) -> str:
    """A folder on another machine is named by the command that reaches it, which is no path here."""
    return os.path.realpath(folder) if os.path.isabs(folder) else folder  # noqa: PTH117 - it need not be a path


def _usable_model(settings: Settings) -> ModelLike:
    model = chat_model(settings.model or "", settings)
    if isinstance(model, OpenAIChat):
        model.check_settings()
    if not settings.model:
        raise SettingsError("no model is named: pass --model, or set TURNGRAPH_MODEL")
    return model


@asynccontextmanager
async def open_session(
    display: Display,
    thread: str | None,
    yes: bool,
    tools: str | None,
    database: str | None,
    continues: bool = False,
    renders_markdown: bool = False,
    **options: Any,
) -> AsyncIterator[Session]:
    if continues and thread:
        raise SettingsError("--continue and --thread both choose the thread; pass only one of them")
    settings = settings_from(**options, approve_commands=False if yes else None)
    if renders_markdown:  # The usual hint for a terminal asks for plain text.
        hints = {"cli": TEXT["markdown_is_rendered"], **settings.platform_hints}
        settings = settings.changed({"platform_hints": hints})
    model = _usable_model(settings)
    names = builtin_tools(tools, settings)
    with open_threads(database, settings, creates=True) as saver:
        async with mcp_tools(settings, lambda problem: display.note(f"warning: {problem}", "yellow")) as deferred:
            make_agent = partial(create_agent, tool_names=names, deferred_tools=deferred, checkpointer=saver)
            session = Session(make_agent(model, settings), make_agent, thread or new_thread_id(), display)
            if continues:
                await session.continue_last_thread()
            yield session
