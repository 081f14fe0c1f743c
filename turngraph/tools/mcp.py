"""Starting the configured MCP servers, and taking their tools. Needs the `mcp` extra."""

import asyncio
import logging
from collections.abc import AsyncIterator, Callable
from contextlib import asynccontextmanager
from importlib.util import find_spec
from typing import Any

from langchain_core.tools import BaseTool

from turngraph.errors import InputError
from turngraph.settings import Settings
from turngraph.textfiles import Warn
from turngraph.tools.catalog import INSTRUCTIONS
from turngraph.tools.mcp_calls import TIMEOUT, with_whole_calls
from turngraph.tools.mcp_entry import Server
from turngraph.tools.mcp_files import configured_servers

# Without a handler these print to standard error, and they quote addresses, headers and variables with their keys.
for _library in ("mcp", "langchain_mcp_adapters"):
    logging.getLogger(_library).addHandler(logging.NullHandler())


class _RunningServer:
    """Each server lives in a task of its own, so that its failure cannot cancel the others or the turn."""

    def __init__(self, name: str, server: Server, warn: Warn) -> None:
        self._name = name
        self._server = server
        self._warn = warn
        self._has_changed = asyncio.Event()
        self._listing = asyncio.Lock()
        self._session: Any = None
        self._instructions = ""
        self.tools: list[BaseTool] = []
        self.ready: asyncio.Future[None] = asyncio.get_running_loop().create_future()

    async def serve(self, done: asyncio.Event) -> None:
        from langchain_mcp_adapters.sessions import create_session

        failures = []
        for connection in self._server.connections:
            listening: Any = {**connection, "session_kwargs": {"message_handler": self._hear}}
            try:
                async with create_session(listening) as session:
                    self._session = session
                    self._instructions = (await session.initialize()).instructions or ""
                    await self._list_tools()
                    self.ready.set_result(None)
                    following = asyncio.create_task(self._follow_changes())
                    try:
                        await done.wait()
                    finally:
                        following.cancel()
            except Exception as error:  # noqa: BLE001 - another program, failing in its own way
                failures.append(_first_line(error))
            if self.ready.done():
                return
        self.ready.set_exception(InputError(self._server.without_secrets("; over SSE: ".join(dict.fromkeys(failures)))))

    async def _hear(self, message: Any) -> None:
        """This runs in the session's own reader, which must not wait for an answer from the server."""
        if getattr(getattr(message, "root", None), "method", "") == "notifications/tools/list_changed":
            self._has_changed.set()

    async def _follow_changes(self) -> None:
        while await self._has_changed.wait():
            await self._catch_up()

    async def _catch_up(self) -> None:
        async with self._listing:
            if not self._has_changed.is_set():
                return
            self._has_changed.clear()
            try:
                await asyncio.wait_for(self._list_tools(), self._server.entry.startup_timeout_sec)
            except Exception as error:  # noqa: BLE001 - the tools that it had stay
                why = self._server.without_secrets(_first_line(error))
                self._warn(f"the MCP server {self._name} did not list its changed tools: {why}")

    async def _list_tools(self) -> None:
        from langchain_mcp_adapters.tools import load_mcp_tools

        by_name = {tool.name: tool for tool in await load_mcp_tools(self._session)}
        self.tools = [self._as_ours(tool) for name, tool in by_name.items() if self._server.offers(name)]

    def _as_ours(self, given: BaseTool) -> BaseTool:
        """The artifact is dropped: it repeats the result, and would carry an oversize one into the checkpoint whole."""
        facts = {TIMEOUT: self._server.entry.call_seconds, INSTRUCTIONS: self._instructions}
        tool: Any = with_whole_calls(given.model_copy(update={"metadata": {**(given.metadata or {}), **facts}}))

        async def call(**arguments: Any) -> Any:
            content, _ = await tool.coroutine(**arguments)
            await self._catch_up()  # A tool that this call has added is there for the next step.
            return content

        changes = {"name": f"{self._name}__{tool.name}", "coroutine": call, "response_format": "content"}
        renamed: BaseTool = tool.model_copy(update=changes)
        return renamed


def _first_line(error: BaseException) -> str:
    while isinstance(error, BaseExceptionGroup):
        error = error.exceptions[0]
    return str(error).partition("\n")[0] or type(error).__name__


@asynccontextmanager
async def mcp_tools(settings: Settings, warn: Warn) -> AsyncIterator[Callable[[], list[BaseTool]] | list[BaseTool]]:
    """Keep the configured servers running inside the block, with a live list of tools. One that fails is a warning."""
    servers = configured_servers(settings, warn)
    if servers and find_spec("langchain_mcp_adapters") is None:
        warn("MCP servers are configured, but they need turngraph's mcp extra: pip install langchain-mcp-adapters")
        servers = {}
    loop = asyncio.get_running_loop()
    done = asyncio.Event()
    running = {name: _RunningServer(name, server, warn) for name, server in servers.items()}
    tasks = {name: loop.create_task(each.serve(done)) for name, each in running.items()}
    try:
        started: list[_RunningServer] = []
        began = loop.time()
        for name, each in running.items():
            seconds = servers[name].entry.startup_timeout_sec
            await asyncio.wait([each.ready], timeout=max(0, began + seconds - loop.time()))
            if each.ready.done() and not each.ready.exception():
                started.append(each)
                continue
            tasks[name].cancel()
            why = each.ready.exception() if each.ready.done() else f"no answer in {seconds:g} seconds"
            warn(f"the MCP server {name} did not start: {why}")
        yield (lambda: [tool for each in started for tool in each.tools]) if started else []
    finally:
        done.set()
        for name, task in tasks.items():
            if not running[name].ready.done():
                task.cancel()
        await asyncio.gather(*tasks.values(), return_exceptions=True)
