"""Reading messages: their text, calls and media, and the marks that we and the caller put on them."""

import hashlib
import json
import operator
import re
import zlib
from collections.abc import Callable, Iterable, Iterator, Sequence
from itertools import chain
from typing import Any, NotRequired

from langchain_core.messages import (
    AIMessage,
    AnyMessage,
    BaseMessage,
    HumanMessage,
    SystemMessage,
    ToolCall,
    convert_to_messages,
)
from pydantic_core import to_json
from typing_extensions import TypedDict

from turngraph.state.memo import per_message
from turngraph.state.records import Pointer

PINNED = "pinned"
STEERING = "turngraph_steering"
FROM_TOOL = "turngraph_from_tool"
SPILL = "turngraph_spill"
PREVIEW = "turngraph_preview"
"""What the model sees of a spilled result that the transcript holds whole, because it is the caller's answer."""
ORIGINAL_REF = "turngraph_ref"
"""On a copy that a hook has changed for one request: the ref of the message as it is stored."""
ORIGIN = "turngraph_origin"
"""In a reply's `response_metadata`: which model wrote it, through which API."""
MALFORMED = "malformed_arguments"
"""The one argument of a call whose own arguments were not a JSON object."""
RENAMED_CALL = "renamed_"
REF_CHARS = 10
MAX_NESTING = 100

CALL_BLOCKS = {"tool_use", "tool_call", "function_call", "invalid_tool_call"}
"""Content blocks in which providers keep their own copy of a call."""
_IMMUTABLE = frozenset({str, int, float, bool, bytes, type(None)})
_MEDIA_TYPES = {
    "image",
    "image_url",
    "input_image",
    "input_file",
    "audio",
    "input_audio",
    "video",
    "file",
    "document",
    "media",
}


class Spill(TypedDict):
    """Where the whole of a previewed result is kept."""

    hash: str
    chars: int
    thread: NotRequired[str]
    """The thread that spilled it."""
    path: NotRequired[str]


def type_of(block: Any) -> str:
    """A block's type. For one that LangChain has wrapped as non-standard, it is the type inside."""
    if not isinstance(block, dict):
        return "text"
    return type_of(block.get("value")) if block.get("type") == "non_standard" else str(block.get("type", ""))


def block_types(message: AnyMessage) -> set[str]:
    return set() if isinstance(message.content, str) else set(map(type_of, message.content))


def is_media(block: Any) -> bool:
    return isinstance(block, dict) and str(block.get("type")) in _MEDIA_TYPES


def compaction_block(message: AnyMessage) -> dict[str, Any] | None:
    """The block in which a provider has summarised the conversation itself."""
    blocks = blocks_of(message.content) if isinstance(message, AIMessage) and isinstance(message.content, list) else ()
    return next((block for block in reversed(blocks) if type_of(block) == "compaction"), None)


def has_provider_parts(message: AnyMessage) -> bool:
    """Whether there is more to it than plain text and calls: media, reasoning, signatures or a provider's ids."""
    if isinstance(message, AIMessage):
        return isinstance(message.content, list) or any(
            value is not None and not key.startswith("turngraph") for key, value in message.additional_kwargs.items()
        )
    return bool(block_types(message) - {"text"})


def is_text(block: Any) -> bool:
    return isinstance(block, str) or (block.get("type") == "text" and isinstance(block.get("text"), str))


def media_of(message: AnyMessage) -> list[Any]:
    return [] if isinstance(message.content, str) else [block for block in message.content if is_media(block)]


def blocks_of(content: str | list[Any]) -> list[dict[str, Any]]:
    blocks = [content] if isinstance(content, str) else content
    return [{"type": "text", "text": block} if isinstance(block, str) else block for block in blocks]


def text_in(content: str | list[Any]) -> str:
    if isinstance(content, str):
        return content
    return "\n".join(block if isinstance(block, str) else block["text"] for block in content if is_text(block))


def text_of(message: AnyMessage) -> str:
    return text_in(message.content)


def with_text_changed(content: str | list[Any], change: Callable[[str], str]) -> str | list[Any]:
    if isinstance(content, str):
        return change(content)
    return [{**block, "text": change(block["text"])} if is_text(block) else block for block in blocks_of(content)]


def payload_of(message: AnyMessage) -> str:
    """Everything in a result that is not media, as text: search results and JSON blocks too."""
    if isinstance(message.content, str) or isinstance(message, AIMessage):
        return text_of(message)
    blocks: list[Any] = [block for block in message.content if not is_media(block)]
    return "\n".join(map(_block_as_text, blocks))


def _block_as_text(block: Any) -> str:
    if isinstance(block, str):
        return block
    return str(block["text"]) if is_text(block) else as_json(block)


def role_of(message: AnyMessage) -> str:
    """Who speaks in a message: `user`, `assistant`, or a tool by its name."""
    return {"human": "user", "ai": "assistant"}.get(message.type) or message.name or message.type


def encodable(text: str) -> str:
    """Spell out lone surrogates, which neither a request nor a checkpoint can carry."""
    if text.isascii():
        return text
    try:
        text.encode()
    except UnicodeEncodeError:
        return text.encode(errors="backslashreplace").decode()
    return text


def with_valid_unicode(value: Any) -> Any:
    """`encodable` throughout a message or a plain value, which is returned itself if nothing changes."""
    if isinstance(value, str):
        return encodable(value)
    if isinstance(value, BaseMessage):
        fields = {name: getattr(value, name) for name in ("content", "tool_calls") if hasattr(value, name)}
        return value if (valid := with_valid_unicode(fields)) is fields else value.model_copy(update=valid)
    if isinstance(value, dict):
        valid = {with_valid_unicode(key): with_valid_unicode(item) for key, item in value.items()}
    elif type(value) in (list, tuple):
        valid = type(value)(map(with_valid_unicode, value))
    else:
        return value
    is_same = all(map(operator.is_, _parts_of(valid), _parts_of(value)))
    return value if is_same else valid


def _parts_of(container: Any) -> Iterable[Any]:
    return chain(container, container.values()) if isinstance(container, dict) else container


def plain_copy(value: Any, copy_other: Callable[[Any], Any] = lambda other: other) -> Any:
    """A deep copy of dicts and lists, several times faster than `deepcopy`."""
    kind = type(value)
    if kind is dict:
        return {key: plain_copy(part, copy_other) for key, part in value.items()}
    if kind is list:
        return [plain_copy(part, copy_other) for part in value]
    return value if kind in _IMMUTABLE else copy_other(value)


def as_json(value: Any) -> str:
    return json.dumps(value, ensure_ascii=False, default=str)


def as_compact_json(value: Any) -> bytes:
    """Several times faster than `json`, which matters for what is sent whole at every step."""
    try:
        return to_json(value, fallback=str, inf_nan_mode="strings")
    except ValueError:  # a lone surrogate
        return json.dumps(value, separators=(",", ":"), default=str).encode()


def checksum(text: str) -> int:
    return zlib.crc32(text.encode(errors="replace"))


def content_hash(text: str) -> str:
    return hashlib.sha256(text.encode(errors="replace")).hexdigest()


def nests_too_deep(value: Any, limit: int = MAX_NESTING) -> bool:
    """Serializers recurse, so what is nested past the limit is refused before it reaches one."""
    level = [value]
    for _ in range(limit + 1):
        nested = {id(item): item for item in level if isinstance(item, dict | list | tuple)}.values()
        level = [child for item in nested for child in (item.values() if isinstance(item, dict) else item)]
        if not level:
            return False
    return True


def parse_arguments(raw: Any) -> dict[str, Any] | None:
    """None unless `raw` is a whole JSON object. Repairing half of one could run half a command."""
    try:
        arguments = raw if isinstance(raw, dict) else json.loads(raw or "{}", strict=False)
    except (ValueError, TypeError, RecursionError):
        return None
    return arguments if isinstance(arguments, dict) and not nests_too_deep(arguments) else None


def strings_in(value: Any) -> Iterator[str]:
    if isinstance(value, str):
        yield value
    elif isinstance(value, dict | list):
        for item in value.values() if isinstance(value, dict) else value:
            yield from strings_in(item)


def calls_of(message: AnyMessage) -> list[ToolCall]:
    """The message's calls as a provider takes them back: JSON arguments, and an id for each that no other has."""
    if not isinstance(message, AIMessage):
        return []
    calls = message.tool_calls
    if message.invalid_tool_calls:
        calls = calls + [
            ToolCall(name=call["name"] or "unnamed", args={MALFORMED: call["args"] or ""}, id=call["id"])
            for call in message.invalid_tool_calls
        ]
    ids = [call["id"] for call in calls]
    if all(ids) and len(set(ids)) == len(ids):
        return calls
    stem = f"{RENAMED_CALL}{checksum(message.id or ''):08x}"
    return [
        call if call["id"] and ids.index(call["id"]) == index else {**call, "id": f"{stem}_{index}"}
        for index, call in enumerate(calls)
    ]


def full_text(message: AnyMessage) -> str:
    """The text, then each call with its arguments spelled out: what `recall` searches and `read_result` opens."""
    lines = [payload_of(message)]
    for call in calls_of(message):
        lines.append(f"called {call['name']}")
        lines += [
            f"{key}: {value if isinstance(value, str) else as_json(value)}" for key, value in call["args"].items()
        ]
    return "\n".join(filter(None, lines))


def spill_of(message: AnyMessage) -> Spill | None:
    return message.additional_kwargs.get(SPILL)


def previewed(message: AnyMessage) -> AnyMessage:
    """The message with its preview as its content, if it has one and has not been edited since."""
    marks = message.additional_kwargs
    if PREVIEW in marks and len(payload_of(message)) == marks[SPILL]["chars"]:
        return message.model_copy(update={"content": marks[PREVIEW], "additional_kwargs": {SPILL: marks[SPILL]}})
    return message


@per_message
def ref_of(message: AnyMessage) -> str:
    """The name by which `read_result` opens this message, or the spilled result that it previews."""
    if ref := message.additional_kwargs.get(ORIGINAL_REF):
        return str(ref)
    if spill := spill_of(message):
        return spill["hash"][:REF_CHARS]
    return content_hash(full_text(message) + "".join(map(as_json, media_of(message))))[:REF_CHARS]


@per_message
def fingerprint(message: AnyMessage) -> int:
    content = message.content if isinstance(message.content, str) else as_json(message.content)
    return checksum(
        message.type + content + "".join(call["name"] + as_json(call["args"]) for call in calls_of(message))
    )


def legal_tool_name(name: str) -> str:
    return re.sub(r"[^A-Za-z0-9_-]", "_", name)[:64] or "unnamed"


def is_steering(message: AnyMessage) -> bool:
    return STEERING in message.additional_kwargs


def is_from_user(message: AnyMessage) -> bool:
    """A tool may add a message in the user's role, but that does not make it the user's."""
    return isinstance(message, HumanMessage) and FROM_TOOL not in message.additional_kwargs


def opens_turn(message: AnyMessage) -> bool:
    """True for a user's message, unless it was sent into a running turn."""
    return is_from_user(message) and not is_steering(message)


def is_pinned(message: AnyMessage) -> bool:
    return bool(message.additional_kwargs.get(PINNED)) or isinstance(message, SystemMessage)


def point_at(transcript: Sequence[AnyMessage], index: int) -> Pointer:
    return {"id": transcript[index].id or "", "index": index}


def locate(transcript: Sequence[AnyMessage], pointer: Pointer) -> int | None:
    hint = pointer["index"]
    if hint < len(transcript) and transcript[hint].id == pointer["id"]:
        return hint
    return next((i for i in reversed(range(len(transcript))) if transcript[i].id == pointer["id"]), None)


def with_ids(messages: Any) -> list[AnyMessage]:
    """Messages that have no ids, as in a plain list, get ones that come out the same each time."""
    converted: list[Any] = convert_to_messages(messages if isinstance(messages, list) else [messages])
    return [
        message if message.id else message.model_copy(update={"id": f"given-{index}-{fingerprint(message):x}"})
        for index, message in enumerate(converted)
    ]
