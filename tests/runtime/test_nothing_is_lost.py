"""Two sends at once, cut threads, stopped rounds and spilled results, on each kind of checkpointer."""

import asyncio
import re
import sqlite3
import threading
from concurrent.futures import ThreadPoolExecutor

import pytest
from langchain_core.messages import RemoveMessage
from langgraph.checkpoint.base import BaseCheckpointSaver
from langgraph.checkpoint.memory import InMemorySaver
from langgraph.checkpoint.sqlite import SqliteSaver
from langgraph.store.memory import InMemoryStore
from langgraph.types import interrupt

from tests.support.hosts import every_host, three_hosts
from tests.support.provider import call, calls
from tests.support.talk import THREAD, say, thread, transcript
from turngraph import SqliteCheckpointer, StorageError, ThreadBusyError, copy_messages, delete_thread, steer


@pytest.fixture(params=["ours", "memory", "sqlite"])
def saver(request, tmp_path):
    if request.param == "memory":
        return InMemorySaver()
    if request.param == "ours":
        return SqliteCheckpointer(tmp_path / "threads.db")
    return SqliteSaver(sqlite3.connect(tmp_path / "threads.db", check_same_thread=False))


def send(agent, text):
    try:
        agent.invoke(say(text), THREAD)
    except ThreadBusyError:
        return None
    return text


def read_the_end(request):
    return call("read_result", ref=re.search(r"\bref\W{1,2}([0-9a-f]{10})", request.text)[1], offset=-9)


@every_host
@pytest.mark.slow
def test_a_send_that_is_overtaken_is_kept_or_told(build, provider, saver):
    def slowly(_):
        thinking.set()
        overtaken.wait(1)
        return "First answer."

    thinking, overtaken = threading.Event(), threading.Event()
    agent = build(checkpointer=saver)
    provider.will("Hello.", slowly, "Second answer.")
    agent.invoke(say("Hi."), THREAD)
    with ThreadPoolExecutor(1) as pool:
        first = pool.submit(send, agent, "First")
        assert thinking.wait(20)
        second = send(agent, "Second")
        overtaken.set()
    accepted = {text for sent in (first.result(), second) if sent for text in (sent, f"{sent} answer.")}
    assert accepted
    assert accepted <= {message.text for message in transcript(agent)}


@every_host
@pytest.mark.slow
def test_sends_that_start_together_lose_nothing_silently(build, provider, saver):
    def together(text):
        barrier.wait()
        return send(agent, text)

    agent, barrier, accepted = build(checkpointer=saver), threading.Barrier(2), []
    provider.default = lambda request: f"Answer to {request.last[-3:]}"
    with ThreadPoolExecutor(2) as pool:
        for race in range(6):
            accepted += filter(None, pool.map(together, [f"a-{race}", f"b-{race}"]))
    kept = {message.text for message in transcript(agent)}
    assert accepted
    assert {*accepted, *(f"Answer to {text}" for text in accepted)} <= kept


@every_host
def test_a_fork_from_an_old_checkpoint_is_no_race(build):
    agent = build()
    agent.invoke(say("One."), THREAD)
    after_one = agent.get_state(THREAD).config
    agent.invoke(say("Two."), THREAD)
    agent.invoke(say("Another two."), after_one)
    assert [message.text for message in transcript(agent)][::2] == ["One.", "Another two."]


@every_host
def test_a_thread_whose_old_checkpoints_were_deleted_is_refused_until_the_rest_is_copied(build, provider):
    agent = build()
    for text in ("Never push to main.", "Second.", "Third."):
        agent.invoke(say(text), THREAD)
    third = next(s for s in agent.get_state_history(THREAD) if s.metadata["source"] == "input")
    with agent.checkpointer.database.transaction() as db:
        for table in ("writes", "checkpoints"):
            db.execute(f"DELETE FROM {table} WHERE checkpoint_id < ?", [third.config["configurable"]["checkpoint_id"]])
    agent = build()
    with pytest.raises(StorageError, match="copy_messages"):
        agent.invoke(say("Go on."), THREAD)
    assert len(provider.requests) == 3
    copy_messages(agent, agent, THREAD)
    agent.invoke(say("With what is left."), THREAD)
    assert "Third." in provider.requests[-1].text


@every_host
def test_removing_the_first_message_is_not_taken_for_a_cut(build, provider):
    agent = build()
    first, _ = agent.invoke(say("One."), THREAD)["messages"]
    agent.invoke({"messages": [RemoveMessage(first.id), ("user", "Two.")]}, THREAD)
    assert "One." not in provider.requests[-1].text


@every_host
def test_a_finished_call_is_remembered_when_a_new_message_ends_its_round(build, provider, saver):
    def pay() -> str:
        return "Receipt 7."

    def confirm() -> str:
        return interrupt("Send the e-mail too?")

    agent = build([pay, confirm], checkpointer=saver)
    provider.will(calls(("pay", {}), ("confirm", {})))
    agent.invoke(say("Pay."), THREAD)
    agent.invoke(say("Is it paid?"), THREAD)
    assert provider.requests[-1].results[0] == "Receipt 7."
    assert [message.text for message in transcript(agent)][2:] == ["Receipt 7.", "Is it paid?", "Done."]


@every_host
@pytest.mark.slow
def test_a_spilled_result_outlasts_a_store_in_memory_and_goes_with_its_thread(build, provider, saver, tmp_path):
    provider.will(call("fetch", page=77, words=30_000))
    build(checkpointer=saver, store=InMemoryStore()).invoke(say("Fetch it."), THREAD)
    agent = build(checkpointer=saver, store=InMemoryStore(), home=tmp_path / "another worker")
    provider.will(read_the_end)
    agent.invoke(say("Read the end."), THREAD)
    assert provider.requests[-1].last.endswith("kumquat77")
    steer(agent, THREAD, "Left for the next turn.")
    saver.delete_thread("t")
    assert not list(saver.list(None))
    agent.invoke(say("A new thread with the old id."), THREAD)
    assert "Left for" not in provider.requests[-1].text


@three_hosts
@pytest.mark.slow
def test_a_copied_thread_keeps_its_results_when_the_original_is_deleted(build, provider, saver):
    agent = build(checkpointer=saver)
    provider.will(call("fetch", page=77, words=30_000))
    messages = agent.invoke(say("Fetch it."), THREAD)["messages"]
    agent.invoke({"messages": [*messages, ("user", "A copy.")]}, thread("copy"))
    delete_thread(agent, THREAD)
    provider.will(read_the_end)
    agent.invoke(say("Read the end."), thread("copy"))
    assert provider.requests[-1].last.endswith("kumquat77")


@three_hosts
def test_a_checkpointer_that_is_only_async_holds_the_shelf_too(build, provider):
    class OnlyAsync(BaseCheckpointSaver):
        inner = InMemorySaver()
        aget_tuple, alist, aput, aput_writes = inner.aget_tuple, inner.alist, inner.aput, inner.aput_writes
        get_next_version = inner.get_next_version

    provider.will(call("fetch", page=77, words=30_000), read_the_end)
    asyncio.run(build(checkpointer=OnlyAsync()).ainvoke(say("Fetch it."), THREAD))
    assert provider.requests[-1].last.endswith("kumquat77")
