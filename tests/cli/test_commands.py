"""The command line, as a user runs it: in a process of its own."""

import json
import os
import re
import signal
import socket
import subprocess
import sys
import time

import pexpect
import pytest
from langgraph.graph import START, MessagesState, StateGraph

from tests.support.provider import CutStream, Refusal, call, calls
from tests.support.talk import ROOT, THREAD, python, say
from turngraph import SqliteCheckpointer, add_context_agent

pytestmark = pytest.mark.slow

COMMAND = [sys.executable, "-m", "turngraph"]


@pytest.fixture
def environment(provider, home):
    provider.listed = {"max_model_len": 50_000}
    return {**os.environ, "TURNGRAPH_HOME": str(home), "OPENAI_BASE_URL": provider.url, "TURNGRAPH_MODEL": "test"}


@pytest.fixture
def turngraph(environment, project):
    def run(*arguments, typed="", **variables):
        options = {"input": typed, "env": environment | variables, "cwd": project, "timeout": 120}
        return subprocess.run([*COMMAND, *map(str, arguments)], capture_output=True, text=True, **options)

    return run


def wait_for(path):
    for _ in range(1200):
        if path.exists() and path.read_text():
            return path.read_text()
        time.sleep(0.05)
    raise TimeoutError(path)


def test_help_imports_neither_langgraph_nor_openai():
    code = """
import atexit, sys
atexit.register(lambda: print(sorted({"langgraph", "openai", "langchain_core"} & set(sys.modules))))
from turngraph.cli.main import main
main()
"""
    output = python(code, "--help").stdout
    assert "replay" in output
    assert output.endswith("[]\n")


def test_run_uses_a_tool_and_a_second_process_resumes_with_the_cache_then_report_and_delete(
    turngraph, provider, project
):
    (project / "notes.txt").write_text("the word is pelican")
    provider.will(call("read_file", path="notes.txt"), "It is pelican.")
    first = turngraph("run", "Read notes.txt", "--thread", "a")
    assert (first.returncode, first.stdout) == (0, "It is pelican.\n")
    assert "pelican" in provider.requests[1].last
    paths = provider.requests[0].count_text(f"{ROOT} {project}")  # Their length depends on where the tests run.
    assert provider.requests[0].tokens - paths < 800 + 450  # with memory, the machine, the manual, edits and compact
    second = turngraph("run", "Again", "--thread", "a")
    cached, tokens = (request.tokens for request in provider.requests[1:])
    assert f"context {tokens:,}/50,000 ({tokens / 50_000:.0%}) · cached {cached:,}" in second.stderr

    assert re.search(r"a .* 6 +Read notes.txt", turngraph("threads").stdout)
    assert "tool schemas" in turngraph("report", "a").stdout
    assert "<svg" in (project / "a.html").read_text()
    assert turngraph("threads", "--delete", "a").returncode == 0
    assert "no thread 'a'" in turngraph("report", "a").stderr


@pytest.mark.parametrize(("flags", "typed", "made"), [([], "", []), ([], "n\ny\n", ["b"]), (["--yes"], "", ["a", "b"])])
def test_commands_need_approval_unless_it_is_waived(turngraph, provider, project, flags, typed, made):
    provider.will(calls(("terminal", {"command": "touch a # \x1b[2K"}), ("terminal", {"command": "touch b"})))
    done = turngraph("run", "go", *flags, typed=typed)
    assert [name for name in "ab" if (project / name).exists()] == made
    assert "\x1b" not in done.stderr
    assert done.returncode == 0


@pytest.mark.parametrize(
    ("flags", "variables", "message"),
    [
        (["--model", "gpt-4o-mini"], {"OPENAI_BASE_URL": ""}, "OPENAI_API_KEY"),
        ([], {"OPENAI_BASE_URL": ""}, "no provider is known"),
        ([], {"TURNGRAPH_MODEL": ""}, "--model"),
        (["--base-url", "localhost:1"], {}, "should look like"),
        (["--set", "max_stepz=1"], {}, "did you mean 'max_steps'"),
        (["--window", "abc"], {}, "--window"),
        ([], {}, "refused the key"),
    ],
)
def test_a_mistake_is_one_clear_line(turngraph, provider, flags, variables, message):
    provider.will(Refusal(401, {"error": {"message": "bad key"}}))
    done = turngraph("run", "go", *flags, **variables)
    assert done.returncode != 0
    assert done.stderr.count("\n") == 1
    assert message in done.stderr


def test_a_dead_endpoint_is_one_clear_line(turngraph):
    with socket.socket() as unused:
        unused.bind(("127.0.0.1", 0))
        done = turngraph("run", "go", "--base-url", f"http://127.0.0.1:{unused.getsockname()[1]}/v1")
    assert (done.returncode, done.stderr.count("\n")) == (1, 1)
    assert "cannot reach" in done.stderr


def test_ctrl_c_stops_the_command_and_leaves_the_thread_usable(turngraph, environment, provider, project):
    provider.will(call("terminal", command="echo $$ > pid; exec sleep 600"))
    with subprocess.Popen(
        [*COMMAND, "run", "go", "-y", "--thread", "a"],
        env=environment,
        cwd=project,
        stderr=subprocess.PIPE,
        preexec_fn=lambda: signal.signal(signal.SIGINT, signal.SIG_DFL),  # A shell's background job ignores it.
    ) as run:
        sleeper = int(wait_for(project / "pid"))
        run.send_signal(signal.SIGINT)
        assert b"Traceback" not in run.communicate(timeout=60)[1]
    assert run.returncode == 130
    with pytest.raises(ProcessLookupError):
        os.kill(sleeper, 0)
    assert turngraph("run", "again", "--thread", "a").stdout == "Done.\n"
    assert "interrupted" in provider.requests[-1].results[0]


def test_chat_from_a_pipe_runs_turns_and_commands(turngraph, provider):
    done = turngraph("chat", typed="hello\n/context\n/compress the topic\n/new\n/etc/hosts is what?\n")
    assert done.returncode == 0
    assert "tool schemas" in done.stdout
    assert "nothing to compress" in done.stderr
    assert [len(request.messages) for request in provider.requests] == [2, 2]


def test_chat_at_a_terminal_approves_steers_and_stops(environment, provider, project):
    provider.will(call("terminal", command="until [ -e go ]; do sleep 0.05; done"), "First answer.")
    provider.will(call("terminal", command="echo 1 > started; sleep 600"), "Second answer.")
    variables = environment | {"PROMPT_TOOLKIT_NO_CPR": "1", "TERM": "xterm"}
    chat = pexpect.spawn(COMMAND[0], [*COMMAND[1:], "chat"], env=variables, cwd=project, timeout=60, encoding="utf-8")
    for seen, typed in [
        (">", "work"),
        ("Run this", "y"),
        (r"not\] y", "also do this"),
        ("Sent to the running turn", None),
    ]:
        chat.expect(seen)
        chat.sendline(typed) if typed else (project / "go").touch()
    chat.expect("cached .*\n")
    assert "also do this" in provider.requests[1].last
    chat.sendline("more")
    chat.expect("Run this")
    chat.sendline("y")
    wait_for(project / "started")
    chat.sendintr()
    chat.expect("Stopped")
    chat.sendline("and now")
    chat.expect("Second answer.")
    chat.sendline("/exit")
    chat.expect(pexpect.EOF)
    assert chat.wait() == 0


def test_mcp_servers_become_deferred_tools_and_a_broken_one_is_a_warning(turngraph, provider, home):
    server = {"command": sys.executable, "args": [str(ROOT / "tests/support/mcp_server.py")]}
    (home / "mcp.json").write_text(json.dumps({"mcpServers": {"sums": server, "quits": {"command": "true"}}}))
    (home / "config.toml").write_text('[mcp_servers.missing]\ncommand = "no-such-program"\n')
    provider.will(*(call("tool_call", name="sums__add", arguments={"a": 1, "b": n}) for n in (1, 2)))
    done = turngraph("run", "add")
    assert provider.requests[-1].results == ["2 (call 1)", "3 (call 2)"]
    assert all(f"the MCP server {name} did not start" in done.stderr for name in ("quits", "missing"))
    assert "Traceback" not in done.stderr


def test_prompt_shows_each_block_and_why_others_are_absent(turngraph, provider, project):
    (project / "AGENTS.md").write_text("Use [bold]tabs.")
    (project / "CLAUDE.md").write_text("x")
    done = turngraph("prompt")
    assert re.search(r"project files \(context\) · \d+ tokens", done.stdout)
    assert "skills index (stable) · absent: no skill tool" in done.stdout
    assert "CLAUDE.md: not loaded" in done.stderr
    turngraph("run", "hi")
    assert all(part in done.stdout for part in provider.requests[0].system.split("\n\n"))


def test_report_reads_an_embedded_agents_thread_and_overwrites_no_other_file(turngraph, model, home, project):
    builder = StateGraph(MessagesState)
    add_context_agent(builder, "writer", model)
    builder.add_edge(START, "writer").compile(SqliteCheckpointer(home / "threads.db")).invoke(say("hi"), THREAD)
    (project / "t.html").write_text("mine")
    done = turngraph("report", "t")
    assert "1 step," in done.stdout
    assert "--output" in done.stderr
    assert (project / "t.html").read_text() == "mine"


def test_the_demo_needs_no_key_and_leaves_a_thread_and_a_page(turngraph, provider, home, project):
    shown = turngraph("demo", OPENAI_BASE_URL="").stdout
    assert all(text in shown for text in ("model-written", "spill:", "compacted (", "S-1041 appears twice"))
    ours, unmanaged = (float(cost) for cost in shown.partition("gpt-5's prices")[2].replace("$", "").split()[:2])
    assert 0 < ours < unmanaged
    assert f"${ours:.4f}" in (project / "turngraph-demo/demo.html").read_text()
    arguments = shown.partition(" show demo ")[2].splitlines()[0].split()
    assert "Compaction before it" in turngraph("show", "demo", *arguments).stdout
    assert not provider.everything
    assert not list(home.iterdir())


def test_replay_writes_its_page_and_a_malformed_file_gets_its_line(turngraph, project, provider):
    lines = [json.dumps({"role": role, "content": "hi"}) for role in ("user", "assistant")]
    (project / "log.jsonl").write_text("\n".join(lines))
    assert "model-free" in turngraph("replay", "log.jsonl", "--window", 8000).stdout
    assert "unmanaged" in (project / "log.html").read_text()
    assert not provider.everything
    (project / "log.jsonl").write_text("\n".join([*lines, "{oops"]))
    assert "log.jsonl, line 3: is not valid JSON" in turngraph("replay", "log.jsonl").stderr


def test_a_stream_that_is_retried_leaves_no_fragment_in_the_answer(turngraph, provider):
    provider.will(CutStream("The ans"), "The answer.")
    assert turngraph("run", "go").stdout == "The answer.\n"


def test_a_providers_error_reaches_the_terminal_with_no_live_escape_code(turngraph, provider):
    provider.will(Refusal(400, {"error": {"message": "bad \x1b]0;title\x07 \x9b2J"}}))
    assert "bad \\x1b]0;title\\x07 \\x9b2J" in turngraph("run", "go").stderr
