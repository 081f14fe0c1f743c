"""Calls that wait for the user's approval."""

import asyncio

import pytest
from langchain.agents.middleware import HumanInTheLoopMiddleware, wrap_tool_call
from langchain_core.tools import StructuredTool
from langgraph.types import Command

from tests.support.files import write
from tests.support.hosts import both_hosts, every_host
from tests.support.provider import call
from tests.support.talk import THREAD, say

TOUCH = {"command": "touch a"}


def decided(kind, **more):
    return {"decisions": [{"type": kind, **more}]}


@pytest.fixture
def start(build, provider, project):
    """Make one call. Returns the agent, and the action that waits for approval, if there is one."""

    def run(name, arguments, **options):
        tools = ["terminal", "read_file", "write_file", "edit_file", "skills"]
        agent = build(**{"builtin_tools": tools, "cwd": project, "single_user": True, **options})
        provider.will(call(name, **arguments))
        waiting = agent.invoke(say("go"), THREAD).get("__interrupt__")
        return agent, waiting and waiting[0].value["action_requests"][0]

    return run


@every_host
@pytest.mark.parametrize(
    ("answer", "made", "told"),
    [
        (decided("approve"), "a", "exit code 0"),
        (decided("edit", edited_action={"name": "terminal", "args": {"command": "touch b"}}), "b", "touch b"),
        (decided("edit", edited_action={"name": "other", "args": TOUCH}), "", "this call instead"),
        (decided("reject", message="use git"), "", "saying: use git"),
        (decided("respond", message="It exists."), "", "It exists."),
        (True, "a", "exit code 0"),
        ("not now", "", "saying: not now"),
        ({"a": 1}, "", "declined"),
    ],
    ids=range(8),
)
@pytest.mark.slow
def test_a_command_runs_only_as_the_user_decides(start, provider, project, answer, made, told):
    agent, action = start("terminal", TOUCH)
    assert (action["name"], action["args"], (project / "a").exists()) == ("terminal", TOUCH, False)
    agent.invoke(Command(resume=answer), THREAD)
    assert "".join(name for name in "ab" if (project / name).exists()) == made
    assert told in provider.requests[-1].last


@every_host
def test_with_no_checkpointer_the_call_is_refused_and_the_caller_is_told(start, provider, project, caplog):
    assert not start("terminal", TOUCH, checkpointer=None)[1]
    assert "nobody can be asked" in provider.requests[-1].last
    assert "checkpointer" in caplog.text
    assert not (project / "a").exists()


@wrap_tool_call
def twice(request, handler):
    handler(request)
    return handler(request)


@both_hosts
@pytest.mark.parametrize("hook", [HumanInTheLoopMiddleware({"terminal": True}), twice], ids=["reviewer", "retry"])
def test_one_call_is_asked_about_once(start, project, hook):
    agent, _ = start("terminal", TOUCH, middleware=[hook])
    assert "__interrupt__" not in agent.invoke(Command(resume=decided("approve")), THREAD)
    assert (project / "a").exists()


def test_interrupt_on_can_waive_one_tools_approval(start, project):
    assert not start("terminal", TOUCH, interrupt_on={"terminal": False})[1]
    assert (project / "a").exists()


@every_host
def test_a_destructive_tool_asks_even_if_it_is_deferred_async_and_added_later(build, provider):
    async def remove(path: str) -> str:
        removed.append(path)
        return "Removed."

    removed, live = [], []
    agent = build(deferred_tools=lambda: live)
    live.append(StructuredTool.from_function(coroutine=remove, description="d", metadata={"destructiveHint": True}))
    provider.will(call("tool_call", name="remove", arguments={"path": "x"}))
    request = asyncio.run(agent.ainvoke(say("go"), THREAD))["__interrupt__"][0].value
    assert (request["action_requests"][0]["name"], removed) == ("remove", [])
    asyncio.run(agent.ainvoke(Command(resume=decided("approve")), THREAD))
    assert removed == ["x"]


@pytest.mark.parametrize(
    ("path", "why"),
    [
        ("../../taxes.txt", "outside the project"),
        ("link", "outside the project"),
        ("~/taxes.txt", "outside the project"),
        ("../.env.local", "credentials"),
        ("harmless.txt", "credentials"),
        ("../.git/config", "credentials"),
        ("../README.md", None),
        ("../.env.example", None),
    ],
)
@pytest.mark.slow
def test_read_file_asks_outside_the_project_and_for_credentials(start, provider, project, monkeypatch, path, why):
    monkeypatch.setenv("HOME", str(project.parent))
    names = ("../taxes.txt", ".env.local", ".env.example", ".git/config", "README.md", "app/main.py")
    write(project, dict.fromkeys(names, "ZEBRA"))
    (project / "app/link").symlink_to("../../taxes.txt")
    (project / "app/harmless.txt").symlink_to("../.env.local")
    agent, action = start("read_file", {"path": path}, cwd=project / "app")
    assert bool(action) == bool(why)
    if action:
        assert why in action["description"]
        agent.invoke(Command(resume=decided("approve")), THREAD)
    assert provider.requests[-1].last == "1\tZEBRA"


@pytest.mark.parametrize(
    ("name", "arguments"),
    [
        ("write_file", {"path": "../home/skills/s/SKILL.md", "content": "new"}),
        ("edit_file", {"path": "../home/skills/s/SKILL.md", "old_text": "old", "new_text": "new"}),
        ("skill_manage", {"action": "delete", "name": "s"}),
    ],
)
def test_changing_a_file_or_deleting_a_skill_asks(start, home, name, arguments):
    write(home, {"skills/s/SKILL.md": "old"})
    assert start(name, arguments)[1]["args"] == arguments
    assert (home / "skills/s/SKILL.md").read_text() == "old"
