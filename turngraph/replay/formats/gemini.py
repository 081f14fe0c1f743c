"""A Gemini CLI session, or the `contents` of Gemini's API, as its saved chats hold them."""

from collections.abc import Iterator, Sequence
from typing import Any

from turngraph.replay.entries import Entry, Json, LeftOut, has_key, list_in, object_in, objects_in, tool_result, word_in
from turngraph.state.messages import as_json

_ROLES = {"user": "user", "function": "user", "tool": "user", "gemini": "assistant", "model": "assistant"}
_NOTICES = {"info", "warning", "error"}
_MEDIA = ("inlineData", "inline_data", "fileData", "file_data")
_SUMMARY = "<state_snapshot>"


def recognises(entries: Sequence[Entry]) -> bool:
    has_parts = any("parts" in value and "content" not in value for _, value in entries)
    return has_parts or has_key(entries, "projectHash", "$set") or any(v.get("type") == "gemini" for _, v in entries)


def as_chat(entries: Sequence[Entry], left_out: LeftOut) -> Iterator[Entry]:
    # Newer versions write a result twice: on its call, and in the user's next message.
    answered: set[str] = set()
    for place, value in _edited_messages(entries, left_out):
        kind = (word_in(value, "role") or word_in(value, "type")).strip().lower()
        parts = [*list_in(value, "content"), *list_in(value, "parts")]
        if (role := _ROLES.get(kind, kind)) == "assistant":
            recorded = objects_in(value, "toolCalls")
            calls = [{**call, "id": _id_of(call)} for call in recorded or _under(parts, "functionCall")]
            results = [result for call in recorded if (result := _result_on(call))]
            answered = {result["tool_call_id"] for result in results}
            messages = [{"role": role, "content": _blocks(parts), "tool_calls": calls}, *results]
        elif role in ("user", "system"):
            responses = _under(parts, "functionResponse")
            messages = [_result(_id_of(one), [one]) for one in responses if _id_of(one) not in answered]
            is_repeat = responses and not messages
            if not is_repeat and (blocks := _blocks(parts)):
                messages.append({"role": role, "content": blocks})
        else:
            messages = []
            if kind not in _NOTICES:
                left_out.unknown("entries", kind)
        yield from (Entry(place, message) for message in messages)


def _id_of(call: Json) -> str:
    """The API's calls often have no id, and are then answered by name and in order."""
    return word_in(call, "id") or word_in(call, "name")


def _under(parts: Sequence[Any], key: str) -> list[Json]:
    """The API takes each key in two spellings."""
    keys = (key, f"function_{key.removeprefix('function').lower()}")
    return [found for part in parts if isinstance(part, dict) for key in keys if (found := object_in(part, key))]


def _blocks(parts: Sequence[Any]) -> list[Any]:
    """The parts that are neither thoughts, calls nor results, as content blocks."""
    blocks: list[Any] = []
    for part in parts:
        if not isinstance(part, dict):
            blocks += [part] if part else []
        elif media := next(filter(None, (object_in(part, key) for key in _MEDIA)), None):
            blocks.append({"type": "media", **media})
        elif not (part.get("thought") or _under([part], "functionCall") or _under([part], "functionResponse")):
            blocks.append({"type": next(iter(part), None), **part})
    return blocks


def _result_on(call: Json) -> Json | None:
    """The result may list the responses of the call's siblings too."""
    if not (parts := list_in(call, "result") or list_in(call, "resultDisplay")):
        return None
    responses = _under(parts, "functionResponse")
    own = [response for response in responses if response.get("id") == call.get("id")] or responses
    return _result(_id_of(call), own, _blocks(parts), failed=call.get("status") in ("error", "cancelled"))


def _result(call_id: str, responses: Sequence[Json], others: Sequence[Any] = (), failed: bool = False) -> Json:
    content: list[Any] = []
    for response in responses:
        body = object_in(response, "response")
        failed = failed or "error" in body
        is_plain = body.keys() in ({"output"}, {"error"})
        said = next(iter(body.values())) if is_plain else body
        content += [said if isinstance(said, str) else as_json(said), *_blocks(list_in(response, "parts"))]
    return tool_result(call_id, [*content, *others], failed)


def _edited_messages(entries: Sequence[Entry], left_out: LeftOut) -> list[Entry]:
    """The messages that remain of a log whose later lines rewrite, rewind and replace the earlier ones."""
    history = _History(left_out)
    for place, value in entries:
        if "$rewindTo" in value:
            history.rewind(word_in(value, "$rewindTo"))
        elif "$patch" in value:
            history.patch(object_in(value, "$patch"))
        elif "messages" in object_in(value, "$set"):
            history.replace([Entry(place, message) for message in objects_in(value["$set"], "messages")])
        elif value.keys() & {"type", "role"} or not value.keys() & {"$set", "sessionId"}:
            history.put(_key_of(value), Entry(place, value))
    return [*history.compacted.values(), *history.current.values()]


def _key_of(value: Json) -> object:
    return word_in(value, "id") or object()


def _is_summary(value: Json) -> bool:
    first = next(iter(list_in(value, "content")), "")
    text = word_in(first, "text") if isinstance(first, dict) else str(first)
    return value.get("type") == "user" and text.lstrip().startswith(_SUMMARY)


class _History:
    """Gemini CLI compacts by writing a summary and copies of its recent messages, then removing all the others.

    A replay needs the opposite: it keeps the messages that were removed, and skips the summary and the copies.
    """

    def __init__(self, left_out: LeftOut) -> None:
        self.compacted: dict[object, Entry] = {}
        self.current: dict[object, Entry] = {}
        self._copies: set[object] = set()
        self._is_compacting = False
        self._left_out = left_out

    def put(self, key: object, entry: Entry) -> None:
        """A message that is written again, as it is when its calls finish, keeps its position."""
        if key in self._copies or key in self.compacted:
            return
        if _is_summary(entry.value) and (self.current or self.compacted):
            self.compacted |= self.current
            self.current = {}
            self._is_compacting = True
            self._copies.add(key)
            self._left_out[LeftOut.COMPACTIONS] += 1
        else:
            self.current[key] = entry

    def replace(self, entries: Sequence[Entry]) -> None:
        keys = [_key_of(entry.value) for entry in entries]
        for key, entry in zip(keys, entries, strict=True):
            if key not in self.current or not _has_results(self.current[key].value):
                self.put(key, entry)
        if not self._finish_compaction():
            kept = {key: self.current[key] for key in keys if key in self.current}
            self._left_out[LeftOut.OFF_BRANCH] += len(self.current) - len(kept)
            self.current = kept

    def rewind(self, key: str) -> None:
        """The message goes too. Gemini CLI takes an id that it does not know for the start."""
        for messages in (self.current, self.compacted) if key in self.compacted else (self.current,):
            while messages:
                self._left_out[LeftOut.OFF_BRANCH] += 1
                if messages.popitem()[0] == key:
                    return

    def patch(self, patch: Json) -> None:
        for update in (patch, *objects_in(patch, "updates")):
            if entry := self.current.get(key := word_in(update, "id")):
                self.current[key] = Entry(entry.place, _patched(entry.value, update))
        if (removed := list_in(patch, "removeIds")) and not self._finish_compaction():
            self._left_out[LeftOut.OFF_BRANCH] += sum(bool(self.current.pop(str(key), None)) for key in removed)
        for key in map(str, list_in(patch, "orderIds")):
            if key in self.current:
                self.current[key] = self.current.pop(key)

    def _finish_compaction(self) -> bool:
        if not self._is_compacting:
            return False
        self._copies.update(self.current)
        self.current = {}
        self._is_compacting = False
        return True


def _has_results(value: Json) -> bool:
    """Gemini CLI rewrites old results to shorten them. A replay keeps each as it was first recorded."""
    has_response = any("functionResponse" in part for part in objects_in(value, "content"))
    return has_response or any(call.get("result") for call in objects_in(value, "toolCalls"))


def _patched(value: Json, update: Json) -> Json:
    changes = {word_in(call, "id"): call for call in objects_in(update, "toolCalls")}
    calls = [
        call if call.get("result") else call | changes.get(word_in(call, "id"), {})
        for call in objects_in(value, "toolCalls")
    ]
    content = value.get("content") if _has_results(value) else update.get("content", value.get("content"))
    return value | {"content": content, "toolCalls": calls}
