"""One long thread through each provider's real client, against a mock that refuses what the provider refuses."""

import json

import pytest

from tests.support.hosts import both_hosts
from tests.support.talk import THREAD, events, prose, say
from tests.support.wire.base import Reply
from tests.support.wire.clients import CLIENTS
from turngraph import steer

pytestmark = pytest.mark.slow

PICTURE = {"type": "image", "base64": "AAAA", "mime_type": "image/png"}
OVERFLOW = ("too long", "exceeds", "maximum context length")


def write(text: str) -> str:
    return prose(500, len(text))


def screenshot() -> list:
    return [{"type": "text", "text": "Taken."}, PICTURE]


class Worker:
    """Thinks, and makes two calls at once with long arguments, twelve times in each turn."""

    def __init__(self):
        self.steps, self.before_step = 0, lambda: None

    def __call__(self, body):
        if "Write a summary of the work so far" in json.dumps(body):
            return Reply("THE-SUMMARY", thinking="Summing up.")
        self.steps += 1
        self.before_step()
        if self.steps % 13 == 0:
            return Reply("Finished.", thinking="That was all.")
        second = ("screenshot", {}) if self.steps % 13 == 3 else ("write", {"text": "short" + "!" * self.steps})
        return Reply(prose(150, self.steps), [("write", {"text": prose(150 + self.steps)}), second], prose(40))


@both_hosts
@pytest.mark.parametrize("name", CLIENTS)
def test_a_long_thread_is_never_refused_is_summarised_and_stays_cached(build, connect, name):
    options = {"thinking": {"type": "enabled", "budget_tokens": 1024}} if name == "anthropic" else {}
    server, client = connect(name, worker := Worker(), **options)

    def agent():
        return build([write, screenshot], model=client, window=24_000, system_prompt="Work.")

    agent().invoke({"messages": [("user", [{"type": "text", "text": "First task."}, PICTURE])]}, THREAD)
    worker.before_step = lambda: worker.steps == 15 and steer(agent(), THREAD, "Use tabs.")
    agent().invoke(say("Second task."), THREAD)
    server.window = server.window if name == "ollama" else 12_000
    last = agent()
    assert last.invoke(say("Third task."), THREAD)["messages"][-1].text == "Finished."

    assert all(any(words in refusal for words in OVERFLOW) for refusal in server.refused), server.refused
    if name == "ollama":  # It never refuses, so it is told the window.
        assert all(
            size <= body["options"]["num_ctx"] for body, (size, _) in zip(server.accepted, server.usage, strict=True)
        )
    else:
        assert 0 < len(server.refused) <= 4  # A refusal that states no limit teaches less.
    assert all(text in json.dumps(server.accepted[-1]) for text in ("THE-SUMMARY", "First task.", "Use tabs."))
    assert sum(cached for _, cached in server.usage) > sum(size for size, _ in server.usage) / 2
    assert name == "ollama" or any(step["cached_tokens"] for step in events(last, "step"))
    assert not events(last, "warning")
    assert not events(last, "retry")
