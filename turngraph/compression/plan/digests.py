"""What stands in place of a tool result: its size, the lines that carry it, and where the whole still is."""

from collections.abc import Callable, Mapping
from typing import Any

from turngraph.compression.actions import Exchange
from turngraph.compression.logs import log_error
from turngraph.compression.redaction import Redactor
from turngraph.compression.text import TEXT, one_line
from turngraph.state.answers import answer_of
from turngraph.state.messages import media_of, payload_of, ref_of, spill_of

Digester = Callable[[dict[str, Any], str], str]
"""Given a call's arguments and its output, says in a line what it did."""

_CUSTOM_CHARS = 400


def digest_of(exchange: Exchange, lines: list[str]) -> str:
    """The call stands just above it, so it is not repeated."""
    result = exchange.result
    text = payload_of(result)
    spill = spill_of(result)
    count = text.count("\n") + 1
    chars = spill["chars"] if spill else len(text)
    facts = [f"{count:,} lines" if count > 1 and not spill else f"{chars:,} characters"]
    if media := media_of(result):
        facts.append(f"{len(media)} images or files")
    if exchange.stated_failure:
        facts.append(exchange.stated_failure)
    parts = [TEXT["digest"].format(facts=", ".join(facts), ref=ref_of(result)), *lines]
    if answer := answer_of(result):
        parts.append(TEXT["user_answered"].format(answer=answer))
    return "\n".join(parts)


def callers_line(exchange: Exchange, digesters: Mapping[str, Digester], redact: Redactor) -> str:
    """What the caller's own function says of the call, if the tool has one."""
    call = exchange.action.call
    if call["name"] not in digesters:
        return ""
    try:
        line = digesters[call["name"]](call["args"], payload_of(exchange.result))
        # Secrets go before the cut, which could otherwise leave half of one that no pattern matches.
        return one_line(redact(line[: _CUSTOM_CHARS * 8]), _CUSTOM_CHARS) if line else ""
    except Exception as error:  # noqa: BLE001 - the caller's code must not block every compaction
        log_error("a digest function failed, so the default digest is used", error, redact)
        return ""
