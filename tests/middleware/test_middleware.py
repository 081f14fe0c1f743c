"""What is particular to the middleware. The promises and most other tests run on both hosts."""

import asyncio
import gzip
import json
import logging
import re

import pytest
from deepagents import create_deep_agent
from langchain.agents import create_agent
from langchain.agents.middleware import (
    ContextEditingMiddleware,
    HumanInTheLoopMiddleware,
    ModelRetryMiddleware,
    PIIMiddleware,
    SummarizationMiddleware,
    TodoListMiddleware,
    wrap_model_call,
)
from langchain_anthropic import ChatAnthropic
from langchain_core.language_models.fake_chat_models import GenericFakeChatModel
from langchain_core.messages import HumanMessage, SystemMessage
from langchain_core.tools import tool
from langgraph.checkpoint.memory import InMemorySaver
from langgraph.checkpoint.sqlite import SqliteSaver
from langgraph.checkpoint.sqlite.aio import AsyncSqliteSaver
from langgraph.types import Command

from tests.models.test_cache_marks import marks_in
from tests.storage.test_released_formats import RELEASED, confirm
from tests.support.hosts import both_hosts
from tests.support.provider import SUMMARY, call, calls
from tests.support.talk import THREAD, events, fetch, fetches, prose, round_of, say, transcript
from turngraph import (
    ContextMiddleware,
    ContextState,
    ScriptedModel,
    Settings,
    acompress,
    acontext_report,
    adelete_thread,
    arequest_at,
    compress,
    context_report,
    request_at,
)


@pytest.fixture
def host():
    return "middleware"


def small(window=8000):
    return Settings(context_window=window, max_output_tokens=500)


def adding(words):
    @wrap_model_call(name=f"adds_{words}")
    def add(request, handler):
        return handler(request.override(system_message=SystemMessage(f"{request.system_prompt}\n{prose(words)}")))

    return add


@pytest.mark.slow
def test_with_no_arguments_it_learns_the_window_and_keeps_its_keys_to_itself(provider, model):
    provider.listed, provider.window = {"max_model_len": 8000}, 8000
    agent = create_agent(model, [fetch], system_prompt="You sell boats.", middleware=[ContextMiddleware()])
    provider.will(call("fetch", page=77, words=9000), *fetches(25), call("recall", query="kumquat77"))
    assert set(agent.invoke(say("go"))) == {"messages"}
    assert set(agent.get_input_jsonschema()["properties"]) == {"messages"}
    assert not provider.refused
    assert "is kumquat77" in provider.requests[-1].last
    assert provider.requests[-1].system.startswith("You sell boats.\n\n")
    assert "assistant" not in provider.requests[-1].system


@pytest.mark.parametrize("order", [1, -1], ids=["before ours", "after ours"])
@pytest.mark.slow
def test_what_other_middleware_adds_is_counted_and_the_summary_extends_the_cache(provider, model, order):
    provider.window = 12_000
    stack = [TodoListMiddleware(), adding(5000), ContextMiddleware(settings=small(12_000))][::order]
    agent = create_agent(model, [fetch], middleware=stack, checkpointer=InMemorySaver())
    provider.will(*fetches(3), call("fetch", page=9, words=1500), *fetches(30, 150))
    agent.invoke(say("go"), THREAD)
    assert not provider.refused
    first = provider.everything.index(provider.summary_requests[0])
    assert provider.everything[first].extends(provider.everything[first - 1])


@pytest.mark.slow
def test_a_message_added_for_one_request_is_sent_last_and_never_compacted(build, provider):
    @wrap_model_call
    def remind(request, handler):
        return handler(request.override(messages=[*request.messages, HumanMessage("Be kind.")]))

    def script(messages):
        sent.append([message.text for message in messages])
        return round_of("fetch", {"page": len(sent)}, "", str(len(sent)))[0] if len(sent) < 20 else "Done."

    sent = []
    agent = build(window=4000, model=ScriptedModel(script=script), middleware=[remind], model_summaries=False)
    agent.invoke(say("The real task."), THREAD)
    assert all(texts[-1].endswith("Be kind.") and "The real task." in "".join(texts) for texts in sent)
    assert events(agent, "compaction")
    assert not events(agent, "warning")


def test_approval_stops_a_deferred_tool_under_its_own_name(build, provider):
    refunded = []

    def refund(order: str) -> str:
        refunded.append(order)
        return "Refunded."

    bridged = {"name": "refund", "arguments": {"order": "A1"}}
    agent = build(deferred_tools=[refund], middleware=[HumanInTheLoopMiddleware({"refund": True})])
    provider.will(call("tool_call", name="tool_call", arguments=bridged), call("tool_call", **bridged))
    (asked,) = agent.invoke(say("go"), THREAD)["__interrupt__"][0].value["action_requests"]
    assert (asked["name"], asked["args"], refunded) == ("refund", {"order": "A1"}, [])
    agent.invoke(Command(resume={"decisions": [{"type": "approve"}]}), THREAD)
    assert refunded == ["A1"]
    sent = provider.requests[-1].messages[-2]["tool_calls"][0]["function"]
    assert (sent["name"], json.loads(sent["arguments"])) == ("tool_call", bridged)


@both_hosts
@pytest.mark.slow
def test_the_ledger_the_working_set_and_digests_know_a_deferred_tool_by_its_own_name(build, provider):
    def files__read(path: str) -> str:
        return "\n".join(f"the_setting_{n} = 'value number {n}'" for n in range(20))

    agent = build(deferred_tools=[files__read], digests={"files__read": lambda *_: "my own digest"})
    provider.will(*fetches(2), call("tool_call", name="files__read", arguments={"path": "conf.py"}), *fetches(9))
    agent.invoke(say("go"), THREAD)
    compress(agent, THREAD, context={"context_engine": "masking"})
    agent.invoke(say("more"), THREAD)
    assert "my own digest" in provider.requests[-1].text
    compress(agent, THREAD, "the settings in conf.py")
    agent.invoke(say("more"), THREAD)
    assert "== conf.py\n[lines 1-20, the whole file]\nthe_setting_0" in provider.requests[-1].text
    assert "Files read:\n- conf.py" in provider.requests[-1].text


def test_a_deferred_tool_with_return_direct_ends_the_turn(build, provider):
    final = tool("final", description="Answer.", return_direct=True)(lambda: "42")
    provider.will(call("tool_call", name="final", arguments={}))
    assert build(deferred_tools=[final]).invoke(say("go"), THREAD)["messages"][-1].text == "42"


@pytest.mark.parametrize("siblings", [[], [("fetch", {"page": 2})]])
def test_the_model_is_told_of_a_call_that_was_cut_off(build, provider, siblings):
    provider.will(calls(*siblings, ("fetch", {"page": 1}), finish_reason="length"))
    assert build().invoke(say("go"), THREAD)["messages"][-1].text == "Done."
    assert "cut off" in provider.requests[-1].last


def test_a_model_that_refuses_in_bind_tools_works_when_the_caller_gave_no_tools(build):
    class Refusing(GenericFakeChatModel):
        def bind_tools(self, tools, **_):
            raise NotImplementedError

    assert build([], model=Refusing(messages=iter(["Hi."]))).invoke(say("go"), THREAD)["messages"][-1].text == "Hi."


def test_what_pii_middleware_redacts_is_not_stored_with_a_spilled_result(build, provider):
    def export() -> str:
        return f"{prose(9000)} write to ann@example.com {prose(9000)}"

    agent = build([export], middleware=[PIIMiddleware("email", apply_to_tool_results=True)])
    provider.will(call("export"))
    provider.will(
        lambda sent: call("read_result", ref=re.search(r'ref="(\w+)', sent.last)[1], offset=len(prose(9000)), limit=17)
    )
    agent.invoke(say("go"), THREAD)
    assert provider.requests[-1].last.endswith("write to [REDACT")


@pytest.mark.parametrize(
    "rival", [ContextEditingMiddleware, lambda: SummarizationMiddleware(GenericFakeChatModel(messages=iter(())))]
)
def test_beside_other_middleware_that_shortens_history_it_warns(build, caplog, rival):
    with caplog.at_level(logging.WARNING, "turngraph"):
        agent = build(middleware=[rival()])
    assert "also shortens the history" in caplog.text
    agent.invoke(say("go"), THREAD)
    assert [event["reason"] for event in events(agent, "warning")] == ["rival_middleware"]


@pytest.mark.slow
def test_an_async_checkpointer_serves_a_turn_a_compaction_and_a_deletion(build, provider, home):
    async def work():
        async with AsyncSqliteSaver.from_conn_string(str(home / "async.db")) as saver:
            agent = build(checkpointer=saver)
            provider.will(*fetches(20))
            await agent.ainvoke(say("go"), THREAD)
            assert "summary" in (await acompress(agent, THREAD))["stages"]
            assert not (await agent.aget_state(THREAD)).next
            await agent.ainvoke(say("more"), THREAD)
            steps = (await acontext_report(agent, THREAD)).steps
            assert (await arequest_at(agent, THREAD, len(steps))).messages[-1].text == "more"
            await adelete_thread(agent, THREAD)
            return (await agent.aget_state(THREAD)).values

    assert not asyncio.run(work())
    assert SUMMARY in provider.requests[-1].text


@pytest.mark.slow
def test_a_stored_thread_of_a_plain_agent_continues_and_context_state_keeps_its_disk_use_flat(provider, model, home):
    def grown(**options):
        with SqliteSaver.from_conn_string(str(home / "plain.db")) as saver:
            agent = create_agent(model, [fetch], checkpointer=saver, **options)
            stored = "SELECT total(length(checkpoint)) FROM checkpoints"
            saver.setup()
            before = saver.conn.execute(stored).fetchone()[0]
            provider.will(*fetches(20))
            agent.invoke(say("go"), THREAD)
            return len(transcript(agent)), saver.conn.execute(stored).fetchone()[0] - before

    _, plain = grown()
    messages, ours = grown(middleware=[ContextMiddleware(settings=small())], state_schema=ContextState)
    assert messages == 84
    assert ours < plain / 3


def test_a_thread_that_the_released_graph_stored_continues_in_the_middleware(build, provider, home):
    (home / "threads.db").write_bytes(gzip.decompress(RELEASED[0].read_bytes()))
    agent = build([fetch, confirm], window=8000, system_prompt="The host's own.")
    agent.invoke(say("Third request."), THREAD)
    sent = provider.requests[0]
    assert sent.system.startswith("The host's own.")
    assert "As stored." not in sent.system
    assert all(text in sent.text for text in ("First request.", "Second request.", SUMMARY))
    assert len(context_report(agent, THREAD).steps) == 16


@pytest.mark.slow
def test_in_deep_agents_it_replaces_the_summarizer_for_the_sub_agent_too(provider, model):
    provider.window = 16_000
    ours = ContextMiddleware.for_deep_agents(settings=small(16_000))
    agent = create_deep_agent(model, [fetch], middleware=[ours], checkpointer=InMemorySaver())
    provider.will(call("task", description="Read on.", subagent_type="general-purpose"), *fetches(40), "Read.")
    provider.will(call("fetch", page=77, words=30_000), *fetches(40))
    result = agent.invoke(say("go"), THREAD)
    assert not provider.refused
    assert any(e["shortened"] or e["removed"] for e in events(agent, "compaction"))
    assert "ref " in provider.requests[41].text
    assert len(events(agent, "step")) == 43
    assert not result.get("files")
    assert not events(agent, "warning")
    assert compress(agent, THREAD)["changed"]


def test_in_deep_agents_the_cache_marks_are_theirs(provider):
    claude = ChatAnthropic(model="claude-test", base_url=provider.url.removesuffix("/v1"), api_key="none")
    agent = create_deep_agent(claude, [fetch], middleware=[ContextMiddleware.for_deep_agents(settings=small(32_000))])
    agent.invoke({"messages": [("user", "a"), ("assistant", "b"), ("user", "c")]})
    request = provider.requests[0]
    assert 0 < sum(len(marks_in([part])) for part in request.values()) + ("cache_control" in request) <= 4


def test_an_overflow_that_later_retry_middleware_swallows_is_still_cured(provider, model):
    retry = ModelRetryMiddleware(max_retries=1, initial_delay=0)
    agent = create_deep_agent(
        model, [fetch], middleware=[retry, ContextMiddleware.for_deep_agents(settings=small(100_000))]
    )
    provider.window = 12_000
    provider.will(*fetches(12, words=1000))
    assert agent.invoke(say("Go."))["messages"][-1].text == "Done."
    assert provider.refused


def test_a_step_is_booked_to_the_model_that_later_middleware_chose(provider, model):
    @wrap_model_call
    def route(request, handler):
        return handler(request.override(model=model.model_copy(update={"model": "other"}), tool_choice="auto"))

    agent = create_agent(model, middleware=[ContextMiddleware(settings=small()), route], checkpointer=InMemorySaver())
    agent.invoke(say("Go."), THREAD)
    request = request_at(agent, THREAD, 1)
    assert (request.model, request.options["tool_choice"], events(agent, "step")[0]["model"]) == (
        "other",
        "auto",
        "other",
    )
