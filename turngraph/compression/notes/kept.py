"""Results that stay in view through compactions: the skills in use, and the newest of each tool in `keep_results`."""

from turngraph.compression.actions import Exchange
from turngraph.compression.notes.note import Note, Sources, share_of_room
from turngraph.compression.text import TEXT, call_line
from turngraph.models.tokens import count_text
from turngraph.state.messages import as_json, payload_of, ref_of

SKILL_TURNS = 5
"""A skill counts as in use for this many turns. After that it is only named, with how to load it again."""
_NAMED = 20


def _is_skill(exchange: Exchange) -> bool:
    action = exchange.action
    return action.kind == "skill" or (action.kind == "read" and action.target.endswith("SKILL.md"))


def write(sources: Sources, tokens: int) -> str:
    """The newest have first claim on the budget. Each is whole or only named, since half a procedure misleads."""
    job = sources.job
    newest: dict[str, Exchange] = {}
    for exchange in sources.exchanges:
        call = exchange.action.call
        if (call["name"] in job.settings.keep_results or _is_skill(exchange)) and not exchange.failed:
            newest[call["name"] + (as_json(call["args"]) if _is_skill(exchange) else "")] = exchange
    hidden = [exchange for exchange in newest.values() if not sources.is_visible(exchange.result_index)]
    shown = []
    named = []
    for exchange in sorted(hidden, key=lambda exchange: -exchange.result_index):
        label = call_line(exchange.action.call, job.redact)
        text = f"== {label}\n{payload_of(job.whole(exchange.result) or exchange.result)}"
        is_in_use = sources.turns[-1] - sources.turns[exchange.result_index] < SKILL_TURNS or not _is_skill(exchange)
        if is_in_use and count_text(text) <= tokens:
            tokens -= count_text(text)
            shown.append(text)
        else:
            named.append(TEXT["load_again"].format(call=label, ref=ref_of(exchange.result)))
    return "\n".join([TEXT["kept_note"], *shown[::-1], *named[:_NAMED]]) if hidden else ""


NOTE = Note("kept-results", share_of_room(0.12), write, is_rewritten_on_prune=True)
