"""One line in place of a tool result: what the tool did, and where the output still is."""

import logging
from collections.abc import Callable, Mapping
from pathlib import PurePosixPath
from typing import Any

from turngraph.compression.actions import Exchange
from turngraph.compression.text import TEXT, one_line
from turngraph.state.answers import answer_of
from turngraph.state.messages import as_json, media_of, payload_of, ref_of, spill_of

Digester = Callable[[dict[str, Any], str], str]
"""Given a call's arguments and its output, says in a line what it did."""

_TARGET_CHARS = 80
_PATH_CHARS = 40
_OPENING_CHARS = 120
_CUSTOM_CHARS = 400


def outcome_of(exchange: Exchange) -> str:
    code = exchange.exit_code if exchange.action.kind == "shell" else None
    return f"exit {code}" if code is not None else "failed" if exchange.failed else "ok"


def digest_of(exchange: Exchange, digesters: Mapping[str, Digester], redact: Callable[[str], str]) -> str:
    """Secrets go before the cut, which could otherwise leave half of one that no pattern matches."""
    action, text = exchange.action, payload_of(exchange.result)
    name, spill = action.call["name"], spill_of(exchange.result)
    size = f"{spill['chars']:,} chars" if spill else f"{len(text.splitlines()):,} lines"
    size += f", {len(media)} images or files" if (media := media_of(exchange.result)) else ""

    def brief(whole: str, chars: int) -> str:
        return one_line(redact(whole[: chars * 8]), chars)

    target = brief(_end_of(action.target) if action.is_on_file else action.target, _TARGET_CHARS)
    facts = {"target": target, "size": size, "outcome": outcome_of(exchange)}
    if custom := _custom(digesters.get(name), action.call["args"], text):
        said = brief(custom, _CUSTOM_CHARS)
    else:
        kind = (
            "failed"
            if exchange.failed and action.kind != "shell"
            else action.kind.replace("plan", "other").replace("skill", "other")
        )
        if kind in ("failed", "other"):
            facts |= {
                "target": brief(as_json(action.call["args"]), _TARGET_CHARS),
                "opening": brief(text, _OPENING_CHARS),
            }
        said = TEXT[f"digest_{kind}"].format(**facts)
    line, answer = f"[{name}] {said}; ref {ref_of(exchange.result)}", answer_of(exchange.result)
    return f"{line}\n{TEXT['user_answered'].format(answer=answer)}" if answer else line


def _end_of(path: str) -> str:
    """The call just above has the whole path."""
    return path if len(path) <= _PATH_CHARS else f"…/{PurePosixPath(path).name}"


def _custom(digester: Digester | None, arguments: dict[str, Any], output: str) -> str | None:
    try:
        return digester(arguments, output) if digester else None
    except Exception:  # the caller's code, given whatever the model sent; it must not block every compaction
        logging.getLogger("turngraph").exception("a digest function failed, so the default digest is used")
        return None
