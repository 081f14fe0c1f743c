"""Adding a request to the log, as its difference from the last one and from the transcript."""

import re
import sys
from collections.abc import Collection, Iterator, Mapping, Sequence
from itertools import chain
from typing import Any, NamedTuple

from langchain_core.messages import AnyMessage, SystemMessage

from turngraph.compression.redaction import redact_secrets
from turngraph.core.request_log.format import LOG_VERSION, Fields, described, hash_of, packed
from turngraph.models.cache_marks import split_marks
from turngraph.state.memo import ListMemo, common_start
from turngraph.state.messages import as_json, blocks_of, checksum, is_text
from turngraph.state.records import LoggedRequest

EPHEMERAL = "[The run's ephemeral prompt stood here. It is never stored.]"
_NOT_STORED = "[not stored]"
_SECRET_NAME = re.compile(r"(?i)header|api[_-]?key|authori[sz]ation|^auth$|secret|credential|password|token$")
_FUNCTION_KEYS = frozenset({"function", "input_schema", "parameters"})


class SentRequest(NamedTuple):
    """A request that the model has answered, or that has failed for good."""

    step: int
    model: str
    messages: Sequence[AnyMessage]
    tools: Sequence[Mapping[str, Any]]
    tools_checksum: int
    options: Mapping[str, Any]
    ephemeral_prompt: str
    has_failed: bool = False
    memo: ListMemo | None = None
    """That of the view which was sent."""


def entry_for(
    sent: SentRequest, log: Sequence[LoggedRequest], transcript: Sequence[AnyMessage], checkpoints: Mapping[str, str]
) -> LoggedRequest:
    """`checkpoints` hold `transcript`, and are where its messages are found once they have been edited or removed.

    A failed request is stored apart from its step, so it builds on no other entry, and no other builds on it.
    """
    log = () if sent.has_failed else log
    last = next(_answered_newest_first(log), None)
    messages, marks = split_marks(sent.messages)
    details: Fields = {"at": dict(checkpoints), **({"marks": marks} if marks else {})}

    has_system = bool(messages) and isinstance(messages[0], SystemMessage)
    system = _without_text(messages.pop(0), sent.ephemeral_prompt) if has_system else None
    system_hash = hash_of(system) if system else ""
    if system and (not last or last["system"] != system_hash):
        details["system"] = described(system, None)
    if sent.ephemeral_prompt:
        details["ephemeral"] = True

    memo = sent.memo or ListMemo()
    remembered, before = memo.last_logged
    if last != remembered:
        before = _last_hashes(log)
    hashes = memo.map("hashes", None, messages, lambda index: hash_of(messages[index]))
    kept = common_start(before, hashes)
    kept = kept if 2 * kept >= len(before) else 0  # A fresh start bounds how far back `_last_hashes` must look.
    unknown = set(hashes[kept:]).difference(before)
    new = [message if key in unknown else None for key, message in zip(hashes[kept:], messages[kept:], strict=True)]
    stored = _by_id(transcript, {message.id for message in new if message and message.id})
    details["messages"] = [message and described(message, stored.get((message.id, message.type))) for message in new]

    options = _without_secrets(dict(sent.options))
    call = checksum(as_json([sent.model, sent.tools_checksum, options]))
    if not last or last["call"] != call:
        tools = [tool if _FUNCTION_KEYS & tool.keys() else _without_secrets(tool) for tool in sent.tools]
        details |= {"model": sent.model, "tools": tools, "options": options}
    entry = LoggedRequest(
        version=LOG_VERSION,
        step=sent.step,
        system=system_hash,
        kept=kept,
        added=hashes[kept:],
        call=call,
        details=packed(details),
    )
    memo.last_logged = (entry, hashes)
    return {**entry, "failed": True} if sent.has_failed else entry


def _without_secrets(value: Any) -> Any:
    """Options and a provider's own tools may carry credentials, as those for a remote MCP server do."""
    if isinstance(value, Mapping):
        return {
            name: _NOT_STORED if _SECRET_NAME.search(str(name)) else _without_secrets(part)
            for name, part in value.items()
        }
    if isinstance(value, list | tuple):
        return list(map(_without_secrets, value))
    return redact_secrets(value) if isinstance(value, str) else value


def _answered_newest_first(log: Sequence[LoggedRequest]) -> Iterator[LoggedRequest]:
    return (entry for entry in reversed(log) if "failed" not in entry)


def _without_text(system: AnyMessage, ephemeral: str) -> SystemMessage:
    """The ephemeral prompt ends our system prompt, so it is the last place where its text stands.

    The message's id is dropped too, since middleware makes a new one at every step.
    """
    blocks = blocks_of(system.content)
    for place in reversed(range(len(blocks))):
        if ephemeral and is_text(blocks[place]) and ephemeral in blocks[place]["text"]:
            blocks[place] = {**blocks[place], "text": EPHEMERAL.join(blocks[place]["text"].rsplit(ephemeral, 1))}
            break
    return SystemMessage(blocks[0]["text"] if isinstance(system.content, str) else list(blocks), id=None)


def _last_hashes(log: Sequence[LoggedRequest]) -> list[str]:
    """The messages of the last request, gathered from the entries that it builds on."""
    pieces: list[list[str]] = []
    missing = sys.maxsize
    for entry in _answered_newest_first(log):
        if entry["kept"] < missing:
            pieces.append(entry["added"][: missing - entry["kept"]])
            missing = entry["kept"]
        if not missing:
            break
    return list(chain.from_iterable(reversed(pieces)))


def _by_id(transcript: Sequence[AnyMessage], ids: Collection[str]) -> dict[tuple[str | None, str], AnyMessage]:
    found: dict[tuple[str | None, str], AnyMessage] = {}
    for message in reversed(transcript):
        if len(found) == len(ids):
            break
        if message.id in ids:
            found[message.id, message.type] = message
    return found
