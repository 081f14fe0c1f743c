"""The values that every decision takes and returns: a thread's saved state, a run's surroundings, an outcome."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, field, replace
from functools import cached_property
from typing import Any, Generic, TypeVar

from langchain_core.messages import AnyMessage
from langchain_core.runnables import RunnableConfig

from turngraph.compression.engine import ContextEngine
from turngraph.compression.view.cache import RunViews, ViewCache
from turngraph.compression.view.view import still_applies
from turngraph.core.request_log.writing import SentRequest
from turngraph.core.setup import Setup
from turngraph.models.providers.base import Provider
from turngraph.prompt.memory import Memory, User
from turngraph.recall.index import RecallIndexes
from turngraph.recall.sessions import ThreadReader
from turngraph.settings import Settings
from turngraph.state.events import Event
from turngraph.state.records import Compaction, Meter, Prompt
from turngraph.storage.shelf import Shelf
from turngraph.tools.catalog import Catalog
from turngraph.tools.schemas import AnyTool

T = TypeVar("T")
Content = str | list[Any]
"""A message's content: text, or content blocks."""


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

    def with_meter(self, meter: Meter) -> "ThreadState":
        return replace(self, meter=meter)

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
