import itertools
import json
import os
import re

import pytest

from tests.support.provider import call
from tests.support.talk import say, thread


@pytest.fixture
def read(build, provider, project):
    names = itertools.count()

    def run(window=200_000, **arguments):
        provider.will(call("read_file", **{"path": "file", **arguments}))
        build(cwd=project, builtin_tools=["read_file"], window=window).invoke(say("go"), thread(f"t{next(names)}"))
        return provider.requests[-1].last

    return run


@pytest.fixture
def small_pieces(monkeypatch):
    monkeypatch.setattr("turngraph.tools.file_lines.FETCH_BYTES", 64)
    monkeypatch.setattr("turngraph.tools.file_lines.MAX_SCAN_BYTES", 6400)


@pytest.mark.parametrize(("window", "items"), [(200_000, 9000), (3000, 300)])
@pytest.mark.slow
def test_the_pages_of_a_long_line_join_back_to_it(read, project, window, items):
    line = json.dumps({f"é{n}汉": n for n in range(items)}, ensure_ascii=False)
    (project / "file").write_text(f"first\n{line}\nlast\n")
    joined, place = "", (2, 1)
    while place:
        page = read(window, offset=int(place[0]), start_column=int(place[1]))
        part, more = re.search(r"^2\t(.*?)(?:… \[([\d,]+) more characters\])?$", page, re.MULTILINE).groups("0")
        joined += part
        assert int(more.replace(",", "")) == len(line) - len(joined)
        place = (found := re.search(r"offset=(\d+), start_column=(\d+)", page)) and found.groups()
    assert joined == line


def test_a_line_of_many_megabytes_is_measured_and_its_end_can_be_read(read, project):
    (project / "file").write_text("é" * 4_500_000 + "END")
    assert read().endswith("é… [4,498,003 more characters]")
    assert read(start_column=4_500_000) == "1\téEND"
    assert read(start_column=4_500_004) == "(line 1 has only 4,500,003 characters)"


@pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig", "utf-16", "utf-16-be", "utf-32"])
@pytest.mark.parametrize("line_end", ["\n", "\r\n", "\r"])
@pytest.mark.slow
def test_a_file_of_many_pieces_reads_the_same_in_any_encoding(read, project, small_pieces, encoding, line_end):
    mark = "\ufeff" if encoding == "utf-16-be" else ""
    (project / "file").write_bytes((mark + "".join(f"ré {n}😀{line_end}" for n in range(1, 61))).encode(encoding))
    assert read().startswith("\n".join(f"{n}\tré {n}😀" for n in range(1, 61)))
    length = "60 lines" if "8" in encoding and line_end != "\r" else f"{(project / 'file').stat().st_size:,} bytes"
    page = read(offset=59, limit=1).split("\n")
    assert (page[0], page[-1]) == ("59\tré 59😀", f"[More follows: continue with offset=60. The file has {length}.]")
    assert read(offset=61) == f"(there is no line 61: the file has {length})"


def test_a_file_that_ends_with_a_piece_promises_no_more(read, project, small_pieces):
    (project / "file").write_text("x" * 63 + "\n")
    assert read() == "1\t" + "x" * 63


@pytest.mark.slow
def test_past_the_limit_of_one_read_nothing_is_claimed(read, project, small_pieces):
    (project / "file").write_text("x" * 9000)
    assert read().endswith("x… [at least 4,400 more characters]")
    assert "past the limit" in read(start_column=8000)
    (project / "file").write_bytes(b"row\r" * 9000)
    assert "past the limit" in read(offset=8000)


@pytest.mark.parametrize(
    ("make", "cause"),
    [
        (os.mkfifo, "not a regular file"),
        (lambda path: path.symlink_to("nowhere"), "is a link that leads to no file"),
        (lambda path: path.write_bytes(b"Use tabs.\n" + "Run the tests.\n".encode("utf-16-le")), "mixes UTF-16"),
    ],
)
def test_a_file_that_cannot_be_shown_is_refused_for_the_true_cause(read, project, make, cause):
    make(project / "file")
    assert cause in read()


def test_a_file_in_a_legacy_encoding_is_read_with_a_note(read, project):
    (project / "file").write_bytes(b"caf\xe9\n")
    assert read() == "1\tcafé\n[Read as CP1252, which may show some characters wrongly.]"


def test_bytes_that_are_not_text_are_spelled_out_with_a_note(read, project):
    (project / "file").write_bytes("总是测试。".encode() + b"caf\xe9\n")
    assert read() == "1\t总是测试。caf\\xe9\n[Bytes that are not UTF-8 text are shown as \\xNN.]"
    (project / "file").write_text("caf\\xe9\n")
    assert read() == "1\tcaf\\xe9"
