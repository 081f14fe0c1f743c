"""A tool's result in fewer tokens, with nothing lost. The transcript keeps the original.

A result is marked when it arrives, and only a marked result is shrunk. The results that an earlier release stored
have no mark, so the requests that hold them keep their bytes.
"""

import ast
import json
import re
from collections.abc import Iterator, Sequence
from itertools import groupby, pairwise, takewhile
from os.path import commonprefix
from typing import Any, Literal

from langchain_core.messages import AnyMessage, ToolMessage

from turngraph.compression.actions import Action
from turngraph.state.memo import per_message
from turngraph.state.messages import payload_of, ref_of, spill_of, strings_in, with_text_changed
from turngraph.templates import load_text

TEXT = load_text("turngraph.compression.view")

SHRINK = "turngraph_shrink_1"
"""The mark, in `additional_kwargs`. Its number is the version of the rules below."""
Material = Literal["output", "file"]
"""An edit may have to quote a file's text, so only the frame that a tool has put around that is shrunk."""

MIN_CHARS = 400
"""A shorter result, or a shorter run of repeated lines, is not worth a note."""
BLOCK_LINES = 4
"""A repeated block is found by this many of its first lines."""
_MIN_SAVED_CHARS = 80
_MIN_PREFIX_CHARS = 12
_MAX_PREFIX_CHARS = 300
_SAMPLED_LINES = 10
_QUOTED_CHARS = 60
_MAX_ESCAPE_LEVELS = 4
_SHORT = "…"
_END_OF_PATH = "\n"
"""No line holds it."""

_PRINTS_A_FILE = re.compile(
    r"(?<![\w-])(?:cat|bat|nl|less|more|type|Get-Content|diff|show|blame|open|read_text|readFileSync)\b"
    r"|(?<!\| )(?<![\w|-])(?:head|tail|sed|awk|[ef]?grep|rg|ag|Select-String)\b"
)
"""After a pipe, `tail` and its like only filter another program's output."""
_FILE_NAME = re.compile(r"(?!https?:)(?:[\w.~:-]{0,80}+[/\\][^\n]{1,300}|[\w.-]{1,200}\.[A-Za-z]\w{0,9})")
_LETTER = "[A-Za-z0-9+/]"
_WRAPPED = rf"(?:{_LETTER}{{76}}|{_LETTER}{{64}})(?!{_LETTER})"
_BREAK = r"(?:\r?\n|\\n)"
_BASE64 = re.compile(
    rf"(?<!{_LETTER})(?:{_LETTER}{{600,}}+|{_WRAPPED}(?:{_BREAK}{_WRAPPED}){{9,}}+(?:{_BREAK}{_LETTER}++(?==))?)=?=?"
)
_PROGRESS = re.compile(r"%|\d/\d")
_TERMINAL_CODE = re.compile(r"\x1b\[[0-9;?]*+[mKGlh]")
_NOT_A_LETTER = re.compile(r"[\W\d_]+")
_JSON_STRING_OR_BREAK = re.compile(r'("(?:[^"\\]|\\.)*+")|(,?)\r?\n\s*+')
_QUOTED_JSON = re.compile(r"""(?<!\\)(?:"[\[{](?:[^"\\\n]|\\.)*+"|'[\[{](?:[^'\\\n]|\\.)*+')""")
_UNKNOWN_ESCAPE = re.compile(r"""\\[^'"nrtxuU]""")
_TABLE_ROW = re.compile(r"^[|│┃+┌├└╭╰┏┡].*[|│┃+┐┤┘╮╯┓┩]$", re.MULTILINE)
_TABLE_PADDING = re.compile(r"(?<! ) ++(?= ?[|│┃])|(?<=[|│┃]) ++")
_TABLE_RULE = re.compile(r"([-=─━])\1{3,}")
_LINE_NUMBER = re.compile(r"(?=[ \d]{6}[\t→]) *+(\d++)")
_MATCH_IN_FILE = re.compile(r"([^\s:]{1,300}?\.\w{1,10})([:-])\d++\2")
_UP_TO_A_SEPARATOR = re.compile(r"\S.*[/\\\s:\]]")


def marked(result: ToolMessage, action: Action) -> ToolMessage:
    text = payload_of(result)
    if len(text) < MIN_CHARS:
        return result
    material: Material = "file" if _may_show_a_file(action, text) else "output"
    return result.model_copy(update={"additional_kwargs": {**result.additional_kwargs, SHRINK: material}})


def _may_show_a_file(action: Action, text: str) -> bool:
    if action.kind == "shell":
        return bool(_PRINTS_A_FILE.search(action.target))
    if action.kind == "search":
        return not text.startswith(("{", "["))
    if action.kind == "other":
        return any(map(_FILE_NAME.fullmatch, strings_in(action.call["args"])))
    return True


def material_of(message: AnyMessage) -> Material | None:
    """None for a message that is shown as it is. A preview is, since its offsets count the original's characters."""
    return None if spill_of(message) else message.additional_kwargs.get(SHRINK)


@per_message
def shrunk_content(message: AnyMessage) -> str | list[Any]:
    def shrunk(text: str) -> str:
        if material_of(message) == "file":
            lines = _without_gutter_padding(text.split("\n"))
            has_paths = any(map(_MATCH_IN_FILE.match, lines[:_SAMPLED_LINES]))
            shorter = "\n".join(_without_prefixes(lines, only_paths=True) if has_paths else lines)
        else:
            shorter = _shrunk_output(_without_base64(text, message))
        return shorter if len(text) - len(shorter) >= _MIN_SAVED_CHARS else text

    return with_text_changed(message.content, shrunk)


def _shrunk_output(text: str) -> str:
    text = _compact_json(text) or _with_quoted_json_opened(text)
    text = _TERMINAL_CODE.sub("", text)
    text = _TABLE_ROW.sub(_without_padding, text)
    lines = [_last_frames(line) if "\r" in line else line for line in text.split("\n")]
    lines = _without_repeated_blocks(list(_without_repeated_lines(lines)))
    return "\n".join(_without_prefixes(lines, only_paths=False))


def _without_base64(text: str, message: AnyMessage) -> str:
    if not any(len(word) >= 60 for word in text.split()):
        return text
    start = max(payload_of(message).find(text), 0)

    def note(run: re.Match[str]) -> str:
        # Hexadecimal, long numbers and the letters of a gene are for reading, and each lacks one of these.
        if not all(re.search(kind, run[0]) for kind in ("[G-Z]", "[g-mo-z]", "[0-9]")):
            return run[0]
        return TEXT["base64"].format(chars=len(run[0]), ref=ref_of(message), offset=start + run.start())

    return _BASE64.sub(note, text)


def _compact_json(text: str, level: int = 0) -> str | None:
    """The JSON on one line, or None for other text. It is not parsed and written again, which could change a number."""
    if not text.lstrip().startswith(("{", "[", '"')) or level > _MAX_ESCAPE_LEVELS:
        return None
    try:
        json.loads(text)
    except (ValueError, RecursionError):
        return None

    def compact(match: re.Match[str]) -> str:
        if not match[1]:
            return ", " if match[2] else ""
        if "\\" not in match[1]:
            return match[1]
        value = json.loads(match[1])
        return _json_inside(value, level) or json.dumps(value, ensure_ascii=False)

    return _JSON_STRING_OR_BREAK.sub(compact, text.strip())


def _json_inside(value: str, level: int) -> str | None:
    """Backticks show that this JSON stood in a string."""
    inner = _compact_json(value, level + 1) if value.startswith(("{", "[")) else None
    return inner and f"`{inner}`"


def _with_quoted_json_opened(text: str) -> str:
    """For JSON in a string within other text, as in a log's line or in a Python object's repr."""

    def opened(literal: re.Match[str]) -> str:
        if "\\" not in literal[0] or _UNKNOWN_ESCAPE.search(literal[0].replace("\\\\", "")):
            return literal[0]
        try:
            return _json_inside(ast.literal_eval(literal[0]), 0) or literal[0]
        except (ValueError, SyntaxError):
            return literal[0]

    return _QUOTED_JSON.sub(opened, text)


def _without_padding(row: re.Match[str]) -> str:
    text = _TABLE_PADDING.sub(" ", row[0])
    return text if any(map(str.isalnum, text)) else _TABLE_RULE.sub(r"\1\1\1", text)


def _last_frames(line: str) -> str:
    """A progress bar draws each frame over the last. A frame goes only if the next has the same words."""
    frames = list(filter(None, line.split("\r")))
    kept = [
        frame
        for frame, following in pairwise(frames)
        if not _PROGRESS.search(frame) or _NOT_A_LETTER.sub("", frame) != _NOT_A_LETTER.sub("", following)
    ]
    return "\n".join(kept + frames[-1:])


def _without_repeated_lines(lines: Sequence[str]) -> Iterator[str]:
    for line, same in groupby(lines):
        repeats = len(list(same)) - 1
        yield line
        if repeats > 1 and repeats * (len(line) + 1) >= _MIN_SAVED_CHARS:
            yield TEXT["line_repeats"].format(count=repeats)
        else:
            yield from [line] * repeats


def block_keys(lines: Sequence[str]) -> list[int]:
    """For each line that can start a block, a hash of the block's first lines."""
    return list(map(hash, zip(*(lines[start:] for start in range(BLOCK_LINES)), strict=False)))


def common_run(lines: Sequence[str], start: int, others: Sequence[str], other_start: int) -> int:
    """How many lines from `start` on are the same as those of `others` from `other_start` on."""
    most = min(len(lines) - start, len(others) - other_start)
    return next((count for count in range(most) if lines[start + count] != others[other_start + count]), most)


def block_words(block: Sequence[str]) -> dict[str, object] | None:
    """What a note says of the block that it replaces, or None if the block is too small for a note."""
    filled = [line.strip() for line in block if line.strip()]
    if sum(map(len, filled)) < MIN_CHARS:
        return None
    return {"count": len(block), "first": filled[0][:_QUOTED_CHARS], "last": filled[-1][:_QUOTED_CHARS]}


def _without_repeated_blocks(lines: list[str]) -> list[str]:
    keys = block_keys(lines)
    if len(set(keys)) == len(keys):
        return lines
    kept: list[str] = []
    starts: dict[int, int] = {}
    at = 0
    while at < len(keys):
        earlier = starts.setdefault(keys[at], len(kept))
        count = max(common_run(lines, at, kept, earlier), 1)
        words = block_words(lines[at : at + count]) if count >= BLOCK_LINES else None
        kept += [TEXT["lines_repeat"].format(**words)] if words else lines[at : at + count]
        at += count
    return kept + lines[at:]


def _without_gutter_padding(lines: list[str]) -> list[str]:
    """The spaces before line numbers, where the numbers count up from the first line or the second."""
    first = 0 if _LINE_NUMBER.match(lines[0]) else 1
    numbers = list(takewhile(bool, map(_LINE_NUMBER.match, lines[first:])))
    if any(int(after[1]) != int(before[1]) + 1 for before, after in pairwise(filter(None, numbers))):
        return lines
    stop = first + len(numbers)
    return [*lines[:first], *(line.lstrip(" ") for line in lines[first:stop]), *lines[stop:]]


def _without_prefixes(lines: Sequence[str], only_paths: bool) -> Iterator[str]:
    """What many lines in a row start with is said once. Of a match in a file, that is never more than the path."""
    if any(line.startswith(_SHORT) for line in lines):
        yield from lines
        return
    heads = [_head_of(line, only_paths) for line in lines]
    at = 0
    while at < len(lines):
        prefix, count = _shared_prefix(heads, at)
        if count < BLOCK_LINES or len(prefix) * (count - 1) < len(TEXT["prefix"]) + _MIN_SAVED_CHARS:
            yield lines[at]
            at += 1
        else:
            yield TEXT["prefix"].format(short=_SHORT, prefix=prefix)
            yield from (_SHORT + line[len(prefix) :] for line in lines[at : at + count])
            at += count


def _head_of(line: str, only_paths: bool) -> str:
    """The part of a line that a prefix may take. An indented line may be source code, so it has none."""
    if match := _MATCH_IN_FILE.match(line):
        return match[1] + _END_OF_PATH
    return "" if only_paths or line[:1].isspace() else line[:_MAX_PREFIX_CHARS]


def _shared_prefix(heads: Sequence[str], start: int) -> tuple[str, int]:
    """A prefix, and the number of lines that have it. Lines are added for as long as that saves more."""
    prefix = heads[start]
    count = 1
    while start + count < len(heads) and len(prefix) >= _MIN_PREFIX_CHARS:
        shared = commonprefix([prefix, heads[start + count]])  # noqa: RUF071 - these are not paths
        if not shared.endswith(_END_OF_PATH):
            whole_words = _UP_TO_A_SEPARATOR.match(shared)
            shared = whole_words[0] if whole_words else ""
        if len(shared) < _MIN_PREFIX_CHARS or len(shared) * count < len(prefix) * (count - 1):
            break
        prefix = shared
        count += 1
    return prefix.removesuffix(_END_OF_PATH), count
