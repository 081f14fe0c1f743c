import re

import pytest
from langchain_core.tools import tool
from langgraph.checkpoint.memory import InMemorySaver
from langgraph.store.memory import InMemoryStore

from tests.support.hosts import both_hosts
from tests.support.provider import call, calls
from tests.support.talk import IMAGE, THREAD, events, fetches, prose, say, thread, transcript
from turngraph import Settings, delete_thread, limit_output


def ref_in(text):
    return re.search(r'ref="?(\w{10})', text)[1]


def giving(value):
    def give():
        return value

    return give


@both_hosts
@pytest.mark.slow
def test_five_megabytes_on_one_line_page_back_exactly(build, provider):
    whole = "".join(f"{n:x}é{' paragraph' * 9}" for n in range(60_000))[:5_000_000]
    agent, pages, refs = build([giving(whole)], window=200_000, max_output_chars=100_000), [], []

    def read_on(request):
        header, _, page = request.last.partition("\n")
        pages.append(page)
        more = re.search(r"next offset=(\d+)", header)
        return call("read_result", ref=refs[0], offset=int(more[1])) if more else "Done."

    provider.will(call("give"), lambda r: refs.append(ref_in(r.last)) or call("read_result", ref=refs[0]))
    provider.default = read_on
    agent.invoke(say("go"), THREAD)
    assert "".join(pages) == whole
    assert len(events(agent, "spill")) == 1


@both_hosts
def test_a_preview_has_head_tail_size_and_the_whole_is_in_no_checkpoint_or_stream(build, provider):
    whole = f"HEAD {prose(9000)} MIDDLE {prose(9000)} Error: TAIL"
    agent = build([giving(whole)])
    provider.will(call("give"))
    chunks = list(agent.stream(say("go"), THREAD, stream_mode=["messages", "updates", "values", "debug"]))
    preview = provider.requests[-1].last
    assert preview.startswith("HEAD")
    assert preview.endswith("Error: TAIL")
    assert f"{len(whole):,} characters" in preview
    assert len(preview) < 1700
    assert "MIDDLE" not in repr(chunks) + repr(list(agent.checkpointer.list(THREAD)))


@pytest.mark.parametrize(
    ("window", "threshold"), [(12_000, 8_000), (64_000, 38_400), (128_000, 76_800), (1_000_000, 100_000)]
)
@both_hosts
def test_the_threshold_follows_the_window_between_its_floor_and_cap(build, provider, window, threshold):
    def letters(count: int) -> str:
        return ("abcdefgh " * count)[:count]

    agent = build([letters], window=window)
    provider.will(call("letters", count=threshold), call("letters", count=threshold + 1))
    agent.invoke(say("go"), THREAD)
    assert [event["chars"] for event in events(agent, "spill")] == [threshold + 1]


@both_hosts
def test_dense_text_under_the_floor_is_spilled_when_the_window_cannot_hold_it(build, provider):
    agent = build([giving("汉" * 7000)], window=4000)
    provider.will(call("give"))
    agent.invoke(say("go"), THREAD)
    assert events(agent, "spill")
    assert not events(agent, "compaction")


@both_hosts
def test_a_round_over_budget_spills_its_largest_results_first(build, provider):
    agent = build()
    provider.will(calls(*(("fetch", {"page": n, "words": words}) for n, words in enumerate((4000, 6000, 50, 5000)))))
    agent.invoke(say("go"), THREAD)
    assert ["read_result" in result for result in provider.requests[-1].results] == [False, True, False, False]


@both_hosts
def test_thresholds_can_be_set_by_tool(build, provider):
    agent = build(result_thresholds={"fetch": 1000})
    provider.will(call("fetch", page=1, words=100), call("fetch", page=2, words=300))
    agent.invoke(say("go"), THREAD)
    assert [len(result) <= 1000 for result in provider.requests[-1].results] == [True, True]
    assert len(events(agent, "spill")) == 1


@both_hosts
def test_many_reads_at_once_share_the_round_and_are_never_spilled(build, provider, project):
    (project / "big.txt").write_text(prose(50_000))
    agent = build(window=16_000, builtin_tools=["read_file"], cwd=project)
    provider.will(calls(*[("read_file", {"path": "big.txt", "offset": 1 + 400 * n}) for n in range(8)]))
    agent.invoke(say("go"), THREAD)
    assert sum(map(len, provider.requests[-1].results)) <= 19_200
    assert all("continue with offset" in result for result in provider.requests[-1].results)
    assert not events(agent, "spill")


@pytest.mark.parametrize("call_id", ["", "same", "x" * 1400, "../../escape"])
@both_hosts
@pytest.mark.slow
def test_odd_call_ids_store_each_result_apart(build, provider, home, call_id):
    agent = build()
    provider.will(calls(*(("fetch", {"page": page, "words": 9000}, call_id) for page in (1, 2))))
    provider.will(lambda request: calls(*(("read_result", {"ref": ref_in(r), "limit": 13}) for r in request.results)))
    agent.invoke(say("go"), THREAD)
    assert [result.split("\n")[1] for result in provider.requests[-1].results[2:]] == ["page 1 begins", "page 2 begins"]
    assert not list(home.parent.rglob("escape*"))


@both_hosts
def test_a_result_that_cannot_be_stored_is_still_held_to_the_budget(build, provider):
    class Broken(InMemorySaver):
        def put(self, config, *arguments):
            if config["configurable"]["checkpoint_ns"] == "turngraph.thread_results":
                raise OSError("disk on fire")
            return super().put(config, *arguments)

    agent = build(checkpointer=Broken())
    provider.will(call("fetch", page=1, words=20_000))
    agent.invoke(say("go"), THREAD)
    (spill,) = events(agent, "spill")
    assert spill["ref"] is None
    assert "not kept" in spill["reason"]
    assert "could not be stored" in provider.requests[-1].last
    assert len(provider.requests[-1].last) < 1700


@both_hosts
def test_blocks_images_artifacts_and_invalid_unicode_survive_a_spill(build, provider):
    @tool(response_format="content_and_artifact")
    def rich():
        """Many things."""
        return [{"type": "text", "text": "bad \udc80 byte\0"}, IMAGE, {"type": "text", "text": prose(20_000)}], {
            "rows": 3
        }

    agent = build([rich])
    provider.will(call("rich"), lambda request: call("read_result", ref=ref_in(request.results[0]), limit=16))
    agent.invoke(say("go"), THREAD)
    result = transcript(agent)[2]
    assert (result.artifact, result.content[1]) == ({"rows": 3}, IMAGE)
    assert IMAGE in provider.requests[1].messages[-1]["content"]
    assert provider.requests[-1].results[-1].endswith("bad \\udc80 byte\0")


@both_hosts
def test_a_result_nested_too_deep_is_refused_clearly(build, provider):
    nested = {}
    for _ in range(150):
        nested = {"in": nested}
    deep = tool("deep", description="x", response_format="content_and_artifact")(lambda: ("ok", nested))
    provider.will(call("deep"))
    build([deep]).invoke(say("go"), THREAD)
    assert "nested more than 100 deep" in provider.requests[-1].last


@pytest.mark.parametrize("where", ["sqlite", "store", "memory"])
@both_hosts
@pytest.mark.slow
def test_a_thread_reads_only_its_own_refs_and_deletion_spares_other_holders(build, provider, where):
    options = {"sqlite": {}, "store": {"store": InMemoryStore()}, "memory": {"checkpointer": InMemorySaver()}}[where]
    agent = build(**options)
    provider.will(call("fetch", page=1, words=9000))
    messages = agent.invoke(say("go"), THREAD)["messages"]
    read = call("read_result", ref=ref_in(provider.requests[-1].last), offset=-8)
    provider.will(dict(read))
    agent.invoke(say("peek"), thread("stranger"))
    assert "holds no ref" in provider.requests[-1].last

    agent.invoke({"messages": [*messages, ("user", "a copy")]}, thread("copy"))
    delete_thread(agent, THREAD)
    assert not agent.get_state(THREAD).values
    provider.will(dict(read))
    agent.invoke(say("read"), thread("copy"))
    assert provider.requests[-1].last.endswith("kumquat1")

    delete_thread(agent, thread("copy"))
    provider.will(dict(read))
    agent.invoke({"messages": [*messages, ("user", "too late")]}, thread("late"))
    assert "no longer stored" in provider.requests[-1].last


@both_hosts
def test_with_no_checkpointer_results_last_for_the_run_and_home_stays_empty(build, provider, home):
    provider.will(call("fetch", page=1, words=9000), lambda r: call("read_result", ref=ref_in(r.last), offset=-8))
    build(checkpointer=None).invoke(say("go"))
    assert provider.requests[-1].last.endswith("kumquat1")
    assert not list(home.iterdir())


@pytest.mark.parametrize(
    ("needle", "query"),
    [
        ("the deploy key rotates on Fridays", "rotating keys"),
        ("数据库连接超时了", "连接超时"),
        ("サーバーが落ちました", "サーバー"),
        ("ошибка авторизации", "Ошибка"),
        ("पासवर्ड बदलें", "पासवर्ड"),
        ("see src/app_main.py:42 (NEAR)", 'app_main.py:42" OR (NEAR* -\0'),
    ],
)
@both_hosts
@pytest.mark.slow
def test_recall_finds_spilled_text_in_any_script_and_read_result_opens_the_hit(build, provider, needle, query):
    def open_hit(request):
        ref, offset = re.search(r"ref (\w+), offset (\d+)", request.last).groups()
        return call("read_result", ref=ref, offset=int(offset), limit=300)

    provider.will(call("give"), call("recall", query=query), open_hit)
    build([giving(f"{prose(50_000)} {needle} {prose(9000)}")]).invoke(say("go"), THREAD)
    assert [needle in result for result in provider.requests[-1].results] == [False, True, True]


@both_hosts
@pytest.mark.slow
def test_recall_sees_compacted_history_but_no_other_thread_and_no_abandoned_fork(build, provider):
    agent = build(window=4000)

    def recalled(config, query):
        provider.will(call("recall", query=query))
        agent.invoke(say("look"), config)
        return provider.requests[-1].last

    provider.will(*fetches(20))
    agent.invoke(say("go"), THREAD)
    fork = agent.get_state(THREAD).config
    provider.will(*fetches(20, start=100))
    agent.invoke(say("on"), THREAD)
    assert "is kumquat103" in recalled(THREAD, "kumquat103")
    assert "No match" in recalled(fork, "kumquat103")
    assert "is kumquat3" in recalled(THREAD, "kumquat3")
    assert "No match" in recalled(THREAD, "?!")
    assert "kumquat3" not in recalled(thread("other"), "kumquat3")


def test_limit_output_holds_lines_their_length_and_the_total():
    assert limit_output("short\n") == "short\n"
    many = limit_output("\n".join(map(str, range(5000)))).split("\n")
    assert (len(many), many[0], many[-1]) == (2000, "0", "4999")
    assert limit_output("x" * 2500) == "x" * 2000 + "… [500 more characters]"
    assert len(limit_output(("y" * 999 + "\n") * 200)) <= 50_000
    assert len(limit_output("z" * 500, Settings(max_output_chars=100))) <= 100
