"""Every setting, from arguments, then `TURNGRAPH_*` variables, then `config.toml` in the home folder."""

import contextlib
import difflib
import json
import os
import tomllib
from collections.abc import Callable, Iterable, Mapping
from pathlib import Path
from typing import Annotated, Any, Literal, Self, get_args

from pydantic import (
    AfterValidator,
    BeforeValidator,
    Field,
    NonNegativeFloat,
    NonNegativeInt,
    PositiveFloat,
    PositiveInt,
    TypeAdapter,
    ValidationError,
    field_validator,
    model_validator,
)
from pydantic_settings import (
    BaseSettings,
    NoDecode,
    PydanticBaseSettingsSource,
    SettingsConfigDict,
    TomlConfigSettingsSource,
)

from turngraph.errors import InputError, SettingsError
from turngraph.state.prices import Price
from turngraph.textfiles import read_text

ENV_PREFIX = "TURNGRAPH_"


def _as_list(value: Any) -> Any:
    """In a variable, a list is JSON or names between commas."""
    if not isinstance(value, str):
        return value
    if value.lstrip().startswith("["):
        return json.loads(value)
    return [item.strip() for item in value.split(",") if item.strip()]


def _as_switch(value: Any) -> Any:
    """In a variable, a switch is `auto`, any of pydantic's words for a boolean, or a list."""
    if not isinstance(value, str):
        return value
    word = value.strip().lower()
    if word == "auto":
        return word
    with contextlib.suppress(ValidationError):
        return TypeAdapter(bool).validate_python(word)
    if "," in word or word.startswith("["):
        return _as_list(value)
    raise ValueError('should be "auto", on, off or a list of model names such as ["gpt"]')


Folder = Annotated[Path, AfterValidator(Path.expanduser)]
Names = Annotated[tuple[str, ...], NoDecode, BeforeValidator(_as_list)]
Dollars = Annotated[float, Field(gt=0, allow_inf_nan=False)]
Override = Literal[
    "context_window",
    "max_output_tokens",
    "max_steps",
    "compression_enabled",
    "context_engine",
    "compression_threshold",
    "early_compaction",
    "tail_share",
    "ephemeral_prompt",
]
SPEND_LIMITS = ("max_turn_dollars", "max_thread_dollars")
Share = Annotated[float, Field(gt=0, le=1)]
ModelSwitch = Annotated[Literal["auto"] | bool | tuple[str, ...], NoDecode, BeforeValidator(_as_switch)]


class Settings(BaseSettings):
    """How an agent builds its prompt, budgets its tools and compresses its history."""

    model_config = SettingsConfigDict(
        env_prefix=ENV_PREFIX, env_ignore_empty=True, extra="forbid", frozen=True, use_attribute_docstrings=True
    )

    home: Folder | None = None
    """Holds `config.toml`, `SOUL.md`, `skills/` and memory. The command line uses `~/.turngraph`."""
    cwd: Folder | None = None
    """Where project context files are looked for. Unset, none is read."""
    model: str | None = None
    """The model of the command line and of Studio."""
    base_url: str | None = None
    """The endpoint of a model given by name. Unset, `OPENAI_BASE_URL`."""
    context_window: Annotated[int, Field(ge=256)] | None = None
    """The model's window in tokens. Unset, its profile or the endpoint is asked."""
    max_output_tokens: PositiveInt | None = None
    """The cap on a reply, kept free in the window. Unset, the model's own cap."""
    max_steps: PositiveInt = 500
    """Model calls in one turn, after which the turn is stopped."""
    max_retries: NonNegativeInt = 3
    """Retries of a model call after a rate limit, a server error or a broken connection."""
    retry_seconds: NonNegativeFloat = 1.0
    """The first wait before a retry. It doubles each time; `Retry-After` overrides it."""
    download_vocabulary: bool = True
    """Fetch tiktoken's vocabulary in the background when it is missing, for later processes."""

    shared_threads: bool = False
    """Let any user run any thread, as in a group chat. Off, a thread belongs to its first named user."""
    single_user: bool = False
    """One person uses this agent, so `memory`, `session_search` and `skill_manage` work with no named user."""
    max_turn_dollars: Dollars | None = None
    """What one turn may cost in steps, summaries and sub-agents, after which it is stopped."""
    max_thread_dollars: Dollars | None = None
    """The same for a whole thread."""
    run_overrides: Annotated[tuple[Override, ...], NoDecode, BeforeValidator(_as_list)] = get_args(Override)
    """The settings that a run's context may change."""

    compression_enabled: bool = True
    """Compact automatically. Off, a full window is an error."""
    context_engine: str = "compressor"
    """The engine: `compressor`, `masking`, or an installed one."""
    compression_threshold: Share | None = None
    """The share of the usable window at which to compact, capped at 0.85. Unset, half but at least 64,000 tokens."""
    early_compaction: bool = True
    """Compact before the threshold when that is cheaper: after much resending, or when the cache has expired."""
    protect_first_n: NonNegativeInt = 3
    """Opening messages that stay in view through the first summary."""
    protect_last_n: NonNegativeInt = 8
    """Recent messages that stay in view whatever the tail budget."""
    tail_share: Share = 0.04
    """The share of the room for history kept as recent messages, untouched."""
    working_set_share: Annotated[float, Field(ge=0, le=0.5)] = 0.3
    """The share of the room for history kept as the newest text of the files being worked on."""
    keep_results: Names = ()
    """Tools whose newest result stays in view through compactions, as a loaded skill does."""
    auto_recall: bool = False
    """Show each new user message with the few passages that have left the view and match it."""
    model_summaries: bool = True
    """Ask a model to summarise what leaves the view. Off, the handoff is written by code alone."""
    summary_instructions: Annotated[str, Field(pattern=r"\S")] | None = None
    """What a summary should hold and how it is laid out, in place of the built-in instructions."""
    background_summaries: bool = True
    """Write a summary while the turn goes on, and wait for it only if the window fills first."""
    summary_cooldown_seconds: NonNegativeFloat = 600
    """How long automatic compaction waits after a summary has failed."""

    cache_marks: bool | None = None
    """Send `cache_control` marks. Unset, to Claude models only."""
    cache_ttl: Literal["5m", "1h"] = "5m"
    """The lifetime asked for in cache marks."""
    cached_price: Share = 0.1
    """The price of a cached prompt token, where an uncached one costs 1."""
    cache_write_price: PositiveFloat | None = None
    """The price of a token written to the cache. Unset, 1.25 for 5m and 2 for 1h."""
    output_price: PositiveFloat = 5.0
    """The price of an output token, where an uncached prompt token costs 1."""
    prices: dict[str, Price] = {}
    """By model: dollars for a million tokens, or the name of a model that costs the same."""

    load_soul: bool | None = None
    """Take the identity from `SOUL.md`. Unset, when there is a home folder."""
    skip_context_files: bool = False
    """Read no project context file, even with `cwd` set."""
    context_file_max_chars: PositiveInt | None = None
    """The cap on project context. Unset, it follows the window."""
    tool_use_enforcement: ModelSwitch = "auto"
    """Tell the model to act rather than announce: `auto`, on, off, or parts of model names."""
    execution_guidance: ModelSwitch = "auto"
    """Tell the model to check and finish its work: `auto`, on, off, or parts of model names."""
    environment_hints: bool | None = None
    """Describe the machine that tools run on. Unset, when there is a backend or `cwd`."""
    profile: str = "default"
    """The name of this set-up, stated with the environment."""
    platform: str | None = None
    """The channel that replies are read on, such as `cli` or `whatsapp`."""
    platform_hints: dict[str, str] = {}
    """Formatting advice by channel, added to the built-in advice or replacing it."""
    thread_id_in_prompt: bool = False
    """State the thread's id in the prompt. Threads then no longer share a cached prompt."""
    memory_enabled: bool = True
    """With the `memory` tool, keep the agent's notes in `MEMORY.md`."""
    user_profile_enabled: bool = True
    """With the `memory` tool, keep facts about the user in `USER.md`."""
    memory_max_chars: PositiveInt = 4000
    """The cap on each of the two memory files."""
    skill_dirs: Annotated[tuple[Folder, ...], NoDecode, BeforeValidator(_as_list)] = ()
    """Read-only skill folders besides `skills/` in the home folder."""
    disabled_skills: Names = ()
    """Skills that are neither listed nor loaded."""
    platform_disabled_skills: dict[str, tuple[str, ...]] = {}
    """More disabled skills, by channel."""
    folded_skill_categories: Names = ()
    """Categories listed by name only, without descriptions."""
    toolsets: dict[str, tuple[str, ...]] = {}
    """Named groups of tools, for skills that require a toolset or stand in for one."""

    max_output_chars: PositiveInt = 50_000
    """The most that one result of a built-in tool shows. The rest is paged or spilled."""
    max_lines: PositiveInt = 2000
    """The most lines in a page of `read_file`."""
    max_line_length: PositiveInt = 2000
    """Where `read_file` cuts a line."""
    result_thresholds: dict[str, PositiveInt] = {}
    """The characters over which a result is spilled, by tool name. The round's budget still holds."""
    preview_chars: PositiveInt = 1500
    """How much of a spilled result stays in view."""
    tool_listing_share: Annotated[float, Field(ge=0, le=1)] = 0.05
    """The share of the window that the list of deferred tools may take."""
    tool_listing_max_tokens: NonNegativeInt = 10_000
    """The cap on that list."""
    approve_commands: bool = True
    """Ask before a command, a change to a file, a private file's read or a destructive call."""
    command_timeout_seconds: PositiveFloat = 120
    """How long a `terminal` command may run."""
    backend_command: str | None = None
    """A prefix that runs commands elsewhere, such as `ssh build-box`. Unset, they run here."""
    mcp_servers: dict[str, dict[str, Any]] = {}
    """MCP servers for `chat` and `run`, by name."""
    mcp_config: Folder | None = None
    """A file with more of them, as another MCP client writes it. Unset, `mcp.json` in the home folder."""

    def __init__(self, **values: Any) -> None:
        _refuse_unknown(values, "Settings")
        variables = (name for name in os.environ if name.upper().startswith(ENV_PREFIX))
        _refuse_unknown((name[len(ENV_PREFIX) :].lower() for name in variables), f"{ENV_PREFIX}* variables")
        try:
            super().__init__(**values)
        except ValidationError as error:
            raise SettingsError(_explain(error, values)) from None
        except ValueError as error:  # a variable that should hold JSON
            raise SettingsError(str(error)) from None

    @classmethod
    def settings_customise_sources(
        cls,
        settings_cls: type[BaseSettings],
        init_settings: PydanticBaseSettingsSource,
        env_settings: PydanticBaseSettingsSource,
        dotenv_settings: PydanticBaseSettingsSource,
        file_secret_settings: PydanticBaseSettingsSource,
    ) -> tuple[PydanticBaseSettingsSource, ...]:
        return init_settings, env_settings, _ConfigFile(settings_cls, _config_path(init_settings()))

    @field_validator("*", mode="wrap")
    @classmethod
    def _no_switch_for_a_number(cls, given: Any, validate: Callable[[Any], Any]) -> Any:
        value = validate(given)
        if isinstance(given, bool) and not isinstance(value, bool):
            raise ValueError("should be a number")
        return value

    @model_validator(mode="after")
    def _reply_fits(self) -> Self:
        if self.context_window and self.max_output_tokens and self.max_output_tokens >= self.context_window:
            raise ValueError("max_output_tokens must be smaller than context_window")
        return self

    def changed(self, changes: Mapping[str, Any]) -> Self:
        """A validated copy. The environment and the file are not read again."""
        if not changes:
            return self
        _refuse_unknown(changes, "Settings")
        copy = self.model_copy(update=changes)
        try:
            for name, value in changes.items():
                self.__pydantic_validator__.validate_assignment(copy, name, value)
        except ValidationError as error:
            raise SettingsError(_explain(error, changes)) from None
        return copy


def _config_path(arguments: Mapping[str, Any]) -> Path | None:
    home = arguments.get("home", os.environ.get(f"{ENV_PREFIX}HOME"))
    if not home:
        return None
    path = Path(home).expanduser() / "config.toml"
    return path if os.path.lexists(path) else None


class _ConfigFile(TomlConfigSettingsSource):
    def _read_file(self, file_path: Any) -> dict[str, Any]:
        """The library's own reader refuses a file as Windows saves it, and does not name the file in its errors."""
        try:
            values = tomllib.loads(read_text(file_path))
        except InputError as error:
            raise SettingsError(str(error)) from None
        except (tomllib.TOMLDecodeError, RecursionError) as error:
            raise SettingsError(f"{file_path}: is not valid TOML: {error}") from None
        if "home" in values:
            raise SettingsError(f"{file_path}: home says where this file is, so set it with {ENV_PREFIX}HOME instead")
        _refuse_unknown(values, str(file_path))
        return values


def _refuse_unknown(names: Iterable[str], source: str) -> None:
    for name in names:
        if name not in Settings.model_fields:
            near = difflib.get_close_matches(name.lower(), Settings.model_fields, n=1)
            raise SettingsError(
                f"{source}: unknown setting {name!r}" + (f"; did you mean {near[0]!r}?" if near else "")
            )


def _explain(error: ValidationError, arguments: Mapping[str, Any]) -> str:
    problem = error.errors()[0]
    message = problem["msg"].removeprefix("Value error, ")
    if not problem["loc"]:
        return message
    name = str(problem["loc"][0])
    variable = ENV_PREFIX + name.upper()
    source: object = "Settings"
    if name not in arguments:
        source = variable if os.environ.get(variable) else _config_path(arguments)
    return f"{source}: bad value {problem['input']!r:.80} for {name}: {message}"
