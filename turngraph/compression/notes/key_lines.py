"""The lines that carry a tool's result: the error, the count, the value that the assistant went on to use."""

import re
from collections import Counter
from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from functools import cached_property
from itertools import chain
from typing import NamedTuple

from langchain_core.messages import AnyMessage

from turngraph.compression.actions import Exchange
from turngraph.compression.notes.changes import only_looks
from turngraph.compression.redaction import Redactor, redacted_words, words_of
from turngraph.compression.text import without_colours
from turngraph.state.memo import per_message, per_message_and

SHORT_RESULT_CHARS = 200
"""A result up to this size is kept as it is."""
KEY_CHARS = 420
_LINE_CHARS = 200
_LONGEST_MESSAGE = 1200
_EDGE_LINES = 12
_OPENING_LINES = 6
_SCANNED_CHARS = 20_000
"""At each end of a result."""
_USUAL_FROM = 3
"""A line that this many different results share is their wrapping, and says nothing about any of them."""
_MAX_TROUBLE, _MAX_USED = 3, 2
_ESCAPED_LINE_END = re.compile(r"\\(?<!\\\\)\\{0,7}+n")
"""In JSON, a line ends with an escape."""
_TROUBLE = re.compile(
    r"(?<![\w./-])(?<!\b0 )(?<!\b[Nn]o )"
    r"(?i:errors?|fail(?:s|ed|ures?)?|fatal|panic|exception|denied|refused|rejected|invalid|not found|timed out|"
    r"cannot|could not|unable to|expected)(?![\w/-]|\.\w|\W{1,4}(?:0|null|false|None)\b)|[a-z](?:Error|Exception):"
)
_TROUBLE_CUES = re.compile("err|fail|fatal|panic|exce|denied|refused|rejected|invalid|not|timed|unable|expected")
_VALUE = re.compile(r"(?<![\w./-])(?=[\w./-]{0,60}?(?:\d|[a-z][A-Z]|\w[_/]\w))\w[\w./-]{2,120}\w")
_WORD = re.compile(r"\w")


class KeyLines(NamedTuple):
    lines: list[str]
    is_whole: bool = False
    has_trouble: bool = False
    was_used: bool = False


@dataclass
class _Output:
    lines: list[str]
    chars: int

    @cached_property
    def edges(self) -> frozenset[str]:
        return frozenset([*self.lines[:_EDGE_LINES], *self.lines[-_EDGE_LINES:]])

    @cached_property
    def trouble(self) -> dict[int, int]:
        """By line, where in it something is said to have gone wrong."""
        cued = ((number, line) for number, line in enumerate(self.lines) if _TROUBLE_CUES.search(line.lower()))
        return {number: found.start() for number, line in cued if (found := _TROUBLE.search(line))}


@per_message_and
def _output_of(result: AnyMessage, redact: Redactor) -> _Output:
    text = redacted_words(result, redact)
    if len(text) > 2 * _SCANNED_CHARS:
        text = f"{text[:_SCANNED_CHARS]}\n{redact(words_of(result)[-2 * _SCANNED_CHARS :])[-_SCANNED_CHARS:]}"
    plain = _ESCAPED_LINE_END.sub("\n", without_colours(text)).replace("\r", "\n")
    lines = list(map(str.strip, filter(_WORD.search, plain.split("\n"))))
    return _Output(lines or text.split()[:1], len(text))


@per_message
def _values_in(message: AnyMessage) -> list[str]:
    return list(dict.fromkeys(_VALUE.findall(words_of(message)[:2000])))[:20]


class Results:
    """Reads the results of one thread. What they have in common shows what is only their wrapping."""

    def __init__(self, transcript: Sequence[AnyMessage], exchanges: Iterable[Exchange], redact: Redactor) -> None:
        self._transcript = transcript
        self._redact = redact
        edges = {_output_of(exchange.result, redact).edges for exchange in exchanges if not exchange.action.is_on_file}
        counts = Counter(chain.from_iterable(edges))
        self._usual = {line for line, count in counts.items() if count >= _USUAL_FROM}

    def key_lines(self, exchange: Exchange) -> KeyLines:
        """In their order, each as it stands in the result. A long one is cut around what matters in it."""
        output = _output_of(exchange.result, self._redact)
        is_program = exchange.action.kind == "shell" and not only_looks(exchange.action)
        is_message = exchange.action.kind == "other" and output.chars <= _LONGEST_MESSAGE
        # A document or a source file may speak of errors without reporting one.
        trouble = output.trouble if is_program or is_message or exchange.failed else {}
        has_trouble = bool(trouble) or exchange.failed
        used = self._used(exchange, output.lines)
        if output.chars <= SHORT_RESULT_CHARS:
            return KeyLines(output.lines, True, has_trouble, bool(used))

        places = {line: number for number, line in enumerate(output.lines)}  # A repeated line stands once.
        own = sorted(number for line, number in places.items() if number in trouble or line not in self._usual)
        own = own or list(range(len(output.lines)))
        if sum(len(output.lines[number]) for number in own) <= KEY_CHARS:
            lines = [output.lines[number] for number in own]
            return KeyLines(lines, len(lines) == len(output.lines), has_trouble, bool(used))

        wanted: dict[int, int] = {}
        if is_program:  # A program ends with its verdict or its count.
            last = len(output.lines) - 1
            wanted[last] = 0
            if last and "exit" in output.lines[last].lower():  # That line only gives the exit status.
                wanted[last - 1] = 0
        wanted |= {number: trouble[number] for number in [n for n in own if n in trouble][:_MAX_TROUBLE]}
        wanted |= used
        left = KEY_CHARS if wanted or has_trouble else _LINE_CHARS + 1
        if not wanted or (exchange.action.kind == "other" and not trouble) or exchange.was_refused:
            wanted |= {number: 0 for number in own[:_OPENING_LINES] if number not in wanted}
        chosen: dict[int, str] = {}
        for number, at in wanted.items():
            line = _around(output.lines[number], at)
            if len(line) <= left:
                chosen[number] = line
                left -= len(line)
        return KeyLines([chosen[number] for number in sorted(chosen)], False, has_trouble, bool(used))

    def _used(self, exchange: Exchange, lines: Sequence[str]) -> dict[int, int]:
        """By line, where a name or a number stands that the next reply took up, and that the call did not have."""
        following = (self._transcript[index] for index in range(exchange.result_index, len(self._transcript)))
        reply = next((message for message in following if message.type == "ai"), None)
        if reply is None:
            return {}
        known = words_of(self._transcript[exchange.call_index])
        text = "\n".join(lines)
        used: dict[int, int] = {}
        for value in _values_in(reply):
            if len(used) < _MAX_USED and value not in known and (at := text.find(value)) >= 0:
                used.setdefault(text.count("\n", 0, at), at - text.rfind("\n", 0, at) - 1)
        return used


def _around(line: str, at: int) -> str:
    if len(line) <= _LINE_CHARS:
        return line
    start = 0 if at < _LINE_CHARS // 2 else line.find(" ", at - _LINE_CHARS // 3, at) + 1 or at
    stop = start + _LINE_CHARS
    if stop >= len(line):
        return f"…{line[start:]}"
    stop = max(line.rfind(" ", start, stop), stop - _LINE_CHARS // 4)
    return f"…{line[start:stop]}…" if start else f"{line[:stop]}…"
