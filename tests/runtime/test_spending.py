"""Spend limits. Each prompt token costs nothing here and each call a dollar, so that the sums are plain."""

import pytest
from langchain.agents import create_agent
from langchain.agents.middleware import wrap_model_call
from langgraph.checkpoint.memory import InMemorySaver
from langgraph.graph import START, MessagesState, StateGraph
from langgraph.types import Send

from tests.support.hosts import every_host, three_hosts
from tests.support.provider import call, calls
from tests.support.talk import THREAD, fetches, prose, say, transcript
from turngraph import (
    ContextMiddleware,
    OpenAIChat,
    Settings,
    SettingsError,
    SpendLimitError,
    add_context_agent,
    ask_aside,
    compress,
    context_report,
)

A_DOLLAR_A_CALL = {"test": {"input": 0, "output": 200_000}}


@every_host
def test_a_turn_stops_at_its_limit_with_a_legal_history_and_the_next_goes_on(build, provider):
    agent = build(max_turn_dollars=3, prices=A_DOLLAR_A_CALL)
    provider.will(*fetches(5, words=5))
    streamed = list(agent.stream(say("Go."), THREAD, stream_mode="custom"))
    assert len(provider.requests) == 3
    assert transcript(agent)[-1].text.startswith("Stopped: this turn has cost $3, and its limit is $3.")
    assert (streamed[-1]["type"], streamed[-1]["reason"]) == ("spend_limit", "max_turn_dollars")
    assert agent.invoke(say("Go on."), THREAD)["messages"][-1].text == "Done."


@every_host
def test_a_threads_limit_holds_across_restarts_until_it_is_raised(build, provider):
    build().invoke(say("Before there was a limit."), THREAD)
    for _ in range(3):
        last = build(max_thread_dollars=2, prices=A_DOLLAR_A_CALL).invoke(say("More."), THREAD)["messages"][-1]
    assert len(provider.requests) == 2
    assert "max_thread_dollars" in last.text
    assert (
        build(max_thread_dollars=3, prices=A_DOLLAR_A_CALL).invoke(say("More."), THREAD)["messages"][-1].text == "Done."
    )


@three_hosts
@pytest.mark.slow
def test_summaries_and_asides_count_and_none_is_asked_for_at_the_limit(build, provider):
    agent = build(window=6000, max_thread_dollars=16, prices=A_DOLLAR_A_CALL, background_summaries=False)
    provider.default = prose(500)
    agent.invoke(say("Hello."), THREAD)
    ask_aside(agent, THREAD, "Give this a title.")
    for turn in range(18):
        agent.invoke(say(f"Part {turn}."), THREAD)
    compress(agent, THREAD)
    with pytest.raises(SpendLimitError):
        ask_aside(agent, THREAD, "And now?")
    assert provider.summary_requests
    assert len(provider.everything) == context_report(agent, THREAD).dollars == 16


@three_hosts
def test_sub_agents_that_run_side_by_side_are_stopped_at_their_parents_limit(build, provider):
    def delegate() -> str:
        return child.invoke(say("Loop."))["messages"][-1].text

    child = build(host="graph", checkpointer=None)
    agent = build([delegate], max_turn_dollars=6, prices=A_DOLLAR_A_CALL)
    provider.will(calls(("delegate", {}), ("delegate", {})))
    provider.default = lambda _: call("fetch", page=1, words=5)
    assert agent.invoke(say("Go."), THREAD)["messages"][-1].text.startswith("Stopped: this turn")
    assert len(provider.requests) in (6, 7)


@three_hosts
def test_a_limit_on_a_model_with_no_price_says_how_to_give_one(build, provider):
    with pytest.raises(SettingsError, match=r"'test' has no known price.*prices="):
        build(max_turn_dollars=1).invoke(say("Go."), THREAD)
    assert not provider.everything


@every_host
def test_asking_again_from_an_earlier_checkpoint_does_not_renew_the_threads_limit(build, provider):
    agent = build(max_thread_dollars=3, prices=A_DOLLAR_A_CALL)
    agent.invoke(say("Hi."), THREAD)
    earlier = agent.get_state(THREAD).config
    for _ in range(4):
        agent.invoke(say("Once more."), earlier)
    assert len(provider.requests) == 3


@three_hosts
def test_a_subgraph_that_starts_afresh_at_each_turn_has_one_limit(build, provider):
    agent = build(max_thread_dollars=2, prices=A_DOLLAR_A_CALL, checkpointer=None)
    parent = StateGraph(MessagesState).add_node("agent", agent).add_edge(START, "agent").compile(InMemorySaver())
    for _ in range(4):
        parent.invoke(say("Once more."), THREAD)
    assert len(provider.requests) == 2


def test_a_later_hook_cannot_choose_a_model_that_the_limit_could_not_count(provider, model):
    @wrap_model_call
    def elsewhere(request, handler):
        return handler(request.override(model=OpenAIChat(model="unpriced", base_url=provider.url)))

    settings = Settings(context_window=16_000, max_turn_dollars=3, prices=A_DOLLAR_A_CALL)
    with pytest.raises(SettingsError, match="'unpriced' has no known price"):
        create_agent(model, middleware=[ContextMiddleware(settings=settings), elsewhere]).invoke(say("Go."))
    assert not provider.requests


def test_branches_share_the_threads_limit(provider, model):
    builder = StateGraph(MessagesState)
    settings = Settings(context_window=16_000, max_thread_dollars=4, prices=A_DOLLAR_A_CALL)
    add_context_agent(builder, "worker", model, settings=settings, output="answer")
    builder.add_conditional_edges(START, lambda _: [Send("worker", say(f"Job {job}.")) for job in range(3)])
    provider.default = call("recall", query="more")
    builder.compile(InMemorySaver()).invoke(say("Go."), THREAD)
    assert 4 <= len(provider.requests) <= 6
