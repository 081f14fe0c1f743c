import os
from concurrent.futures import ThreadPoolExecutor

import pytest

from tests.support.files import write
from tests.support.talk import THREAD, events, prose, say, thread


def test_the_first_source_wins_and_the_others_are_reported(first_request, project):
    names = [".turngraph.md", "HERMES.md", "AGENTS.md", "CLAUDE.md", ".cursorrules"]
    write(project, {name: f"rule of {name}" for name in names})
    for position, name in enumerate(names):
        system = first_request(cwd=project).system
        assert system.count("rule of") == system.count(f"rule of {name}") == 1
        assert len(first_request.notices) == len(names) - position - 1
        (project / name).unlink()


def test_the_agents_chain_runs_from_the_git_root_with_its_overrides(first_request, project):
    files = {
        "../AGENTS.md": "OUTSIDE",
        "AGENTS.md": "ROOT",
        "a/AGENTS.md": "HIDDEN",
        "a/AGENTS.override.md": "OVERRIDE",
    }
    write(project, files | {"a/b/agents.md": "LEAF", "CLAUDE.md": "NOT HERE"})
    system = first_request(cwd=project / "a/b").system
    assert system.index("ROOT") < system.index("OVERRIDE") < system.index("LEAF")
    assert not any(text in system for text in ("OUTSIDE", "HIDDEN", "NOT HERE"))


def test_nothing_is_read_without_cwd(first_request, project, monkeypatch):
    write(project, {"AGENTS.md": "Use tabs."})
    monkeypatch.chdir(project)
    assert "Use tabs." not in first_request().system


@pytest.mark.parametrize(
    ("window", "chosen", "cap"), [(64_000, None, 20_000), (200_000, None, 48_000), (200_000, 1000, 1000)]
)
def test_a_long_file_keeps_70_percent_head_and_20_percent_tail(first_request, project, window, chosen, cap):
    text = prose(55_000).strip()
    write(project, {"AGENTS.md": text})
    system = first_request(cwd=project, window=window, context_file_max_chars=chosen).system
    assert f"{text[: cap * 7 // 10]}\n\n[" in system
    assert f"{project / 'AGENTS.md'}; read it if you need them.]\n\n{text[-cap // 5 :]}" in system
    assert "AGENTS.md" in first_request.notices[0]


@pytest.mark.parametrize("text", [prose(55_000), "汉字规则" * 28_000], ids=["english", "chinese"])
def test_a_huge_file_is_cut_to_fit_a_small_window(first_request, project, provider, text):
    write(project, {"AGENTS.md": text})
    assert first_request(cwd=project, window=4000).tokens < 1500


def test_a_file_cut_for_a_window_that_proves_too_large_is_cut_again(build, provider, project):
    write(project, {"AGENTS.md": prose(55_000)})
    agent = build(cwd=project, window=200_000)
    provider.window = 4000
    assert agent.invoke(say("hi"), THREAD)["messages"][-1].text == "Done."


@pytest.mark.parametrize("encoding", ["utf-8-sig", "utf-16", "utf-16-le", "utf-16-be", "utf-32"])
@pytest.mark.parametrize("line_end", ["\r\n", "\r"])
@pytest.mark.slow
def test_a_file_as_people_save_it_reads_like_a_clean_one(first_request, project, encoding, line_end):
    write(project, {"AGENTS.md": f"Café rules{line_end}Use tabs — 总是.{line_end}".encode(encoding)})
    assert "## AGENTS.md\nCafé rules\nUse tabs — 总是.\n\n" in first_request(cwd=project).system


@pytest.mark.parametrize(
    ("make", "cause"),
    [
        (lambda path: path.write_bytes(b"x" * 10_000_001), "over the limit"),
        (lambda path: path.symlink_to("nowhere"), "No such file"),
        (os.mkfifo, "not a regular file"),
    ],
)
def test_a_broken_file_is_named_and_the_next_source_is_used(first_request, project, make, cause):
    make(project / "AGENTS.md")
    write(project, {"CLAUDE.md": "Fallback."})
    assert "Fallback." in first_request(cwd=project).system
    assert str(project / "AGENTS.md") in first_request.notices[0]
    assert cause in first_request.notices[0]


@pytest.mark.parametrize(
    "data",
    [
        b"# Rules\r\nNever push.\r\n" + "Run the tests before each commit.\r\n".encode("utf-16-le"),
        b"Rules\n" + "Run the tests.\r\n".encode("utf-16"),
        b"Never push. " * 400 + "Run the tests.\r\n".encode("utf-16-le"),
        "Use tabs.\n".encode("utf-8-sig") + "Run the tests before each commit.".encode("utf-16-le"),
        "Run the tests.\r\n".encode("utf-16") + b"Use tabs.\n",
        "Run the tests.\r\n".encode("utf-16") + b"Use tabs",
        "Run the tests.\r\n".encode("utf-16") + "总是测试。\n".encode(),
        "Run the tests.\r\n".encode("utf-16") + "Café: no.\r\n ".encode("cp1252"),
        "\ufeffRun the tests.\n".encode("utf-16-be") + b"Do not use tabs\n",
        "Run the tests.\n".encode("utf-16") + "Use tabs.\n".encode("utf-16-be"),
    ],
    ids=range(10),
)
@pytest.mark.slow
def test_a_file_in_two_encodings_is_named_in_a_warning(first_request, project, data):
    write(project, {"AGENTS.md": data})
    first_request(cwd=project)
    assert "AGENTS.md" in first_request.notices[0]


@pytest.mark.parametrize(
    ("text", "encoding"),
    [
        ("Never push.\nIt’s the rule.", "cp1252"),
        ("Price: £5", "cp1252"),
        ("Não execute migrações sem aprovação.", "cp1252"),
        ("Всегда отвечай по-русски и не трогай базу.", "cp1251"),
        ("请始终使用中文回答，不要修改数据库。", "gbk"),
        ("常に日本語で答えてください。", "cp932"),
    ],
)
@pytest.mark.slow
def test_a_file_in_a_legacy_encoding_reaches_the_model_with_a_warning(first_request, project, text, encoding):
    write(project, {"AGENTS.md": text.encode(encoding)})
    assert text in first_request(cwd=project).system
    assert "AGENTS.md: was read as" in first_request.notices[0]


def test_utf8_is_never_taken_for_another_encoding_even_with_a_stray_byte(first_request, project):
    write(project, {"AGENTS.md": "┌─┬┐ top"})
    assert "┌─┬┐ top" in first_request(cwd=project).system
    write(project, {"AGENTS.md": "不要运行迁移。".encode() + b"Ask Ann\x92s team."})
    assert "不要运行迁移。Ask Ann" in first_request(cwd=project).system
    write(project, {"AGENTS.md": "\ufeffPrice: £5".encode() + b"\x92"})
    assert "\nPrice: £5" in first_request(cwd=project).system
    write(project, {"AGENTS.md": "café\n ".encode() + b"\x92"})
    assert "\ncaf" in first_request(cwd=project).system


@pytest.mark.parametrize(
    ("link", "target"),
    [
        ("AGENTS.md", "../notes/diary.md"),
        ("TURNGRAPH.md", "server.pem"),
        ("CLAUDE.md", ".env"),
        (".cursorrules", ".git/config"),
        (".claude", "../notes"),
        (".claude/rules", "../notes"),
        (".claude/rules/team", "../notes"),
        (".cursor/rules/a.mdc", "../notes/diary.md"),
        (".agents/skills", "../notes"),
        (".agents/skills/x", "../notes/x"),
        (".agents/skills/x/SKILL.md", ".env"),
    ],
)
@pytest.mark.slow
def test_no_link_leads_out_of_the_project_or_to_credentials(first_request, project, link, target):
    outside = ("../notes/diary.md", "../notes/CLAUDE.md", "../notes/x/SKILL.md")
    write(project, dict.fromkeys((*outside, ".env", ".git/config", "server.pem"), "PIN is ZEBRA"))
    (project / link).parent.mkdir(parents=True, exist_ok=True)
    (project / link).symlink_to(project / target)
    assert "ZEBRA" not in first_request(cwd=project, builtin_tools=["skills"]).system
    assert str(project / link) in first_request.notices[0]


def test_a_link_within_the_project_is_followed(first_request, project):
    write(project, {"docs/rules.md": "Use tabs."})
    (project / "AGENTS.md").symlink_to("docs/rules.md")
    assert "Use tabs." in first_request(cwd=project).system


def test_utf16_in_any_script_is_not_taken_for_a_mix(first_request, project):
    text = "•数据映射在晚上\nこれは《テスト》です\n테스트를 실행\nਪਾਸਵਰਡ ਆਪਸ ‘ਚ\nપરીક્ષણ ચલાવો\nपरीक्षण ═══ 😀"
    write(project, {"AGENTS.md": text.encode("utf-16")})
    assert text in first_request(cwd=project).system


def test_cursor_rules_load_with_their_scope(first_request, project):
    header = "---\ndescription: Style: strict\nglobs: **/*.ts\nalwaysApply: false\n---\n"
    write(
        project,
        {".cursorrules": "Old rules.", ".cursor/rules/ts.mdc": header + "No any.", ".cursor/rules/z.mdc": "Bare."},
    )
    system = first_request(cwd=project).system
    assert all(text in system for text in ("Old rules.", "Style: strict\n(Applies to: **/*.ts)\nNo any.", "Bare."))


def test_warnings_reach_their_own_caller_when_many_build_at_once(build, tmp_path):
    def run(n):
        agents[n].invoke(say("hi"), thread(n))
        return [event["message"] for event in events(agents[n], "warning", thread(n))]

    for n in range(8):
        write(tmp_path / f"p{n}", {"AGENTS.md": "a", "CLAUDE.md": "c"})
    agents = [build(cwd=tmp_path / f"p{n}") for n in range(8)]
    with ThreadPoolExecutor(8) as pool:
        for n, (message,) in enumerate(pool.map(run, range(8))):
            assert f"p{n}/CLAUDE.md" in message
