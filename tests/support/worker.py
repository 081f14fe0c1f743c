"""A worker process of a service on PostgreSQL. It reads one job a line, runs several at once, and answers each."""

import json
import sys
import threading
from concurrent.futures import ThreadPoolExecutor

from langchain_core.runnables import ConfigurableField
from langgraph.checkpoint.postgres import PostgresSaver
from langgraph.store.postgres import PostgresStore
from langgraph.types import Command, interrupt
from psycopg.rows import dict_row
from psycopg_pool import ConnectionPool
from pydantic import SecretStr

from tests.support.hosts import agent_in
from tests.support.talk import prose, say
from turngraph import OpenAIChat, Settings, TurngraphError

A_CENT_A_CALL = {"test": {"input": 0, "output": 2000}}


def statement(secret: str) -> str:
    """Fetch a statement."""
    return f"{prose(4000)}\naccount {secret}\n{prose(4000, 1)}"


def pay(secret: str) -> str:
    """Pay, once the user agrees."""
    return f"Paid from {secret}: {interrupt('Pay?')}"


def agent_on(pool, url, host, **settings):
    model = OpenAIChat(model="test", base_url=url).configurable_fields(api_key=ConfigurableField(id="key"))
    settings = Settings(context_window=6000, max_output_tokens=500, prices=A_CENT_A_CALL, **settings)
    storage = {"checkpointer": PostgresSaver(pool), "store": PostgresStore(pool)}
    tools = {"builtin_tools": ["memory", "session_search"]}
    return agent_in(host, model, [statement, pay], settings=settings, **storage, **tools)


def pool_for(dsn):
    options = {"autocommit": True, "prepare_threshold": 0, "row_factory": dict_row}
    return ConnectionPool(dsn, kwargs=options, min_size=1, max_size=6, open=True)


def serve(dsn, url):
    def run(job):
        config = {"configurable": {"thread_id": job["thread"], "key": SecretStr(job["key"])}}
        given = Command(resume=job["resume"]) if "resume" in job else say(job["text"])
        try:
            result = agents[job["host"]].invoke(given, config, context={"memory_namespace": job["user"]})
            answer = {"text": result["messages"][-1].text, "is_paused": "__interrupt__" in result}
        except TurngraphError as error:
            answer = {"error": type(error).__name__}
        except Exception as error:  # noqa: BLE001 - the test reports it
            answer = {"error": repr(error)}
        with printing:
            print(json.dumps({"id": job["id"], **answer}), flush=True)

    printing = threading.Lock()
    with pool_for(dsn) as pool, ThreadPoolExecutor(4) as threads:
        hosts = ("graph", "middleware", "by hand")
        agents = {host: agent_on(pool, url, host, max_turn_dollars=0.1) for host in hosts}
        for line in sys.stdin:
            threads.submit(run, json.loads(line))


if __name__ == "__main__":
    serve(*sys.argv[1:])
