import platform
import threading
from datetime import datetime

import pytest
from langchain_core.tools import tool

from tests.support.provider import call
from tests.support.talk import THREAD, events, history, say
from turngraph import Backend, CommandResult, OpenAIChat, Settings, compress, context_report, create_context_agent
from turngraph.prompt import builder, environment


def named(name):
    return tool(name, description=name)(lambda: "")


def test_our_own_text_and_schemas_stay_under_800_tokens(first_request):
    assert first_request(tools=[]).tokens < 400
    assert first_request(tools=[], builtin_tools=["terminal", "read_file"]).tokens < 800


def test_blocks_come_in_order_of_how_rarely_they_change(build, model, home, project):
    (home / "skills/a").mkdir(parents=True)
    for path in (home / "skills/a/SKILL.md", home / "MEMORY.md", home / "USER.md", project / "AGENTS.md"):
        path.write_text("text")
    agent = build(
        [named("kanban_show"), named("session_search"), named("computer_use")],
        model=model.model_copy(update={"model": "gemini-gpt"}),
        builtin_tools=["memory", "skills"],
        single_user=True,
        cwd=project,
        platform="WhatsApp",
        system_prompt="Mine.",
        external_memory=lambda _: "Outside.",
    )
    agent.invoke(say("hi"), THREAD)
    assert [part.name for part in context_report(agent, THREAD).parts if part.group.startswith("prompt")] == [
        *("identity", "general guidance", "guidance: memory", "guidance: recall", "guidance: session_search"),
        *("guidance: skill_manage", "guidance: kanban*", "steering", "guidance: computer_use"),
        *(
            "tool-use enforcement",
            "Gemini discipline",
            "execution discipline",
            "skills index",
            "environment",
            "platform",
        ),
        *("system_prompt", "project files", "MEMORY.md", "USER.md", "external memory", "date and model"),
    ]


def test_soul_replaces_the_identity_but_only_for_an_agent_that_names_a_folder(
    first_request, home, model, provider, monkeypatch
):
    (home / "SOUL.md").write_text("You are Ada.")
    system = first_request(cwd=home).system
    assert system.count("You are") == system.count("You are Ada.") == 1
    monkeypatch.setenv("HOME", str(home.parent))
    home.rename(home.parent / ".turngraph")
    create_context_agent(model, settings=Settings(context_window=9000)).invoke(say("hi"))
    assert "Ada" not in provider.requests[-1].system


def test_guidance_appears_only_with_its_tool_and_the_table_can_be_extended(first_request, monkeypatch):
    system = first_request(guidance={"fetch": "Fetch gently.", "absent": "Never shown."}).system
    assert "Fetch gently." in system
    assert not any(text in system for text in ("Never shown.", "memory", "skill", "desktop", "task board"))
    monkeypatch.setattr(platform, "system", lambda: "Darwin")
    assert "macOS desktop, where shortcuts use Command" in first_request(tools=[named("computer_use")]).system
    assert (
        "Save nothing else there"
        in first_request(builtin_tools=["memory"], single_user=True, memory_enabled=False).system
    )


@pytest.mark.parametrize(
    ("name", "settings", "expected"),
    [
        ("claude-x", {}, ""),
        ("GPT-5", {}, "enforce execute"),
        ("gemma-3", {}, "enforce google"),
        ("kimi-k2", {}, "execute"),
        ("gemini-3", {"tool_use_enforcement": "off", "execution_guidance": "on"}, "execute"),
        ("claude-x", {"tool_use_enforcement": ["claude"]}, "enforce"),
    ],
)
@pytest.mark.slow
def test_discipline_follows_the_model_or_the_switch(first_request, provider, name, settings, expected):
    system = first_request(model=OpenAIChat(model=name, base_url=provider.url), **settings).system
    cues = {"enforce": "promise to act", "google": "absolute paths", "execute": "instead of guessing"}
    assert " ".join(key for key, cue in cues.items() if cue in system) == expected


def test_a_local_backend_reports_the_host_with_a_note_on_windows(first_request, project, monkeypatch):
    monkeypatch.setattr(platform, "system", lambda: "Windows")
    system = first_request(builtin_tools=["terminal"], cwd=project, profile="work").system
    assert all(
        fact in system for fact in (f"Working directory: {project}.", "not PowerShell", "python3", "Profile: work")
    )


@pytest.mark.parametrize("hangs", [False, True])
def test_a_remote_backend_is_probed_once_and_cannot_hold_up_a_turn(first_request, monkeypatch, hangs):
    timeouts, probed, never = [], threading.Event(), threading.Event()

    class Sandbox(Backend):
        def run(self, command, stdin=b"", timeout=None):
            timeouts.append(timeout)
            probed.set()
            never.wait(60 * hangs)
            return CommandResult(0, b"motd\nsystem=Plan9\nhome=/h\ncwd=/w\nuser=glenda\ntools=uv\n")

    if hangs:
        monkeypatch.setattr(environment, "PROBE_SECONDS", 0.1)
    backend = Sandbox()
    systems = [first_request(backend=backend).system for _ in range(2)]
    never.set()
    assert probed.wait(20)
    assert timeouts == [0.1 if hangs else 4]
    assert systems[0] == systems[1]
    assert ("did not answer" if hangs else "Plan9, as glenda") in systems[0]
    assert platform.system() not in systems[0]


def test_the_prompt_keeps_its_bytes_until_a_compaction(build, provider, project, monkeypatch):
    class Tomorrow(datetime):
        @classmethod
        def now(cls, tz=None):
            return datetime(2099, 1, 1)

    options = {"cwd": project, "builtin_tools": ["memory"], "single_user": True}
    provider.will(call("memory", action="add", content="Likes tea."))
    build(**options).invoke({"messages": [*history(20), ("user", "hi")]}, THREAD)
    (project / "AGENTS.md").write_text("Use tabs.")
    monkeypatch.setattr(builder, "datetime", Tomorrow)
    agent = build(**options)
    fork = agent.get_state(THREAD).config
    agent.invoke(say("again"), THREAD)
    agent.invoke(say("on a fork"), fork)
    assert len({request.system for request in provider.requests}) == 1

    compress(agent, THREAD)
    agent.invoke(say("after"), THREAD)
    assert all(text in provider.requests[-1].system for text in ("Use tabs.", "Likes tea."))
    assert "2099" not in provider.requests[-1].system


def test_a_new_model_gets_a_new_prompt(build, model, provider):
    build().invoke(say("hi"), THREAD)
    agent = build(model=model.model_copy(update={"model": "gpt-5"}))
    agent.invoke(say("again"), THREAD)
    assert "Model: gpt-5" in provider.requests[-1].system
    assert events(agent, "step")[-1]["miss"] == "model changed"


def test_the_ephemeral_prompt_is_sent_and_never_stored(build, provider):
    agent = build()
    agent.invoke(say("hi"), THREAD, context={"ephemeral_prompt": "It is 10:42."})
    agent.invoke(say("again"), THREAD)
    assert provider.requests[0].system == provider.requests[1].system + "\n\nIt is 10:42."
    assert "It is 10:42." not in repr(list(agent.checkpointer.list(THREAD)))
