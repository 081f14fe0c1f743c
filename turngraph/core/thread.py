"""The values that every decision takes and returns: an agent's setup, a thread's state, a run, and an outcome."""

import time
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field, replace
from functools import cached_property
from typing import Any, Generic, Literal, TypeVar, Unpack, cast

from langchain_core.messages import AnyMessage
from langchain_core.runnables import Runnable, RunnableConfig

from turngraph.backends import Backend
from turngraph.compression.engine import ContextEngine
from turngraph.compression.engines import engine_named
from turngraph.compression.plan.digests import Digester
from turngraph.compression.redaction import Redactor
from turngraph.compression.roles import GUESSED, ToolRoles
from turngraph.compression.view.cache import RunViews, ViewCache
from turngraph.compression.view.view import still_applies
from turngraph.core.request_log.writing import SentRequest
from turngraph.models.providers.base import Provider
from turngraph.prompt.builder import ExternalMemory
from turngraph.prompt.memory import Memory, User
from turngraph.recall.index import RecallIndexes
from turngraph.recall.sessions import ThreadReader
from turngraph.settings import Settings
from turngraph.state.events import Event
from turngraph.state.records import Compaction, Learned, Meter, Prompt
from turngraph.storage.shelf import Shelf
from turngraph.tools.catalog import Catalog
from turngraph.tools.schemas import AnyTool
from turngraph.tools.spill import MAX_RESULT_CHARS
from turngraph.tools.toolbox import Toolbox

T = TypeVar("T")
Content = str | list[Any]
"""A message's content: text, or content blocks."""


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


@dataclass(frozen=True)
class ThreadState:
    """What the checkpoint holds. A decision returns a changed copy, and its host saves the difference."""

    transcript: Sequence[AnyMessage]
    prompt: Prompt | None
    compaction: Compaction
    meter: Meter

    @cached_property
    def record(self) -> Compaction:
        """The compaction in force: none, once the caller has removed the message that it starts from."""
        return self.compaction if still_applies(self.compaction, self.transcript) else {}

    def noting(self, **values: Unpack[Meter]) -> "ThreadState":
        """The thread with these values in its meter."""
        return replace(self, meter={**self.meter, **values})

    def forgetting(self, *keys: str) -> "ThreadState":
        return replace(self, meter=cast(Meter, {key: value for key, value in self.meter.items() if key not in keys}))

    def counting(self, counter: Literal["steps", "turn_steps", "passes", "refusals"]) -> "ThreadState":
        """The thread with one more on a counter."""
        meter = self.meter.copy()
        meter[counter] = meter.get(counter, 0) + 1
        return replace(self, meter=meter)

    def learning(self, **facts: Unpack[Learned]) -> "ThreadState":
        return self.noting(learned={**self.learned, **facts})

    @property
    def learned(self) -> Learned:
        return self.meter.get("learned", {})

    @property
    def is_cooling_down(self) -> bool:
        """Whether a summary has failed so lately that no other is asked for."""
        return time.time() < self.meter.get("cooldown_until", 0)

    def with_transcript(self, transcript: Sequence[AnyMessage]) -> "ThreadState":
        return replace(self, transcript=transcript)


@dataclass(frozen=True)
class Run:
    """What a host supplies for one node or hook."""

    setup: Setup
    thread_id: str
    settings: Settings
    """The agent's settings, with this run's overrides."""
    provider: Provider
    """The model of this run, or the one that middleware or a fallback has switched to."""
    tools: Sequence[AnyTool]
    """The host's tools. Ours are added to them in each request."""
    shelf: Shelf
    indexes: RecallIndexes
    emit: Callable[[Event], None]
    events: Callable[[], Sequence[Event]]
    """All of the thread's, with those of this node."""
    log_request: Callable[[SentRequest], None]
    summary_provider: Provider | None = None
    prompt_model: str = ""
    """The model that the system prompt is written for. Middleware that switches models does not change it."""
    host_prompt: Content | None = None
    """The caller's part of the system prompt, where middleware has a say in it. None keeps the stored text."""
    ephemeral_prompt: str = ""
    appended: Sequence[AnyMessage] = ()
    """Messages that middleware puts after the history, for this request only."""
    added_tokens: Callable[[], int] = int
    """What other middleware adds to a request out of our sight, as last measured."""
    memory: Memory | None = None
    user: User = field(default_factory=User)
    read_thread: ThreadReader = list
    """Reads the user's other threads from the checkpointer."""
    inbox: Shelf | None = None
    """Where steering waits. None for an agent that the user does not talk to."""
    config: Callable[[], RunnableConfig] = RunnableConfig
    """Makes the config for a summary's model call, which keeps its tokens out of the caller's stream."""
    has_next_turn: bool = False
    """Whether the thread is kept, and so can use a summary that is finished after this run."""
    is_checkpointed: bool = False
    views: RunViews = field(default_factory=lambda: RunViews(ViewCache()))

    @property
    def engine(self) -> ContextEngine:
        return self.setup.engine_for(self.settings)

    @cached_property
    def catalog(self) -> Catalog:
        return self.setup.toolbox.catalog()


@dataclass(frozen=True)
class Outcome(Generic[T]):
    thread: ThreadState
    value: T
    why: str = ""
    """The reason in a sentence, which the graph shows in `context_route`."""
