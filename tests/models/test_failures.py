"""Each kind of provider error, through a real HTTP round trip."""

import socket
import threading
from types import SimpleNamespace

import openai
import pytest
from langchain_core.messages import AIMessage

from tests.support.hosts import both_hosts
from tests.support.provider import CutStream, Refusal
from tests.support.talk import IMAGE, THREAD, events, fetches, history, prose, say, transcript
from turngraph import ContextWindowError, OpenAIChat, context_report


def error(message, **fields):
    return {"error": {"message": message, **fields}}


@pytest.fixture
def meet(build, provider):
    """Run one turn on about 13,000 tokens of history, with the provider refusing the first request."""

    def run(*refusals, stream_mode="values", **options):
        run.agent = build(**{"max_output_tokens": 4000, **options})
        provider.will(*refusals)
        list(run.agent.stream({"messages": [*history(28), ("user", "go on")]}, THREAD, stream_mode=stream_mode))
        return run.agent

    return run


@pytest.mark.parametrize(
    ("status", "body", "limit"),
    [
        (
            400,
            error("This model's maximum context length is 9000 tokens. Your messages resulted in 13100 tokens."),
            9000,
        ),
        (400, error("prompt is too long: 13100 tokens > 9000 maximum"), 9000),
        (400, error("The input token count (13,100) exceeds the maximum number of tokens allowed (9,000)."), 9000),
        (500, error("request exceeds the available context size", n_prompt_tokens=13100, n_ctx=9000), 9000),
        (400, "The model is loaded with context length of only 9000 tokens; provide a shorter input.", 9000),
        (400, error("This model's maximum prompt length is 9000 but the request contains 13100 tokens."), 9000),
        (400, error("Range of input length should be [1, 9000]"), 9000),
        (422, {"error": "`inputs` tokens + `max_new_tokens` must be <= 9000. Given: 13100 `inputs` tokens"}, 9000),
        (400, {"errorMessage": "Input is too long for this model."}, None),
        (400, error("Shorten it.", code="context_length_exceeded"), None),
        (400, error("max_tokens must be at least 1, got -77."), None),
        (400, error("输入长度超过了模型的上限"), None),
        (413, error("Too many tokens in the conversation"), None),
        (None, error("Your input exceeds the context window."), None),
    ],
)
@pytest.mark.slow
def test_an_overflow_is_compacted_and_its_limit_remembered(meet, provider, status, body, limit):
    agent = meet(Refusal(status, body), stream_mode="messages")
    assert events(agent, "compaction")[0]["trigger"] == "overflow"
    assert provider.requests[-1].tokens < 9000 - provider.requests[-1]["max_tokens"]
    assert context_report(agent, THREAD).window == (limit or 64_000)


@both_hosts
@pytest.mark.slow
def test_a_window_set_too_high_is_learnt_once(build, provider):
    agent = build(window=100_000)
    provider.window = 5000
    provider.will(*fetches(60))
    agent.invoke(say("go"), THREAD)
    assert len(provider.refused) == 1


def test_input_plus_output_lowers_the_cap_while_useful_room_remains(meet, provider):
    said = "input length and `max_tokens` exceed context limit: 13000 + 4000 > {}"
    agent = meet(Refusal(400, error(said.format(15_000))))
    assert 1500 < provider.requests[-1]["max_tokens"] <= 2000
    assert not events(agent, "compaction")


def test_input_plus_output_compacts_when_no_useful_room_remains(meet):
    agent = meet(Refusal(400, error("input length and `max_tokens` exceed context limit: 13000 + 4000 > 13100")))
    assert events(agent, "compaction")[0]["changed"]


@pytest.mark.parametrize(
    "body",
    [
        error("max_tokens is too large: 4000. This model supports at most 1024 completion tokens."),
        {"detail": "max_tokens exceeds server limit (1024)"},
        error("max_tokens: 4000 > 1024, which is the maximum allowed number of output tokens"),
    ],
)
def test_a_cap_above_the_servers_is_lowered_for_good_and_history_is_left_alone(meet, provider, body):
    agent = meet(Refusal(400, body))
    agent.invoke(say("again"), THREAD)
    assert [request["max_tokens"] for request in provider.everything] == [4000, 1024, 1024]
    assert not events(agent, "compaction")


@pytest.mark.parametrize(
    "refusal",
    [
        Refusal(
            429, error("Over your 30,000 input tokens per minute. Reduce the prompt length."), {"Retry-After": "0"}
        ),
        Refusal(429, "Too many tokens, please wait."),
        Refusal(500, "oops"),
        Refusal(529, error("Overloaded")),
        CutStream("half an ans"),
    ],
)
@pytest.mark.slow
def test_a_passing_failure_is_retried_with_the_same_request(meet, provider, refusal):
    agent = meet(refusal, stream_mode="messages")
    assert provider.everything[0] == provider.everything[1]
    assert transcript(agent)[-1].text == "Done."
    assert len(events(agent, "retry")) == 1


def test_retry_after_is_honoured(meet, provider, monkeypatch):
    waits = []
    monkeypatch.setattr(
        "turngraph.core.effects.time", SimpleNamespace(sleep=lambda s: waits.append((s, len(provider.everything))))
    )
    meet(Refusal(429, "slow", {"Retry-After": "37"}))
    assert (waits, len(provider.everything)) == ([(37, 1)], 2)


@pytest.mark.parametrize(
    "refusals",
    [
        [
            Refusal(
                413, error("Request too large for this model on tokens per minute (TPM): Limit 5000, Requested 13000")
            )
        ],
        [Refusal(429, error("Check your plan and billing.", code="insufficient_quota"))],
        [Refusal(429, error("Extra usage is required for long context requests."))],
        [Refusal(429, "slow down", {"Retry-After": "86400"})],
        [Refusal(400, error("Invalid 'tools': array too long.", code="array_above_max_length"))],
        [Refusal(401, error("bad key"))],
        [Refusal(500, "oops")] * 4,
    ],
)
@pytest.mark.slow
def test_what_compaction_cannot_cure_reaches_the_caller_and_the_thread_stays_usable(meet, provider, refusals):
    with pytest.raises(openai.APIStatusError):
        meet(*refusals)
    assert len(provider.everything) == len(refusals)
    assert meet.agent.invoke(None, THREAD)["messages"][-1].text == "Done."
    assert provider.requests[-1] == provider.everything[0]


@both_hosts
@pytest.mark.slow
def test_the_long_context_tier_compacts_only_above_the_standard_window(build, provider):
    agent = build(window=1_000_000)
    provider.will(Refusal(429, error("Extra usage is required for long context requests.")))
    agent.invoke({"messages": [*history(40, words=5000), ("user", "go on")]}, THREAD)
    assert provider.everything[0].tokens > 200_000 > provider.requests[-1].tokens


@both_hosts
@pytest.mark.slow
def test_too_many_bytes_drops_old_images_first(build, provider):
    def screenshot():
        return [IMAGE]

    agent, provider.max_bytes = build([screenshot]), 150_000
    provider.will(*({"content": None, "tool_calls": c["tool_calls"]} for c in fetches(5)))
    for reply in provider.replies:
        reply["tool_calls"][0]["function"] = {"name": "screenshot", "arguments": "{}"}
    agent.invoke(say("go"), THREAD)
    (compaction,) = events(agent, "compaction")
    assert (compaction["trigger"], compaction["stages"], compaction["removed"]) == ("payload", ["strip_media"], [])
    assert IMAGE in provider.requests[-1].messages[-1]["content"]


@both_hosts
def test_void_thinking_is_dropped_and_the_request_retried(build, provider):
    details = [{"format": "anthropic-claude-v1", "signature": "s"}]
    provider.will(Refusal(400, error("Invalid `signature` in `thinking` block.")))
    earlier = AIMessage("Hello.", additional_kwargs={"reasoning_details": details})
    build().invoke({"messages": ["hi", earlier, "go"]}, THREAD)
    assert ["reasoning_details" in request.messages[2] for request in provider.everything] == [True, False]


@both_hosts
def test_with_compression_off_nothing_shrinks_and_the_error_names_the_ways_out(meet, build, provider):
    with pytest.raises(ContextWindowError, match=r"compression is off.*compress.*new thread.*larger window"):
        meet(Refusal(400, error("prompt is too long")), compression_enabled=False)
    with pytest.raises(ContextWindowError, match="compression is off"):
        build(window=4000, compression_enabled=False).invoke(say(prose(10)), THREAD)
    assert len(provider.everything) == 1


@both_hosts
@pytest.mark.slow
def test_a_timeout_is_retried(build, provider):
    answered = threading.Event()
    provider.will(lambda _: answered.wait(30) and "late")
    agent = build(model=OpenAIChat(model="test", base_url=provider.url, timeout=2))
    assert agent.invoke(say("go"), THREAD)["messages"][-1].text == "Done."
    answered.set()
    assert events(agent, "retry")[0]["reason"] == "timeout"


@both_hosts
def test_a_dead_endpoint_is_an_error_and_the_users_message_is_kept(build, provider):
    with socket.socket() as unused:
        unused.bind(("127.0.0.1", 0))
        dead = OpenAIChat(model="test", base_url=f"http://127.0.0.1:{unused.getsockname()[1]}")
        with pytest.raises(openai.APIConnectionError):
            build(model=dead).invoke(say("first"), THREAD)
    build().invoke(say("second"), THREAD)
    assert "first" in provider.requests[-1].text
