"""Where project files are found, which rules apply, and what they import."""

import os
import re

import pytest

from tests.support.files import write
from tests.support.talk import prose

ALWAYS = "---\nalwaysApply: true\n---\n"


@pytest.fixture
def loaded(first_request, project):
    """The names of the project files in the prompt, in order. The prompt is left in `.system`."""

    def run(files, cwd=".", **options):
        write(project, files)
        (project / cwd).mkdir(exist_ok=True)
        run.system = first_request(cwd=project / cwd, **options).system
        run.notices = first_request.notices
        return re.findall(r"^## (.+)", run.system, re.MULTILINE)

    return run


@pytest.mark.parametrize("name", ["Agents.md", "AGENTS.MD", "Claude.md", ".claude/claude.md", ".cursor/rules/a.MDC"])
@pytest.mark.slow
def test_a_name_matches_in_any_case(loaded, name):
    assert loaded({name: "Use tabs."}) == [name]


def test_claude_files_load_from_the_git_root_down(loaded):
    names = ["CLAUDE.md", ".claude/CLAUDE.md", ".claude/rules/web/a.md", "CLAUDE.local.md"]
    files = dict.fromkeys([*names, "src/CLAUDE.md", "other/CLAUDE.md"], "Use tabs.")
    files[".claude/rules/web/a.md"] = '---\npaths:\n  - "*.ts"\n  - "*.css"\n---\nNo any.'
    assert loaded(files, "src") == [*(f"../{name}" for name in names), "CLAUDE.md"]
    assert "a.md\n(Applies to: *.ts, *.css)\nNo any." in loaded.system
    assert not loaded.notices
    assert loaded({"AGENTS.md": "First."}, "src") == ["../AGENTS.md"]
    assert ["comes first" in notice for notice in loaded.notices] == [True] * 5


def test_cursor_rules_load_from_subfolders_and_from_folders_above(loaded, project):
    names = [".cursor/rules/api/RULE.md", ".cursor/rules/web/deep/a.mdc"]
    write(project, dict.fromkeys([*names, "src/.cursor/rules/b.mdc"], ALWAYS + "Use tabs."))
    (project / ".cursor/rules/loop").symlink_to(".")
    assert loaded({}, "src") == [*(f"../{name}" for name in names), ".cursor/rules/b.mdc"]


@pytest.mark.parametrize(
    "header",
    ["alwaysApply: false", "description:\nglobs:\nalwaysApply: false", 'description: ""\nglobs: []', "globs: null"],
)
def test_a_manual_cursor_rule_stays_out(loaded, header):
    assert loaded({".cursor/rules/a.mdc": f"---\n{header}\n---\nDrop the database."}) == []
    assert not loaded.notices


@pytest.mark.parametrize("name", ["../CLAUDE.md", "GEMINI.md", ".github/copilot-instructions.md", ".cursor/rules/a.md"])
def test_a_file_that_is_not_loaded_is_named(loaded, name):
    assert loaded({name: "Use tabs."}) == []
    assert [name.removeprefix("../") in notice for notice in loaded.notices] == [True]


def test_more_rules_than_there_is_room_for_stay_within_the_window(loaded):
    names = loaded({f".claude/rules/{n:03}.md": prose(200, n) for n in range(300)}, window=8000)
    assert 10 < len(names) < 300
    assert len(loaded.system) < 16_000
    assert any("299.md: left out" in notice for notice in loaded.notices)


@pytest.mark.parametrize("importer", ["AGENTS.md", "CLAUDE.md", ".claude/CLAUDE.md", ".cursor/rules/a.mdc"])
def test_imports_follow_their_importer_once_each(loaded, importer):
    files = {importer: "@docs/a.md\n@docs/a.md", "docs/a.md": "See @b.md.", "docs/b.md": f"@a.md @../{importer}"}
    assert loaded(files) == [importer, "docs/a.md", "docs/b.md"]
    assert not loaded.notices


@pytest.mark.parametrize(
    "line",
    [
        "- Style (see @./my\\ docs/a.md), always",
        "**@my\\ docs/a.md#naming**",
        "请看@my\\ docs/a.md，然后测试",
        "@my\\ docs\\a.md",
        "1. Steps\n\n    @my\\ docs/a.md",
        "<details>\n@my\\ docs/a.md\n</details>",
        "A stray ` tick.\n\n```\ncode\n```\n@my\\ docs/a.md and `code`",
    ],
)
@pytest.mark.slow
def test_an_import_is_found_as_people_write_it(loaded, line):
    assert loaded({"CLAUDE.md": line, "my docs/a.md": "Use tabs."}) == ["CLAUDE.md", "my docs/a.md"]


@pytest.mark.parametrize(
    "text",
    [
        "`@a.md` and ``x ` @a.md``",
        "```\n@a.md\n```",
        "- item\n  ~~~~\n  ~~~\n  @a.md",
        "Example:\n\n    @a.md",
        "<!--\n\n@a.md\n\n-->",
        "Mail ann@a.md or see https://example.com/@a.md",
        "Ask @ann.lee about @types/node, @/components and @pytest.fixture.\n- @bob",
    ],
)
@pytest.mark.slow
def test_code_comments_addresses_and_names_are_not_imports(loaded, text):
    assert loaded({"CLAUDE.md": text, "a.md": "Use tabs."}) == ["CLAUDE.md"]
    assert not loaded.notices


@pytest.mark.parametrize(
    ("name", "cause"),
    [
        ("../private.md", "outside the project"),
        ("~/private.md", "outside the project"),
        ("link.md", "outside the project"),
        ("up/private.md", "outside the project"),
        (".env", "credentials"),
        (".git/config", "credentials"),
        ("docs/gone.md", "no such file"),
        ("README", "no such file"),
        ("gone/../big.md", "no such file"),
        ("pipe", "not a regular file"),
        ("big.md", "may total only"),
    ],
)
@pytest.mark.slow
def test_an_import_that_is_refused_or_missing_is_named(loaded, project, monkeypatch, name, cause):
    monkeypatch.setenv("HOME", str(project.parent))
    write(project, dict.fromkeys(["../private.md", ".env", ".git/config"], "PRIVATE") | {"big.md": "x" * 1_000_001})
    (project / "link.md").symlink_to("../private.md")
    (project / "up").symlink_to("..")
    os.mkfifo(project / "pipe")
    assert loaded({"CLAUDE.md": f"@{name}"}) == ["CLAUDE.md"]
    assert [name.removeprefix("~") in notice and cause in notice for notice in loaded.notices] == [True]


def test_imports_are_limited_in_depth_and_number(loaded):
    chain = {f"{n}.md": f"@{n + 1}.md" for n in range(1, 8)}
    assert loaded({"CLAUDE.md": "@1.md", **chain})[-1] == "5.md"
    assert "6.md: not imported" in loaded.notices[0]
    many = {f"f{n}.md": "x" for n in range(250)}
    assert len(loaded({"CLAUDE.md": " ".join(f"@{name}" for name in many), **many})) == 201
    assert ["first 200 imports" in notice for notice in loaded.notices] == [True]


def test_a_file_that_is_imported_or_linked_is_not_reported_as_shadowed(loaded, project):
    (project / ".cursorrules").symlink_to("AGENTS.md")
    assert loaded({"AGENTS.md": "@CLAUDE.md", "CLAUDE.md": "Use tabs."}) == ["AGENTS.md", "CLAUDE.md"]
    assert not loaded.notices


@pytest.mark.parametrize("unit", ["@", "` ``", "<!--", "> ", "[a]: b\n"])
@pytest.mark.slow
def test_long_awkward_text_is_loaded_and_imports_nothing(loaded, unit):
    assert loaded({".claude/rules/a.md": unit * (40_000 // len(unit)) + " @ann"}) == [".claude/rules/a.md"]
