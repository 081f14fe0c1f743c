"""The figures of several policies on several logs, and what each policy lost."""

from collections.abc import Collection, Mapping, Sequence
from dataclasses import dataclass
from functools import cached_property
from itertools import groupby, product
from typing import Any, NamedTuple

from rich.console import Group, RenderableType
from rich.text import Text

from turngraph.printable import printable
from turngraph.replay.charts import OVERALL, chart_of, colour_of
from turngraph.replay.player import METHOD
from turngraph.replay.result import Replay, Score
from turngraph.replay.scoring import KINDS, Forgotten
from turngraph.report import records
from turngraph.report.page import rendered
from turngraph.report.pieces import message_pieces
from turngraph.report.table import ShownAsText, table

_CALL_CHARS = 6000


@dataclass(frozen=True, repr=False)
class Comparison(ShownAsText):
    """Several policies on several logs. It shows itself as a table in a terminal, and as a page in a notebook."""

    policies: list[str]
    logs: list[str]
    replays: Mapping[tuple[str, str], Replay]
    """By the names of the policy and the log."""
    failures: Mapping[tuple[str, str], str]
    """Why a policy could not keep a log inside the window."""
    log_notes: Sequence[str] = ()

    @cached_property
    def compared_logs(self) -> list[str]:
        """Those that at least one policy finished."""
        return [log for log in self.logs if any((policy, log) in self.replays for policy in self.policies)]

    @cached_property
    def totals(self) -> dict[str, Score]:
        """By policy. One that failed on a compared log has none, since a sum over fewer logs would flatter it."""
        return self.totals_after(0)

    def totals_after(self, step: int) -> dict[str, Score]:
        return {
            policy: Score.of([self.replays[policy, log] for log in self.compared_logs], step)
            for policy in self.policies
            if all((policy, log) in self.replays for log in self.compared_logs)
        }

    def scores_on(self, log: str) -> dict[str, Score]:
        return {name: Score.of([self.replays[name, log]]) for name in self.policies if (name, log) in self.replays}

    def rows(self) -> list[dict[str, Any]]:
        """Plain values for JSON or a data frame, one row for each policy and log."""
        rows = []
        for policy, log in product(self.policies, self.logs):
            row: dict[str, Any] = {"policy": policy, "log": log, "error": self.failures.get((policy, log))}
            if replay := self.replays.get((policy, log)):
                score = Score.of([replay])
                row |= {"steps": score.steps, "cost": round(score.cost, 1), "compactions": score.compactions}
                for kind, tally in vars(score.loss).items():
                    row |= {f"{kind}_lost": tally.lost, f"{kind}_needed": tally.needed}
            rows.append(row)
        return rows

    @property
    def title(self) -> str:
        logs = self.compared_logs
        steps = sum(next(iter(self.scores_on(log).values())).steps for log in logs)
        return f"Policies on {name_or_count(logs)}, {steps:,} steps"

    @property
    def notes(self) -> list[str]:
        """What a reader must know to judge the figures. A sentence that holds for some policies names them."""
        holders: dict[str, dict[str, None]] = {}
        for (policy, _), replay in self.replays.items():
            for caveat in replay.caveats:
                holders.setdefault(caveat, {})[policy] = None
        played = {policy for policy, _ in self.replays}
        caveats = [text if set(names) == played else f"{', '.join(names)}: {text}" for text, names in holders.items()]
        failed = [f"{policy} stopped in {log}: {cause}" for (policy, log), cause in self.failures.items()]
        windows = " and ".join(f"{n:,}" for n in sorted({replay.report.window for replay in self.replays.values()}))
        return [*failed, *caveats, f"The window is {windows} tokens. {METHOD}", *self.log_notes]

    def to_html(self, whole_page: bool = True, text: records.Text = "redacted") -> str:
        """A page that loads nothing and runs no script. It quotes what was lost: redacted, `"exact"`, or `"none"`."""
        return page_of(self, whole_page, text)

    def _repr_html_(self) -> str:
        return self.to_html(whole_page=False)

    def __rich__(self) -> RenderableType:
        columns = ("policy", ">cost a\nstep", ">compac-\ntions", *(f">{kind}\nlost" for kind in KINDS))
        rows = [
            (name, *self.totals[name].cells()) if name in self.totals else (name, "stopped") for name in self.policies
        ]
        return Group(table(self.title, columns, rows), *(Text(printable(note)) for note in self.notes))


def name_or_count(logs: Collection[str]) -> str:
    return next(iter(logs)) if len(logs) == 1 else f"{len(logs):,} logs"


def page_of(comparison: Comparison, whole_page: bool, text: records.Text, tuning: Any = None) -> str:
    """If the comparison is that of a `tuning`, the page starts with its advice."""
    totals = comparison.totals
    numbers = {name: number for number, name in enumerate(comparison.policies, 1)}
    needed = [kind for kind in KINDS if any(getattr(score.loss, kind).needed for score in totals.values())]
    lost = [kind for kind in needed if any(getattr(score.loss, kind).lost for score in totals.values())]
    drawn = lost or needed[:1]  # With no loss, one chart shows the costs.
    if tuning and totals:
        drawn = [OVERALL, *lost]
    return rendered(
        "comparison.html",
        comparison=comparison,
        tuning=tuning,
        charts=[chart_of(kind, totals, numbers) for kind in drawn],
        intact=[kind for kind in needed if kind not in lost],
        needy_steps={} if tuning else {key: _needy_steps(one, text) for key, one in comparison.replays.items()},
        colours={name: colour_of(number) for name, number in numbers.items()},
        kinds=KINDS,
        whole_page=whole_page,
    )


class _NeedyStep(NamedTuple):
    """A step that was not sent something that it needed."""

    number: int
    lost: list[tuple[Forgotten, int]]
    """Each with the last step at which it was sent."""
    reply: str


def _needy_steps(replay: Replay, text: records.Text) -> list[_NeedyStep]:
    text_filter = replay.report.sent.filter_for(text)
    replies = replay.log.script.replies
    last_sent = (replay.last_sent[lost.text] for lost in replay.forgotten)
    losses = zip(replay.shown_losses(text), last_sent, strict=False)
    return [
        _NeedyStep(number, list(lost), text_filter(message_pieces(replies[number - 1])[0].text)[:_CALL_CHARS])
        for number, lost in groupby(losses, key=lambda pair: pair[0].step)
    ]
