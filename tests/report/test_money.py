"""What a thread cost. Rates are read from the price library, which changes them from release to release."""

import gzip
import threading
from itertools import takewhile

import pytest
from genai_prices import Usage, calc_price
from langgraph.graph import START, MessagesState, StateGraph

from tests.support.hosts import both_hosts
from tests.support.provider import call
from tests.support.talk import ROOT, THREAD, events, fetch, history, prose, say
from turngraph import (
    OpenAIChat,
    ScriptedModel,
    Settings,
    SettingsError,
    SqliteCheckpointer,
    add_context_agent,
    compress,
    context_report,
    create_context_agent,
)

RATES = {"input": 2, "output": 10, "cache_read": 0.5}


def listed(model, provider=None, **usage):
    return float(calc_price(Usage(**usage), model, provider_id=provider).total_price)


def using(prompt, cached=0, output=1000, **reply):
    usage = {"prompt_tokens": prompt, "completion_tokens": output, "prompt_tokens_details": {"cached_tokens": cached}}
    return {"content": "Done.", **reply, "usage": usage}


@pytest.fixture
def named(provider):
    return lambda name: OpenAIChat(model=name, base_url=provider.url)


@pytest.mark.parametrize(
    ("name", "seller", "listed_name"),
    [
        ("gpt-5", "openai", "gpt-5"),
        ("models/gemini-2.5-flash", "google", "gemini-2.5-flash"),
        ("openai/gpt-5", "openrouter", "openai/gpt-5"),
        ("amazon.nova-pro-v1:0", "aws", "amazon.nova-pro-v1:0"),
        ("arn:aws:bedrock:us-east-1:1:inference-profile/us.amazon.nova-pro-v1:0", "aws", "us.amazon.nova-pro-v1:0"),
    ],
)
@pytest.mark.slow
def test_a_model_is_priced_at_the_rates_of_its_seller(build, provider, named, name, seller, listed_name):
    provider.will(using(9000, cached=6000))
    (agent := build(model=named(name))).invoke(say("hi"), THREAD)
    report, usage = context_report(agent, THREAD), {"input_tokens": 9000, "output_tokens": 1000}
    assert report.dollars == report.steps[0].dollars
    assert report.dollars == pytest.approx(listed(listed_name, seller, **usage, cache_read_tokens=6000))
    assert report.dollars_without_cache == pytest.approx(listed(listed_name, seller, **usage))
    assert report.spending[0].priced_as.startswith(f"{seller}:")


@pytest.mark.parametrize("name", ["test", "deepseek-r1:8b", "deepseek-ai/DeepSeek-R1"])
@pytest.mark.slow
def test_an_unknown_or_self_hosted_model_shows_tokens_and_no_guess(build, provider, named, name):
    (agent := build(model=named(name))).invoke(say("hi"), THREAD)
    report = context_report(agent, THREAD)
    assert (report.dollars, report.unpriced) == (None, [name])
    assert report.spending[0].prompt_tokens == provider.requests[0].tokens
    assert "$" not in repr(report)


def test_a_model_run_by_ollama_is_not_given_the_price_of_its_makers_api(build, connect):
    (agent := build(model=connect("ollama", model="deepseek-r1")[1])).invoke(say("hi"), THREAD)
    assert context_report(agent, THREAD).unpriced == ["deepseek-r1"]


@pytest.mark.parametrize("ttl", ["5m", "1h"])
def test_cache_writes_are_priced_by_the_lifetime_that_was_asked_for(build, connect, ttl):
    build(model=connect("anthropic")[1], cache_ttl=ttl).invoke(say(prose(3000)), THREAD)
    report = context_report(build(cache_ttl="5m" if ttl == "1h" else "1h"), THREAD)
    (step,) = report.steps
    usage = {"input_tokens": step.prompt_tokens, "output_tokens": step.output_tokens}
    usage |= dict.fromkeys(["cache_write_tokens", f"cache_write_{ttl}_tokens"], step.written_tokens)
    assert step.written_tokens > 3000
    assert report.dollars == pytest.approx(listed("claude-haiku-4-5", **usage))


@both_hosts
@pytest.mark.slow
def test_each_model_of_a_thread_has_its_own_rates_and_a_total_says_what_it_omits(build, provider, named):
    build(model=named("cheap")).invoke({"messages": [*history(20), ("user", "ok")]}, THREAD)
    agent = build(model=named("dear"), summary_model=named("brief"), prices={"cheap": {"input": 1, "output": 1}})
    provider.will(using(10_000, cached=4000))
    agent.invoke(say("again"), THREAD)
    compress(agent, THREAD)
    first, summary = provider.requests[0].tokens, provider.summary_requests[0].tokens
    steps = (first + 5) / 1e6 + (6000 * 2 + 4000 * 0.5 + 1000 * 10) / 1e6

    partial = context_report(agent, THREAD, prices={"dear": RATES})
    assert (partial.dollars, partial.unpriced) == (pytest.approx(steps), ["brief"])
    assert "leaves out 1 call to brief" in " ".join(repr(partial).split())
    assert "leaves out 1 call to brief" in partial.to_html()
    whole = context_report(agent, THREAD, prices={"dear": RATES, "brief": "gpt-5-mini"})
    assert whole.compactions[0].dollars == pytest.approx(listed("gpt-5-mini", input_tokens=summary, output_tokens=5))
    assert whole.dollars == pytest.approx(steps + whole.compactions[0].dollars)


@both_hosts
def test_a_sub_agent_is_counted_under_its_parent_and_small_calls_do_not_add_up_to_a_dearer_tier(build, provider, named):
    model, settings = "claude-sonnet-4-5", Settings(context_window=1_000_000)
    child = create_context_agent(named(model), [fetch], name="researcher", settings=settings)

    def research() -> str:
        """Research."""
        return child.invoke(say("Look it up."))["messages"][-1].content

    provider.will(call("research"), using(150_000, **call("fetch", page=1)), using(150_000), using(300_000))
    (agent := build([research], model=named(model), window=1_000_000)).invoke(say("go"), THREAD)
    report = context_report(agent, THREAD)
    small, large = (listed(model, input_tokens=tokens, output_tokens=1000) for tokens in (150_000, 300_000))
    (subagent,) = report.subagents
    assert (subagent.step, subagent.name, subagent.tool) == (1, "researcher", "research")
    assert subagent.dollars == pytest.approx(2 * small)
    assert report.steps[1].dollars == pytest.approx(large)
    assert large > 3 * small
    assert report.dollars == pytest.approx(report.steps[0].dollars + large + 2 * small)
    assert "sub-agent researcher" in " ".join(repr(report).split())


@pytest.mark.slow
def test_a_background_summary_is_counted_once_and_only_for_its_own_agent(provider, model, home):
    builder, provider.default = StateGraph(MessagesState), prose(300)
    settings = Settings(context_window=12_000, max_output_tokens=500, home=home, prices={"test": RATES})
    add_context_agent(builder, "writer", model, [fetch], settings=settings)
    add_context_agent(builder, "idle", model, settings=settings)
    with SqliteCheckpointer(":memory:") as saver:
        graph = builder.add_edge(START, "writer").compile(saver)
        for _ in takewhile(lambda _: not provider.summary_requests, range(60)):
            graph.invoke(say("More."), THREAD)
            for worker in threading.enumerate():
                if worker.name == "turngraph-summary":
                    worker.join(60)

        def summaries(name):
            spending = context_report(graph, THREAD, name).spending
            return [(row.purpose, row.prompt_tokens) for row in spending if row.purpose != "steps"]

        tokens = provider.summary_requests[0].tokens
        assert (summaries("writer"), summaries("idle")) == ([("waiting summaries", tokens)], [])
        for _ in takewhile(lambda _: not context_report(graph, THREAD, "writer").compactions, range(60)):
            graph.invoke(say("More."), THREAD)
        assert summaries("writer") == [("summaries", tokens)]


def test_a_thread_of_the_first_release_prices_its_steps_and_does_not_guess_who_summarised(build, home):
    (home / "threads.db").write_bytes(gzip.decompress((ROOT / "tests/storage/released/format-1.db.gz").read_bytes()))
    agent = build()
    report = context_report(agent, THREAD, prices={"test": RATES})
    assert [(row.purpose, row.model, bool(row.dollars)) for row in report.spending] == [
        ("steps", "test", True),
        ("summaries", "(not recorded)", False),
    ]
    assert len(report.steps) == len(events(agent, "step"))
    assert "request was not logged" in report.to_html()


@pytest.mark.parametrize(
    ("price", "message"),
    [
        ({"input": 1}, "input and output"),
        ({"input": -1, "output": 1}, "none below zero"),
        ({"input": 1, "output": 1, "cached": 1}, "cache_read"),
        ("gpt-none", "'gpt-none', which genai-prices does not list"),
    ],
)
def test_a_bad_price_is_named(build, price, message):
    with pytest.raises(SettingsError, match=message):
        context_report(build(model=ScriptedModel(script=str)), THREAD, prices={"mine": price})
