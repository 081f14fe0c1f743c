"""MCP servers that hang, instruct, change their tools and send audio."""

import asyncio
import json
import sys

import pytest
from langchain_mcp_adapters.client import MultiServerMCPClient

from tests.support.hosts import both_hosts
from tests.support.provider import call, calls
from tests.support.talk import ROOT, THREAD, say, transcript
from tests.tools.test_mcp_calls import ARGUMENTS, echo_tools
from turngraph import Settings
from turngraph.tools.mcp import mcp_tools
from turngraph.tools.mcp_files import configured_servers

LIVELY = {"command": sys.executable, "args": [str(ROOT / "tests/support/mcp_echo.py"), "--lively"]}


def bridged(name, **arguments):
    return calls(("tool_call", {"name": f"s__{name}", "arguments": arguments}))


@pytest.fixture
def turn(build, provider):
    """Run one turn with a server that is configured as on the command line, and return the results."""

    async def work(entry):
        async with mcp_tools(Settings(mcp_servers={"s": LIVELY | entry}), pytest.fail) as tools:
            run.agent = build(deferred_tools=tools)
            await run.agent.ainvoke(say("go"), THREAD)

    def run(*replies, **entry):
        provider.will(*replies)
        asyncio.run(work(entry))
        return provider.requests[-1].results

    return run


@both_hosts
@pytest.mark.slow
def test_a_call_that_hangs_times_out_and_is_cancelled(turn):
    hung, after = turn(bridged("hang"), bridged("cancelled"), tool_timeout_sec=2)  # The second call must beat it.
    assert "no answer in 2 seconds" in hung
    assert after == "1 cancelled"


@both_hosts
def test_a_call_times_out_in_the_library_too(build, provider):
    tools = asyncio.run(MultiServerMCPClient({"s": {**LIVELY, "transport": "stdio"}}).get_tools())
    (hang,) = (tool for tool in tools if tool.name == "hang")
    hang.metadata = {"timeout_seconds": 0.5}
    provider.will(call("hang"))
    assert build([hang]).invoke(say("go"), THREAD)["messages"][2].status == "error"
    assert "no answer in 0.5 seconds" in provider.requests[-1].last


def test_the_servers_instructions_are_in_the_listing_and_beside_each_schema(turn, provider):
    (described,) = turn(calls(("tool_describe", {"name": "s__echo"})))
    assert "Amounts are in cents." in described
    assert json.dumps(provider.requests[0]["tools"]).count("Amounts are in cents.") == 1


@pytest.mark.slow
def test_a_tool_that_a_call_adds_can_be_called_at_the_next_step(turn):
    before, _, after = turn(bridged("balance"), bridged("sign_in"), bridged("balance"))
    assert before.startswith("Error")
    assert not after.startswith("Error")


@both_hosts
def test_a_destructive_tool_waits_for_approval(turn):
    assert turn(bridged("remove")) == []
    assert turn.agent.get_state(THREAD).interrupts[0].value["action_requests"][0]["name"] == "s__remove"


def test_a_server_inherits_no_providers_key(turn, monkeypatch):
    monkeypatch.setenv("ANTHROPIC_API_KEY", "sk-made-up")
    (started_with,) = turn(bridged("started_with"))
    assert "PATH" in started_with
    assert "sk-made-up" not in started_with


@both_hosts
def test_audio_comes_with_the_text_beside_it(build, provider):
    content = [
        {"type": "text", "text": "The van comes at nine."},
        {"type": "audio", "mimeType": "audio/wav", "data": "AAAA"},
    ]
    provider.will(call("reply", result={"content": content}))
    agent = build(echo_tools())
    agent.invoke(say("go"), THREAD)
    assert transcript(agent)[2].status == "success"
    assert provider.requests[-1].messages[-1]["content"][-1]["input_audio"] == {"data": "AAAA", "format": "wav"}
    assert "The van comes at nine." in provider.requests[-1].text


@both_hosts
@pytest.mark.parametrize("has_interceptor", [False, True])
def test_an_argument_named_runtime_or_config_reaches_the_server_in_either_host(build, provider, has_interceptor):
    async def pass_on(request, handler):
        return await handler(request)

    provider.will(calls(("echo", ARGUMENTS)))
    build(echo_tools(tool_interceptors=[pass_on] if has_interceptor else [])).invoke(say("go"), THREAD)
    assert json.loads(provider.requests[-1].last) == ARGUMENTS


@pytest.mark.parametrize(
    ("name", "text"),
    [
        ("mcp.json", '```json\n{"mcpServers": {"s": {"command": "npx", "args": ["a\u00a0b"]}}}\n```\n'),
        ("mcp.json", '{\n\u00a0\u00a0"mcpServers": {"s": {"command": " npx ", "args": ["a\u00a0b"]}}}'),
        ("config.toml", "```toml\n[mcp_servers.s]\ncommand =\u00a0\"npx\"\nargs = ['a\u00a0b']\n```"),
    ],
)
def test_a_config_that_was_copied_from_a_web_page_is_read(tmp_path, name, text):
    (tmp_path / name).write_bytes(text.encode())
    (connection,) = configured_servers(Settings(mcp_config=tmp_path / name), pytest.fail)["s"].connections
    assert (connection["command"], connection["args"]) == ("npx", ["a\u00a0b"])


def test_an_empty_config_is_said_to_have_no_servers(tmp_path):
    (path := tmp_path / "mcp.json").touch()
    warnings = []
    assert configured_servers(Settings(mcp_config=path), warnings.append) == {}
    assert warnings == [f'{path}: has no "mcpServers" or "servers" object']
