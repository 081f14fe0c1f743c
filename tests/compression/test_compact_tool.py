"""The model asks for a compaction, keeps a note through it, and is told when one is near."""

from itertools import pairwise

import pytest
from langchain_core.messages import HumanMessage

from tests.support.hosts import both_hosts
from tests.support.provider import call
from tests.support.talk import THREAD, events, fetches, history, prose, round_of, say
from turngraph import compress

NOTE = f"The retry bug is in client.py.\n  {prose(150)}\nNext: the parser."


@both_hosts
def test_the_note_is_kept_word_for_word_and_the_focus_reaches_the_summarizer(build, provider):
    agent = build(window=32_000, builtin_tools=["compact"], early_compaction=False)
    provider.will(*fetches(12), call("compact", note=NOTE, focus="the parser"), *fetches(6, start=20))
    agent.invoke(say("Go."), THREAD)
    (made,) = events(agent, "compaction")
    assert (made["trigger"], made["changed"]) == ("requested", True)
    assert "the parser" in provider.summary_requests[0].last
    compress(agent, THREAD)
    agent.invoke(say("And now?"), THREAD)
    assert f"turn 1:\n{NOTE}\n</handoff-note>" in provider.requests[-1].text


@both_hosts
def test_asking_again_and_again_calls_no_summarizer_and_keeps_the_cache(build, provider):
    agent = build(builtin_tools=["compact"])
    provider.will(*(call("compact", note=f"Try {n}.") for n in range(8)))
    agent.invoke(say("Go."), THREAD)
    assert [event["changed"] for event in events(agent, "compaction")] == [False] * 8
    assert not provider.summary_requests
    assert all(later.extends(earlier) for earlier, later in pairwise(provider.requests))


def test_a_note_that_is_too_long_is_refused_and_nothing_is_compacted(build, provider):
    agent = build(builtin_tools=["compact"])
    provider.will(*fetches(12), call("compact", note=prose(3000)))
    agent.invoke(say("Go."), THREAD)
    assert "shorten it" in provider.requests[-1].last
    assert not events(agent, "compaction")


@both_hosts
def test_the_gauge_is_shown_once_before_a_compaction_and_breaks_no_cache(build, provider):
    agent = build(window=10_000, builtin_tools=["compact"])
    provider.will(*fetches(22))
    agent.invoke(say("Go."), THREAD)
    breaks = [at for at, (earlier, later) in enumerate(pairwise(provider.requests)) if not later.extends(earlier)]
    assert len(breaks) == sum(event["changed"] for event in events(agent, "compaction")) > 0
    assert provider.requests[breaks[0]].text.count("<handoff-gauge>") == 1
    assert max(request.text.count("<handoff-gauge>") for request in provider.requests) == 1
    assert "<handoff-gauge>" not in provider.requests[5].text


def test_without_the_tool_there_is_no_gauge(build, provider):
    provider.will(*fetches(22))
    build(window=10_000).invoke(say("Go."), THREAD)
    assert not any("gauge" in request.text for request in provider.requests)


@pytest.mark.slow
def test_a_focus_brings_an_old_file_back_into_the_working_set(build, provider):
    read = round_of("read_file", {"path": "db/schema.sql"}, "CREATE TABLE orders (id INTEGER);", "r")
    seen = []
    for name, focus in [("a", None), ("b", "the database schema")]:
        agent = build(window=32_000, protect_first_n=0)
        config = {"configurable": {"thread_id": name}}
        agent.invoke({"messages": [HumanMessage("Hi."), *read, *history(60, words=50)]}, config)
        compress(agent, config, focus=focus)
        agent.invoke(say("And now?"), config)
        seen.append("CREATE TABLE orders" in provider.requests[-1].text)
    assert seen == [False, True]
