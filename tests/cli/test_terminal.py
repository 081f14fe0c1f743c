"""What a person sees at a terminal."""

import os
import re
import shlex
import sys

import pexpect
import pytest

from tests.support.provider import call
from turngraph.cli.markdown import MarkdownText

COLOUR = re.compile(r"\x1b\[[\d;]*m")
REPLY = """\
## Plan

Some **bold** text,
and a second line.

1. first

2. second
   ```sh
   make test
   ```

| file | lines |
|---|---|
| a.py | 12 |

```python
x = 1

# no heading
```
The end."""


@pytest.fixture
def rendered(capsys, monkeypatch):
    monkeypatch.setenv("COLUMNS", "40")
    monkeypatch.setenv("LINES", "12")

    def render(text, piece=3):
        writer = MarkdownText(lambda: None)
        for start in range(0, len(text), piece):
            writer.add(text[start : start + piece])
            assert writer.preview().count("\n") <= 8
        writer.finish()
        return COLOUR.sub("", capsys.readouterr().out)

    return render


def test_markdown_looks_the_same_however_it_is_cut_into_pieces(rendered):
    whole = rendered(REPLY, len(REPLY))
    assert whole.startswith("Plan\n\nSome bold text,\nand a second line.\n\n 1 first\n 2 second\n   make test\n")
    assert whole.endswith("\n\nx = 1\n\n# no heading\n\nThe end.\n")
    assert rendered(REPLY, 1) == rendered(REPLY.replace("\n", "\r\n"), 7) == whole


def test_a_finished_block_is_printed_while_the_next_is_previewed(capsys):
    writer = MarkdownText(lambda: None)
    writer.add("First.\n\n```\none\ntw")
    assert (capsys.readouterr().out, COLOUR.sub("", writer.preview())) == ("First.\n", "\none\ntw\n")


@pytest.mark.parametrize(
    ("text", "shown"),
    [
        ("List<String> in __init__.py", "List<String>in__init__.py"),
        ("<div>\nhello\n</div>", "<div>hello</div>"),
        ("[1]: notes.txt", "[1]:notes.txt"),
        ("[here](a/b) [red]x", "here(a/b)[red]x"),
        ("\x1b]0;title\x07 &#x202e;", "\\x1b]0;title\\x07&#x202e;"),
        ("<file:a%1b%5B2J> <x-y:%1b>", "x-y:\\x1b"),
        ("```\n\x1b[2J\n```", "\\x1b[2J"),
        (f"| a |\n|---|\n| {'x' * 90} |", "x" * 90),
        (f"{'> ' * 30}deep", "deep"),
    ],
)
def test_nothing_is_lost_and_no_escape_code_is_live(rendered, text, shown):
    output = rendered(text)
    assert shown in "".join(output.split())
    assert "\x1b" not in output


def test_a_long_line_of_code_is_left_whole_for_copying(rendered):
    assert rendered(f"```sh\necho {'word ' * 20}end\n```") == f"echo {'word ' * 20}end\n"


@pytest.fixture
def shell(variables, project):
    def start(line):
        line = line.replace("turngraph", f"{shlex.quote(sys.executable)} -m turngraph")
        environment = os.environ | variables | {"PROMPT_TOOLKIT_NO_CPR": "1", "TERM": "xterm"}
        return pexpect.spawn("sh", ["-c", line], env=environment, cwd=project, timeout=60, encoding="utf-8")

    return start


@pytest.mark.slow
def test_chat_renders_markdown_and_outlives_a_model_that_cannot_be_used(shell, provider):
    provider.will("Some **bold** text.")
    chat = shell("turngraph chat")
    chat.expect(">")
    chat.sendline("/model big wide")
    chat.expect("context_window")
    chat.sendline("hello")
    chat.expect_exact("Some \x1b[1mbold\x1b[0m text.")
    chat.sendline("/exit")
    chat.expect(pexpect.EOF)
    assert (chat.wait(), provider.requests[0]["model"]) == (0, "test")
    assert "renders Markdown" in provider.requests[0].system


@pytest.mark.slow
def test_run_asks_at_the_terminal_when_its_input_was_text(shell, provider, project):
    provider.will(call("terminal", command="touch a"))
    run = shell("echo a log | turngraph run go")
    run.expect("Run this command")
    run.sendline("y")
    run.expect(pexpect.EOF)
    assert (project / "a").exists()
    assert "a log" in provider.requests[0].last


@pytest.mark.slow
def test_chat_shows_an_edit_for_approval_and_answers_on_the_side_meanwhile(shell, provider, project):
    (project / "a.py").write_text("x = 1\n")
    provider.will(call("edit_file", path="a.py", old_text="x = 1", new_text="x = 2"), "It doubles x.", "All set.")
    chat = shell("turngraph chat")
    for seen, typed in [(">", "go"), (r"- x = 1.*\+ x = 2.*Allow this", "/btw Why?"), ("It doubles x", "y")]:
        chat.expect(seen)
        chat.sendline(typed)
    chat.expect("All set")
    chat.sendline("/exit")
    chat.expect(pexpect.EOF)
    assert (project / "a.py").read_text() == "x = 2\n"
    assert "Why?" not in str(provider.requests[-1].messages)
