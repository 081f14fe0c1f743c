import json
from dataclasses import asdict

import pytest
from langchain_core.messages import AIMessage
from langgraph.checkpoint.memory import InMemorySaver
from langgraph.graph import START, MessagesState, StateGraph

from tests.support.provider import SUMMARY, call
from tests.support.talk import THREAD, fetch, fetches, history, say, thread
from turngraph import InputError, ScriptedModel, Settings, add_context_agent, compress, context_report, delete_thread


@pytest.mark.slow
def test_the_parts_add_up_and_each_step_has_its_cost_and_cause(build, provider):
    agent = build(window=6000)
    provider.will(*fetches(20))
    agent.invoke(say("go"), THREAD)
    compress(agent, THREAD)
    provider.will(*fetches(1))
    agent.invoke(say("more"), THREAD)
    provider.caches = False
    agent.invoke(say("later"), THREAD)
    report = context_report(agent, THREAD)
    assert report.tokens == pytest.approx(provider.requests[-1].tokens, rel=0.03)
    assert {part.group for part in report.parts} == {
        "prompt, stable",
        "prompt, volatile",
        "tools",
        "handoff",
        "history",
    }
    assert [step.prompt_tokens for step in report.steps] == [request.tokens for request in provider.requests]
    first, second = (request.tokens for request in provider.requests[:2])
    assert report.steps[1].cost == pytest.approx(second - first + 0.1 * first + 5 * 5)
    assert {step.miss for step in report.steps} == {"first request", None, "compaction", "provider's cache expired"}
    assert "page 1 begins" in " ".join(message.preview for c in report.compactions for message in c.removed)
    assert report.cost < report.cost_without_cache


def test_a_threads_text_cannot_steer_the_terminal(build):
    agent, config = build(), thread("[/bold]\x1b[2J")
    agent.invoke(say("hi"), config)
    assert "[/bold]\\x1b[2J" in repr(context_report(agent, config))


def test_the_page_redacts_secrets_unless_told_otherwise_and_can_hold_no_text(build, provider):
    key, password = "sk-" + "Ab1" * 10, "swordfish"
    agent = build(system_prompt=f"Use {key}.", protect_first_n=0)
    provider.will(call("fetch", page=1, password=password))
    agent.invoke({"messages": [*history(20, request=f"My key is {key}"), ("user", "ok")]}, THREAD)
    compress(agent, THREAD)
    report = context_report(agent, THREAD)
    for redacted in (report.to_html(), report._repr_html_(), json.dumps(asdict(report))):
        assert "[REDACTED]" in redacted
        assert key not in redacted
        assert password not in redacted
    assert key in report.to_html("exact")
    assert not any(text in report.to_html("none") for text in ("My key", "begins", SUMMARY, password))
    with pytest.raises(InputError, match='"redacted", "exact" or "none"'):
        report.to_html("some")


@pytest.mark.slow
def test_the_page_stores_each_message_once_and_is_made_after_the_thread_is_gone(build, provider):
    provider.will(*fetches(12))
    (agent := build(cache_marks=True)).invoke(say("go"), THREAD)
    report = context_report(agent, THREAD)
    delete_thread(agent, THREAD)
    assert report.to_html().count("page 0 begins") == 1


@pytest.mark.slow
def test_an_embedded_agents_report_counts_past_500_events(home):
    replies = iter([AIMessage("", tool_calls=calls) for calls in [_large_calls(0), _large_calls(1)]] + ["Done."] * 2)
    settings = Settings(home=home, context_window=1_000_000, result_thresholds={"fetch": 150}, preview_chars=20)
    builder = StateGraph(MessagesState)
    add_context_agent(builder, "writer", ScriptedModel(script=lambda _: next(replies)), [fetch], settings=settings)
    graph = builder.add_edge(START, "writer").compile(InMemorySaver())
    for request in ("go", "again"):
        graph.invoke(say(request), THREAD)
    report = context_report(graph, THREAD)
    assert ([step.number for step in report.steps], report.spills) == ([1, 2, 3, 4], 502)
    assert report.spending[0].calls == 4


def _large_calls(step):
    """Each result is spilled, which makes an event far sooner than a step does."""
    pages = range(251 * step, 251 * (step + 1))
    return [{"name": "fetch", "args": {"page": page, "words": 150}, "id": f"call{page}"} for page in pages]


def test_a_thread_with_no_steps_has_an_empty_report(build):
    report = context_report(build(), THREAD)
    assert "no request yet" in repr(report)
    assert "no request yet" in report.to_html()


def test_a_log_of_requests_that_cannot_be_read_costs_only_the_pages_text(build):
    (agent := build()).invoke(say("hi"), THREAD)
    (entry,) = agent.get_state(THREAD).values["context_requests"]
    agent.update_state(THREAD, {"context_requests": [{**entry, "version": 99}]})
    report = context_report(agent, THREAD)
    assert len(report.steps) == 1
    assert "needs a newer turngraph" in report.to_html()
