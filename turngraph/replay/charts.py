"""Where things go on the charts of a comparison, which set each policy's cost against its loss."""

import math
from collections.abc import Mapping
from typing import NamedTuple

from turngraph.replay.result import Score
from turngraph.report.page import round_interval

_LEFT = 52
_RIGHT = 430
_TOP = 22
_BOTTOM = 210
_COLOURS = ("#0072b2", "#d55e00", "#009e73", "#cc79a7", "#b07d00", "#56b4e9", "#8a71c3", "#777777")
"""They can be told apart with most kinds of colour blindness, and every dot has its number as well."""
_NEAR_PIXELS = 16
_MARGIN = 0.02
OVERALL = "overall"


class Axis(NamedTuple):
    """From round number to round number, around the values that it must show."""

    ticks: list[float]
    start: float
    end: float

    @classmethod
    def around(cls, low: float, high: float, smallest_span: float, start: float, end: float) -> "Axis":
        span = max(high - low, smallest_span)
        interval = round_interval(span, 5)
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


class Chart(NamedTuple):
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


def chart_of(kind: str, totals: Mapping[str, Score], numbers: Mapping[str, int]) -> Chart:
    points = {}
    for name, score in totals.items():
        loss = score.loss if kind == OVERALL else getattr(score.loss, kind)
        points[name] = score.cost_per_step, 100 * loss.share
    costs, losses = zip(*points.values(), strict=True)
    across = Axis.around(min(costs), max(costs), max(max(costs) / 10, 5), _LEFT, _RIGHT)
    up = Axis.around(0, max(losses), 1, _BOTTOM, _TOP)
    if max(losses) > 100 / (1 + _MARGIN):
        up = up._replace(ticks=[0, 25, 50, 75, 100])
    dots = [
        Dot(across.at(cost), up.at(lost), numbers[name], colour_of(numbers[name]), f"{name}: {cost:,.0f}, {lost:.2f}%")
        for name, (cost, lost) in points.items()
    ]
    return Chart(kind, across, up, dots)


def colour_of(number: int) -> str:
    return _COLOURS[(number - 1) % len(_COLOURS)]
