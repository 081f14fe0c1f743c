"""`ContextModel` in graphs as people write them."""

import asyncio
import operator
import re
from typing import Annotated

import pytest
from langchain_core.messages import AnyMessage, HumanMessage, ToolMessage, convert_to_messages
from langchain_core.tools import tool
from langgraph.checkpoint.memory import InMemorySaver
from langgraph.graph import END, START, MessagesState, StateGraph, add_messages
from langgraph.prebuilt import ToolNode, ToolRuntime, tools_condition
from langgraph.types import Command, interrupt
from pydantic import BaseModel
from typing_extensions import TypedDict

from tests.support.provider import SUMMARY, call, calls
from tests.support.talk import THREAD, events, fetch, fetches, prose, say, transcript
from turngraph import (
    ContextModel,
    ContextModelState,
    Settings,
    SettingsError,
    compress,
    context_report,
    request_at,
    steer,
)


@pytest.fixture
def host():
    return "by hand"


def graph_of(model, state=MessagesState, saver=None, after_tools=None):
    def agent(state: ContextModelState):
        return model.invoke(state)

    builder = StateGraph(state).add_node(agent).add_node("tools", model.tool_node())
    builder.add_edge(START, "agent").add_conditional_edges("agent", tools_condition)
    if after_tools:
        builder.add_node("after", after_tools).add_edge("tools", "after").add_edge("after", "agent")
    else:
        builder.add_edge("tools", "agent")
    return builder.compile(saver)


def context_model(model, tools=(fetch,), window=6000, **settings):
    settings = Settings(context_window=window, max_output_tokens=500, **settings)
    return ContextModel(model, tools, system_prompt="Be brief.", settings=settings)


class Appending(TypedDict):
    messages: Annotated[list, operator.add]


class AsModel(BaseModel):
    messages: Annotated[list[AnyMessage], add_messages]


@pytest.mark.parametrize("state", [MessagesState, Appending, AsModel, ContextModelState])
@pytest.mark.parametrize("saver", [InMemorySaver, lambda: None], ids=["stored", "not stored"])
@pytest.mark.slow
def test_forty_steps_break_the_cache_only_at_compactions(provider, model, state, saver):
    provider.window = 6000
    provider.will(*fetches(40), call("recall", query="kumquat2"))
    graph = graph_of(context_model(model), state, saver())
    chunks = list(graph.stream({"messages": [HumanMessage("Go.")]}, THREAD, stream_mode="custom"))
    compactions = sum(event["type"] == "compaction" and event["changed"] for event in chunks)
    pairs = zip(provider.requests, provider.requests[1:], strict=False)
    assert 0 < sum(not later.extends(earlier) for earlier, later in pairs) <= compactions < 12
    assert provider.requests[-1].system.startswith("Be brief.")
    assert "is kumquat2" in provider.requests[-1].last
    assert not provider.refused


def test_our_keys_stay_out_of_the_output(provider, model):
    assert graph_of(context_model(model)).invoke(say("Hi.")).keys() == {"messages"}


def test_a_node_without_the_annotation_is_shown_the_line_to_write(model):
    ours = context_model(model)
    graph = StateGraph(MessagesState).add_node("agent", lambda state: ours.invoke(state)).add_edge(START, "agent")
    with pytest.raises(SettingsError, match=r"def agent\(state: ContextModelState\)"):
        graph.compile().invoke(say("Hi."))


def test_tools_read_and_write_the_graphs_own_keys(provider, model):
    class State(MessagesState):
        cart: Annotated[list, operator.add]

    @tool
    def add(item: str, runtime: ToolRuntime) -> Command:
        """Add an item."""
        result = ToolMessage(f"{len(runtime.state['cart'])} before", tool_call_id=runtime.tool_call_id)
        return Command(update={"cart": [item], "messages": [result]})

    provider.will(calls(("add", {"item": "tea"}), ("add", {"item": "jam"})))
    result = graph_of(context_model(model, [add]), State, InMemorySaver()).invoke(
        {**say("Shop."), "cart": ["egg"]}, THREAD
    )
    assert result["cart"] == ["egg", "tea", "jam"]
    assert provider.requests[-1].results == ["1 before"] * 2


@pytest.mark.parametrize("is_async", [False, True])
def test_an_interrupt_in_one_tool_does_not_run_its_sibling_again(build, provider, is_async):
    def pay() -> str:
        paid.append(1)
        return "Paid."

    def confirm() -> str:
        return interrupt("Go ahead?")

    def run(given):
        agent = build([pay, confirm])
        return asyncio.run(agent.ainvoke(given, THREAD)) if is_async else agent.invoke(given, THREAD)

    paid = []
    provider.will(calls(("confirm", {}), ("pay", {})))
    assert [each.value for each in run(say("Pay."))["__interrupt__"]] == ["Go ahead?"]
    run(Command(resume="yes"))
    assert (paid, provider.requests[-1].results) == ([1], ["yes", "Paid."])


def test_messages_of_another_node_keep_the_cache_and_do_not_renew_the_turns_steps(provider, model):
    provider.default = lambda _: call("fetch", page=1, words=5)
    graph = graph_of(context_model(model, max_steps=4), after_tools=lambda _: say("Keep going."))
    assert graph.invoke(say("Go."))["messages"][-1].text.startswith("Stopped")
    assert len(provider.requests) == 4
    assert provider.requests[3].extends(provider.requests[2])


@pytest.mark.slow
def test_a_thread_that_the_plain_graph_stored_goes_on(provider, model):
    saver = InMemorySaver()
    plain = StateGraph(MessagesState).add_node("tools", ToolNode([fetch]))
    plain.add_node("agent", lambda state: {"messages": [model.bind_tools([fetch]).invoke(state["messages"])]})
    plain.add_edge(START, "agent").add_conditional_edges("agent", tools_condition).add_edge("tools", "agent")
    provider.will(*fetches(20))
    plain.compile(saver).invoke(say("Read it all."), THREAD)
    provider.window = 6000
    graph = graph_of(context_model(model), saver=saver)
    assert len(graph.invoke(say("And now?"), THREAD)["messages"]) == 44
    assert "Read it all." in provider.requests[-1].text
    assert not provider.refused


def test_steering_reports_and_a_manual_compaction_work(build, provider):
    def steered(words, reply):
        return lambda _: steer(agent, THREAD, words) or reply

    agent = build(window=16_000)
    provider.will(steered("Use tabs.", call("fetch", page=1)), steered("And spaces.", prose(900)), *[prose(900)] * 5)
    agent.invoke(say("Go."), THREAD)
    assert "Use tabs." in provider.requests[1].last
    assert provider.requests[2].last.startswith("And spaces.")
    steer(agent, THREAD, "Too late.")
    for turn in range(4):
        agent.invoke(say(f"Part {turn}."), THREAD)
    assert [message.text for message in transcript(agent)][7:9] == ["Too late.", "Part 0."]
    assert compress(agent, THREAD)["changed"]
    agent.invoke(say("Go on."), THREAD)
    assert SUMMARY in provider.requests[-1].text
    assert len(context_report(agent, THREAD).steps) == len(provider.requests)
    assert [message.text for message in request_at(agent, THREAD, -1).messages][-1].endswith("Go on.")


def test_a_large_result_is_spilled_and_a_deferred_tool_is_found(build, provider):
    def read_the_end(request):
        return call("read_result", ref=re.search(r'ref="(\w+)"', request.last)[1], offset=-9)

    agent = build([], deferred_tools=[fetch])
    provider.will(call("tool_call", name="fetch", arguments={"page": 77, "words": 30_000}), read_the_end)
    agent.invoke(say("Go."), THREAD)
    assert len(events(agent, "spill")) == 1
    assert provider.requests[-1].last.endswith("kumquat77")


def test_an_overflow_and_a_cut_off_call_are_cured_inside_the_node(build, provider):
    agent = build(window=64_000)
    provider.window = 5000
    provider.will(calls(("fetch", '{"page": ')), *fetches(15))
    assert agent.invoke(say("Go."), THREAD)["messages"][-1].text == "Done."
    assert len(provider.requests) == 17


def test_tokens_are_streamed_and_the_users_router_decides(provider, model):
    async def agent(state: ContextModelState):
        return await ours.ainvoke(state)

    async def tokens():
        return [message.text async for message, _ in graph.astream(say("Hi."), stream_mode="messages")]

    ours = context_model(model)
    builder = StateGraph(MessagesState).add_node(agent).add_node("act", ours.tool_node()).add_edge("act", "agent")
    builder.add_edge(START, "agent").add_conditional_edges(
        "agent", lambda s: "act" if s["messages"][-1].tool_calls else END
    )
    graph = builder.compile()
    provider.will("Hello there.")
    assert list(filter(None, asyncio.run(tokens()))) == ["Hell", "o th", "ere."]


@pytest.mark.parametrize("state", [MessagesState, Appending])
def test_steering_that_came_too_late_goes_before_the_next_message_under_any_reducer(provider, model, state):
    agent = graph_of(context_model(model), state, InMemorySaver())
    agent.invoke(say("One."), THREAD)
    steer(agent, THREAD, "Late.")
    messages = agent.invoke(say("Two."), THREAD)["messages"]
    assert [message.text for message in convert_to_messages(messages)] == ["One.", "Done.", "Late.", "Two.", "Done."]


def test_a_router_reads_the_keys_of_the_nodes_annotation(model):
    class State(MessagesState):
        is_urgent: bool

    class Seen(State, ContextModelState):
        pass

    def agent(state: Seen):
        return wrapped.invoke(state)

    wrapped = context_model(model)
    builder = StateGraph(State).add_node(agent).add_node("page", lambda _: {"messages": [("ai", "Paged.")]})
    builder.add_edge(START, "agent").add_conditional_edges("agent", lambda state: "page" if state["is_urgent"] else END)
    output = builder.compile().invoke({**say("Help."), "is_urgent": True})
    assert (output["messages"][-1].text, set(output)) == ("Paged.", {"messages", "is_urgent"})
