"""The data that the page's script reads. Each piece of text is stored once, and a step refers to it by number."""

from collections.abc import Callable, Iterator, Sequence
from typing import Any

from langchain_core.messages import HumanMessage

from turngraph.report.changes import Changes, cached_pieces, changes_between
from turngraph.report.pieces import Piece, Splitter, message_pieces
from turngraph.report.records import CompactionReport, ReportData, Step, Text
from turngraph.report.spending import SubagentCall
from turngraph.report.wording import money, step_cost, why_compacted
from turngraph.state.messages import as_json
from turngraph.threads.requests import Request

Json = dict[str, Any]


def viewer_data(report: ReportData, text: Text) -> Json:
    sent = report.sent
    tables = _Tables(sent.filter_for(text))
    writer = _Writer(tables)
    steps = [writer.step(step, request) for step, request in zip(report.steps, _requests(report), strict=True)]
    position = {step.number: index for index, step in reversed(list(enumerate(report.steps)))}
    last = len(steps) - 1
    for compaction in report.compactions:
        index = position.get(compaction.after_step + 1)
        if index is None and compaction.after_step >= report.steps[last].number:
            steps[last].setdefault("compactionsAfter", []).append(writer.compaction(compaction, set()))
            written = message_pieces(HumanMessage(sent.handoff)) if sent.handoff else []
            steps[last]["writtenAfter"] = writer.unsent(written)
        elif index is not None:
            listed = writer.changed_keys.get(index, set())
            steps[index].setdefault("compactions", []).append(writer.compaction(compaction, listed))
    for call, requests in zip(report.subagents, sent.subagent_requests, strict=True):
        steps[position.get(call.step, last)].setdefault("subagents", []).append(_subagent(call, requests, tables))
    for steps_before, notice in sent.notices:
        shown = tables.filter(notice) or notice.partition(":")[0]
        steps[position.get(steps_before + 1, last)].setdefault("notices", []).append(shown)
    is_priced = all(step.dollars is not None for step in report.steps)
    costs = [(step.dollars or 0) if is_priced else step.cost for step in report.steps]
    return {
        "pieces": tables.pieces,
        "options": list(tables.options),
        "steps": steps,
        "costliest": costs.index(max(costs)),
        "whyMissing": sent.why_missing,
        "isRedacted": tables.is_redacted,
        "hasSpills": report.spills > 0,
    }


def _requests(report: ReportData) -> Iterator[Request | None]:
    """The request of each step. Parallel branches of an embedded agent each count their steps from 1."""
    by_number: dict[int, list[Request]] = {}
    for request in report.sent.requests:
        by_number.setdefault(request.step, []).append(request)
    for step in report.steps:
        yield waiting.pop(0) if (waiting := by_number.get(step.number)) else None


def _subagent(call: SubagentCall, requests: Sequence[Request], tables: "_Tables") -> Json:
    cost = money(call.dollars)
    if call.dollars is not None and any(row.dollars is None for row in call.spending):
        cost += ", without a model that has no price"
    writer = _Writer(tables)
    return {
        "name": call.name,
        "tokens": sum(row.prompt_tokens + row.output_tokens for row in call.spending),
        "cost": cost,
        "steps": [{"number": one.step, "note": one.note, **writer.request(one)} for one in requests],
    }


class _Tables:
    """The text of a page, which the thread's steps and its sub-agents' steps share."""

    def __init__(self, text_filter: Callable[[str], str]) -> None:
        self.filter = text_filter
        self.pieces: list[tuple[str, str, int, str]] = []
        self.options: dict[str, int] = {}
        self.is_redacted = False
        self._numbers: dict[Piece, int] = {}

    def number(self, piece: Piece) -> int:
        if (number := self._numbers.get(piece)) is None:
            number = self._numbers[piece] = len(self.pieces)
            shown = self.filter(piece.text)
            self.is_redacted = self.is_redacted or shown != piece.text
            self.pieces.append((piece.kind, piece.label, piece.tokens, shown))
        return number


class _Writer:
    """Takes one agent's steps in order, since each is stored as its difference from the one before."""

    def __init__(self, tables: _Tables) -> None:
        self.changed_keys: dict[int, set[str]] = {}
        """By the position of a step, the ids of the messages that its entry shows as removed or rewritten."""
        self._tables = tables
        self._number = tables.number
        self._splitter = Splitter()
        self._steps = 0
        self._last: list[Piece] = []
        self._last_tokens = 0

    def step(self, step: Step, request: Request | None) -> Json:
        entry: Json = {
            "number": step.number,
            "model": step.model,
            "tokens": [step.prompt_tokens, step.cached_tokens, step.written_tokens, step.output_tokens],
            "cost": step_cost(step),
            "miss": step.miss,
            "note": request and request.note,
        }
        if request and request.messages:
            before = self._last
            entry |= self.request(request)
            repeated = (len(before), self._last_tokens) if before and "difference" not in entry else None
            entry["cached"] = cached_pieces(self._last, step, repeated)
            self._last_tokens = step.prompt_tokens
        self._steps += 1
        return {name: value for name, value in entry.items() if value or value == 0}

    def request(self, request: Request) -> Json:
        before = self._last
        self._last = self._splitter.pieces(request)
        changes = changes_between(before, self._last)
        options = self._tables.filter(as_json(request.options)) if request.options else ""
        return {
            "view": self._view(before, self._last),
            "marks": self._splitter.marked(request),
            "options": self._tables.options.setdefault(options, len(self._tables.options)),
            "addedAt": list(changes.added) if before else [],
            **self._changes(changes),
        }

    def _view(self, before: list[Piece], pieces: list[Piece]) -> list[int | list[int]]:
        """Each item is a piece's number, or the `[start, stop]` of a run that is copied from the step before."""
        if before and pieces[: len(before)] == before:
            return [[0, len(before)], *map(self._number, pieces[len(before) :])]
        was_at = {id(piece): position for position, piece in enumerate(before)}
        items: list[int | list[int]] = []
        for piece in pieces:
            if (position := was_at.get(id(piece))) is None:
                items.append(self._number(piece))
            elif items and isinstance(run := items[-1], list) and run[1] == position:
                run[1] += 1
            else:
                items.append([position, position + 1])
        return items

    def _changes(self, changes: Changes) -> Json:
        if not (first := changes.first_difference):
            return {}
        pairs = changes.rewritten.values()
        self.changed_keys[self._steps] = {piece.key for piece in changes.removed} | {was.key for was, _ in pairs}
        return {
            "difference": {"position": first.position, **first.excerpt(self._tables.filter)._asdict()},
            "removed": list(map(self._number, changes.removed)),
            "rewritten": [(self._number(was), self._number(now)) for was, now in pairs],
            "rewrittenAt": list(changes.rewritten),
        }

    def compaction(self, compaction: CompactionReport, listed: set[str]) -> Json:
        """A message that was compacted before any request held it is known to the page only by its preview."""
        others = [
            (fate, message.role, message.tokens, self._tables.filter(message.preview))
            for fate, messages in (("removed", compaction.removed), ("shortened", compaction.shortened))
            for message in messages
            if message.id not in listed
        ]
        return {
            "why": why_compacted(compaction.trigger),
            "tokens": [compaction.tokens_before, compaction.tokens_after],
            "stages": compaction.stages,
            "note": self._tables.filter(compaction.note),
            "summary": compaction.summary_model and f"{compaction.summary_model}, {money(compaction.dollars)}",
            "others": others,
        }

    def unsent(self, pieces: Sequence[Piece]) -> list[int]:
        sent = {piece.text for piece in self._last}
        return [self._number(piece) for piece in pieces if piece.text not in sent]
