"""Pinned messages and later system messages, which stay whole for as long as the request has room for them."""

from collections.abc import Sequence

from langchain_core.messages import AnyMessage

from turngraph.compression.notes.conversation import Quote, newest_within
from turngraph.compression.notes.note import Note, Sources
from turngraph.compression.text import TEXT
from turngraph.compression.view import handoff
from turngraph.compression.view.markers import defused
from turngraph.compression.view.view import indexes_in_view, opening_system, replacement_for
from turngraph.state.messages import encodable, full_text, is_from_user, is_pinned, ref_of
from turngraph.state.records import Compaction


def _text_of(message: AnyMessage) -> str:
    is_verbatim = is_from_user(message) and not message.name
    return encodable(full_text(message)) if is_verbatim else defused(full_text(message))


def write(sources: Sources, tokens: int) -> str:
    job = sources.job
    messages = [job.transcript[index] for index in sources.gone if is_pinned(job.transcript[index])]
    texts = newest_within([Quote(_text_of(message), ref_of(message)) for message in messages], tokens, job.tool_names)
    missing = len(messages) - len(texts)
    lines = [job.tool_names.worded(TEXT["pinned_left_out"]).format(count=missing)] if missing else []
    for message, text in zip(messages[missing:], texts, strict=True):
        if is_from_user(message):
            lines.append(handoff.tagged(handoff.USER, text, {"pinned": "true", "name": message.name}))
        else:
            lines.append(handoff.tagged(handoff.PINNED, text, {"from": message.type}))
    return "\n".join(lines)


def count_not_whole(transcript: Sequence[AnyMessage], record: Compaction) -> int:
    """How many pinned messages the view lacks, or shows only in part."""
    in_view = set(indexes_in_view(transcript, record))
    quoted = record.get("handoff", {}).get(handoff.PINNED, "")
    count = 0
    for index in range(len(opening_system(transcript)), len(transcript)):
        message = transcript[index]
        if not is_pinned(message):
            continue
        if index in in_view:
            is_whole = "text" not in (replacement_for(message, record) or ())
        else:
            is_whole = _text_of(message) in quoted
        if not is_whole:
            count += 1
    return count


NOTE = Note(handoff.PINNED, lambda sources: sources.job.limits.usable, write, quotes_the_user=True)
