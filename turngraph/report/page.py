"""The report as HTML, with its chart drawn as inline SVG."""

import math
from collections.abc import Sequence
from dataclasses import dataclass
from functools import cache
from typing import TYPE_CHECKING

from jinja2 import Environment, PackageLoader, StrictUndefined, Template

from turngraph.state.messages import encodable

if TYPE_CHECKING:
    from turngraph.report.data import ContextReport

_LEFT, _RIGHT, _TOP, _BOTTOM = 62, 900, 14, 270
_OFF_SCALE = 1.5
"""An unmanaged run is drawn up to this many windows. Any higher would flatten the line that matters."""


@dataclass(frozen=True)
class Chart:
    first: int
    last: int
    top: float

    def x(self, step: float) -> float:
        return round(_LEFT + (step - self.first) / max(self.last - self.first, 1) * (_RIGHT - _LEFT), 1)

    def y(self, tokens: float) -> float:
        return round(_BOTTOM - min(tokens / self.top, 1) * (_BOTTOM - _TOP), 1)

    def points(self, values: Sequence[int]) -> str:
        end = next((index + 1 for index, value in enumerate(values) if value > self.top), len(values))
        return " ".join(f"{self.x(self.first + index)},{self.y(value)}" for index, value in enumerate(values[:end]))

    @property
    def token_ticks(self) -> range:
        return range(0, int(self.top) + 1, _round_interval(self.top))

    @property
    def step_ticks(self) -> list[int]:
        return [
            step for step in range(self.first, self.last + 1) if step % _round_interval(self.last - self.first) == 0
        ]


def _round_interval(span: float) -> int:
    unit: int = 10 ** int(math.log10(max(span / 6, 1)))
    return next(unit * factor for factor in (1, 2, 5, 10) if span / (unit * factor) <= 7)


@cache
def _template() -> Template:
    environment = Environment(
        loader=PackageLoader("turngraph.report", "."), autoescape=True, undefined=StrictUndefined, trim_blocks=True
    )
    environment.filters["n"] = "{:,.0f}".format
    return environment.get_template("page.html")


def html_of(
    report: "ContextReport",
    whole_page: bool = True,
    unmanaged: Sequence[int] = (),
    comparison: Sequence[Sequence[str]] = (),
    note: str = "",
) -> str:
    steps = report.steps
    highest = max([report.window, 1, *(step.prompt_tokens for step in steps)])
    top = max(highest, min(max(unmanaged, default=0), highest * _OFF_SCALE)) * 1.04
    chart = Chart(steps[0].number, steps[-1].number, top) if steps else None
    values = {"report": report, "chart": chart, "unmanaged": unmanaged, "comparison": comparison, "note": note}
    return encodable(_template().render(values, whole_page=whole_page))
