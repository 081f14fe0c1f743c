import pytest
from langgraph.store.memory import InMemoryStore

from tests.support.hosts import both_hosts
from tests.support.provider import call, calls
from tests.support.talk import THREAD, say
from turngraph import SettingsError


@both_hosts
def test_memory_is_written_at_once_and_read_by_the_next_thread(build, provider, home, first_request):
    provider.will(calls(*(("memory", {"action": "add", "content": f"fact {n}"}) for n in range(6))))
    provider.will(call("memory", action="replace", old_text="fact 1", content="fixed"))
    provider.will(call("memory", action="remove", old_text="fact 2"), call("memory", action="remove", old_text="fact"))
    provider.will(
        call("memory", action="add", target="user", content="Name: Ann"),
        call("memory", action="add", content="x" * 5000),
    )
    build(builtin_tools=["memory"], single_user=True).invoke(say("go"), THREAD)
    assert sorted((home / "MEMORY.md").read_text().splitlines()) == [*(f"- fact {n}" for n in (0, 3, 4, 5)), "- fixed"]
    assert "matches 4" in provider.requests[-1].results[-3]
    assert "over the cap" in provider.requests[-1].last
    assert "Name: Ann" not in provider.requests[-1].system
    assert "Name: Ann" in first_request(builtin_tools=["memory"], single_user=True).system
    assert "Name: Ann" not in first_request().system


@both_hosts
def test_a_file_that_cannot_be_read_is_never_overwritten(build, provider, home):
    (home / "MEMORY.md").write_bytes(b"caf\xe9")
    provider.will(call("memory", action="add", content="new"))
    build(builtin_tools=["memory"], single_user=True).invoke(say("go"), THREAD)
    assert "not UTF-8" in provider.requests[-1].last
    assert (home / "MEMORY.md").read_bytes() == b"caf\xe9"


@both_hosts
def test_no_user_sees_anothers_memory(build, provider, home, first_request):
    (home / "MEMORY.md").write_text("the host's notes")
    options = {"builtin_tools": ["memory"], "store": InMemoryStore(), "external_memory": lambda who: f"CRM of {who}"}
    provider.will(call("memory", action="add", content="Ann's secret"))
    build(**options).invoke(say("go"), THREAD, context={"memory_namespace": "ann.lee"})
    assert "Ann's secret" in first_request({"memory_namespace": "ann.lee"}, **options).system
    for other in ("ann", "ann%2Elee", "ann.lee2"):
        system = first_request({"memory_namespace": other}, **options).system
        assert f"CRM of {other}" in system
        assert "Ann's secret" not in system
        assert "host's" not in system
    with pytest.raises(SettingsError, match="needs a store"):
        first_request({"memory_namespace": "ann"}, builtin_tools=["memory"])


def test_a_failing_hook_is_a_warning(first_request):
    first_request(external_memory=lambda _: 1 / 0)
    assert "ZeroDivisionError" in first_request.notices[0]
