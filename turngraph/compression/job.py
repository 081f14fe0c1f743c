"""What an engine is given for a compaction: the history, and the limits that its plan must meet."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field

from langchain_core.messages import AnyMessage

from turngraph.compression.plan.digests import Digester
from turngraph.compression.redaction import Redactor, redact_secrets
from turngraph.compression.roles import GUESSED, ToolRoles
from turngraph.compression.view.view import view_of
from turngraph.models.tokens import count_messages
from turngraph.settings import Settings
from turngraph.state.messages import spill_of
from turngraph.state.records import Compaction, Learned, Trigger
from turngraph.state.tool_names import USUAL_NAMES, ToolNames

Unspill = Callable[[AnyMessage], AnyMessage | None]
"""Gives a result with its whole text, or None if it was spilled and cannot be had."""
DEFAULT_THRESHOLD = 0.5
THRESHOLD_FLOOR = 64_000
MAX_THRESHOLD = 0.85
DEFAULT_RESERVE = 4096
MAX_DEFAULT_CAP = 16_384
COUNTING_MARGIN = 0.02


@dataclass(frozen=True)
class Limits:
    window: int
    reserve: int
    """Kept free for the reply: providers take it out of the same window."""
    output_cap: int | None
    """The cap to send, when there is one."""
    threshold: int
    usable: int
    """The largest prompt that we send. A margin covers the error of counting what is new."""


def threshold_for(prompt_space: int, share: float | None) -> int:
    """The floor keeps a large window from compacting early. A share that the user chose is not overruled by it."""
    wanted = prompt_space * share if share else max(prompt_space * DEFAULT_THRESHOLD, THRESHOLD_FLOOR)
    return int(min(wanted, prompt_space * MAX_THRESHOLD))


def sensible_cap(window: int) -> int:
    """In place of a model's largest cap, which would keep a third of its window empty at every step."""
    return min(max(window // 8, DEFAULT_RESERVE), MAX_DEFAULT_CAP)


def limits_for(window: int, cap: int | None, settings: Settings, learned: Learned, thinking: int = 0) -> Limits:
    """`thinking` is the model's budget for thinking, which comes out of the cap on the reply."""
    window = min(window, learned.get("window", window))
    if "output_cap" in learned:
        cap = min(cap or learned["output_cap"], learned["output_cap"])
    if cap and cap > window // 2 and not (settings.max_output_tokens and window == settings.context_window):
        cap = window // 4  # it was chosen for a larger window than this turned out to be
    if thinking and (cap or 0) <= thinking:
        cap = thinking + min(cap or DEFAULT_RESERVE, DEFAULT_RESERVE)
    reserve = cap or min(DEFAULT_RESERVE, window // 4)
    prompt_space = min(window - reserve, learned.get("refused_at", window))
    usable = int((window - reserve) * (1 - COUNTING_MARGIN))
    return Limits(window, reserve, cap, threshold_for(prompt_space, settings.compression_threshold), usable)


def unless_spilled(message: AnyMessage) -> AnyMessage | None:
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
    whole: Unspill = unless_spilled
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
