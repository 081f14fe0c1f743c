"""One MCP server's entry and its variables, in any client's spelling, and the connections that it stands for."""

import io
import json
import os
import re
import shlex
import shutil
from collections.abc import Mapping
from dataclasses import dataclass, field
from pathlib import Path
from typing import Annotated, Any

from dotenv import dotenv_values
from pydantic import AliasChoices, BaseModel, BeforeValidator, Field, ValidationError

from turngraph.compression.redaction import redact_secrets
from turngraph.errors import InputError
from turngraph.textfiles import read_text
from turngraph.tools.mcp_calls import DEFAULT_TIMEOUT_SECONDS

START_SECONDS = 30
_HTTP_THEN_SSE = ("streamable_http", "sse")
_TRANSPORTS = {
    "stdio": ("stdio",),
    "local": ("stdio",),
    "http": _HTTP_THEN_SSE,
    "streamablehttp": _HTTP_THEN_SSE,
    "remote": _HTTP_THEN_SSE,
    "sse": ("sse",),
    "websocket": ("websocket",),
    "ws": ("websocket",),
}
_AFTER_SCHEME = re.compile(r"(?<=://)[^\s'\"]+")
_SHORTEST_SECRET = 4
INPUT_PREFIX = "MCP_INPUT_"
_BRACED = r"\$\{(?P<braced>(?:[^{}]|\{[^{}]*+\})++)\}|\{(?P<opencode>(?:env|file):[^{}]++)\}"
_BARE = r"\$(?P<bare>[A-Z_][A-Z0-9_]*+)"
_GEMINI_VARIABLE = re.compile(rf"{_BRACED}|(?<!\$){_BARE}(?!\w)")
# Elsewhere a bare name must open the value, since passwords and shell scripts hold dollar signs too.
_VARIABLE = re.compile(rf"{_BRACED}|(?:\A|(?<=\ABearer )){_BARE}(?=\Z|/)")

Text = Annotated[str, BeforeValidator(lambda value: json.dumps(value) if isinstance(value, int | float) else value)]


@dataclass(frozen=True)
class Source:
    """Where a server's entry was written, which decides what its variables and relative paths mean."""

    workspace: Path
    inputs: dict[str, str] = field(default_factory=dict)
    """The defaults of VS Code's inputs, by id."""
    path: Path | None = None

    @property
    def is_vscode(self) -> bool:
        return self.path is not None and self.path.parent.name == ".vscode"

    @property
    def is_gemini(self) -> bool:
        return self.path is not None and self.path.parent.name == ".gemini"


@dataclass
class Variables:
    source: Source
    unset: set[str] = field(default_factory=set)
    used: set[str] = field(default_factory=set)
    """The values that were put in. Any of them may be a secret."""

    def expand(self, text: str, own: Mapping[str, str] | None = None) -> str:
        """A variable with no value stays as written. So does one that `own`, the server's environment, sets anew."""

        def replacement(match: re.Match[str]) -> str:
            name, has_default, default = match[match.lastgroup or 0].partition(":-")
            value = self._value_of(name)
            if own and own.get(name, value) != value:
                return match[0]
            if has_default and not value:
                return self.expand(default)
            if value is None:
                self.unset.add(name.removeprefix("env:"))
                return match[0]
            return value

        return (_GEMINI_VARIABLE if self.source.is_gemini else _VARIABLE).sub(replacement, text)

    def from_environment(self, names: Mapping[str, str]) -> dict[str, str]:
        """Each key with the value of the variable that it names. One that is unset is left out."""
        self.unset.update(name for name in names.values() if name not in os.environ)
        return {key: os.environ[name] for key, name in names.items() if name in os.environ}

    def path(self, text: str) -> Path:
        return self.source.workspace / _with_home(self.expand(text))

    def _value_of(self, name: str) -> str | None:
        workspace = self.source.workspace
        predefined = {
            "workspaceFolder": str(workspace),
            "workspaceRoot": str(workspace),
            "workspaceFolderBasename": workspace.name,
            "userHome": _with_home("~"),
            "pathSeparator": os.sep,
            "/": os.sep,
        }
        if name in predefined:
            return predefined[name]
        kind, _, rest = name.partition(":")
        if kind == "input" and rest:
            value: str | None = self._input(rest)
        elif kind == "file" and rest:
            folder = self.source.path.parent if self.source.path else workspace
            value = read_text(folder / _with_home(rest)).strip()
        else:
            fallback = str(workspace) if name == "CLAUDE_PROJECT_DIR" else None
            value = os.environ.get(name.removeprefix("env:"), fallback)
        self.used.add(value or "")
        return value

    def _input(self, name: str) -> str:
        """VS Code asks for an input in a dialog. Here it comes from the environment, or from its default."""
        variable = INPUT_PREFIX + re.sub(r"\W", "_", name).upper()
        if (value := os.environ.get(variable, self.source.inputs.get(name))) is None:
            raise InputError(f"it needs ${{input:{name}}}; set {variable} to the value")
        return value


def _with_home(path: str) -> str:
    return os.path.expanduser(path)  # noqa: PTH111 - `Path` would drop a leading "./", and raises for an unknown user


def _spelled(*names: str, default: Any = None) -> Any:
    return Field(default, validation_alias=AliasChoices(*names))


class _Switch(BaseModel):
    enabled: bool = True
    disabled: bool = False


class Entry(BaseModel):
    transport: str | None = _spelled("transport", "type", "transportType")
    command: str | list[Text] | None = None
    args: list[Text] = []
    env: dict[str, Text | None] = _spelled("env", "environment", default={})
    env_file: str | None = _spelled("envFile")
    env_vars: list[str] = []
    """Variables that are passed on under their own names."""
    cwd: str | None = None
    url: str | None = _spelled("httpUrl", "url", "serverUrl")
    headers: dict[str, Text] = _spelled("headers", "http_headers", default={})
    env_http_headers: dict[str, str] = {}
    """For each header, the variable that holds its value."""
    bearer_token_env_var: str | None = None
    only_tools: list[str] | None = _spelled("includeTools", "enabled_tools")
    hidden_tools: list[str] = _spelled("excludeTools", "disabled_tools", "disabledTools", default=[])
    startup_timeout_sec: float = Field(START_SECONDS, gt=0, allow_inf_nan=False)
    tool_timeout_sec: float | None = Field(None, gt=0, allow_inf_nan=False)
    timeout: float | None = Field(None, ge=0, allow_inf_nan=False)
    """Gemini CLI and opencode write it in milliseconds, and Cline in seconds."""

    @property
    def call_seconds(self) -> float:
        if self.tool_timeout_sec:
            return self.tool_timeout_sec
        seconds = self.timeout or DEFAULT_TIMEOUT_SECONDS
        return seconds / 1000 if seconds >= 1000 else seconds


@dataclass(frozen=True, repr=False)
class Server:
    entry: Entry
    connections: list[Any]
    """As `langchain-mcp-adapters` takes them, in the order in which to try them."""
    variables: Variables

    def offers(self, tool: str) -> bool:
        only = self.entry.only_tools
        return tool not in self.entry.hidden_tools and (only is None or tool in only)

    def without_secrets(self, text: str) -> str:
        """An error may quote the address, a header or a variable's value, and any of them may hold a key."""
        sent = [value for key in ("env", "headers") for value in self.connections[0].get(key, {}).values()]
        words = {word for value in (*self.variables.used, *sent) for word in value.split()}
        for word in sorted((word for word in words if len(word) >= _SHORTEST_SECRET), key=len, reverse=True):
            text = text.replace(word, "...")
        return redact_secrets(_AFTER_SCHEME.sub("...", text))


def server_of(given: Any, source: Source) -> Server | None:
    """None for a server that is switched off. Nothing else in its entry is then read."""
    if not isinstance(given, dict):
        raise InputError('it needs a "command" or a "url"')
    stated = {key: value for key, value in given.items() if value is not None}
    try:
        if (switch := _Switch.model_validate(stated)).disabled or not switch.enabled:
            return None
        entry = Entry.model_validate(stated)
    except ValidationError as error:  # Its own text would quote the value.
        problem = error.errors()[0]
        raise InputError(f'its "{problem["loc"][0]}" {problem["msg"].removeprefix("Input ")}') from None
    kind = entry.transport or ("stdio" if entry.command else "http")
    if not (transports := _TRANSPORTS.get(re.sub("[-_]", "", kind.strip().lower()))):
        raise InputError(f'its "type" should be stdio, http, sse or websocket, not {json.dumps(kind):.40}')
    variables = Variables(source)
    fields = _local(entry, variables) if "stdio" in transports else _remote(entry, variables)
    return Server(entry, [{"transport": transport, **fields} for transport in transports], variables)


def _local(entry: Entry, variables: Variables) -> dict[str, Any]:
    if not entry.command:
        raise InputError('it needs a "command"')
    saved = read_text(variables.path(entry.env_file)) if entry.env_file else ""
    env = {key: value for key, value in dotenv_values(stream=io.StringIO(saved)).items() if value is not None}
    env |= variables.from_environment({name: name for name in entry.env_vars})
    env |= {key: variables.expand(value) for key, value in entry.env.items() if value is not None}
    folder = entry.cwd or ("." if variables.source.is_vscode else None)
    cwd = variables.path(folder) if folder else None
    if cwd and not cwd.is_dir():
        raise InputError(f'its "cwd" is not a folder: {folder}')
    words = entry.command if isinstance(entry.command, list) else [entry.command.strip()]
    if len(words) == 1 and not entry.args and " " in words[0]:
        words = _words(words[0], _with_home(variables.expand(words[0], env)), cwd or Path())
    program, *args = (variables.expand(word, env) for word in (*words, *entry.args))
    return {"command": _with_home(program), "args": args, "env": env, "cwd": cwd}


def _words(command: str, program: str, cwd: Path) -> list[str]:
    """Cursor takes a whole command line as the command. The path of a program may hold spaces too."""
    if shutil.which(program) or shutil.which(cwd.absolute() / program):
        return [command]
    try:
        return shlex.split(command) or [command]
    except ValueError as error:
        raise InputError(f'its "command" cannot be split into words: {error}') from None


def _remote(entry: Entry, variables: Variables) -> dict[str, Any]:
    if not entry.url:
        raise InputError('it needs a "url"' if entry.transport else 'it needs a "command" or a "url"')
    headers = {key: variables.expand(value).strip() for key, value in entry.headers.items()}
    headers |= variables.from_environment(entry.env_http_headers)
    if entry.bearer_token_env_var:
        tokens = variables.from_environment({"Authorization": entry.bearer_token_env_var})
        headers |= {key: f"Bearer {token}".strip() for key, token in tokens.items()}
    return {"url": variables.expand(entry.url), **({"headers": headers} if headers else {})}
