"""A result over budget is stored, and a preview takes its place."""

from collections.abc import Callable, Collection, Sequence
from dataclasses import dataclass
from itertools import accumulate

from langchain_core.messages import ToolMessage

from turngraph.errors import InputError
from turngraph.models.tokens import count_message
from turngraph.state.events import Event
from turngraph.state.messages import (
    MAX_NESTING,
    PREVIEW,
    REF_CHARS,
    SPILL,
    media_of,
    nests_too_deep,
    payload_of,
    previewed,
    spill_of,
    with_valid_unicode,
)
from turngraph.state.tool_names import ToolNames
from turngraph.storage.results import store_result
from turngraph.storage.search import TextIndex
from turngraph.storage.shelf import Shelf
from turngraph.tools.budgets import Budget
from turngraph.tools.text import TEXT

MAX_RESULT_CHARS = 200_000_000
_NOTE = Budget(250, 70)
"""What a preview adds to the text that it shows."""
_HEAD_SHARE = 0.6
_MAX_EXCERPTED_CHARS = 1_000_000
_PASSAGE_LINES = 12
_EXCERPT_LABEL = Budget(30, 8)
SHOWN_PATH = "/tmp/turngraph-result."
"""With a ref after it, this stands for a spilled result in a command."""


def storable(result: ToolMessage) -> ToolMessage:
    """Refuse what no checkpoint could hold, and spell out invalid Unicode, which one would silently drop."""
    if nests_too_deep(result.content) or nests_too_deep(result.artifact):
        raise InputError(f"the result is nested more than {MAX_NESTING} deep; return it as text")
    if (chars := len(payload_of(result))) > MAX_RESULT_CHARS:
        raise InputError(f"the result has {chars:,} characters, over the limit of {MAX_RESULT_CHARS:,}; ask for less")
    fields = with_valid_unicode({"content": result.content, "artifact": result.artifact})
    return result.model_copy(update=fields)


@dataclass(frozen=True)
class Spiller:
    shelf: Shelf
    thread_id: str
    has_terminal: bool
    preview_chars: int
    emit: Callable[[Event], None]
    tool_names: ToolNames
    excerpts: Callable[[ToolMessage, int, int], str]
    """What to show of a result between two offsets, besides its head and tail."""
    is_checkpointed: bool
    """If not, the caller's messages are the only transcript, so they must hold each result whole."""

    def single(self, result: ToolMessage, budget: Budget, is_answer: bool) -> ToolMessage:
        if budget.holds(payload_of(result)):
            return result
        return self._spill(result, budget, "result over its threshold", is_answer)

    def round(self, results: Sequence[ToolMessage], budget: Budget, paged: Collection[str]) -> list[ToolMessage]:
        """Spill the largest results first, until the round is within its budget."""
        results = list(results)
        chars = [len(payload_of(previewed(result))) for result in results]
        tokens = [count_message(previewed(result)) for result in results]
        for index in sorted(range(len(results)), key=lambda index: -chars[index]):
            if sum(chars) <= budget.chars and sum(tokens) <= budget.tokens:
                break
            result = results[index]
            each = budget.share(len(results))
            shown = min(self.preview_chars + _NOTE.chars, max(each.chars, _NOTE.chars))
            if result.name not in paged and not spill_of(result) and chars[index] > shown:
                results[index] = self._spill(result, each, "round over its budget", is_answer=False)
                chars[index] = len(payload_of(previewed(results[index])))
                tokens[index] = count_message(previewed(results[index]))
        return results

    def _spill(self, result: ToolMessage, budget: Budget, reason: str, is_answer: bool) -> ToolMessage:
        """What the caller needs whole stays whole in the transcript, and only the model sees its preview."""
        text = payload_of(result)
        try:
            spill = store_result(self.shelf, self.thread_id, text)
        except Exception as error:  # noqa: BLE001 - any store, failing in its own way; the budget must hold regardless
            spill = None
            reason += f"; it was not kept, because {error}"
        ref = spill["hash"][:REF_CHARS] if spill else None
        self.emit({"type": "spill", "tool": result.name or "", "chars": len(text), "ref": ref, "reason": reason})
        preview = self._preview(result, budget, ref)
        media = media_of(result)
        content = [{"type": "text", "text": preview}, *media] if media else preview
        if spill is None:
            return result if is_answer else result.model_copy(update={"content": content})
        marks = {**result.additional_kwargs, SPILL: spill}
        if is_answer or not self.is_checkpointed:
            return result.model_copy(update={"additional_kwargs": {**marks, PREVIEW: content}})
        return result.model_copy(update={"content": content, "additional_kwargs": marks})

    def _preview(self, result: ToolMessage, budget: Budget, ref: str | None) -> str:
        text = payload_of(result)
        preview = Budget(min(self.preview_chars, budget.chars - _NOTE.chars), budget.tokens - _NOTE.tokens)
        shown = len(preview.prefix_of(text))
        head = int(shown * _HEAD_SHARE)
        how = self.tool_names.worded(TEXT["read_on"]).format(ref=ref, offset=head) if ref else TEXT["not_kept"]
        if ref and self.has_terminal:
            how += TEXT["also_in_file"].format(path=SHOWN_PATH + ref)
        tail = text[len(text) - (shown - head) :]
        parts = {"head": text[:head], "excerpts": self.excerpts(result, head, len(text) - len(tail)), "tail": tail}
        return TEXT["preview"].format(**parts, missing=len(text) - shown, chars=len(text), how=how)


def excerpts_of(text: str, start: int, stop: int, terms: Collection[str], budget: Budget) -> str:
    """The best passages between two offsets, in the file's order. Each run of them is labelled with its offset."""
    start = text.find("\n", start) + 1
    lines = text[start : min(stop, _MAX_EXCERPTED_CHARS)].splitlines(keepends=True)[:-1] if start else []
    passages = ["".join(lines[at : at + _PASSAGE_LINES]) for at in range(0, len(lines), _PASSAGE_LINES)]
    index = TextIndex()
    index.add((number, [passage]) for number, passage in enumerate(passages))
    chosen = set()
    for number, _ in index.search(sorted(terms), -1):
        left = budget.less(passages[number]).less(_EXCERPT_LABEL)
        if left.chars >= 0 and left.tokens >= 0:
            budget = left
            chosen.add(number)
    offsets = list(accumulate(map(len, passages), initial=start))
    labels = {n: f"{TEXT['excerpt'].format(offset=offsets[n])}\n" for n in chosen if n - 1 not in chosen}
    parts = [labels.get(number, "") + passages[number] for number in sorted(chosen)]
    return "".join([f"{TEXT['excerpts']}\n", *parts, f"{TEXT['excerpt'].format(offset=stop)}\n"]) if parts else ""
