import sys

import pytest

from tests.support.provider import call
from tests.support.talk import THREAD, events, say
from turngraph import CommandBackend


@pytest.fixture
def use(build, provider, project):
    def run(name, arguments, **options):
        options = {"builtin_tools": ["terminal", "read_file"], "approve_commands": False, "window": 200_000, **options}
        run.agent = build(cwd=project, **options)
        provider.will(call(name, **arguments))
        run.agent.invoke(say("go"), THREAD)
        return provider.requests[-1].last

    return run


def test_terminal_reports_output_errors_and_the_exit_code(use):
    assert use("terminal", {"command": "echo out; printf '\\xff' >&2; exit 3"}) == "out\n\\xff\n[exit code 3]"


def test_the_middle_of_a_long_output_can_be_read(use):
    result = use("terminal", {"command": "seq 100000"})
    assert result.endswith("100000\n[exit code 0]")
    assert len(result) < 2000
    ref = events(use.agent, "spill")[0]["ref"]
    assert "\n50000\n" in use("read_result", {"ref": ref, "offset": 288_800, "limit": 200})


def test_a_command_that_never_ends_is_stopped(use):
    assert "stopped after 0.2 seconds" in use("terminal", {"command": "sleep 600"}, command_timeout_seconds=0.2)


@pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig", "utf-16"])
@pytest.mark.slow
def test_read_file_pages_by_line_in_any_unicode_encoding(use, project, encoding):
    (project / "it's $(a).txt").write_text("één\r\ntwee\r\ndrie\r\n", encoding, newline="")
    assert (
        use("read_file", {"path": "it's $(a).txt", "limit": 2})
        == "1\téén\n2\ttwee\n[More follows: continue with offset=3. The file has 3 lines.]"
    )
    assert use("read_file", {"path": "it's $(a).txt", "offset": 3}) == "3\tdrie"


@pytest.mark.slow
def test_read_file_holds_its_limits_in_a_large_file(use, project):
    (project / "big").write_text("".join(f"{n}\n" for n in range(1, 1_000_000)) + "x" * 3000)
    assert use("read_file", {"path": "big"}).endswith(
        "2000\t2000\n[More follows: continue with offset=2001. The file has 1,000,000 lines.]"
    )
    assert use("read_file", {"path": "big", "offset": 999_999}).endswith("x… [1,000 more characters]")


@pytest.mark.parametrize(("path", "problem"), [("nope", "no such file"), (".git", "is a folder"), ("blob", "binary")])
def test_read_file_says_why_it_cannot(use, project, path, problem):
    (project / "blob").write_bytes(bytes(range(256)))
    assert problem in use("read_file", {"path": path})


@pytest.mark.parametrize("like_ssh", [False, True])
def test_a_prefix_backend_runs_the_tools_and_hides_the_host(use, provider, project, tmp_path, like_ssh):
    (far := tmp_path / "far away").mkdir()
    (far / "note").write_text("remote text")
    ssh = tmp_path / "ssh"
    ssh.write_text('#!/bin/sh\nshift\nHOME=/far/home exec sh -c "$*"\n')  # joins its arguments, as ssh does
    ssh.chmod(0o755)
    backend = CommandBackend([str(ssh), "box"] if like_ssh else "env HOME=/far/home", cwd=str(far))
    assert use("read_file", {"path": "note"}, backend=backend) == "1\tremote text"
    assert use("terminal", {"command": "echo 'a  b' \"$HOME\""}, backend=backend) == "a  b /far/home\n[exit code 0]"
    assert f"Home: /far/home. Working directory: {far}." in provider.requests[0].system
    assert str(project) not in provider.requests[0].system


def test_a_backend_that_cannot_start_is_an_error_result(use):
    assert "could not start" in use(
        "terminal", {"command": "ls"}, backend=CommandBackend([sys.executable + "-missing"])
    )
