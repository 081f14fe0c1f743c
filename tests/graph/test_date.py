"""The model is told when the day has changed, and the cache holds."""

from datetime import UTC, datetime, timedelta

import pytest
import time_machine

from tests.support.hosts import both_hosts
from tests.support.provider import call
from tests.support.talk import THREAD, fetches, say, transcript
from turngraph import compress

pytestmark = both_hosts


@pytest.fixture
def clock():
    with time_machine.travel(datetime(2031, 3, 4, 12, tzinfo=UTC)) as traveller:
        yield traveller


def test_a_new_day_is_told_once_after_the_message_that_came_on_it(build, provider, clock):
    build().invoke(say("Hello."), THREAD)
    clock.shift(timedelta(days=5))
    for text in ("What is due?", "And then?"):
        (agent := build()).invoke(say(text), THREAD)
    first, second, third = provider.requests
    assert "March 4, 2031" in first.system
    assert second.last.startswith("What is due?\n\n[Today is Sunday, March 9, 2031")
    assert third.last == "And then?"
    assert second.extends(first)
    assert third.extends(second)
    assert transcript(agent)[2].text == "What is due?"


def test_midnight_within_a_turn_is_told_and_told_again_after_a_compaction(build, provider, clock):
    def wait() -> str:
        """Wait for the night."""
        clock.shift(timedelta(days=1))
        return "Waited."

    def fetch(page: int, words: int) -> str:
        """Fetch a page."""
        return f"page {page}"

    agent = build([wait, fetch], window=16_000, protect_first_n=0)
    provider.will(call("wait"), *({**reply, "content": f"word{n} " * 300} for n, reply in enumerate(fetches(8))))
    agent.invoke(say("Go."), THREAD)
    assert provider.requests[1].last.startswith("Waited.\n\n[Today is Wednesday, March 5")
    compress(agent, THREAD)
    agent.invoke(say("More."), THREAD)
    assert provider.requests[-1].text.count("[Today is Wednesday, March 5") == 1
    assert provider.requests[-1].last.startswith("More.\n\n[Today")
