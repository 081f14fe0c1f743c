import json
import os

import pytest

from tests.support.provider import call
from tests.support.talk import THREAD, say
from turngraph.prompt.skills import SNAPSHOT_FILE


@pytest.fixture
def add(home):
    def write(folder, header, body="Do it."):
        path = home / "skills" / folder / "SKILL.md"
        path.parent.mkdir(parents=True, exist_ok=True)
        path.write_text(body if header is None else f"---\n{header}\n---\n{body}")
        return path

    return write


@pytest.fixture
def index(first_request):
    def read(**options):
        system = first_request(builtin_tools=["skills"], **options).system
        return system.partition("<available_skills>\n")[2].partition("\n</available_skills>")[0]

    return read


@pytest.fixture
def use(build, provider):
    def run(tool, /, **arguments):
        provider.will(call(tool, **arguments))
        build(builtin_tools=["skills"], disabled_skills=["off"]).invoke(say("go"), THREAD)
        return provider.requests[-1].last

    return run


def test_the_index_is_by_category_with_sixty_characters_each(add, index, home, first_request):
    add("research/arxiv", f"name: arxiv-search\ndescription: {'x' * 61}")
    add("media/clip", "description: Cuts video.")
    add("solo", f"description: {'y' * 60}")
    (home / "skills/research/DESCRIPTION.md").write_text("---\ndescription: Finding things.\n---")
    assert index(folded_skill_categories=["media"]) == (
        f"general:\n- solo: {'y' * 60}\nmedia [names only]: clip\n"
        f"research: Finding things.\n- arxiv-search: {'x' * 57}..."
    )
    assert first_request.notices[0].endswith("skills: arxiv-search")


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
        (None, "Do it."),
    ],
    ids=range(8),
)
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
    add("bad", None).write_bytes(b"caf\xe9")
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
    assert json.loads(snapshot.read_text())["version"] == 1


def test_too_many_skills_for_the_window_keep_their_names(add, index):
    for n in range(80):
        add(f"s{n}", "description: Does one thing and then another thing after that.")
    assert index(window=4000).count(", ") == 79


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
