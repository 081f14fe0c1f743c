"""The report as tables for a terminal."""

import io
from collections.abc import Iterable, Sequence

from rich import box
from rich.console import Console, Group, RenderableType
from rich.table import Table
from rich.text import Text

from turngraph.printable import printable
from turngraph.report.records import CompactionReport, ReportData
from turngraph.report.wording import cost_sentence, counted, money, step_cost

SHOWN_ROWS = 12


def table(title: str, columns: Sequence[str], rows: Iterable[Sequence[object]]) -> Table:
    """A column whose name starts with `>` holds numbers."""
    made = Table(
        title=Text(printable(title), "bold"), title_justify="left", box=box.SIMPLE_HEAD, pad_edge=False, min_width=60
    )
    for column in columns:
        made.add_column(column.lstrip(">"), justify="right" if column.startswith(">") else "left", overflow="fold")
    for row in rows:
        made.add_row(*(Text(f"{cell:,.0f}" if isinstance(cell, int | float) else printable(str(cell))) for cell in row))
    return made


def headline(report: ReportData) -> str:
    if not report.steps:
        return f"Thread {report.thread_id} has made no request yet."
    return (
        f"{report.tokens:,} tokens in view; threshold {report.threshold:,}, window {report.window:,}. "
        f"{counted(len(report.steps), 'step')}, {report.cache_hit_rate:.0%} cached. {cost_sentence(report)}"
    )


def tables_of(report: ReportData) -> RenderableType:
    closing = Text(printable(headline(report)))
    if not report.parts or not report.steps:
        return closing
    parts = ((p.group, p.name, p.tokens, f"{p.tokens / max(report.threshold, 1):.1%}") for p in report.parts)
    steps = (
        (s.number, s.prompt_tokens, s.cached_tokens, s.output_tokens, step_cost(s), s.miss or "")
        for s in report.steps[-SHOWN_ROWS:]
    )
    compactions = [
        (c.after_step, c.trigger, c.tokens_before, c.tokens_after, len(c.removed), len(c.shortened), _how(c))
        for c in report.compactions[-SHOWN_ROWS:]
    ]
    spending = (
        (row.label, row.model, row.calls, row.prompt_tokens, row.cached_tokens, row.output_tokens, money(row.dollars))
        for row in report.spending
    )
    columns = (">after step", "trigger", ">before", ">after", ">removed", ">shortened", "how")
    return Group(
        table(f"Context of thread {report.thread_id}", ("where", "what", ">tokens", ">of threshold"), parts),
        table("Latest steps", (">step", ">prompt", ">cached", ">output", ">cost", "cache miss"), steps),
        *([table("Latest compactions", columns, compactions)] if compactions else []),
        table("What it cost", ("for", "model", ">calls", ">prompt", ">cached", ">output", ">cost"), spending),
        closing,
    )


def _how(compaction: CompactionReport) -> str:
    return compaction.note or ", ".join(compaction.stages)


class ShownAsText:
    """Gives a class with `__rich__` the same tables as its `repr`, so that `print` shows them."""

    def __repr__(self) -> str:
        buffer = io.StringIO()
        Console(file=buffer, width=100, force_jupyter=False, color_system=None).print(self)
        return buffer.getvalue()
