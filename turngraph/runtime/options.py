"""The options that both hosts take, and the setup that they make."""

from collections.abc import Collection, Mapping, Sequence
from typing import Any

from langchain_core.embeddings import Embeddings
from typing_extensions import TypedDict

from turngraph.backends import Backend, CommandBackend, LocalBackend
from turngraph.compression.engine import ContextEngine
from turngraph.compression.plan.digests import Digester
from turngraph.compression.redaction import Redactor, redact_secrets
from turngraph.compression.roles import Kind, Role, ToolRoles
from turngraph.core.thread import Setup
from turngraph.errors import SettingsError
from turngraph.prompt.builder import ExternalMemory
from turngraph.recall.embedding import RedactedEmbeddings
from turngraph.runtime.models import ModelLike, chat_model
from turngraph.settings import Settings
from turngraph.tools.schemas import Schema, ToolLike
from turngraph.tools.toolbox import BuiltinName, DeferredTools, Toolbox

DEFAULT_NAME = "turngraph"
_KINDS: dict[str, tuple[type, str]] = {
    "settings": (Settings, "a turngraph.Settings"),
    "builtin_tools": (Collection, 'a list of names, such as ["terminal"]'),
    "history_tools": (Mapping, 'a dict, such as {"recall": None}'),
    "tool_roles": (Mapping, 'a dict, such as {"change_plan": "other"}'),
}


class ContextOptions(TypedDict, total=False):
    """The keyword arguments of `ContextMiddleware`, which the graph takes too. All are optional."""

    settings: Settings | None
    summary_model: ModelLike | None
    deferred_tools: DeferredTools | None
    """Tools behind `tool_search`: a list, or a function that returns the live list."""
    builtin_tools: Collection[BuiltinName]
    history_tools: Mapping[str, str | None] | None
    """Other names for `recall` and `read_result`. None in place of a name drops that tool."""
    engine: ContextEngine | None
    """Used in place of the one that the settings name."""
    backend: Backend | None
    """Where `terminal` and the file tools run."""
    embeddings: Embeddings | None
    """Makes `tool_search`, `recall` and `session_search` rank by meaning as well as by words."""
    guidance: Mapping[str, str] | None
    """Text for the prompt by tool name or pattern, shown only when such a tool is installed."""
    digests: Mapping[str, Digester] | None
    """By tool name, a function that says in a line what a call did."""
    tool_roles: Mapping[str, Kind | Role] | None
    """By tool name, what the tool does, so that nothing is guessed from its name."""
    redactor: Redactor | None
    external_memory: ExternalMemory | None


def refuse_unknown(options: Mapping[str, Any], known: type) -> None:
    if unknown := sorted(options.keys() - known.__annotations__.keys()):
        is_setting = unknown[0] in Settings.model_fields
        advice = (
            f"pass settings=Settings({unknown[0]}=...)"
            if is_setting
            else f"choose from {', '.join(known.__annotations__)}"
        )
        raise TypeError(f"unexpected keyword argument {unknown[0]!r}; {advice}")
    for name, (kinds, wanted) in _KINDS.items():
        if (given := options.get(name)) is not None and (not isinstance(given, kinds) or isinstance(given, str)):
            raise SettingsError(f"{name} must be {wanted}, not {type(given).__name__}")


def setup_from(
    options: ContextOptions,
    name: str = DEFAULT_NAME,
    model: ModelLike | None = None,
    tools: Sequence[ToolLike | Schema] = (),
    system_prompt: str | None = None,
) -> Setup:
    """With no model, it is the setup of a middleware."""
    settings = options.get("settings") or Settings()
    builtin = options.get("builtin_tools") or ()
    summary_model = options.get("summary_model")
    embeddings = options.get("embeddings")
    redactor = options.get("redactor") or redact_secrets
    return Setup(
        name=name,
        is_middleware=model is None,
        keeps_frame=model is None,
        model=None if model is None else chat_model(model, settings),
        summary_model=None if summary_model is None or summary_model is model else chat_model(summary_model, settings),
        settings=settings,
        toolbox=Toolbox(
            tools,
            builtin,
            options.get("deferred_tools") or (),
            RedactedEmbeddings(embeddings, redactor) if embeddings else None,
            options.get("history_tools") or {},
        ),
        system_prompt=system_prompt,
        engine=options.get("engine"),
        backend=options.get("backend") or _default_backend(builtin, settings),
        has_memory="memory" in builtin,
        guidance=options.get("guidance") or {},
        digests=options.get("digests") or {},
        roles=ToolRoles(options.get("tool_roles"), builtin),
        redactor=redactor,
        external_memory=options.get("external_memory"),
    )


def _default_backend(builtin: Collection[str], settings: Settings) -> Backend | None:
    if not {"terminal", "read_file", "write_file", "edit_file"} & set(builtin):
        return None
    return CommandBackend(settings.backend_command) if settings.backend_command else LocalBackend(settings.cwd)
