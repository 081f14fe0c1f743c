"""The commands of whoever runs a service, on SQLite and on a real PostgreSQL server."""

from contextlib import contextmanager

import pytest
from langgraph.checkpoint.postgres import PostgresSaver
from langgraph.checkpoint.sqlite import SqliteSaver
from langgraph.store.postgres import PostgresStore
from langgraph.store.sqlite import SqliteStore

from tests.support.provider import call
from tests.support.talk import say, thread, transcript
from turngraph import SqliteCheckpointer

pytestmark = pytest.mark.slow


@pytest.fixture(params=["sqlite", "postgres"])
def service(request, build, provider, tmp_path):
    """An agent with a thread and a memory for each of two users, and the options that name its databases."""

    @contextmanager
    def storage():
        if request.param == "sqlite":
            threads, memory = str(tmp_path / "service.db"), str(tmp_path / "store.db")
            with SqliteCheckpointer(threads) as saver, SqliteStore.from_conn_string(memory) as store:
                yield saver, store, ["--database", threads, "--store", memory]
        else:
            url = request.getfixturevalue("dsn")
            with PostgresSaver.from_conn_string(url) as saver, PostgresStore.from_conn_string(url) as store:
                saver.setup()
                yield saver, store, ["--database", url]

    with storage() as (saver, store, flags):
        store.setup()
        agent = build(builtin_tools=["memory"], checkpointer=saver, store=store)
        for user in ("ann", "bob"):
            provider.will(call("memory", action="add", content=f"Is called {user}"))
            agent.invoke(say(f"I am {user}, card 4111."), thread(f"of-{user}"), context={"memory_namespace": user})
        yield agent, flags


def test_an_operator_inspects_erases_and_deletes_only_after_saying_yes(command, provider, service):
    def prompt_of(user):
        agent.invoke(say("hi"), thread(f"new-{user}"), context={"memory_namespace": user})
        return provider.requests[-1].system

    agent, flags = service
    listed = command("threads", "--user", "ann", *flags[:2]).out
    assert ("of-ann" in listed, "of-bob" in listed) == (True, False)
    assert "card 4111" in command("show", "of-ann", *flags[:2]).out

    for arguments in (["erase", "of-bob", "--text", "4111"], ["delete-user", "ann"], ["delete-idle", "0"]):
        assert [command(*arguments, *flags, stdin=answer).code for answer in (b"", b"n\n")] == [1, 1]
    assert [transcript(agent, thread(name))[0].text[-5:] for name in ("of-ann", "of-bob")] == ["4111."] * 2

    assert command("erase", "of-bob", *flags, stdin=b"4111\ny\n").code == 0
    assert transcript(agent, thread("of-bob"))[0].text == "I am bob, card [erased]."
    assert command("delete-user", "ann", *flags, stdin=b"y\n").out.endswith("Deleted 1 thread, memory and skills.\n")
    assert ["Is called" in prompt_of(user) for user in ("ann", "bob")] == [False, True]
    assert command("delete-idle", "1", "--yes", *flags).out == "Deleted 0 threads.\n"
    assert command("delete-idle", "0", "--yes", *flags).out == "Deleted 3 threads.\n"


def test_chat_and_run_keep_their_threads_in_postgres(command, provider, dsn):
    assert "holds no LangGraph checkpoints" in command("threads", "--database", dsn).err
    provider.will(call("terminal", command="echo pelican"))
    assert command("run", "first", "--no-stdin", "--database", dsn, stdin=b"y\n").out == "Done.\n"
    done = command("chat", "-c", "--database", dsn, stdin=b"second\n/context\n")
    assert (done.code, provider.requests[-1].results) == (0, ["pelican\n[exit code 0]"])


@pytest.mark.parametrize(
    "url", ["postgresql://ann:hunter2@127.0.0.1:1/x", "postgres://a:hunter2@[", "mysql://a:hunter2@b"]
)
def test_a_bad_url_is_one_line_without_its_password(command, url):
    done = command("threads", "--database", url)
    assert (done.code, done.err.count("\n"), "hunter2" in done.err) == (1, 1, False)


def test_a_file_of_langgraphs_own_checkpointer_stays_readable_for_its_program(command, build, tmp_path):
    with SqliteSaver.from_conn_string(path := str(tmp_path / "theirs.db")) as saver:
        agent = build(checkpointer=saver)
        agent.invoke(say("Card 4111. " * 200), thread("t"))
        assert command("erase", "t", "--text", "4111", "--yes", "--database", path).code == 0
        assert command("run", "more", "--thread", "t", "--database", path).code == 0
        assert [message.text[:14] for message in transcript(agent, thread("t"))[::2]] == ["Card [erased].", "more"]
