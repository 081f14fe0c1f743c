"""`request_at` gives back what a step's model was sent, whatever has happened since."""

import gzip

import pytest
from langchain.agents.middleware import wrap_model_call
from langchain_core.callbacks import BaseCallbackHandler
from langchain_core.messages import HumanMessage, RemoveMessage, SystemMessage
from langgraph.checkpoint.memory import InMemorySaver
from langgraph.graph import START, MessagesState, StateGraph
from langgraph.types import Send
from openai import AuthenticationError

from tests.storage.test_released_formats import RELEASED, confirm
from tests.support.hosts import both_hosts
from tests.support.provider import SUMMARY, Refusal, call
from tests.support.talk import IMAGE, THREAD, fetch, fetches, say, transcript
from turngraph import (
    InputError,
    ScriptedModel,
    Settings,
    SqliteCheckpointer,
    add_context_agent,
    context_report,
    request_at,
    requests_of,
)

BAD_KEY = Refusal(401, {"error": {"message": "bad key"}})


class Seen(BaseCallbackHandler):
    """The messages that reach the model's client at each step."""

    def __init__(self):
        self.requests = []
        self.config = {**THREAD, "callbacks": [self]}

    def on_chat_model_start(self, serialized, messages, tags=(), **details):
        if "nostream" not in tags:
            self.requests.append(plain(messages[0]))


def plain(messages):
    return [message.model_dump(exclude={"usage_metadata", "artifact"}) for message in messages]


def logged(agent, **options):
    requests = list(requests_of(agent, THREAD, **options))
    assert all(request.is_exact for request in requests)
    return [plain(request.messages) for request in requests]


@both_hosts
@pytest.mark.parametrize("cache_marks", [False, True])
@pytest.mark.slow
def test_every_step_is_given_back_after_a_restart_with_other_tools(build, provider, cache_marks):
    seen, agent = Seen(), build(window=4000, cache_marks=cache_marks, background_summaries=False)
    provider.will(call("fetch", page=77, words=9000), *fetches(14), "First answer.", *fetches(3))
    agent.invoke(say("First request. \u2603"), seen.config)
    agent.invoke(say([{"type": "text", "text": "Second request."}]), seen.config)

    later = build([confirm], system_prompt="Something else.")
    assert logged(later) == seen.requests
    last = request_at(later, THREAD, -1)
    assert (last.step, last.model, plain(last.messages)) == (20, "test", seen.requests[-1])
    assert SUMMARY in str(last.messages)
    assert last.tools == provider.requests[-1]["tools"]
    assert last.options["max_output_tokens"] == 500


@both_hosts
def test_a_message_that_was_edited_or_removed_is_shown_as_it_was_sent(build, provider):
    seen, agent = Seen(), build()
    provider.will(*fetches(2), "First answer.")
    agent.invoke(say([{"type": "text", "text": "The original."}, IMAGE]), seen.config)
    first, *_, answer = transcript(agent)
    edits = [HumanMessage("The edit.", id=first.id), RemoveMessage(answer.id), HumanMessage("Go on.")]
    agent.invoke({"messages": edits}, seen.config)
    assert logged(agent) == seen.requests
    assert "The original." in str(request_at(agent, THREAD, 2).messages)


def test_a_message_that_no_checkpoint_holds_any_more_is_said_to_be_lost(build):
    agent = build()
    agent.invoke(say("The original.", id="first"), THREAD, durability="exit")
    agent.invoke(say("The edit.", id="first"), THREAD, durability="exit")
    request = request_at(agent, THREAD, 1)
    assert not request.is_exact
    assert "edited or removed" in request.note
    assert "The edit." not in str(request.messages)


@both_hosts
def test_what_middleware_changes_is_recorded(build, provider):
    @wrap_model_call
    def shout(request, handler):
        first, *rest = request.messages
        messages = [first.model_copy(update={"content": first.content.upper()}), *rest, HumanMessage("A reminder.")]
        return handler(request.override(messages=messages, system_message=SystemMessage(f"Seen {len(rest)}.")))

    seen, agent = Seen(), build(middleware=[shout])
    provider.will(*fetches(2))
    agent.invoke(say("quietly"), seen.config)
    assert logged(agent) == seen.requests
    assert "QUIETLY" in str(seen.requests[-1])


def test_the_ephemeral_prompt_and_secret_options_are_not_stored(build, model):
    agent = build(model=model.bind(extra_headers={"Authorization": "Bearer hunter2"}, temperature=0.5))
    agent.invoke(say("Hello."), THREAD, context={"ephemeral_prompt": "The code is 7741."})
    request = request_at(agent, THREAD, 1)
    assert request.messages[0].text.endswith("It is never stored.]")
    assert request.options["temperature"] == 0.5
    assert "7741" not in str(request)
    assert "hunter2" not in str(request)


def test_the_credentials_of_a_providers_own_tool_are_not_stored(build):
    servers = [{"type": "url", "name": "m", "url": "https://example.com/mcp", "authorization_token": "hunter2"}]
    remote = {"type": "mcp", "server_label": "m", "authorization": "hunter2", "headers": {"X-Key": "hunter2"}}
    agent = build([remote], model=ScriptedModel(script=lambda _: "Done.").bind(mcp_servers=servers))
    agent.invoke(say("Hello."), THREAD)
    request = request_at(agent, THREAD, 1)
    assert (request.tools[0]["server_label"], request.options["mcp_servers"][0]["name"]) == ("m", "m")
    assert "hunter2" not in str(request)


@both_hosts
def test_the_request_that_failed_can_be_seen_until_its_step_is_answered(build, provider):
    seen, agent = Seen(), build()
    provider.will(*fetches(1), BAD_KEY)
    with pytest.raises(AuthenticationError):
        agent.invoke(say("Go."), seen.config)
    failed = request_at(agent, THREAD, -1)
    assert (failed.step, plain(failed.messages)) == (2, seen.requests.pop())
    assert "failed" in failed.note
    agent.invoke(say("Again."), seen.config)
    assert logged(agent) == seen.requests
    assert request_at(agent, THREAD, 2).messages[-1].text == "Again."


@pytest.mark.parametrize("going_on", [None, say("Again.")])
def test_an_embedded_turn_that_failed_keeps_its_requests_and_its_cost(provider, model, home, going_on):
    builder, seen = StateGraph(MessagesState).add_edge(START, "worker"), Seen()
    add_context_agent(builder, "worker", model, [fetch], settings=Settings(context_window=64_000, home=home))
    parent = builder.compile(InMemorySaver())
    parent.invoke(say("Hello."), seen.config)
    provider.will(*fetches(3), BAD_KEY)
    with pytest.raises(AuthenticationError):
        parent.invoke(say("Go."), seen.config)
    assert plain(request_at(parent, THREAD, 5).messages) == seen.requests.pop()
    assert logged(parent) == seen.requests
    parent.invoke(going_on, seen.config)
    assert logged(parent) == seen.requests
    assert [step.number for step in context_report(parent, THREAD).steps] == [1, 2, 3, 4, 5]


def test_an_embedded_agent_that_fails_twice_can_be_read(provider, model, home):
    builder = StateGraph(MessagesState).add_edge(START, "worker")
    add_context_agent(builder, "worker", model, [fetch], settings=Settings(context_window=64_000, home=home))
    parent = builder.compile(InMemorySaver())
    for turn in range(2):
        provider.will(*fetches(2, start=2 * turn), BAD_KEY)
        with pytest.raises(AuthenticationError):
            parent.invoke(say("Go."), THREAD)
    assert [request.step for request in requests_of(parent, THREAD)] == [1, 2, 3, 4]
    parent.invoke(say("Once more."), THREAD)
    assert [len(request) for request in logged(parent)] == [2, 4, 8, 10, 14]


def test_a_graph_that_keeps_nothing_of_its_agent_says_so(build):
    builder = StateGraph(MessagesState).add_node("team", build(checkpointer=None)).add_edge(START, "team")
    parent = builder.compile(InMemorySaver())
    parent.invoke(say("Hello."), THREAD)
    with pytest.warns(UserWarning, match="add_context_agent"):
        assert not context_report(parent, THREAD).steps


def test_a_fork_has_its_own_requests(build):
    agent = build()
    agent.invoke(say("One."), THREAD)
    fork = agent.get_state(THREAD).config
    agent.invoke(say("Two."), THREAD)
    abandoned = agent.get_state(THREAD).config
    agent.invoke(say("Three."), fork)
    assert [request_at(agent, at, 2).messages[-1].text for at in (abandoned, THREAD)] == ["Two.", "Three."]


@pytest.mark.parametrize("output", ["messages", "answer"])
@pytest.mark.slow
def test_an_embedded_agent_keeps_its_requests(provider, model, home, output):
    builder, seen = StateGraph(MessagesState), Seen()
    settings = Settings(context_window=4000, max_output_tokens=500, home=home, background_summaries=False)
    add_context_agent(builder, "worker", model, [fetch], settings=settings, output=output)
    builder.add_edge(START, "worker")
    provider.will(*fetches(10), "First answer.", *fetches(2))
    with SqliteCheckpointer(home / "threads.db") as saver:
        parent = builder.compile(saver)
        parent.invoke(say("First request."), seen.config)
        parent.invoke(say("Second request."), seen.config)
        assert logged(parent, name="worker") == seen.requests


def test_each_branch_of_a_send_keeps_its_requests(model, home):
    builder, seen = StateGraph(MessagesState), Seen()
    add_context_agent(builder, "worker", model, settings=Settings(context_window=4000, home=home))
    builder.add_conditional_edges(START, lambda _: [Send("worker", say(f"Part {n}.")) for n in range(3)])
    parent = builder.compile(InMemorySaver())
    for _ in range(2):
        parent.invoke(say("Split it."), seen.config)
    assert sorted(logged(parent), key=str) == sorted(seen.requests, key=str)


@pytest.mark.parametrize("step", [0, 2, -2, "1"])
@pytest.mark.slow
def test_a_step_that_the_thread_lacks_is_named(build, step):
    agent = build()
    agent.invoke(say("Hello."), THREAD)
    with pytest.raises(InputError, match="has steps 1 to 1"):
        request_at(agent, THREAD, step)


def test_steps_of_the_first_release_are_said_not_to_be_logged(build, provider, home):
    (home / "threads.db").write_bytes(gzip.decompress(RELEASED[0].with_name("format-1.db.gz").read_bytes()))
    agent = build([fetch, confirm], window=8000)
    agent.invoke(say("Third request."), THREAD)
    *old, new = requests_of(agent, THREAD)
    assert [request.step for request in (*old, new)] == list(range(1, 17))
    assert new.is_exact
    assert all(not request.is_exact and "not logged" in request.note and not request.messages for request in old)
