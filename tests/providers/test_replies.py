"""A reply that failed, or that answers only the end of the request, is never passed off as good."""

import pytest
from langchain.agents import create_agent
from langchain.agents.middleware import wrap_model_call
from langchain_core.exceptions import ModelAPIError

from tests.support.hosts import both_hosts
from tests.support.talk import THREAD, events, prose, say, transcript
from tests.support.wire.base import Reply, script, tokens
from turngraph import ContextMiddleware, ContextWindowError, OpenAIChat, Settings, ask_aside, compress

FETCH = [("fetch", {"page": 1})]


@both_hosts
@pytest.mark.parametrize(
    ("name", "stop"),
    [
        ("anthropic", "schema_enforcement_failed"),
        ("deepseek over OpenAIChat", "insufficient_system_resource"),
        ("gemini", "MALFORMED_FUNCTION_CALL"),
        ("bedrock", "malformed_model_output"),
        ("chat", "a_reason_of_next_year"),
    ],
)
@pytest.mark.slow
def test_a_failed_reply_is_asked_for_again_and_its_calls_do_not_run(build, connect, name, stop):
    _, client = connect(name, script(Reply("It is safe to delete the", FETCH, stop=stop)))
    agent = build(model=client)
    assert [message.text for message in agent.invoke(say("Go."), THREAD)["messages"]] == ["Go.", "Done."]
    (discarded,) = events(agent, "warning")
    assert stop in discarded["message"]
    assert discarded["usage"]["prompt_tokens"] > 0


@both_hosts
def test_a_reply_that_keeps_failing_is_an_error_or_goes_to_the_fallback(build, connect):
    _, failing = connect("chat", lambda _: Reply("Half a", stop="error"))
    with pytest.raises(ModelAPIError, match="'error'"):
        build(model=failing).invoke(say("Go."), THREAD)
    assert [message.text for message in transcript(build())] == ["Go."]
    _, spare = connect("anthropic")
    assert build(model=failing.with_fallbacks([spare])).invoke(None, THREAD)["messages"][-1].text == "Done."


def test_a_failed_reply_is_no_answer_to_an_aside_either(build, connect):
    _, client = connect("chat", script(Reply("Hello."), Reply("Half a", stop="error"), Reply("A title.")))
    agent = build(model=client)
    agent.invoke(say("Hi."), THREAD)
    assert ask_aside(agent, THREAD, "Give this thread a title.").text == "A title."


@pytest.mark.parametrize("stop", ["eos", "eos_token", "end_turn", "STOP", "stopstop"])
@pytest.mark.slow
def test_other_servers_words_for_a_whole_reply_are_good(build, connect, stop):
    _, client = connect("chat", script(Reply("Whole.", stop=stop)))
    assert build(model=client).invoke(say("Go."), THREAD)["messages"][-1].text == "Whole."


def reporting(connect, read):
    """A local server whose usage gives `read(body, size)`. It answers "CUT" when that is less than it was sent."""
    server, _ = connect("chat")
    answer = server.answer

    def answer_with_usage(path, body):
        whole = answer(path, body)
        size = whole["usage"]["prompt_tokens"]
        whole["usage"] = {"prompt_tokens": read(body, size), "completion_tokens": 1}
        if whole["usage"]["prompt_tokens"] < size:
            whole["choices"][0]["message"]["content"] = "CUT"
        return whole

    server.answer = answer_with_usage
    return server, OpenAIChat(model="my-llama", base_url=server.url)


def drop_whole_messages(body, size):
    for message in body["messages"][1:-1]:
        if size > 5000:
            size -= tokens(message)
    return size


@both_hosts
@pytest.mark.parametrize(
    ("read", "most_unnoticed"),
    [(lambda _, size: min(size, 4096), 1), (lambda _, size: min(size, 5000), 1), (drop_whole_messages, 4)],
    ids=["at 4096", "at 5000", "by whole messages"],
)
@pytest.mark.slow
def test_requests_are_fitted_to_a_server_that_drops_their_start(build, connect, read, most_unnoticed):
    server, model = reporting(connect, read)
    agent = build(model=model, model_summaries=False)
    answers = [agent.invoke(say(prose(500, turn)), THREAD)["messages"][-1].text for turn in range(20)]
    assert answers.count("CUT") <= most_unnoticed
    assert "CUT" not in answers[-8:]
    assert "silent_truncation" in [event["reason"] for event in events(agent, "warning")]
    assert server.usage[-1][0] < 5000


@both_hosts
def test_a_server_too_small_for_the_system_prompt_stops_the_turn(build, connect):
    _, model = reporting(connect, lambda _, size: min(size, 2048))
    with pytest.raises(ContextWindowError, match="window of 2,048"):
        build(model=model, system_prompt=prose(3000)).invoke(say("Go."), THREAD)
    assert len(transcript(build())) == 1


def test_a_summary_model_on_such_a_server_is_given_the_history_in_pieces(build, connect):
    _, summary_model = reporting(connect, lambda _, size: min(size, 4096))
    agent = build(summary_model=summary_model)
    talk = [(role, prose(400, turn)) for turn in range(15) for role in ("user", "ai")]
    agent.invoke({"messages": [*talk, ("user", "Go on.")]}, THREAD)
    assert compress(agent, THREAD)["summary"]["calls"] > 2
    handoff = agent.get_state(THREAD).values["compaction"]["handoff"]
    assert "Done." in str(handoff)
    assert "CUT" not in str(handoff)


def test_a_server_that_drops_old_reasoning_is_not_taken_to_be_cutting(build, connect):
    def without_earlier_reasoning(body, size):
        is_new_turn = body["messages"][-1]["role"] == "user"
        return size - sum(tokens(each.get("reasoning_content")) for each in body["messages"] if is_new_turn)

    server, model = reporting(connect, without_earlier_reasoning)
    server.step = script(*[Reply(calls=FETCH, thinking=prose(3000))] * 2)
    agent = build(model=model.model_copy(update={"model": "deepseek-r1"}))
    for text in (prose(1500), "Again."):
        agent.invoke(say(text), THREAD)
    assert server.usage[-1][0] > 6000
    assert not events(agent, "warning")


def test_later_middleware_that_shortens_the_request_is_not_taken_for_the_server(connect):
    @wrap_model_call
    def only_the_last(request, handler):
        return handler(request.override(messages=request.messages[-1:]))

    server, model = reporting(connect, lambda _, size: size)
    agent = create_agent(model, middleware=[ContextMiddleware(settings=Settings(context_window=64_000)), only_the_last])
    agent.invoke({"messages": [("user", prose(20_000)), ("ai", "Read."), ("user", prose(1500))]})
    assert len(server.accepted) == 1
