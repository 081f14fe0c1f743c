import asyncio
import json
import sys

import pytest
from langchain_core.callbacks import BaseCallbackHandler
from langchain_core.embeddings import Embeddings
from langchain_core.tools import StructuredTool
from langchain_mcp_adapters.client import MultiServerMCPClient
from langgraph.prebuilt import ToolRuntime
from langgraph.types import Command, interrupt

from tests.support.hosts import both_hosts
from tests.support.provider import call
from tests.support.talk import ROOT, THREAD, events, fetch, fetches, prose, say, thread

BRIDGES = {"tool_search", "tool_describe", "tool_call"}


def stub(name, description, *parameters):
    schema = {"type": "object", "properties": {p: {"type": "string"} for p in parameters}, "required": list(parameters)}
    return StructuredTool(name=name, description=description, args_schema=schema, func=lambda **given: f"{name} ran")


CATALOG = [
    stub("getWeatherForecast", "Tomorrow's conditions.", "city"),
    stub("send_invoice", "Bills a customer.", "vat_number"),
    stub("train", "查询火车票余票信息"),
    stub("map", "地図で経路を検索します"),
    stub("news", "최신 뉴스를 가져옵니다"),
]


@both_hosts
def test_the_bridges_appear_only_with_deferred_tools_and_core_tools_stay(build, provider):
    build().invoke(say("hi"), thread("without"))
    build(deferred_tools=CATALOG).invoke(say("hi"), THREAD)
    without, deferring = (set(request.tools) for request in provider.requests)
    assert deferring - without == BRIDGES
    assert "fetch" in deferring


@pytest.mark.parametrize(("count", "shows"), [(20, "job_7: Does job 7"), (400, "job_7, "), (3000, None)])
@both_hosts
@pytest.mark.slow
def test_the_listing_degrades_and_has_the_same_bytes_in_any_order(build, provider, count, shows):
    tools = [stub(f"job_{n}", f"Does job {n} in a thorough and careful way.") for n in range(count)]
    for name, order in (("a", tools), ("b", tools[::-1])):
        build(deferred_tools=order).invoke(say("hi"), thread(name))
    forwards, backwards = (json.dumps(request["tools"]) for request in provider.requests)
    assert forwards == backwards
    assert shows in forwards if shows else "job_7" not in forwards
    assert all(len(tool["description"]) <= 1024 for tool in provider.requests[0].tools.values())


@pytest.mark.parametrize(
    ("query", "best"),
    [
        ("weather forecasts", "getWeatherForecast"),
        ("billing", "send_invoice"),
        ('vat "number', "send_invoice"),
        ("帮我查火车票", "train"),
        ("経路", "map"),
        ("뉴스", "news"),
    ],
)
@both_hosts
@pytest.mark.slow
def test_search_splits_names_stems_words_and_reads_any_script(build, provider, query, best):
    provider.will(call("tool_search", query=query))
    build(deferred_tools=CATALOG).invoke(say("go"), THREAD)
    assert provider.requests[-1].last.startswith(f"{best}:")


@both_hosts
@pytest.mark.slow
def test_an_exact_name_ranks_first_among_two_thousand_like_it(build, provider):
    tools = [stub(f"get_user_{n}", "get user, get the user") for n in range(2000)] + [stub("get_user", prose(80))]
    provider.will(call("tool_search", query="get_user"))
    build(deferred_tools=tools).invoke(say("go"), THREAD)
    assert provider.requests[-1].last.startswith("get_user:")


@both_hosts
def test_embeddings_find_what_shares_no_word(build, provider):
    class Scripted(Embeddings):
        def embed_query(self, text):
            return [float("umbrella" in text or "conditions" in text), 0.1]

        def embed_documents(self, texts):
            return list(map(self.embed_query, texts))

    provider.will(call("tool_search", query="need umbrella"))
    build(deferred_tools=CATALOG, embeddings=Scripted()).invoke(say("go"), THREAD)
    assert provider.requests[-1].last.startswith("getWeatherForecast:")


@both_hosts
def test_the_catalog_follows_the_live_list_within_a_turn(build, provider):
    live = []

    def install() -> str:
        live.append(CATALOG[2])
        return "installed"

    agent = build([install], deferred_tools=lambda: live)
    provider.will(call("install"), call("tool_call", name="train", arguments={}))
    agent.invoke(say("go"), THREAD)
    assert not BRIDGES & set(provider.requests[0].tools)
    assert provider.requests[-1].last == "train ran"
    assert [step["miss"] for step in events(agent, "step")] == ["first request", "tools changed", None]


@both_hosts
def test_a_bridged_call_gets_approval_injection_budgets_and_callbacks(build, provider):
    class Started(BaseCallbackHandler):
        names = ()

        def on_tool_start(self, serialized, *_, **__):
            self.names += (serialized["name"],)

    def export(words: int, runtime: ToolRuntime) -> str:
        return f"{interrupt('ok?')} {runtime.state['messages'][0].text} {prose(words)}"

    agent, started = build(deferred_tools=[export]), Started()
    provider.will(call("tool_call", name="export", arguments='{"words": 20000}'))
    assert agent.invoke(say("go"), THREAD)["__interrupt__"]
    agent.invoke(Command(resume="yes"), {**THREAD, "callbacks": [started]})
    assert provider.requests[-1].last.startswith("yes go")
    assert events(agent, "spill")[0]["tool"] == "export"
    assert started.names == ("export",)


@both_hosts
@pytest.mark.slow
def test_a_wrong_call_after_a_compaction_gets_the_schema_back(build, provider):
    provider.will(call("tool_describe", name="send_invoice"), *fetches(40))
    provider.will(call("tool_call", name="send_invoice", arguments={}), call("tool_call", name="invoice", arguments={}))
    build([fetch], deferred_tools=CATALOG, window=6000).invoke(say("go"), THREAD)
    assert "Deferred tools loaded:\n- send_invoice" in provider.requests[-2].text
    assert '"required": ["vat_number"]' in provider.requests[-2].last
    assert "Closest: send_invoice" in provider.requests[-1].last


@both_hosts
@pytest.mark.slow
def test_langchain_mcp_adapters_tools_work_in_the_library(build, provider):
    server = {"transport": "stdio", "command": sys.executable, "args": [str(ROOT / "tests/support/mcp_server.py")]}
    tools = asyncio.run(MultiServerMCPClient({"sums": server}).get_tools())
    provider.will(call("tool_call", name="add", arguments={"a": 2, "b": 3}))
    build(deferred_tools=tools).invoke(say("go"), THREAD)
    assert provider.requests[-1].last == "5 (call 1)"
