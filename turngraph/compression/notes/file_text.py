"""What is known of each file's current text, from replaying its reads, writes and edits in order."""

import re
from collections import Counter
from collections.abc import Iterable, Sequence
from dataclasses import dataclass, field
from itertools import pairwise
from typing import Any, NamedTuple

from langchain_core.messages import AnyMessage

from turngraph.compression.actions import Exchange
from turngraph.compression.job import Unspill
from turngraph.compression.redaction import MAX_SCANNED_CHARS
from turngraph.state.memo import per_message
from turngraph.state.messages import payload_of, spill_of

DISTINCT_CHARS = 12
"""A shorter line, such as a closing brace, says nothing about where in a file it is."""
EDIT_WEIGHT = 3.0
NEAR_AN_EDIT = 12
"""Lines. The next edit tends to fall this close to the last."""
HALF_WEIGHT_LINES = 150
"""A narrow read says that those very lines matter; a read of thousands says little about any one."""

_SURE_OVERLAP_CHARS = 30
_GUTTER = re.compile(r" {0,8}(\d{1,7})(?:\t|→|\| ?|$)")
_RANGE_ARGUMENT = re.compile(r"offset|limit|range|line|start|head|tail|page", re.IGNORECASE)
_PATTERN = re.compile(r"\A\^|\.[*+]|\\[dsw]")
"""Old text with these in it may be a regular expression."""
_TOOLS_NOTE = re.compile(
    r"[\[(<][^\[(<]{0,200}(?:more lines|more characters|offset=|truncated|clipped|[Ss]howing lines).{0,200}[\])>]$"
)
"""A note at the end of a line that a read stopped early. It is the tool's, and not the file's."""


@dataclass
class Stretch:
    """Lines that follow each other in the file. `seen` and `weights` have an entry for each."""

    lines: list[str]
    seen: list[int]
    """The position of the call that last showed the line, or edited near it."""
    weights: list[float]
    start: int | None
    """The number of the first line, if anything is known of it."""
    is_exact: bool

    def put(self, span: slice, other: "Stretch") -> None:
        self.lines[span] = other.lines
        self.seen[span] = other.seen
        self.weights[span] = other.weights


def _stretch(lines: Sequence[str], when: int, weight: float, start: int | None = None, exact: bool = False) -> Stretch:
    return Stretch(list(lines), [when] * len(lines), [weight] * len(lines), start, exact)


class Page(NamedTuple):
    """What one read shows."""

    runs: list[tuple[int | None, list[str]]]
    """Lines that follow each other, with the number of the first if the tool gave it."""
    is_cut: bool


@per_message
def page_in(result: AnyMessage) -> Page:
    """The tool's line numbers and notes are taken off, since they are not in the file."""
    text = payload_of(result)
    lines = text[:MAX_SCANNED_CHARS].rstrip("\n").split("\n")
    is_cut = len(text) > MAX_SCANNED_CHARS
    if is_cut:
        lines.pop()
    gutters = list(map(_GUTTER.match, lines))
    numbers = [int(gutter[1]) for gutter in gutters if gutter]
    in_order = sum(1 for before, after in pairwise(numbers) if after == before + 1)
    is_numbered = in_order * 2 >= len(numbers) - 1 and len(numbers) * 2 > min(len(lines), 8)
    runs: list[tuple[int | None, list[str]]] = []
    expected = -1
    for number, (line, gutter) in enumerate(zip(lines, gutters, strict=True)):
        if line.endswith(("]", ")", ">")) and _TOOLS_NOTE.search(line[-300:]):
            is_cut = True
            continue
        if is_numbered:
            if not gutter:
                continue
            number = int(gutter[1])
            line = line[gutter.end() :]
        if number != expected:
            runs.append((number if is_numbered else None, []))
        runs[-1][1].append(line)
        expected = number + 1
    while is_cut and not is_numbered and runs and len(runs[-1][1]) > 1 and not runs[-1][1][-1]:
        runs[-1][1].pop()  # The blank line before a note is the tool's too.
    return Page(runs, is_cut)


def _range_arguments(exchange: Exchange) -> dict[str, Any]:
    return {
        name: value for name, value in exchange.action.call["args"].items() if value and _RANGE_ARGUMENT.search(name)
    }


def reads_in_part(exchange: Exchange) -> bool:
    """Whether the read may have shown less than the whole file."""
    return bool(_range_arguments(exchange) or spill_of(exchange.result)) or page_in(exchange.result).is_cut


@dataclass
class KnownFile:
    stretches: list[Stretch] = field(default_factory=list)
    is_whole: bool = False

    def read(self, texts: Sequence[str], start: int | None, is_exact: bool, when: int) -> None:
        weight = HALF_WEIGHT_LINES / (HALF_WEIGHT_LINES + len(texts))
        self._learn(_stretch(texts, when, weight, start, is_exact))

    def read_whole(self, texts: Sequence[str], when: int) -> None:
        known = {line: weight for old in self.stretches for line, weight in zip(old.lines, old.weights, strict=True)}
        self.forget()
        self.read(texts, 1, True, when)
        weights = self.stretches[0].weights
        for at, line in enumerate(texts):
            if line in known and known[line] > weights[at] and _is_distinct(line):
                weights[at] = known[line]
        self.is_whole = True

    def forget(self) -> None:
        self.stretches = []
        self.is_whole = False

    def _learn(self, new: Stretch) -> None:
        """Join it to the stretches that it overlaps. One that it contradicts is out of date."""
        others = []
        for old in sorted(self.stretches, key=lambda stretch: not stretch.is_exact):
            shift, is_sure = _shift(old, new)
            agree = shift is not None and _agree(old, new, shift)
            if shift is None or not (is_sure or agree):
                if not _should_have_met(old, new):
                    others.append(old)
            elif agree and (is_sure or 0 <= shift <= len(old.lines) - len(new.lines)):
                new = _joined(old, new, shift)
            elif old.is_exact and new.is_exact:  # The file was changed in a way that no call showed.
                self.forget()
                others = []
                break
            else:  # It is out of date, or may overlap the new one and could then go out of date unseen.
                self.is_whole = False
        self.stretches = sorted([*others, new], key=lambda stretch: (stretch.start is None, stretch.start))

    def edit(self, old: str, new: str, when: int) -> None:
        places = self._places_of(old)
        if not places and old and not self.is_whole and not _PATTERN.search(old):
            if not any(map(_is_distinct, old.split("\n"))):
                self._renumber_after(None, new.count("\n") - old.count("\n"))
                return
            self.read(old.split("\n"), None, False, when)
            places = self._places_of(old)
        if len(places) != 1:
            self.forget()
            return
        stretch, text, at = places[0]
        first = text.count("\n", 0, at)
        last = first + old.count("\n")
        before = text[text.rfind("\n", 0, at) + 1 : at]
        after = text[at + len(old) :].partition("\n")[0]
        fresh = (before + new + after).split("\n")
        stretch.put(slice(first, last + 1), _stretch(fresh, when, EDIT_WEIGHT))
        for near in range(max(first - NEAR_AN_EDIT, 0), min(first + len(fresh) + NEAR_AN_EDIT, len(stretch.lines))):
            stretch.seen[near] = when
            stretch.weights[near] = max(stretch.weights[near], 1)
        self._renumber_after(stretch.start, new.count("\n") - old.count("\n"))

    def _places_of(self, old: str) -> list[tuple[Stretch, str, int]]:
        """Up to two in each stretch, which is enough to tell that an edit is ambiguous."""
        places = []
        for stretch in self.stretches if old else ():
            text = "\n".join(stretch.lines)
            first = text.find(old)
            if first >= 0:
                places += [(stretch, text, at) for at in (first, text.find(old, first + len(old))) if at >= 0]
        return places

    def _renumber_after(self, start: int | None, added: int) -> None:
        for stretch in self.stretches if added else ():
            if start is None:
                stretch.is_exact = stretch.is_exact and stretch.start == 1
            elif stretch.start is not None and stretch.start > start:
                stretch.start += added

    def replace_all(self, old: str, new: str, when: int) -> None:
        if not old or "\n" in old + new or _PATTERN.search(old):
            self.forget()
        for stretch in self.stretches:
            for at, line in enumerate(stretch.lines):
                if old in line:
                    stretch.lines[at] = line.replace(old, new)
                    stretch.seen[at] = when


def _is_distinct(text: str) -> bool:
    return len(text.strip()) >= DISTINCT_CHARS


def _places(stretch: Stretch) -> dict[str, int]:
    """The position of each distinct line that occurs once."""
    texts = list(map(str.strip, stretch.lines))
    counts = Counter(texts)
    return {text: at for at, text in enumerate(texts) if len(text) >= DISTINCT_CHARS and counts[text] == 1}


def _shift(old: Stretch, new: Stretch) -> tuple[int | None, bool]:
    """The position in `old` at which `new` starts, if they overlap or touch, and whether that is sure."""
    if old.is_exact and new.is_exact and old.start and new.start:
        shift = new.start - old.start
        return (shift if -len(new.lines) <= shift <= len(old.lines) else None), True
    in_old = _places(old)
    evidence: Counter[int] = Counter()
    for text, at in _places(new).items():
        if text in in_old:
            evidence[in_old[text] - at] += len(text)
    if not evidence:
        return None, False
    [(shift, chars)] = evidence.most_common(1)
    return shift, chars >= _SURE_OVERLAP_CHARS


def _should_have_met(old: Stretch, new: Stretch) -> bool:
    """Whether `old` lies inside `new` by its rough numbers, though they share no text."""
    if old.start is None or new.start is None:
        return False
    return new.start <= old.start and old.start + len(old.lines) <= new.start + len(new.lines)


def _agree(old: Stretch, new: Stretch, shift: int) -> bool:
    pairs = zip(old.lines[max(shift, 0) :], new.lines[max(-shift, 0) :], strict=False)
    return all(first.rstrip() == second.rstrip() for first, second in pairs)


def _joined(old: Stretch, new: Stretch, shift: int) -> Stretch:
    """`old` is changed, and returned."""
    shared = range(max(shift, 0), shift + len(new.lines))
    for at, weight in zip(shared, old.weights[shared.start :], strict=False):
        new.weights[at - shift] = max(new.weights[at - shift], weight)
    old.put(slice(shared.start, shared.stop), new)
    if new.start is not None and (new.is_exact or not old.is_exact):
        old.start = max(new.start - shared.start, 1)
        old.is_exact = new.is_exact
    elif old.start:
        old.start = max(old.start + min(shift, 0), 1)
    return old


def _first_line(arguments: dict[str, Any], count: int) -> int | None:
    """Where a read without line numbers roughly starts. An offset counts lines only if the limit does."""
    numbers = {name.lower(): value for name, value in arguments.items() if isinstance(value, int)}
    if numbers.keys() == {"offset", "limit"} and numbers["limit"] == count:
        return numbers["offset"]
    return next((value for name, value in numbers.items() if "start" in name and "line" in name), None)


def _take_read(file: KnownFile, exchange: Exchange, result: AnyMessage, when: int) -> None:
    arguments = _range_arguments(exchange)
    page = page_in(result)
    if arguments.get("start_column", 1) != 1:
        return
    if not arguments and not page.is_cut and len(page.runs) == 1 and page.runs[0][0] in (None, 1):
        file.read_whole(page.runs[0][1], when)
        return
    for position, (number, texts) in enumerate(page.runs):
        if number is not None:
            file.read(texts, max(number, 1), number > 0, when)
        elif position == 0 and arguments.keys() <= {"limit", "head"}:
            file.read(texts, 1, True, when)
        else:
            file.read(texts, None if position else _first_line(arguments, len(texts)), False, when)


def known_file(touches: Iterable[tuple[int, Exchange]], whole: Unspill) -> KnownFile:
    file = KnownFile()
    for when, exchange in touches:
        action = exchange.action
        if action.kind == "read":
            if result := whole(exchange.result):
                _take_read(file, exchange, result, when)
        elif action.kind == "write":
            file = KnownFile([_stretch(action.content.split("\n"), when, 1, start=1, exact=True)], is_whole=True)
        elif not action.edits:  # It was changed in a way that cannot be followed.
            file.forget()
        for old, new in action.edits:
            if action.replaces_all:
                file.replace_all(old, new, when)
            else:
                file.edit(old, new, when)
    return file
