"""Text that an earlier result in view already shows is replaced by a pointer to it.

Pointers are worked out from the view and never stored. When a compaction takes the earlier text away, the later
result therefore shows its own text again.
"""

from dataclasses import dataclass, field
from typing import NamedTuple

from langchain_core.messages import AIMessage, AnyMessage, ToolCall, ToolMessage

from turngraph.compression.text import call_line
from turngraph.compression.view.markers import defused
from turngraph.compression.view.shrinking import MIN_CHARS, TEXT, block_keys, block_words, common_run, material_of
from turngraph.state.memo import per_message, per_message_and
from turngraph.state.messages import block_types, ref_of, text_of

_CALL_CHARS = 120


class _Lines(NamedTuple):
    lines: list[str]
    keys: list[int]
    """The keys of its blocks, in order."""
    places: dict[int, int]
    """The line at which each key first stands. The hash of the whole text is a key too."""


class _Shown(NamedTuple):
    call: ToolCall
    text: _Lines


@per_message
def _lines_of(result: AnyMessage) -> _Lines:
    text = text_of(result)
    lines = text.split("\n")
    keys = block_keys(lines)
    return _Lines(lines, keys, {hash(text): 0, **dict(zip(reversed(keys), reversed(range(len(keys))), strict=True))})


@per_message_and
def _with_text(result: AnyMessage, text: str) -> AnyMessage:
    """The same object each time, so that what is remembered about it stays remembered."""
    return result.model_copy(update={"content": text})


@dataclass
class Repeats:
    """Reads a view from its start, one message at a time."""

    holders: dict[int, _Shown] = field(default_factory=dict)
    """For each key, the latest result that shows it."""
    calls: list[ToolCall] = field(default_factory=list)
    """Those that wait for their results. A result with no call is not sent, so nothing may point to it."""

    def copy(self) -> "Repeats":
        return Repeats(self.holders.copy(), self.calls)

    def pointed(self, form: AnyMessage, original: AnyMessage, is_replaced: bool) -> AnyMessage:
        """`form` is how the transcript's message `original` would be shown. What a compaction wrote stays as it is."""
        if not isinstance(form, ToolMessage):
            self.calls = form.tool_calls if isinstance(form, AIMessage) else []
            return form
        call = next((call for call in self.calls if call["id"] == form.tool_call_id), None)
        self.calls = [other for other in self.calls if other is not call]
        if not call or not material_of(form) or block_types(form) - {"text"} or len(text_of(form)) < MIN_CHARS:
            return form
        if not is_replaced and not self.holders.keys().isdisjoint(_lines_of(form).places):
            text = self._whole(form, original) or self._blocks(form, original)
            form = form if text == text_of(form) else _with_text(form, text)
        self.holders.update(dict.fromkeys(_lines_of(form).places, _Shown(call, _lines_of(form))))
        return form

    def _whole(self, form: AnyMessage, original: AnyMessage) -> str | None:
        holder = self.holders.get(hash(text_of(form)))
        if holder and holder.text.lines == _lines_of(form).lines:
            return TEXT["same_result"].format(call=_named(holder.call), ref=ref_of(original))
        return None

    def _blocks(self, form: AnyMessage, original: AnyMessage) -> str:
        """A file's text is replaced whole or not at all, so that the model never pieces a file together."""
        lines, keys, _ = _lines_of(form)
        kept: list[str] = []
        at = 0
        while at < len(keys):
            holder = self.holders.get(keys[at])
            count = common_run(lines, at, holder.text.lines, holder.text.places[keys[at]]) if holder else 0
            if material_of(form) == "file" and count < len(lines):
                return text_of(form)
            stop = at + max(count, 1)
            if holder and count and (words := block_words(lines[at:stop])):
                kept.append(TEXT["same_lines"].format(**words, call=_named(holder.call), ref=ref_of(original)))
            else:
                kept += lines[at:stop]
            at = stop
        return "\n".join(kept + lines[at:])


def _named(call: ToolCall) -> str:
    return defused(call_line(call, str, _CALL_CHARS))  # The call itself is in view, so there is nothing to redact.
