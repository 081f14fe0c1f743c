"""Where LangChain's middleware meets compaction, and agents inside agents."""

import json

import pytest
from deepagents.backends import StateBackend
from deepagents.middleware.subagents import SubAgentMiddleware
from langchain.agents import middleware as lc
from langchain.agents.structured_output import ToolStrategy
from langchain_core.messages import HumanMessage, ToolMessage
from langchain_core.tools import tool
from langgraph.checkpoint.memory import InMemorySaver
from langgraph.graph import START, MessagesState, StateGraph
from pydantic import BaseModel

from tests.support.hosts import both_hosts
from tests.support.provider import call
from tests.support.talk import THREAD, events, fetch, fetches, prose, say, transcript
from turngraph import ScriptedModel, Settings, add_context_agent, compress, create_context_agent

ADDRESS = "someone@example.com"


def summaries(agent):
    return [event for event in events(agent, "compaction") if "summary" in event["stages"]]


@both_hosts
@pytest.mark.slow
def test_what_pii_middleware_redacts_never_comes_back(build, provider):
    @tool
    def lookup(words: int) -> str:
        """Look up."""
        return f"owner_id: {ADDRESS}\n{prose(words)}\nwrite to {ADDRESS} now\n{prose(words)}"

    pii = lc.PIIMiddleware("email", apply_to_input=True, apply_to_tool_results=True)
    agent = build([lookup, fetch], 6000, middleware=[pii])
    provider.will(call("lookup", words=20_000), call("lookup", words=100), *fetches(12))
    agent.invoke(say(f"I am {ADDRESS}."), THREAD)
    compress(agent, THREAD)
    provider.will(call("recall", query="write to someone example now"))
    agent.invoke(say("Who was that?"), THREAD)
    assert provider.summary_requests
    assert "write to [REDACTED_EMAIL]" in provider.requests[-1].last
    assert ADDRESS not in json.dumps(provider.everything)


@pytest.mark.slow
def test_a_dynamic_prompt_replaces_only_the_callers_text_and_is_counted(build, provider, project):
    (project / "AGENTS.md").write_text("Use tabs.")
    prompt = lc.dynamic_prompt(lambda _: f"Dynamic. {prose(3000)}")
    provider.will(*fetches(20))
    build(window=8000, system_prompt="Static.", cwd=project, middleware=[prompt]).invoke(say("go"), THREAD)
    assert not provider.refused
    for request in provider.requests:
        assert "Dynamic." in request.system
        assert "Use tabs." in request.system
        assert "Static." not in request.system


@both_hosts
@pytest.mark.parametrize("kind", ["retry", "fallback"])
@pytest.mark.slow
def test_an_overflow_is_cured_by_compaction_and_not_by_a_retry_or_a_fallback(build, provider, kind):
    other = ScriptedModel(script=lambda _: "The fallback answered.")
    hook = lc.ModelRetryMiddleware(initial_delay=0) if kind == "retry" else lc.ModelFallbackMiddleware(other)
    agent = build(middleware=[hook])
    provider.window = 5000
    provider.will(*fetches(15))
    assert agent.invoke(say("go"), THREAD)["messages"][-1].content == "Done."
    assert len(provider.refused) == 1


@both_hosts
@pytest.mark.slow
def test_a_hooks_edit_of_an_earlier_message_reaches_the_view_in_the_same_run(build, provider):
    @lc.before_model
    def shorten(state, runtime):
        results = [message for message in state["messages"] if isinstance(message, ToolMessage)]
        return {"messages": [results[0].model_copy(update={"content": "edited"})]} if len(results) == 2 else None

    provider.will(*fetches(2, words=10))
    build(middleware=[shorten]).invoke(say("go"), THREAD)
    assert provider.requests[-1].results[0] == "edited"


@both_hosts
@pytest.mark.slow
def test_with_a_to_do_list_the_summary_request_extends_the_cache(build, provider):
    agent = build(window=9000, middleware=[lc.TodoListMiddleware()])
    for turn in range(25):
        provider.will(prose(400, turn))
        agent.invoke(say(f"Tell me more, part {turn}."), THREAD)
    assert summaries(agent)
    for request in provider.summary_requests:
        assert request.extends(provider.everything[provider.everything.index(request) - 1])


@both_hosts
@pytest.mark.slow
def test_a_structured_response_follows_any_number_of_compactions(build, provider):
    class Count(BaseModel):
        pages: int

    agent = build(window=5000, response_format=ToolStrategy(Count))
    for turn in range(2):
        provider.will(*fetches(30), call("Count", pages=turn))
        assert agent.invoke(say("Count them."), THREAD)["structured_response"] == Count(pages=turn)
    assert len(events(agent, "compaction")) > 2
    assert not provider.refused


@pytest.mark.slow
def test_sub_agent_middleware_runs_here_with_our_graph_as_its_sub_agent(build, provider, model):
    child = create_context_agent(model, [fetch], settings=Settings(context_window=5000, max_output_tokens=500))
    reader = {"name": "reader", "description": "Reads.", "runnable": child}
    agent = build([], 5000, middleware=[SubAgentMiddleware(backend=StateBackend(), subagents=[reader])])
    provider.will(call("task", description="Read on.", subagent_type="reader"), *fetches(20), "All read.")
    agent.invoke(say("go"), THREAD)
    assert [message.text for message in transcript(agent)] == ["go", "", "All read.", "Done."]
    assert not provider.refused


def parent_of(model, **options):
    builder = StateGraph(MessagesState).add_edge(START, "helper")
    add_context_agent(builder, "helper", model, [fetch], settings=Settings(context_window=16_000), **options)
    return builder.compile(InMemorySaver())


@pytest.mark.slow
def test_an_embedded_agent_can_return_only_its_answer(provider, model):
    parent = parent_of(model, output="answer")
    for turn in ("one", "two"):
        provider.will(*fetches(40), f"Read {turn}.")
        parent.invoke(say(turn), THREAD)
    assert [message.text for message in transcript(parent)] == ["one", "Read one.", "two", "Read two."]


def test_an_embedded_agent_runs_hooks_and_keeps_their_state_between_turns(provider, model):
    parent = parent_of(model, middleware=[lc.ModelCallLimitMiddleware(thread_limit=1)])
    parent.invoke(say("one"), THREAD)
    assert "limit" in parent.invoke(say("two"), THREAD)["messages"][-1].text
    assert len(provider.requests) == 1


def test_an_embedded_agent_is_compressed_by_hand(provider, model):
    parent = parent_of(model)
    provider.will(*fetches(12))
    parent.invoke(say("one"), THREAD)
    assert compress(parent, THREAD)["changed"]
    parent.invoke(say("two"), THREAD)
    assert "<handoff>" in provider.requests[-1].text


@both_hosts
@pytest.mark.slow
def test_a_hook_that_makes_its_messages_anew_at_each_step_does_not_undo_compaction(build, provider):
    @lc.wrap_model_call
    def remake(request, handler):
        anew = [type(message)(**message.model_dump(exclude={"id"})) for message in request.messages]
        return handler(request.override(messages=[*anew, HumanMessage("A passing reminder.")]))

    agent = build(window=8000, middleware=[remake], background_summaries=False)
    provider.will(*fetches(30))
    agent.invoke(say("Go."), THREAD)
    assert 1 <= len(events(agent, "compaction")) <= 8
    assert not provider.refused
    agent.invoke(say("Again."), THREAD)
    assert provider.requests[-1].text.count("A passing reminder.") == 1
    assert provider.requests[-1].text.endswith("Again.\n\nA passing reminder.")


@both_hosts
@pytest.mark.slow
def test_with_a_response_tool_the_summary_request_extends_the_cache(build, provider):
    class Answer(BaseModel):
        pages: int

    provider.will(*fetches(25), call("Answer", pages=25))
    build(window=6000, response_format=ToolStrategy(Answer)).invoke(say("Go."), THREAD)
    assert provider.summary_requests
    assert all(any(map(summary.extends, provider.requests)) for summary in provider.summary_requests)


@both_hosts
def test_a_renamed_history_tool_reaches_the_prompt_of_an_old_thread(build, provider):
    build().invoke(say("One."), THREAD)
    build(history_tools={"recall": "look_back"}).invoke(say("Two."), THREAD)
    assert "`look_back`" in provider.requests[-1].system
    assert "`recall`" not in provider.requests[-1].system
