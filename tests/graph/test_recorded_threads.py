"""Scripted threads whose every request and event is recorded, so that a change to either is never an accident.

`python -m tests.graph.test_recorded_threads` records them again, after a change that was meant.
"""

import hashlib
import json
import os
import re
import tempfile
from datetime import datetime
from pathlib import Path

import pytest

from tests.support.provider import Provider, Refusal, calls
from tests.support.talk import THREAD, fetch, prose, say
from turngraph import OpenAIChat, Settings, SqliteCheckpointer, compress, create_context_agent, steer

RECORDED = Path(__file__).with_name("recorded_threads.json")


def read(path: str) -> str:
    """Read a file."""
    return "\n".join(f"{n}\tsetting_{n} = load_value('{path}', {n})" for n in range(1, 60))


def edit(path: str, old_string: str, new_string: str) -> str:
    """Edit a file."""
    return "Edited."


def fetches(pages, words=400):
    return [calls(("fetch", {"page": page, "words": words}, f"page{page}")) for page in pages]


def long_turns(provider, build):
    for turn in range(3):
        provider.will(*fetches(range(20 * turn, 20 * turn + 20)), f"answer {turn}")
        build(6000, system_prompt="Be brief.").invoke(say(f"request {turn}"), THREAD)
    compress(build(6000, system_prompt="Be brief."), THREAD, "pages")


def files_and_spills(provider, build):
    for n in range(8):
        change = {"path": f"f{n % 3}.py", "old_string": f"setting_{n + 1} =", "new_string": f"option_{n} ="}
        provider.will(calls(("read", {"path": f"f{n % 3}.py"}, f"read{n}")), calls(("edit", change, f"edit{n}")))
    provider.will(*fetches([1], 9000), calls(*(("fetch", {"page": n, "words": 900}, f"big{n}") for n in range(5))))
    provider.will(calls(("recall", {"query": "kumquat1"}, "recall"), ("missing", {}, "missing")))
    build(8000).invoke(say("Rename the settings."), THREAD)


def overflow_and_failures(provider, build):
    agent = build(32_000)
    provider.window = 5000
    provider.summaries += [Refusal(500, "boom"), Refusal(500, "boom")]
    provider.will(Refusal(429, "slow down", {"Retry-After": "0"}), *fetches(range(30)))
    agent.invoke(say(prose(300)), THREAD)


def marks_and_steering(provider, build):
    agent = build(6000, name="claude-test")

    def steered(_):
        steer(agent, THREAD, "Use metric units.")
        return fetches([99])[0]

    provider.will(steered, *fetches(range(15)))
    agent.invoke(say("go"), THREAD, context={"ephemeral_prompt": "It is late."})


def deferred_tools(provider, build):
    bridged = {"name": "fetch", "arguments": {"page": 1}}
    provider.will(calls(("tool_search", {"query": "page"}, "a")), calls(("tool_describe", {"name": "fetch"}, "b")))
    provider.will(calls(("tool_call", bridged, "c")), calls(("tool_call", {"name": "fetch", "arguments": "{}"}, "d")))
    build(16_000, tools=[read], deferred_tools=[fetch]).invoke(say("Fetch a page."), THREAD)


THREADS = [long_turns, files_and_spills, overflow_and_failures, marks_and_steering, deferred_tools]


def recording_of(play, folder):
    """A digest of each request and event. The date and the random ids of messages are taken out first."""
    provider = Provider()
    with SqliteCheckpointer(folder / "threads.db") as saver:

        def build(window, name="test", tools=(fetch, read, edit), **options):
            settings = Settings(context_window=window, max_output_tokens=500, home=folder, retry_seconds=0)
            settings = settings.changed({"background_summaries": False})  # Their timing would differ between runs.
            model = OpenAIChat(model=name, base_url=provider.url)
            return create_context_agent(model, tools, settings=settings, checkpointer=saver, **options)

        with pytest.MonkeyPatch.context() as patch:
            patch.setattr("turngraph.prompt.builder.datetime", FixedDay)
            play(provider, build)
        state = build(6000).get_state(THREAD).values
    provider.close()
    places = {message.id: str(index) for index, message in enumerate(state["messages"])}

    def digest(value):
        text = re.sub("|".join(map(re.escape, places)), lambda found: places[found[0]], json.dumps(value))
        return hashlib.sha256(text.encode()).hexdigest()[:8]

    events = [f"{event['type']}:{digest(event)}" for event in state["context_events"]]
    return {"requests": " ".join(map(digest, provider.everything)), "events": " ".join(events)}


class FixedDay(datetime):
    @classmethod
    def now(cls, tz=None):
        return cls(2026, 1, 5, 12)

    def astimezone(self, tz=None):
        return self


@pytest.mark.parametrize("play", THREADS, ids=lambda play: play.__name__)
@pytest.mark.slow
def test_a_thread_sends_and_reports_what_was_recorded(play, tmp_path):
    recorded = json.loads(RECORDED.read_text())[play.__name__]
    for kind, digests in recording_of(play, tmp_path).items():
        assert digests.split() == recorded[kind].split()


if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as scratch:
        os.environ |= {"TIKTOKEN_CACHE_DIR": scratch, "TURNGRAPH_DOWNLOAD_VOCABULARY": "false"}
        recordings = {play.__name__: recording_of(play, Path(scratch, play.__name__)) for play in THREADS}
    RECORDED.write_text(json.dumps(recordings, indent=1) + "\n")
