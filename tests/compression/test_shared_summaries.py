"""A background summary between workers, after a hang, and on the bill."""

import asyncio
import threading

import pytest
from langchain_core.callbacks import BaseCallbackHandler

from tests.support.hosts import three_hosts
from tests.support.provider import SUMMARY
from tests.support.talk import THREAD, events, prose, python, say
from turngraph.core import background

pytestmark = [three_hosts, pytest.mark.slow]
WINDOW = 8000
ANOTHER_WORKER = """
import sys
from tests.support.hosts import agent_in
from tests.support.talk import THREAD, fetch, say
from turngraph import OpenAIChat, Settings, SqliteCheckpointer

host, url, home = sys.argv[1:]
settings = Settings(context_window=8000, max_output_tokens=500, home=home)
saver = SqliteCheckpointer(home + "/threads.db")
agent = agent_in(host, OpenAIChat(model="test", base_url=url), [fetch], settings=settings, checkpointer=saver)
for turn in range(3):
    agent.invoke(say("From another worker."), THREAD)
"""


def held_summary(provider):
    release = threading.Event()
    provider.summaries.append(lambda _: release.wait(120) and SUMMARY)
    provider.default = prose(300)
    return release


def test_another_process_does_not_pay_for_a_summary_that_is_being_written(build, provider, host, home):
    agent, release = build(window=WINDOW), held_summary(provider)
    while not provider.summary_requests:
        agent.invoke(say("More."), THREAD)
    provider.default = "Short."
    assert python(ANOTHER_WORKER, host, provider.url, home).returncode == 0
    release.set()
    provider.default = prose(300)
    while SUMMARY not in provider.requests[-1].text:
        agent.invoke(say("More."), THREAD)
    assert len(provider.summary_requests) == 1


def test_a_resume_does_not_wait_for_the_summary_that_its_cancelled_run_waited_for(build, provider, monkeypatch):
    wait_for = background.wait_for

    def noted_wait_for(*given):
        waiting = wait_for(*given)

        async def acall():
            waits.set()
            await waiting.acall()

        return waiting._replace(acall=acall)

    async def until_it_waits():
        while True:
            async for _ in agent.astream(say("More."), THREAD, stream_mode="custom"):
                pass

    async def cancel_and_resume():
        run = asyncio.ensure_future(until_it_waits())
        await asyncio.wait_for(waits.wait(), 100)
        run.cancel()
        await asyncio.wait([run])
        await asyncio.wait_for(agent.ainvoke(None, THREAD), 60)

    agent, release, waits = build(window=WINDOW), held_summary(provider), asyncio.Event()
    monkeypatch.setattr(background, "wait_for", noted_wait_for)
    asyncio.run(cancel_and_resume())
    assert SUMMARY in provider.requests[-1].text
    release.set()


def test_a_callback_that_adds_up_usage_counts_what_the_provider_billed(build, provider):
    class Bill(BaseCallbackHandler):
        def on_llm_end(self, response, **_):
            billed.append(response.generations[0][0].message.usage_metadata["input_tokens"])

    agent, billed = build(window=WINDOW), []
    provider.default = prose(300)
    while not any(event["summary"] for event in events(agent, "compaction")):
        agent.invoke(say("More."), {**THREAD, "callbacks": [Bill()]})
    assert sorted(billed) == sorted(request.tokens for request in provider.everything)
