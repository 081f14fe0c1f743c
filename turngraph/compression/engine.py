"""The interface of a compression engine, with the rules for when to compact that every engine starts from."""

from abc import ABC, abstractmethod
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any, Literal, NamedTuple

from langchain_core.messages import AIMessage, AnyMessage

from turngraph.compression.job import CompactionJob, CompactionPlan, Limits
from turngraph.compression.summary_request import SummaryRequest
from turngraph.settings import Settings
from turngraph.state.records import Trigger

EngineState = dict[str, Any]
Moment = Literal["preflight", "response"]

MIN_SAVING = 0.1
MAX_INEFFECTIVE = 2
TOLERATED_GROWTH_TOKENS = 4096
TOLERATED_GROWTH_SHARE = 0.05


@dataclass(frozen=True)
class Pressure:
    """How full the window is."""

    tokens: int
    """Before a request, our count of it. After a response, the provider's count of its prompt."""
    moment: Moment
    limits: Limits
    settings: Settings
    reported: int | None = None
    """The provider's last count, unless a compaction has changed the view since."""
    saved_from: int | None = None
    """On the first response after a compaction, the size of the request before it."""
    was_manual: bool = False
    """Whether that compaction was not meant to make room: the caller asked for it, or it was free."""
    idle_seconds: float = 0
    """Since the last request, if the provider has been caching."""
    is_cold: bool = False
    """Whether the cache has expired since then, so that rewriting history costs nothing."""


class Decision(NamedTuple):
    trigger: Trigger | None
    """None means no compaction now."""
    why: str


INEFFECTIVE = Decision(None, "ineffective")


class ContextEngine(ABC):
    """Decides when and how history shrinks. Only `compress` has to be written.

    An engine is created once and serves every thread, so it keeps nothing on itself: what it must
    remember goes in the JSON `state` that it returns, which is stored in the thread's checkpoint.
    """

    def on_session_start(self, thread_id: str) -> EngineState:
        """A thread's first turn."""
        return {}

    def update_from_response(self, state: EngineState, pressure: Pressure) -> EngineState:
        """After each response. A compaction is judged here, by the provider's own count."""
        if pressure.saved_from is None:
            return state
        is_poor = pressure.tokens > pressure.saved_from * (1 - MIN_SAVING)
        if is_poor and pressure.was_manual:  # The caller may compact a thread that has little to save.
            return state
        return {**state, "ineffective": state.get("ineffective", 0) + 1 if is_poor else 0}

    def should_compress(self, state: EngineState, pressure: Pressure) -> Decision:
        """Before each request and after each tool round. A request that cannot fit is compacted regardless."""
        tokens = pressure.tokens
        threshold = pressure.limits.threshold
        if tokens < threshold:
            return Decision(None, f"{tokens:,} tokens are under the threshold of {threshold:,}")
        if state.get("ineffective", 0) >= MAX_INEFFECTIVE:
            return INEFFECTIVE
        tolerated = max(TOLERATED_GROWTH_TOKENS, threshold * TOLERATED_GROWTH_SHARE)
        reported = pressure.reported
        if pressure.moment == "preflight" and reported and reported < threshold and tokens - reported <= tolerated:
            return Decision(None, f"the provider counted {reported:,} tokens, and little has been added since")
        trigger: Trigger = "preflight" if pressure.moment == "preflight" else "threshold"
        return Decision(trigger, f"{tokens:,} tokens reach the threshold of {threshold:,}")

    @abstractmethod
    def compress(self, job: CompactionJob) -> CompactionPlan:
        """Plan a smaller view with `PlanBuilder`. It calls no model: a plan that wants a summary says so.

        It may be asked for a plan that is not used, so it should change nothing outside itself.
        """

    def write_summary(self, request: SummaryRequest) -> str | AIMessage:
        """Override this to write summaries in place of the model. It may block, and may run in another thread.

        If it returns a model's reply, that reply's usage is counted in the report.
        """
        raise NotImplementedError("this engine leaves its summaries to the model")

    @property
    def writes_summaries(self) -> bool:
        return type(self).write_summary is not ContextEngine.write_summary

    def on_session_end(self, thread_id: str, messages: Sequence[AnyMessage]) -> None:  # noqa: B027 - optional
        """The thread is being deleted, or was left for a new one."""
