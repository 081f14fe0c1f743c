"""What callbacks and tracers see, and what sub-agents cost."""

import asyncio

import pytest
from langchain.agents import create_agent
from langchain_core.callbacks import BaseCallbackHandler
from langchain_core.load import dumps
from langchain_core.messages import AIMessage
from langchain_core.tracers.run_collector import RunCollectorCallbackHandler

from tests.graph.test_turn import NODES
from tests.support.hosts import agent_in, both_hosts
from tests.support.provider import call
from tests.support.talk import THREAD, events, fetch, fetches, say
from turngraph import ScriptedModel


def spans(agent):
    collector = RunCollectorCallbackHandler()
    agent.invoke(say("Go."), {**THREAD, "callbacks": [collector]})
    found = list(collector.traced_runs)
    for span in found:
        found.extend(span.child_runs)
    return found


@both_hosts
def test_a_callback_gets_every_event(build, provider):
    class Listener(BaseCallbackHandler):
        def on_custom_event(self, name, data, **details):
            heard.append((name, data))

    heard, agent = [], build(window=4000)
    provider.will(call("fetch", page=1, words=9000), *fetches(10))
    streamed = list(agent.stream(say("Go."), {**THREAD, "callbacks": [Listener()]}, stream_mode="custom"))
    assert heard == [(f"turngraph.{event['type']}", event) for event in streamed]
    assert {event["type"] for event in streamed} >= {"step", "spill", "compaction"}


@both_hosts
def test_astream_events_has_them_too(build):
    async def names():
        stream = build().astream_events(say("Go."), THREAD, version="v2")
        return [event["name"] async for event in stream if event["event"] == "on_custom_event"]

    assert asyncio.run(names()) == ["turngraph.step"]


@pytest.mark.slow
def test_a_trace_shows_the_nine_nodes_and_each_compaction(build, provider):
    provider.will(*fetches(30))
    traced = spans(build(window=4000, background_summaries=False))
    assert {span.name for span in traced} >= NODES
    assert next(span for span in traced if span.name == "turngraph.compaction").outputs["tokens_after"]


@both_hosts
@pytest.mark.slow
def test_a_trace_is_under_twice_the_size_of_create_agents(build, provider, model):
    def size(agent):
        provider.will(*fetches(6, words=2000))
        return sum(len(dumps([span.inputs, span.outputs])) for span in spans(agent))

    assert size(build()) < 2 * size(create_agent(model, [fetch]))


@pytest.mark.slow
def test_a_sub_agents_background_summaries_are_counted(build, provider, model):
    child = build(window=6000, checkpointer=None)

    def research() -> str:
        return child.invoke(say("Look."))["messages"][-1].text

    agent = build([research])
    provider.will(call("research"), *fetches(30))
    agent.invoke(say("Go."), THREAD)
    assert provider.summary_requests
    assert events(agent, "subagent")[0]["usage"][0]["calls"] == len(provider.everything) - 2


@both_hosts
@pytest.mark.parametrize("is_async", [False, True])
@pytest.mark.slow
def test_a_sub_agents_usage_is_stored_with_its_parent(build, provider, host, is_async):
    def script(messages):
        wanted = {"name": "fetch", "args": {"page": 1}, "id": "inner"}
        return "Found." if messages[-1].type == "tool" else AIMessage("", tool_calls=[wanted])

    child = agent_in(host, ScriptedModel(script=script, model="small"), [fetch], name="researcher")

    def research() -> str:
        return child.invoke(say("Look."))["messages"][-1].text

    agent = build([research, fetch])
    provider.will(call("research"), call("fetch", page=2))
    asyncio.run(agent.ainvoke(say("Go."), THREAD)) if is_async else agent.invoke(say("Go."), THREAD)
    (event,) = events(agent, "subagent")
    (usage,) = event["usage"]
    assert (event["name"], event["tool"], usage["model"], usage["calls"]) == ("researcher", "research", "small", 2)
    assert usage["prompt_tokens"] > 400 + usage["cached_tokens"]
