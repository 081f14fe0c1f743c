"""What a tool call did, in the same terms for any tool set."""

import re
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from typing import Any, NamedTuple

from langchain_core.messages import AIMessage, AnyMessage, ToolCall, ToolMessage

from turngraph.compression.roles import GUESSED, Kind, Role, ToolRoles
from turngraph.state.answers import EDITED_CALL
from turngraph.state.bridge import BRIDGE, BRIDGED, direct_call
from turngraph.state.memo import per_message_and
from turngraph.state.messages import calls_of, text_of

_TARGETS = {"shell": "command", "search": "query", "read": "path", "write": "path", "edit": "path"}
_ON_FILE = ("read", "write", "edit")
_EXIT_CODE = re.compile(r"exit(?:ed with)?[ _]?(?:code|status)?\W{1,3}(-?\d{1,3})\b", re.IGNORECASE)
_SAYS_FAILED = re.compile(r"\W{0,3}(?:\w{1,20}_){0,2}error\b", re.IGNORECASE)
_SAYS_REFUSED = re.compile(
    r"\b(?:user|call|tool use|command|request|action|edit)\b.{0,40}?\b(?:rejected|refused|declined|denied|cancell?ed)\b"
    r"|\bnot (?:been )?(?:run|executed|approved)\b|\bnothing ran\b",
    re.IGNORECASE,
)
_SAYS_UNCHANGED = re.compile(
    r"\b(?:could not|couldn't|cannot|unable to|failed|not found|denied|no (?:match|replacement|changes?)\b)",
    re.IGNORECASE,
)
_EDGE_CHARS = 200


@dataclass(frozen=True, eq=False)
class Action:
    call: ToolCall
    kind: Kind
    target: str = ""
    """The path, the command, the query or the focus."""
    content: str = ""
    """What a write wrote, or the note of a call to `compact`."""
    edits: tuple[tuple[str, str], ...] = ()
    """(old text, new text)."""
    replaces_all: bool = False
    is_deferred: bool = False

    @property
    def is_on_file(self) -> bool:
        return self.kind in _ON_FILE


class Exchange(NamedTuple):
    """A call with its result, and their places in the transcript."""

    action: Action
    result: ToolMessage
    call_index: int
    result_index: int
    was_refused: bool
    """Whether the result says that the call did not run."""
    stated_failure: str
    """The exit status if it is not zero, or "failed" if the result is marked as an error."""
    failed: bool
    """Whether the result says so. One that does not may still be a failure."""


@per_message_and
def _outcome(result: AnyMessage, given: tuple[Kind, str, str]) -> tuple[bool, str, bool]:
    """The last three fields of an `Exchange`. `given` is the action's kind and target, and the result's status."""
    kind, target, status = given
    text = text_of(result)
    opening = text[: _EDGE_CHARS * 2].lstrip().partition("\n")[0]
    if kind in _ON_FILE:  # The file's path may hold any word.
        opening = opening.replace(target, "")
    exit_code = _exit_code(text, opening) if kind == "shell" else None
    file_chars = len(text) if kind == "read" else 0
    was_refused = exit_code is None and file_chars <= _EDGE_CHARS * 2 and bool(_SAYS_REFUSED.search(opening))
    stated_failure = "failed" if status == "error" else ""
    if exit_code:
        stated_failure = f"exit {exit_code}"
    is_unchanged = kind in ("write", "edit") and _SAYS_UNCHANGED.search(opening)
    says_failed = file_chars < _EDGE_CHARS and _SAYS_FAILED.match(opening)
    return was_refused, stated_failure, bool(stated_failure or was_refused or is_unchanged or says_failed)


def _exit_code(output: str, opening: str) -> int | None:
    """A tool states it on a line at either end of a command's output."""
    closing = output[-_EDGE_CHARS:].rstrip().rpartition("\n")[2]
    stated = _EXIT_CODE.findall(closing) or _EXIT_CODE.findall(opening)
    return int(stated[-1]) if stated else None


def _replaces_all(change: dict[str, Any]) -> bool:
    return any(value is True and str(key).lower().endswith("all") for key, value in change.items())


def action_of(call: ToolCall, roles: ToolRoles = GUESSED) -> Action:
    call = direct_call(call)  # Threads stored by the first release hold deferred calls in their bridged form.
    role = roles.of(call)
    if role.kind == "compact":
        focus = role.argument(call["args"], "query")
        return Action(call, role.kind, focus or "", role.argument(call["args"], "content") or "")
    if role.kind not in _TARGETS:
        return Action(call, role.kind)
    target = role.argument(call["args"], _TARGETS[role.kind])
    if target is None:
        return Action(call, "other")
    if role.kind == "edit":
        return _edit(call, role, target)
    content = role.argument(call["args"], "content") if role.kind == "write" else ""
    if content is None:  # The file changed, and the call does not say to what.
        return Action(call, "edit", target)
    return Action(call, role.kind, target, content)


def _edit(call: ToolCall, role: Role, path: str) -> Action:
    batch = call["args"].get("edits")
    changes = [change for change in (batch if isinstance(batch, list) else [call["args"]]) if isinstance(change, dict)]
    edits = []
    for change in changes:
        if (new := role.argument(change, "new")) is not None:
            edits.append((role.argument(change, "old") or "", new))
    return Action(call, "edit", path, edits=tuple(edits), replaces_all=any(map(_replaces_all, changes)))


@per_message_and
def actions_of(message: AnyMessage, roles: ToolRoles) -> list[Action]:
    bridged = message.additional_kwargs.get(BRIDGED, ())
    return [
        replace(action_of(call, roles), is_deferred=call["id"] in bridged or call["name"] == BRIDGE)
        for call in calls_of(message)
    ]


def exchanges_in(
    transcript: Sequence[AnyMessage], start: int = 0, stop: int | None = None, roles: ToolRoles = GUESSED
) -> Iterator[Exchange]:
    waiting: dict[str | None, Action] = {}
    call_index = start
    for index in range(start, len(transcript) if stop is None else stop):
        message = transcript[index]
        if isinstance(message, AIMessage):
            waiting = {action.call["id"]: action for action in actions_of(message, roles)}
            call_index = index
        elif isinstance(message, ToolMessage):
            action = waiting.get(message.tool_call_id)
            edited = message.additional_kwargs.get(EDITED_CALL)
            if edited or not action:
                made = edited or {"name": message.name or "tool", "args": {}}
                action = action_of(ToolCall(name=made["name"], args=made["args"], id=message.tool_call_id), roles)
            outcome = _outcome(message, (action.kind, action.target, message.status))
            yield Exchange(action, message, call_index, index, *outcome)
