"""Databases written by released versions. A release that changes a format adds a file, and never replaces one.

`python -m tests.storage.test_released_formats PATH` writes the conversation below with the current code.
"""

import gzip
import re
import sqlite3
import sys
from pathlib import Path

import pytest
from langgraph.checkpoint.sqlite import SqliteSaver
from langgraph.store.sqlite import SqliteStore
from langgraph.types import Command, interrupt

from tests.support.provider import SUMMARY, Provider, call, calls
from tests.support.talk import THREAD, fetch, fetches, say, thread, transcript
from turngraph import (
    OpenAIChat,
    Settings,
    SqliteCheckpointer,
    WrongUserError,
    context_report,
    create_context_agent,
    delete_user,
    request_at,
    threads_of,
)

RELEASED = sorted(Path(__file__).parent.glob("released/*.db.gz"))


def confirm() -> str:
    return interrupt("Go ahead?")


def write_conversation(path):
    provider = Provider()
    provider.will(call("fetch", page=77, words=9000), *fetches(12), "First answer.")
    provider.will(calls(("fetch", {"page": 50, "words": 5}), ("confirm", {})))
    with SqliteCheckpointer(path) as saver:
        settings = Settings(context_window=4000, max_output_tokens=500, download_vocabulary=False)
        model = OpenAIChat(model="test", base_url=provider.url)
        agent = create_context_agent(
            model, [fetch, confirm], system_prompt="As stored.", settings=settings, checkpointer=saver
        )
        agent.invoke(say("First request."), THREAD)
        agent.invoke(say("Second request."), THREAD)
        saver.conn.execute("VACUUM")


def test_there_is_a_released_database():
    assert RELEASED


@pytest.mark.parametrize("packed", RELEASED, ids=lambda path: path.name)
@pytest.mark.slow
def test_a_released_database_opens_whole_and_its_thread_continues(build, provider, home, packed):
    (home / "threads.db").write_bytes(gzip.decompress(packed.read_bytes()))
    agent = build([fetch, confirm], window=8000)
    assert len(transcript(agent)) == 30
    report = context_report(agent, THREAD)
    assert (len(report.steps), bool(report.compactions)) == (15, True)

    provider.will(call("recall", query="kumquat77"))
    provider.will(lambda request: call("read_result", ref=re.search(r"ref (\w+)", request.last)[1], offset=-9))
    agent.invoke(Command(resume="yes"), THREAD)
    resumed = provider.requests[0]
    assert [result.partition("\n\n[Today is")[0] for result in resumed.results[-2:]] == [fetch(50, 5), "yes"]
    assert all(text in resumed.text for text in ("As stored.", "First request.", "Second request.", SUMMARY))
    assert provider.requests[-1].last.endswith("kumquat77")


@pytest.mark.parametrize(("name", "host"), [("stored", "middleware"), ("home", "graph")])
def test_what_a_release_kept_in_a_store_or_a_file_is_read_and_stays_its_users(build, provider, home, name):
    for packed in RELEASED[0].parent.glob("other-checkpointer/*.db.gz"):
        (home / packed.stem).write_bytes(gzip.decompress(packed.read_bytes()))
    with (
        SqliteSaver.from_conn_string(str(home / "checkpoints.db")) as saver,
        SqliteStore.from_conn_string(str(home / "store.db")) as store,
    ):
        agent = build(
            window=8000, checkpointer=saver, store=store if name == "stored" else None, system_prompt="As stored."
        )
        assert [event["step"] for event in agent.get_state(thread(name)).values["context_events"]][-1] == 2
        assert "As stored." in request_at(agent, thread(name), 2).messages[0].text
        assert sorted(threads_of(agent, "ann")) == ["home", "stored"]
        with pytest.raises(WrongUserError):
            agent.invoke(say("Bob's words"), thread(name), context={"memory_namespace": "bob"})

        provider.will(lambda request: call("read_result", ref=re.search(r'ref="(\w+)"', request.text)[1], offset=-9))
        agent.invoke(say("Read the end."), thread(name), context={"memory_namespace": "ann"})
        assert provider.requests[-1].last.endswith("kumquat77")
        assert "Be brief." in provider.requests[0].text
        assert [step.number for step in context_report(agent, thread(name)).steps] == [1, 2, 3, 4]
        assert "As stored." not in str(list(agent.stream(say("More."), thread(name), stream_mode="updates")))

        delete_user(agent, "ann")
        assert name == "home" or not store.search(("turngraph",))
        assert (
            name == "stored"
            or not sqlite3.connect(home / "results.db")
            .execute("SELECT * FROM turngraph_shelf WHERE kind = 'results'")
            .fetchall()
        )


if __name__ == "__main__":
    write_conversation(sys.argv[1])
