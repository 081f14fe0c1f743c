"""Turns a second and the database's growth on PostgreSQL, with one, two and four worker processes.

    python -m benchmarks.workers [--model-seconds 0.5]

Each worker serves one turn at a time, for its own users. A turn is two steps and one tool call with a 2 kB result.
The model is scripted, and waits as a provider would. Plain `create_agent` runs in the same way, for comparison.
"""

import argparse
import multiprocessing
import time
import uuid

from langchain.agents import create_agent
from langchain_core.messages import AIMessage
from langgraph.checkpoint.postgres import PostgresSaver
from langgraph.store.postgres import PostgresStore

from tests.support.hosts import agent_in
from tests.support.postgres import postgres_server
from tests.support.talk import fetch, say, thread
from tests.support.worker import pool_for
from turngraph import ScriptedModel, Settings

HOSTS = ("create_agent", "graph", "middleware")
USERS, TURNS = 2, 10
SIZE = """
SELECT (SELECT coalesce(sum(pg_column_size(c.*)), 0) FROM checkpoints c)
     + (SELECT coalesce(sum(pg_column_size(b.*)), 0) FROM checkpoint_blobs b)
     + (SELECT coalesce(sum(pg_column_size(w.*)), 0) FROM checkpoint_writes w) AS bytes
"""


def work(dsn, host, model_seconds, ready, results):
    def reply(messages):
        time.sleep(model_seconds)
        if messages[-1].type == "tool":
            return "Done."
        return AIMessage("", tool_calls=[{"name": "fetch", "args": {"page": len(messages)}, "id": uuid.uuid4().hex}])

    with pool_for(dsn) as pool:
        model, storage = (
            ScriptedModel(script=reply),
            {"checkpointer": PostgresSaver(pool), "store": PostgresStore(pool)},
        )
        if host == "create_agent":
            agent = create_agent(model, [fetch], **storage)
        else:
            agent = agent_in(host, model, [fetch], settings=Settings(context_window=64_000), **storage)
        users = [uuid.uuid4().hex for _ in range(USERS)]
        ready.wait()
        started, cpu = time.monotonic(), time.process_time()
        for turn in range(TURNS):
            for user in users:
                agent.invoke(say(f"Turn {turn}."), thread(user), context={"memory_namespace": user})
        results.put((time.monotonic() - started, time.process_time() - cpu))


def measure(dsn, host, count, model_seconds):
    spawn = multiprocessing.get_context("spawn")
    ready, results = spawn.Barrier(count), spawn.Queue()
    workers = [spawn.Process(target=work, args=(dsn, host, model_seconds, ready, results)) for _ in range(count)]
    for worker in workers:
        worker.start()
    seconds, cpu = zip(*(results.get(timeout=600) for _ in workers), strict=True)
    for worker in workers:
        worker.join()
    return max(seconds), sum(cpu)


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--model-seconds", type=float, default=0.5)
    model_seconds = parser.parse_args().model_seconds
    print("| Agent | Workers | Turns a second | CPU a turn, ms | Database a turn, kB |\n|---|---|---|---|---|")
    with postgres_server() as dsn, pool_for(dsn) as pool:
        PostgresSaver(pool).setup()
        PostgresStore(pool).setup()

        def size():
            with pool.connection() as connection:
                return connection.execute(SIZE).fetchone()["bytes"]

        for host in HOSTS:
            for count in (1, 2, 4):
                before, turns = size(), count * USERS * TURNS
                seconds, cpu = measure(dsn, host, count, model_seconds)
                grown = (size() - before) / turns / 1000
                print(
                    f"| {host} | {count} | {turns / seconds:.2f} | {cpu / turns * 1000:.0f} | {grown:.0f} |", flush=True
                )


if __name__ == "__main__":
    main()
