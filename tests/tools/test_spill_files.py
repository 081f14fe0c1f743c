"""Where the whole of a spilled result is, besides the shelf."""

import re

import pytest

from tests.support.hosts import every_host
from tests.support.provider import call, calls
from tests.support.talk import THREAD, fetch, say

pytestmark = every_host


def test_a_result_is_a_private_file_only_while_a_command_that_names_it_runs(build, provider, tmp_path, monkeypatch):
    def search(request):
        assert not list(temporary.iterdir())
        path = re.search(r"the file (\S+)", request.last)[1]
        return call("terminal", command=f"grep -H kumquat '{path}'; ls -l \"$TMPDIR\"")

    (temporary := tmp_path / "temporary").mkdir()
    monkeypatch.setenv("TMPDIR", str(temporary))
    provider.will(call("fetch", page=1, words=60_000), search)
    build(builtin_tools=["terminal"], approve_commands=False).invoke(say("go"), THREAD)
    found = provider.requests[-1].last
    assert re.match(r"/tmp/turngraph-result\.\w{10}:the password .*kumquat1\n.*\n-rw-------", found)
    assert not list(temporary.iterdir())


@pytest.mark.parametrize("words", [[60_000], [1500] * 8], ids=["one result", "a round"])
def test_with_no_checkpointer_the_callers_messages_hold_the_whole_result(build, provider, words):
    provider.will(calls(*(("fetch", {"page": page, "words": count}) for page, count in enumerate(words))))
    history = build(checkpointer=None, window=16_000).invoke(say("go"))["messages"]
    assert [message.text for message in history[2:-1]] == [fetch(page, count) for page, count in enumerate(words)]
    ref = re.search(r'read_result\(ref="(\w+)"', "".join(provider.requests[-1].results))[1]
    provider.will(call("read_result", ref=ref, offset=-8))
    build(checkpointer=None, window=16_000).invoke({"messages": [*history, ("user", "And its end?")]})
    assert re.search(r"the end\]\nkumquat\d$", provider.requests[-1].last)
