"""`turngraph show`: the request of one step, or how it differs from the one before, as text or as JSON."""

import json
from collections.abc import Iterable, Iterator, Sequence
from typing import Any

import click

from turngraph.cli.inspect import saved_thread
from turngraph.errors import InputError
from turngraph.printable import printable
from turngraph.report.changes import Difference, cached_pieces, changes_between, signed_lines
from turngraph.report.data import ContextReport, context_report
from turngraph.report.pieces import Piece, Splitter
from turngraph.report.wording import counted, step_cost, why_compacted
from turngraph.state.messages import as_json
from turngraph.threads.requests import Request, request_at

_DIFF_COLORS = {"+": "green", "-": "red", "@": "cyan"}
_CONTEXT_LINES = 2
_USAGE = ("prompt_tokens", "cached_tokens", "output_tokens", "written_tokens", "dollars")
_NEVER_SENT = {"artifact", "usage_metadata"}


class _Shown:
    """One step, with what is known about the step before it."""

    def __init__(self, report: ContextReport, request: Request, earlier: Request | None) -> None:
        self.report = report
        self.request = request
        self.earlier = earlier if earlier and earlier.messages else None
        steps = {step.number: step for step in reversed(report.steps)}
        self.step = steps.get(request.step)
        """None for a step whose figures the first release did not keep."""
        splitter = Splitter()
        self.pieces = splitter.pieces(request)
        before = splitter.pieces(self.earlier) if self.earlier else []
        self.changes = changes_between(before, self.pieces)
        last = steps.get(request.step - 1)
        repeated = (len(before), last.prompt_tokens) if last and before and not self.changes.first_difference else None
        self.cached = cached_pieces(self.pieces, self.step, repeated) if self.step else 0
        """How many of `pieces` were read from the cache."""


def show_request(
    thread: str, step: int | None, name: str | None, changes: bool, wants_json: bool, database: str | None
) -> None:
    with saved_thread(thread, database) as (graph, config):
        report = context_report(graph, config, name, requests=False)
        if not report.steps and not report.notices:
            raise InputError(f"thread {thread!r} holds no request that turngraph has sent")
        request = request_at(graph, config, -1 if step is None else step, name)
        earlier = request_at(graph, config, request.step - 1, name) if request.step > 1 else None
    shown = _Shown(report, request, earlier)
    if wants_json:
        click.echo(json.dumps(_json_of(shown, changes), indent=2, default=str))
    else:
        click.echo("\n".join([*_heading(shown), *(_changes(shown) if changes else _whole(shown))]))


def _styled(text: str, **style: Any) -> str:
    return click.style(printable(text), **style)


def _heading(shown: _Shown) -> Iterator[str]:
    request = shown.request
    step = shown.step
    last = max([request.step, *(one.number for one in shown.report.steps[-1:])])  # The report has no step that failed.
    yield _styled(f"Step {request.step:,} of {last:,} · {request.model}", bold=True)
    if step:
        written = f", {step.written_tokens:,} written to the cache" if step.written_tokens else ""
        yield (
            f"{step.prompt_tokens:,} prompt tokens ({step.cached_tokens:,} cached{written}), "
            f"{step.output_tokens:,} output, {step_cost(step)}"
        )
    if request.options:
        yield printable(f"Options: {as_json(request.options)}")
    if request.note:
        yield _styled(request.note, fg="yellow")
    for compaction in shown.report.compactions:
        if compaction.after_step == request.step - 1:
            sizes = f"{compaction.tokens_before:,} → {compaction.tokens_after:,} tokens"
            why = why_compacted(compaction.trigger)
            yield printable(f"Compaction before it: {sizes}. {why} {compaction.note}".strip())
    if step and step.miss:
        yield _styled(f"Cache miss: {step.miss}", fg="yellow")
    if difference := shown.changes.first_difference:
        yield from _first_difference(difference, shown)
    elif shown.earlier and shown.earlier.model != request.model:
        yield printable(f"Step {shown.earlier.step:,} went to {shown.earlier.model}, and models share no cache.")
    elif step and step.miss == "ephemeral prompt changed":
        yield "That prompt is never stored, so the place cannot be shown."
    elif shown.earlier and step and step.miss:
        yield f"The request starts with the whole of step {shown.earlier.step:,}'s, so its text is not the cause."


def _first_difference(difference: Difference, shown: _Shown) -> Iterator[str]:
    position = difference.position
    near = difference.excerpt()
    tokens = counted(sum(piece.tokens for piece in shown.pieces[:position]), "token")
    since = f"step {shown.request.step - 1:,}"
    yield printable(f"First difference from {since}, after {tokens}: [{position + 1}] {near.place}")
    for sign, text in (("-", near.before), ("+", near.after)):
        yield f"  {sign} {near.shared}{click.style(text, fg=_DIFF_COLORS[sign])}"


def _title(piece: Piece, lead: str, size: str = "") -> str:
    return _styled(f"\n── {lead} {piece.name} · {size}{counted(piece.tokens, 'token')}", bold=True)


def _whole(shown: _Shown) -> Iterator[str]:
    for position, piece in enumerate(shown.pieces, 1):
        yield _title(piece, f"[{position}]")
        yield printable(piece.text)
        if position == shown.cached:
            yield click.style("\n══ The cache ended about here ══", fg="blue", bold=True)


def _changes(shown: _Shown) -> Iterator[str]:
    _, removed, rewritten, added = shown.changes
    since = f"Since step {shown.earlier.step:,}" if shown.earlier else "With no request before it"
    yield f"{since}: {len(removed):,} removed, {len(rewritten):,} rewritten, {len(added):,} added."
    if shown.earlier and shown.earlier.options != shown.request.options:
        yield printable(f"The options were {as_json(shown.earlier.options)}")
    for piece in removed:
        yield _title(piece, "removed:")
        yield from _signed("-", piece.text.splitlines())
    for before, after in rewritten.values():
        yield _title(after, "rewritten:", f"{before.tokens:,} → ")
        yield from _signed("", _near_changes(list(signed_lines(before.text.splitlines(), after.text.splitlines()))))
    for piece in added.values():
        yield _title(piece, "added:")
        yield from _signed("+", piece.text.splitlines())


def _near_changes(lines: Sequence[str]) -> Iterator[str]:
    """Each run of unchanged lines that is far from any change becomes one mark."""
    was_shown = True
    for index, line in enumerate(lines):
        is_shown = any(near[0] != " " for near in lines[max(index - _CONTEXT_LINES, 0) : index + _CONTEXT_LINES + 1])
        if is_shown or was_shown:
            yield line if is_shown else "@@"
        was_shown = is_shown


def _signed(sign: str, lines: Iterable[str]) -> Iterator[str]:
    for line in lines:
        yield _styled(sign + line, fg=_DIFF_COLORS.get((sign + line)[:1]))


def _json_of(shown: _Shown, only_changes: bool) -> dict[str, Any]:
    request = shown.request
    difference, removed, rewritten, added = shown.changes
    described: dict[str, Any] = {
        "thread": shown.report.thread_id,
        "step": request.step,
        "model": request.model,
        "is_exact": request.is_exact,
        "note": request.note,
        "usage": shown.step and {name: getattr(shown.step, name) for name in _USAGE},
        "miss": shown.step and shown.step.miss,
        "first_difference": difference and _difference_json(difference),
        "options": request.options,
    }
    if only_changes:
        return described | {
            "removed": list(map(_piece_json, removed)),
            "rewritten": [{"before": _piece_json(was), "after": _piece_json(now)} for was, now in rewritten.values()],
            "added": list(map(_piece_json, added.values())),
        }
    messages = [message.model_dump(exclude=_NEVER_SENT) for message in request.messages]
    return described | {"tools": request.tools, "messages": messages}


def _piece_json(piece: Piece) -> dict[str, Any]:
    return {"kind": piece.kind, "label": piece.label, "tokens": piece.tokens, "text": piece.text}


def _difference_json(difference: Difference) -> dict[str, Any]:
    position, before, after = difference
    return {"part": position + 1, "was": before.name, "now": after and after.name, **difference.excerpt()._asdict()}
