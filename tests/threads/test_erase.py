"""Erasing text from a thread, and deleting threads by their user or their age."""

import asyncio
import json
import re
import sqlite3
import zlib
from contextlib import suppress
from datetime import UTC, datetime, timedelta

import pytest
import time_machine
from langgraph.checkpoint.memory import InMemorySaver
from langgraph.checkpoint.sqlite import SqliteSaver
from langgraph.checkpoint.sqlite.aio import AsyncSqliteSaver
from langgraph.store.memory import InMemoryStore
from langgraph.types import Command, interrupt

from tests.support.hosts import every_host, three_hosts
from tests.support.provider import Refusal, call, calls
from tests.support.stored import everything_in
from tests.support.talk import THREAD, fetch, prose, say, thread, transcript
from turngraph import (
    ContextState,
    InputError,
    StorageError,
    ThreadBusyError,
    adelete_idle_threads,
    adelete_user,
    aerase,
    athreads_of,
    compress,
    context_report,
    delete_idle_threads,
    delete_thread,
    delete_user,
    erase,
    steer,
    threads_of,
)

CARD = 'Zoë "4111 1111 1111 1111"'
ANN, BOB = {"memory_namespace": "ann"}, {"memory_namespace": "bob"}


def statement(name: str) -> str:
    """Fetch a statement."""
    return f"{prose(9000)}\n{json.dumps({'card': CARD})}\n{CARD}\n{prose(9000, 1)}\nclosing balance 17"


def confirm(name: str = "") -> str:
    """Ask the user."""
    return interrupt(f"Charge {name}?")


def read_the_end(request):
    return call("read_result", ref=re.search(r"\bref\W{1,2}([0-9a-f]{10})", request.text)[1], offset=-18)


def with_a_card_everywhere(agent, provider):
    provider.will(call("statement", name=CARD), call("recall", query="card 4111"), f"Your card is {CARD}.")
    provider.summaries.append(f"The user's card is {CARD}.")
    agent.invoke(say(f"My card is {CARD}."), THREAD, context=ANN)
    provider.will(*[prose(400)] * 5)
    for turn in range(5):
        agent.invoke(say(f"Part {turn}."), THREAD)
    compress(agent, THREAD)
    agent.invoke(say("Thanks."), THREAD)
    steer(agent, THREAD, f"Use {CARD}.")


@every_host
@pytest.mark.parametrize("kind", ["ours", "memory", "sqlite"])
@pytest.mark.slow
def test_erased_text_is_stored_nowhere_and_the_thread_goes_on(build, provider, home, kind):
    stock = {
        "memory": InMemorySaver,
        "sqlite": lambda: SqliteSaver(sqlite3.connect(home / "a.db", check_same_thread=False)),
    }
    agent = build([statement], window=8000, **({} if kind == "ours" else {"checkpointer": stock[kind]()}))
    with_a_card_everywhere(agent, provider)
    before, steps = len(transcript(agent)), len(context_report(agent, THREAD).steps)
    assert "4111" in everything_in(agent.checkpointer)

    erase(agent, THREAD, text=CARD)
    assert "4111 1111" not in everything_in(agent.checkpointer)
    assert not [path for path in home.glob("*.db*") if path.is_file() and b"4111 1111" in path.read_bytes()]
    assert (len(transcript(agent)), transcript(agent)[0].text) == (before, "My card is [erased].")
    assert len(context_report(agent, THREAD).steps) == steps
    assert threads_of(agent, "ann") == ["t"]

    provider.will(read_the_end, call("recall", query="card 4111"))
    first = len(provider.everything)
    agent.invoke(say("Go on."), THREAD)
    assert "the end]\nclosing balance 17" in provider.requests[-2].last
    assert "Use [erased]." in provider.requests[-1].text
    assert not [request for request in provider.everything[first:] if "4111 1111" in json.dumps(request)]


@pytest.mark.slow
def test_the_compressed_pages_of_our_own_file_are_overwritten(build, provider, home):
    def old_values():
        with agent.checkpointer.database.reading() as db:
            rows = db.execute("SELECT value FROM writes UNION SELECT value FROM turngraph_shelf").fetchall()
        for (value,) in rows:
            with suppress(zlib.error):
                if b"4111 1111" in zlib.decompress(value):
                    yield value[-40:]

    agent = build([statement], window=8000)
    for remove in (lambda: erase(agent, THREAD, text=CARD), lambda: agent.checkpointer.delete_thread("t")):
        with_a_card_everywhere(agent, provider)
        assert (packed := list(old_values()))
        remove()
        left = b"".join(path.read_bytes() for path in home.glob("threads.db*") if path.is_file())
        assert not [value for value in packed if value in left]


@every_host
def test_a_message_goes_with_its_spilled_result_and_what_recall_quoted_of_it(build, provider):
    agent = build([statement], window=8000)
    provider.will(call("statement", name="x"), call("recall", query="card 4111"))
    messages = agent.invoke(say("Fetch it."), THREAD)["messages"]
    assert "4111" in messages[4].text
    for _ in range(2):
        asyncio.run(aerase(agent, THREAD, message_ids=[messages[2].id]))
    assert "4111 1111" not in everything_in(agent.checkpointer)
    assert len(transcript(agent)) == len(messages) - 1
    assert agent.invoke(say("Go on."), THREAD)["messages"][-1].text == "Done."


@every_host
def test_a_paused_turn_can_be_resumed_after_an_erasure(build, provider):
    def pay() -> str:
        paid.append(1)
        return f"Paid with {CARD}."

    paid = []
    agent = build([pay, confirm])
    provider.will(calls(("pay", {}), ("confirm", {"name": CARD})))
    agent.invoke(say(f"Pay with {CARD}."), THREAD)
    erase(agent, THREAD, text=CARD)
    assert "4111 1111" not in everything_in(agent.checkpointer)
    agent.invoke(Command(resume="yes"), THREAD)
    assert (paid, provider.requests[-1].results) == ([1], ["Paid with [erased].", "yes"])
    assert provider.requests[-1].system == provider.requests[0].system


@three_hosts
@pytest.mark.slow
def test_an_erasure_that_is_stopped_at_any_write_is_finished_by_the_next(build, provider):
    class Killed(BaseException):
        pass

    class Dying(InMemorySaver):
        left = -1

        def put(self, *arguments):
            self.count()
            return super().put(*arguments)

        def delete_thread(self, thread_id):
            self.count()
            super().delete_thread(thread_id)

        def count(self):
            self.left -= 1
            if not self.left:
                raise Killed

    for writes in range(1, 100):
        agent = build([statement], window=8000, checkpointer=Dying())
        provider.will(call("statement", name="x"))
        agent.invoke(say(f"My card is {CARD}."), THREAD, context=ANN)
        agent.checkpointer.left = writes
        with suppress(Killed):
            erase(agent, THREAD, text=CARD)
            break
        if not agent.get_state(THREAD).values.get("messages"):
            with pytest.raises(StorageError, match="run it again"):
                agent.invoke(say("Hello?"), THREAD)
        erase(agent, THREAD, text=CARD)
        assert "4111 1111" not in everything_in(agent.checkpointer)
        provider.will(read_the_end)
        assert agent.invoke(say("Go on."), THREAD)["messages"][0].text == "My card is [erased]."
        assert provider.requests[-1].last.endswith("closing balance 17")
    assert 5 < writes < 99


def test_erasing_a_short_text_leaves_ids_and_names_alone(build, provider):
    agent = build()
    provider.will(calls(("fetch", {"page": 3, "words": 2}, "call_tool")))
    agent.invoke(say("Which tool?"), THREAD)
    erase(agent, THREAD, text="tool")
    agent.invoke(say("Go on."), THREAD)
    assert provider.requests[-1].messages[1]["content"].startswith("Which [erased]?")
    assert provider.requests[-1].results == [fetch(3, 2)]


def test_what_the_agent_remembered_of_erased_text_does_not_come_back(build, provider):
    agent = build(builtin_tools=["memory"], store=InMemoryStore())
    provider.will(call("memory", action="add", content=f"Pays with {CARD}"))
    agent.invoke(say("Remember my card."), THREAD, context=ANN)
    erase(agent, THREAD, text=CARD)
    agent.invoke(say("Go on."), THREAD)
    assert "Pays with [erased]" in provider.requests[-1].system


@pytest.mark.parametrize(
    ("config", "arguments", "words"),
    [
        (THREAD, {}, "needs text"),
        (THREAD, {"text": " "}, "not blank"),
        (THREAD, {"message_ids": "abc"}, "a list"),
        (THREAD, {"message_ids": ["abc"]}, "no message with the id 'abc'"),
        (thread("other"), {"text": "Hi"}, "no thread 'other'"),
    ],
)
def test_a_mistaken_erasure_is_named_and_changes_nothing(build, config, arguments, words):
    agent = build()
    agent.invoke(say("Hi."), THREAD)
    before = agent.get_state(THREAD)
    with pytest.raises(InputError, match=words):
        erase(agent, config, **arguments)
    assert agent.get_state(THREAD) == before


@every_host
@pytest.mark.parametrize("is_ours", [True, False])
@pytest.mark.slow
def test_deleting_a_user_leaves_nothing_of_theirs_and_all_of_the_others(build, provider, is_ours):
    store, options = InMemoryStore(), {} if is_ours else {"checkpointer": InMemorySaver()}
    agent = build(builtin_tools=["memory", "session_search"], store=store, shared_threads=True, **options)
    for name, context in (("first", ANN), ("his", BOB), ("second", ANN), ("first", ANN), ("his", ANN), ("his", BOB)):
        word = "quince" if context is ANN else "medlar"
        provider.will(call("memory", action="add", content=f"Likes {word}."), f"Noted: {word}.")
        agent.invoke(say(f"I like {word}."), thread(name), context=context)
    assert asyncio.run(athreads_of(agent, "ann")) == ["first", "second"]

    assert asyncio.run(adelete_user(agent, "ann")) == ["first", "second"]
    left = everything_in(agent.checkpointer) + str([item.dict() for item in store.search((), limit=1000)])
    assert not re.findall(r"quince|\bann\b|%22ann%22", left)
    assert [message.text for message in transcript(agent, thread("his"))][::4] == ["I like medlar."] * 2
    agent.invoke(say("Hi."), thread("new"), context=BOB)
    assert "medlar" in provider.requests[-1].system

    delete_thread(agent, thread("new"))
    delete_user(agent, "bob")
    assert (everything_in(agent.checkpointer), store.search(())) == ("", [])


@every_host
def test_only_threads_that_are_idle_for_so_long_are_deleted(build):
    agent = build()
    for name in ("old", "used again"):
        agent.invoke(say("Hi."), thread(name))
    with time_machine.travel(datetime.now(UTC) + timedelta(days=31)):
        agent.invoke(say("Hi."), thread("used again"))
        assert asyncio.run(adelete_idle_threads(agent, timedelta(days=40))) == []
        assert delete_idle_threads(agent, timedelta(days=30)) == ["old"]
    assert agent.checkpointer.thread_ids() == ["used again"]
    with pytest.raises(InputError, match="timedelta"):
        delete_idle_threads(agent, 30)


@every_host
def test_no_field_of_the_callers_own_state_is_taken_for_a_name(build):
    class Mail(ContextState):
        draft: dict

    agent = build(state_schema=Mail)
    agent.invoke({**say("Hi."), "draft": {"type": "mail", "to": CARD, "name": CARD, CARD: 1}}, THREAD)
    erase(agent, THREAD, text=CARD)
    assert "4111 1111" not in everything_in(agent.checkpointer)
    assert agent.get_state(THREAD).values["draft"]["type"] == "mail"


def test_the_file_of_langgraphs_async_checkpointer_is_overwritten(build, home):
    async def erased_files():
        async with AsyncSqliteSaver.from_conn_string(str(home / "a.db")) as saver:
            agent = build(checkpointer=saver)
            await agent.ainvoke(say(f"My card is {CARD}."), THREAD)
            await aerase(agent, THREAD, text=CARD)
            return b"".join(path.read_bytes() for path in home.glob("a.db*"))

    assert b"4111 1111" not in asyncio.run(erased_files())


@every_host
def test_a_thread_with_no_named_user_is_nobodys(build):
    agent = build(checkpointer=InMemorySaver())
    agent.invoke(say("Hi."), THREAD)
    assert delete_user(agent, "ann") == []


@pytest.mark.parametrize("host", ["middleware", "by hand", "embedded"])
@pytest.mark.parametrize("saver", [None, InMemorySaver])
def test_a_turn_does_not_bring_back_a_thread_that_was_deleted_under_it(build, provider, saver):
    def after_the_deletion(request):
        delete_user(agent, "ann")
        return f"Your card is {CARD}."

    agent = build(**({"checkpointer": saver()} if saver else {}))
    provider.will(after_the_deletion)
    with pytest.raises(ThreadBusyError, match="was deleted"):
        agent.invoke(say(f"My card is {CARD}."), THREAD, context=ANN, durability="sync")
    assert "4111 1111" not in everything_in(agent.checkpointer)


@every_host
def test_deleting_a_guest_leaves_the_owners_message_that_got_no_reply(build, provider):
    agent = build(shared_threads=True)
    provider.will(Refusal(401, "No."))
    with pytest.raises(Exception, match="401"):
        agent.invoke(say("Mine."), THREAD, context=ANN)
    agent.invoke(say("His."), THREAD, context=BOB)
    delete_user(agent, "bob")
    assert [message.text for message in transcript(agent)] == ["Mine."]
