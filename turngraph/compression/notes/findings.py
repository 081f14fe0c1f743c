"""What the work showed: calls with the lines that carry their results, and what the assistant remarked on the way.

Everything is quoted. No call is said to have succeeded, since a pipe or a refusal can hide a failure.
"""

import math
import posixpath
import re
from collections import Counter
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from functools import cached_property
from itertools import groupby

from langchain_core.messages import AnyMessage

from turngraph.compression.actions import Exchange
from turngraph.compression.notes.changes import only_looks
from turngraph.compression.notes.key_lines import KeyLines, Results
from turngraph.compression.notes.note import Note, Sources, share_of_room
from turngraph.compression.redaction import Redactor
from turngraph.compression.text import TEXT, call_line, one_line, two_ends
from turngraph.models.tokens import count_text
from turngraph.state.memo import per_message_and
from turngraph.state.messages import calls_of, ref_of, text_of

SHARE = 0.04
LOOKBACK = 400
"""Tool calls."""
HALF_WEIGHT_AGE = 250
"""Messages."""
TROUBLE, STATEMENT, USED, SHORT, ANNOUNCEMENT, PLAIN = 3.0, 2.5, 1.2, 1.0, 0.8, 0.6
"""The weights of a finding, by what it holds."""
MIN_SCORE = 0.05
"""Under this, a finding is not worth resending at every step."""
_COMMAND_CHARS = 200
_SMALLEST_TOKENS = 20
"""Added to each size, or scraps that say little would win for being short."""
_PIPE = re.compile(r" (?:2>&1|\|)")
_REMARK_TOKENS = 300
_STATEMENT_CHARS = 20
_SCANNED_CHARS = 20_000
_SENTENCE_END = re.compile(r"(?<=[.!?:])\s|(?<=[。！？：\n])")
_ANNOUNCES = re.compile(
    r"(?:(?:now|first|next|then|so|ok|okay),? ){0,2}(?:let me|let's|i'll|i will|i need to|i'm going to)\b"
    r"|now .{0,200}:$|(?:现在|首先)?(?:让我|我来)|(?:ahora )?voy a |je vais |(?:agora )?vou |ich werde ",
    re.IGNORECASE,
)
"""The start of a sentence that only says what comes next. In another language such sentences are kept too."""


@dataclass
class _Finding:
    index: int
    text: str
    weight: float
    call: str = ""
    """The same for each run of one call, whatever its output is piped through."""

    @cached_property
    def tokens(self) -> int:
        return count_text(self.text)


def write(sources: Sources, tokens: int) -> str:
    """Findings compete for the budget by their weight and their age, for each token that they cost."""
    exchanges = sources.finished[-LOOKBACK:]
    found = [*_of_calls(sources, exchanges), *_remarks(sources, exchanges)]
    now = len(sources.job.transcript)

    def score(finding: _Finding) -> float:
        freshness = 1 / (1 + (now - finding.index) / HALF_WEIGHT_AGE)
        return finding.weight * freshness / math.sqrt(finding.tokens + _SMALLEST_TOKENS)

    latest = {finding.call: finding for finding in found if finding.call}
    chosen: dict[int, _Finding] = {}
    tokens -= count_text(TEXT["findings_note"])
    for finding in sorted(found, key=score, reverse=True):
        if score(finding) < MIN_SCORE:
            break
        # An old failure is never shown without the last run of the same call.
        both = {each.index: each for each in (finding, latest.get(finding.call, finding)) if each.index not in chosen}
        size = sum(each.tokens + 2 for each in both.values())
        if size <= tokens:
            tokens -= size
            chosen |= both
    lines = []
    turn = None
    for index in sorted(chosen):
        if sources.turns[index] != turn:
            turn = sources.turns[index]
            lines.append(TEXT["turn_heading"].format(turn=turn))
        lines.append(chosen[index].text)
    note = sources.job.tool_names.worded(TEXT["findings_note"])
    return f"{note}\n{sources.with_folder_note(lines)}" if lines else ""


def _of_calls(sources: Sources, exchanges: Sequence[Exchange]) -> list[_Finding]:
    """A call that was made again with the same outcome stands once, at its last run."""
    job = sources.job
    results = Results(job.transcript, exchanges, job.redact)
    found: dict[tuple[str, str], _Finding] = {}
    for exchange in exchanges:
        action = exchange.action
        is_kept_elsewhere = action.is_on_file or action.kind in ("plan", "skill", "compact")
        if (is_kept_elsewhere and not exchange.failed) or action.call["name"] in job.tool_names:
            continue
        key = results.key_lines(exchange)
        call = _call_text(sources, exchange)
        marks = [*filter(None, [exchange.stated_failure])]
        if not key.is_whole:
            marks.append(f"ref {ref_of(exchange.result)}")
        heading = f"- {call} ({', '.join(marks)})" if marks else f"- {call}"
        quoted = "".join(f"\n  {line}" for line in key.lines)
        program = _PIPE.split(action.target[:_SCANNED_CHARS])[0] if action.kind == "shell" else call
        found.pop((call, quoted), None)
        found[call, quoted] = _Finding(exchange.result_index, heading + quoted, _weight(exchange, key), program)
    later_runs: Counter[str] = Counter()
    for finding in reversed(found.values()):  # Of many runs, the last matter most.
        finding.weight /= math.sqrt(1 + later_runs[finding.call])
        later_runs[finding.call] += 1
    return list(found.values())


def _call_text(sources: Sources, exchange: Exchange) -> str:
    action = exchange.action
    redact = sources.job.redact
    if action.is_on_file:
        return f"{action.call['name']} {sources.short_path(action.target)}"
    if action.target:
        return f"{action.call['name']} `{one_line(redact(action.target[: _COMMAND_CHARS * 8]), _COMMAND_CHARS)}`"
    return call_line(action.call, redact)


def _weight(exchange: Exchange, key: KeyLines) -> float:
    if exchange.was_refused:
        return TROUBLE
    if exchange.action.is_on_file:  # A failed edit is usually tried again at once.
        return PLAIN
    if exchange.action.kind == "shell" and only_looks(exchange.action):  # grep fails when it finds nothing.
        return PLAIN if key.was_used else 0
    if key.has_trouble:
        return TROUBLE
    if exchange.action.kind == "search":
        return PLAIN
    if key.was_used:
        return USED
    return SHORT if key.is_whole else PLAIN


def _remarks(sources: Sources, exchanges: Sequence[Exchange]) -> Iterator[_Finding]:
    """What the assistant said beside its calls. What it only announced is kept before an edit, which it explains."""
    edits = {e.call_index: e.action.target for e in exchanges if e.action.kind in ("write", "edit") and not e.failed}
    for index in dict.fromkeys(exchange.call_index for exchange in exchanges):
        statements, whole = _remark_in(sources.job.transcript[index], sources.job.redact)
        if text := whole if index in edits else statements:
            wording = TEXT["remark_on_edit" if index in edits else "remark"]
            file = posixpath.basename(edits.get(index, ""))
            remark = wording.format(text=two_ends(text, _REMARK_TOKENS), file=file)
            yield _Finding(index, remark, STATEMENT if statements else ANNOUNCEMENT)


@per_message_and
def _remark_in(message: AnyMessage, redact: Redactor) -> tuple[str, str]:
    """The sentences that state something, and the whole remark, each on one line."""
    text = redact(text_of(message)[:_SCANNED_CHARS]) if calls_of(message) else ""
    sentences = [" ".join(sentence.split()) for sentence in _SENTENCE_END.split(text) if sentence.strip()]
    runs = [list(run) for is_plain, run in groupby(sentences, lambda each: not _ANNOUNCES.match(each)) if is_plain]
    statements = [joined for run in runs if len(joined := " ".join(run)) >= _STATEMENT_CHARS]
    return " […] ".join(statements), " ".join(sentences)


NOTE = Note("handoff-findings", share_of_room(SHARE), write)
