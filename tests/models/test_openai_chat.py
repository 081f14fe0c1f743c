import asyncio

import pytest
from langchain_core.messages import HumanMessage

from tests.support.provider import call, calls
from tests.support.talk import THREAD, events, say
from turngraph import OpenAIChat, SettingsError


@pytest.mark.parametrize("way", ["invoke", "ainvoke", "stream", "astream"])
def test_text_calls_reasoning_and_usage_arrive_whole(model, provider, way):
    async def gather():
        return [chunk async for chunk in model.astream("hi")]

    usage = {"prompt_tokens": 50, "prompt_tokens_details": {}, "prompt_cache_hit_tokens": 30}
    provider.will(
        calls(("a", {"x": "é"}), ("b", {}), content="Sure thing", reasoning_content="Let me think", usage=usage)
    )
    first, *rest = {
        "invoke": lambda: [model.invoke("hi")],
        "ainvoke": lambda: [asyncio.run(model.ainvoke("hi"))],
        "stream": lambda: list(model.stream("hi")),
        "astream": lambda: asyncio.run(gather()),
    }[way]()
    reply = sum(rest, first)
    assert (reply.text, reply.additional_kwargs["reasoning_content"]) == ("Sure thing", "Let me think")
    assert [(made["name"], made["args"]) for made in reply.tool_calls] == [("a", {"x": "é"}), ("b", {})]
    assert reply.usage_metadata["input_tokens"] == 50
    assert reply.usage_metadata["input_token_details"]["cache_read"] == 30


def test_reasoning_and_thought_signatures_are_sent_back(build, provider):
    reply = call("fetch", page=1) | {"reasoning_content": "hmm"}
    reply["tool_calls"][0]["extra_content"] = {"google": {"thought_signature": "sig"}}
    provider.will(reply)
    list(build().stream(say("go"), THREAD, stream_mode="messages"))
    sent = provider.requests[-1].messages[2]
    assert sent["reasoning_content"] == "hmm"
    assert sent["tool_calls"][0]["extra_content"] == {"google": {"thought_signature": "sig"}}


def test_images_in_every_spelling_go_out_as_image_urls(model, provider):
    standard = {"type": "image", "base64": "QQ==", "mime_type": "image/png"}
    anthropic = {"type": "image", "source": {"type": "base64", "media_type": "image/png", "data": "QQ=="}}
    model.invoke([HumanMessage([standard, anthropic])])
    expected = {"type": "image_url", "image_url": {"url": "data:image/png;base64,QQ=="}}
    assert provider.requests[0].messages[0]["content"] == [expected, expected]


def test_the_endpoint_comes_from_the_environment_and_a_missing_key_is_named(build, provider, monkeypatch):
    with pytest.raises(SettingsError, match="OPENAI_API_KEY"):
        OpenAIChat(model="x").invoke("hi")
    monkeypatch.setenv("OPENAI_BASE_URL", provider.url)
    agent = build(model="test")
    agent.invoke(say("hi"), THREAD)
    assert events(agent, "step")[0]["reported"]
    assert "sk-secret" not in repr(OpenAIChat(model="x", api_key="sk-secret"))
