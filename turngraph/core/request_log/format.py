"""How the log stores a message, and how it packs the details of an entry."""

import base64
import json
import zlib
from collections.abc import Callable
from typing import Any

from langchain_core.messages import AnyMessage, messages_from_dict

from turngraph.compression.view.shrinking import material_of, shrunk_content
from turngraph.state.memo import per_message
from turngraph.state.messages import blocks_of, content_hash

LOG_VERSION = 1
_NEVER_SENT = ("artifact", "usage_metadata")
_CONTENT_CHARS, _METADATA_CHARS = 10, 3
_BYTES = "__bytes__"
_PLAIN_CHARS = 200
"""Shorter details are stored as JSON, since compressing them saves nothing."""

_FORMS: dict[str, Callable[[AnyMessage], Any]] = {
    "blocks": lambda stored: blocks_of(stored.content),
    "text": lambda stored: str(stored.text),
    "shrunk": shrunk_content,
    "shrunk blocks": lambda stored: blocks_of(shrunk_content(stored)),
}
"""Content that follows from the transcript's is named, and not stored a second time."""

Fields = dict[str, Any]


def fields_of(message: AnyMessage) -> Fields:
    return {name: value for name, value in message.__dict__.items() if name not in _NEVER_SENT}


@per_message
def hash_of(message: AnyMessage) -> str:
    """A hash of what the message says, then one of its metadata's keys, which tells two forms of it apart."""
    fields = message.__dict__
    calls = [(call["id"], call["name"], call["args"]) for call in fields.get("tool_calls", ())]
    named = [fields.get(name) for name in ("type", "id", "name", "content", "tool_call_id", "status")]
    keys = [sorted(map(str, fields[name])) for name in ("additional_kwargs", "response_metadata")]
    said = content_hash(_json([named, calls], sort_keys=True))
    return said[:_CONTENT_CHARS] + content_hash(str(keys))[:_METADATA_CHARS]


def says_the_same(message: AnyMessage, key: str) -> bool:
    """Metadata is not compared, because a checkpointer or a server may give it back in another form."""
    return hash_of(message).startswith(key[:_CONTENT_CHARS])


def described(message: AnyMessage, stored: AnyMessage | None) -> Fields:
    """What makes `message` out of the transcript's message with its id. With no such message, that is all of it."""
    fields = fields_of(message)
    if stored is None:
        return {"whole": {name: value for name, value in fields.items() if value or name == "content"}}
    base = fields_of(stored)
    changes = {name: value for name, value in fields.items() if value is not base[name] and value != base[name]}
    description: Fields = {"id": message.id}
    if "content" in changes:
        forms = _FORMS if material_of(stored) else ("blocks", "text")
        if form := next((form for form in forms if _FORMS[form](stored) == message.content), None):
            description["as"] = form
            del changes["content"]
    return {**description, "changes": changes} if changes else description


def rebuilt(description: Fields, stored: AnyMessage | None) -> AnyMessage | None:
    """None when the message that the description starts from is missing."""
    if whole := description.get("whole"):
        return messages_from_dict([{"type": whole["type"], "data": whole}])[0]  # type: ignore[return-value]
    if stored is None:
        return None
    changes = dict(description.get("changes", {}))
    if form := description.get("as"):
        changes["content"] = _FORMS[form](stored)
    return stored.model_copy(update=changes) if changes else stored


def packed(details: Fields) -> str:
    """Text, so that it passes through any checkpointer and through a server's JSON."""
    text = _json(details)
    return text if len(text) < _PLAIN_CHARS else base64.b64encode(zlib.compress(text.encode())).decode()


def unpacked(text: str) -> Fields:
    source = text if text.startswith("{") else zlib.decompress(base64.b64decode(text))
    details: Fields = json.loads(source, object_hook=_with_bytes)
    return details


def _json(value: Any, sort_keys: bool = False) -> str:
    try:
        return json.dumps(value, separators=(",", ":"), default=_as_json_value, sort_keys=sort_keys, skipkeys=True)
    except TypeError:  # Keys of several types cannot be sorted.
        return _json(value)


def _as_json_value(value: Any) -> Any:
    return {_BYTES: base64.b64encode(value).decode()} if isinstance(value, bytes) else str(value)


def _with_bytes(value: dict[str, Any]) -> Any:
    return base64.b64decode(value[_BYTES]) if value.keys() == {_BYTES} and isinstance(value[_BYTES], str) else value
