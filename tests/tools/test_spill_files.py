"""Where the whole of a spilled result is, besides the shelf."""

import re

from tests.support.hosts import both_hosts
from tests.support.provider import call
from tests.support.talk import THREAD, say

pytestmark = both_hosts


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
