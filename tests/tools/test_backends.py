"""What every backend promises: no provider's key, whole input and output, and commands that really stop."""

import asyncio
import os
import random
import re
import sys
import time
from pathlib import Path

import pytest
from deepagents.backends import LocalShellBackend

from tests.support.hosts import both_hosts
from tests.support.provider import call
from tests.support.talk import THREAD, say
from turngraph import CommandBackend, LocalBackend, SandboxBackend, SettingsError

# As under Docker's daemon, the command is in a session of its own, which no signal to the client reaches.
LIKE_DOCKER = [
    sys.executable,
    "-Sc",
    "import subprocess as s, sys; sys.exit(s.call(sys.argv[1:], start_new_session=1))",
]
SLEEPER = "echo begun; timeout 60 sh -c 'echo $$ > pid; exec sleep 60'; touch went_on"
every_backend = pytest.mark.parametrize("backend", ["local", "command", "sandbox"], indirect=True)


@pytest.fixture
def backend(request, project, tmp_path, monkeypatch):
    (temporary := tmp_path / "tmp").mkdir()
    monkeypatch.setenv("TMPDIR", str(temporary))
    for name in ("OPENAI_API_KEY", "ANTHROPIC_AUTH_TOKEN", "AWS_SECRET_ACCESS_KEY", "NEW_PROVIDER_API_KEY"):
        monkeypatch.setenv(name, "made-up-key")
    yield {
        "local": LocalBackend(project),
        "command": CommandBackend(LIKE_DOCKER, cwd=str(project)),
        "sandbox": SandboxBackend(LocalShellBackend(project, inherit_env=True)),
    }[request.param]
    assert not list(temporary.glob("turngraph-*"))


def wait_until(is_so):
    deadline = time.monotonic() + 20
    while not is_so():
        assert time.monotonic() < deadline
        time.sleep(0.02)


def has_ended(pid_file):
    try:
        return Path(f"/proc/{pid_file.read_text().strip()}/stat").read_text().split()[2] == "Z"
    except (FileNotFoundError, ProcessLookupError):
        return True


@every_backend
def test_a_command_gets_the_environment_without_the_providers_keys(backend):
    output = backend.run("env").output.decode()
    assert f"HOME={os.environ['HOME']}" in output
    assert "made-up-key" not in output


def test_a_key_can_be_given_on_purpose():
    assert LocalBackend(env={"OPENAI_API_KEY": "for-tests"}).run("echo $OPENAI_API_KEY").output == b"for-tests\n"


@every_backend
def test_bytes_pass_in_and_out_whole_with_the_exit_code(backend):
    data = random.Random(0).randbytes(250_000)  # The local sandbox cuts an output at 100,000 bytes.
    assert backend.run('cat; echo "it\'s {}" >&2; exit 3', data, timeout=30) == (3, data + b"it's {}\n")
    assert backend.run("true") == (0, b"")


@pytest.mark.parametrize("backend", ["sandbox"], indirect=True)
def test_an_endless_output_keeps_its_start_and_its_end(backend, monkeypatch):
    monkeypatch.setattr("turngraph.sandbox.MAX_OUTPUT_BYTES", 10_000)
    whole = "".join(f"{number}\n" for number in range(1, 100_001)).encode()
    gap = f"\n[{len(whole) - 10_000:,} bytes dropped]\n".encode()
    assert backend.run("seq 100000").output == whole[:5000] + gap + whole[-5000:]


def test_an_endless_local_output_says_how_much_is_missing(monkeypatch):
    monkeypatch.setattr("turngraph.backends.MAX_OUTPUT_BYTES", 10_000)
    whole = "".join(f"{number}\n" for number in range(1, 100_001)).encode()
    head, dropped, tail = re.split(rb"\n\[([\d,]+) bytes dropped\]\n", LocalBackend().run("seq 100000").output)
    assert (head, tail) == (whole[: len(head)], whole[-5000:])
    assert len(head) + int(dropped.replace(b",", b"")) + len(tail) == len(whole)


@every_backend
@pytest.mark.slow
def test_a_command_that_timed_out_has_stopped_with_its_children(backend, project):
    for seconds in (1.5, 6, 24):  # On a busy machine, the time may be up before the command has started its child.
        code, output = backend.run(SLEEPER, timeout=seconds)
        if (project / "pid").exists() and (project / "pid").read_text():
            break
    assert (code, output.split()[0]) == (124, b"begun")
    wait_until(lambda: has_ended(project / "pid"))
    assert not (project / "went_on").exists()


@every_backend
def test_cancelling_a_run_stops_its_command(build, provider, backend, project):
    agent = build(builtin_tools=["terminal"], backend=backend, approve_commands=False)
    provider.will(call("terminal", command=SLEEPER))

    async def cancel_it():
        running = asyncio.create_task(agent.ainvoke(say("go"), THREAD))
        await asyncio.to_thread(wait_until, lambda: (project / "pid").exists() and (project / "pid").read_text())
        running.cancel()
        await asyncio.wait([running])

    asyncio.run(cancel_it())
    wait_until(lambda: has_ended(project / "pid") and not list(Path(os.environ["TMPDIR"]).glob("turngraph-*")))
    assert not (project / "went_on").exists()


@pytest.mark.slow
def test_a_command_that_cannot_be_reached_again_is_not_said_to_have_stopped(tmp_path):
    """As with `docker run`, each connection gets a machine of its own."""
    new_machine = ["sh", "-c", f'TMPDIR=$(mktemp -d -p {tmp_path}) exec "$@"', "sh"]
    code, output = CommandBackend(new_machine).run("sleep 3", timeout=0.3)
    assert code == 125
    assert b"may still be running" in output


@both_hosts
def test_an_agent_probes_a_sandbox_and_works_in_it(build, provider, project):
    (project / "notes.txt").write_text("Pelican.\n")
    backend = SandboxBackend(LocalShellBackend(project, env={"HOME": "/far/home", "PATH": os.environ["PATH"]}))
    provider.will(call("terminal", command="echo Heron. >> notes.txt"), call("read_file", path="notes.txt"))
    build(builtin_tools=["terminal", "read_file"], backend=backend, approve_commands=False).invoke(say("go"), THREAD)
    assert "/far/home" in provider.requests[0].system
    assert all(word in provider.requests[-1].last for word in ("Pelican.", "Heron."))


def test_what_is_no_sandbox_is_refused():
    with pytest.raises(SettingsError, match="execute"):
        SandboxBackend("modal")
