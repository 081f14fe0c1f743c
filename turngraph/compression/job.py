"""What an engine is given, and what it gives back."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field

from langchain_core.messages import AnyMessage

from turngraph.compression.limits import Limits
from turngraph.compression.plan.digests import Digester
from turngraph.compression.redaction import Redactor, redact_secrets
from turngraph.compression.roles import GUESSED, ToolRoles
from turngraph.compression.view.view import view_of
from turngraph.models.tokens import count_messages
from turngraph.settings import Settings
from turngraph.state.messages import spill_of
from turngraph.state.records import Compaction, Trigger
from turngraph.state.tool_names import USUAL_NAMES, ToolNames

Unspill = Callable[[AnyMessage], AnyMessage | None]
"""Gives a result with its whole text, or None if it was spilled and cannot be had."""


def _unless_spilled(message: AnyMessage) -> AnyMessage | None:
    return None if spill_of(message) else message


@dataclass(frozen=True)
class CompactionJob:
    """One compaction to plan. Sizes are in our own count of tokens, corrected for the provider's."""

    transcript: Sequence[AnyMessage]
    record: Compaction
    """The record in force."""
    limits: Limits
    settings: Settings
    trigger: Trigger = "manual"
    fixed: int = 0
    """The system prompt and the tool schemas."""
    digesters: Mapping[str, Digester] = field(default_factory=dict)
    redact: Redactor = redact_secrets
    tool_names: ToolNames = USUAL_NAMES
    whole: Unspill = _unless_spilled
    is_cold: bool = False
    """The cache has expired, so a summary would have to read the whole history at full price."""
    summarized: int | None = None
    """A summary has been written in the background, of the messages before this index."""
    roles: ToolRoles = GUESSED
    focus: str | None = None
    """The topic that the caller or the model wants kept."""

    def tokens(self, record: Compaction) -> int:
        """The size of the request that `record` would give."""
        return self.fixed + count_messages(view_of(self.transcript, record))

    @property
    def room(self) -> int:
        """The tokens that history may take before the next compaction is due. Budgets are shares of this."""
        spare = max(self.limits.usable - self.fixed, 0)
        return max(self.limits.threshold - self.fixed, min(spare, self.limits.threshold) // 2)


@dataclass(frozen=True)
class CompactionPlan:
    """What `PlanBuilder.plan` returns: a record that is usable as it stands, with no model."""

    record: Compaction
    stages: Sequence[str] = ()
    summarize: bool = False
    """Ask a model to summarise the messages that `record` takes out of view."""
