"""What `chat` and `run` share: earlier threads, the choice of model, and the manual."""

import json
import re

import pytest

from tests.support.hosts import both_hosts
from tests.support.provider import call, calls
from tests.support.talk import ROOT, THREAD, prose, say


def test_continue_takes_the_last_thread_of_this_folder(command, provider, project, tmp_path):
    (other := tmp_path / "other").mkdir()
    (link := tmp_path / "link").symlink_to(project)
    for thread in ("used last", "made last", "used last"):
        command("run", f"about {thread}", "--thread", thread)
    command("run", "elsewhere", "--set", f"cwd={other}")
    assert "Continuing thread used last, last asked: about used last" in command("chat", "-c", stdin=b"more\n").err
    assert provider.requests[-1].extends(provider.requests[2])
    assert json.loads(command("run", "go", "-c", "--json", "--set", f"cwd={link}").out)["thread"] == "used last"


def test_continue_says_why_it_cannot(command, provider, tmp_path):
    assert "no thread to continue" in command("run", "go", "-c").err
    command("run", "go", "--thread", "far", "--set", f"cwd={tmp_path}")
    assert f"ran in {tmp_path}, and --thread far" in command("run", "go", "--continue").err
    assert "only one" in command("chat", "-c", "--thread", "far").err
    assert len(provider.requests) == 1


def test_session_search_finds_threads_that_ran_without_it_but_not_another_users(command, provider, build):
    command("run", "The heron password is pelican.", "--thread", "mine")
    theirs = {"configurable": {"thread_id": "theirs"}}
    build().invoke(say("The heron password is walrus."), theirs, context={"memory_namespace": "ann"})
    provider.will(call("session_search", query="heron password"))
    command("run", "What was it?", "--tools", "+session_search")
    request = provider.requests[-1]
    assert {"session_search", "terminal"} <= request.tools.keys()
    assert "pelican" in request.last
    assert "walrus" not in request.last


def test_model_changes_the_model_and_keeps_the_thread(command, provider):
    done = command("chat", stdin=b"one\n/model\n/model big 20000\ntwo\n/models holds what files?\n")
    assert [(request["model"], len(request.messages)) for request in provider.requests] == [
        ("test", 2),
        ("big", 4),
        ("big", 6),
    ]
    assert "The model is test" in done.err
    assert "/20,000" in done.err


def test_chat_shows_the_start_of_each_result_as_text(command, provider):
    noisy = ("terminal", {"command": r"printf '\033[2Jfirst\n'; seq 101 120; exit 3"})
    provider.will(calls(noisy, ("read_file", {"path": "absent"}), ("terminal", {"command": "true"})))
    done = command("chat", "-y", stdin=b"go\n")
    shown = [line.removeprefix("  │ ") for line in done.err.splitlines() if line.startswith("  │")]
    assert shown[:6] == ["\\x1b[2Jfirst", "101", "102", "103", "… 17 more lines", "[exit code 3]"]
    assert shown[6:] == ["Error: absent: no such file", "(no output)"]
    assert done.out == "Done.\n"


@pytest.mark.slow
def test_chat_says_when_it_recalls(command, provider):
    lines = ["Which bird?", *(f"Topic {n}." for n in range(12)), "/compress", "Where does the heron nest?"]
    provider.will("Hello.", "Hello.", "The heron has its nest by the mill.")
    provider.default = "Other words entirely. " * 200
    done = command("chat", "--set", "auto_recall=true", stdin="\n".join(lines).encode())
    assert "characters were recalled from earlier in the thread" in done.err


def test_the_agent_reads_the_manual_where_its_prompt_says(command, provider):
    provider.will(lambda request: call("read_file", path=re.search(r"manual: (.*README\.md)", request.system)[1]))
    command("run", "What is turngraph?")
    assert "# turngraph" in provider.requests[1].last
    assert "read_manual" not in provider.requests[0].tools


@pytest.mark.parametrize("flags", [["--tools", "memory"], ["--set", "backend_command=env"]])
def test_an_agent_that_cannot_read_files_here_gets_a_tool_for_the_manual(command, provider, flags):
    provider.will(calls(("read_manual", {"page": "docs/limits.md#sizes"}), ("read_manual", {"page": "../LICENSE"})))
    command("run", "What are turngraph's limits?", *flags)
    page, refusal = provider.requests[1].results
    assert page.startswith((ROOT / "docs/limits.md").read_text(encoding="utf-8")[:200])
    assert "its pages are README.md" in refusal


@both_hosts
def test_a_library_agent_is_told_of_the_manual_only_if_it_can_read_it(build, provider, project):
    provider.will(lambda request: call("read_file", path=re.search(r"manual: (.*README\.md)", request.system)[1]))
    build(builtin_tools=["read_file"], cwd=project).invoke(say("hi"), THREAD)
    assert "# turngraph" in provider.requests[1].last
    build(builtin_tools=["read_file"], backend_command="env", checkpointer=None).invoke(say("hi"))
    build(checkpointer=None).invoke(say("hi"))
    assert not any("its manual" in request.system for request in provider.requests[2:])


@pytest.mark.parametrize("pinning", [["/pin {}"], ["{}", "/pin"]])
@pytest.mark.slow
def test_a_pinned_message_stays_whole_through_a_compaction(command, provider, pinning):
    text = prose(600).replace("\n", " ").strip()
    lines = ["Hello.", "Again.", *(line.format(text) for line in pinning), *(f"{n} {text[:900]}" for n in range(14))]
    provider.default = "Other words entirely. " * 200
    done = command("chat", stdin="\n".join([*lines, "/compress", "Go on."]).encode())
    assert "compacted (" in done.err
    assert len(provider.requests[-1].messages) < 20
    assert text in str(provider.requests[-1].messages)


def test_a_question_on_the_side_is_answered_and_leaves_the_thread_as_it_was(command, provider):
    provider.will("One.", "A title.", "Two.")
    done = command("chat", stdin=b"first\n/btw Give this a title.\n/bin is a folder, is it?\n")
    assert (done.out, provider.requests[1].last) == ("One.\nA title.\nTwo.\n", "Give this a title.")
    assert "title" not in str(provider.requests[2].messages)
