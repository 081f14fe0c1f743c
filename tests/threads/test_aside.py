"""A question on the side."""

import asyncio

import pytest

from tests.support.hosts import every_host, three_hosts
from tests.support.provider import Refusal, call
from tests.support.talk import THREAD, fetch, prose, say
from turngraph import InputError, aask_aside, ask_aside, context_report


@every_host
def test_an_aside_is_read_from_the_cache_and_changes_nothing_but_the_report(build, provider):
    agent = build(system_prompt="Be brief.")
    provider.will(call("fetch", page=1), "Fetched.", Refusal(500, "Try again."), "A title")
    agent.invoke(say("Go."), THREAD)
    before = agent.get_state(THREAD)
    assert asyncio.run(aask_aside(agent, THREAD, "Give this a title.")).text == "A title"
    assert agent.get_state(THREAD) == before
    agent.invoke(say("Go on."), THREAD)
    _, last, aside, following = provider.requests
    assert aside.extends(last)
    assert [message["content"] for message in aside.messages[len(last.messages) :]] == [
        "Fetched.",
        "Give this a title.",
    ]
    assert following.messages[:-1] == aside.messages[:-1]
    row = next(row for row in context_report(agent, THREAD).spending if row.purpose == "asides")
    assert (row.calls, row.cached_tokens) == (1, last.tokens)


@every_host
def test_it_works_while_a_tool_runs_and_runs_no_tool_itself(build, provider):
    def slow() -> str:
        return ask_aside(agent, THREAD, "How far are you?").text

    agent = build([slow, fetch])
    provider.will(call("slow"), call("fetch", page=1), "Half way.")
    messages = agent.invoke(say("Go."), THREAD, durability="sync")["messages"]
    assert [message.text for message in messages] == ["Go.", "", "Half way.", "Done."]
    assert provider.requests[1].extends(provider.requests[0])
    assert "kumquat" not in provider.requests[2].text


@three_hosts
def test_a_question_that_does_not_fit_compacts_only_its_own_request(build, provider):
    agent = build(window=6000)
    provider.will(prose(1500), prose(1500))
    for text in ("One.", "Two."):
        agent.invoke(say(text), THREAD)
    before = agent.get_state(THREAD)
    assert ask_aside(agent, THREAD, prose(2500, 1)).text == "Done."
    assert (agent.get_state(THREAD), provider.refused) == (before, [])


def test_an_aside_needs_a_question_and_a_thread(build):
    with pytest.raises(InputError, match="needs a question"):
        ask_aside(build(), THREAD, " ")
    with pytest.raises(InputError, match="no messages"):
        ask_aside(build(), THREAD, "A title?")
