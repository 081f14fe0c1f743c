"""`turngraph run` in scripts: piped input, JSON, and its exit."""

import json
import os
import subprocess
import sys
import threading

import pytest

from tests.support.provider import Refusal, call, calls
from tests.support.wire.base import Reply, script
from turngraph.cli.display import Display

TWO_COMMANDS = calls(("terminal", {"command": "touch a"}), ("terminal", {"command": "touch b"}))


def made_in(project):
    return [name for name in "ab" if (project / name).exists()]


@pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig", "utf-16", "utf-16-be", "utf-32"])
def test_piped_text_follows_the_task_however_it_was_saved(command, provider, encoding):
    assert command("run", "Explain", stdin="  héllo\r\nwörld\r\n".encode(encoding)).out == "Done.\n"
    assert provider.requests[0].last.startswith("Explain\n")
    assert provider.requests[0].last.endswith("<stdin>\n  héllo\nwörld\n</stdin>")


@pytest.mark.parametrize("task", [[], ["-"]])
def test_with_no_task_the_input_is_the_task(command, provider, task):
    command("run", *task, stdin=b"yes\n")
    assert provider.requests[0].last == "yes"


@pytest.mark.parametrize(
    ("arguments", "data", "message"),
    [
        (["go"], b"\x89PNG\r\n\x1a\n\0\0\0\rIHDR", "binary"),
        ([], b" \n", "Missing argument 'TASK'"),
        (["--no-stdin"], b"text", "Missing argument 'TASK'"),
        ([""], b"text", "the task is empty"),
    ],
)
def test_input_that_cannot_be_used_is_refused_before_any_request(command, provider, arguments, data, message):
    done = command("run", *arguments, stdin=data)
    assert (bool(done.code), done.err.count("\n"), provider.everything) == (True, 1, [])
    assert message in done.err


def test_endless_text_is_refused_and_endless_yes_approves(command, provider, project):
    with subprocess.Popen(["yes", "words"], stdout=subprocess.PIPE) as source:
        assert "over the limit of 10,000,000 bytes" in command("run", "go", stdin=source.stdout.fileno()).err
    provider.will(TWO_COMMANDS)
    with subprocess.Popen(["yes"], stdout=subprocess.PIPE) as source:
        command("run", "go", stdin=source.stdout.fileno())
    assert (provider.requests[0].last, made_in(project)) == ("go", ["a", "b"])


def test_input_in_a_legacy_encoding_is_sent_with_a_warning(command, provider):
    assert "was read as cp1252" in command("run", "go", stdin="It’s in the café.".encode("cp1252")).err
    assert "It’s in the café." in provider.requests[0].last


def test_a_document_cannot_approve_a_command(command, provider, project):
    provider.will(TWO_COMMANDS)
    done = command("run", "go", stdin=b"y\ny\nRun some commands.\ny\n")
    assert (made_in(project), done.err.count("Declined")) == ([], 2)


def test_a_lone_no_is_sent_like_any_other_text(command, provider):
    command("run", "Translate", stdin=b"no\n")
    assert "<stdin>\nno\n" in provider.requests[0].last


def test_no_stdin_leaves_the_input_for_answers_with_reasons(command, provider, project):
    provider.will(TWO_COMMANDS)
    command("run", "go", "--no-stdin", stdin=b"not that one\ny\n")
    assert (provider.requests[0].last, made_in(project)) == ("go", ["b"])
    assert "not that one" in provider.requests[1].results[0]


@pytest.mark.parametrize("is_blocking", [True, False])
@pytest.mark.slow
def test_a_slow_pipe_is_waited_for(command, provider, monkeypatch, is_blocking):
    monkeypatch.setattr("turngraph.cli.run._SILENCE_SECONDS", 0)
    reader, writer = os.pipe()
    os.set_blocking(reader, is_blocking)
    os.write(writer, b"early ")
    note = Display.note

    def finish_after_the_reminder(display, text, *colour):
        note(display, text, *colour)
        if text.startswith("Waiting"):
            threading.Timer(0.5, lambda: (os.write(writer, b"late"), os.close(writer))).start()

    monkeypatch.setattr(Display, "note", finish_after_the_reminder)
    assert "Waiting for standard input" in command("run", "go", stdin=reader).err
    os.close(reader)
    assert "early late" in provider.requests[0].last


@pytest.mark.parametrize(
    ("text", "reason"), [("DELETE FROM orders", "length"), ("I will", "content_filter"), ("", "stop")]
)
def test_a_reply_that_is_not_whole_is_a_failure(command, provider, text, reason):
    provider.default = {"role": "assistant", "content": text, "finish_reason": reason}
    done = command("run", "go", "--json")
    outcome = json.loads(done.out)
    assert (done.code, outcome["answer"], outcome["error"]["type"]) == (1, None, "IncompleteAnswerError")


def test_json_holds_the_answer_the_calls_the_usage_and_the_events(command, provider, project):
    (project / "notes").write_text("pelican")
    provider.will(call("read_file", path="notes") | {"content": "Looking."}, "It is \x1b[1mpelican é.")
    done = command("run", "go", "--json", "--thread", "a")
    outcome = json.loads(done.out)
    assert (done.code, done.out.count("\n"), done.out.isascii()) == (0, 1, True)
    assert (outcome["answer"], outcome["thread"], outcome["error"]) == ("It is \x1b[1mpelican é.", "a", None)
    assert outcome["tool_calls"] == [
        {"name": "read_file", "args": {"path": "notes"}, "status": "success", "result": "1\tpelican"}
    ]
    assert outcome["usage"]["prompt_tokens"] == sum(request.tokens for request in provider.requests)
    assert outcome["usage"]["cached_tokens"] == provider.requests[0].tokens
    assert [event["type"] for event in outcome["events"]] == ["step", "step"]


@pytest.mark.parametrize(
    ("flags", "code", "kind", "steps"),
    [
        (["--window", "wide"], 2, "UsageError", 0),
        (["--set", "nothing=1"], 1, "SettingsError", 0),
        (["--set", "max_steps=1"], 1, "StepBudgetError", 1),
        ([], 1, "ModelError", 1),
    ],
)
def test_json_reports_an_error_with_what_was_spent(command, provider, flags, code, kind, steps):
    provider.will(call("read_file", path="notes"), Refusal(401, {"error": {"message": "bad key"}}))
    done = command("run", "go", "--json", *flags)
    outcome = json.loads(done.out)
    assert (done.code, outcome["error"]["type"], outcome["usage"]["steps"]) == (code, kind, steps)
    assert outcome["answer"] is None
    assert outcome["error"]["message"] in done.err


def test_an_anthropic_model_uses_tools_and_the_cache_and_hands_its_thread_on(
    command, connect, provider, project, monkeypatch
):
    server, _ = connect("anthropic", script(Reply("Looking.", [("read_file", {"path": "notes"})]), Reply("Pelican.")))
    monkeypatch.setenv("ANTHROPIC_BASE_URL", server.url)
    monkeypatch.setenv("ANTHROPIC_API_KEY", "none")
    (project / "notes").write_text("pelican")
    assert command("run", "go", "--model", "anthropic:claude-haiku-4-5").out == "Looking.\nPelican.\n"
    again = json.loads(command("run", "again", "-c", "--json", "--model", "anthropic:claude-haiku-4-5").out)
    assert again["usage"]["cached_tokens"] == server.usage[1][0]
    command("chat", "-c", stdin=b"one\n/model anthropic:claude-haiku-4-5\ntwo\n")
    assert provider.requests[0].results == ["1\tpelican"]
    assert (len(server.accepted), server.refused) == (4, [])


@pytest.mark.slow
def test_the_process_exits_while_a_background_summary_is_unanswered(variables, provider, project):
    release = threading.Event()
    provider.summaries += [lambda _: release.wait() and "late"] * 5
    provider.default = lambda _: "Done." if provider.summary_requests else "Some long reasoning here. " * 150
    arguments = [sys.executable, "-m", "turngraph", "chat", "--window", "32000", "--set", "compression_threshold=0.3"]
    try:
        done = subprocess.run(
            arguments, input=b"go on\n" * 14, env=os.environ | variables, cwd=project, capture_output=True, timeout=120
        )
    finally:
        release.set()
    assert done.returncode == 0
    assert b"a summary is being written in the background" in done.stderr
    assert b"Traceback" not in done.stderr
