"""The messages that remain of a Gemini CLI log, whose later lines rewrite, rewind and replace the earlier ones."""

from collections.abc import Sequence

from turngraph.replay.entries import Entry, Json, LeftOut, list_in, object_in, objects_in, word_in

_SUMMARY = "<state_snapshot>"


def edited_messages(entries: Sequence[Entry], left_out: LeftOut) -> list[Entry]:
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
