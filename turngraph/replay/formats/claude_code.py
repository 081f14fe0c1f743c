"""A Claude Code log: a tree of entries, with one entry for each block of a reply."""

from collections.abc import Iterator, Sequence
from itertools import accumulate

from turngraph.replay.entries import Entry, Json, LeftOut, has_key, live_branch, object_in, objects_in, word_in
from turngraph.replay.formats.chat import REPLY_ID

_BOOKKEEPING = {
    *("system", "summary", "progress", "result", "queue-operation", "file-history-snapshot", "last-prompt", "mode"),
    *("permission-mode", "custom-title", "ai-title", "agent-name", "agent-color", "agent-setting", "pr-link", "tag"),
}


def recognises(entries: Sequence[Entry]) -> bool:
    is_wrapped = (value.get("type") in ("user", "assistant") and object_in(value, "message") for _, value in entries)
    return has_key(entries, "parentUuid", "isSidechain") or any(is_wrapped)


def as_chat(entries: Sequence[Entry], left_out: LeftOut) -> Iterator[Entry]:
    # A resumed or compacted session writes some entries a second time.
    first: dict[str | int, Entry] = {}
    for index, entry in enumerate(entries):
        first.setdefault(word_in(entry.value, "uuid") or index, entry)
    entries = list(first.values())
    if any(_is_message(value) and not _is_sub_agents(value) for _, value in entries):  # Else this is a sub-agent's log.
        left_out["messages of sub-agents"] += sum(_is_message(value) and _is_sub_agents(value) for _, value in entries)
        entries = [entry for entry in entries if not _is_sub_agents(entry.value)]
    live = _live(entries)
    left_out[LeftOut.OFF_BRANCH] += sum(_is_message(e.value) for e in entries) - sum(_is_message(e.value) for e in live)
    for _, value in entries:
        if not _is_message(value) and (kind := word_in(value, "type")) == "attachment":
            left_out["attachments, such as reminders and the output of hooks"] += 1
        elif not _is_message(value) and kind not in _BOOKKEEPING:
            left_out.unknown("entries", kind)
    for place, value in live:
        message = object_in(value, "message")
        if value.get("isCompactSummary"):
            left_out[LeftOut.COMPACTIONS] += 1
        elif value.get("isApiErrorMessage"):
            left_out[LeftOut.FAILED_REPLIES] += 1
        elif _is_queued(value):
            yield Entry(place, {"role": "user", "content": value["attachment"].get("prompt")})
        elif _is_message(value):
            role = value.get("role") or value.get("type")
            yield Entry(place, {"role": role, **message, REPLY_ID: message.get("id")} if message else value)


def _is_queued(value: Json) -> bool:
    """What the user types during a turn is logged as an attachment."""
    return object_in(value, "attachment").get("type") == "queued_command"


def _is_message(value: Json) -> bool:
    is_spoken = value.get("type") in ("user", "assistant")
    return is_spoken or "role" in value or "role" in object_in(value, "message") or _is_queued(value)


def _is_sub_agents(value: Json) -> bool:
    return bool(value.get("isSidechain") or value.get("parent_tool_use_id"))


def _ids(value: Json, kind: str, key: str) -> set[str]:
    blocks = objects_in(object_in(value, "message"), "content")
    return {word_in(block, key) for block in blocks if block.get("type") == kind}


def _live(entries: Sequence[Entry]) -> list[Entry]:
    sessions = {word_in(value, "sessionId") for _, value in entries if value.get("parentUuid", "") is None}

    def parent_of(value: Json) -> str | None:
        """Rewinding to the first request makes a second root. A compaction or a second session is no rewind."""
        if parent := word_in(value, "parentUuid") or word_in(value, "logicalParentUuid"):
            return parent
        goes_on = value.get("subtype") == "compact_boundary" or value.get("isCompactSummary") or len(sessions) > 1
        return "" if goes_on or "parentUuid" not in value else None

    branch = live_branch(entries, "uuid", parent_of, _is_message)
    # A child may be written just before its parent, so each entry is placed no earlier than its ancestors.
    order = {
        index: (place, depth) for depth, (index, place) in enumerate(zip(branch, accumulate(branch, max), strict=True))
    }
    order |= {index: (index, 0) for index in _beside(entries, set(branch))}
    return [entries[index] for index in sorted(order, key=order.__getitem__)]


def _beside(entries: Sequence[Entry], branch: set[int]) -> Iterator[int]:
    """Parallel calls fork the tree without any rewind. These are their pieces and results that the branch passes by."""
    on_branch = [entries[index].value for index in branch]
    replies = {word_in(object_in(value, "message"), "id") for value in on_branch} - {""}
    callers = {word_in(value, "uuid") for value in on_branch if _ids(value, "tool_use", "id")}
    waiting = {call for value in on_branch for call in _ids(value, "tool_use", "id")}
    answered = {call for value in on_branch for call in _ids(value, "tool_result", "tool_use_id")}
    for index, (_, value) in enumerate(entries):
        if index in branch:
            continue
        is_piece = word_in(object_in(value, "message"), "id") in replies or word_in(value, "parentUuid") in callers
        if is_piece and value.get("type") == "assistant":
            callers.add(word_in(value, "uuid"))
            waiting |= _ids(value, "tool_use", "id")
            yield index
        elif results := (_ids(value, "tool_result", "tool_use_id") & waiting) - answered:
            answered |= results
            yield index
