"""A thread of our own as the recording."""

import pytest
from langgraph.checkpoint.memory import InMemorySaver
from langgraph.graph import START, MessagesState, StateGraph

from tests.support.hosts import both_hosts
from tests.support.provider import call
from tests.support.talk import THREAD, fetch, fetches, say, thread, transcript
from turngraph import (
    InputError,
    Masking,
    Settings,
    SettingsError,
    add_context_agent,
    context_report,
    replay_conversation,
    steer,
)
from turngraph.storage.results import RESULTS


@both_hosts
@pytest.mark.slow
def test_a_thread_replays_as_it_ran_and_is_left_alone(build, provider):
    agent = build(window=6000, engine=Masking(), system_prompt="Be careful. " * 200)
    provider.will(*fetches(16))
    agent.invoke(say("go"), THREAD)
    ran, before, asked = context_report(agent, THREAD), transcript(agent), len(provider.everything)
    replayed = replay_conversation(agent, config=THREAD).report
    assert (replayed.window, replayed.threshold, len(replayed.steps)) == (6000, ran.threshold, 17)
    assert replayed.steps[0].prompt_tokens == pytest.approx(ran.steps[0].prompt_tokens, abs=200)
    assert [c.stages for c in replayed.compactions] == [c.stages for c in ran.compactions] != []
    assert (transcript(agent), len(provider.everything)) == (before, asked)


@both_hosts
def test_spilled_results_come_back_whole_or_the_note_says_that_they_are_gone(build, provider):
    agent = build(window=8000)
    provider.will(call("fetch", page=1, words=60_000))  # longer than one stored piece
    agent.invoke(say("go"), THREAD)
    replay = replay_conversation((agent, THREAD), Settings(context_window=32_000))
    assert replay.unmanaged_tokens[1] > 60_000
    assert (replay.report.window, replay.report.spills) == (32_000, 1)
    agent.checkpointer.shelf.clear(RESULTS, "t")
    assert "1 spilled results could not be read" in replay_conversation(agent, config=THREAD).note


def test_steering_stays_inside_its_turn_and_counts_as_an_ask(build, provider):
    def wait() -> str:
        steer(agent, THREAD, "Use tabs.")
        return "waited"

    agent = build([wait])
    provider.will(call("wait"))
    agent.invoke(say("go"), THREAD)
    replay = replay_conversation(agent, config=THREAD)
    assert (len(replay.report.steps), replay.loss.asks.needed, replay.loss.asks.lost) == (2, 3, 0)


def test_an_embedded_agent_is_picked_by_name(model, provider):
    builder = StateGraph(MessagesState)
    for name, window in (("small", 8000), ("large", 16_000)):
        add_context_agent(builder, name, model, [fetch], settings=Settings(context_window=window))
    graph = builder.add_edge(START, "large").compile(InMemorySaver())
    provider.will(*fetches(2))
    graph.invoke(say("go"), THREAD)
    assert replay_conversation(graph, config=THREAD, name="large").report.window == 16_000
    with pytest.raises(SettingsError, match="small, large"):
        replay_conversation(graph, config=THREAD)


def test_a_thread_that_is_named_wrongly_gets_the_cause(build):
    agent = build()
    with pytest.raises(InputError, match="give the config"):
        replay_conversation(agent)
    with pytest.raises(InputError, match="there is no thread 'nothing'"):
        replay_conversation(agent, config=thread("nothing"))
    with pytest.raises(InputError, match="should be the agent"):
        replay_conversation("log.json", config=THREAD)
