"""MCP servers as other clients configure them, started by the command line in a process of its own."""

import json
import os
import re
import socket
import subprocess
import sys
import threading
from contextlib import contextmanager

import pytest
import uvicorn

from tests.support.mcp_echo import NAMES
from tests.support.mcp_server import make_server
from tests.support.provider import calls
from tests.support.talk import ROOT

pytestmark = pytest.mark.slow

SCRIPT = str(ROOT / "tests/support/mcp_echo.py")
ECHO = {"command": sys.executable, "args": [SCRIPT]}
OFF = {"command": "touch", "args": ["started"]}
SECRET = "plum-orchard-7"


def echo(*args, **fields):
    return {"command": sys.executable, "args": [SCRIPT, *args], **fields}


def write(path, config):
    path.parent.mkdir(parents=True, exist_ok=True)
    path.write_text(config if isinstance(config, str) else json.dumps(config))
    return path


@pytest.fixture
def run(provider, home, project):
    """Run a turn that makes these calls. Returns their results and the warnings."""

    def turn(path, *made, **variables):
        if made:
            provider.will(calls(*(("tool_call", {"name": name, "arguments": given}) for name, given in made)))
        options = ["--model", "test", "--window", "64000", "--base-url", provider.url, "--set", f"mcp_config={path}"]
        environment = {**os.environ, "TURNGRAPH_HOME": str(home), "WORD": "quokka", "KEY": SECRET, **variables}
        command = [sys.executable, "-m", "turngraph", "run", "go", *options]
        done = subprocess.run(command, env=environment, cwd=project, input="", capture_output=True, text=True)
        assert done.returncode == 0, done.stderr
        assert "Traceback" not in done.stderr
        assert SECRET not in done.stdout + done.stderr
        assert not (project / "started").exists()
        return provider.requests[-1].results, [line for line in done.stderr.splitlines() if "warning" in line]

    return turn


@pytest.fixture
def started(run):
    """What each of these servers was started with, and the warnings."""

    def ask(path, *names, **variables):
        results, warnings = run(path, *((f"{name}__started_with", {}) for name in names), **variables)
        return [json.loads(result) for result in results], warnings

    return ask


@contextmanager
def served(app):
    with socket.create_server(("127.0.0.1", 0)) as listener:
        server = uvicorn.Server(uvicorn.Config(app, log_config=None, timeout_graceful_shutdown=1))
        thread = threading.Thread(target=server.run, args=([listener],))
        thread.start()
        try:
            yield f"http://127.0.0.1:{listener.getsockname()[1]}"
        finally:
            server.should_exit = True
            thread.join()


def test_a_vscode_file_with_comments_inputs_and_an_env_file(started, tmp_path):
    workspace = tmp_path / "my workspace"
    write(workspace / ".env", "SAVED='from the file'\nPORT=1\n")
    args = ["${workspaceFolder}${/}src", "${env:WORD}", "${input:region}", "http://a/*b*/,]"]
    entry = echo(*args, type="stdio", envFile="${workspaceFolder}/.env", env={"PORT": 80, "T": "${input:api-key}"})
    text = f"""// Servers of the "team".
    {{"inputs": [{{"id": "region", "default": "eu"}}, {{"id": "api-key", "password": true}},], /* two
    lines */ "servers": {{"s": {json.dumps(entry)}, "asks": {json.dumps(echo("${input:pin}"))}, // the last
    }},}}"""
    [server], warnings = started(write(workspace / ".vscode/mcp.json", text), "s", MCP_INPUT_API_KEY=SECRET)
    assert server["args"] == [f"{workspace}/src", "quokka", "eu", "http://a/*b*/,]"]
    assert [server["env"][name] for name in ("SAVED", "PORT", "T")] == ["from the file", "80", SECRET]
    assert server["cwd"] == str(workspace)
    assert warnings == [
        "warning: the MCP server asks did not start: it needs ${input:pin}; set MCP_INPUT_PIN to the value"
    ]


def test_variables_are_expanded_in_every_field_and_an_unset_one_is_named(started, home, project):
    write(home / "token", "from a file\n")
    (project / "quokka").mkdir()
    written = {
        "--word=${WORD}": "--word=quokka",
        "${ABSENT:-plain}": "plain",
        "${ABSENT:-${WORD}}": "quokka",
        "{env:WORD}": "quokka",
        "$WORD/bin": "quokka/bin",
        "${file:token}": "from a file",
        "${TRICKY}": "${WORD}",
        "pa$$WORD and $WORD": "pa$$WORD and $WORD",
        "Authorization:${OWN}": "Authorization:${OWN}",
        "${MISSING}": "${MISSING}",
    }
    entry = echo(*written, cwd="${WORD}", env={"OWN": "x", "BOTH": "${KEY}:${GONE}"}) | {"command": "${PYTHON}"}
    line = {"command": f"'{sys.executable}' '{SCRIPT}' 'two words'"}
    path = write(home / "mcp.json", {"mcpServers": {"s": entry, "line": line}})
    [server, split], warnings = started(path, "s", "line", PYTHON=sys.executable, TRICKY="${WORD}")
    assert server["args"] == list(written.values())
    assert server["cwd"] == str(project / "quokka")
    assert split["args"] == ["two words"]
    assert warnings == [
        f"warning: the MCP server s uses the variable {n}, which is not set" for n in ("GONE", "MISSING")
    ]


CODEX = f"""model = "other"
[mcp_servers.on]
command = {json.dumps(sys.executable)}
args = [{json.dumps(SCRIPT)}]
env_vars = ["WORD"]
[mcp_servers.off]
command = "touch"
args = ["started"]
enabled = false
"""
ON = echo(env={"WORD": "${WORD}"})
LOCAL = {"type": "local", "command": [sys.executable, SCRIPT], "environment": {"WORD": "{env:WORD}"}}
CLIENTS = {
    "codex": {"config.toml": CODEX},
    "opencode": {"opencode.jsonc": {"mcp": {"on": LOCAL, "off": {"command": ["touch", "started"], "enabled": False}}}},
    "vscode-settings": {"settings.json": {"mcp": {"servers": {"on": ON, "off": OFF | {"enabled": "false"}}}}},
    "windsurf": {"mcp_config.json": {"mcpServers": {"on": ON, "off": OFF | {"disabled": True, "env": "${UNSET}"}}}},
    "gemini": {
        ".gemini/settings.json": {
            "mcp": {"allowed": ["on", "a", "B"], "excluded": ["a"]},
            "mcpServers": {"on": echo(env={"WORD": "quo$REST"}), "a": OFF, "B": OFF, "c": OFF},
        },
        ".gemini/mcp-server-enablement.json": {"b": {"enabled": False}},
    },
    "claude-project": {
        ".mcp.json": {"mcpServers": {"on": ON, "off": OFF}},
        ".claude/settings.local.json": {"disabledMcpjsonServers": ["off"]},
    },
    "claude-plugin": {".mcp.json": {"on": ON, "off": OFF | {"disabled": True}}},
}


@pytest.mark.parametrize("client", CLIENTS)
def test_each_clients_file_starts_its_server_and_never_a_disabled_one(started, tmp_path, client):
    paths = [write(tmp_path / name, config) for name, config in CLIENTS[client].items()]
    [server], warnings = started(paths[0], "on", REST="kka")
    assert (server["env"]["WORD"], warnings) == ("quokka", [])


def test_claude_codes_own_file_gives_this_projects_servers_and_the_settings_can_disable_one(started, home, project):
    projects = {
        str(project): {"mcpServers": {"on": ECHO}, "disabledMcpServers": ["a"]},
        str(home): {"mcpServers": {"other": OFF}},
    }
    write(home / "config.toml", "[mcp_servers.b]\nenabled = false\n")
    path = write(home / ".claude.json", {"mcpServers": {"a": OFF, "b": OFF}, "projects": projects})
    assert started(path, "on")[1] == []


def test_a_disabled_tool_is_not_offered(run, provider, home):
    servers = {"a": echo(includeTools=["echo", "reply"], excludeTools=["reply"]), "b": echo(disabledTools=["echo"])}
    results, _ = run(write(home / "mcp.json", {"mcpServers": servers}), ("a__reply", {}))
    assert set(re.findall(r"[ab]__[a-z_]+", json.dumps(provider.requests[0].tools))) == {
        "a__echo",
        "b__reply",
        "b__started_with",
    }
    assert "there is no tool named" in results[0]


def test_every_argument_arrives_and_structured_content_returns(run, home):
    arguments = {name: f"my {name}" for name in NAMES}
    weather = {"result": {"content": [], "structuredContent": {"celsius": 21.5}}}
    results, _ = run(
        write(home / "mcp.json", {"mcpServers": {"s": ECHO}}), ("s__echo", arguments), ("s__reply", weather)
    )
    assert list(map(json.loads, results)) == [arguments, {"celsius": 21.5}]


def test_remote_servers_get_their_headers_and_a_failure_prints_no_key(run, home):
    with served(make_server().streamable_http_app()) as http, served(make_server().sse_app()) as sse:
        working = {
            "gemini": {"httpUrl": f"{http}/mcp", "headers": {"Authorization": "Bearer $KEY"}},
            "windsurf": {"serverUrl": "${BASE}/mcp", "headers": {"Authorization": "Bearer ${env:KEY}"}},
            "codex": {"url": f"{http}/mcp", "bearer_token_env_var": "KEY"},
            "cline": {"type": "streamableHttp", "url": f"{http}/mcp", "env_http_headers": {"Authorization": "WHOLE"}},
            "old": {"url": f"{sse}/sse", "http_headers": {"Authorization": "Bearer {env:KEY}"}},
        }
        failing = {
            "lost": {"type": "sse", "url": f"{sse}/nowhere/{SECRET}?key=${{KEY}}"},
            "garbled": {"url": f"{http}/mcp", "headers": {"Authorization": "a\n${KEY}"}},
        }
        path = write(home / "mcp.json", {"mcpServers": working | failing})
        made = [(f"{name}__header", {"name": "authorization"}) for name in working]
        results, warnings = run(path, *made, BASE=http, WHOLE=f"Bearer {SECRET}")
    assert results == [f"Bearer {SECRET}"] * len(working)
    assert "lost did not start" in warnings[0]
    assert "404" in warnings[0]
    assert "garbled did not start" in warnings[1]


def test_a_bad_entry_is_a_warning_that_names_the_cause_and_the_rest_start(started, home):
    bad = {
        "should be a valid list": {"command": "x", "args": SECRET},
        "should be a valid boolean": OFF | {"enabled": "perhaps"},
        'needs a "command" or a "url"': {"args": []},
        'not "pigeon"': OFF | {"type": "pigeon"},
        "absent.env: No such file": OFF | {"envFile": "absent.env"},
        '"cwd" is not a folder': OFF | {"cwd": "${KEY}"},
        "No such file or directory": {"command": "/${KEY}/server"},
        "no answer in 0.2 seconds": {"command": "sleep", "args": [60], "startup_timeout_sec": 0.2},
    }
    servers = {f"s{number}": entry for number, entry in enumerate(bad.values())}
    _, warnings = started(write(home / "mcp.json", {"servers": servers | {"on": ECHO}}), "on")
    assert [cause in warning for cause, warning in zip(bad, warnings, strict=True)] == [True] * len(bad)


@pytest.mark.parametrize(
    ("text", "cause"),
    [
        ('/* a\nb */ {"servers": {"s": {"command": "C:\\Users\\me"}}}', "escape: line 2"),
        ('{"mcpservers": {}}', 'has no "mcpServers" or "servers" object'),
        ('"\\' * 300_000 + "\n" + "/* " * 300_000, "is not valid JSON"),
    ],
    ids=["backslashes", "no-table", "never-closed"],
)
def test_a_file_that_cannot_be_read_is_one_warning(run, home, text, cause):
    [warning] = run(write(home / "mcp.json", text))[1]
    assert cause in warning
