"""`turngraph show` and `turngraph report`, on threads that another program wrote."""

import json

import openai
import pytest
from click.testing import CliRunner
from langchain.agents import create_agent
from langgraph.graph import START, MessagesState, StateGraph
from langgraph.prebuilt import tools_condition

from tests.support.hosts import both_hosts
from tests.support.provider import Refusal, call
from tests.support.talk import THREAD, fetch, fetches, say, transcript
from turngraph import (
    ContextMiddleware,
    ContextModel,
    ContextModelState,
    InputError,
    SqliteCheckpointer,
    add_context_agent,
    create_context_agent,
)
from turngraph.cli.main import cli


@pytest.fixture
def turngraph(home, monkeypatch):
    monkeypatch.setenv("TURNGRAPH_HOME", str(home))
    monkeypatch.chdir(home)
    return lambda *arguments: CliRunner().invoke(cli, list(map(str, arguments)), catch_exceptions=False).stdout


def embedded(model, saver):
    builder = StateGraph(MessagesState)
    add_context_agent(builder, "writer", model, [fetch])
    return builder.add_edge(START, "writer").compile(saver)


def by_hand(model, saver):
    ours = ContextModel(model, [fetch])

    def agent(state: ContextModelState):
        return ours.invoke(state)

    builder = StateGraph(MessagesState).add_node(agent).add_node("tools", ours.tool_node())
    builder.add_edge(START, "agent").add_conditional_edges("agent", tools_condition).add_edge("tools", "agent")
    return builder.compile(saver)


@pytest.mark.parametrize(
    "make",
    [
        lambda model, saver: create_context_agent(model, [fetch], checkpointer=saver),
        lambda model, saver: create_agent(model, [fetch], middleware=[ContextMiddleware()], checkpointer=saver),
        embedded,
        by_hand,
    ],
    ids=["graph", "middleware", "embedded", "by hand"],
)
def test_a_request_is_shown_and_priced_without_the_program_that_sent_it(turngraph, provider, model, home, make):
    provider.will(*fetches(2, words=5))
    with SqliteCheckpointer(home / "threads.db") as saver:
        make(model, saver).invoke(say("Fetch \x1b[2J two."), THREAD)
    shown, sent = turngraph("show", "t", 2), provider.requests[1]
    assert shown.startswith(f"Step 2 of 3 · test\n{sent.tokens:,} prompt tokens")
    assert all(text in shown for text in (sent.system, "tool fetch", fetch(0, 5), "Fetch \\x1b[2J two."))
    assert "page 1 begins" not in shown
    assert shown.index("two.") < shown.index("The cache ended") < shown.index("calls fetch")
    as_json = json.loads(turngraph("show", "t", "--json"))
    assert [m["content"] for m in as_json["messages"]] == [m["content"] or "" for m in provider.requests[2].messages]
    assert as_json["tools"] == provider.requests[2]["tools"]

    (home / "config.toml").write_text("[prices]\ntest = { input = 1000, output = 0 }")
    assert f"${sum(request.tokens for request in provider.requests) / 1000:.2f}" in turngraph("report", "t")
    assert "page 1 begins" in (home / "t.html").read_text()
    turngraph("report", "t", "--text", "none")
    assert "page 1 begins" not in (home / "t.html").read_text()


@both_hosts
def test_a_cache_miss_shows_the_first_place_that_differs(turngraph, build, provider):
    (agent := build()).invoke(say("One line.\nThe sky is blue."), THREAD)
    edited = transcript(agent)[0].model_copy(update={"content": "One line.\nThe sky is grey."})
    agent.invoke({"messages": [edited, ("user", "Next.")]}, THREAD)
    shown = turngraph("show", "t", 2, "--changes")
    assert "Cache miss: transcript edited" in shown
    assert "user, line 2, column 12" in shown
    assert "Since step 1: 0 removed, 1 rewritten, 2 added." in shown
    assert "-The sky is blue.\n+The sky is grey." in shown
    changes = json.loads(turngraph("show", "t", 2, "--changes", "--json"))
    assert (changes["first_difference"]["before"], changes["first_difference"]["after"]) == ("blue.", "grey.")
    assert [piece["text"] for piece in changes["added"]] == ["Done.", "Next."]


def test_a_miss_is_traced_to_a_changed_tool_or_to_the_provider(turngraph, build, provider):
    def fetch(page: int, words: int = 400) -> str:
        """Fetch a leaf."""

    build().invoke(say("hi"), THREAD)
    (agent := build([fetch])).invoke(say("again"), THREAD)
    provider.caches = False
    agent.invoke(say("later"), THREAD)
    assert "[1] tool fetch, line" in turngraph("show", "t", 2, "--changes")
    assert "its text is not the cause" in turngraph("show", "t", 3, "--changes")


def test_cache_marks_that_move_are_not_a_difference(turngraph, build, provider):
    provider.will(*fetches(4, words=5))
    build(cache_marks=True).invoke(say("go"), THREAD)
    assert "Since step 4: 0 removed, 0 rewritten, 2 added." in turngraph("show", "t", "--changes")


def test_a_step_or_a_thread_that_is_not_there_is_named(turngraph, build, provider, model, home):
    provider.will(call("fetch", page=1))
    build().invoke(say("go"), THREAD)
    with SqliteCheckpointer(home / "threads.db") as saver:
        create_agent(model, checkpointer=saver).invoke(say("hi"), {"configurable": {"thread_id": "plain"}})
    for arguments, message in [
        (("t", 3), "no step 3: thread 't' has steps 1 to 2"),
        (("t", 0), "no step 0"),
        (("u", 1), "no thread 'u'"),
        (("plain",), "holds no request that turngraph has sent"),
    ]:
        with pytest.raises(InputError, match=message):
            turngraph("show", *arguments)


@pytest.mark.parametrize("step", [1, 2])
def test_a_request_that_failed_is_shown_even_if_it_was_the_first(turngraph, provider, model, home, step):
    provider.will(*fetches(step - 1), Refusal(401, {"error": {"message": "bad key"}}))
    agent = create_context_agent(model, [fetch], checkpointer=SqliteCheckpointer(home / "threads.db"))
    with pytest.raises(openai.AuthenticationError):
        agent.invoke(say("go"), THREAD)
    shown = turngraph("show", "t")
    assert shown.startswith(f"Step {step} of {step} ")
    assert "This request failed" in shown
