"""A hook that masks text or chooses a provider governs summaries, the handoff, `compress` and asides too."""

import asyncio
import re

import pytest
from langchain.agents import create_agent
from langchain.agents.middleware import (
    AgentMiddleware,
    ModelRetryMiddleware,
    PIIMiddleware,
    wrap_model_call,
    wrap_tool_call,
)
from langgraph.checkpoint.memory import InMemorySaver
from langgraph.config import get_config

from tests.support.hosts import both_hosts
from tests.support.provider import SUMMARY, Provider, Refusal, call
from tests.support.talk import THREAD, events, fetch, prose, say
from turngraph import ContextMiddleware, ContextState, OpenAIChat, Settings, acompress, ask_aside, compress

EMAIL = "ann.lee@example.com"


class Mask(AgentMiddleware):
    def masked(self, request):
        masked = [m.model_copy(update={"content": m.text.replace(EMAIL, "[email]")}) for m in request.messages]
        return request.override(messages=masked)

    def wrap_model_call(self, request, handler):
        return handler(self.masked(request))

    async def awrap_model_call(self, request, handler):
        return await handler(self.masked(request))


def read_file(path: str) -> str:
    """Read a file."""
    return f"{prose(4000)}\nowner = '{EMAIL}'\n{prose(4000, 1)}"


@pytest.fixture
def regional():
    served = Provider()
    yield served
    served.close()


def talk(agent, provider, turns=12, **options):
    provider.default = prose(500)
    for turn in range(turns):
        agent.invoke(say(f"Part {turn}: write to {EMAIL}. {prose(100, turn)}"), THREAD, **options)


@both_hosts
@pytest.mark.parametrize("background_summaries", [True, False])
@pytest.mark.slow
def test_masked_text_is_in_no_request_of_any_kind(build, provider, background_summaries):
    agent = build([read_file], window=6000, middleware=[Mask()], background_summaries=background_summaries)
    provider.will(call("read_file", path="owner.py"))
    talk(agent, provider, turns=16)
    assert SUMMARY in provider.requests[-1].text
    assert not [event for event in events(agent, "summary") if event["reason"] == "unused"]
    asyncio.run(acompress(agent, THREAD))
    ask_aside(agent, THREAD, "Give this a title.")
    agent.invoke(say("Go on."), THREAD)
    assert SUMMARY in provider.requests[-1].text
    assert "[email]" in provider.summary_requests[0].text
    assert not [request for request in provider.everything if EMAIL in request.text]
    assert not provider.refused


@both_hosts
@pytest.mark.slow
def test_a_ref_to_a_masked_message_still_opens_it(build, provider):
    def noted(page: int) -> str:
        return f"Page {page} is by {EMAIL}.\n{prose(900, page)}"

    def read_first(request):
        return call("read_result", ref=re.search(r"\bref\W{1,2}([0-9a-f]{10})", request.text)[1], limit=40)

    agent = build([noted], window=6000, middleware=[Mask()])
    provider.will(*(call("noted", page=page) for page in range(8)), read_first)
    agent.invoke(say("Go."), THREAD)
    assert "is by [email]" in provider.requests[-1].last


@both_hosts
@pytest.mark.slow
def test_a_routed_users_text_never_reaches_the_default_provider(build, provider, regional):
    @wrap_model_call
    def by_region(request, handler):
        kinds.add(get_config()["metadata"].get("turngraph_call"))
        is_regional = request.runtime.context["region"] == "eu"
        return handler(
            request.override(model=OpenAIChat(model="eu", base_url=regional.url)) if is_regional else request
        )

    kinds = set()
    agent = build(window=6000, middleware=[by_region])
    talk(agent, regional, context={"region": "eu"})
    compress(agent, THREAD, context={"region": "eu"})
    ask_aside(agent, THREAD, "Give this a title.", context={"region": "eu"})
    assert len(regional.summary_requests) >= 2
    assert not provider.everything
    assert kinds == {None, "compaction"}


@pytest.mark.parametrize("is_explicit", [False, True])
@pytest.mark.slow
def test_a_hook_after_the_middleware_routes_a_summary_unless_its_model_was_named(
    provider, regional, model, is_explicit
):
    @wrap_model_call
    def elsewhere(request, handler):
        return handler(request.override(model=OpenAIChat(model="eu", base_url=regional.url)))

    named = OpenAIChat(model="cheap", base_url=provider.url) if is_explicit else None
    ours = ContextMiddleware(settings=Settings(context_window=6000, max_output_tokens=500), summary_model=named)
    agent = create_agent(model, middleware=[ours, elsewhere], state_schema=ContextState, checkpointer=InMemorySaver())
    talk(agent, regional)
    compress(agent, THREAD)
    assert (bool(provider.summary_requests), bool(regional.summary_requests)) == (is_explicit, not is_explicit)
    assert not provider.requests


@both_hosts
def test_a_tool_hook_sees_the_whole_of_a_result_that_is_spilled(build, provider):
    @wrap_tool_call
    def mask(request, handler):
        result = handler(request)
        is_the_file = request.tool_call["name"] == "read_file"
        return result.model_copy(update={"content": result.text.replace(EMAIL, "[email]")}) if is_the_file else result

    agent = build([read_file], window=8000, middleware=[mask])
    provider.will(call("read_file", path="owner.py"), call("recall", query="owner"))
    agent.invoke(say("Who is the owner?"), THREAD)
    assert len(events(agent, "spill")) == 1
    assert "owner = '[email]'" in provider.requests[-1].last


def test_one_middleware_serves_two_agents_with_their_own_models_and_neighbours(provider, regional, model):
    shared = ContextMiddleware(settings=Settings(context_window=64_000))
    first = create_agent(model, [fetch], middleware=[shared], state_schema=ContextState, checkpointer=InMemorySaver())
    other = OpenAIChat(model="other", base_url=regional.url)
    second = create_agent(other, middleware=[ModelRetryMiddleware(), shared])
    provider.will(Refusal(500, "Try again."))
    talk(first, provider, turns=6)
    compress(first, THREAD)
    assert provider.summary_requests
    assert not regional.everything
    second.invoke(say("Hello."))
    assert len(regional.requests) == 1


@pytest.mark.parametrize("host", ["graph", "middleware", "embedded"])
@pytest.mark.parametrize("hook", [Mask(), PIIMiddleware("email")], ids=["wrap_model_call", "PIIMiddleware"])
@pytest.mark.slow
def test_the_question_of_an_aside_and_a_focus_are_masked_too(build, provider, hook):
    agent = build(window=12_000, middleware=[hook], early_compaction=False, background_summaries=False)
    talk(agent, provider, turns=7)
    ask_aside(agent, THREAD, f"Is {EMAIL} right?")
    compress(agent, THREAD, focus=f"letters to {EMAIL}")
    assert "letters to [" in provider.summary_requests[-1].text
    assert not [request for request in provider.everything if EMAIL in request.text]


@both_hosts
@pytest.mark.slow
def test_a_hook_that_routes_by_user_is_told_the_owner_when_a_call_names_nobody(build, provider, regional):
    @wrap_model_call
    def by_user(request, handler):
        is_ann = (request.runtime.context or {}).get("memory_namespace") == "ann"
        return handler(request.override(model=OpenAIChat(model="eu", base_url=regional.url)) if is_ann else request)

    agent = build(window=12_000, middleware=[by_user])
    talk(agent, regional, turns=7, context={"memory_namespace": "ann"})
    ask_aside(agent, THREAD, "Give this a title.")
    compress(agent, THREAD)
    assert regional.summary_requests
    assert not provider.everything
