"""Making past requests whole again from the log."""

from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass
from typing import Any

from langchain_core.messages import AnyMessage, HumanMessage, SystemMessage

from turngraph.core.request_log.format import LOG_VERSION, Fields, rebuilt, says_the_same, unpacked
from turngraph.errors import StorageError
from turngraph.state.messages import blocks_of
from turngraph.state.records import LoggedRequest

_LOST = "[This message was later edited or removed, and no checkpoint holds it as it was sent.]"
_HAS_LOST = "Some messages were later edited or removed, and no checkpoint holds them as they were sent."
_ELSEWHERE = {"id": None}
"""What stands in the log for a system message that is kept on a shelf which the reader cannot reach."""
_PROMPT_ELSEWHERE = "The system prompt is kept in the server's checkpointer, and cannot be read from here."
_FAILED = "This request failed, and has no reply."
_HAS_EPHEMERAL = "A placeholder stands for the ephemeral prompt, which is never stored."


@dataclass(frozen=True)
class Request:
    """What the model was sent at one step, as LangChain's client for it was given it."""

    step: int
    model: str
    messages: list[AnyMessage]
    """The system message comes first."""
    tools: list[dict[str, Any]]
    options: dict[str, Any]
    is_exact: bool
    note: str
    """Why it is not exact, or what is left out."""


def requests_in(
    log: Sequence[LoggedRequest],
    transcript: Sequence[AnyMessage],
    messages_at: Callable[[Mapping[str, str]], Sequence[AnyMessage]],
    step: int | None = None,
) -> Iterator[Request]:
    """Every answered request, or those of one step. `messages_at` reads the checkpoints that an entry names."""
    if newer := [entry["version"] for entry in log if entry["version"] > LOG_VERSION]:
        raise StorageError(f"this thread's requests have format {newer[0]}, which needs a newer turngraph")
    entries = [entry for entry in log if "failed" not in entry]
    if step is not None and all(entry["step"] != step for entry in entries):
        entries = [entry for entry in log if entry["step"] == step][-1:]
    hashes: list[str] = []
    call: Fields = {}
    pool = _Pool(transcript, messages_at)
    for entry in entries:
        details = unpacked(entry["details"])
        described = zip([entry["system"], *entry["added"]], [details.get("system"), *details["messages"]], strict=True)
        pool.descriptions |= {key: description for key, description in described if description}
        hashes = hashes[: entry["kept"]] + entry["added"]
        call = details if "model" in details else call
        if step in (None, entry["step"]):
            yield _request(entry, details, call, pool, hashes)


def _request(entry: LoggedRequest, details: Fields, call: Fields, pool: "_Pool", hashes: list[str]) -> Request:
    is_elsewhere = pool.descriptions.get(entry["system"]) == _ELSEWHERE
    keys = [entry["system"], *hashes] if entry["system"] and not is_elsewhere else hashes
    messages, is_whole = pool.messages(keys, details["at"])
    if is_elsewhere:
        messages.insert(0, SystemMessage(f"[{_PROMPT_ELSEWHERE}]"))
    for index, place, mark in details.get("marks", ()):
        messages[index] = _marked(messages[index], place, mark)
    notes = {
        _FAILED: "failed" in entry,
        _HAS_LOST: not is_whole,
        _PROMPT_ELSEWHERE: is_elsewhere,
        _HAS_EPHEMERAL: "ephemeral" in details,
    }
    note = " ".join(text for text, applies in notes.items() if applies)
    is_exact = is_whole and not is_elsewhere
    return Request(entry["step"], call["model"], messages, call["tools"], call["options"], is_exact, note)


def _marked(message: AnyMessage, place: int, mark: Any) -> AnyMessage:
    blocks = blocks_of(message.content)
    content = [{**block, "cache_control": mark} if at == place else block for at, block in enumerate(blocks)]
    return message.model_copy(update={"content": content})


class _Pool:
    """Each message that was ever sent, by its hash, made once when it is first needed."""

    def __init__(
        self, transcript: Sequence[AnyMessage], messages_at: Callable[[Mapping[str, str]], Sequence[AnyMessage]]
    ) -> None:
        self.descriptions: dict[str, Fields] = {}
        self._current = {message.id: message for message in transcript}
        self._messages_at = messages_at
        self._made: dict[str, AnyMessage] = {}
        self._lost: set[str] = set()

    def messages(self, hashes: Sequence[str], checkpoints: Mapping[str, str]) -> tuple[list[AnyMessage], bool]:
        missing = [key for key in hashes if key not in self._made and not self._make(key, self._current)]
        if missing:
            earlier = {message.id: message for message in self._messages_at(checkpoints)}
            for key in missing:
                if not self._make(key, earlier):
                    self._made[key] = HumanMessage(_LOST)
                    self._lost.add(key)
        return [self._made[key] for key in hashes], self._lost.isdisjoint(hashes)

    def _make(self, key: str, by_id: Mapping[str | None, AnyMessage]) -> bool:
        description = self.descriptions[key]
        message = rebuilt(description, by_id.get(description.get("id", "")))
        if message is not None and ("whole" in description or says_the_same(message, key)):
            self._made[key] = message
        return key in self._made
