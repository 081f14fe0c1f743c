"""The docs and notebooks say what the code does."""

import re

import nbformat
import pytest
from nbclient import NotebookClient

from tests.support.talk import ROOT
from turngraph import Settings

PAGES = [ROOT / "README.md", *sorted(ROOT.glob("docs/*.md"))]
EXAMPLE = re.compile(r"^```python\n(.*?)^```\n(?:\n```text\n(.*?)^```)?", re.DOTALL | re.MULTILINE)


def words_of(output):
    return re.sub(r"\d{4}-\d\d-\d\d", "today", output).split()


def blocks(page, language):
    return re.findall(rf"^```{language}\n(.*?)^```", page.read_text(encoding="utf-8"), re.DOTALL | re.MULTILINE)


@pytest.mark.parametrize("page", [page for page in PAGES if blocks(page, "python")], ids=lambda page: page.name)
@pytest.mark.slow
def test_the_examples_run_and_print_what_is_shown(page, provider, home, monkeypatch, capsys):
    monkeypatch.chdir(home)
    monkeypatch.setenv("TURNGRAPH_HOME", str(home))
    monkeypatch.setenv("OPENAI_BASE_URL", provider.url)
    monkeypatch.setenv("OPENAI_API_KEY", "none")
    names = {}
    for code, shown in EXAMPLE.findall(page.read_text(encoding="utf-8")):
        exec(compile(code, page.name, "exec"), names)
        printed = capsys.readouterr().out
        assert not shown or words_of(printed) == words_of(shown), printed
    assert not provider.refused
    for block in blocks(page, "toml"):
        (home / "config.toml").write_text(block)
        assert Settings().model_fields_set > {"home"}


def anchors(page):
    headings = re.findall(r"^#+ (.+)$", page.read_text(encoding="utf-8").lower(), re.MULTILINE)
    return [re.sub(r"[^\w -]", "", heading).replace(" ", "-") for heading in headings]


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)
def test_links_lead_somewhere(page):
    for target, anchor in re.findall(r"\]\((?!http)([^)#]+)(?:#([^)]+))?\)", page.read_text(encoding="utf-8")):
        assert (page.parent / target).exists()
        assert not anchor or anchor in anchors(page.parent / target)


def test_the_readme_draws_the_compiled_graph(build):
    assert blocks(PAGES[0], "mermaid") == [build().get_graph().draw_mermaid(with_styles=False).strip() + "\n"]


def test_every_setting_is_documented_in_its_own_words():
    rows = re.findall(
        r"^\| `(\w+)` \| [^|]+ \| (.+) \|$", (ROOT / "docs/settings.md").read_text(encoding="utf-8"), re.MULTILINE
    )
    assert dict(rows) == {name: field.description for name, field in Settings.model_fields.items()}


@pytest.mark.parametrize("path", sorted(ROOT.glob("notebooks/*.ipynb")), ids=lambda path: path.stem)
@pytest.mark.slow
def test_a_notebook_runs_and_plots(path, tmp_path):
    notebook = NotebookClient(nbformat.read(path, 4), timeout=600, resources={"metadata": {"path": tmp_path}}).execute()
    assert any("image/png" in output.get("data", {}) for cell in notebook.cells for output in cell.get("outputs", ()))
