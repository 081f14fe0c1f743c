"""The report as one HTML page, which loads nothing. In a notebook, that page is shown in a frame."""

import base64
import hashlib
import html
import json
import math
from collections.abc import Sequence
from dataclasses import dataclass
from importlib.resources import files
from typing import Any

from jinja2 import Environment, PackageLoader, StrictUndefined

from turngraph.report.records import ReportData, Text
from turngraph.report.table import headline
from turngraph.report.viewer import viewer_data
from turngraph.report.wording import cost_sentence, counted, money, why_compacted
from turngraph.state.messages import encodable

_SCRIPTS = ("thread.js", "rows.js", "panels.js", "main.js")
_FRAME_STYLE = "width:100%;height:860px;border:1px solid #8884;border-radius:8px;box-sizing:border-box"
_OFF_SCALE = 1.5
"""An unmanaged run is drawn up to this many windows. Any higher would flatten the line that matters."""
_FAR_BELOW = 4
"""A limit this many times higher than the largest request is left off the chart, for the same reason."""
_MARGIN = 1.08
_TEMPLATES = Environment(
    loader=PackageLoader("turngraph.report", "web"), autoescape=True, undefined=StrictUndefined, trim_blocks=True
)
_TEMPLATES.filters.update(n="{:,.0f}".format, money=money, counted=counted, why_compacted=why_compacted)


@dataclass(frozen=True)
class Chart:
    """Where things go on the chart of a thread's steps. Places are percentages, so that it fits any width."""

    steps: int
    top: float

    @classmethod
    def of(cls, prompts: Sequence[int], limits: Sequence[int], unmanaged: Sequence[int]) -> "Chart":
        largest = max([1, *prompts])
        near = [limit for limit in limits if limit <= max([largest, *unmanaged]) * _FAR_BELOW]
        highest = max([largest, *near])
        return cls(len(prompts), max(highest, min(max(unmanaged, default=0), highest * _OFF_SCALE)) * _MARGIN)

    def x(self, index: float) -> float:
        """Each step has a column of the same width, and its point is in the middle."""
        return round(100 * (index + 0.5) / self.steps, 3)

    def y(self, tokens: float) -> float:
        return round(100 * (1 - min(tokens / self.top, 1)), 2)

    def line(self, values: Sequence[int]) -> str:
        """It stops at the first value that is off the chart."""
        end = next((index + 1 for index, value in enumerate(values) if value > self.top), len(values))
        return " ".join(f"{self.x(i)},{self.y(value)}" for i, value in enumerate(values[: min(end, self.steps)]))

    def columns(self, values: Sequence[int]) -> str:
        """A path around one column for each value."""
        tops = (f"V{self.y(value)}H{self.x(index + 0.5)}" for index, value in enumerate(values))
        return f"M0,100{''.join(tops)}V100Z"

    @property
    def token_ticks(self) -> range:
        return range(0, int(self.top) + 1, int(round_interval(max(self.top, 5), 5)))

    @property
    def step_interval(self) -> int:
        return int(round_interval(max(self.steps, 7), 7))


def round_interval(span: float, most: int) -> float:
    """The smallest of 1, 2 or 5 times a power of ten that divides `span` into no more than `most` parts."""
    unit: float = 10 ** math.floor(math.log10(span / most))
    return next(unit * factor for factor in (1, 2, 5, 10) if span / (unit * factor) <= most)


def rendered(template: str, **values: Any) -> str:
    return encodable(_TEMPLATES.get_template(template).render(values))


def html_of(report: ReportData, whole_page: bool = True, text: Text = "redacted", replay: Any = None) -> str:
    """If the report is that of a `replay`, the page also shows the unmanaged run and what was forgotten."""
    text_filter = report.sent.filter_for(text)
    prompts = [step.prompt_tokens for step in report.steps]
    unmanaged = replay.unmanaged_tokens if replay else ()
    data = json.dumps(viewer_data(report, text), ensure_ascii=False, separators=(",", ":")) if prompts else ""
    script = "\n".join((files("turngraph.report") / "web" / name).read_text(encoding="utf-8") for name in _SCRIPTS)
    page = rendered(
        "page.html",
        report=report,
        replay=replay,
        chart=Chart.of(prompts, (report.window, report.threshold), unmanaged) if prompts else None,
        prompts=prompts,
        positions={step.number: index for index, step in enumerate(report.steps)},
        text=text,
        text_filter=text_filter,
        cost_sentence=cost_sentence(report),
        data=data.replace("<", "\\u003c"),  # With no `<` in it, no text can end the element that holds it.
        script=script,
        script_hash=base64.b64encode(hashlib.sha256(script.encode()).digest()).decode(),
    )
    return page if whole_page else encodable(_framed(page, headline(report)))


def _framed(page: str, summary: str) -> str:
    """A frame keeps the page's styles and keys apart from the notebook's, and from those of other reports in it.

    A notebook that is not trusted removes the frame, and still shows the summary.
    """
    source = page.replace("&", "&amp;").replace("'", "&#39;")
    frame = f'<iframe title="turngraph report" sandbox="allow-scripts" style="{_FRAME_STYLE}" srcdoc=\'{source}\'>'
    return f'<div class="tex2jax_ignore mathjax_ignore">{frame}</iframe><p>{html.escape(summary)}</p></div>'
