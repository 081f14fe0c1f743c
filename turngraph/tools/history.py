"""`read_result`, `recall` and `session_search`: the ways back to whatever is not in view."""

from collections.abc import Callable
from functools import partial

from langchain_core.tools import ToolException

from turngraph.recall.browsing import listed, opened, page_of
from turngraph.recall.entries import TEXT as RECALL_TEXT
from turngraph.recall.entries import Entry, length_of, own_entries, span_of
from turngraph.recall.sessions import other_threads
from turngraph.recall.staleness import FileChanges
from turngraph.state.messages import media_of, ref_of
from turngraph.tools.scope import CallScope, builtin, current_call, paged
from turngraph.tools.text import TEXT

SESSION_SEARCH = "session_search"
_ROLES = ("user", "assistant", "tool")


@builtin(pages_itself=True)
def read_result(ref: str, offset: int = 0, limit: int = 0) -> str | list[object]:
    scope = current_call()
    ref = ref.strip()
    # Only this thread's own messages are looked in, so a ref from another thread opens nothing.
    transcript = scope.transcript
    position = next((at for at in reversed(range(len(transcript))) if ref_of(transcript[at]) == ref), None)
    if position is None:
        raise ToolException(scope.tool_names.worded(TEXT["no_such_ref"]).format(ref=ref[:80]))
    message = transcript[position]
    chars = length_of(message)
    start = max(chars + offset, 0) if offset < 0 else offset
    if start > chars:
        raise ToolException(f"offset {offset:,} is past the end, at {chars:,}")
    size = max(min(limit, scope.page.chars) if limit > 0 else scope.page.chars, 1)
    text = span_of(message, scope.shelf, start, start + size)
    note = FileChanges(transcript, scope.roles).note(position, text)
    note = note and f"[{note}] "
    page = note + paged(scope.page.less(note).prefix_of(text), start, chars)
    media = media_of(message) if start == 0 else []
    return [{"type": "text", "text": page}, *media] if media else page


@builtin(pages_itself=True)
def recall(query: str = "", role: str = "", tool: str = "", turn: int = 0, offset: int = 0) -> str:
    scope = current_call()
    entries = own_entries(scope.transcript, scope.record, (*scope.tool_names, SESSION_SEARCH))
    turns = entries[-1].turn if entries else 0
    if not 0 <= turn <= turns:
        raise ToolException(RECALL_TEXT["no_such_turn"].format(turns=turns))
    is_wanted = _filter(role, tool, turn)
    changes = FileChanges(scope.transcript, scope.roles)
    searcher = scope.searcher("thread", scope.thread_id)
    if not query.strip():
        if turn or tool or role.strip() not in ("", "user"):
            show = partial(opened, changes=changes, redact=searcher.redact, tokens=_tokens(scope))
            return _browsed(scope, list(filter(is_wanted, entries)), show, offset)
        listing = _browsed(scope, [entry for entry in entries if entry.role == "user"], listed, offset)
        return f"{RECALL_TEXT['user_messages'].format(turns=turns)}\n{listing}"
    if all(entry.is_in_view for entry in entries):
        return TEXT["nothing_hidden"]
    # The message that the model is answering, and its own words since, would match best and tell it nothing.
    entries = [entry for entry in entries if not (entry.is_in_view and entry.turn == turns and not entry.call)]
    return _found(scope, searcher.search(entries, query, _tokens(scope), changes, is_wanted))


@builtin(pages_itself=True)
def session_search(query: str, role: str = "") -> str:
    scope = current_call()
    searcher = scope.searcher("user", scope.user)
    searches = (scope.tool_names.recall, SESSION_SEARCH)
    if not (entries := other_threads(scope.read_thread, searcher.index, searches)):
        return TEXT["no_other_threads"]
    return _found(scope, searcher.search(entries, query, _tokens(scope), None, _filter(role)))


def _filter(role: str, tool: str = "", turn: int = 0) -> Callable[[Entry], bool]:
    role = {"human": "user", "ai": "assistant"}.get(role := role.strip().lower(), role)
    if role not in ("", *_ROLES):
        raise ToolException(f"role is one of: {', '.join(_ROLES)}")
    return lambda entry: role in ("", entry.role) and turn in (0, entry.turn) and tool.strip() in ("", *entry.tools)


def _tokens(scope: CallScope) -> int:
    return min(scope.search_tokens, scope.page.tokens)


def _found(scope: CallScope, passages: str) -> str:
    return scope.page.prefix_of(passages) or TEXT["no_match"]


def _browsed(scope: CallScope, entries: list[Entry], show: Callable[[Entry], str], offset: int) -> str:
    """A negative offset counts from the end."""
    if entries and offset >= len(entries):
        raise ToolException(RECALL_TEXT["past_the_end"].format(last=len(entries) - 1))
    start = max(len(entries) + offset, 0) if offset < 0 else offset
    return page_of(entries, show, start, _tokens(scope)) or TEXT["no_match"]
