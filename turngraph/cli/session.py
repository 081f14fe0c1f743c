"""One agent on one thread, as `chat` and `run` use it."""

import uuid
from collections.abc import AsyncIterator, Awaitable, Callable
from contextlib import asynccontextmanager
from functools import partial
from pathlib import Path
from typing import Any

from langchain.agents.middleware.human_in_the_loop import HITLRequest
from langchain_core.runnables import RunnableConfig
from langgraph.types import Command

from turngraph.cli.display import STREAM_MODES, Display, shown_action
from turngraph.cli.earlier_threads import last_thread_in, make_searchable
from turngraph.cli.manual import manual_access
from turngraph.cli.outcome import ModelError
from turngraph.cli.setup import builtin_tools, open_threads, settings_from
from turngraph.cli.text import TEXT
from turngraph.compression.text import one_line
from turngraph.errors import SettingsError, TurngraphError
from turngraph.graph.agent import ContextAgent
from turngraph.graph.create import create_context_agent
from turngraph.models.failures import classify
from turngraph.models.openai_chat import OpenAIChat
from turngraph.prompt.environment import working_folder
from turngraph.runtime.checkpointer import SqliteCheckpointer
from turngraph.runtime.models import ModelLike, chat_model
from turngraph.settings import Settings
from turngraph.state.answers import as_decision
from turngraph.state.messages import opens_turn, text_of
from turngraph.tools.history import SESSION_SEARCH
from turngraph.tools.mcp import mcp_tools
from turngraph.tools.toolbox import DeferredTools

Ask = Callable[[str], Awaitable[str | None]]
"""Puts a question to the user. None means that there is nobody to answer."""
AgentMaker = Callable[[ModelLike, Settings], ContextAgent]
_RECAP_CHARS = 60


def new_thread_id() -> str:
    return uuid.uuid4().hex[:8]


class Session:
    def __init__(self, agent: ContextAgent, make_agent: AgentMaker, thread_id: str, display: Display) -> None:
        self.agent = agent
        self.thread_id = thread_id
        self.display = display
        self._make_agent = make_agent

    @property
    def settings(self) -> Settings:
        return self.agent.setup.settings

    @property
    def config(self) -> RunnableConfig:
        return {"configurable": {"thread_id": self.thread_id}}

    def change_model(self, name: str, window: str | None) -> None:
        """The thread goes on with another model. If that one cannot be used, nothing changes."""
        settings = self.settings.changed({"model": name, **({"context_window": window} if window else {})})
        self.agent = self._make_agent(_usable_model(settings), settings)
        self.display.status = ""

    async def continue_last_thread(self, saver: SqliteCheckpointer) -> None:
        self.thread_id = last_thread_in(working_folder(self.agent.setup.backend, self.settings.cwd) or "", saver)
        messages = (await self.agent.aget_state(self.config)).values.get("messages", [])
        request = next((text_of(message) for message in reversed(messages) if opens_turn(message)), "")
        self.display.note(f"Continuing thread {self.thread_id}, last asked: {one_line(request, _RECAP_CHARS)}")

    async def turn(self, text: str, ask: Ask) -> None:
        given: Any = {"messages": [{"role": "user", "content": text}]}
        try:
            while given is not None:
                async for mode, chunk in self.agent.astream(given, self.config, stream_mode=STREAM_MODES):
                    self.display.show(mode, chunk)
                waiting = (await self.agent.aget_state(self.config)).interrupts  # in the order of the calls
                answers = {interrupt.id: await self._approval(interrupt.value, ask) for interrupt in waiting}
                given = Command(resume=answers) if answers else None
        except TurngraphError:
            raise
        except Exception as error:
            raise ModelError(self._explained(error)) from error
        finally:
            self.display.writer.abandon()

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

    def _explained(self, error: Exception) -> str:
        failure = classify(error)
        model = self.agent.setup.model
        is_ours = isinstance(model, OpenAIChat)
        endpoint = model.endpoint if isinstance(model, OpenAIChat) else self.settings.model
        message = self.agent.setup.redactor(failure.message)
        if failure.kind in ("network", "timeout"):
            return f"cannot reach {endpoint}, or lost it ({message}); check --base-url and that the server is up"
        if failure.kind == "authentication":
            return f"{endpoint} refused the key ({message}); check {'OPENAI_API_KEY' if is_ours else 'its API key'}"
        return f"the request to {endpoint} failed ({failure.kind.replace('_', ' ')}): {message}"


def _usable_model(settings: Settings) -> ModelLike:
    model = chat_model(settings.model or "", settings)
    if isinstance(model, OpenAIChat):
        model.check_settings()
    if not settings.model:
        raise SettingsError("no model is named: pass --model, or set TURNGRAPH_MODEL")
    return model


def _make_agent(
    names: list[Any], deferred: DeferredTools, saver: SqliteCheckpointer, model: ModelLike, settings: Settings
) -> ContextAgent:
    manual = manual_access(names, settings)
    return create_context_agent(
        model,
        manual.tools,
        guidance=manual.guidance,
        builtin_tools=names,
        deferred_tools=deferred,
        settings=settings,
        checkpointer=saver,
    )


@asynccontextmanager
async def open_session(
    display: Display,
    thread: str | None,
    yes: bool,
    tools: str | None,
    database: Path | None,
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
    with open_threads(database, settings) as saver:
        if SESSION_SEARCH in names:
            make_searchable(saver)
        async with mcp_tools(settings, lambda problem: display.note(f"warning: {problem}", "yellow")) as deferred:
            make_agent = partial(_make_agent, names, deferred, saver)
            session = Session(make_agent(model, settings), make_agent, thread or new_thread_id(), display)
            if continues:
                await session.continue_last_thread(saver)
            yield session
