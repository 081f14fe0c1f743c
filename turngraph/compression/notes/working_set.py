"""The current text of the files being worked on, so that the next edit needs no second read.

Passages compete for a budget: by how often and how lately their file was touched, how lately they themselves
were seen or edited, and whether they hold names that the conversation has just used, or the words of a focus.
"""

import math
import re
from collections.abc import Collection, Iterator, Sequence
from typing import NamedTuple

from turngraph.compression.actions import Exchange
from turngraph.compression.notes import kept
from turngraph.compression.notes.changes import name_of, normal_path, unfollowed_changes
from turngraph.compression.notes.file_text import DISTINCT_CHARS, EDIT_WEIGHT, KnownFile, Stretch, known_file, page_in
from turngraph.compression.notes.note import LOOKBACK, Note, Sources
from turngraph.compression.notes.symbols import identifiers_in, topic_of
from turngraph.compression.plan.boundaries import current_user_messages
from turngraph.compression.redaction import words_of
from turngraph.compression.text import TEXT
from turngraph.models.tokens import count_text
from turngraph.state.messages import spill_of

OTHER_NOTES_SHARE = 0.25
HALF_SCORE_AGE = 12
TOPIC_MESSAGES = 16
TOPIC_BOOST = 3
FOCUS_SCORE = 20
"""Added for each word of the focus that a passage or its path holds, however old the passage is."""
MIN_SCORE = 1.2
"""Under this a passage is not worth resending at every step, even if it fits the budget."""
KEEP_ALL_WINDOW = 128_000
"""`MIN_SCORE` shrinks as the window grows, and is zero at this size."""

_PASSAGE_LINES = 8
_MAX_TOPIC_NAMES = 3
_MAX_BOOST = 1 + TOPIC_BOOST * _MAX_TOPIC_NAMES
_LABEL_TOKENS = 6
_FOCUS_WORD = re.compile(r"\w{4,}|[^\x00-\u2e7f]{2}")

Touches = list[tuple[int, Exchange]]


class _Passage(NamedTuple):
    score: float
    path: str
    stretch: int
    start: int


def _budget(sources: Sources) -> int:
    """Skills and files share one part of the room. When the other notes are long, files give up half of it."""
    job = sources.job
    share = int(job.room * job.settings.working_set_share)
    skills = count_text(sources.written.get(kept.NOTE.tag, ""))
    sections = sources.record.get("handoff", {}) | sources.written
    excess = sum(map(count_text, sections.values())) - skills - int(job.room * OTHER_NOTES_SHARE)
    return share - skills - min(max(excess, 0), share // 2)


def write(sources: Sources, tokens: int) -> str:
    job = sources.job
    recent = sources.exchanges[-LOOKBACK:]
    touched = _touches(recent)
    if not touched:
        return ""
    scorer = _Scorer(sources, len(recent))
    files = sources.shared.files
    passages: list[_Passage] = []
    for path, (touches, known_from) in touched.items():
        heat = math.hypot(*(scorer.freshness[when] for when, _ in touches))
        best_line = EDIT_WEIGHT if any(exchange.action.edits for _, exchange in touches) else 1
        if scorer.could_pass(heat * best_line * scorer.freshness[touches[-1][0]]):  # Else its text is not worked out.
            if path not in files:
                files[path] = known_file(touches[known_from:], job.whole)
            passages += scorer.passages(path, files[path], heat)

    chosen: dict[str, dict[int, set[int]]] = {}
    tokens -= count_text(TEXT["working_set_note"])
    for _, path, stretch, start in sorted(passages, key=lambda passage: -passage.score):
        lines = files[path].stretches[stretch].lines[start : start + _PASSAGE_LINES]
        size = count_text("\n".join(lines)) + _LABEL_TOKENS
        if path not in chosen:
            size += count_text(path) + _LABEL_TOKENS
        if size <= tokens:
            tokens -= size
            chosen.setdefault(path, {}).setdefault(stretch, set()).update(range(start, start + len(lines)))
        elif tokens < _PASSAGE_LINES * 8:
            break
    texts = [_rendered(path, file, chosen[path], sources) for path, file in files.items() if path in chosen]
    return "\n".join([TEXT["working_set_note"], *texts]) if texts else ""


def _touches(exchanges: Sequence[Exchange]) -> dict[str, tuple[Touches, int]]:
    """By path: its reads, writes and edits, and how many of them came before a change that cannot be followed."""
    touched: dict[str, Touches] = {}
    by_name: dict[str, set[str]] = {}
    changed_at: dict[str, int] = {}
    all_changed_at = -1
    for when, exchange in enumerate(exchanges):
        own = normal_path(exchange.action.target) if exchange.action.is_on_file else None
        changes = unfollowed_changes(exchange.action) if touched and not exchange.was_refused else None
        if changes and changes.is_everything:
            all_changed_at = when
        elif changes:
            named = (path for name in changes.names for path in by_name.get(name, ()))
            changed_at |= {path: when for path in named if path != own and changes(path)}
        if own and not exchange.failed:
            touched.setdefault(own, []).append((when, exchange))
            by_name.setdefault(name_of(own), set()).add(own)
    result = {}
    for path, touches in touched.items():
        last_change = max(changed_at.get(path, -1), all_changed_at)
        result[path] = (touches, sum(1 for when, _ in touches if when < last_change))
    return result


class _Scorer:
    def __init__(self, sources: Sources, now: int) -> None:
        job = sources.job
        transcript = job.transcript
        self.freshness = [1 / (1 + (now - when) / HALF_SCORE_AGE) for when in range(now)]
        self._min_score = MIN_SCORE * max(1 - job.limits.window / KEEP_ALL_WINDOW, 0)
        self._focus = set(_FOCUS_WORD.findall((job.focus or "").casefold()))
        spoken = [message for message in transcript[-TOPIC_MESSAGES:] if message.type != "tool"]
        self._topic = topic_of([*(transcript[index] for index in current_user_messages(transcript)), *spoken])
        self._in_view: set[str] = set()
        for message in (transcript[index] for index in sources.in_view if sources.is_visible(index)):
            if message.type != "tool":
                self._in_view.update(map(str.strip, words_of(message).split("\n")))
            elif not spill_of(message):
                for _, lines in page_in(message).runs:
                    self._in_view.update(map(str.strip, lines))

    def could_pass(self, score: float) -> bool:
        """Whether names from the conversation or a focus could lift the score far enough."""
        return bool(self._focus) or score * _MAX_BOOST > self._min_score

    def passages(self, path: str, file: KnownFile, heat: float) -> Iterator[_Passage]:
        for number, stretch in enumerate(file.stretches):
            for start in range(0, len(stretch.lines), _PASSAGE_LINES):
                score = self._score(path, stretch, slice(start, start + _PASSAGE_LINES), heat)
                if score > self._min_score:
                    yield _Passage(score, path, number, start)

    def _score(self, path: str, stretch: Stretch, span: slice, heat: float) -> float:
        weights = stretch.weights[span]
        seen = stretch.seen[span]
        if not self.could_pass(heat * max(weights) * self.freshness[max(seen)]):
            return 0
        stripped = list(map(str.strip, stretch.lines[span]))
        counted = [at for at, line in enumerate(stripped) if len(line) >= DISTINCT_CHARS] or range(len(stripped))
        hidden = [weights[at] * self.freshness[seen[at]] for at in counted if stripped[at] not in self._in_view]
        score = heat * sum(hidden) / len(counted)
        if not hidden or not self.could_pass(score):
            return 0
        text = "\n".join([stretch.lines[span.start + at] for at in counted])
        shared = self._topic.intersection(identifiers_in(text))
        score *= 1 + TOPIC_BOOST * min(len(shared), _MAX_TOPIC_NAMES)
        if self._focus:
            folded = f"{path}\n{text}".casefold()
            score += FOCUS_SCORE * sum(1 for word in self._focus if word in folded)
        return score


def _rendered(path: str, file: KnownFile, chosen: dict[int, set[int]], sources: Sources) -> str:
    """In file order. A line that the redactor would change is left out, since the model writes back what it sees."""
    out = [f"== {path}"]
    for number, positions in sorted(chosen.items()):
        stretch = file.stretches[number]
        unchanged = set(sources.made_safe("\n".join(stretch.lines)).split("\n"))
        for is_safe, span in _runs(sorted(positions), stretch.lines, unchanged):
            is_all = file.is_whole and len(span) == len(stretch.lines)
            if is_safe:
                out.append(TEXT["whole_file" if is_all else "file_lines"].format(lines=_numbers(stretch, span)))
                out += stretch.lines[span[0] : span[-1] + 1]
            else:
                out.append(TEXT["secret_lines"].format(lines=_numbers(stretch, span)))
    return "\n".join(out)


def _runs(positions: list[int], lines: list[str], safe: set[str]) -> list[tuple[bool, list[int]]]:
    """The positions in unbroken runs, whose lines are all safe or all not."""
    runs: list[tuple[bool, list[int]]] = []
    for at in positions:
        is_safe = lines[at] in safe
        if not runs or runs[-1][0] != is_safe or runs[-1][1][-1] != at - 1:
            runs.append((is_safe, []))
        runs[-1][1].append(at)
    return runs


def _numbers(stretch: Stretch, span: Collection[int]) -> str:
    if stretch.start is None:
        return TEXT["lines_unplaced"]
    wording = TEXT["lines_exact" if stretch.is_exact else "lines_rough"]
    return wording.format(first=stretch.start + min(span), last=stretch.start + max(span))


NOTE = Note("working-set", _budget, write, is_rewritten_on_prune=True, is_extra=True)
