import asyncio
import operator
from typing import Annotated

import pytest
from langchain_core.messages import AIMessage, AIMessageChunk, HumanMessage, RemoveMessage, ToolMessage
from langgraph.graph import START, MessagesState, StateGraph
from langgraph.graph.message import REMOVE_ALL_MESSAGES, add_messages
from langgraph.prebuilt import ToolRuntime
from langgraph.types import Command, Send, interrupt
from pydantic import BaseModel
from typing_extensions import TypedDict

from tests.support.provider import Refusal, call, calls
from tests.support.talk import THREAD, fetch, fetches, say, transcript
from turngraph import (
    Settings,
    SettingsError,
    SqliteCheckpointer,
    add_context_agent,
    context_report,
    delete_thread,
    steer,
)


class Shop(MessagesState):
    customer: str
    notes: Annotated[list[str], operator.add]


class AppendOnly(TypedDict):
    messages: Annotated[list, operator.add]


class Validated(BaseModel):
    messages: Annotated[list, add_messages] = []


@pytest.fixture
def parent(provider, model, home, project):
    def make(tools=(fetch,), schema=MessagesState, names=("researcher",), wire=None, window=4000):
        builder, provider.window = StateGraph(schema), window
        settings = Settings(context_window=window, max_output_tokens=500, home=home, cwd=project)
        for name in names:
            add_context_agent(builder, name, model, tools, system_prompt=f"You are the {name}.", settings=settings)
        if wire:
            wire(builder)
        else:
            for edge in zip((START, *names), names, strict=False):
                builder.add_edge(*edge)
        return builder.compile(SqliteCheckpointer(home / "parent.db"))

    return make


@pytest.mark.parametrize("schema", [MessagesState, AppendOnly, Validated])
@pytest.mark.slow
def test_the_prompt_and_the_compaction_outlast_turns_and_restarts(parent, provider, project, schema):
    provider.will(*fetches(25))
    parent(schema=schema).invoke(say("first"), THREAD)
    summaries = len(provider.summary_requests)
    (project / "AGENTS.md").write_text("Use tabs.")
    graph = parent(schema=schema)
    result = graph.invoke(say("second"), THREAD)
    assert len(provider.summary_requests) == summaries > 0
    assert provider.requests[-1].extends(provider.requests[-2])
    assert set(result) == {"messages"}
    assert len(result["messages"]) == 54
    assert len(context_report(graph, THREAD).steps) == 27


def test_two_agents_keep_separate_state(parent, provider):
    graph = parent(names=("writer", "critic"))
    graph.invoke(say("one"), THREAD)
    graph.invoke(say("two"), THREAD)
    writer, critic, writer_again, critic_again = provider.requests
    assert "the writer" in writer.system
    assert "the critic" in critic.system
    assert writer_again.extends(writer)
    assert critic_again.extends(critic)
    assert len(context_report(graph, THREAD, "critic").steps) == 2
    with pytest.raises(SettingsError, match="writer, critic"):
        context_report(graph, THREAD)


def test_tools_read_and_write_the_parents_keys(parent, provider):
    def note(runtime: ToolRuntime) -> Command:
        said = f"{runtime.state['customer']} {runtime.state['notes']} {runtime.context['region']}"
        update = {"notes": ["n"], "customer": "Bo", "messages": [ToolMessage(said, tool_call_id=runtime.tool_call_id)]}
        return Command(update=update)

    provider.will(call("note"), call("note"))
    given = {**say("go"), "customer": "Ann", "notes": ["old"]}
    result = parent([note], Shop).invoke(given, THREAD, context={"region": "eu"})
    assert provider.requests[-1].results == ["Ann ['old'] eu", "Bo ['old', 'n'] eu"]
    assert (result["customer"], result["notes"]) == ("Bo", ["old", "n", "n"])


def test_an_interrupt_reaches_the_parent_and_reruns_no_sibling(parent, provider):
    ran = []

    def quick() -> str:
        ran.append(1)
        return "quick"

    def ask() -> str:
        return interrupt("may I?")

    provider.will(calls(("quick", {}), ("ask", {})))
    assert parent([quick, ask]).invoke(say("go"), THREAD)["__interrupt__"][0].value == "may I?"
    result = parent([quick, ask]).invoke(Command(resume="yes"), THREAD)
    assert [m.text for m in result["messages"]] == ["go", "", "quick", "yes", "Done."]
    assert ran == [1]


@pytest.mark.parametrize("subgraphs", [False, True])
@pytest.mark.slow
def test_events_arrive_once_and_tokens_stream(parent, provider, subgraphs):
    provider.will(call("fetch", page=1), "A long answer.")

    async def gather():
        stream = parent().astream(say("go"), THREAD, stream_mode=["custom", "messages"], subgraphs=subgraphs)
        return [chunk[-2:] async for chunk in stream]

    chunks = asyncio.run(gather())
    assert [data["agent"] for mode, data in chunks if mode == "custom"] == ["researcher"] * 2
    said = [data[0] for mode, data in chunks if mode == "messages" and isinstance(data[0], AIMessage)]
    assert "".join(message.text for message in said) == "A long answer."
    assert any(isinstance(message, AIMessageChunk) for message in said) == subgraphs


@pytest.mark.slow
def test_a_fork_does_not_see_the_abandoned_future(parent, provider):
    graph = parent()
    graph.invoke(say("first"), THREAD)
    fork = graph.get_state(THREAD).config
    provider.will(*fetches(25))
    graph.invoke(say("abandoned"), THREAD)
    graph.invoke(say("instead"), fork)
    assert [m["content"] for m in provider.requests[-1].messages[1:]] == ["first", "Done.", "instead"]


def test_send_fans_out_with_each_branchs_own_messages(parent, provider):
    def wire(builder):
        topics = ("ants", "bees", "cats")
        builder.add_conditional_edges(START, lambda _: [Send("researcher", say(topic)) for topic in topics])

    provider.default = lambda request: f"about {request.last}"
    result = parent(wire=wire).invoke(say("go"), THREAD)
    assert [m.text for m in result["messages"]] == ["go", "about ants", "about bees", "about cats"]
    assert all(len(request.messages) == 2 for request in provider.requests)


@pytest.mark.parametrize("resumes", [True, False])
def test_a_failure_in_mid_turn_keeps_the_finished_steps(parent, provider, resumes):
    ran = []

    def pay() -> str:
        ran.append(1)
        return "paid"

    provider.will(call("pay"), Refusal(400, {"error": {"message": "not today"}}))
    with pytest.raises(Exception, match="not today"):
        parent([pay]).invoke(say("go"), THREAD)
    graph = parent([pay])
    result = graph.invoke(None if resumes else say("well?"), THREAD)
    assert [m.text for m in result["messages"]] == ["go", "", "paid", *["well?"] * (not resumes), "Done."]
    assert provider.requests[-1].results == ["paid"]
    assert ran == [1]
    assert len(graph.invoke(say("thanks"), THREAD)["messages"]) == len(result["messages"]) + 2


@pytest.mark.slow
def test_the_parent_may_edit_delete_and_clear_messages(parent, provider):
    graph = parent()
    provider.will(*fetches(25))
    graph.invoke(say("go"), THREAD)
    messages = transcript(graph)
    edited = messages[-2].model_copy(update={"content": "an edited result"})
    graph.update_state(THREAD, {"messages": [RemoveMessage(messages[5].id), RemoveMessage(messages[6].id), edited]})
    graph.invoke(say("next"), THREAD)
    assert provider.requests[-1].results == [*provider.requests[-2].results[:-1], "an edited result"]
    graph.update_state(THREAD, {"messages": [RemoveMessage(REMOVE_ALL_MESSAGES), HumanMessage("fresh")]})
    graph.invoke({"messages": []}, THREAD)
    assert [m["content"] for m in provider.requests[-1].messages[1:]] == ["fresh"]


def test_a_tool_hands_over_to_another_node(parent, provider):
    def transfer(runtime: ToolRuntime) -> Command:
        done = ToolMessage("sent on", tool_call_id=runtime.tool_call_id)
        return Command(graph=Command.PARENT, goto="billing", update={"messages": [done]})

    def wire(builder):
        builder.add_node("billing", lambda _: {"messages": [AIMessage("billing here")]}).add_edge(START, "researcher")

    provider.will(calls(("transfer", {}), ("fetch", {"page": 1, "words": 2})))
    result = parent([transfer, fetch], wire=wire).invoke(say("go"), THREAD)
    assert [m.text for m in result["messages"]] == ["go", "", "sent on", fetch(1, 2), "billing here"]


@pytest.mark.slow
def test_recall_steering_and_deletion_work_through_the_parent(parent, provider):
    graph = parent()
    provider.will(call("fetch", page=77, words=9000), *fetches(20))
    graph.invoke(say("go"), THREAD)
    steer(graph, THREAD, "Be brief.")
    provider.will(call("recall", query="kumquat77"))
    graph.invoke(say("look"), THREAD)
    assert "is kumquat77" in provider.requests[-1].last
    assert "Be brief." in provider.requests[-1].last
    delete_thread(graph, THREAD)
    assert not graph.checkpointer.conn.execute("SELECT * FROM turngraph_shelf").fetchall()


@pytest.mark.slow
def test_plain_add_node_gives_right_answers(build, provider, home):
    builder = StateGraph(MessagesState).add_node("agent", build(window=4000, checkpointer=None))
    graph = builder.add_edge(START, "agent").compile(SqliteCheckpointer(home / "parent.db"))
    provider.will(
        call("fetch", page=77, words=9000), *fetches(20), "first", call("recall", query="kumquat77"), "second"
    )
    graph.invoke(say("one"), THREAD)
    result = graph.invoke(say("two"), THREAD)
    assert len(result["messages"]) == 48
    assert "is kumquat77" in provider.requests[-1].last
    assert not provider.refused


def test_an_agent_called_from_a_tool_has_its_own_history_and_step_budget(build, provider):
    inner = build(checkpointer=None)

    def delegate(task: str) -> str:
        return inner.invoke(say(task))["messages"][-1].text

    provider.will(call("delegate", task="inner task"), *fetches(10, words=5), "inner answer", "outer answer")
    result = build([delegate]).invoke(say("outer task"), THREAD)
    assert [m.text for m in result["messages"]] == ["outer task", "", "inner answer", "outer answer"]
    assert "outer task" not in provider.requests[1].text
