"""A background summary between workers, after a hang, and on the bill."""

import asyncio
import threading

import pytest
from langchain_core.callbacks import BaseCallbackHandler
from langgraph.checkpoint.sqlite import SqliteSaver
from langgraph.store.sqlite import SqliteStore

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


@pytest.mark.parametrize("in_memory", [False, True])
def test_a_summary_never_uses_a_connection_that_the_caller_may_be_closing(build, provider, home, in_memory):
    """Python crashes when that happens."""
    users = set()
    provider.default = prose(300)
    path = ":memory:" if in_memory else str(home / "stock.db")
    with SqliteSaver.from_conn_string(path) as saver, SqliteStore.from_conn_string(":memory:") as store:
        store.setup()
        for connection in (saver.conn, store.conn):
            connection.set_trace_callback(lambda _: users.add(threading.current_thread().name))
        agent = build(window=WINDOW, checkpointer=saver, store=store)
        while not provider.requests or SUMMARY not in provider.requests[-1].text:
            agent.invoke(say("More."), THREAD)
        assert bool(events(agent, "summary")) is not in_memory
    assert len(provider.summary_requests) == 1
    assert users
    assert "turngraph-summary" not in users


def test_a_summary_that_ends_late_leaves_a_closed_file_alone(build, provider, home):
    release, path = held_summary(provider), home / "stock.db"
    with SqliteSaver.from_conn_string(str(path)) as saver:
        agent = build(window=WINDOW, checkpointer=saver)
        others = set(threading.enumerate())
        while not provider.summary_requests:
            agent.invoke(say("More."), THREAD)
        workers = [each for each in set(threading.enumerate()) - others if each.name == "turngraph-summary"]
    closed = path.read_bytes()
    release.set()
    for worker in workers:
        worker.join(60)
    assert workers
    assert path.read_bytes() == closed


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
