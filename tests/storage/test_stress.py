import os
import re
import signal
import sqlite3
from collections import Counter
from concurrent.futures import ThreadPoolExecutor
from contextlib import closing

import pytest
from langgraph.graph import START, MessagesState, StateGraph

from tests.support.provider import call
from tests.support.talk import THREAD, events, fetches, python, say, transcript
from tests.support.victim import make_agent
from turngraph import SqliteCheckpointer, StorageError, ThreadBusyError

pytestmark = pytest.mark.slow

ROUNDS = 12
SECOND_PROCESS = """
import sys
from tests.support.talk import THREAD, say
from tests.support.victim import make_agent
agent = make_agent(*sys.argv[1:3])
for n in range(6):
    agent.invoke(say(f"{sys.argv[3]}{n}"), THREAD)
"""


def next_page(request):
    done = max(map(int, re.findall(r"page (\d+) begins", request.last)), default=-1)
    return call("work", page=done + 1) if done + 1 < ROUNDS else "Finished."


@pytest.mark.parametrize(
    ("node", "visit"),
    [
        *[("assemble_prompt", 1), ("preflight_check", 3), ("call_model", 3), ("run_tools", 3), ("budget_results", 3)],
        *[("should_compress", 3), ("prune", 1), ("summarize", 1), ("rebuild_prompt", 1)],
    ],
)
def test_kill_9_in_any_node_loses_no_finished_step_and_reruns_no_finished_round(provider, home, node, visit):
    provider.default, provider.window = next_page, 4000
    code = "import sys; from tests.support.victim import die_in; die_in(*sys.argv[1:])"
    assert python(code, node, visit, provider.url, home).returncode == -signal.SIGKILL
    agent = make_agent(provider.url, home)
    messages = agent.invoke(None, THREAD)["messages"]
    assert [m.text.split("\n")[0] for m in messages if m.type == "tool"] == [f"page {n} begins" for n in range(ROUNDS)]
    reruns = Counter((home / "ran").read_text().split()) - Counter(map(str, range(ROUNDS)))
    assert reruns == ({"2": 1} if node == "run_tools" else {})  # only the call that the kill cut short
    assert len(provider.requests) == ROUNDS + 1 + (node == "call_model")
    assert len(events(agent, "step")) == ROUNDS + 1
    assert len({request.system for request in provider.requests}) == 1


def test_two_processes_on_one_thread_take_turns_and_lose_nothing(provider, home):
    with ThreadPoolExecutor(2) as pool:
        done = list(pool.map(lambda name: python(SECOND_PROCESS, provider.url, home, name), "ab"))
    assert [process.stderr for process in done] == ["", ""]
    texts = [message.text for message in transcript(make_agent(provider.url, home))]
    assert sorted(texts[::2]) == [f"{name}{n}" for name in "ab" for n in range(6)]
    assert texts[1::2] == ["Done."] * 12


def test_a_second_run_that_cannot_wait_gets_a_clear_error(build, provider, home):
    impatient = build(checkpointer=SqliteCheckpointer(home / "threads.db", wait=0))
    refused = []

    def meanwhile(_):
        with pytest.raises(ThreadBusyError, match="in use by another run") as raised:
            impatient.invoke(say("second"), THREAD)
        refused.append(raised)
        return "first answer"

    provider.will(meanwhile)
    build().invoke(say("first"), THREAD)
    assert refused
    assert [m.text for m in impatient.invoke(say("second"), THREAD)["messages"]] == [
        "first",
        "first answer",
        "second",
        "Done.",
    ]


def test_any_other_graph_is_told_when_another_process_wrote_to_its_thread(home):
    def graph(node):
        return (
            StateGraph(MessagesState).add_node("n", node).add_edge(START, "n").compile(SqliteCheckpointer(home / "db"))
        )

    other = graph(lambda _: say("b answered"))

    def meanwhile(_):
        with ThreadPoolExecutor(1) as elsewhere:
            elsewhere.submit(other.invoke, say("b"), THREAD).result()
        return say("a answered")

    with pytest.raises(ThreadBusyError, match="another process wrote"):
        graph(meanwhile).invoke(say("a"), THREAD, durability="sync")
    assert [m.text for m in transcript(other)] == ["a", "b", "b answered"]


def test_a_full_disk_is_a_clear_error_and_the_thread_resumes(build, provider):
    agent = build()
    connection = agent.checkpointer.conn
    connection.execute(f"PRAGMA max_page_count={connection.execute('PRAGMA page_count').fetchone()[0] + 12}")
    provider.default = lambda request: (
        call("fetch", page=len(request.results)) if len(request.results) < 20 else "Done."
    )
    with pytest.raises(StorageError, match="disk is full"):
        agent.invoke(say("go"), THREAD)
    connection.execute("PRAGMA max_page_count=1000000")
    assert len(agent.invoke(None, THREAD)["messages"]) == 42


def test_a_locked_database_is_a_clear_error_and_the_thread_goes_on(build, home):
    agent = build(checkpointer=SqliteCheckpointer(home / "db", wait=0.01))
    agent.invoke(say("one"), THREAD)
    with closing(sqlite3.connect(home / "db")) as other:
        other.execute("BEGIN IMMEDIATE")
        with pytest.raises(StorageError, match="locked by another program"):
            agent.invoke(say("two"), THREAD)
    assert [m.text for m in agent.invoke(say("two"), THREAD)["messages"]] == ["one", "Done.", "two", "Done."]


def test_a_corrupt_file_is_named_and_left_as_it_is(home):
    (home / "db").write_bytes(garbage := os.urandom(5000))
    with pytest.raises(StorageError, match="db is corrupt"):
        SqliteCheckpointer(home / "db")
    assert (home / "db").read_bytes() == garbage


def test_a_corrupt_checkpoint_is_a_clear_error(build, home):
    build().invoke(say("one"), THREAD)
    with closing(sqlite3.connect(home / "threads.db")) as db, db:
        db.execute("UPDATE checkpoints SET checkpoint = x'0102'")
    with pytest.raises(StorageError, match="corrupt"):
        build().invoke(say("two"), THREAD)


def test_newer_formats_are_refused(build, home):
    agent = build()
    agent.invoke(say("one"), THREAD)
    agent.update_state(THREAD, {"context_meter": {"version": 3}})
    with pytest.raises(StorageError, match="newer turngraph"):
        agent.invoke(say("two"), THREAD)
    with closing(sqlite3.connect(home / "threads.db")) as db, db:
        db.execute("UPDATE turngraph_format SET version = 2")
    with pytest.raises(StorageError, match=r"format 2.*upgrade"):
        SqliteCheckpointer(home / "threads.db")


def test_changing_a_returned_message_in_place_does_not_change_the_thread(build, provider):
    agent = build()
    provider.will(*fetches(2))
    for text in ("one", "two"):
        messages = agent.invoke(say(text), THREAD)["messages"]
    messages[0].content = "scribbled"
    messages[1].tool_calls[0]["args"]["page"] = 99
    messages.clear()
    agent.invoke(say("three"), THREAD)
    assert provider.requests[-1].extends(provider.requests[-2])
    assert transcript(agent) == transcript(build())
