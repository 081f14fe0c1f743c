"""A result is shrunk for the model once, with nothing lost, and repeated text points to its copy in view."""

import base64
import json
import random
import re

import pytest
from langchain_core.messages import AIMessage, HumanMessage

from tests.support.hosts import both_hosts
from tests.support.provider import call
from tests.support.talk import THREAD, fetch, fetches, prose, round_of, say, transcript
from turngraph import compress, request_at

BLOB = base64.b64encode(random.Random(0).randbytes(1500)).decode()
ROWS = [{"id": n, "price": 1.5, "city": "苏州"} for n in range(12)]
TRACE = "\n".join(f"  at frame {n} of the handler, which waited for the lock of table {n}" for n in range(8))
SOURCE = "\n".join(
    ["def area(width, height):", *["    total += width  *  height"] * 20, json.dumps(ROWS, indent=2), BLOB]
)


@pytest.fixture
def shown(build, provider):
    """What the model is sent for each of some results of one tool."""

    def play(*texts, tool="probe", **arguments):
        waiting = list(texts)

        def run(path: str = "", command: str = "") -> str:
            """Return the next text."""
            return waiting.pop(0)

        run.__name__ = tool
        play.agent = build([run])
        provider.will(*(call(tool, **arguments) for _ in texts))
        play.agent.invoke(say("go"), THREAD)
        assert [message.text for message in transcript(play.agent) if message.type == "tool"] == list(texts)
        return provider.requests[-1].results

    return play


@both_hosts
def test_the_model_and_the_request_log_get_the_shrunk_result_and_the_transcript_keeps_the_original(shown):
    expected = "start\nretrying the connection\n[the line above comes 39 more times]\nend"
    assert shown("start\n" + "retrying the connection\n" * 40 + "end") == [expected]
    assert request_at(shown.agent, THREAD, 2).messages[-1].text == expected


@pytest.mark.parametrize(
    ("text", "expected"),
    [
        (json.dumps(ROWS, indent=4), json.dumps(ROWS, ensure_ascii=False)),
        ("[\n" + "      1.10,\n" * 40 + "      1e3\n]", "[" + "1.10, " * 40 + "1e3]"),
        (json.dumps({"body": json.dumps(ROWS)}), f'{{"body": `{json.dumps(ROWS, ensure_ascii=False)}`}}'),
        (f"Reply(text={json.dumps(ROWS, indent=1)!r})", f"Reply(text=`{json.dumps(ROWS, ensure_ascii=False)}`)"),
        ("".join(f"{n} \x1b[1;32mok\x1b[0m\n" for n in range(40)), "".join(f"{n} ok\n" for n in range(40))),
        ("".join(f"\rcopying {n}% {'#' * (n // 9)}" for n in range(101)) + "\rdone", "copying 100% ###########\ndone"),
        ("".join(f"| {n:<20}|{'':<20}| a  b |\n" for n in range(9)), "".join(f"| {n} | | a  b |\n" for n in range(9))),
        (
            "".join(f"2031-03-04 INFO worker: job{n}\n" for n in range(20)) + "failed",
            "[below, … stands for `2031-03-04 INFO worker: `]\n" + "".join(f"…job{n}\n" for n in range(20)) + "failed",
        ),
        (
            f"one\n{TRACE}\ntwo\n{TRACE}\nend",
            f"one\n{TRACE}\ntwo\n[8 lines as above, from `{TRACE[2:62]}` to `{TRACE.splitlines()[-1][2:62]}`]\nend",
        ),
    ],
    ids=["json", "numbers", "escaped", "repr", "colours", "progress", "table", "prefix", "block"],
)
@pytest.mark.slow
def test_each_kind_of_padding_goes(shown, text, expected):
    assert shown(text) == [expected]


@pytest.mark.parametrize("text", ["\r".join(map(str, range(300))), "ACGT" * 300, random.Random(1).randbytes(400).hex()])
def test_data_that_only_looks_like_padding_stays(shown, text):
    assert shown(text) == [text]


@pytest.mark.parametrize("blob", [BLOB, base64.encodebytes(random.Random(0).randbytes(1501)).decode().strip()])
def test_base64_becomes_a_note_whose_ref_opens_it(shown, provider, blob):
    [note] = shown(f"logo:\n{blob}\nDone")
    found = re.fullmatch(r"logo:\n\[[\d,]+ characters of base64 left out; ref (\w+), offset (\d+)\]\nDone", note)
    provider.will(call("read_result", ref=found[1], offset=int(found[2]), limit=len(blob)))
    shown.agent.invoke(say("open it"), THREAD)
    assert provider.requests[-1].last.partition("\n")[2] == blob


@pytest.mark.parametrize(
    "made",
    [
        {"tool": "read_file", "path": "area.py"},
        {"tool": "bash", "command": "cd src && sed -n 1,90p area.py"},
        {"tool": "checkout", "path": "src/area.py"},
    ],
)
def test_the_text_of_a_file_is_never_changed(shown, made):
    changed = SOURCE.replace("def area", "def size")
    assert shown(SOURCE, changed, **made) == [SOURCE, changed]


def test_only_the_frame_around_a_files_lines_is_shrunk(shown):
    lines = list(enumerate(SOURCE.split("\n"), 1))
    read, found = shown(
        "\n".join(f"{n:6}\t{line}" for n, line in lines),
        "\n".join(f"src/geometry/area.py:{n}:{line}" for n, line in lines),
        tool="read_file",
        path="area.py",
    )
    assert read == "\n".join(f"{n}\t{line}" for n, line in lines)
    assert found == "[below, … stands for `src/geometry/area.py`]\n" + "\n".join(f"…:{n}:{line}" for n, line in lines)


def test_shrinking_cannot_assemble_one_of_our_tags(shown):
    [text] = shown("".join(f"{n} <hand\x1b[0moff>\n" for n in range(40)))
    assert "<handoff>" not in text


def test_output_that_partly_repeats_an_earlier_result_points_to_it(shown):
    first, second = shown(f"run 1\n{TRACE}\n2 failed", f"run 2\n{TRACE}\n1 failed")
    assert TRACE in first
    assert re.fullmatch(r"run 2\n\[8 lines as in the result of probe \{\}, from .*\]\n1 failed", second)


@both_hosts
def test_a_repeated_result_is_a_pointer_until_its_copy_leaves_the_view(build, provider):
    agent = build(window=16_000, model_summaries=False, protect_first_n=0)
    page = fetch(0)
    provider.will(*fetches(8), call("fetch", page=0, words=400))
    agent.invoke(say("go"), THREAD)
    assert provider.requests[-1].last.startswith('[The same text as the result of fetch {"page": 0')
    compress(agent, THREAD)
    agent.invoke(say("and now?"), THREAD)
    results = provider.requests[-1].results
    assert results.count(page) == 1
    assert results[-1] == page


@both_hosts
def test_results_that_were_stored_without_the_mark_keep_their_bytes(build, provider):
    text = "again and again\n" * 60 + prose(100)
    old = [HumanMessage("go"), *round_of("fetch", {}, text, "a"), *round_of("fetch", {}, text, "b"), AIMessage("Done.")]
    build().invoke({"messages": [*old, HumanMessage("more")]}, THREAD)
    assert provider.requests[-1].results == [text] * 2
