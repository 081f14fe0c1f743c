"""What one log would cost and forget under one policy, and the sum of that over several logs."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from functools import cached_property

from rich.console import Group, RenderableType
from rich.text import Text

from turngraph.printable import printable
from turngraph.replay.scoring import KINDS, Forgotten, Loss, Tally
from turngraph.replay.script import Log
from turngraph.report import records
from turngraph.report.data import ContextReport
from turngraph.report.page import html_of
from turngraph.report.table import ShownAsText, table
from turngraph.report.wording import money

MOST_SHOWN = 200
"""A page lists no more than this many of the things that one replay forgot."""
HIDDEN = "(hidden on this page)"


@dataclass(frozen=True, repr=False)
class Replay(ShownAsText):
    report: ContextReport
    unmanaged_tokens: list[int]
    """The prompt at each step with no context management, as if the window had no end."""
    unmanaged_cost: float
    unmanaged_dollars: float | None
    note: str
    caveats: Sequence[str]
    """The sentences of `note` that are about this log or this policy, and not about the method."""
    step_losses: Sequence[Loss]
    forgotten: Sequence[Forgotten]
    """Each thing that was needed and not sent, at the first step at which that happened."""
    last_sent: Mapping[str, int]
    """For each of those texts, the last step before that at which it was sent, or 0 if it never was."""
    log: Log

    @cached_property
    def loss(self) -> Loss:
        return sum(self.step_losses, Loss())

    def shown_losses(self, text: records.Text) -> list[Forgotten]:
        """The start of `forgotten`, with only the text that a page may hold."""
        return [
            lost
            if text == "exact" or (text == "redacted" and lost.text in self.log.free_of_secrets)
            else lost._replace(text=HIDDEN)
            for lost in self.forgotten[:MOST_SHOWN]
        ]

    def comparison(self) -> list[tuple[str, str, str]]:
        report = self.report
        raw = self.unmanaged_tokens
        in_money = [] if report.dollars is None else [("Cost", money(report.dollars), money(self.unmanaged_dollars))]
        managed = [step.prompt_tokens for step in report.steps]
        too_large = [number for number, tokens in enumerate(raw, 1) if tokens > report.window]
        removed = [message for compaction in report.compactions for message in compaction.removed]
        return [
            ("Steps", f"{len(managed):,}", f"{len(raw):,}"),
            ("Largest request", f"{max(managed):,}", f"{max(raw):,}"),
            (
                f"Requests over the window of {report.window:,}",
                f"{sum(tokens > report.window for tokens in managed):,}",
                f"{len(too_large):,}, from step {too_large[0]:,}" if too_large else "0",
            ),
            *in_money,
            ("Cost in weighted tokens", f"{report.cost:,.0f}", f"{self.unmanaged_cost:,.0f}"),
            ("Compactions", f"{len(report.compactions):,}", "0"),
            ("Messages that left the view", f"{len(removed):,}", "0"),
            ("Tokens in those messages", f"{sum(message.tokens for message in removed):,}", "0"),
            ("Messages shortened", f"{sum(len(compaction.shortened) for compaction in report.compactions):,}", "0"),
            ("Results spilled", f"{report.spills:,}", "0"),
            *((f"{kind.capitalize()} lost", _counted(getattr(self.loss, kind)), "0") for kind in KINDS),
        ]

    def to_html(self, whole_page: bool = True, text: records.Text = "redacted") -> str:
        """The report's page, with the log's text redacted, `"exact"`, or `"none"`."""
        return html_of(self.report, whole_page, text, replay=self)

    def _repr_html_(self) -> str:
        return self.to_html(whole_page=False)

    def __rich__(self) -> RenderableType:
        columns = ("", ">turngraph", ">unmanaged")
        figures = table(f"Replay of {self.report.thread_id}", columns, self.comparison())
        return Group(figures, Text(printable(self.note)))


@dataclass(frozen=True)
class Score:
    """One policy on one log, or summed over several."""

    steps: int
    cost: float
    """In weighted tokens, summaries and replies included."""
    compactions: int
    loss: Loss

    @classmethod
    def of(cls, replays: Sequence[Replay], after_step: int = 0) -> "Score":
        """With `after_step`, the steps up to that one are left out."""
        steps = [step for replay in replays for step in replay.report.steps[after_step:]]
        compactions = [one for replay in replays for one in replay.report.compactions if one.after_step >= after_step]
        early = [one for replay in replays for one in replay.report.compactions if one.after_step < after_step]
        early_cost = sum(one.cost for one in early)
        early_cost += sum(step.cost for replay in replays for step in replay.report.steps[:after_step])
        loss = sum((loss for replay in replays for loss in replay.step_losses[after_step:]), Loss())
        return cls(len(steps), sum(replay.report.cost for replay in replays) - early_cost, len(compactions), loss)

    @property
    def cost_per_step(self) -> float:
        return self.cost / max(self.steps, 1)

    def cells(self) -> list[str]:
        losses = (str(getattr(self.loss, kind)) for kind in KINDS)
        return [f"{self.cost_per_step:,.0f}", f"{self.compactions:,}", *losses]


def _counted(tally: Tally) -> str:
    return f"{tally} ({tally.lost:,} of {tally.needed:,})" if tally.needed else str(tally)
