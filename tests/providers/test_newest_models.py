"""The first five minutes, and the first coffee break, with each provider's newest model."""

import json
import re
import time

import pytest
import time_machine

from tests.support.hosts import both_hosts
from tests.support.talk import ROOT, THREAD, events, say
from tests.support.wire.base import Reply, script
from tests.support.wire.chat import Chat
from turngraph import OpenAIChat

WEATHER = Reply(calls=[("weather", {"city": "Oslo"})], thinking="Look it up.")


def with_chat_completions_too(server):
    """As at OpenAI, both APIs are at one address."""
    responses = server.answer
    server.answer = lambda path, body: responses(path, body) if "responses" in path else Chat.answer(server, path, body)


@pytest.mark.parametrize(
    ("name", "mock", "url", "key"),
    [
        ("openai:gpt-5.6-terra", "responses", "OPENAI_BASE_URL", "OPENAI_API_KEY"),
        ("gpt-6.3-astra", "responses", "OPENAI_BASE_URL", "OPENAI_API_KEY"),
        ("claude-opus-5-6", "anthropic", "ANTHROPIC_BASE_URL", "ANTHROPIC_API_KEY"),
        ("google_genai:gemini-4-neon", "gemini", "GOOGLE_GEMINI_BASE_URL", "GOOGLE_API_KEY"),
        ("mistral-large-4", "mistral", "MISTRAL_BASE_URL", "MISTRAL_API_KEY"),
        ("bedrock_converse:us.anthropic.claude-opus-5-6", "bedrock", "AWS_ENDPOINT_URL", "AWS_SECRET_ACCESS_KEY"),
    ],
)
@pytest.mark.slow
def test_the_readmes_example_runs(connect, monkeypatch, tmp_path, capsys, name, mock, url, key):
    server, _ = connect(mock, lambda body: Reply("It is sunny.") if "Sunny in Oslo" in json.dumps(body) else WEATHER)
    if mock == "responses":
        with_chat_completions_too(server)
    for variable, value in {
        url: server.url,
        key: "none",
        "AWS_ACCESS_KEY_ID": "none",
        "AWS_REGION": "us-east-1",
    }.items():
        monkeypatch.setenv(variable, value)
    monkeypatch.chdir(tmp_path)
    example = re.search(r"```python\n(.*?)```", (ROOT / "README.md").read_text(), re.DOTALL)[1]
    example, replaced = re.subn(r'"(?:openai:)?gpt-[^"]+"', repr(name), example)
    exec(example, made := {})
    assert replaced
    assert "It is sunny." in capsys.readouterr().out
    assert made["graph"].invoke(say("And Oslo tomorrow?"), THREAD)["messages"][-1].text == "It is sunny."
    assert not server.refused


@both_hosts
@pytest.mark.parametrize(
    ("name", "effort", "field"),
    [("gpt-5.6-terra", None, "input"), ("gpt-5.6-terra", "none", "messages"), ("gpt-5.4", "high", "input")],
)
@pytest.mark.slow
def test_openai_chat_uses_the_api_that_its_model_needs(build, connect, name, effort, field):
    server, _ = connect("responses", script(Reply(calls=[("fetch", {"page": 1})], thinking="Hm.")))
    with_chat_completions_too(server)
    extra_body = {"reasoning_effort": effort} if effort else {}
    model = OpenAIChat(model=name, base_url=server.url, api_key="mine", extra_body=extra_body)
    assert build(model=model).invoke(say("Go."), THREAD)["messages"][-1].text == "Done."
    last = server.accepted[-1]
    assert field in last
    assert server.headers[-1]["Authorization"] == "Bearer mine"
    if field == "input":
        assert (last["store"], last["max_output_tokens"], last.get("reasoning", {}).get("effort")) == (
            False,
            500,
            effort,
        )
        assert "encrypted_content" in json.dumps(last["input"])


@pytest.mark.parametrize(
    ("name", "retention", "is_warm"),
    [("gpt-5.6-sol", None, True), ("gpt-5.2", "in_memory", False), ("gpt-4o", None, False)],
)
@pytest.mark.slow
def test_history_is_rewritten_after_a_break_only_if_the_provider_has_forgotten_it(
    build, connect, name, retention, is_warm
):
    replies = script(*(Reply(calls=[("fetch", {"page": page, "words": 1500})]) for page in range(12)))
    options = {"prompt_cache_retention": retention} if retention else {}
    _, client = connect("responses", replies, model=name, model_kwargs=options)
    agent = build(model=client, window=48_000)
    agent.invoke(say("Read."), THREAD)
    with time_machine.travel(time.time() + 20 * 60):
        agent.invoke(say("Anything else?"), THREAD)
    assert ("cold" not in [event["trigger"] for event in events(agent, "compaction")]) == is_warm
