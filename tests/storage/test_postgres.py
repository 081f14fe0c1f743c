"""Many workers, on a real PostgreSQL server that the test starts for itself."""

import re

import pytest
from langgraph.checkpoint.postgres import PostgresSaver
from langgraph.store.postgres import PostgresStore

from tests.support.provider import call
from tests.support.talk import THREAD, fetches, python, say
from turngraph import compress, delete_thread, steer

pytestmark = pytest.mark.slow

ASYNC_WORKER = """
import asyncio, sys
from langgraph.checkpoint.postgres.aio import AsyncPostgresSaver
from langgraph.store.postgres.aio import AsyncPostgresStore
from tests.support.talk import THREAD, fetch, say
from turngraph import OpenAIChat, Settings, create_context_agent

async def main(dsn, url, home):
    async with AsyncPostgresSaver.from_conn_string(dsn) as saver, AsyncPostgresStore.from_conn_string(dsn) as store:
        settings = Settings(context_window=6000, max_output_tokens=500, home=home)
        model = OpenAIChat(model="test", base_url=url)
        agent = create_context_agent(model, [fetch], settings=settings, checkpointer=saver, store=store)
        await agent.ainvoke(say("look back"), THREAD)

asyncio.run(main(*sys.argv[1:]))
"""


def test_another_worker_with_an_empty_home_continues_reads_and_recalls(dsn, build, provider, home, tmp_path):
    with PostgresSaver.from_conn_string(dsn) as saver, PostgresStore.from_conn_string(dsn) as store:
        saver.setup()
        store.setup()
        (home / "SOUL.md").write_text("From the first worker.")
        agent = build(window=6000, checkpointer=saver, store=store)
        provider.will(call("fetch", page=77, words=60_000), *fetches(25))
        agent.invoke(say("go \0 on"), THREAD)
        compress(agent, THREAD)
        agent.invoke(say("settle"), THREAD)
        steer(agent, THREAD, "Be brief.")

        first = len(provider.requests)
        provider.will(call("recall", query="kumquat3"), call("recall", query="kumquat77"))
        provider.will(lambda request: call("read_result", ref=re.search(r"ref (\w+)", request.last)[1], offset=-9))
        assert python(ASYNC_WORKER, dsn, provider.url, tmp_path / "empty").stderr == ""
        resumed, recalled, _, read = provider.requests[first:]
        assert resumed.extends(provider.requests[first - 1])
        assert "is kumquat3" in recalled.last
        assert resumed.messages[-3]["content"] == "Be brief."
        assert read.last.endswith("kumquat77")
        assert not (tmp_path / "empty").exists()
        assert [path.name for path in home.iterdir()] == ["SOUL.md"]

        delete_thread(agent, THREAD)
        assert not store.search(("turngraph",))
        assert not agent.get_state(THREAD).values
