"""Finding the servers in a file of any MCP client: Claude Code, VS Code, Cursor, Codex, Gemini CLI and others."""

import json
import os
import re
import tomllib
from pathlib import Path
from typing import Any

from turngraph.errors import InputError
from turngraph.settings import Settings
from turngraph.textfiles import Warn, read_text
from turngraph.tools.mcp_entry import Server, Source, server_of

_TABLES = ("mcpServers", "mcp_servers", "servers")
_ADDRESSES = {"command", "url", "httpUrl", "serverUrl"}
_EXCLUDED = ("disabledMcpServers", "disabledMcpjsonServers", "excludeMCPServers")
_CLAUDE_SETTINGS = (".claude/settings.json", ".claude/settings.local.json")
_GEMINI_SWITCHES = "mcp-server-enablement.json"
# A string or a comment that is never closed still matches, so that no text is scanned twice.
_STRING = r'("(?:[^"\\\n]|\\.)*+"?)'
_COMMENT = re.compile(_STRING + r"|//[^\n]*|/\*.*?(?:\*/|\Z)", re.DOTALL)
_TRAILING_COMMA = re.compile(_STRING + r"|,(?=\s*+[\]}])", re.DOTALL)
# What comes along when a config is copied from a README or a web page.
_CODE_FENCE = re.compile(r"\A\s*+```\w*|```\s*+\Z")
_NO_BREAK_SPACE = re.compile(_STRING + r"|'[^'\n]*+'|(\u00a0)")


def configured_servers(settings: Settings, warn: Warn) -> dict[str, Server]:
    """From the file, then the settings. No project's file is read unasked, since it names programs to run."""
    cwd = (settings.cwd or Path()).absolute()
    path = settings.mcp_config
    if not path and settings.home and os.path.lexists(settings.home / "mcp.json"):
        path = settings.home / "mcp.json"
    entries: dict[str, tuple[Any, Source]] = {}
    if path:
        try:
            found, source = _read_servers(path, cwd)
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


def _read_servers(path: Path, cwd: Path) -> tuple[dict[str, Any], Source]:
    """The file's entries by name, without those that it or the settings beside it list as switched off."""
    path = path.absolute()
    config = _read(path)
    mcp = _object(config, "mcp")
    project = _object(_object(config, "projects"), str(cwd))  # Claude Code keeps every project in one file.
    tables = [part[key] for part in (config, mcp, project) for key in _TABLES if key in part]
    if loose := _loose_servers(mcp) or (not tables and _loose_servers(config)):
        tables.append(loose)
    if not (tables or "mcp" in config) or not all(isinstance(table, dict) for table in tables):
        raise InputError(f'{path}: has no "mcpServers" or "servers" object')
    excluded = _excluded(path, config, project)
    allowed = _names(mcp, "allowed") | _names(config, "allowMCPServers")
    servers = {name: entry for table in tables for name, entry in table.items()}
    chosen = {name: servers[name] for name in servers if name.lower() not in excluded and name in (allowed or servers)}
    is_in_project = path.parent.name in (".vscode", ".cursor") and path.parent.parent != Path.home()
    workspace = path.parent.parent if is_in_project else cwd
    return chosen, Source(workspace, _input_defaults(config) | _input_defaults(mcp), path)


def _read(path: Path) -> dict[str, Any]:
    text = _CODE_FENCE.sub("", read_text(path))
    text = _NO_BREAK_SPACE.sub(lambda match: " " if match[2] else match[0], text)
    kind = "TOML" if path.suffix.lower() == ".toml" else "JSON"
    try:
        config = tomllib.loads(text) if kind == "TOML" else _parsed_json(text)
    except (ValueError, RecursionError) as error:
        raise InputError(f"{path}: is not valid {kind}: {error}") from None
    return config if isinstance(config, dict) else {}


def _parsed_json(text: str) -> Any:
    """Comments and trailing commas become spaces, so an error keeps its line and column.

    A JSON5 parser would also accept a Windows path with single backslashes, and silently drop them.
    """
    for pattern in (_COMMENT, _TRAILING_COMMA):
        text = pattern.sub(lambda match: match[1] or "\n".join(" " * len(line) for line in match[0].split("\n")), text)
    return json.loads(text if text.strip() else "{}", object_pairs_hook=_merged_tables)


def _merged_tables(pairs: list[tuple[str, Any]]) -> dict[str, Any]:
    """A table of servers that was pasted in a second time adds to the first. For any other key the last one holds."""
    merged: dict[str, Any] = {}
    for key, value in pairs:
        if key in _TABLES and isinstance(value, dict) and isinstance(merged.get(key), dict):
            merged[key].update(value)
        else:
            merged[key] = value
    return merged


def _loose_servers(part: dict[str, Any]) -> dict[str, Any]:
    """opencode puts its servers directly under `mcp`, and a Claude Code plugin puts them at the top of the file."""
    entries = {name: entry for name, entry in part.items() if name not in _TABLES and isinstance(entry, dict)}
    return {name: entry for name, entry in entries.items() if entry.keys() & _ADDRESSES}


def _excluded(path: Path, config: dict[str, Any], project: dict[str, Any]) -> set[str]:
    beside = [_read_beside(path, name) for name in _CLAUDE_SETTINGS] if path.name == ".mcp.json" else []
    listed = {name for part in (config, project, *beside) for key in _EXCLUDED for name in _names(part, key)}
    switches = _read_beside(path, _GEMINI_SWITCHES)
    switched_off = {name for name in switches if _object(switches, name).get("enabled") is False}
    return {name.lower() for name in listed | switched_off | _names(_object(config, "mcp"), "excluded")}


def _read_beside(path: Path, name: str) -> dict[str, Any]:
    return _read(path.parent / name) if os.path.lexists(path.parent / name) else {}


def _input_defaults(part: dict[str, Any]) -> dict[str, str]:
    inputs = part["inputs"] if isinstance(part.get("inputs"), list) else []
    return {str(one.get("id")): str(one["default"]) for one in inputs if isinstance(one, dict) and "default" in one}


def _object(part: dict[str, Any], key: str) -> dict[str, Any]:
    return value if isinstance(value := part.get(key), dict) else {}


def _names(part: dict[str, Any], key: str) -> set[str]:
    value = part.get(key) or []
    return set(map(str, value if isinstance(value, list | dict) else [value]))
