import json
import os

import pytest

from tests.support.files import write
from tests.support.hosts import both_hosts
from tests.support.provider import call
from tests.support.talk import THREAD, say
from turngraph import Settings, create_context_agent
from turngraph.cli.setup import builtin_tools
from turngraph.prompt.skills import SNAPSHOT_FILE

ALONE = {"single_user": True, "approve_commands": False}


@pytest.fixture
def add(home):
    def save(folder, header, body="Do it."):
        path = home / "skills" / folder / "SKILL.md"
        path.parent.mkdir(parents=True, exist_ok=True)
        path.write_text(body if header is None else f"---\n{header}\n---\n{body}")
        return path

    return save


@pytest.fixture
def index(first_request):
    def read(**options):
        system = first_request(builtin_tools=["skills"], **options).system
        return system.partition("<available_skills>\n")[2].partition("\n</available_skills>")[0]

    return read


@pytest.fixture
def use(build, provider):
    def run(tool, /, request="go", **arguments):
        provider.will(call(tool, **arguments))
        build(builtin_tools=["skills"], disabled_skills=["off"], **ALONE).invoke(say(request), THREAD)
        return provider.requests[-1].last

    return run


def test_the_index_is_by_category_with_whole_descriptions(add, index, home, first_request):
    add("research/arxiv", f"name: arxiv-search\ndescription: {'x' * 61}")
    add("media/clip", "description: Cuts video.")
    add("solo", f"description: {'y' * 60}")
    (home / "skills/research/DESCRIPTION.md").write_text("---\ndescription: Finding things.\n---")
    assert index(folded_skill_categories=["media"]) == (
        f"general:\n- solo: {'y' * 60}\nmedia [names only]: clip\nresearch: Finding things.\n- arxiv-search: {'x' * 61}"
    )
    assert not first_request.notices


def test_an_index_over_its_budget_shows_sixty_characters_each(add, index, first_request):
    description = "Does one thing and then another. " * 20 + "Use for invoices."
    for n in range(4):
        add(f"s{n}", f"description: {description}\nwhen_to_use: Or for receipts.")
    assert index().count(f"{description} Or for receipts.") == 4
    assert index(window=8000).endswith(f"- s3: {description[:57]}...")
    assert first_request.notices[0].endswith("skills: s0, s1, s2, s3")


@pytest.mark.parametrize(
    ("header", "description"),
    [
        ("description: Use when: it rains", "Use when: it rains"),
        ("globs: **/*\ndescription: Plain", "Plain"),
        ("description: 2026-01-02\nversion: 1.10", "2026-01-02"),
        ("description: >\n  Folded\n  text", "Folded text"),
        ("description: Runs on\n\ttabs", "Runs on tabs"),
        ("description: [unclosed", "[unclosed"),
        ("description: Deep\nx: " + "[" * 5000, "Deep"),
        ("```yaml\ndescription: Fenced\n```", "Fenced"),
        (None, "Do it."),
    ],
    ids=range(9),
)
@pytest.mark.slow
def test_front_matter_as_people_write_it_loads(add, index, header, description):
    add("s", header)
    assert index() == f"general:\n- s: {description}"


def test_conditions_platforms_and_the_disabled_lists_filter_the_index(add, index):
    for name, condition in {
        "needs-fetch": "requires_tools: [fetch]",
        "needs-other": "metadata:\n  someagent:\n    requires_tools: [other]",
        "stands-in": "metadata:\n  hermes:\n    fallback_for_toolsets: [web]",
        "backup": "fallback_for_tools: other",
        "windows-only": "platforms: [windows]",
        "off": "",
        "not-on-sms": "",
    }.items():
        add(name, f"description: d\n{condition}")
    options = {"disabled_skills": ["off"], "platform_disabled_skills": {"sms": ["not-on-sms"]}, "platform": "sms"}
    assert index(toolsets={"web": ["fetch"]}, **options) == "general:\n- backup: d\n- needs-fetch: d"


def test_a_broken_skill_is_a_warning_and_the_rest_load(add, index, first_request):
    add("good", "description: Fine.")
    add("bad", None).write_bytes(b"\x89PNG\0\0\1")
    add("huge", None, "x" * 1_000_001)
    assert index() == "general:\n- good: Fine."
    assert ["bad/SKILL.md" in first_request.notices[0], "over the limit" in first_request.notices[1]] == [True, True]


def test_the_snapshot_is_trusted_only_while_mtime_and_size_match(add, index, home):
    path = add("s", "description: First")
    index()
    snapshot = home / SNAPSHOT_FILE
    snapshot.write_text(snapshot.read_text().replace("First", "From the snapshot"))
    assert "First" in index()
    assert "From the snapshot" in index(window=50_000)
    os.utime(path, ns=(1, 1))
    assert "First" in index(window=50_000)
    snapshot.write_text("{broken")
    assert "First" in index(window=40_000)
    assert json.loads(snapshot.read_text())["version"] == 3


def test_too_many_skills_for_the_window_keep_their_names(add, index):
    for n in range(80):
        add(f"s{n}", "description: Does one thing and then another thing after that.")
    assert index(window=4000).count(", ") == 79


@pytest.mark.slow
def test_a_skill_is_written_listed_viewed_patched_and_deleted(use, home):
    content = f"---\nname: ship\ndescription: {'d' * 70}\n---\nStep one."
    assert f'"{"d" * 57}..."' in use("skill_manage", action="write", name="ship", category="ops", content=content)
    use("skill_manage", action="patch", name="ship", old_text="one", content="two")
    use("skill_manage", action="write", name="ship", file="refs/a.md", content="More.")
    assert use("skills_list", category="ops") == f"ship (ops): {'d' * 70}"
    assert "Step two." in use("skill_view", name="ship")
    assert use("skill_view", name="ship", file="refs/a.md") == "More."
    assert "nothing was saved" in use("skill_manage", action="write", name="ship", content="no header")
    use("skill_manage", action="delete", name="ship")
    assert not (home / "skills/ops/ship").exists()


@pytest.mark.parametrize("variable", ["${CLAUDE_SKILL_DIR}", "$SKILL_DIR", "${HERMES_SKILL_DIR}", "{baseDir}"])
@pytest.mark.slow
def test_the_variable_for_a_skills_folder_is_filled_in_and_stays_in_the_file(add, use, variable):
    path = add("s", "description: d", f"Run {variable}/go.sh")
    assert f"Run {path.parent}/go.sh" in use("skill_view", name="s")
    use("skill_manage", action="patch", name="s", old_text=f"{path.parent}/go.sh", content=f"{path.parent}/new.sh")
    assert path.read_text().endswith(f"Run {variable}/new.sh")


@pytest.mark.slow
def test_no_name_or_path_leads_out_of_the_skills_folders(add, use, home):
    secret, valid = home / "secret.txt", "---\ndescription: d\n---\nx"
    secret.write_text("TOP SECRET")
    (add("s", "description: d").parent / "link").symlink_to(secret)
    (home / "skills/out").symlink_to(home.parent)
    add("off", "description: d")
    attempts = [
        *(("skill_view", {"name": "s", "file": file}) for file in ("../../secret.txt", str(secret), "link")),
        *(("skill_view", {"name": name}) for name in ("../secret.txt", "off")),
        *(
            ("skill_manage", {"action": "write", "name": "s", "file": f, "content": "x"})
            for f in ("../../secret.txt", "link")
        ),
        *(
            ("skill_manage", {"action": "write", "name": "n", "category": c, "content": valid})
            for c in ("..", "/tmp", "out")
        ),
        ("skill_manage", {"action": "write", "name": "../evil", "content": valid}),
        ("skill_manage", {"action": "delete", "name": ".."}),
    ]
    assert all(use(tool, **arguments).startswith("Error") for tool, arguments in attempts)
    assert secret.read_text() == "TOP SECRET"


@pytest.mark.parametrize(
    "above", ["<!-- generated -->\n", "\n<!--\nLicence\n---\n-->\n\n<!-- two --> \n", "```md\n", "---\n"]
)
def test_front_matter_may_follow_a_comment_a_fence_or_a_marker(add, index, above):
    add("s", None, f"{above}---\nname: lint\ndescription: Fix style.\n---\nRun it.")
    assert index() == "general:\n- lint: Fix style."


USER_ONLY = "---\ndescription: Deploy.\ndisable-model-invocation: true\n---\nPush the button."
PLAIN = "---\ndescription: Deploy.\n---\nPush the button."


@pytest.mark.parametrize(
    "files",
    [
        {"SKILL.md": USER_ONLY},
        {"SKILL.md": USER_ONLY.replace("true", '"Yes"  # it is risky')},
        {"SKILL.md": USER_ONLY.replace("disable-model-invocation", "disable_model_invocation")},
        {"SKILL.md": USER_ONLY.replace("true\n---", "true")},
        {"SKILL.md": PLAIN, "agents/openai.yaml": b"name: caf\xe9\npolicy:\n  allow_implicit_invocation: false"},
    ],
    ids=range(5),
)
@pytest.mark.slow
def test_a_user_only_skill_is_not_offered_loaded_or_changed(add, index, use, provider, home, files):
    add("ops", "description: Operations.")
    write(home / "skills/ops/ship", files)
    assert index() == "general:\n- ops: Operations."
    assert "ship" not in provider.requests[-1].system + use("skills_list")
    attempts = [
        ("skill_view", {"name": "ship"}),
        ("skill_view", {"name": "ops", "file": "ship/SKILL.md"}),
        ("skill_manage", {"action": "write", "name": "ship", "content": PLAIN}),
    ]
    request = "We ship from src/ship and /ship.py, not /shipping."
    assert all("only the user may start" in use(tool, request, **arguments) for tool, arguments in attempts)


@both_hosts
@pytest.mark.parametrize("words", ["/ship", "Now run $ship."])
def test_a_user_only_skill_loads_once_the_user_names_it(use, provider, home, words):
    write(home, {"skills/ship/SKILL.md": USER_ONLY})
    assert use("skill_view", words, name="ship") == USER_ONLY
    assert "$name or /name" in provider.requests[-1].system


def test_a_mark_that_allows_the_model_changes_nothing(index, home):
    policy = "policy:\n  allow_implicit_invocation: true\n  # allow_implicit_invocation: false"
    write(home / "skills/ship", {"SKILL.md": USER_ONLY.replace("true", "false"), "agents/openai.yaml": policy})
    assert index() == "general:\n- ship: Deploy."


def test_a_snapshot_of_version_1_is_replaced_and_not_trusted(index, home):
    write(home, {"skills/ship/SKILL.md": USER_ONLY})
    status = (path := home / "skills/ship/SKILL.md").stat()
    manifest = [[str(home / "skills"), str(path), status.st_mtime_ns, status.st_size]]
    library = [[["ship", "Deploy.", "general", str(path), {}]], {}, []]
    (home / SNAPSHOT_FILE).write_text(json.dumps({"version": 1, "manifest": manifest, "library": library}))
    assert index() == ""
    saved = json.loads((home / SNAPSHOT_FILE).read_text())
    assert (saved["version"], saved["manifest"]) == (3, manifest)


@pytest.mark.parametrize(
    ("line", "meant"),
    [
        ("require_tools: [fetch]", "requires_tools"),
        ("metadata:\n  agent:\n    requires-tools: [fetch]", "requires_tools"),
        ("disable-model-invokation: true", "disable-model-invocation"),
        ("requires_tools: [fecth]", "fetch"),
        ("requires_tools: [Terminal]", "terminal"),
        ("requires_toolsets: [skils]", "skills"),
        ("requires_tools: [browser, terminal]\nrequires: x\nplatform: web", None),
    ],
)
@pytest.mark.slow
def test_a_misspelt_key_or_tool_gets_a_warning(add, index, first_request, line, meant):
    path = add("s", f"description: d\n{line}")
    index()
    named = [str(path) in notice and f"did you mean {meant!r}" in notice for notice in first_request.notices]
    assert named == ([True] if meant else [])


@pytest.fixture
def user(tmp_path, monkeypatch):
    monkeypatch.setenv("HOME", str(tmp_path / "user"))
    write(tmp_path / "user", {".agents/skills/mine/SKILL.md": "---\ndescription: Personal.\n---"})
    return tmp_path / "user"


def test_shared_skills_load_from_cwd_up_to_the_git_root_and_from_the_user(index, first_request, project, user):
    places = {"a": "near", ".": "near", "a/..": "root", "..": "outside", "b": "sibling"}
    for folder, name in places.items():
        write(project / folder, {f".agents/skills/{name}/SKILL.md": f"---\ndescription: In {folder}\n---"})
    (project / ".agents/skills/mine").symlink_to(user / ".agents/skills/mine")
    assert index(cwd=project / "a") == "general:\n- mine: Personal.\n- near: In a\n- root: In a/.."
    assert ["has the same name" in notice for notice in first_request.notices] == [True]
    assert index(cwd=project, skip_context_files=True) == "general:\n- mine: Personal."


def test_an_agent_that_names_no_folder_gets_no_personal_skills(model, provider, user):
    create_context_agent(model, builtin_tools=["skills"], settings=Settings(context_window=64_000)).invoke(say("hi"))
    assert "Personal." not in provider.requests[-1].system


def test_shared_skills_are_read_only(use, user):
    assert "Personal." in use("skill_view", name="mine")
    assert "read-only" in use("skill_manage", action="delete", name="mine")


def test_the_command_line_installs_the_skill_tools_for_a_shared_folder(home, project):
    assert "skills" not in builtin_tools(None, Settings(home=home, cwd=project))
    (project / ".agents/skills").mkdir(parents=True)
    assert "skills" in builtin_tools(None, Settings(home=home, cwd=project))
