"""The five promises, over generated histories, windows and failures."""

import json
import re
import time
from typing import Any

import pytest
from hypothesis import assume, given, settings
from hypothesis import strategies as st
from langchain_core.messages import AIMessage, HumanMessage, SystemMessage, ToolMessage
from langchain_core.outputs import ChatGeneration, ChatResult
from langchain_core.tools import StructuredTool, ToolException
from langgraph.checkpoint.memory import InMemorySaver

from tests.support.hosts import agent_in, three_hosts
from tests.support.provider import SUMMARY, Refusal, Request, Script, call, calls
from tests.support.talk import THREAD, prose, transcript
from tests.support.vocabulary import count_with_tiktoken
from turngraph import OpenAIChat, Settings, compress
from turngraph.models.openai_wire import reply_from
from turngraph.state.messages import full_text, ref_of, spill_of

pytestmark = [three_hosts, pytest.mark.slow]


class Refused(Exception):
    def __init__(self, refusal):
        super().__init__(json.dumps(refusal.body))
        self.status_code, self.body = refusal.status, refusal.body


class ScriptedWire(OpenAIChat):
    """The real request bytes, handed to the scripted provider without a socket, for speed."""

    script: Any

    def _generate(self, messages, stop=None, run_manager=None, **options):
        answer = self.script.answer(Request(json.loads(self._body(messages, stop, options, stream=False))))
        if isinstance(answer, Refusal):
            raise Refused(answer)
        choice = {"message": answer[0], "finish_reason": answer[0].pop("finish_reason", "stop")}
        return ChatResult(generations=[ChatGeneration(message=reply_from({"choices": [choice], "usage": answer[1]}))])


def output(size, seed):
    return f"{prose(size, seed)} 汉字{seed}" if size else ""


def produce(size: int, seed: int, padding: str = "") -> str:
    if size < 0:
        raise ToolException("no such thing")
    return output(size, seed)


def read(path: str, size: int) -> str:
    return output(size, len(path))


sizes = st.sampled_from([-1, 0, 5, 60, 300, 900, 2500, 12_000])
one_call = st.one_of(
    st.builds(
        lambda size, seed, pad: ("produce", {"size": size, "seed": seed, "padding": prose(pad)}),
        sizes,
        st.integers(0, 99),
        st.sampled_from([0, 0, 200, 3000]),
    ),
    st.builds(lambda n, size: ("read", {"path": "f" * n, "size": size}), st.integers(1, 3), sizes),
    st.sampled_from([("missing", {}), ("produce", '{"size": 1'), ("produce", {"size": 5, "seed": 1}, "")]),
)
turns = st.lists(
    st.fixed_dictionaries(
        {
            "words": st.sampled_from([3, 3, 40, 400, 9000]),
            "rounds": st.lists(st.lists(one_call, min_size=1, max_size=4), max_size=7),
            "answer": st.sampled_from([0, 5, 300, 3000]),
            "then": st.sampled_from(["", "", "restart", "compress"]),
        }
    ),
    min_size=1,
    max_size=4,
)
ids = st.sampled_from(["a", "b", ""])
imported = st.lists(
    st.one_of(
        st.builds(HumanMessage, st.sampled_from(["", "earlier words", prose(700)])),
        st.builds(AIMessage, st.sampled_from(["", " ", "earlier answer"])),
        st.builds(SystemMessage, st.just("a note")),
        st.builds(
            lambda made: AIMessage("", tool_calls=[{"name": "x", "args": {}, "id": i} for i in made]),
            st.lists(ids, max_size=3),
        ),
        st.builds(lambda i, size: ToolMessage(prose(size), tool_call_id=i), ids, st.sampled_from([0, 9, 5000])),
    ),
    max_size=8,
)
bad_summaries = st.lists(
    st.sampled_from(
        [
            "",
            prose(9000),
            call("produce"),
            {"content": "half a", "finish_reason": "length"},
            Refusal(500, "boom"),
            Refusal(401, "bad key"),
        ]
    ),
    max_size=4,
)


def after_steps(script, steps, reply):
    """A summary that takes as long as some steps, or a moment if the agent waits for it."""

    def slowly(_):
        start, deadline = len(script.requests), time.monotonic() + 0.1
        while len(script.requests) < start + steps and time.monotonic() < deadline:
            time.sleep(0.002)
        return dict(reply) if isinstance(reply, dict) else reply

    return slowly


def converse(host, history, plan, window, engine="compressor", summaries=(), real_window=None, scale=1, delays=()):
    script, saver = Script(real_window or window), InMemorySaver()
    script.count_text = count_with_tiktoken  # The provider shares no counting code with the agent.
    script.summaries, script.scale = [dict(s) if isinstance(s, dict) else s for s in summaries], scale
    if delays:
        replies = [*summaries, *[SUMMARY] * len(delays)]
        script.summaries = [after_steps(script, steps, reply) for steps, reply in zip(delays, replies, strict=False)]

    def new_agent():
        model = ScriptedWire(model="test", base_url="http://unused.invalid", script=script)
        chosen = Settings(context_window=window, max_output_tokens=300, context_engine=engine)
        return agent_in(
            host,
            model,
            [StructuredTool.from_function(produce, description="Produce.", handle_tool_error=True), read],
            settings=chosen,
            checkpointer=saver,
        )

    agent, asked, seen, history = new_agent(), [], [], [message.model_copy() for message in history]
    for number, turn in enumerate(plan):
        request = f"request {number}: {prose(turn['words'], number)}".strip()
        script.will(*(calls(*made) for made in turn["rounds"]), prose(turn["answer"]))
        before = len(script.requests)
        after = agent.invoke({"messages": [*history, HumanMessage(request)]}, THREAD)["messages"]
        assert [(m.id, m.content) for m in after[: len(seen)]] == seen, "the transcript only grows"
        asked += [request] * (len(script.requests) - before)
        seen, history = [(m.id, m.content) for m in after], []
        if turn["then"] == "restart":
            agent = new_agent()
        elif turn["then"] == "compress":
            compress(agent, THREAD)
    assert not script.replies
    return agent, script, asked


def check_cache_and_events(agent, script):
    """Promises 2 and 5: the prefix changes only at a compaction, and each change and spill has its event."""
    log = agent.get_state(THREAD).values["context_events"]
    steps = [event for event in log if event["type"] == "step"]
    compacted = {event["step"] for event in log if event["type"] == "compaction" and event["changed"]}
    for step, earlier, request in zip(steps[1:], script.requests, script.requests[1:], strict=False):
        if not request.extends(earlier):
            assert step["step"] in compacted
            assert step["miss"] == "compaction"
    spilled = sorted(ref_of(message) for message in transcript(agent) if spill_of(message))
    assert spilled == sorted(event["ref"] for event in log if event["type"] == "spill")


def check_requests_are_kept(script, asked, window):
    """Promise 4. A message that takes most of the window by itself may be abridged, and so may earlier ones."""
    for request, sent in zip(asked, script.requests, strict=True):
        assert (request if len(request) / 5 < window / 3 else request[:12]) in sent.text
    for step, sent in enumerate(script.requests):
        earlier = list(dict.fromkeys(asked[:step]))
        if sum(map(len, earlier)) / 5 < window / 50:  # They all fit, so each is there whole, and in order.
            assert re.search(".*".join(map(re.escape, earlier)), sent.text, re.DOTALL)


@settings(max_examples=35)
@given(imported, turns, st.sampled_from([2000, 4000, 8000, 20_000]), st.sampled_from(["compressor", "masking"]))
def test_every_request_is_legal_fits_stays_cached_and_holds_the_users_words(host, history, plan, window, engine):
    agent, script, asked = converse(host, history, plan, window, engine)
    # The provider counts new text its own way, so a request may be a little over. None may be invalid, or far over.
    assert all("maximum context length" in str(refusal.body) for refusal in script.refused)
    assert max(request.tokens + request["max_tokens"] for request in script.everything) < window * 1.05
    check_cache_and_events(agent, script)
    check_requests_are_kept(script, asked, window)


@settings(max_examples=35)
@given(turns, st.sampled_from([4000, 8000]), bad_summaries, st.sampled_from([1, 4]), st.sampled_from([1, 1.4]))
def test_the_promises_hold_when_summaries_fail_and_the_window_or_the_count_is_wrong(
    host, plan, window, bad, boast, scale
):
    agent, script, asked = converse(host, [], plan, window * boast, summaries=bad, real_window=window, scale=scale)
    assert not [refusal for refusal in script.refused if "invalid" in str(refusal.body)]
    check_cache_and_events(agent, script)
    check_requests_are_kept(script, asked, window / scale)


@settings(max_examples=30)
@given(turns, st.sampled_from([4000, 8000]), bad_summaries, st.lists(st.sampled_from([1, 3, 50]), min_size=6))
def test_the_promises_hold_when_summaries_are_slow_or_late(host, plan, window, bad, delays):
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr("turngraph.core.background.HEAD_START_SECONDS", 0)
        agent, script, asked = converse(host, [], plan, window, summaries=bad, delays=delays)
    assert not [refusal for refusal in script.refused if "invalid" in str(refusal.body)]
    check_cache_and_events(agent, script)
    check_requests_are_kept(script, asked, window)


@settings(max_examples=15)
@given(turns, st.sampled_from([4000, 8000]), st.data())
def test_whatever_left_the_view_can_be_read_again(host, plan, window, data):
    agent, script, _ = converse(host, [], plan, window)
    messages = transcript(agent)
    seen = script.requests[-1].text
    gone = [m for m in messages[:-1] if m.text.strip() and (spill_of(m) or m.text not in seen)]
    assume(gone)
    message = data.draw(st.sampled_from(gone))
    expected = full_text(message)
    if spill_of(message):
        made = next(c for m in messages for c in getattr(m, "tool_calls", ()) if c["id"] == message.tool_call_id)
        expected = (read if made["name"] == "read" else produce)(**made["args"])
    offset = data.draw(st.integers(0, len(expected) - 1))
    script.will(
        call("recall", query=expected[:100]), call("read_result", ref=ref_of(message), offset=offset, limit=200)
    )
    *_, found, _, page, _ = (
        m.text for m in agent.invoke({"messages": [HumanMessage("look back")]}, THREAD)["messages"]
    )
    assert re.search(r"ref \w{10}", found)
    assert re.sub(r"\A\[characters .*\]\n", "", page) == expected[offset : offset + 200]
