"""The newest known text of the files being worked on, so that the next edit needs no second read.

Reads, writes and edits are replayed in order, so a later one supersedes what an earlier one showed.
Passages then compete for a budget by how lately they were seen and how near they lie to an edit.
"""

import re
from collections.abc import Collection, Sequence
from dataclasses import dataclass, field

from langchain_core.messages import AnyMessage

from turngraph.compression.actions import Exchange
from turngraph.compression.markers import defused_for_handoff
from turngraph.compression.redaction import Redactor
from turngraph.models.tokens import count_text
from turngraph.state.memo import per_message
from turngraph.state.messages import is_pinned, spill_of, text_of

LOOKBACK = 150
"""Tool calls. Text older than this is more likely stale than wanted."""
GAP = "⋮"

_GUTTER = re.compile(r" {0,8}(\d{1,7})(?:\t|→|\| ?|: ?|$)")
_DECLARES = re.compile(
    r"\s{0,4}(?:(?:export|pub|public|private|async|static) )*(?:def|class|func|fn|function|type|interface|struct|const|enum) |#{1,4} "
)
_PASSAGE_LINES = 8
_DISTINCT_CHARS = 12
_MAX_LINE_CHARS = 600
P = dict(age=12, fage=12, edit=3.0, near=25, nearw=2.0, size=150, decl=3.0, changed=2.0, write=1.0, sizep=0.5)


@dataclass
class _Line:
    text: str
    seen: int
    """The call that last showed it."""
    weight: float
    number: int | None = None
    starts_span: bool = False


@dataclass
class _File:
    lines: list[_Line] = field(default_factory=list)
    latest: Exchange | None = None
    touches: list[int] = field(default_factory=list)
    changed: bool = False


@per_message
def _numbered_lines(result: AnyMessage) -> list[tuple[int | None, str]]:
    """Line numbers cost tokens and go stale with the first edit, so a gutter of them is taken off."""
    lines = text_of(result).split("\n")
    gutters = [_GUTTER.match(line) for line in lines]
    if sum(map(bool, gutters)) * 2 <= len(lines):
        return [(None, line) for line in lines]
    return [(int(gutter[1]), line[gutter.end() :]) for gutter, line in zip(gutters, lines, strict=True) if gutter]


def _read(file: _File, exchange: Exchange, when: int) -> None:
    numbered = _numbered_lines(exchange.result)
    weight = (P["size"] / (P["size"] + len(numbered))) ** P["sizep"]  # a narrow read says that these very lines matter
    fresh = [_Line(text, when, weight, number) for number, text in numbered]
    if not fresh:
        return
    fresh[0].starts_span = True
    if not any(key in exchange.action.call["args"] for key in ("offset", "limit", "view_range", "start_line")):
        old = {line.text: line for line in file.lines}
        file.lines = []
    else:
        old = {line.text: line for line in file.lines}
    texts = {line.text for line in fresh if len(line.text.strip()) >= _DISTINCT_CHARS}
    for line in fresh:
        if line.text in texts and line.text in old:
            line.weight = max(line.weight, old[line.text].weight)
    covered = _covered(file.lines, texts)
    if covered:
        if covered.stop < len(file.lines):
            file.lines[covered.stop].starts_span = True
        file.lines[covered.start : covered.stop] = fresh
    else:
        file.lines += fresh


def _covered(lines: Sequence[_Line], texts: Collection[str]) -> range:
    """The longest stretch of known lines that a new read shows again."""
    best, start, last, hits, most = range(0), 0, -1, 0, 1
    for index, line in enumerate(lines):
        if line.text in texts:
            if not hits or index - last > _PASSAGE_LINES:
                start, hits = index, 0
            last, hits = index, hits + 1
            if hits > most:
                best, most = range(start, index + 1), hits
    return best


def _edit(file: _File, old: str, new: str, when: int) -> None:
    whole = "\n".join(line.text for line in file.lines)
    at = whole.find(old) if old else -1
    if at < 0:
        stale = _covered(file.lines, {line for line in old.split("\n") if len(line.strip()) >= _DISTINCT_CHARS})
        first, last = (stale.start, stale.stop) if stale else (len(file.lines), len(file.lines))
        text, starts_span = new, True
        if last < len(file.lines):
            file.lines[last].starts_span = True
    else:
        first, last = whole.count("\n", 0, at), whole.count("\n", 0, at + len(old)) + 1
        end = whole.find("\n", at + len(old))
        text = whole[whole.rfind("\n", 0, at) + 1 : at] + new + whole[at + len(old) : end if end >= 0 else None]
        starts_span = file.lines[first].starts_span
    fresh = [_Line(line, when, P["edit"]) for line in text.split("\n")]
    fresh[0].starts_span = starts_span
    file.lines[first:last] = fresh
    near = int(P["near"])
    for line in file.lines[max(first - near, 0) : first + len(fresh) + near]:
        line.seen, line.weight = when, max(line.weight, P["nearw"])


def _replayed(exchanges: Sequence[Exchange]) -> dict[str, _File]:
    files: dict[str, _File] = {}
    for when, exchange in enumerate(exchanges):
        action = exchange.action
        if action.kind not in ("read", "write", "edit") or exchange.failed:
            continue
        file = files.setdefault(action.target, _File())
        file.latest, file.changed = exchange, file.changed or action.kind != "read"
        file.touches.append(when)
        if action.kind == "read" and not spill_of(exchange.result):
            _read(file, exchange, when)
        elif action.kind == "write":
            file.lines = [_Line(line, when, P["write"]) for line in action.content.split("\n")]
        elif action.kind == "edit" and not action.edits:  # changed in a way that we cannot follow
            file.lines = []
        for old, new in action.edits:
            _edit(file, old, new, when)
    return files


def working_set(
    exchanges: Sequence[Exchange], in_view: Collection[str], budget: int, redact: Redactor
) -> list[tuple[Exchange, str]]:
    """For each file, the call that last touched it and its chosen text. `in_view` are lines that need no copy."""
    recent = exchanges[-LOOKBACK:]
    files = _replayed(recent)
    passages: list[tuple[float, str, range]] = []
    for path, file in files.items():
        heat = sum(1 / (1 + (len(recent) - when) / P["fage"]) ** 2 for when in file.touches) ** 0.5
        heat *= P["changed"] if file.changed else 1
        for start in range(0, len(file.lines), _PASSAGE_LINES):
            span = range(start, min(start + _PASSAGE_LINES, len(file.lines)))
            lines = file.lines[span.start : span.stop]
            distinct = [line for line in lines if len(line.text.strip()) >= _DISTINCT_CHARS] or lines
            scores = [
                line.weight / (1 + (len(recent) - line.seen) / P["age"]) * (line.text.strip() not in in_view)
                for line in distinct
            ]
            passages.append((heat * sum(scores) / len(scores), path, span))
            for index in span:
                line = file.lines[index]
                if _DECLARES.match(line.text) and line.text.strip() not in in_view:
                    passages.append(
                        (
                            heat * P["decl"] * line.weight / (1 + (len(recent) - line.seen) / P["age"]),
                            path,
                            range(index, index + 1),
                        )
                    )
    chosen: dict[str, set[int]] = {}
    for score, path, span in sorted(passages, key=lambda passage: -passage[0]):
        if score <= 0 or budget < _PASSAGE_LINES * 4:
            break
        new = [index for index in span if index not in chosen.get(path, ())]
        size = count_text("\n".join(files[path].lines[index].text for index in new)) + 2
        size += 0 if path in chosen else count_text(path) + 6
        if new and size <= budget:
            budget -= size
            chosen.setdefault(path, set()).update(new)
    return [
        (file.latest, defused_for_handoff(redact(_rendered(file, chosen[path]))))
        for path, file in files.items()
        if path in chosen and file.latest
    ]


def _rendered(file: _File, chosen: Collection[int]) -> str:
    out: list[str] = []
    for index, line in enumerate(file.lines):
        if (index not in chosen or (line.starts_span and index)) and out[-1:] != [GAP]:
            out.append(GAP)
        if index in chosen:
            out.append(line.text)
    return "\n".join(out)
