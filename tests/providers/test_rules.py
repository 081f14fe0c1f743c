"""Each rule in which providers differ, through their real clients."""

import asyncio
import json

import pytest
from langchain.chat_models import init_chat_model
from langchain_core.messages import HumanMessage
from langchain_core.runnables import ConfigurableField
from langchain_core.tools import StructuredTool, ToolException, tool

from tests.providers.test_matrix import PICTURE
from tests.support.hosts import both_hosts
from tests.support.talk import THREAD, events, fetch, prose, say, transcript
from tests.support.wire.base import Refusal, Reply, script
from tests.support.wire.clients import CLIENTS
from turngraph import OpenAIChat, Settings, SettingsError, compress, context_report, create_context_agent, steer

FETCH = [("fetch", {"page": 1})]


def refusing(*refusals):
    waiting = list(refusals)

    def step(_):
        if waiting:
            raise waiting.pop(0)
        return Reply("Done.")

    return step


@both_hosts
@pytest.mark.slow
def test_a_thread_passes_through_every_provider_and_no_reasoning_follows_it(build, connect):
    issued = {}
    for name in [*CLIENTS, *list(CLIENTS)[::-1]]:
        replies = Reply("Looking.", FETCH, f"thought of {name}."), Reply("Seen.", thinking=f"thought of {name}.")
        server, client = connect(name, script(*replies))
        server.issued = issued.setdefault(name, {})
        build(model=client).invoke(say("Go on."), THREAD)
        assert not server.refused, name
        sent = json.dumps(server.accepted[-1])
        assert sent.count("thought of") == sent.count(f"thought of {name}."), name


@pytest.mark.parametrize("name", CLIENTS)
@pytest.mark.slow
def test_no_block_however_odd_stops_a_thread(build, connect, name):
    odd = [
        {"type": "file", "url": "file:///main.rs", "mime_type": "text/x-rust"},
        {"type": "image", "base64": "AAAA", "mime_type": "image/svg+xml"},
        {"type": "audio", "base64": "AAAA", "mime_type": "audio/ogg"},
        {"type": "image"},
        {"type": ["?"], "celsius": 21.5},
        {"type": "non_standard", "value": "?"},
        {"type": "search_result"},
    ]
    server, client = connect(name)
    agent = build(model=client)
    for block in odd:
        agent.invoke({"messages": [HumanMessage([{"type": "text", "text": "See."}, block])]}, THREAD)
    assert all(text in json.dumps(server.accepted[-1]) for text in ("main.rs", "21.5"))
    assert any("main.rs" in event["message"] for event in events(agent, "warning"))


@both_hosts
def test_an_image_that_the_provider_refuses_becomes_a_note_and_earlier_images_stay(build, connect):
    def step(body):
        if "BBBB" in json.dumps(body):
            raise Refusal("Could not process image")
        return Reply("Done.")

    server, client = connect("anthropic", step)
    for data in ("AAAA", "BBBB", "CCCC"):
        build(model=client).invoke({"messages": [HumanMessage([{**PICTURE, "base64": data}])]}, THREAD)
    assert len(server.refused) == 1
    assert all(text in json.dumps(server.accepted[-1]) for text in ("AAAA", "left out", "CCCC"))


@pytest.mark.parametrize("name", ["anthropic", "bedrock"])
@pytest.mark.slow
def test_the_image_of_an_error_result_follows_it(build, connect, name):
    def click() -> str:
        raise ToolException

    failing = StructuredTool.from_function(
        click, description="Click.", handle_tool_error=lambda _: [{"type": "text", "text": "No button."}, PICTURE]
    )
    server, client = connect(name, script(Reply(calls=[("click", {})])))
    build([failing], model=client).invoke(say("Click."), THREAD)
    result, *later = server.accepted[-1]["messages"][-1]["content"]
    assert ("AAAA" in json.dumps(result), "AAAA" in json.dumps(later)) == (False, True)


@both_hosts
@pytest.mark.parametrize(
    ("name", "role"), [("anthropic", "user"), ("chat", "user"), ("ollama", "user"), ("mistral", "tool")]
)
@pytest.mark.slow
def test_steering_is_a_user_turn_wherever_one_may_follow_a_result(build, connect, name, role):
    def work() -> str:
        steer(agent, THREAD, "Do not deploy.")
        return "Built."

    server, client = connect(name, script(Reply(calls=[("work", {})])))
    agent = build([work], model=client)
    agent.invoke(say("Build."), THREAD)
    last = server.accepted[-1]["messages"][-1]
    block = last["content"][-1] if isinstance(last["content"], list) else {"text": last["content"]}
    assert (last["role"], "Do not deploy." in block["text"]) == (role, True)


@both_hosts
@pytest.mark.parametrize(
    ("name", "stop"),
    [("anthropic", "refusal"), ("mistral", "model_length"), ("gemini", "SAFETY"), ("bedrock", "guardrail_intervened")],
)
@pytest.mark.slow
def test_the_calls_of_an_unfinished_reply_do_not_run(build, connect, name, stop):
    server, client = connect(name, script(Reply(calls=FETCH, stop=stop)))
    agent = build(model=client)
    agent.invoke(say("Go."), THREAD)
    assert not any("begins" in message.text for message in agent.invoke(say("Again."), THREAD)["messages"])
    assert events(agent, "warning") or events(agent, "truncation")
    assert not server.refused


@both_hosts
def test_a_paused_reply_is_continued_and_stored_as_one(build, connect):
    search = {"type": "server_tool_use", "id": "srvtoolu_1", "name": "web_search", "input": {}}
    server, client = connect(
        "anthropic", script(Reply(stop="pause_turn", extra=[search], thinking="Hm."), Reply("Found."))
    )
    agent = build([{"type": "web_search_20250305", "name": "web_search"}], model=client)
    assert [message.text for message in agent.invoke(say("Search."), THREAD)["messages"]] == ["Search.", "Found."]
    agent.invoke(say("Thanks."), THREAD)
    assert server.accepted[0]["tools"][0]["type"] == "web_search_20250305"
    assert (server.refused, len(events(agent, "step"))) == ([], 3)


@both_hosts
def test_a_tools_extras_reach_the_provider_and_automatic_caching_leaves_three_marks(build, connect):
    server, client = connect(
        "anthropic", script(*[Reply("On.", FETCH)] * 3), model_kwargs={"cache_control": {"type": "ephemeral"}}
    )
    build([tool(extras={"input_examples": [{"page": 1}]})(fetch)], model=client).invoke(say("Go."), THREAD)
    assert server.accepted[0]["tools"][0]["input_examples"] == [{"page": 1}]
    assert json.dumps(server.accepted[-1]).count("cache_control") == 4


@both_hosts
@pytest.mark.parametrize(
    ("name", "block"),
    [
        ("anthropic", {"type": "compaction", "content": "THEIRS"}),
        ("responses", {"type": "compaction", "id": "cmp_1", "encrypted_content": "THEIRS"}),
    ],
)
@pytest.mark.slow
def test_a_providers_own_compaction_starts_the_view_and_the_users_words_follow_it(build, connect, name, block):
    replies = [
        Reply("One."),
        *[Reply(calls=FETCH)] * 3,
        Reply("Going on.", FETCH, "Hm.", extra=[block]),
        Reply(calls=[("fetch", {"page": 2})]),
    ]
    server, client = connect(name, script(*replies))
    agent = build(model=client)
    agent.invoke(say("Never push."), THREAD)
    agent.invoke(say("Read on."), THREAD)
    sent = json.dumps(server.accepted[-1].get("messages") or server.accepted[-1]["input"])
    assert sent.index("THEIRS") < sent.index("Never push.") < sent.index("Read on.")
    assert sent.count('"tool_result"') + sent.count('"function_call_output"') == 2
    assert ("page 2 begins" in sent, server.refused) == (True, [])
    assert [event["trigger"] for event in events(agent, "compaction")] == ["provider"]
    assert events(agent, "step")[-1]["miss"] is None


def test_a_provider_that_edits_the_context_is_not_taken_to_be_cutting_it(build, provider, model):
    provider.scale = 0.1
    agent = build(model=model.model_copy(update={"extra_body": {"context_management": {"edits": []}}}))
    agent.invoke(say(prose(15_000)), THREAD)
    assert not events(agent, "warning")


@both_hosts
def test_geminis_corrupted_signature_is_cured_and_its_bad_key_is_named(build, connect):
    server, client = connect("gemini", script(Reply(calls=FETCH, thinking="Hm."), Reply("Seen.")))
    agent = build(model=client)
    agent.invoke(say("Go."), THREAD)
    server.issued.clear()
    agent.invoke(say("Again."), THREAD)
    assert server.refused == ["Corrupted thought signature."]
    server.step = refusing(Refusal("API key not valid. Please pass a valid API key."))
    with pytest.raises(Exception, match="API key"):
        agent.invoke(say("More."), THREAD)
    assert events(agent, "model_error")[-1]["reason"] == "authentication"


def test_gemini_is_asked_for_a_deferred_tools_arguments_as_text(build, connect):
    server, client = connect(
        "gemini", script(Reply(calls=[("tool_call", {"name": "fetch", "arguments": '{"page": 7}'})]))
    )
    assert "page 7" in build([], model=client, deferred_tools=[fetch]).invoke(say("Go."), THREAD)["messages"][2].text
    bridge = server.accepted[0]["tools"][0]["functionDeclarations"][-1]
    assert bridge["parameters"]["properties"]["arguments"]["type"] == "STRING"


@both_hosts
@pytest.mark.slow
def test_with_previous_response_id_a_compaction_starts_a_new_chain(build, connect):
    server, client = connect(
        "responses", script(*(Reply(calls=[("fetch", {"page": n})]) for n in range(30))), use_previous_response_id=True
    )
    server.window = 8000
    build(model=client, window=8000, model_summaries=False).invoke(say("Go."), THREAD)
    assert not server.refused
    assert 20 < sum("previous_response_id" in body for body in server.accepted) < 30


@pytest.mark.parametrize("name", ["anthropic", "responses", "gemini"])
@pytest.mark.slow
def test_a_streamed_thread_with_thinking_is_summarised_out_of_the_stream(build, connect, name):
    _, client = connect(
        name, lambda body: Reply("THE-SUMMARY" if "Write a summary" in str(body) else prose(300), thinking="Hm.")
    )
    agent = build(model=client, window=6000)

    async def work():
        return [
            chunk.text
            for n in range(14)
            async for chunk, _ in agent.astream(say(f"{n}?"), THREAD, stream_mode="messages")
        ]

    assert "THE-SUMMARY" not in "".join(asyncio.run(work()))
    assert "THE-SUMMARY" in agent.get_state(THREAD).values["compaction"]["handoff"].values()
    assert not events(agent, "retry")


@pytest.mark.slow
def test_the_cap_is_a_sensible_one_and_always_above_the_thinking_budget(build, connect):
    server, plain = connect("anthropic", lambda _: Reply(prose(400)))
    thinker = plain.model_copy(update={"thinking": {"type": "enabled", "budget_tokens": 16_000}})
    build(model=plain, window=None, max_output_tokens=None).invoke(say("Hi."), THREAD)
    for _ in range(8):
        build(model=thinker, summary_model=thinker.model_copy()).invoke(say("Hi."), THREAD)
    assert "summary" in compress(build(model=thinker, summary_model=thinker.model_copy()), THREAD)["stages"]
    assert [body["max_tokens"] for body in server.accepted[:2]] == [16_384, 16_500]
    assert not server.refused


@both_hosts
@pytest.mark.parametrize("name", ["chat", "responses", "mistral"])
@pytest.mark.slow
def test_a_thread_has_a_cache_key_of_its_own_until_a_server_refuses_it(build, connect, name):
    server, client = connect(name)
    agent = build(model=client)
    for thread in "aab":
        agent.invoke(say("Hi."), {"configurable": {"thread_id": thread}})
    first, second, other = (body["prompt_cache_key"] for body in server.accepted)
    assert first == second != other
    server.step = refusing(Refusal("Unrecognized request argument supplied: prompt_cache_key"))
    agent.invoke(say("Hi."), THREAD)
    assert "prompt_cache_key" not in server.accepted[-1]


@both_hosts
def test_a_fallback_gets_a_request_of_its_own_and_bound_options_reach_the_wire(build, connect):
    first, claude = connect("anthropic", script(Reply("Looking.", FETCH, "Hm.")))
    second, gpt = connect("chat")
    replies = first.step
    first.step = lambda body: refusing(Refusal("Overloaded", 529))(body) if first.accepted else replies(body)
    agent = build(model=claude.bind(top_k=5).with_fallbacks([gpt.bind(seed=7)]))
    assert agent.invoke(say("Go."), THREAD)["messages"][-1].text == "Done."
    assert (first.accepted[0]["top_k"], second.accepted[0]["seed"], len(first.refused)) == (5, 7, 1)
    assert not any(word in json.dumps(second.accepted) for word in ("Hm.", "cache_control"))


@both_hosts
def test_a_configurable_model_follows_the_runs_config(build, connect):
    server, client = connect("chat")
    by_field = client.configurable_fields(model_name=ConfigurableField(id="model"))
    for model in (init_chat_model(base_url=server.url, api_key="none"), by_field):
        for name in ("gpt-4o", "gpt-4.1"):
            build(model=model).invoke(say("Hi."), {"configurable": {"thread_id": "t", "model": name}})
    assert [body["model"] for body in server.accepted] == ["gpt-4o", "gpt-4.1"] * 2
    assert len(transcript(build())) == 8


def test_a_name_with_a_providers_prefix_gets_its_client_and_any_other_keeps_its_meaning(connect, provider, monkeypatch):
    server, _ = connect("anthropic")
    monkeypatch.setenv("ANTHROPIC_BASE_URL", server.url)
    monkeypatch.setenv("ANTHROPIC_API_KEY", "none")
    create_context_agent("anthropic:claude-haiku-4-5").invoke(say("Hi."))
    for name in ("llama3:8b", "openai:gpt-4o"):
        create_context_agent(name, settings=Settings(base_url=provider.url)).invoke(say("Hi."))
    assert [body["model"] for body in (*server.accepted, *provider.requests)] == [
        "claude-haiku-4-5",
        "llama3:8b",
        "openai:gpt-4o",
    ]
    with pytest.raises(SettingsError, match=r"langchain.cohere"):
        create_context_agent("cohere:command-r")


@pytest.mark.parametrize(("name", "window"), [("gpt-4.1", 1_047_576), ("claude-haiku-4-5", 200_000)])
def test_the_window_of_a_well_known_name_is_known(build, provider, name, window):
    agent = build(model=OpenAIChat(model=name, base_url=provider.url), window=None)
    agent.invoke(say("Hi."), THREAD)
    assert (context_report(agent, THREAD).window, events(agent, "warning")) == (window, [])
