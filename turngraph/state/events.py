"""What a run tells its caller: on the `custom` stream, and afterwards under `context_events` in the state."""

from typing import Any, Literal, NotRequired

from typing_extensions import TypedDict

from turngraph.state.records import Trigger

EVENT_VERSION = 2


class _Stamped(TypedDict):
    agent: NotRequired[str]
    step: NotRequired[int]
    """As `request_at` counts: a step's own number, and for any other event that of the step which follows it."""
    version: NotRequired[int]


class StepEvent(_Stamped):
    """One model call."""

    type: Literal["step"]
    model: NotRequired[str]
    prompt_tokens: int
    cached_tokens: int
    written_tokens: int
    cache_seconds: NotRequired[float]
    """How long the written tokens stay cached, which decides their price."""
    output_tokens: int
    reported: bool
    """False when the provider gave no usable count, so `prompt_tokens` is ours."""
    window: int
    threshold: int
    miss: str | None
    """Why the request could not reuse the whole of the last one's cache."""


class SummaryUsage(TypedDict):
    model: NotRequired[str]
    calls: int
    prompt_tokens: int
    cached_tokens: int
    written_tokens: NotRequired[int]
    output_tokens: int


class CompactionEvent(_Stamped):
    """One compaction, whether or not it changed the view."""

    type: Literal["compaction"]
    trigger: Trigger
    changed: bool
    stages: list[str]
    tokens_before: int
    tokens_after: int
    messages_before: int
    messages_after: int
    removed: list[str]
    """The ids of the messages that left the view."""
    shortened: list[str]
    """The ids of the messages that stay in view in a shorter form."""
    summary: SummaryUsage | None
    note: str


class SpillEvent(_Stamped):
    """A tool result was replaced by a preview."""

    type: Literal["spill"]
    tool: str
    chars: int
    ref: str | None
    """None when the result could not be kept."""
    reason: str


class NoticeEvent(_Stamped):
    """Anything else that the caller should know, with its reason."""

    type: Literal[
        "warning",
        "truncation",
        "compaction_held",
        "retry",
        "model_error",
        "steering",
        "step_budget",
        "spend_limit",
        "recall",
    ]
    reason: str
    message: str
    usage: NotRequired["ModelUsage"]
    """In the warning about a reply that was discarded: what it cost."""


class SummaryEvent(_Stamped):
    """A background summary has started, is being waited for, or was not used. One that is used is in a compaction."""

    type: Literal["summary"]
    reason: Literal["started", "waiting", "unused"]
    message: str
    summary: SummaryUsage | None


class ModelUsage(TypedDict):
    model: str
    calls: int
    prompt_tokens: int
    cached_tokens: int
    written_tokens: int
    output_tokens: int


class SubagentEvent(_Stamped):
    """A tool call has called models itself, as a sub-agent does."""

    type: Literal["subagent"]
    tool: str
    call_id: str
    name: str
    """The sub-agent's name, or the tool's if it has none."""
    usage: list[ModelUsage]
    saved_at: NotRequired[list[list[str]]]
    """The thread id and the checkpoint namespace of each graph that called a model, where its requests can be read."""
    message: str


Event = SummaryEvent | StepEvent | CompactionEvent | SpillEvent | SubagentEvent | NoticeEvent


def upgraded_events(events: list[Any]) -> list[Any]:
    """Format 1 counted steps from zero. Its events come before all others in a thread."""
    if not events or "version" in events[0]:
        return events
    return [
        {"version": EVENT_VERSION, **event, "step": event.get("step", 0) + 1} if "version" not in event else event
        for event in events
    ]


def warning(reason: str, message: str) -> NoticeEvent:
    return {"type": "warning", "reason": reason, "message": message}


def summary_notice(
    reason: Literal["started", "waiting", "unused"], message: str, usage: SummaryUsage | None = None
) -> SummaryEvent:
    return {"type": "summary", "reason": reason, "message": message, "summary": usage}
