import asyncio

import pytest
from langchain_core.language_models.fake_chat_models import GenericFakeChatModel
from langchain_core.messages import AIMessage, AIMessageChunk, RemoveMessage
from langchain_core.runnables import RunnableLambda
from langgraph.checkpoint.memory import InMemorySaver

import turngraph
from tests.support.hosts import both_hosts
from tests.support.provider import SUMMARY, call
from tests.support.talk import THREAD, events, fetches, prose, say, thread, transcript
from turngraph import ContextWindowError, InputError, SettingsError, context_report, create_context_agent

NODES = {
    *("assemble_prompt", "preflight_check", "call_model", "run_tools", "budget_results"),
    *("should_compress", "prune", "summarize", "rebuild_prompt"),
}


def test_every_exported_name_imports():
    assert all(getattr(turngraph, name) for name in turngraph.__all__)


def test_the_graph_has_the_nine_nodes_and_labelled_branches(build):
    drawing = build().get_graph()
    assert set(drawing.nodes) == NODES | {"__start__", "__end__"}
    assert all(edge.data for edge in drawing.edges if edge.conditional)
    assert ("call_model", "run_tools", "tool calls") in [edge[:3] for edge in drawing.edges]


@both_hosts
@pytest.mark.slow
def test_a_conversation_many_times_the_window_finishes_across_restarts(build, provider):
    for turn in range(4):
        provider.will(*fetches(25, start=25 * turn), f"answer {turn}")
        agent = build(window=6000)
        result = agent.invoke(say(f"request {turn}"), THREAD)
    assert len(result["messages"]) == 4 * 52
    assert set(result) == {"messages"}
    assert not provider.refused
    assert provider.summary_requests
    assert all(f"request {turn}" in provider.requests[-1].text for turn in range(4))
    assert [event["step"] for event in events(agent, "step")] == list(range(1, 105))


@pytest.mark.parametrize("is_async", [False, True])
@both_hosts
@pytest.mark.slow
def test_tokens_stream_and_summary_tokens_do_not(build, provider, is_async):
    agent = build(window=4000)
    provider.will(*fetches(20), "The whole answer.")

    async def gather():
        return [chunk async for chunk in agent.astream(say("go"), THREAD, stream_mode="messages")]

    chunks = asyncio.run(gather()) if is_async else list(agent.stream(say("go"), THREAD, stream_mode="messages"))
    pieces = [message.text for message, _ in chunks if isinstance(message, AIMessageChunk) and message.text]
    assert SUMMARY in provider.requests[-1].text
    assert "".join(pieces) == "The whole answer."
    assert len(pieces) > 1
    assert sum(message.type == "tool" for message, _ in chunks) == 20


@both_hosts
def test_ainvoke_works_from_one_event_loop_after_another(build, provider):
    agent = build()
    provider.will(call("fetch", page=1), "one", "two")
    assert asyncio.run(agent.ainvoke(say("a"), THREAD))["messages"][-1].text == "one"
    assert asyncio.run(agent.ainvoke(say("b"), THREAD))["messages"][-1].text == "two"


@both_hosts
def test_the_step_budget_ends_a_runaway_turn_and_the_thread_goes_on(build, provider):
    agent = build(max_steps=7)
    provider.default = lambda _: call("fetch", page=0, words=3)
    result = RunnableLambda(lambda given: agent.invoke(given, THREAD)).invoke(say("loop"))
    assert len(provider.requests) == 7
    assert "budget of 7 steps" in result["messages"][-1].text
    provider.default = "fine"
    assert agent.invoke(say("again"), THREAD)["messages"][-1].text == "fine"


def test_a_model_that_knows_nothing_of_tools_works_without_a_checkpointer(home):
    model = GenericFakeChatModel(messages=iter([AIMessage("one", id="same"), AIMessage("two", id="same")]))
    agent = create_context_agent(model, settings=turngraph.Settings(home=home))
    first = agent.invoke(say("a"))["messages"]
    assert [m.text for m in agent.invoke({"messages": [*first, ("user", "b")]})["messages"]] == ["a", "one", "b", "two"]
    assert not list(home.iterdir())


@pytest.mark.parametrize("listed", [{"max_model_len": 9000}, {"meta": {"n_ctx": 9000}}, {"context_length": 9000}])
@both_hosts
def test_the_window_comes_from_the_model_list(build, provider, listed):
    provider.listed = listed
    agent = build(window=None)
    agent.invoke(say("hi"), THREAD)
    assert context_report(agent, THREAD).window == 9000


@both_hosts
def test_the_window_comes_from_the_profile_before_the_list(build, provider, model):
    provider.listed = {"max_model_len": 9000}
    agent = build(window=None, model=model.model_copy(update={"profile": {"max_input_tokens": 7000}}))
    agent.invoke(say("hi"), THREAD)
    assert context_report(agent, THREAD).window == 7000


@both_hosts
def test_an_unknown_window_is_assumed_with_one_warning(build):
    agent = build(window=None)
    agent.invoke(say("hi"), THREAD)
    agent.invoke(say("again"), THREAD)
    (warning,) = events(agent, "warning")
    assert "128,000" in warning["message"]


@both_hosts
def test_a_fixed_part_that_cannot_fit_is_named_with_its_size(build, provider):
    with pytest.raises(ContextWindowError, match=r"'system_prompt', at 5,\d\d\d tokens"):
        build(window=4000, system_prompt=prose(5000)).invoke(say("hi"), THREAD)
    assert not provider.everything


@both_hosts
@pytest.mark.slow
def test_removing_the_anchor_rebuilds_the_view(build, provider):
    agent = build(window=4000)
    provider.will(*fetches(20))
    agent.invoke(say("go"), THREAD)
    assert "<handoff>" in provider.requests[-1].text
    agent.update_state(THREAD, {"messages": [RemoveMessage(m.id) for m in transcript(agent)[3:]]})
    agent.invoke(say("again"), THREAD)
    assert "<handoff>" not in provider.requests[-1].text
    assert events(agent, "warning")[-1]["reason"] == "record_dropped"


def test_editing_the_calls_at_a_breakpoint_changes_what_runs(build, provider):
    agent = build(checkpointer=InMemorySaver(), interrupt_before=["run_tools"])
    provider.will(call("fetch", page=1))
    reply = agent.invoke(say("go"), THREAD)["messages"][-1]
    reply.tool_calls[0]["args"]["page"] = 2
    agent.update_state(THREAD, {"messages": [reply]})
    agent.invoke(None, THREAD)
    assert "page 2 begins" in provider.requests[-1].last


def test_each_node_says_why_the_turn_goes_where_it_goes(build, provider):
    provider.will(call("fetch", page=1))
    updates = [u for chunk in build().stream(say("go"), THREAD, stream_mode="updates") for u in chunk.items()]
    routes = {node: update["context_route"] for node, update in updates if node != "run_tools"}
    assert "under the threshold" in routes["should_compress"]["why"]
    before, after = (routes[node]["tokens"] for node in ("preflight_check", "call_model"))
    assert before < after
    assert routes["call_model"]["to"] == "__end__"
    assert routes["call_model"]["why"] == f"the model answered ({before:,} tokens before, {after:,} after)"


@both_hosts
def test_a_runs_context_overrides_settings_for_that_run_only(build, provider):
    agent = build()
    provider.will(*fetches(12))
    agent.invoke(say("go"), THREAD, context={"context_window": 3000, "context_engine": "masking"})
    assert events(agent, "compaction")
    assert max(request.tokens for request in provider.requests) < 2500
    agent.invoke(say("go"), thread("other"))
    assert events(agent, "step", thread("other"))[0]["window"] == 64_000
    with pytest.raises(SettingsError, match="max_steps"):
        agent.invoke(say("go"), THREAD, context={"max_steps": -1})


def test_bad_calls_are_explained(build, model):
    with pytest.raises(InputError, match="thread_id"):
        build().invoke(say("hi"))
    with pytest.raises(InputError, match="no message"):
        build().invoke({"messages": []}, THREAD)
    with pytest.raises(InputError, match="over the limit"):
        build().invoke(say("x" * 50_000_001), THREAD)
    with pytest.raises(TypeError, match="sytem_prompt"):
        build(sytem_prompt="x")
    with pytest.raises(SettingsError, match="must be a chat model"):
        build(model=model.bind_tools([]))


@both_hosts
@pytest.mark.slow
def test_a_hundred_async_threads_share_one_graph_and_one_database(build, provider):
    def echo(word: str) -> str:
        return word

    agent = build([echo])
    provider.default = lambda request: f"got {request.last}" if request.results else call("echo", word=request.last)

    async def everyone():
        return await asyncio.gather(*(agent.ainvoke(say(f"w{n}"), thread(n)) for n in range(100)))

    for n, result in enumerate(asyncio.run(everyone())):
        assert [message.text for message in result["messages"]] == [f"w{n}", "", f"w{n}", f"got w{n}"]
