"""Tools from MCP servers. Needs the `mcp` extra."""

import asyncio
import json
import os
from collections.abc import AsyncIterator, Callable
from contextlib import asynccontextmanager
from importlib.util import find_spec
from typing import Any

from langchain_core.tools import BaseTool

from turngraph.errors import InputError
from turngraph.settings import Settings
from turngraph.textfiles import read_text

START_SECONDS = 30
_TRANSPORTS = {"http": "streamable_http", "streamable-http": "streamable_http"}
_FIELDS = {"stdio": ("command", "args", "env", "cwd")}
_REMOTE_FIELDS = ("url", "headers")

Warn = Callable[[str], None]


def configured_servers(settings: Settings, warn: Warn) -> dict[str, Any]:
    """From the JSON file, then the settings. No project's file is read unasked, since it names programs to run."""
    path, servers = settings.mcp_config or settings.home / "mcp.json", {}
    if settings.mcp_config or os.path.lexists(path):
        try:
            servers = {**json.loads(read_text(path))["mcpServers"]}
        except InputError as error:
            warn(str(error))
        except (ValueError, RecursionError) as error:
            warn(f"{path}: is not valid JSON: {error}")
        except (KeyError, TypeError):
            warn(f'{path}: has no "mcpServers" object')
    return servers | settings.mcp_servers


def _connection(server: Any) -> Any:
    if not isinstance(server, dict) or not server.keys() & {"command", "url"}:
        raise InputError('it needs a "command" or a "url"')
    if not isinstance(server.get("args", []), list):
        raise InputError('its "args" must be a list')
    transport = server.get("transport") or server.get("type") or ("stdio" if "command" in server else "http")
    transport = _TRANSPORTS.get(transport, transport)
    fields = {name: server[name] for name in _FIELDS.get(transport, _REMOTE_FIELDS) if name in server}
    return {"transport": transport, **({"args": []} if transport == "stdio" else {}), **fields}


async def _serve(name: str, server: Any, ready: asyncio.Future[list[BaseTool]], done: asyncio.Event) -> None:
    """Each server lives in a task of its own, so that its failure cannot cancel the others or the turn."""
    from langchain_mcp_adapters.sessions import create_session
    from langchain_mcp_adapters.tools import load_mcp_tools

    try:
        async with create_session(_connection(server)) as session:
            await session.initialize()
            ready.set_result([_renamed(tool, name) for tool in await load_mcp_tools(session)])
            await done.wait()
    except Exception as error:  # noqa: BLE001 - another program, failing in its own way
        cause: BaseException = error
        while isinstance(cause, BaseExceptionGroup):
            cause = cause.exceptions[0]
        if not ready.done():
            ready.set_exception(InputError(str(cause) or type(cause).__name__))


def _renamed(tool: Any, server: str) -> BaseTool:
    """The artifact is dropped: it repeats the result, and would carry an oversize one into the checkpoint whole."""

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
    servers = {
        n: s for n, s in configured_servers(settings, warn).items() if not (isinstance(s, dict) and s.get("disabled"))
    }
    if servers and find_spec("langchain_mcp_adapters") is None:
        warn("MCP servers are configured, but they need turngraph's mcp extra: pip install langchain-mcp-adapters")
        servers = {}
    loop, done = asyncio.get_running_loop(), asyncio.Event()
    ready: dict[str, asyncio.Future[list[BaseTool]]] = {name: loop.create_future() for name in servers}
    tasks = {name: loop.create_task(_serve(name, server, ready[name], done)) for name, server in servers.items()}
    try:
        if ready:
            await asyncio.wait(ready.values(), timeout=START_SECONDS)
        tools: list[BaseTool] = []
        for name, started in ready.items():
            if started.done() and not started.exception():
                tools += started.result()
                continue
            tasks[name].cancel()
            why = started.exception() if started.done() else f"no answer in {START_SECONDS} seconds"
            warn(f"the MCP server {name} did not start: {why}")
        yield tools
    finally:
        done.set()
        for name, task in tasks.items():
            if not ready[name].done():
                task.cancel()
        await asyncio.gather(*tasks.values(), return_exceptions=True)
