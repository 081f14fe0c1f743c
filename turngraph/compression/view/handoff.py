"""The handoff's text: its markers and sections, and reading one back."""

import html
import re
from collections.abc import Mapping
from typing import NamedTuple

from langchain_core.messages import AnyMessage, HumanMessage

from turngraph.compression.text import TEXT, one_line
from turngraph.compression.view.markers import HANDOFF_CLOSE, HANDOFF_OPEN
from turngraph.state.memo import per_message
from turngraph.state.messages import text_of
from turngraph.state.tool_names import USUAL_NAMES

OPENING = "opening"
"""Stored with the record, so that a new wording in a later release does not change a cached view."""
CONVERSATION, PINNED = "conversation", "pinned"
SCOPE, SUMMARY, GAP = "scope", "earlier-summary", "gap"
"""What the summary covers, the summary, and the notice that it misses a part."""
USER, REPLY = "user-message", "your-reply"
_UNTAGGED = {CONVERSATION, PINNED, SCOPE, GAP, "requests"}
"""Earlier releases stored the conversation under "requests"."""
_QUOTE_EDGE = re.compile(rf'^<(/?)({USER}|{REPLY}|request)((?: \w{{1,10}}="[^"\n]{{0,600}}"){{0,4}})>$', re.MULTILINE)
_NAME = re.compile(r' name="([^"]*)"')


class Said(NamedTuple):
    text: str
    is_reply: bool
    name: str | None


class Imported(NamedTuple):
    """A handoff found in a history, as when a view was saved and used to start another thread."""

    said: list[Said]
    summary: str
    rest: str
    """The user's words after the closing marker."""


def tagged(tag: str, text: str, attributes: Mapping[str, str | None] | None = None) -> str:
    given = {name: value for name, value in (attributes or {}).items() if value}
    written = "".join(f' {name}="{html.escape(one_line(value, 80))}"' for name, value in given.items())
    return f"<{tag}{written}>\n{text}\n</{tag}>"


def sections_text(sections: Mapping[str, str]) -> str:
    return "\n\n".join(
        text if name in _UNTAGGED else tagged(name, text) for name, text in sections.items() if text and name != OPENING
    )


def handoff_text(sections: Mapping[str, str]) -> str:
    """Without the markers, weak models take the summary for a new task, or say it back."""
    opening = sections.get(OPENING) or TEXT["first_handoff_opening"]
    return "\n\n".join([opening, sections_text(sections), TEXT["handoff_closing"]])


def without_markers(text: str) -> str:
    """A summarizer that was shown a handoff may copy its frame. Storing that would nest one in the next."""
    for frame in (
        USUAL_NAMES.worded(TEXT["handoff_opening"]),
        TEXT["first_handoff_opening"],
        TEXT["handoff_closing"],
        HANDOFF_OPEN,
        HANDOFF_CLOSE,
    ):
        text = text.replace(frame, "")
    return text.replace(f"<{SUMMARY}>", "").replace(f"</{SUMMARY}>", "").strip()


@per_message
def split_handoff(message: AnyMessage) -> Imported | None:
    """Recognised by the tags alone, so that handoffs written in other words are still found."""
    text = text_of(message)
    if not isinstance(message, HumanMessage) or not text.startswith(HANDOFF_OPEN) or HANDOFF_CLOSE not in text:
        return None
    body, _, rest = text.partition(HANDOFF_CLOSE)
    summary = body.partition(f"<{SUMMARY}>")[2].partition(f"</{SUMMARY}>")[0]
    said = []
    opened = None
    for edge in _QUOTE_EDGE.finditer(body):
        if not edge[1]:
            opened = opened or edge
        elif opened and edge[2] == opened[2]:
            name = _NAME.search(opened[3])
            words = body[opened.end() : edge.start()].strip("\n")
            said.append(Said(words, edge[2] == REPLY, html.unescape(name[1]) if name else None))
            opened = None
    return Imported(said, summary.strip(), rest.strip())
