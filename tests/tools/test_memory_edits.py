import pytest

from tests.support.provider import call
from tests.support.talk import THREAD, say

LINE = "- Runs Python 3.11 and Postgres; never deploy on a Friday\n"


@pytest.fixture
def edit(build, provider, home):
    """The file after one call. The tool's result is left in `.result`."""

    def run(saved, action, old_text="", content=""):
        (home / "MEMORY.md").write_text(saved)
        provider.will(call("memory", action=action, old_text=old_text, content=content))
        build(builtin_tools=["memory"], single_user=True).invoke(say("go"), THREAD)
        run.result = provider.requests[-1].last
        return (home / "MEMORY.md").read_text()

    return run


@pytest.mark.parametrize(
    ("old_text", "content"),
    [
        ("3.11", "3.13"),
        ("- Runs Python 3.11", "Runs Python 3.13"),
        ("Runs  Python 3.11", "- Runs Python 3.13"),
        ("3.11", LINE.replace("3.11", "3.13")),
    ],
)
def test_replacing_a_phrase_keeps_the_rest_of_its_line(edit, old_text, content):
    assert edit(LINE, "replace", old_text, content) == LINE.replace("3.11", "3.13")
    assert edit.result.endswith("Runs Python 3.13 and Postgres; never deploy on a Friday")


@pytest.mark.parametrize("old_text", ["Uses vim", "- Uses vim"])
def test_a_line_that_is_quoted_whole_wins_over_longer_ones(edit, old_text):
    saved = "# Tools\n  * Uses  vim\n- Uses vim keys\n"
    assert edit(saved, "replace", old_text, "Uses emacs") == "# Tools\n  * Uses emacs\n- Uses vim keys\n"
    assert edit(saved, "remove", old_text) == "# Tools\n- Uses vim keys\n"


@pytest.mark.slow
def test_every_line_can_be_removed_with_its_copies(edit):
    lines = ["# a", "- a b", "- a b", "-", "---", "- - b", "1. a", "- a\tb c", "\t- c "]
    for line in lines:
        assert edit("\n".join(lines), "remove", line).splitlines() == [other for other in lines if other != line]


def test_removing_by_a_phrase_says_what_went(edit):
    assert edit(LINE * 2, "remove", "Postgres") == ""
    assert "never deploy on a Friday" in edit.result


@pytest.mark.parametrize(("old_text", "cause"), [("on", "more than once"), ("Ruby", "matches 0"), (" ", "matches 0")])
def test_an_unclear_edit_changes_nothing(edit, old_text, cause):
    assert edit(LINE + "\n", "replace", old_text, "x") == LINE + "\n"
    assert cause in edit.result


@pytest.mark.parametrize(
    ("saved", "added", "is_same"),
    [
        ("Staging is on port 8443", "staging is on port 8443!", True),
        ("Likes tea, not coffee.", '"Likes tea - not coffee"', True),
        ("喜欢喝茶", "喜欢喝茶。", True),
        ("Uses C", "Uses C++", False),
        ("The offset is 5", "The offset is -5", False),
        ("The limit is 1.5", "The limit is 15", False),
    ],
)
@pytest.mark.slow
def test_a_fact_is_saved_once_whatever_its_capitals_and_punctuation(edit, saved, added, is_same):
    assert edit(f"- {saved}\n", "add", content=added).count("\n") == (1 if is_same else 2)
    assert (saved in edit.result) == is_same
