"""The note that the model last wrote to itself with the `compact` tool."""

from turngraph.compression.notes.note import Note, Sources, share_of_room
from turngraph.compression.text import TEXT, abridge
from turngraph.state.messages import ref_of


def write(sources: Sources, tokens: int) -> str:
    for exchange in reversed(sources.exchanges):
        if exchange.action.kind == "compact" and exchange.action.content and not exchange.failed:
            if sources.is_visible(exchange.call_index):
                return ""
            job = sources.job
            ref = ref_of(job.transcript[exchange.call_index])
            text = abridge(job.redact(exchange.action.content), tokens, ref, job.tool_names)
            return f"{TEXT['own_note'].format(turn=sources.turns[exchange.call_index])}\n{text}"
    return ""


NOTE = Note("handoff-note", share_of_room(0.2), write, is_rewritten_on_prune=True)
