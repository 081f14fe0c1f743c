"""Results that stay in view through compactions: the skills in use, and the newest of each tool in `keep_results`."""

from collections.abc import Callable, Sequence

from turngraph.compression.actions import Exchange
from turngraph.compression.job import CompactionJob
from turngraph.compression.text import TEXT, call_line
from turngraph.models.tokens import count_text
from turngraph.state.messages import as_json, opens_turn, payload_of, ref_of

SKILL_TURNS = 5
"""A skill counts as in use for this many turns. After that it is only named, with how to load it again."""
_NAMED = 20


def _is_skill(exchange: Exchange) -> bool:
    action = exchange.action
    return action.kind == "skill" or (action.kind == "read" and action.target.endswith("SKILL.md"))


def kept_results(
    job: CompactionJob, exchanges: Sequence[Exchange], is_visible: Callable[[int], bool], budget: int
) -> str:
    """The newest have first claim on the budget. Each is whole or only named, since half a procedure misleads."""
    newest: dict[str, Exchange] = {}
    for exchange in exchanges if budget else ():
        call = exchange.action.call
        if (call["name"] in job.settings.keep_results or _is_skill(exchange)) and not exchange.failed:
            newest[call["name"] + (as_json(call["args"]) if _is_skill(exchange) else "")] = exchange
    hidden = sorted((e for e in newest.values() if not is_visible(e.result_index)), key=lambda e: -e.result_index)
    turns = [index for index, message in enumerate(job.transcript) if opens_turn(message)] if hidden else []
    in_use_from = turns[-SKILL_TURNS] if len(turns) > SKILL_TURNS else 0
    shown, named = [], []
    for exchange in hidden:
        label = call_line(exchange.action.call, job.redact)
        text = f"== {label}\n{job.redact(payload_of(exchange.result))}"
        if (exchange.result_index >= in_use_from or not _is_skill(exchange)) and count_text(text) <= budget:
            budget -= count_text(text)
            shown.append(text)
        else:
            named.append(TEXT["load_again"].format(call=label, ref=ref_of(exchange.result)))
    return "\n".join([*shown[::-1], *named[:_NAMED]])
