"""The ledger: the files that were changed and read, the ids in use, and the deferred tools that were loaded."""

import re
from collections.abc import Iterator
from dataclasses import dataclass

from langchain_core.messages import AnyMessage

from turngraph.compression.actions import Exchange
from turngraph.compression.notes.changes import files_written
from turngraph.compression.notes.file_text import reads_in_part
from turngraph.compression.notes.note import LOOKBACK, Note, Sources, share_of_room
from turngraph.compression.redaction import Redactor, redacted_words
from turngraph.compression.text import one_line
from turngraph.models.tokens import count_text
from turngraph.state.memo import per_message_and

CHANGED = "Files changed"
PERHAPS_CHANGED = "Files named as output by a command that failed"
READ = "Files read"
READ_IN_PART = "Files read in part"
IDS = "Ids in use"
TOOLS = "Deferred tools loaded"
_WEIGHTS = {CHANGED: 8.0, PERHAPS_CHANGED: 4.0, READ: 3.0, READ_IN_PART: 3.0, IDS: 2.0, TOOLS: 8.0}
_FILE_GROUPS = (CHANGED, PERHAPS_CHANGED, READ, READ_IN_PART)
"""A file is listed once, under the first of these that is true of it."""
_HALF_WEIGHT_AGE = 30
_CANDIDATES = 400
_SCANNED_RESULTS = 100
_SCANNED_CHARS = 20_000
_ENTRY_CHARS = 300
_ID_NAME = re.compile(r"(?:^|[_-])(?:ids?|uuid|number|sha|url|ur[in]|arn|slug|branch)$|[a-z](?:Ids?|ID|Url|Number)$")
_STATED_ID = re.compile(r"""(?<![\w\\-])([A-Za-z][\w-]{0,30}+)\\?["']?: ?\\?["']?(\w[\w./:#@-]{2,120}+)""")


@dataclass
class _Entry:
    group: str
    text: str
    score: float = 0
    position: int = 0


def write(sources: Sources, tokens: int) -> str:
    """Entries compete for the budget by how often and how lately they were used."""
    exchanges = sources.finished
    entries: dict[tuple[bool, str], _Entry] = {}
    for position, exchange in enumerate(exchanges):
        age = len(exchanges) - position
        for group, text in _facts(exchange, age, sources.job.redact):
            is_file = group in _FILE_GROUPS
            entry = entries.setdefault((is_file, text if is_file else text.partition(" (")[0]), _Entry(group, text))
            if is_file:
                entry.group = min(entry.group, group, key=_FILE_GROUPS.index)
            entry.score += _WEIGHTS[group] / (1 + age / _HALF_WEIGHT_AGE)
            entry.position = position
    chosen: dict[str, list[tuple[int, str]]] = {group: [] for group in _WEIGHTS}
    for entry in sorted(entries.values(), key=lambda entry: -entry.score)[:_CANDIDATES]:
        text = sources.job.redact(sources.short_path(entry.text[:_SCANNED_CHARS]))
        line = f"- {one_line(text, _ENTRY_CHARS)}"
        if (size := count_text(line) + 1) <= tokens:
            tokens -= size
            chosen[entry.group].append((entry.position, line))
    lines = []
    for group, found in chosen.items():
        if found:
            lines += [f"{group}:", *(line for _, line in sorted(found))]
    return sources.with_folder_note(lines)


def _facts(exchange: Exchange, age: int, redact: Redactor) -> Iterator[tuple[str, str]]:
    action = exchange.action
    if exchange.was_refused:
        return
    for path in files_written(action):
        yield PERHAPS_CHANGED if exchange.failed else CHANGED, path
    if exchange.failed:
        return
    if action.kind in ("write", "edit"):
        yield CHANGED, action.target
    elif action.kind == "read" and age <= LOOKBACK:
        yield READ_IN_PART if reads_in_part(exchange) else READ, action.target
    name = action.call["name"]
    if name == "tool_describe":
        yield TOOLS, str(action.call["args"].get("name"))
        return
    if action.is_deferred:
        yield TOOLS, name
    if action.kind == "other":
        given = [(key, value) for key, value in action.call["args"].items() if isinstance(value, str | int)]
        ids = [f"{key}: {value}" for key, value in given if _ID_NAME.search(key)]
        for stated in dict.fromkeys([*ids, *(_ids_in(exchange.result, redact) if age <= _SCANNED_RESULTS else ())]):
            yield IDS, f"{stated} ({name})"


@per_message_and
def _ids_in(result: AnyMessage, redact: Redactor) -> list[str]:
    stated = dict.fromkeys(_STATED_ID.findall(redacted_words(result, redact)[:_SCANNED_CHARS]))
    return [f"{name}: {value}" for name, value in stated if _ID_NAME.search(name) and value not in ("null", "None")]


NOTE = Note("ledger", share_of_room(0.015, at_most=2000), write)
