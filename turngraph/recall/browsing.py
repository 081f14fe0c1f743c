"""Reading a thread in order: the list of the user's messages, and one turn."""

from collections.abc import Callable, Sequence

from turngraph.compression.redaction import Redactor
from turngraph.compression.text import call_line, one_line
from turngraph.models.tokens import CHARS_PER_TOKEN, count_text
from turngraph.recall.entries import CALL_CHARS, TEXT, Entry
from turngraph.recall.passages import WHOLE_CHARS
from turngraph.recall.staleness import FileChanges
from turngraph.state.messages import full_text, media_of, spill_of

LINE_CHARS = 120
RESULT_CHARS = 200


def listed(entry: Entry) -> str:
    """A message as one line of a list."""
    where = [f"turn {entry.turn}", *([TEXT["in_view"]] if entry.is_in_view else [])]
    return f"[{', '.join(where)}] {one_line(full_text(entry.message), LINE_CHARS)}"


def opened(entry: Entry, changes: FileChanges, redact: Redactor, tokens: int) -> str:
    """What was said comes whole, unless it is long. A result comes as its call and its start."""
    text = full_text(entry.message)
    chars = RESULT_CHARS if entry.call else min(WHOLE_CHARS, tokens * CHARS_PER_TOKEN // 4)
    has_more = len(text) > chars or spill_of(entry.message) or media_of(entry.message)
    shown = f"{text[:chars]}…" if len(text) > chars else text
    labels = [
        call_line(entry.call, redact, CALL_CHARS) if entry.call else entry.role,
        f"ref {entry.ref}" if has_more else "",
        TEXT["in_view"] if entry.is_in_view else "",
        changes.note(entry.position, shown),
    ]
    return f"[{', '.join(filter(None, labels))}]\n{shown}"


def page_of(entries: Sequence[Entry], show: Callable[[Entry], str], offset: int, tokens: int) -> str:
    """The entries from `offset` on that fit, and at least one, so that paging always moves on."""
    parts: list[str] = []
    for number in range(offset, len(entries)):
        part = show(entries[number])
        tokens -= count_text(part) + 1
        if parts and tokens < 0:
            return "\n".join([*parts, TEXT["more"].format(count=len(entries) - number, offset=number)])
        parts.append(part)
    return "\n".join(parts)
