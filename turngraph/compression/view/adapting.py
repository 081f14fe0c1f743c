"""The view as one provider takes it: only its own reasoning, only media that it accepts, and roles in its order."""

from collections.abc import Collection, Sequence
from functools import partial
from operator import attrgetter
from typing import Any, NamedTuple

from langchain_core.messages import AIMessage, AnyMessage, HumanMessage, ToolMessage

from turngraph.compression.text import TEXT
from turngraph.compression.view.markers import defused
from turngraph.compression.view.repair import joined
from turngraph.models.media import Media
from turngraph.models.openai_wire import with_media_after_results
from turngraph.models.providers.base import PROFILE_FLAGS, Provider
from turngraph.state.memo import ListMemo, per_message
from turngraph.state.messages import (
    ORIGIN,
    as_json,
    blocks_of,
    compaction_block,
    content_hash,
    has_provider_parts,
    is_media,
    is_text,
    legal_tool_name,
    text_of,
    type_of,
)
from turngraph.templates import load_text

_ID_CHARS = 9
_MEDIA_TEXT = load_text("turngraph.models")
MEDIA_MARK = "#media"


class Past(NamedTuple):
    """What a thread has learnt about sending its messages to this model."""

    plain: Collection[str] = ()
    """The ids of messages that go as text alone, because the provider refused something in them, and the
    `block_name` of each image or document that has given way to newer ones."""
    changed_through: str | None = None
    """The last reply that was written before the start of the request last changed."""
    has_one_model: bool = True


class Adapted(NamedTuple):
    message: AnyMessage | None
    """None when the message goes as it is."""
    left_out: Sequence[str] = ()


def adapted_history(
    history: Sequence[AnyMessage], provider: Provider, past: Past, memo: ListMemo | None = None
) -> list[AnyMessage]:
    """With the view's `memo`, only the messages that are new since the last step are adapted."""
    ids = list(map(attrgetter("id"), history)) if past.changed_through else []
    unchanged_from = ids.index(past.changed_through) + 1 if past.changed_through in ids else 0

    def form_of(index: int) -> AnyMessage:
        return adapted(history[index], provider, past, index < unchanged_from).message or history[index]

    key = (provider.identity, frozenset(past.plain), past.has_one_model, unchanged_from)
    memo = memo or ListMemo()
    messages = memo.map("adapted", key, history, form_of)
    if not any(memo.map("may move", None, messages, partial(_may_move, messages))):
        return messages
    if not provider.takes_user_after_results:
        messages = with_user_inside_results(messages)
    return _block_first(with_media_after_results(messages, provider.keeps_media_in))


def _may_move(history: Sequence[AnyMessage], index: int) -> bool:
    """Whether a provider may need this message, or some of its blocks, in another place."""
    return isinstance(history[index].content, list) or (
        index > 0 and _is_out_of_turn(history[index - 1], history[index])
    )


def _is_out_of_turn(earlier: AnyMessage, message: AnyMessage) -> bool:
    return message.type == "human" and earlier.type in ("tool", "human")


def with_user_inside_results(history: Sequence[AnyMessage]) -> list[AnyMessage]:
    """For templates in which only the assistant may speak after a result or a user."""
    arranged: list[AnyMessage] = []
    for message in history:
        if arranged and _is_out_of_turn(arranged[-1], message):
            arranged[-1] = joined(arranged[-1], message)
        else:
            arranged.append(message)
    return arranged


def adapted(message: AnyMessage, provider: Provider, past: Past, is_prefix_changed: bool = False) -> Adapted:
    """Remembered, since every step adapts the whole view."""
    is_plain = (message.id or "") in past.plain
    dropped = _dropped_blocks(message, past)
    key = (provider.identity, is_plain, dropped, past.has_one_model, is_prefix_changed)
    forms = _forms(message)
    if key not in forms:
        left_out: list[str] = []
        if isinstance(message, AIMessage):
            new = _reply(message, provider, past, is_prefix_changed)
        else:
            new, left_out = _given(message, provider, is_plain, dropped)
        forms[key] = Adapted(None if new is message else new, left_out)
    return forms[key]


def block_name(message: AnyMessage, place: int) -> str:
    return f"{message.id}{MEDIA_MARK}{place}"


def _dropped_blocks(message: AnyMessage, past: Past) -> tuple[int, ...]:
    if not past.plain or isinstance(message.content, str):
        return ()
    return tuple(place for place in range(len(message.content)) if block_name(message, place) in past.plain)


@per_message
def _forms(message: AnyMessage) -> dict[Any, Adapted]:
    return {}


def is_own(reply: AIMessage, provider: Provider, has_one_model: bool) -> bool:
    """A reply that was imported, or stored by the first release, has no origin and is judged by its client's name."""
    if origin := reply.response_metadata.get(ORIGIN):
        return bool(origin == provider.origin)
    author = reply.response_metadata.get("model_provider")
    return has_one_model and (not author or not provider.authors or author in provider.authors)


def _reply(reply: AIMessage, provider: Provider, past: Past, is_prefix_changed: bool) -> AnyMessage:
    ids = [_call_id(call["id"] or "", provider) for call in reply.tool_calls]
    keeps_ids = ids == [call["id"] for call in reply.tool_calls]
    name = reply.name if reply.name == legal_tool_name(reply.name or "") else None
    is_void = is_prefix_changed and provider.binds_reasoning_to_prefix
    if (
        has_provider_parts(reply)
        and keeps_ids
        and reply.id not in past.plain
        and is_own(reply, provider, past.has_one_model)
    ):
        own = provider.own_reply(
            reply if name == reply.name else reply.model_copy(update={"name": name}), is_prefix_changed
        )
        block = compaction_block(own)
        if is_void and block:
            return own.model_copy(update={"content": [block, *filter(is_text, blocks_of(own.content))]})
        if not is_void and (own.content or own.tool_calls):
            return own
    summary = (compaction_block(reply) or {}).get("content")
    text = "\n\n".join(filter(None, [summary if isinstance(summary, str) else "", text_of(reply)]))
    calls = [{**call, "id": new} for call, new in zip(reply.tool_calls, ids, strict=True)]
    return provider.foreign_reply(
        AIMessage(text if text or calls else TEXT["empty"], tool_calls=calls, id=reply.id, name=name)
    )


def _call_id(given: str, provider: Provider) -> str:
    return given if provider.call_id.fullmatch(given) else content_hash(given)[:_ID_CHARS]


def _given(
    message: AnyMessage, provider: Provider, is_plain: bool, dropped: Collection[int]
) -> tuple[AnyMessage, list[str]]:
    """A user's message or a tool's result."""
    changes: dict[str, Any] = {}
    left_out: list[str] = []
    if isinstance(message, ToolMessage) and (new := _call_id(message.tool_call_id, provider)) != message.tool_call_id:
        changes["tool_call_id"] = new
    if isinstance(message.content, list) and (is_plain or dropped or provider.native_blocks is not None):
        blocks = []
        for place, block in enumerate(blocks_of(message.content)):
            if place in dropped:
                blocks.append(_note(_MEDIA_TEXT["too_many"].format(what=Media.of(block).description)))
            else:
                blocks += _as_taken(block, provider, is_plain, left_out)
        if blocks != message.content:
            changes["content"] = blocks
    return message.model_copy(update=changes) if changes else message, left_out


def _as_taken(block: dict[str, Any], provider: Provider, is_plain: bool, left_out: list[str]) -> list[dict[str, Any]]:
    if is_text(block):
        return [{"type": "text", "text": block["text"]} if is_plain else block]
    if not is_plain and (provider.native_blocks is None or type_of(block) in provider.native_blocks):
        return [block]
    if not is_media(block):
        return [_note(as_json(block))]
    media = Media.of(block)
    is_supported = provider.profile.get(PROFILE_FLAGS.get(media.kind, "")) is not False
    if not media.kind or not is_supported or is_plain or not provider.takes_media(media):
        left_out.append(media.description)
        return [_note(TEXT["not_supported"].format(what=media.description))]
    limit = provider.image_limit
    if not media.is_over(limit):
        return [provider.media_block(media)]
    if scaled := media.scaled_to(limit):
        before, after = (f"{width}x{height}" for width, height in (scaled.before, scaled.after))
        return [_note(_MEDIA_TEXT["scaled"].format(before=before, after=after)), provider.media_block(scaled.media)]
    left_out.append(f"{media.description}, which is over its size limit")
    megabytes = limit.encoded_bytes / 1_000_000
    return [_note(_MEDIA_TEXT["too_large"].format(megabytes=megabytes, pixels=limit.side, what=media.description))]


def _note(text: str) -> dict[str, Any]:
    return {"type": "text", "text": defused(text)}


def _block_first(history: list[AnyMessage]) -> list[AnyMessage]:
    """A provider ignores all that stands before its own compaction block, so the handoff moves behind that."""
    if len(history) < 2 or not isinstance(reply := history[1], AIMessage) or not (block := compaction_block(reply)):
        return history
    rest = [other for other in blocks_of(reply.content) if other is not block]
    after = reply.model_copy(update={"content": rest if rest or reply.tool_calls else TEXT["no_reply"]})
    opening = reply.model_copy(update={"content": [block], "tool_calls": [], "id": None})
    return [HumanMessage(TEXT["carry_on"], id=None), opening, history[0], after, *history[2:]]
