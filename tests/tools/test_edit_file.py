"""`write_file` and `edit_file`."""

import itertools
import stat

import pytest

from tests.support.hosts import both_hosts
from tests.support.provider import calls
from tests.support.talk import say, thread
from turngraph import CommandBackend


@pytest.fixture
def use(build, provider, project):
    """Make a round of calls, and return their results."""
    names = itertools.count()

    def run(*made, **options):
        agent = build(cwd=project, builtin_tools=["write_file", "edit_file"], approve_commands=False, **options)
        provider.will(calls(*made))
        agent.invoke(say("go"), thread(f"t{next(names)}"))
        return "\n".join(provider.requests[-1].results)

    return run


def edit(old_text, new_text, path="file"):
    return "edit_file", {"path": path, "old_text": old_text, "new_text": new_text}


def put(content, path="file"):
    return "write_file", {"path": path, "content": content}


@pytest.mark.parametrize(
    ("mark", "encoding", "line_end"),
    [
        ("", "utf-8", "\n"),
        ("\ufeff", "utf-8", "\r\n"),
        ("\ufeff", "utf-16-le", "\r\n"),
        ("\ufeff", "utf-16-be", "\n"),
        ("", "cp1252", "\r"),
    ],
)
@pytest.mark.slow
def test_a_file_keeps_its_encoding_its_line_ends_and_its_mode(use, project, mark, encoding, line_end):
    def saved(text):
        return (mark + text.replace("\n", line_end)).encode(encoding)

    (path := project / "file").write_bytes(saved("It’s the first line\ncafé\nthree\nfour"))
    path.chmod(0o751)
    assert use(edit("café\nthree\n", "thé\n3\n3b\n")) == "Edited file at line 2."
    assert path.read_bytes() == saved("It’s the first line\nthé\n3\n3b\nfour")
    assert use(put("né\nnew\n")) == "Replaced file."
    assert (path.read_bytes(), stat.S_IMODE(path.stat().st_mode)) == (saved("né\nnew\n"), 0o751)


def test_lines_that_an_edit_does_not_touch_keep_their_bytes(use, project):
    start = "总是测试。\r\n".encode() + b"\x92\n"
    (project / "file").write_bytes(start + b"a\r\nb\nc\r\n")
    use(edit("a\nb", "A\nB"))
    assert (project / "file").read_bytes() == start + b"A\r\nB\nc\r\n"


@pytest.mark.parametrize(
    ("made", "why"),
    [
        (edit("missing", "x"), "old_text is not in file"),
        (edit("x  =  1", "x"), "other spaces or indentation"),
        (edit(" = 1", "x"), "more than once in file, first at lines 1 and 2"),
        (edit("", "x"), "old_text is empty"),
        (edit("x", "汉"), "cp1252, lacks"),
        (edit("x", "y", "absent"), "no such file"),
        (put("x", ".git"), "is a folder"),
    ],
    ids=range(7),
)
@pytest.mark.slow
def test_an_edit_that_cannot_be_made_changes_nothing_and_says_why(use, project, made, why):
    (project / "file").write_bytes(before := b"x = 1\ny = 1  # it\x92s one\n")
    assert why in use(made)
    assert (project / "file").read_bytes() == before
    assert sorted(path.name for path in project.iterdir()) == [".git", "file"]


@both_hosts
def test_the_edits_of_one_round_to_one_file_all_hold(use, project):
    (project / "file").write_text("a b c d e f")
    use(*(edit(letter, letter.upper()) for letter in "abcdef"))
    assert (project / "file").read_text() == "A B C D E F"


def test_any_name_and_content_is_written_as_text_on_the_backend_and_a_link_stays(use, project, tmp_path):
    (far := tmp_path / "far away").mkdir()
    (far / "link").symlink_to("-new/it's $(a).txt")
    backend = CommandBackend("env", cwd=str(far))
    content = "$(touch ran) `x` \\n 'q'\n" * 20_000
    assert use(put("one", "-new/it's $(a).txt"), backend=backend).startswith("Created")
    use(put(content, "link"), backend=backend, window=1_000_000)
    assert (far / "-new/it's $(a).txt").read_text() == content
    assert (far / "link").is_symlink()
