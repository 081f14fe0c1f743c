"""The note that the model last wrote to itself with the `compact` tool."""

from turngraph.compression.notes.note import Note, Sources, share_of_room
from turngraph.compression.text import TEXT


def write(sources: Sources, tokens: int) -> str:
    for exchange in reversed(sources.exchanges):
        if exchange.action.kind == "compact" and exchange.action.content and not exchange.failed:
            if sources.is_visible(exchange.call_index):
                return ""
            return sources.quoted(TEXT["own_note"], exchange.action.content, exchange, tokens)
    return ""


NOTE = Note("handoff-note", share_of_room(0.2), write, is_rewritten_on_prune=True)
