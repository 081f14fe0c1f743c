"""Starting the configured MCP servers, and taking their tools. Needs the `mcp` extra."""

import asyncio
import logging
import os
from collections.abc import AsyncIterator, Callable
from contextlib import asynccontextmanager
from importlib.util import find_spec
from pathlib import Path
from typing import Any

from langchain_core.tools import BaseTool

from turngraph.errors import InputError
from turngraph.settings import Settings
from turngraph.tools.mcp_calls import with_whole_calls
from turngraph.tools.mcp_entry import Server, server_of
from turngraph.tools.mcp_files import Source, read_servers

Warn = Callable[[str], None]

# Without a handler these print to standard error, and they quote addresses, headers and variables with their keys.
for _library in ("mcp", "langchain_mcp_adapters"):
    logging.getLogger(_library).addHandler(logging.NullHandler())


def configured_servers(settings: Settings, warn: Warn) -> dict[str, Server]:
    """From the file, then the settings. No project's file is read unasked, since it names programs to run."""
    cwd = (settings.cwd or Path()).absolute()
    path = settings.mcp_config
    if not path and settings.home and os.path.lexists(settings.home / "mcp.json"):
        path = settings.home / "mcp.json"
    entries: dict[str, tuple[Any, Source]] = {}
    if path:
        try:
            found, source = read_servers(path, cwd)
            entries = {name: (entry, source) for name, entry in found.items()}
        except InputError as error:
            warn(str(error))
    entries |= {name: (entry, Source(cwd)) for name, entry in settings.mcp_servers.items()}
    servers = {}
    for name, (entry, source) in entries.items():
        try:
            server = server_of(entry, source)
        except (OSError, ValueError) as error:
            warn(f"the MCP server {name} did not start: {error}")
            continue
        if server:
            servers[name] = server
            for variable in sorted(server.variables.unset):
                warn(f"the MCP server {name} uses the variable {variable}, which is not set")
    return servers


async def _serve(name: str, server: Server, ready: asyncio.Future[list[BaseTool]], done: asyncio.Event) -> None:
    """Each server lives in a task of its own, so that its failure cannot cancel the others or the turn."""
    from langchain_mcp_adapters.sessions import create_session
    from langchain_mcp_adapters.tools import load_mcp_tools

    failures = []
    for connection in server.connections:
        try:
            async with create_session(connection) as session:
                await session.initialize()
                tools = await load_mcp_tools(session)
                ready.set_result([_renamed(tool, name) for tool in tools if server.offers(tool.name)])
                await done.wait()
        except Exception as error:  # noqa: BLE001 - another program, failing in its own way
            failures.append(_first_line(error))
        if ready.done():
            return
    ready.set_exception(InputError(server.without_secrets("; over SSE: ".join(dict.fromkeys(failures)))))


def _first_line(error: BaseException) -> str:
    while isinstance(error, BaseExceptionGroup):
        error = error.exceptions[0]
    return str(error).partition("\n")[0] or type(error).__name__


def _renamed(given: BaseTool, server: str) -> BaseTool:
    """The artifact is dropped: it repeats the result, and would carry an oversize one into the checkpoint whole."""
    tool: Any = with_whole_calls(given)

    async def call(**arguments: Any) -> Any:
        content, _ = await tool.coroutine(**arguments)
        return content

    renamed: BaseTool = tool.model_copy(
        update={"name": f"{server}__{tool.name}", "coroutine": call, "response_format": "content"}
    )
    return renamed


@asynccontextmanager
async def mcp_tools(settings: Settings, warn: Warn) -> AsyncIterator[list[BaseTool]]:
    """Start the configured servers, and keep them running inside the block. One that fails is only a warning."""
    servers = configured_servers(settings, warn)
    if servers and find_spec("langchain_mcp_adapters") is None:
        warn("MCP servers are configured, but they need turngraph's mcp extra: pip install langchain-mcp-adapters")
        servers = {}
    loop, done = asyncio.get_running_loop(), asyncio.Event()
    ready: dict[str, asyncio.Future[list[BaseTool]]] = {name: loop.create_future() for name in servers}
    tasks = {name: loop.create_task(_serve(name, server, ready[name], done)) for name, server in servers.items()}
    try:
        tools: list[BaseTool] = []
        began = loop.time()
        for name, started in ready.items():
            seconds = servers[name].entry.startup_timeout_sec
            await asyncio.wait([started], timeout=max(0, began + seconds - loop.time()))
            if started.done() and not started.exception():
                tools += started.result()
                continue
            tasks[name].cancel()
            why = started.exception() if started.done() else f"no answer in {seconds:g} seconds"
            warn(f"the MCP server {name} did not start: {why}")
        yield tools
    finally:
        done.set()
        for name, task in tasks.items():
            if not ready[name].done():
                task.cancel()
        await asyncio.gather(*tasks.values(), return_exceptions=True)
