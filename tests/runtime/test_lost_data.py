"""Nothing that a user or a tool has handed over is lost, or reaches someone else."""

import base64
import logging
import time
from concurrent.futures import ThreadPoolExecutor
from types import SimpleNamespace

import pytest
from langchain.agents import create_agent
from langchain_core.messages import HumanMessage, RemoveMessage, ToolMessage
from langchain_core.tools import tool
from langgraph.checkpoint.sqlite import SqliteSaver
from langgraph.graph import START, MessagesState, StateGraph
from langgraph.graph.message import REMOVE_ALL_MESSAGES
from langgraph.prebuilt import ToolRuntime
from langgraph.store.memory import InMemoryStore
from langgraph.types import Command

from tests.support.hosts import both_hosts
from tests.support.provider import call, calls
from tests.support.talk import THREAD, events, fetch, prose, say, transcript
from turngraph import (
    ContextState,
    Settings,
    SqliteCheckpointer,
    ThreadBusyError,
    add_context_agent,
    copy_messages,
    delete_thread,
)


def as_user(agent, provider, identity, namespace, *replies):
    """The system prompt of a new thread, in a run as an authenticating server starts it."""
    user = SimpleNamespace(identity=identity, is_authenticated=True, display_name=identity, permissions=[])
    server = {"langgraph_auth_user": user, "assistant_id": "a", "graph_id": "g"} if identity else {}
    provider.will(*replies)
    agent.invoke(say("hi"), {"configurable": server}, context={"memory_namespace": namespace})
    return provider.requests[-1].system


@both_hosts
def test_no_two_users_share_a_memory(build, provider):
    users = [("a/", "b"), ("a", "/b"), ("a", "b"), ("a/b", None), (None, "a/b"), ("a", None), (None, "a")]
    agent = build(builtin_tools=["memory"], store=InMemoryStore(), checkpointer=None)
    for number, user in enumerate(users):
        as_user(agent, provider, *user, call("memory", action="add", content=f"fact-{number}"))
    for number, user in enumerate(users):
        system = as_user(agent, provider, *user)
        assert (system.count("fact-"), f"fact-{number}" in system) == (1, True)


@pytest.mark.parametrize(
    ("key", "owner", "stranger"),
    [
        ("ann%2Fwork", ("ann", "work"), (None, "ann/work")),
        ("ann", (None, "ann"), (None, "anna")),
    ],
)
def test_memory_stored_by_the_first_release_is_found_by_its_owner(build, provider, key, owner, stranger):
    store = InMemoryStore()
    item = {"version": 1, "data": base64.b64encode(b"- old fact\n").decode()}
    store.put(("turngraph", "memory", key, "items"), "MEMORY.md", item)
    agent = build(builtin_tools=["memory"], store=store, checkpointer=None)
    assert "old fact" in as_user(agent, provider, *owner, call("memory", action="add", content="new fact"))
    assert "- old fact\n- new fact" in as_user(agent, provider, *owner)
    assert " fact\n" not in as_user(agent, provider, *stranger)


def test_old_memory_whose_key_two_users_could_share_goes_to_neither(build, provider):
    store = InMemoryStore()
    item = {"version": 1, "data": base64.b64encode(b"- old fact\n").decode()}
    store.put(("turngraph", "memory", "ann%2F%2F%2Fwork", "items"), "MEMORY.md", item)
    agent = build(builtin_tools=["memory"], store=store, checkpointer=None)
    assert not any("old fact" in as_user(agent, provider, *user) for user in [("ann/", "work"), ("ann", "/work")])


def test_workers_that_write_one_memory_at_once_lose_nothing(build, provider):
    class Slow(InMemoryStore):
        def get(self, *arguments, **options):
            item = super().get(*arguments, **options)
            time.sleep(0.02)
            return item

    def work(number):
        agent = build(builtin_tools=["memory"], store=store, checkpointer=None)
        agent.invoke(say(f"fact-{number}"), context={"memory_namespace": "ann"})
        return agent

    store = Slow()
    provider.default = lambda sent: "Done." if sent.results else call("memory", action="add", content=sent.last)
    with ThreadPoolExecutor(6) as workers:
        agent, *_ = workers.map(work, range(6))
    assert as_user(agent, provider, None, "ann", "Hello.").count("fact-") == 6


@both_hosts
def test_a_thread_resumed_in_another_folder_is_told_so(build, provider, tmp_path):
    for name in ("shop", "blog", "blog"):
        (tmp_path / name).mkdir(exist_ok=True)
        agent = build(builtin_tools=["terminal"], cwd=tmp_path / name)
        agent.invoke(say("go"), THREAD)
        assert f"Working directory: {tmp_path / name}." in provider.requests[-1].system
    assert [event["reason"] for event in events(agent, "warning")] == ["folder_changed"]


def test_a_file_of_langgraphs_own_saver_stays_readable_and_a_continued_thread_can_be_copied_back(build, model, home):
    with SqliteSaver.from_conn_string(str(home / "theirs.db")) as saver:
        theirs = create_agent(model, checkpointer=saver)
        theirs.invoke(say(prose(300)), THREAD)
        create_agent(model, checkpointer=SqliteCheckpointer(home / "theirs.db")).invoke(say("two"), THREAD)
        assert len(transcript(theirs)) == 4
        ours = build(checkpointer=SqliteCheckpointer(home / "theirs.db"))
        ours.invoke(say("three"), THREAD)
        copy_messages(ours, theirs, THREAD)
        assert [m.text for m in theirs.invoke(say("four"), THREAD)["messages"][2::2]] == ["two", "three", "four"]
        assert len(list(saver.list(None))) > 10


@both_hosts
@pytest.mark.parametrize("count", [1, 3])
def test_the_caller_gets_all_of_a_direct_answer_and_the_model_later_sees_a_preview(build, provider, count):
    final = tool("final", description="Answer.", return_direct=True)(lambda: prose(20_000))
    agent = build([final], window=8000)
    provider.will(calls(*[("final", {})] * count))
    assert [m.text for m in agent.invoke(say("go"), THREAD)["messages"][2:]] == [prose(20_000)] * count
    agent.invoke(say("thanks"), THREAD)
    assert "characters left out" in provider.requests[-1].results[0]
    assert not events(agent, "compaction")


@pytest.mark.parametrize("where", ["graph", "middleware", "embedded"])
@pytest.mark.parametrize("clears", [False, True])
def test_a_tools_edit_and_removal_of_earlier_messages_are_applied(build, provider, model, home, where, clears):
    def tidy(runtime: ToolRuntime) -> Command:
        first, answer, second, calling = runtime.state["messages"]
        edited, done = HumanMessage("edited", id=second.id), ToolMessage("tidied", tool_call_id=runtime.tool_call_id)
        if clears:
            return Command(update={"messages": [RemoveMessage(REMOVE_ALL_MESSAGES), edited, calling, done]})
        return Command(update={"messages": [RemoveMessage(first.id), RemoveMessage(answer.id), edited, done]})

    if where == "embedded":
        builder = StateGraph(MessagesState).add_edge(START, "agent")
        add_context_agent(builder, "agent", model, [tidy], settings=Settings(context_window=8000))
        agent = builder.compile(SqliteCheckpointer(home / "parent.db"))
    else:
        agent = build([tidy], host=where)
    provider.will("one", call("tidy"))
    agent.invoke(say("first"), THREAD)
    agent.invoke(say("second"), THREAD)
    assert [m.text for m in transcript(agent)] == ["edited", "", "tidied", "Done."]
    assert [m["content"] for m in provider.requests[-1].messages[1:]] == ["edited", None, "tidied"]


def test_a_tools_exception_reaches_the_model_redacted_and_the_caller_as_a_warning(build, provider, caplog):
    def query() -> str:
        raise ConnectionError("cannot reach postgres://ann:s3cr3t@db/shop")

    agent = build([query])
    provider.will(call("query"))
    with caplog.at_level(logging.WARNING, "turngraph"):
        agent.invoke(say("go"), THREAD)
    assert provider.requests[-1].last == "Error: ConnectionError: cannot reach postgres://ann:[REDACTED]@db/shop"
    assert "s3cr3t" not in events(agent, "warning")[0]["message"]
    assert "Traceback" in caplog.text and "ConnectionError" in caplog.text


def test_a_link_to_the_database_shares_its_locks_and_no_lock_outlives_its_thread(build, provider, home):
    agent = build()
    (home / "link.db").symlink_to(home / "threads.db")
    linked = build(checkpointer=SqliteCheckpointer(home / "link.db", wait=0))
    stream = agent.stream(say("go"), THREAD)
    next(stream)
    with pytest.raises(ThreadBusyError, match="in use"):
        linked.invoke(say("too"), THREAD)
    list(stream)
    delete_thread(agent, THREAD)
    assert not list(home.glob("*-locks/*"))


@pytest.mark.slow
def test_a_parent_with_context_state_grows_by_the_same_amount_each_turn(provider, model, home):
    builder = StateGraph(ContextState).add_edge(START, "agent")
    add_context_agent(builder, "agent", model, [fetch], settings=Settings(context_window=8000))
    graph, sizes = builder.compile(saver := SqliteCheckpointer(home / "parent.db")), []
    for turn in range(60):
        graph.invoke(say(prose(200, turn)), THREAD)
        sizes.append(saver.conn.execute("SELECT total(length(checkpoint)) FROM checkpoints").fetchone()[0])
    assert sizes[59] - sizes[39] < 1.3 * (sizes[39] - sizes[19])
    assert len(transcript(graph)) == 120
