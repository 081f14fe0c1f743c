"""Reading a recorded conversation, from a file or a list, in whichever format it is."""

import codecs
import gzip
import io
import json
import re
import zlib
from collections.abc import Callable, Iterable, Sequence
from pathlib import Path
from typing import Any

from langchain_core.messages import AIMessage, AnyMessage, BaseMessage

from turngraph.errors import InputError
from turngraph.replay.entries import Entry, LeftOut
from turngraph.replay.formats import chat, claude_code, codex, gemini, pi
from turngraph.replay.script import Script, script_of
from turngraph.state.messages import MAX_NESTING, as_json, nests_too_deep
from turngraph.textfiles import read_bytes

MAX_RECORDING_BYTES = 200_000_000
_LISTS = ("messages", "input", "items", "contents", "history")
"""The keys under which an object holds a whole conversation."""
_PROMPTS = ("system", "instructions")
_UNFINISHED = "The last line is unfinished, as in a log that is still being written, and was left out."
_LOGS = (codex, pi, claude_code, gemini)
"""The first that recognises the entries reads them. If none does, they are chat messages already."""


class NothingToReplayError(InputError):
    """The log holds no reply."""


def script_in_file(path: Path) -> Script:
    notes: list[str] = []
    values = _json_values(_text_of(path), path, notes)
    conversations = [(line, items) for line, value in values if (items := _conversation_in(value)) is not None]
    if not conversations:
        return _script(values, lambda line: f"{path}, line {line}", f"{path}: ", notes)
    if len(conversations) > 1:
        raise InputError(f"{path}, line {conversations[1][0]}: a second conversation starts here; replay one at a time")
    line, items = conversations[0]
    entries = [*(value for at, value in values if at < line), *items, *(value for at, value in values if at > line)]
    return _script(enumerate(entries, 1), lambda number: f"{path}, message {number}", f"{path}: ", notes)


def _text_of(path: Path) -> str:
    data = read_bytes(path, MAX_RECORDING_BYTES)
    if data.startswith(b"\x1f\x8b"):
        try:
            data = gzip.GzipFile(fileobj=io.BytesIO(data)).read(MAX_RECORDING_BYTES + 1)
        except (OSError, EOFError, zlib.error) as error:
            raise InputError(f"{path}: is a damaged gzip file: {error}") from None
        if len(data) > MAX_RECORDING_BYTES:
            raise InputError(f"{path}: unpacks to more than the limit of {MAX_RECORDING_BYTES:,} bytes")
    try:  # This decoder allows a log that is still being written to end in half a character.
        return codecs.getincrementaldecoder(json.detect_encoding(data))().decode(data)
    except UnicodeDecodeError as error:
        line = data.count(b"\n", 0, error.start) + 1
        raise InputError(f"{path}, line {line}: is not UTF-8 or UTF-16, as JSON must be") from None


def _json_values(text: str, path: Path, notes: list[str]) -> list[tuple[int, Any]]:
    """Each value with its line. A file is JSON Lines if its first line is a whole value."""
    lines = [(number, line) for number, line in enumerate(re.split(r"\r\n?|\n", text), 1) if line.strip()]
    values: list[tuple[int, Any]] = []
    for number, line in lines:
        try:
            values.append((number, _loaded(line, path, number)))
        except InputError:
            if not values:
                return [(1, _loaded(text, path, 1))]
            is_cut_short = number == lines[-1][0] and text.endswith(line) and line[:2] in ("{", '{"')
            if not is_cut_short:
                raise
            notes.append(_UNFINISHED)
    return values


def _loaded(text: str, path: Path, first_line: int) -> Any:
    try:
        return json.loads(text, strict=False)
    except json.JSONDecodeError as error:
        place = f"{path}, line {first_line + error.lineno - 1}"
        raise InputError(
            f"{place}: is not valid JSON: {error.msg.removesuffix(' at')} at column {error.colno}"
        ) from None
    except RecursionError:
        raise InputError(f"{path}, line {first_line}: is nested more than {MAX_NESTING} deep") from None
    except ValueError as error:  # a number of thousands of digits
        raise InputError(f"{path}, line {first_line}: {error}") from None


def _conversation_in(value: Any) -> list[Any] | None:
    """The entries of a list, or of the list in a request's body. None for a single entry."""
    if not isinstance(value, dict):
        return value if isinstance(value, list) else None
    keys = _LISTS[:1] if value.keys() & {"type", "role"} else _LISTS  # A call may have a list as its `input`.
    if key := next((key for key in keys if isinstance(value.get(key), list)), None):
        return [*({"role": "system", "content": value[name]} for name in _PROMPTS if value.get(name)), *value[key]]
    return None


def script_in_list(source: Sequence[BaseMessage | dict[str, Any]]) -> Script:
    values = (dict(entry) if isinstance(entry, BaseMessage) else entry for entry in source)
    return _script(enumerate(values, 1), "message {}".format, "", [])


def _script(values: Iterable[tuple[int, Any]], name_of: Callable[[int], str], source: str, notes: list[str]) -> Script:
    entries = [Entry(*value) for value in values]
    left_out = LeftOut()
    for place, value in entries:
        if not isinstance(value, dict):
            raise InputError(f"{name_of(place)}: expected a message object, found {as_json(value):.40}")
        if nests_too_deep(value):
            raise InputError(f"{name_of(place)}: the message is nested more than {MAX_NESTING} deep")
    log = next((log for log in _LOGS if log.recognises(entries)), None)
    messages: list[AnyMessage] = []
    for place, value in log.as_chat(entries, left_out) if log else entries:
        try:
            messages += chat.messages_in(value, left_out)
        except InputError as error:
            raise InputError(f"{name_of(place)}: {error}") from None
    notes = [*notes, *left_out.notes()]
    if not any(isinstance(message, AIMessage) for message in messages):
        problem = f"{source}the recording has no assistant message, so there is nothing to replay"
        raise NothingToReplayError(f"{problem}. {' '.join(notes)}" if notes else problem)
    return script_of(messages, notes)
