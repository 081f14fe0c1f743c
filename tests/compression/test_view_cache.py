"""The view that is appended to is always the view that would be built anew."""

import copy
import gc
import weakref

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from langchain_core.messages import AIMessage, HumanMessage, SystemMessage, ToolMessage

from tests.support.talk import prose
from turngraph.compression.actions import exchanges_in
from turngraph.compression.notes.changes import unfollowed_changes
from turngraph.compression.view.cache import ViewCache
from turngraph.compression.view.shrinking import SHRINK
from turngraph.compression.view.view import still_applies, view_of
from turngraph.models.tokens import count_messages
from turngraph.state.caches import forget_thread
from turngraph.state.messages import STEERING, checksum, fingerprint, point_at

ADDED = ["user", "steering", "system", "reply", "calls", "calls", "result", "result", "result"]
CHANGES = ["edit", "edit_in_place", "edit_deep", "remove", "fork", "prune", "cut", "reload"]


def new_message(kind, number, name):
    if kind == "calls":
        calls = [{"name": "fetch", "args": {}, "id": f"c{n}"} for n in range(number % 2 + 1)]
        return AIMessage("", tool_calls=calls, id=name)
    if kind == "result":
        text = prose(120, number % 3)
        return ToolMessage(text, tool_call_id=f"c{number % 2}", id=name, additional_kwargs={SHRINK: "output"})
    if kind == "steering":
        return HumanMessage(name, id=name, additional_kwargs={STEERING: True})
    return {"user": HumanMessage, "system": SystemMessage, "reply": AIMessage}[kind](name, id=name)


def changed(kind, at, transcript, record):
    if kind == "edit":
        transcript[at] = transcript[at].model_copy(update={"content": "edited"})
    elif kind == "edit_in_place":
        transcript[at].content += "!"
    elif kind == "edit_deep":
        for call in getattr(transcript[at], "tool_calls", ()):
            call["args"]["page"] = len(transcript)
    elif kind == "remove":
        del transcript[at]
    elif kind == "fork":
        del transcript[at + 1 :]
    elif kind == "reload":
        transcript[:] = [message.model_copy() for message in transcript]
    elif kind == "prune":
        replacements = {transcript[at].id: {"of": fingerprint(transcript[at]), "text": "digest"}}
        return {**record, "replacements": replacements, "through": point_at(transcript, len(transcript) - 1)}
    else:
        head = [point_at(transcript, index) for index in range(at // 3)]
        carried = [point_at(transcript, at - 1)] if at % 2 else []
        return {"handoff": {"gap": "gone"}, "head": head, "carried": carried, "anchor": point_at(transcript, at)}
    return record if still_applies(record, transcript) else {}


@settings(max_examples=150)
@given(st.lists(st.tuples(st.sampled_from(ADDED * 3 + CHANGES), st.integers(0, 99)), min_size=15, max_size=50))
@pytest.mark.slow
def test_it_equals_a_fresh_view_through_edits_forks_and_compactions(moves):
    cache = ViewCache()
    transcript = []
    record = {}
    for step, (kind, number) in enumerate(moves):
        if kind in ADDED:
            transcript.append(new_message(kind, number, f"m{step}"))
        elif transcript:
            record = changed(kind, number % len(transcript), transcript, record)
        if number % 4 == 3:  # Several messages may come between two steps.
            continue
        view = cache.view_of(transcript, record, "t")
        fresh = view_of(copy.deepcopy(transcript), record)
        assert view.messages == fresh
        assert view.tokens == count_messages(fresh)
        for count in (None, 0, number % 9):
            assert view.digest(count) == checksum(str(list(map(fingerprint, fresh))[:count]))


def test_a_forgotten_thread_leaves_no_message_in_memory_and_other_threads_keep_their_views():
    cache = ViewCache()
    gone = [HumanMessage("secret", id="1")]
    kept = [HumanMessage("other", id="1")]
    message = weakref.ref(cache.view_of(gone, {}, "gone").messages[0])
    view = cache.view_of(kept, {}, "kept")
    assert message() is not None
    forget_thread("gone")
    gc.collect()
    assert message() is None
    assert cache.view_of(kept, {}, "kept") is view


def test_messages_that_a_checkpointer_has_read_again_keep_their_view():
    cache = ViewCache()
    transcript = [new_message(kind, 0, kind) for kind in ("user", "calls", "result")]
    view = cache.view_of(transcript, {}, "t")
    reloaded = copy.deepcopy(transcript)
    transcript[1].tool_calls[0]["args"]["page"] = "changed by the caller, and never saved"
    assert cache.view_of(reloaded, {}, "t") is view
    assert view.messages[1].tool_calls[0]["args"] == {}


def test_what_planning_remembers_of_a_call_goes_with_its_message():
    call = AIMessage("", tool_calls=[{"name": "bash", "args": {"command": "rm secret.txt"}, "id": "a"}])
    (exchange,) = exchanges_in([call, ToolMessage("done", tool_call_id="a")])
    changes = weakref.ref(unfollowed_changes(exchange.action))
    assert changes() is not None
    del call, exchange
    gc.collect()
    assert changes() is None
