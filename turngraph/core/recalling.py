"""Searching for the model, and what is added to the newest message before it is sent: `auto_recall` and the date."""

import math
from dataclasses import replace
from typing import cast

from turngraph.compression.text import TEXT
from turngraph.compression.view.handoff import tagged
from turngraph.compression.view.markers import defused
from turngraph.compression.view.shrinking import TEXT as VIEW_TEXT
from turngraph.compression.view.view import indexes_in_view, replacement_for
from turngraph.core.model_input import NextRequest
from turngraph.core.thread import Run, ThreadState
from turngraph.prompt.builder import today
from turngraph.recall.entries import Entry, own_entries
from turngraph.recall.passages import Searcher
from turngraph.recall.staleness import FileChanges
from turngraph.state.messages import fingerprint, opens_turn, spill_of, text_of
from turngraph.state.records import Replacement
from turngraph.storage.search import terms_of

SEARCH_SHARE = 0.09
"""Of the window."""
MIN_SEARCH_TOKENS, MAX_SEARCH_TOKENS = 600, 2000
AUTO_SHARE = 0.6
"""Of what a search may return."""
AUTO_WORD_SHARE, AUTO_MIN_WORDS, AUTO_MAX_WORDS = 1 / 3, 2, 8
"""How many of a message's words a good match holds. A long message shares two or three with almost anything."""
AUTO_MIN_SCORE = 0.35
"""The other passages shown score at least this share of the best."""
_FRAME_TOKENS = 60


def search_tokens(window: int) -> int:
    return min(max(int(window * SEARCH_SHARE), MIN_SEARCH_TOKENS), MAX_SEARCH_TOKENS)


def searcher_for(run: Run, kind: str, name: str) -> Searcher:
    return Searcher(run.indexes.of(kind, name), run.shelf, run.setup.toolbox.vectors, run.setup.redactor)


def _words_to_match(query: str) -> int:
    words = len(set(terms_of(query)))
    return min(max(math.ceil(words * AUTO_WORD_SHARE), AUTO_MIN_WORDS), AUTO_MAX_WORDS, words)


def with_recalled(run: Run, thread: ThreadState) -> ThreadState:
    """Additions are stored in the compaction record, so that every later request shows the same."""
    if not thread.transcript:
        return thread
    return _with_date(run, _with_passages(run, thread))


def _with_passages(run: Run, thread: ThreadState) -> ThreadState:
    if not run.settings.auto_recall or thread.meter.get("turn_steps") or thread.meter.get("refusals"):
        return thread
    message = thread.transcript[-1]
    request = NextRequest(run, thread)
    tokens = min(int(search_tokens(request.limits.window) * AUTO_SHARE), _free_tokens(request))
    if not opens_turn(message) or replacement_for(message, thread.record) or tokens <= 0:
        return thread
    quoted = "\n".join(thread.record.get("handoff", {}).values())

    def is_new(entry: Entry) -> bool:
        return entry.role != "user" or text_of(entry.message) not in quoted

    toolbox = run.setup.toolbox
    entries = own_entries(thread.transcript, thread.record, (*toolbox.names, *toolbox.searches))
    hidden = [entry for entry in entries if not entry.is_in_view]
    if run.setup.has_masking_hooks:  # The hooks have seen only the preview of a spilled result.
        hidden = [entry for entry in hidden if not spill_of(entry.message)]
    query = text_of(message)
    changes = FileChanges(thread.transcript, run.setup.roles)
    searcher = searcher_for(run, "thread", run.thread_id)
    if not (found := searcher.search(hidden, query, tokens, changes, is_new, _words_to_match(query), AUTO_MIN_SCORE)):
        return thread
    run.emit({"type": "recall", "reason": "auto_recall", "message": f"{len(found):,} characters were recalled"})
    return _with_added(thread, recalled=tagged("recalled", f"{TEXT['recalled_note']}\n{defused(found)}"))


def _with_date(run: Run, thread: ThreadState) -> ThreadState:
    """The system prompt names the thread's first day, and changing it would break the cache.

    A later day is told after the newest message, and told again if a compaction takes that message out of view.
    """
    note = VIEW_TEXT["date"].format(date=today())
    if thread.prompt is None or thread.prompt["started"] == today() or thread.transcript[-1].type == "ai":
        return thread
    replacements = thread.record.get("replacements", {})
    told = {key for key, replacement in replacements.items() if replacement.get("date") == note}
    for index in reversed(indexes_in_view(thread.transcript, thread.record) if told else []):
        if thread.transcript[index].id in told and replacement_for(thread.transcript[index], thread.record):
            return thread
    return _with_added(thread, date=note) if _free_tokens(NextRequest(run, thread)) > 0 else thread


def _free_tokens(request: NextRequest) -> int:
    return request.history_capacity - request.view.tokens - _FRAME_TOKENS


def _with_added(thread: ThreadState, **added: str) -> ThreadState:
    message = thread.transcript[-1]
    replacement = replacement_for(message, thread.record) or {"of": fingerprint(message)}
    record = thread.record.copy()
    record["replacements"] = {
        **record.get("replacements", {}),
        message.id or "": cast(Replacement, {**replacement, **added}),
    }
    return replace(thread, compaction=record)
