"""What a report holds, as plain records. `data.py` reads them from a thread, and the other modules show them."""

from collections.abc import Callable, Sequence
from dataclasses import InitVar, dataclass, field
from typing import Literal

from turngraph.compression.redaction import Redactor, redact_secrets
from turngraph.errors import InputError
from turngraph.report.spending import Spending, SubagentCall, total
from turngraph.threads.requests import Request

Text = Literal["redacted", "exact", "none"]
"""How much of a thread's text a page holds."""
NOT_READ = "This report was made without its requests."


@dataclass(frozen=True)
class Part:
    """One piece of the next request."""

    group: str
    name: str
    tokens: int


@dataclass(frozen=True)
class Step:
    number: int
    prompt_tokens: int
    cached_tokens: int
    output_tokens: int
    cost: float
    """In uncached prompt tokens, at the prices in the settings."""
    miss: str | None
    written_tokens: int = 0
    model: str = ""
    dollars: float | None = None
    """None when the model has no known price."""


@dataclass(frozen=True)
class Removed:
    role: str
    tokens: int
    preview: str
    id: str = ""


@dataclass(frozen=True)
class CompactionReport:
    after_step: int
    trigger: str
    stages: list[str]
    tokens_before: int
    tokens_after: int
    removed: list[Removed]
    shortened: list[Removed]
    cost: float
    note: str
    summary_model: str = ""
    """Empty when no model was asked for a summary."""
    dollars: float | None = None


@dataclass(frozen=True)
class Sent:
    """What a thread sent. It is read with the report, so that a page can be made once the checkpointer is closed."""

    requests: Sequence[Request] = ()
    why_missing: str = NOT_READ
    handoff: str = ""
    """The newest one, which no request holds if the thread ends with a compaction."""
    redact: Redactor = redact_secrets
    notices: Sequence[tuple[int, str]] = ()
    """Each with the number of steps that came before it."""
    subagent_requests: Sequence[Sequence[Request]] = ()
    """For each of the report's `subagents`."""

    def filter_for(self, text: Text) -> Callable[[str], str]:
        filters: dict[str, Callable[[str], str]] = {"redacted": self.redact, "exact": str, "none": lambda _: ""}
        if text not in filters:
            raise InputError(f'text is "redacted", "exact" or "none", not {text!r}')
        return filters[text]


_NOTHING_SENT = Sent()


@dataclass(frozen=True, repr=False)
class ReportData:
    thread_id: str
    window: int
    threshold: int
    tokens: int
    """The view as it stands, calibrated by the provider's last count."""
    parts: list[Part]
    steps: list[Step]
    compactions: list[CompactionReport]
    notices: list[str]
    """Spills, truncations and warnings."""
    spills: int
    cost: float
    """The agent's own steps and summaries, in uncached prompt tokens at the relative prices in the settings."""
    cost_without_cache: float
    spending: list[Spending] = field(default_factory=list)
    """Every model call, summed by purpose and model."""
    subagents: list[SubagentCall] = field(default_factory=list)
    what_was_sent: InitVar[Sent] = _NOTHING_SENT

    def __post_init__(self, what_was_sent: Sent) -> None:
        vars(self)["_sent"] = what_was_sent

    @property
    def sent(self) -> Sent:
        """For the page. It is not a field, so `dataclasses.asdict` gives plain values and no unredacted message."""
        sent: Sent = vars(self)["_sent"]
        return sent

    @property
    def dollars(self) -> float | None:
        """Steps, summaries and sub-agents, without the models in `unpriced`. None if no model has a price."""
        return total(row.dollars for row in self.spending) if self.spending else 0

    @property
    def dollars_without_cache(self) -> float | None:
        return total(row.dollars_without_cache for row in self.spending) if self.spending else 0

    @property
    def unpriced(self) -> list[str]:
        """The models that were called and have no known price."""
        return list(dict.fromkeys(row.model for row in self.spending if row.dollars is None))

    @property
    def cache_hit_rate(self) -> float:
        return sum(step.cached_tokens for step in self.steps) / max(sum(step.prompt_tokens for step in self.steps), 1)
