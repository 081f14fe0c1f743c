"""What an agent is made of. One setup serves every thread, so nothing here belongs to a thread."""

from collections.abc import Mapping
from dataclasses import dataclass, field
from typing import Any

from langchain_core.runnables import Runnable

from turngraph.backends import Backend
from turngraph.compression.engine import ContextEngine
from turngraph.compression.engines import engine_named
from turngraph.compression.plan.digests import Digester
from turngraph.compression.redaction import Redactor
from turngraph.compression.roles import GUESSED, ToolRoles
from turngraph.compression.view.cache import ViewCache
from turngraph.prompt.builder import ExternalMemory
from turngraph.recall.index import RecallIndexes
from turngraph.settings import Settings
from turngraph.tools.spill import MAX_RESULT_CHARS
from turngraph.tools.toolbox import Toolbox


@dataclass(eq=False)
class Setup:
    name: str
    is_middleware: bool
    """As middleware, the system prompt is the host's, and we add only what our tools and markers need."""
    model: Runnable[Any, Any] | None
    """A middleware has none until it joins an agent, and takes the model of each request in its place."""
    summary_model: Runnable[Any, Any] | None
    settings: Settings
    toolbox: Toolbox
    system_prompt: str | None
    engine: ContextEngine | None
    backend: Backend | None
    has_memory: bool
    guidance: Mapping[str, str]
    digests: Mapping[str, Digester]
    redactor: Redactor
    external_memory: ExternalMemory | None
    roles: ToolRoles = GUESSED
    system_blocks: str | list[Any] | None = None
    """The caller's prompt, where it is not part of the stored one: as content blocks, or in a hand-written graph."""
    identity: str | None = None
    keeps_frame: bool = False
    """Whether middleware can change a request's prompt and tools, so that the last ones must be stored."""
    reviewed_tools: frozenset[str] | None = None
    """The tools that middleware asks the user about, which need not ask again."""
    has_masking_hooks: bool = False
    """Whether a hook may mask messages before the view is made. Spilled text, which it never saw, then stays out."""
    rivals_warning: str | None = None
    max_result_chars: int = MAX_RESULT_CHARS
    """A result over this size is spilled whatever the window, because the host would otherwise move it too."""
    indexes: RecallIndexes = field(default_factory=RecallIndexes)
    views: ViewCache = field(default_factory=ViewCache)

    def __post_init__(self) -> None:
        self.engine_for(self.settings)  # An unknown engine is an error now, and not at the first turn.

    def engine_for(self, settings: Settings) -> ContextEngine:
        """A run that names an engine overrides the one that the agent was given."""
        if self.engine and settings.context_engine == self.settings.context_engine:
            return self.engine
        return engine_named(settings.context_engine)
