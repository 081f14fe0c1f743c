"""The view: what the model sees, as a pure function of the transcript and the compaction record."""

import copy
from collections.abc import Mapping, Sequence
from itertools import takewhile
from typing import Any, NamedTuple

from langchain_core.messages import AnyMessage, HumanMessage, SystemMessage

from turngraph.compression.view.handoff import handoff_text
from turngraph.compression.view.repair import LegalHistory, joined
from turngraph.compression.view.repeats import Repeats
from turngraph.compression.view.rewriting import rewritten
from turngraph.state.memo import per_message
from turngraph.state.messages import fingerprint, locate, opens_turn
from turngraph.state.records import Compaction, Pointer, Replacement


def opening_system(transcript: Sequence[AnyMessage]) -> list[AnyMessage]:
    """System messages that open the transcript. They join the system prompt and never leave."""
    return list(takewhile(lambda message: isinstance(message, SystemMessage), transcript))


def still_applies(record: Compaction, transcript: Sequence[AnyMessage]) -> bool:
    """False once the caller has removed the first message that the record keeps."""
    pointer = record.get("anchor") or record.get("through")
    return pointer is None or locate(transcript, pointer) is not None


def window_start(transcript: Sequence[AnyMessage], record: Compaction) -> int:
    """The index from which every message is in view."""
    anchor = locate(transcript, record["anchor"]) if "anchor" in record else None
    return len(opening_system(transcript)) if anchor is None else anchor


def indexes_in_view(transcript: Sequence[AnyMessage], record: Compaction) -> list[int]:
    earlier = _found(transcript, [*record.get("head", ()), *record.get("carried", ())])
    return [*earlier, *range(window_start(transcript, record), len(transcript))]


def replacement_for(message: AnyMessage, record: Compaction) -> Replacement | None:
    replacement = record.get("replacements", {}).get(message.id or "")
    return replacement if replacement and replacement["of"] == fingerprint(message) else None


class Layout(NamedTuple):
    """Where the record's pointers lie in the transcript."""

    head: list[int]
    carried: list[int]
    start: int
    through: int


def layout_of(transcript: Sequence[AnyMessage], record: Compaction) -> Layout:
    through = -1
    if "through" in record:
        found = locate(transcript, record["through"])
        through = record["through"]["index"] if found is None else found
    head = _found(transcript, record.get("head", ()))
    return Layout(head, _found(transcript, record.get("carried", ())), window_start(transcript, record), through)


def view_of(transcript: Sequence[AnyMessage], record: Compaction) -> list[AnyMessage]:
    """A history that a strict provider accepts. Adding to the transcript only ever adds to its end."""
    return ViewBuilder(transcript, record, layout_of(transcript, record), len(transcript)).messages()


class ViewBuilder:
    """Makes the view of a transcript's messages before `stop`, and can go on from there."""

    def __init__(self, transcript: Sequence[AnyMessage], record: Compaction, layout: Layout, stop: int) -> None:
        self._record = record
        self._layout = layout
        self.stop = stop
        self._history = LegalHistory()
        self._repeats = Repeats()
        head = self._show(transcript, layout.head) if "handoff" in record else []
        self._repeats.calls = []  # The handoff ends the head's last round.
        kept = self._show(transcript, [*layout.carried, *range(layout.start, self.stop)])
        if "handoff" in record:
            kept = _after_handoff(record["handoff"], kept, len(layout.carried))
        self._history.add([*head, *kept])

    @property
    def settled(self) -> int:
        """How many of the first messages stay as they are, whatever is added."""
        return len(self._history.settled)

    def messages(self) -> list[AnyMessage]:
        return self._history.whole()

    def can_go_on(self, layout: Layout, record: Compaction) -> bool:
        return self.stop > layout.start and layout == self._layout and record == self._record

    def extended(self, transcript: Sequence[AnyMessage], stop: int) -> "ViewBuilder":
        """A copy that has read on, up to `stop`."""
        longer = copy.copy(self)
        longer.stop = stop
        longer._history = self._history.copy()
        longer._repeats = self._repeats.copy()
        longer._history.add(longer._show(transcript, range(self.stop, stop)))
        return longer

    def _show(self, transcript: Sequence[AnyMessage], indexes: Sequence[int]) -> list[AnyMessage]:
        forms = []
        for index in indexes:
            message = transcript[index]
            replacement = replacement_for(message, self._record)
            form = shown(message, replacement, index <= self._layout.through)
            forms.append(self._repeats.pointed(form, message, replacement is not None))
        return forms


def _after_handoff(sections: Mapping[str, str], kept: list[AnyMessage], carried: int) -> list[AnyMessage]:
    """User words right after the handoff share its message, since strict templates need roles to alternate.

    Only those that were there at the compaction do: a later one would change bytes that are already cached.
    """
    sharing = carried
    if not carried and kept and opens_turn(kept[0]):
        sharing = 1
    opening: AnyMessage = HumanMessage(handoff_text(sections), id=None)
    for message in kept[:sharing]:
        opening = joined(opening, message)
    return [opening, *kept[sharing:]]


def shown(message: AnyMessage, replacement: Replacement | None, unsign: bool) -> AnyMessage:
    """The same object each step, so that what is remembered about it stays remembered."""
    forms = _forms(message)
    key = (unsign, *replacement.items()) if replacement else unsign
    if key not in forms:
        form = rewritten(message, replacement, unsign)
        if len(forms) >= _MAX_FORMS:
            forms.clear()
        forms[key] = None if form is message else form
        return form
    return forms.get(key) or message


_MAX_FORMS = 4


@per_message
def _forms(message: AnyMessage) -> dict[Any, AnyMessage | None]:
    return {}


def _found(transcript: Sequence[AnyMessage], pointers: Sequence[Pointer]) -> list[int]:
    return [index for pointer in pointers if (index := locate(transcript, pointer)) is not None]
