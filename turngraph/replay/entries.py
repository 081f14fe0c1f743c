"""The entries of a recording before their format is known, and the count of those that cannot be played."""

import json
from collections import Counter
from collections.abc import Callable, Iterable, Sequence
from typing import Any, NamedTuple

_KINDS_NAMED = 12

Json = dict[str, Any]


class Entry(NamedTuple):
    place: int
    """Its line in the file, or its number in a list. An error names it."""
    value: Json


class LeftOut(Counter[str]):
    """How many of each kind of thing a replay leaves out."""

    OFF_BRANCH = "messages that are not on the live branch"
    COMPACTIONS = "the recorded agent's own compactions"
    FAILED_REPLIES = "replies that failed or were stopped"

    def unknown(self, what: str, kind: Any) -> None:
        self[f"{what} of the unknown type {json.dumps(kind, default=str):.40}" if kind else f"{what} with no type"] += 1

    def notes(self) -> list[str]:
        counts = (+self).most_common()
        named = [f"{kind} ({count:,})" for kind, count in counts[:_KINDS_NAMED]]
        if others := sum(count for _, count in counts[_KINDS_NAMED:]):
            named.append(f"others ({others:,})")
        return [f"Left out: {'; '.join(named)}."] if named else []


def object_in(value: Json, key: str) -> Json:
    return found if isinstance(found := value.get(key), dict) else {}


def list_in(value: Json, key: str) -> list[Any]:
    """Logs write one item, or none, without the list around it."""
    found = value.get(key)
    if found is None:
        return []
    return found if isinstance(found, list) else [found]


def objects_in(value: Json, key: str) -> list[Json]:
    return [item for item in list_in(value, key) if isinstance(item, dict)]


def word_in(value: Json, key: str) -> str:
    """A type, a name or an id as text, which is empty if there is none."""
    return "" if (found := value.get(key)) is None else str(found)


def has_key(entries: Iterable[Entry], *keys: str) -> bool:
    return any(key in entry.value for entry in entries for key in keys)


def tool_result(call_id: Any, content: Any, failed: Any) -> Json:
    """A result as a chat message."""
    return {"role": "tool", "tool_call_id": call_id, "content": content, "status": "error" if failed else "success"}


def live_branch(
    entries: Sequence[Entry], id_key: str, parent_of: Callable[[Json], str | None], is_message: Callable[[Json], bool]
) -> list[int]:
    """In a log that is a tree, the indexes of the entries that lead to its last one. `parent_of` gives None for a root.

    Real logs name parents that they do not hold, and a few name them in a circle. The branch then goes on from the
    message that was written before it, since stopping there would lose the conversation's start.
    """
    if not any(parent_of(entry.value) for entry in entries):
        return list(range(len(entries)))
    index_of = {word_in(entry.value, id_key): index for index, entry in enumerate(entries)}
    index_of.pop("", None)
    branch: dict[int, None] = {}
    earliest = len(entries)
    parent = ""
    while True:
        index = index_of.get(parent)
        if index is None or index in branch:
            index = next((i for i in range(earliest - 1, -1, -1) if is_message(entries[i].value)), None)
        if index is None:
            break
        branch[index] = None
        earliest = min(earliest, index)
        if (named := parent_of(entries[index].value)) is None:
            break
        parent = named
    return list(reversed(branch))
