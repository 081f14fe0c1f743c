"""Each run goes to its own provider, with its own key."""

import asyncio

import pytest
from langchain.chat_models import init_chat_model
from langchain_core.runnables import ConfigurableField
from pydantic import SecretStr

from tests.support.hosts import both_hosts
from tests.support.talk import THREAD, say
from turngraph import OpenAIChat, SettingsError, create_context_agent

TENANTS = ["key-of-acme", "key-of-birch", "key-of-acme"]


def keys_seen(server):
    return [headers["Authorization"].removeprefix("Bearer ") for headers in server.headers]


@both_hosts
@pytest.mark.parametrize("form", ["field", "init_chat_model", "alternative made on demand"])
@pytest.mark.slow
def test_runs_that_differ_only_in_a_secret_each_use_their_own(build, connect, form):
    server, _ = connect("chat")
    plain = OpenAIChat(model="test", base_url=server.url)
    by_field = plain.configurable_fields(api_key=ConfigurableField(id="api_key"))
    model = {
        "field": by_field,
        "init_chat_model": init_chat_model(
            "openai:gpt-4o", base_url=server.url, api_key="house", configurable_fields=["api_key"]
        ),
        "alternative made on demand": plain.configurable_alternatives(
            ConfigurableField(id="plan"), own=lambda: by_field
        ),
    }[form]
    agent = build(model=model)
    for key in TENANTS:
        agent.invoke(say("Hi."), {"configurable": {"thread_id": key, "plan": "own", "api_key": SecretStr(key)}})
    assert keys_seen(server) == TENANTS


def test_a_copy_of_a_model_uses_its_own_endpoint_and_key(connect):
    house, _ = connect("chat")
    tenant, _ = connect("chat")
    model = OpenAIChat(model="test", base_url=house.url, api_key="house")
    copy = model.model_copy(update={"base_url": tenant.url, "api_key": SecretStr("birch")})

    async def ask_both():
        for each in (model, copy):
            each.invoke("Hi.")
            await each.ainvoke("Hi.")

    asyncio.run(ask_both())
    assert (keys_seen(house), keys_seen(tenant)) == (["house"] * 2, ["birch"] * 2)


@both_hosts
def test_a_key_that_is_assigned_later_is_used(build, connect):
    server, _ = connect("chat")
    model = OpenAIChat(model="test", base_url=server.url)
    agent = build(model=model)
    for key in TENANTS:
        model.api_key = SecretStr(key)
        agent.invoke(say("Hi."), THREAD)
    assert keys_seen(server) == TENANTS


def test_a_bare_name_goes_to_its_own_provider(connect, monkeypatch):
    servers = {}
    for name, url, key in [
        ("claude-haiku-4-5", "ANTHROPIC_BASE_URL", "ANTHROPIC_API_KEY"),
        ("deepseek-v4-pro", "DEEPSEEK_API_BASE", "DEEPSEEK_API_KEY"),
        ("o4-mini", "OPENAI_BASE_URL", "OPENAI_API_KEY"),
    ]:
        servers[name], _ = connect("anthropic" if "claude" in name else "chat")
        monkeypatch.setenv(url, servers[name].url)
        monkeypatch.setenv(key, f"key-for-{name}")
    for name, server in servers.items():
        create_context_agent(name).invoke(say("Hi."))
        assert [body["model"] for body in server.accepted] == [name]
        assert f"key-for-{name}" in str(server.headers[0])


def test_a_name_of_no_known_provider_needs_a_server(connect, monkeypatch):
    with pytest.raises(SettingsError, match=r"no provider is known.*base_url"):
        create_context_agent("llama3:8b")
    server, _ = connect("chat")
    monkeypatch.setenv("OPENAI_BASE_URL", server.url)
    create_context_agent("llama3:8b").invoke(say("Hi."))
    assert server.accepted[0]["model"] == "llama3:8b"
