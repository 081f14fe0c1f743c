"""One line in place of a tool result: what the tool did, and where the output still is."""

from collections.abc import Callable, Mapping
from typing import Any

from turngraph.compression.actions import Exchange
from turngraph.compression.text import one_line
from turngraph.state.messages import as_json, media_of, ref_of, spill_of, text_of

Digester = Callable[[dict[str, Any], str], str]
"""Given a call's arguments and its output, says in a line what it did."""

_TARGET_CHARS = 80
_OPENING_CHARS = 120
_CUSTOM_CHARS = 400


def outcome_of(exchange: Exchange) -> str:
    code = exchange.exit_code if exchange.action.kind == "shell" else None
    return f"exit {code}" if code is not None else "failed" if exchange.failed else "ok"


def digest_of(exchange: Exchange, digesters: Mapping[str, Digester], redact: Callable[[str], str]) -> str:
    """Secrets go before the cut, which could otherwise leave half of one that no pattern matches."""
    action, text = exchange.action, text_of(exchange.result)
    name, spill = action.call["name"], spill_of(exchange.result)
    size = f"{spill['chars']:,} chars" if spill else f"{len(text.splitlines()):,} lines"
    size += f", {len(media)} images or files" if (media := media_of(exchange.result)) else ""

    def brief(whole: str, chars: int) -> str:
        return one_line(redact(whole[: chars * 8]), chars)

    target = brief(action.target, _TARGET_CHARS) if action.kind in ("shell", "search") else redact(action.target[:300])
    if name in digesters:
        said = brief(digesters[name](action.call["args"], text), _CUSTOM_CHARS)
    elif action.kind == "shell":
        said = f"ran `{target}` -> {outcome_of(exchange)}, {size}"
    elif exchange.failed:
        said = f"failed: {brief(text, _OPENING_CHARS)}"
    elif action.kind == "search":
        said = f"searched for `{target}` -> {size}"
    elif action.kind == "other":
        said = f"{brief(as_json(action.call['args']), _TARGET_CHARS)} -> {size}: {brief(text, _OPENING_CHARS)}"
    else:
        said = f"read {target} ({size})" if action.kind == "read" else f"changed {target}"
    return f"[{name}] {said}; ref {ref_of(exchange.result)}"
