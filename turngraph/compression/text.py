"""The words that compression puts before the model, and the cutting of text to a size."""

import re
from collections.abc import Callable

from langchain_core.messages import ToolCall

from turngraph.models.tokens import count_text
from turngraph.state.messages import as_json
from turngraph.state.tool_names import USUAL_NAMES, ToolNames
from turngraph.templates import load_text

TEXT = load_text("turngraph.compression")

_HEAD_SHARE = 0.7
_GAP_TOKENS = 10
_WHOLE_WORDS_WITHIN = 0.7
_SPACE = re.compile(r"\s")
_COLOUR_CODE = re.compile(r"[\x1b\\](?:(?<=\x1b)|x1b|u001b|033)\[[\d;]{0,40}m")


def head_and_tail(text: str, chars: int, ref: str | None = None, names: ToolNames = USUAL_NAMES) -> str:
    """Keep `chars` characters from the two ends, and say what is missing between them."""
    gap = names.worded(TEXT["abridged" if ref else "cut"]).format(chars=len(text) - chars, ref=ref)
    if len(text) <= chars + len(gap):
        return text
    head = int(chars * _HEAD_SHARE)
    return f"{text[:head]}\n{gap}\n{text[len(text) - (chars - head) :]}"


def abridge(text: str, tokens: int, ref: str | None = None, names: ToolNames = USUAL_NAMES) -> str:
    """Head and tail within `tokens`, or the note alone if nothing more fits."""
    shown = text
    chars = len(text)
    while chars and (size := count_text(shown)) > tokens:
        chars = int(chars * min(0.9, max(tokens, 0) / size))
        shown = head_and_tail(text, chars, ref, names)
    return shown


def two_ends(text: str, tokens: int) -> str:
    """About `tokens` of the text, from its start and its end, and cut between words."""
    size = count_text(text)
    if size <= tokens:
        return text
    half = len(text) * max(tokens - _GAP_TOKENS, 0) // size // 2
    head = text[:half]
    tail = text[len(text) - half :]
    head_end = max(head.rfind(" "), head.rfind("\n"))
    if head_end > half * _WHOLE_WORDS_WITHIN:
        head = head[:head_end]
    tail_start = _SPACE.search(tail, 0, int(half * (1 - _WHOLE_WORDS_WITHIN)))
    if tail_start:
        tail = tail[tail_start.end() :]
    return f"{head} […] {tail}"


def without_colours(text: str) -> str:
    return _COLOUR_CODE.sub("", text) if "\x1b" in text or "\\" in text else text


def one_line(text: str, chars: int) -> str:
    line = " ".join(text[: chars * 4].split())
    return line if len(line) <= chars and len(text) <= chars * 4 else line[: chars - 1] + "…"


def call_line(call: ToolCall, redact: Callable[[str], str], chars: int = 160) -> str:
    """Secrets go before the cut, which could otherwise leave half of one that no pattern matches."""
    return one_line(redact(f"{call['name']} {as_json(call['args'])}"[: chars * 8]), chars)
