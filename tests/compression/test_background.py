"""Summaries that are written while the turn goes on, and compaction that knows when the cache has expired."""

import asyncio
import threading
import time

import pytest
import time_machine
from langchain.agents import create_agent
from langchain.agents.middleware import AgentMiddleware
from langchain_core.callbacks import BaseCallbackHandler
from langchain_core.language_models.fake_chat_models import GenericFakeChatModel
from langchain_core.messages import SystemMessage
from langgraph.checkpoint.memory import InMemorySaver

from tests.support.hosts import both_hosts
from tests.support.provider import SUMMARY, Refusal
from tests.support.talk import THREAD, events, fetches, prose, python, say, thread, transcript
from turngraph import ContextMiddleware, Settings, context_report, delete_thread
from turngraph.core import background

pytestmark = both_hosts
WINDOW = 12_000


class SlowSummary:
    """The provider's reply to a summary request, held back until the test lets it go."""

    def __init__(self, reply=SUMMARY):
        self.reply, self.asked, self.released = reply, threading.Event(), threading.Event()

    def __call__(self, _):
        self.asked.set()
        self.released.wait(60)
        return self.reply

    def finish(self):
        self.released.set()
        for worker in threading.enumerate():
            if worker.name == "turngraph-summary":
                worker.join(60)


@pytest.fixture
def slow(provider):
    provider.default = prose(300)
    provider.summaries.append(summary := SlowSummary())
    yield summary
    summary.finish()


def talk_until_started(agent, config=THREAD, invoke=None):
    for turn in range(60):
        (invoke or agent.invoke)(say(f"Part {turn}."), config)
        if events(agent, "summary", config):
            return
    raise AssertionError("no summary was started")


@pytest.mark.parametrize("is_async", [False, True])
@pytest.mark.slow
def test_the_turns_go_on_and_another_process_applies_the_summary_when_it_is_ready(build, provider, slow, is_async):
    agent = build(window=WINDOW)
    invoke = (lambda *given: asyncio.run(agent.ainvoke(*given))) if is_async else agent.invoke
    talk_until_started(agent, invoke=invoke)
    assert slow.asked.wait(60)
    assert provider.summary_requests[0].extends(provider.requests[-1])
    invoke(say("Meanwhile."), THREAD)
    assert not events(agent, "compaction")
    checkpoint = agent.get_state(THREAD).config
    slow.finish()
    assert agent.get_state(THREAD).config == checkpoint

    (agent := build(window=WINDOW)).invoke(say("Next."), THREAD)
    assert SUMMARY in provider.requests[-1].text
    assert "Meanwhile." in provider.requests[-1].text
    assert len(provider.summary_requests) == events(agent, "compaction")[0]["summary"]["calls"] == 1
    assert [event["reason"] for event in events(agent, "summary")] == ["started"]


@pytest.mark.slow
def test_when_the_window_fills_first_the_turn_waits_and_says_so(build, provider, slow):
    agent = build(window=WINDOW)
    talk_until_started(agent)
    for _ in range(12):
        for event in agent.stream(say("More."), THREAD, stream_mode="custom"):
            if event.get("reason") == "waiting":
                slow.released.set()
    assert slow.released.is_set()
    assert SUMMARY in provider.requests[-1].text
    assert not provider.refused


@pytest.mark.slow
def test_a_summary_of_messages_that_were_edited_since_is_not_used_and_its_tokens_are_reported(build, provider, slow):
    slow.reply, agent = "STALE", build(window=WINDOW)
    talk_until_started(agent)
    slow.finish()
    waiting = context_report(agent, THREAD).cost
    edited = transcript(agent)[9].model_copy(update={"content": "Edited."})
    agent.invoke({"messages": [edited, ("user", "Next.")]}, THREAD)
    agent.invoke(say("And next."), THREAD)
    assert not any("STALE" in request.text for request in provider.requests)
    (unused,) = [event for event in events(agent, "summary") if event["reason"] == "unused"]
    assert unused["summary"]["prompt_tokens"] == provider.summary_requests[0].tokens
    assert waiting > sum(step.cost for step in context_report(agent, THREAD).steps[:-2])


@pytest.mark.slow
def test_a_summary_that_fails_in_the_background_gives_way_to_the_model_free_handoff(build, provider, slow):
    slow.reply, agent = Refusal(504, "gateway timeout"), build(window=WINDOW)
    talk_until_started(agent)
    slow.finish()
    agent.invoke(say("Next."), THREAD)
    assert "No summary was written" in provider.requests[-1].text
    assert events(agent, "warning")[0]["reason"] == "summary_failed"


@pytest.mark.slow
def test_a_thread_that_is_deleted_meanwhile_leaves_nothing_behind(build, slow):
    agent = build(window=WINDOW)
    talk_until_started(agent)
    delete_thread(agent, THREAD)
    slow.finish()
    assert agent.checkpointer.conn.execute("SELECT count(*) FROM turngraph_shelf").fetchone() == (0,)


@pytest.mark.slow
def test_the_summary_reaches_the_callbacks_and_no_stream(build, provider):
    class Listener(BaseCallbackHandler):
        def on_llm_end(self, response, **_):
            heard.append(response.generations[0][0].text)

    heard, streamed = [], []
    agent = build(window=WINDOW)
    provider.default = prose(300)
    for turn in range(45):
        chunks = agent.stream(say(f"Part {turn}."), {**THREAD, "callbacks": [Listener()]}, stream_mode="messages")
        streamed.append("".join(message.text for message, _ in chunks))
    assert SUMMARY in provider.requests[-1].text
    assert SUMMARY in heard
    assert SUMMARY not in "".join(streamed)


@pytest.mark.slow
def test_only_so_many_run_at_once(build, provider, slow, monkeypatch):
    monkeypatch.setattr(background, "MAX_RUNNING", 1)
    agent = build(window=WINDOW)
    talk_until_started(agent)
    for turn in range(len(provider.requests) + 1):
        agent.invoke(say(f"Part {turn}."), thread("other"))
    assert len(provider.summary_requests) == 1
    slow.finish()


@pytest.mark.slow
def test_switched_off_the_turn_stops_for_the_summary(build, provider):
    agent, provider.default = build(window=WINDOW, background_summaries=False), prose(300)
    for turn in range(45):
        agent.invoke(say(f"Part {turn}."), THREAD)
    assert not events(agent, "summary")
    assert SUMMARY in provider.everything[provider.everything.index(provider.summary_requests[0]) + 1].text


@pytest.mark.slow
def test_a_scripted_model_gets_its_calls_in_the_same_order(build):
    def answers(name, **options):
        model = GenericFakeChatModel(messages=(f"reply {n} {prose(300)}" for n in range(100)))
        agent = build([], WINDOW, model=model, **options)
        return [agent.invoke(say("Go on."), thread(name))["messages"][-1].text[:8] for _ in range(45)]

    assert answers("new") == answers("old", background_summaries=False) != [f"reply {n} "[:8] for n in range(45)]


@pytest.mark.slow
def test_a_summary_that_never_comes_does_not_keep_the_process_alive(provider, slow, host):
    code = """
import sys
from langgraph.checkpoint.memory import InMemorySaver
from tests.compression.test_background import WINDOW, talk_until_started
from tests.support.hosts import agent_in
from turngraph import OpenAIChat, Settings
settings = Settings(context_window=WINDOW, max_output_tokens=500)
model = OpenAIChat(model="test", base_url=sys.argv[2])
talk_until_started(agent_in(sys.argv[1], model, settings=settings, checkpointer=InMemorySaver()))
"""
    done = python(code, host, provider.url)
    assert (done.returncode, done.stderr) == (0, "")
    assert slow.asked.is_set()


@pytest.mark.slow
def test_later_middleware_shapes_a_background_summary_as_it_does_a_step(provider, model, slow, host):
    class Later(AgentMiddleware):
        async def awrap_model_call(self, request, handler):
            return await handler(request.override(system_message=SystemMessage(f"{request.system_prompt} Later.")))

    ours = ContextMiddleware(settings=Settings(context_window=WINDOW, max_output_tokens=500))
    agent = create_agent(model, middleware=[ours, Later()], checkpointer=InMemorySaver())

    async def talk():
        while not slow.asked.is_set():
            await agent.ainvoke(say("Go on."), THREAD)
        await asyncio.to_thread(slow.finish)
        await agent.ainvoke(say("Next."), THREAD)

    asyncio.run(talk())
    assert provider.summary_requests[0].system.endswith("Later.")
    assert SUMMARY in provider.requests[-1].text


@pytest.mark.parametrize(("ttl", "is_cold"), [("5m", True), ("1h", False)])
@pytest.mark.slow
def test_after_the_cache_has_expired_pruning_is_free_and_the_miss_says_why(build, provider, ttl, is_cold):
    agent = build(cache_ttl=ttl)
    provider.will(*fetches(16, words=1500))
    agent.invoke(say("go"), THREAD)
    provider.caches = not is_cold
    with time_machine.travel(time.time() + 600):
        agent.invoke(say("I am back."), THREAD)
    assert [event["trigger"] for event in events(agent, "compaction")] == ["cold"] * is_cold
    assert events(agent, "step")[-1]["miss"] == ("provider's cache expired" if is_cold else None)
    assert not provider.summary_requests


@pytest.mark.slow
def test_a_slow_chat_is_summarised_while_its_cache_is_warm(build, provider):
    agent, provider.default = build(window=WINDOW), prose(300)
    for turn in range(50):
        with time_machine.travel(time.time() + 600 * turn):
            agent.invoke(say(f"Part {turn}."), THREAD)
            SlowSummary().finish()
    assert provider.summary_requests
    for request in provider.summary_requests:
        assert request.extends(provider.everything[provider.everything.index(request) - 1])
    assert SUMMARY in provider.requests[-1].text
