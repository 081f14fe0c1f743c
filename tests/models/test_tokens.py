import base64
import os
import random
import socket

import pytest
from langchain_core.messages import HumanMessage

from tests.support.talk import THREAD, events, fetches, prose, python, say
from turngraph.models.tokens import count_message, count_text


@pytest.mark.parametrize(
    ("text", "low", "high"),
    [
        ("我们今天讨论压缩策略" * 100, 600, 1300),
        (base64.b64encode(random.Random(0).randbytes(3000)).decode(), 2300, 3300),
        ("2026-01-02T10:11:12.345Z [pid 4242] 10.0.3.17:8080 ERR 503\n" * 50, 1300, 2200),
        ("The quick brown fox jumps over the lazy dog. " * 100, 900, 1150),
    ],
    ids=["chinese", "base64", "logs", "english"],
)
def test_text_is_not_counted_at_four_characters_a_token(text, low, high):
    assert low < count_text(text) < high


def test_an_image_has_a_flat_cost():
    def cost(size):
        return count_message(HumanMessage([{"type": "image_url", "image_url": {"url": "A" * size}}]))

    assert cost(100) == cost(1_000_000) < 2000


def test_counting_survives_special_tokens_and_a_million_spaces():
    assert count_text("<|endoftext|>" + " " * 1_000_000 + "\udc80") > 0


@pytest.mark.slow
def test_a_turn_never_waits_for_the_vocabulary(tmp_path):
    code = """
import turngraph
settings = turngraph.Settings(context_window=4000, download_vocabulary=True)
agent = turngraph.create_context_agent(turngraph.ScriptedModel(script=lambda _: "ok"), settings=settings)
print(agent.invoke({"messages": ["hi"]})["messages"][-1].text)
"""
    with socket.create_server(("127.0.0.1", 0)) as silent_proxy:
        proxy = f"http://127.0.0.1:{silent_proxy.getsockname()[1]}"
        assert python(code, env={**os.environ, "HTTPS_PROXY": proxy, "https_proxy": proxy}).stdout == "ok\n"


@pytest.mark.slow
def test_the_count_is_anchored_on_a_provider_that_counts_higher(build, provider):
    provider.scale = 1.9
    agent = build(window=8000)
    provider.will(*fetches(30))
    agent.invoke(say("go"), THREAD)
    assert events(agent, "compaction")
    assert not provider.refused


def test_output_tokens_do_not_set_off_a_compaction(build, provider):
    agent = build(window=8000)
    provider.will(fetches(1)[0] | {"usage": {"completion_tokens": 50_000}})
    agent.invoke(say(prose(100)), THREAD)
    assert not events(agent, "compaction")


def test_with_a_vocabulary_tiktoken_counts_and_survives_any_text():
    code = """
from tests.support.vocabulary import count_with_tiktoken, small_encoding
from turngraph.models import tokens
tokens._encoding = small_encoding
text = "An unfamiliar sesquipedalian word. " * 20
assert tokens.count_text(text) == count_with_tiktoken(text) != tokens.estimate_tokens(text)
assert tokens.count_text("<|endoftext|>" + " " * 1_000_000 + "\\udc80") > 1000
"""
    assert not python(code).stderr
