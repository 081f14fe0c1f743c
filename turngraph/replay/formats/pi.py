"""A pi session: a list of entries in its first version, and a tree since."""

from collections.abc import Iterator, Sequence

from turngraph.replay.entries import Entry, Json, LeftOut, live_branch, object_in, tool_result, word_in

_BOOKKEEPING = {"session", "session_info", "model_change", "thinking_level_change", "custom", "label"}
_SENT_AS_USER = {"custom_message", "custom", "hookMessage", "branch_summary", "branchSummary"}
_COMPACTIONS = {"compaction", "compactionSummary", "context_edit"}


def recognises(entries: Sequence[Entry]) -> bool:
    is_wrapped = (value.get("type") == "message" and object_in(value, "message") for _, value in entries)
    return any(is_wrapped) or any(value.get("role") == "toolResult" for _, value in entries)


def as_chat(entries: Sequence[Entry], left_out: LeftOut) -> Iterator[Entry]:
    # Any entry moves the end of the branch, since a label or a change of model is a child like any other.
    branch = live_branch(entries, "id", _parent_of, lambda value: "parentId" in value or _is_message(value))
    messages = {index for index, entry in enumerate(entries) if _is_message(entry.value)}
    left_out[LeftOut.OFF_BRANCH] += len(messages - set(branch))
    for index in sorted(set(range(len(entries))) - messages - set(branch)):
        if (kind := word_in(entries[index].value, "type")) not in _BOOKKEEPING | _SENT_AS_USER | _COMPACTIONS:
            left_out.unknown("entries", kind)
    for place, value in (entries[index] for index in branch):
        if word_in(value, "type") not in _BOOKKEEPING and (message := _as_message(value, left_out)):
            yield Entry(place, message)


def _is_message(value: Json) -> bool:
    return value.get("type") == "message" or "role" in value


def _parent_of(value: Json) -> str | None:
    return None if value.get("parentId", "") is None else word_in(value, "parentId")


def _as_message(value: Json, left_out: LeftOut) -> Json | None:
    message = object_in(value, "message") or value
    kind = word_in(message, "role") or word_in(message, "type")
    if kind in _COMPACTIONS:
        left_out[LeftOut.COMPACTIONS] += 1
    elif message.get("stopReason") in ("error", "aborted"):  # pi does not send these again.
        left_out[LeftOut.FAILED_REPLIES] += 1
    elif message.get("excludeFromContext"):
        left_out["commands that the user kept from the model"] += 1
    elif kind == "bashExecution":
        return {"role": "user", "content": f"$ {word_in(message, 'command')}\n{word_in(message, 'output')}"}
    elif kind in _SENT_AS_USER:
        return {"role": "user", "content": message.get("content", message.get("summary"))}
    elif kind == "toolResult":
        return tool_result(message.get("toolCallId"), message.get("content"), message.get("isError"))
    elif kind in ("system", "user", "assistant", "tool"):
        return message
    else:
        left_out.unknown("entries", kind)
    return None
