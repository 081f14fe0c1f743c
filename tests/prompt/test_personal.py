"""Memory and skills belong to a person, and the home folder to whoever names it."""

import pytest
from langgraph.store.memory import InMemoryStore

from tests.support.files import write
from tests.support.hosts import every_host
from tests.support.provider import call
from tests.support.talk import THREAD, say, thread
from turngraph import Settings, SettingsError, create_context_agent

SKILL = "---\nname: payroll\ndescription: Pay from ZEBRA.\n---\nStep one."
RELEASE = {"skills/release/SKILL.md": "---\ndescription: Cut a release.\n---\nTag it."}
ANN = {"memory_namespace": "ann"}


@every_host
@pytest.mark.parametrize("tool", ["memory", "session_search"])
def test_a_personal_tool_with_no_person_is_refused_before_any_request(build, provider, tool):
    agent = build(builtin_tools=[tool], store=InMemoryStore(), single_user=False)
    with pytest.raises(SettingsError, match=f"{tool} needs .*memory_namespace.*single_user"):
        agent.invoke(say("hi"), THREAD)
    assert not provider.requests


@every_host
def test_with_no_person_the_programs_skills_are_read_and_none_is_written(build, provider, home):
    write(home, RELEASE)
    provider.will(
        call("skill_view", name="release"), call("skill_manage", action="write", name="payroll", content=SKILL)
    )
    build(builtin_tools=["skills"], single_user=False).invoke(say("hi"), THREAD)
    shown, refused = provider.requests[-1].results
    assert "Tag it." in shown
    assert "memory_namespace" in refused
    assert not (home / "skills/payroll").exists()


@every_host
@pytest.mark.slow
def test_a_users_skill_is_theirs_alone_on_every_worker(build, provider, home, tmp_path, first_request):
    def use(user, tool, **arguments):
        provider.will(call(tool, **arguments))
        build(**options, checkpointer=None).invoke(say("go"), context={"memory_namespace": user})
        return provider.requests[-1].last

    write(home, RELEASE)
    options = {"builtin_tools": ["skills"], "store": InMemoryStore(), "approve_commands": False}
    use("ann", "skill_manage", action="write", name="payroll", category="ops", content=SKILL)
    use("ann", "skill_manage", action="patch", name="payroll", old_text="one", content="two")
    use("ann", "skill_manage", action="write", name="payroll", file="refs/a.md", content="More.")
    assert "ops:\n- payroll: Pay from ZEBRA." in first_request(ANN, **options, home=tmp_path / "other worker").system
    assert use("ann", "skill_view", name="payroll").endswith(
        "Step two.\n\nOther files, which are on no disk and which only skill_view can open: refs/a.md"
    )
    assert use("ann", "skill_view", name="payroll", file="refs/a.md") == "More."
    assert "not inside" in use("ann", "skill_manage", action="write", name="payroll", file="../x", content="x")
    assert "read-only" in use("ann", "skill_manage", action="delete", name="release")

    assert "no skill named" in use("bob", "skill_manage", action="delete", name="payroll")
    assert "ZEBRA" not in provider.requests[-1].system + use("bob", "skills_list")
    assert not any(b"ZEBRA" in path.read_bytes() for path in home.rglob("*.*") if "threads.db" not in str(path))
    use("ann", "skill_manage", action="delete", name="payroll")
    assert use("ann", "skills_list") == "release (general): Cut a release."


@every_host
def test_a_store_or_a_hook_that_fails_once_costs_only_that_turn(build, provider, home):
    class Store(InMemoryStore):
        is_down = False

        def batch(self, ops):
            if self.is_down:
                raise ConnectionError("refused")
            return super().batch(ops)

    def plan(_):
        return 1 / 0 if store.is_down else "On the free plan."

    write(home, RELEASE)
    agent = build(builtin_tools=["memory", "skills"], store=(store := Store()), external_memory=plan)
    provider.will(call("memory", action="add", content="Likes tea"))
    provider.will(call("skill_manage", action="write", name="payroll", content=SKILL))
    agent.invoke(say("remember"), thread("earlier"), context=ANN)
    store.is_down = True
    provider.will(call("skill_view", name="release"))
    agent.invoke(say("hi"), THREAD, context=ANN)
    assert "Tag it." in provider.requests[-1].last
    store.is_down = False
    agent.invoke(say("again"), THREAD, context=ANN)
    assert all(text in provider.requests[-1].system for text in ("Likes tea", "ZEBRA", "free plan"))


def test_a_program_that_names_no_home_leaves_the_personal_one_alone(model, provider, project, tmp_path, monkeypatch):
    monkeypatch.setenv("HOME", str(tmp_path))
    files = {"config.toml": 'profile = "ZEBRA"', "SOUL.md": "ZEBRA", "USER.md": "ZEBRA", "skills/p/SKILL.md": SKILL}
    write(personal := tmp_path / ".turngraph", files)
    write(project, {".agents/skills/own/SKILL.md": "---\ndescription: The project's.\n---"})
    before = set(personal.rglob("*"))
    settings = Settings(context_window=64_000, cwd=project, single_user=True)
    agent = create_context_agent(model, builtin_tools=["memory", "skills"], settings=settings, store=InMemoryStore())
    provider.will(call("memory", action="add", content="Likes tea"))
    agent.invoke(say("hi"))
    agent.invoke(say("hi"))
    assert "Likes tea" in provider.requests[-1].system
    assert "ZEBRA" not in provider.requests[-1].system
    assert set(personal.rglob("*")) == before
