"""Showing a comparison of policies: as a table, and as a page with charts and with what each policy lost."""

import math
from collections.abc import Mapping
from dataclasses import dataclass
from itertools import groupby
from typing import Any, NamedTuple

from rich.console import Group, RenderableType
from rich.text import Text

from turngraph.printable import printable
from turngraph.replay.result import Replay
from turngraph.replay.scores import Score, Scores
from turngraph.replay.scoring import KINDS, Forgotten
from turngraph.report import records
from turngraph.report.page import rendered
from turngraph.report.pieces import message_pieces
from turngraph.report.table import plain_text, table

_LEFT = 52
_RIGHT = 430
_TOP = 22
_BOTTOM = 210
_COLOURS = ("#0072b2", "#d55e00", "#009e73", "#cc79a7", "#b07d00", "#56b4e9", "#8a71c3", "#777777")
"""They can be told apart with most kinds of colour blindness, and every dot has its number as well."""
_NEAR_PIXELS = 16
_MARGIN = 0.02
OVERALL = "overall"
_CALL_CHARS = 6000


class Axis(NamedTuple):
    """From round number to round number, around the values that it must show."""

    ticks: list[float]
    start: float
    end: float

    @classmethod
    def around(cls, low: float, high: float, smallest_span: float, start: float, end: float) -> "Axis":
        span = max(high - low, smallest_span)
        unit = 10 ** math.floor(math.log10(span / 5))
        interval = next(unit * factor for factor in (1, 2, 5, 10) if span / (unit * factor) <= 5)
        first = max(math.floor((low - span * _MARGIN) / interval), 0)
        last = math.ceil(max(high + span * _MARGIN, first * interval + span) / interval)
        return cls([round(number * interval, 6) for number in range(first, last + 1)], start, end)

    def at(self, value: float) -> float:
        share = (value - self.ticks[0]) / (self.ticks[-1] - self.ticks[0])
        return round(self.start + share * (self.end - self.start), 1)


class Dot(NamedTuple):
    x: float
    y: float
    number: int
    colour: str
    title: str


@dataclass(frozen=True)
class Chart:
    """Cost against one kind of loss."""

    kind: str
    across: Axis
    up: Axis
    dots: list[Dot]

    @property
    def groups(self) -> list[list[Dot]]:
        """Dots that cover each other share one label."""
        groups: list[list[Dot]] = []
        for dot in self.dots:
            near = (group for group in groups if math.dist(group[0][:2], dot[:2]) < _NEAR_PIXELS)
            if group := next(near, None):
                group.append(dot)
            else:
                groups.append([dot])
        return groups

    @property
    def frontier(self) -> list[Dot]:
        """The policies that no other beats on both cost and loss, cheapest first."""
        best: list[Dot] = []
        for dot in sorted(self.dots, key=lambda dot: (dot.x, -dot.y)):
            if not best or dot.y > best[-1].y:
                best.append(dot)
        return best


def _chart(kind: str, totals: Mapping[str, Score], numbers: Mapping[str, int]) -> Chart:
    points = {name: (score.cost_per_step, 100 * _share_lost(score, kind)) for name, score in totals.items()}
    costs, losses = zip(*points.values(), strict=True)
    across = Axis.around(min(costs), max(costs), max(max(costs) / 10, 5), _LEFT, _RIGHT)
    up = Axis.around(0, max(losses), 1, _BOTTOM, _TOP)
    if max(losses) > 100 / (1 + _MARGIN):
        up = up._replace(ticks=[0, 25, 50, 75, 100])
    dots = [
        Dot(across.at(cost), up.at(lost), numbers[name], _colour(numbers[name]), f"{name}: {cost:,.0f}, {lost:.2f}%")
        for name, (cost, lost) in points.items()
    ]
    return Chart(kind, across, up, dots)


def _colour(number: int) -> str:
    return _COLOURS[(number - 1) % len(_COLOURS)]


def _share_lost(score: Score, kind: str) -> float:
    return score.loss.share if kind == OVERALL else float(getattr(score.loss, kind).share)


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


def page_of(scores: Scores, whole_page: bool, text: records.Text, tuning: Any = None) -> str:
    """If the scores are those of a `tuning`, the page starts with its advice."""
    totals = scores.totals
    numbers = {name: number for number, name in enumerate(scores.policies, 1)}
    needed = [kind for kind in KINDS if any(getattr(score.loss, kind).needed for score in totals.values())]
    lost = [kind for kind in needed if any(getattr(score.loss, kind).lost for score in totals.values())]
    drawn = lost or needed[:1]  # With no loss, one chart shows the costs.
    if tuning and totals:
        drawn = [OVERALL, *lost]
    return rendered(
        "comparison.html",
        comparison=scores,
        tuning=tuning,
        charts=[_chart(kind, totals, numbers) for kind in drawn],
        intact=[kind for kind in needed if kind not in lost],
        needy_steps={} if tuning else {key: _needy_steps(replay, text) for key, replay in scores.replays.items()},
        colours={name: _colour(number) for name, number in numbers.items()},
        kinds=KINDS,
        whole_page=whole_page,
    )


class Comparison(Scores):
    """Several policies on several logs. It shows itself as a table in a terminal, and as a page in a notebook."""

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

    def __repr__(self) -> str:
        return plain_text(self.__rich__())
