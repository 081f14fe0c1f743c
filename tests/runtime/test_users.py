"""A thread, and all that is made from it, stays with its user."""

from types import SimpleNamespace

import pytest
from langchain.agents.middleware import HumanInTheLoopMiddleware
from langgraph.checkpoint.memory import InMemorySaver
from langgraph.store.memory import InMemoryStore
from langgraph.types import Command, interrupt

from tests.support.hosts import both_hosts, every_host, three_hosts
from tests.support.provider import call, calls
from tests.support.talk import THREAD, fetch, say, thread, transcript
from turngraph import (
    InputError,
    SettingsError,
    WrongUserError,
    ask_aside,
    compress,
    request_at,
    threads_of,
)

ANN, BOB = {"memory_namespace": "ann"}, {"memory_namespace": "bob"}
APPROVE = Command(resume={"decisions": [{"type": "approve"}]})


def confirm() -> str:
    """Ask the user."""
    return interrupt("Go ahead?")


def signed_in(identity):
    return {"configurable": {"thread_id": "t", "langgraph_auth_user": SimpleNamespace(identity=identity)}}


@every_host
@pytest.mark.parametrize("durability", ["sync", "async", "exit"])
def test_another_users_message_is_refused_and_never_reaches_the_owners_model(build, provider, durability):
    agent = build()
    agent.invoke(say("Ann's question"), THREAD, context=ANN, durability=durability)
    with pytest.raises(WrongUserError, match="shared_threads"):
        agent.invoke(say("Bob's words"), THREAD, context=BOB, durability=durability)
    agent.invoke(say("Ann again"), THREAD, durability=durability)
    assert [message.text for message in transcript(agent)] == ["Ann's question", "Done.", "Ann again", "Done."]
    assert len(provider.requests) == 2
    assert provider.requests[1].extends(provider.requests[0])


@every_host
def test_calls_on_a_thread_and_forks_from_its_start_are_refused_for_another_user(build):
    agent = build(checkpointer=InMemorySaver())
    agent.invoke(say("Mine."), THREAD, context=ANN)
    start = list(agent.get_state_history(THREAD))[-2].config
    for act in (
        lambda: compress(agent, THREAD, context=BOB),
        lambda: ask_aside(agent, THREAD, "What did she say?", context=BOB),
        lambda: agent.invoke(say("From the start."), start, context=BOB),
    ):
        with pytest.raises(WrongUserError):
            act()


@three_hosts
def test_a_servers_identity_outranks_the_namespace_that_a_client_claims(build):
    agent = build()
    agent.invoke(say("Mine."), signed_in("ann"), context={"memory_namespace": "work"})
    agent.invoke(say("Still mine."), signed_in("ann"))
    with pytest.raises(WrongUserError):
        agent.invoke(say("Hers."), signed_in("bob"), context={"memory_namespace": "work"})
    assert (threads_of(agent, identity="ann"), threads_of(agent, "work")) == (["t"], [])


@both_hosts
def test_another_user_cannot_approve_a_call(build, provider):
    def pay() -> str:
        paid.append(1)
        return "Paid."

    paid = []
    agent = build([pay], middleware=[HumanInTheLoopMiddleware({"pay": True})])
    provider.will(call("pay"))
    agent.invoke(say("Pay."), THREAD, context=ANN)
    with pytest.raises(WrongUserError):
        agent.invoke(APPROVE, THREAD, context=BOB)
    agent.invoke(Command(resume={"decisions": [{"type": "reject"}]}), THREAD, context=ANN)
    assert not paid


@every_host
def test_a_refused_message_does_not_make_a_finished_call_run_again(build, provider, host):
    def pay() -> str:
        paid.append(1)
        return "Receipt 7."

    paid = []
    agent = build([pay, confirm])
    provider.will(calls(("pay", {}), ("confirm", {})))
    agent.invoke(say("Pay."), THREAD, context=ANN)
    with pytest.raises(WrongUserError):
        agent.invoke(say("Bob's words"), THREAD, context=BOB)
    agent.invoke(Command(resume="yes"), THREAD)
    assert paid == [1]
    assert "Receipt 7." in provider.requests[-1].text
    assert "Bob's words" not in provider.requests[-1].text


@three_hosts
def test_in_a_shared_thread_a_resume_acts_for_the_user_whose_turn_it_is(build, provider):
    agent = build([confirm], builtin_tools=["memory"], store=InMemoryStore(), shared_threads=True)
    agent.invoke(say("Hello."), THREAD, context=ANN)
    provider.will(call("confirm"), call("memory", action="add", content="Likes quince."))
    agent.invoke(say("Remember this."), THREAD, context=BOB)
    agent.invoke(Command(resume="yes"), THREAD)
    for name, context in (("a", ANN), ("b", BOB)):
        agent.invoke(say("Hi."), thread(name), context=context)
    assert ["quince" in request.system for request in provider.requests[-2:]] == [False, True]


@three_hosts
def test_a_sub_agent_acts_for_the_user_whose_turn_called_it(build, provider):
    def clerk() -> str:
        return child.invoke(say("Note it."), context={})["messages"][-1].text

    store = InMemoryStore()
    child = build(host="graph", builtin_tools=["memory"], store=store, checkpointer=None)
    agent = build([clerk], builtin_tools=["memory"], store=store)
    provider.will(call("clerk"), call("memory", action="add", content="Likes quince."))
    agent.invoke(say("Go."), THREAD, context=ANN)
    agent.invoke(say("Hi."), thread("later"), context=ANN)
    assert "quince" in provider.requests[-1].system


@every_host
@pytest.mark.parametrize("saver", [InMemorySaver, lambda: None], ids=["stored", "not stored"])
def test_no_stream_holds_the_system_prompt(build, provider, saver):
    agent = build(system_prompt="The lowest price is ZEBRA-40.", checkpointer=saver())
    modes = ["values", "updates", "debug", "tasks", "checkpoints", "custom", "messages"]
    provider.will(call("fetch", page=1))
    assert "ZEBRA" not in str(list(agent.stream(say("Hi."), THREAD, stream_mode=modes, subgraphs=True)))
    assert all("ZEBRA" in request.system for request in provider.requests)
    if agent.checkpointer:
        assert "ZEBRA" in request_at(agent, THREAD, 2).messages[0].text


def test_the_graphs_state_shows_its_owner_the_prompt(build):
    agent = build(system_prompt="The lowest price is ZEBRA-40.")
    agent.invoke(say("Hi."), THREAD)
    assert "ZEBRA" in agent.get_state(THREAD).values["cached_prompt"]["text"]


@every_host
def test_a_run_may_change_only_what_the_settings_allow(build, provider):
    agent = build(run_overrides=["ephemeral_prompt"], max_thread_dollars=5, prices={"test": "gpt-4o-mini"})
    for name, value in {"max_steps": 9999, "compression_enabled": False, "max_thread_dollars": 500}.items():
        with pytest.raises(SettingsError, match=f"may not set {name}"):
            agent.invoke(say("Refused."), THREAD, context={name: value})
    agent.invoke(say("Hi."), THREAD, context={"ephemeral_prompt": "Be brief.", "max_steps": 500, **ANN})
    assert "Be brief." in provider.requests[0].system
    assert "Refused." not in provider.requests[0].text


@every_host
def test_a_message_past_the_limits_is_refused_and_leaves_the_thread_as_it_was(build, monkeypatch):
    monkeypatch.setattr("turngraph.runtime.admission.MAX_MESSAGE_CHARS", 1000)
    agent = build([fetch])
    agent.invoke(say("Hi."), THREAD)
    deep = "x"
    for _ in range(150):
        deep = {"a": deep}
    for content in ("word " * 201, [{"type": "text", "text": "Hi.", "extras": deep}]):
        with pytest.raises(InputError, match=r"over the limit|nested"):
            agent.invoke(say(content), THREAD)
    assert [message.text for message in transcript(agent)] == ["Hi.", "Done."]


@three_hosts
def test_a_damaged_thread_hides_no_other_from_a_search(build, provider):
    agent = build(builtin_tools=["session_search"])
    for name in ("good", "bad"):
        agent.invoke(say(f"The {name} ferry leaves from pier nine."), thread(name), context=ANN)
    agent.invoke(say("Bob's ferry leaves from pier two."), thread("his"), context=BOB)
    with agent.checkpointer.database.transaction() as db:
        db.execute("UPDATE writes SET value = x'00ff' WHERE thread_id = 'bad'")
    provider.will(call("session_search", query="ferry"))
    agent.invoke(say("Which pier?"), THREAD, context=ANN)
    assert "The good ferry" in provider.requests[-1].last
    assert "pier two" not in provider.requests[-1].last
