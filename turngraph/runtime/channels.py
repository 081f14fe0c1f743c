"""The graph's state, its input and a run's context."""

import sys
from collections.abc import Sequence
from importlib.metadata import entry_points
from typing import Annotated, Any

from langchain_core.messages import AnyMessage
from langgraph.channels.delta import DeltaChannel
from pydantic import Field, TypeAdapter, WithJsonSchema
from typing_extensions import TypedDict

from turngraph.compression.engines import ENTRY_POINT_GROUP
from turngraph.runtime.private import reduce_messages
from turngraph.settings import Settings
from turngraph.state.events import Event, upgraded_events
from turngraph.state.records import Compaction, Frame, LoggedRequest, Meter, Pass, Prompt, Route, StagedResult

# A snapshot copies the whole value, so we ask for none. LangGraph still takes one every 5,000 supersteps.
_NEVER = sys.maxsize


def _newest(old: Any, writes: Sequence[Any]) -> Any:
    return writes[-1] or {}


def _appended(old: list[Any], writes: Sequence[list[Any]]) -> list[Any]:
    return old + [item for write in writes for item in write]


def _appended_events(old: list[Event], writes: Sequence[list[Event]]) -> list[Event]:
    return upgraded_events(_appended(old, writes))


def _merged(old: dict[str, Any], writes: Sequence[dict[str, Any]]) -> dict[str, Any]:
    """Lists are added to, and any other value is replaced."""
    merged = {key: list(value) if isinstance(value, list) else value for key, value in old.items()}
    for write in writes:
        for key, value in write.items():
            if isinstance(value, list):
                merged.setdefault(key, []).extend(value)
            else:
                merged[key] = value
    if "context_events" in merged:
        merged["context_events"] = upgraded_events(merged["context_events"])
    return merged


def _staged(old: list[StagedResult], new: list[StagedResult] | None) -> list[StagedResult]:
    return [] if new is None else [*old, *new]


MESSAGES: DeltaChannel[Any] = DeltaChannel(reduce_messages, snapshot_frequency=_NEVER)  # type: ignore[arg-type]
NEWEST: DeltaChannel[Any] = DeltaChannel(_newest, snapshot_frequency=_NEVER)
"""A value that is stored only when it changes, and not with every checkpoint."""
APPENDED: DeltaChannel[Any] = DeltaChannel(_appended, snapshot_frequency=_NEVER)
"""A list of which only the new items are stored."""
EVENTS: DeltaChannel[Any] = DeltaChannel(_appended_events, snapshot_frequency=_NEVER)
MERGED: DeltaChannel[Any] = DeltaChannel(_merged, dict, snapshot_frequency=_NEVER)
"""The state of an embedded agent, in one key of its parent."""
PRIVATE_PREFIX = "turngraph_"
"""That key is the agent's name after this."""

Transcript = Annotated[list[AnyMessage], MESSAGES]


class TurnInput(TypedDict, total=False):
    messages: Transcript
    compress: Annotated[bool | str | None, Field(description="Compact now and start no turn: true, or a topic.")]


class TurnState(TurnInput, total=False):
    """Large values are delta channels, stored only when they change. Small ones are in every checkpoint."""

    cached_prompt: Annotated[Prompt, NEWEST]
    compaction: Annotated[Compaction, NEWEST]
    context_frame: Annotated[Frame, NEWEST]
    context_events: Annotated[list[Event], EVENTS]
    context_requests: Annotated[list[LoggedRequest], APPENDED]
    context_meter: Meter
    context_route: Route
    compaction_pass: Pass
    staged_results: Annotated[list[StagedResult], _staged]


LOGS = ("context_events", "context_requests")
"""The keys that only grow. An embedded agent holds one turn's entries, and its parent all the earlier ones."""

PARENT_GOTO = "__goto__"
"""In `parent_updates`, where a tool's `Command` sends the parent next."""


class EmbeddedState(TurnState, total=False):
    parent_updates: Annotated[list[tuple[str, Any]], APPENDED]
    """What tools wrote to the parent's keys, handed over when the turn ends."""


class StateUpdate(TypedDict, total=False):
    """What a node or a hook may write."""

    messages: list[Any]
    compress: None
    cached_prompt: Prompt
    compaction: Compaction
    context_frame: Frame
    context_events: list[Event]
    context_requests: list[LoggedRequest]
    context_meter: Meter
    context_route: Route
    compaction_pass: Pass
    staged_results: list[StagedResult] | None
    parent_updates: list[tuple[str, Any]]
    structured_response: Any


def _like_setting(name: str, **more: Any) -> WithJsonSchema:
    """The setting's own type, range, default and description, from which Studio draws a field of its form."""
    field = Settings.model_fields[name]
    schema = TypeAdapter(Annotated[field.annotation, field]).json_schema()  # type: ignore[arg-type]
    kind = schema.pop("anyOf", [{}])[0]
    return WithJsonSchema(
        {**schema, **kind, "title": name, "default": field.default, "description": field.description, **more}
    )


class RunOverrides(TypedDict, total=False):
    context_window: Annotated[int | None, _like_setting("context_window")]
    max_output_tokens: Annotated[int | None, _like_setting("max_output_tokens")]
    max_steps: Annotated[int | None, _like_setting("max_steps")]
    compression_enabled: Annotated[bool | None, _like_setting("compression_enabled")]
    context_engine: Annotated[
        str | None,
        _like_setting("context_engine", enum=["compressor", "masking", *entry_points(group=ENTRY_POINT_GROUP).names]),
    ]
    compression_threshold: Annotated[float | None, _like_setting("compression_threshold")]
    early_compaction: Annotated[bool | None, _like_setting("early_compaction")]
    tail_share: Annotated[float | None, _like_setting("tail_share")]


def _text_field(description: str) -> WithJsonSchema:
    return WithJsonSchema({"type": "string", "default": "", "description": description})


class RunContext(RunOverrides, total=False):
    """What one run may set, passed as `context=`. Values left out come from the agent's settings."""

    ephemeral_prompt: Annotated[
        str | None, _text_field("Any text to add to this run's system prompt. It is not stored.")
    ]
    memory_namespace: Annotated[str | None, _text_field("The user's name. Empty, the run acts for the thread's owner.")]
