"""Runs that hang, are cancelled, are edited or lose their store: none may stop another, or lose its work."""

import asyncio
import gc
import threading

import openai
import pytest
from langchain_core.messages import ToolMessage
from langchain_core.tools import StructuredTool, tool
from langgraph.checkpoint.sqlite.aio import AsyncSqliteSaver
from langgraph.prebuilt import ToolRuntime
from langgraph.store.memory import InMemoryStore
from langgraph.store.sqlite import AsyncSqliteStore
from langgraph.types import Command

from tests.support.hosts import both_hosts
from tests.support.provider import Refusal, call, calls
from tests.support.talk import THREAD, events, fetch, fetches, say, thread, transcript
from turngraph import ContextEngine, StorageError, acompress, adelete_thread, asteer, steer
from turngraph.storage.search import TextIndex


async def until(condition):
    for _ in range(2000):
        if condition():
            return
        await asyncio.sleep(0.01)
    raise TimeoutError


@both_hosts
def test_sync_tools_that_hang_stop_no_other_thread_and_no_cancellation(build, provider):
    release, started = threading.Event(), []

    def stuck() -> str:
        started.append(1)
        release.wait(60)
        return "late"

    async def work():
        provider.will(calls(*[("stuck", {})] * 40), call("fetch", page=1))
        hung = asyncio.create_task(agent.ainvoke(say("hang"), thread("ann")))
        await until(lambda: len(started) == 40)
        answered = await asyncio.wait_for(agent.ainvoke(say("hello"), thread("bob")), 30)
        hung.cancel()
        await asyncio.wait([hung], timeout=30)
        return answered["messages"][-1].text, hung.done()

    agent = build([stuck, fetch])
    try:
        assert asyncio.run(work()) == ("Done.", True)
    finally:
        release.set()


@both_hosts
def test_a_cancelled_run_ends_its_own_command_and_no_other(build, provider, project):
    agent = build(builtin_tools=["terminal"], cwd=project, approve_commands=False)
    waiting = "touch {0}.started; until [ -e go ]; do sleep 0.02; done; touch {0}.ended"
    provider.default = lambda sent: "Done." if sent.results else call("terminal", command=waiting.format(sent.last))

    async def work():
        runs = [asyncio.create_task(agent.ainvoke(say(name), thread(name))) for name in ("ann", "bob")]
        await until(lambda: len(list(project.glob("*.started"))) == 2)
        runs[0].cancel()
        await asyncio.wait(runs[:1])
        (project / "go").touch()
        await runs[1]
        await asyncio.sleep(0.2)

    asyncio.run(work())
    assert [path.name for path in project.glob("*.ended")] == ["bob.ended"]


@pytest.mark.parametrize("node", ["run_tools", "budget_results", "should_compress", "preflight_check"])
@pytest.mark.slow
def test_a_message_added_at_a_breakpoint_is_answered_and_no_call_runs_twice(build, provider, node):
    ran = []

    def pay() -> str:
        ran.append(1)
        return "paid"

    agent = build([pay], interrupt_before=[node])
    provider.will(call("pay"))
    agent.invoke(say("go"), THREAD)
    agent.update_state(THREAD, say("Use metric units."))
    while agent.get_state(THREAD).next:
        agent.invoke(None, THREAD)
    assert "Use metric units." in provider.requests[-1].text
    assert transcript(agent)[-1].text == "Done."
    assert provider.requests[-1].results.count("paid") == len(ran) == (node != "run_tools")


@both_hosts
@pytest.mark.parametrize(
    ("artifact", "kept"), [({"id": 2**100}, None), (object(), None), ({"caf\udce9": 1}, {"caf\\udce9": 1})]
)
def test_an_artifact_that_no_checkpoint_can_hold_costs_only_itself(build, provider, artifact, kept):
    charge = tool("charge", description="Charge.", response_format="content_and_artifact")(lambda: ("Paid.", artifact))
    agent = build([charge])
    provider.will(call("charge"))
    agent.invoke(say("go"), THREAD)
    assert (transcript(agent)[2].text, transcript(agent)[2].artifact) == ("Paid.", kept)
    assert [event["reason"] for event in events(agent, "warning")] == ["unstorable"] * (kept is None)


@both_hosts
def test_a_command_that_no_checkpoint_can_hold_becomes_an_error_result(build, provider):
    def save(runtime: ToolRuntime) -> Command:
        return Command(
            update={"messages": [ToolMessage([{"type": "x", "n": 2**99}], tool_call_id=runtime.tool_call_id)]}
        )

    provider.will(call("save"))
    build([save]).invoke(say("go"), THREAD)
    assert "the tool ran, but its result was lost" in provider.requests[-1].last


@both_hosts
def test_with_the_store_down_a_turn_runs_and_can_be_steered(build, provider):
    class Down(InMemoryStore):
        def batch(self, operations):
            raise ConnectionError("no route")

    agent = build(store=Down())
    provider.will(call("fetch", page=1))
    assert agent.invoke(say("go"), THREAD)["messages"][-1].text == "Done."
    steer(agent, THREAD, "Hurry.")
    agent.invoke(say("more"), THREAD)
    assert "Hurry." in provider.requests[-1].text


@both_hosts
def test_an_async_checkpointer_and_store_serve_steering_compaction_and_deletion_from_its_own_loop(build, provider):
    async def work():
        async with (
            AsyncSqliteStore.from_conn_string(":memory:") as store,
            AsyncSqliteSaver.from_conn_string(":memory:") as saver,
        ):
            await store.setup()
            agent = build(store=store, checkpointer=saver)
            provider.will(call("fetch", page=1, words=30_000))
            await agent.ainvoke(say("go"), THREAD)
            with pytest.raises(StorageError, match="asteer"):
                steer(agent, THREAD, "Not like this.")
            await asteer(agent, THREAD, "Use metric units.")
            await agent.ainvoke(say("more"), THREAD)
            await acompress(agent, THREAD)
            await adelete_thread(agent, THREAD)
            return await store.asearch(("turngraph",))

    assert asyncio.run(work()) == []
    assert "Use metric units." in provider.requests[-1].text


@both_hosts
def test_a_broken_schema_is_a_warning_and_its_tool_still_works(build, provider):
    def broken(name):
        schema = {"type": "object", "properties": {"root": {"$ref": "#/$defs/Gone"}, "n": {"type": "integer"}}}
        return StructuredTool(name=name, description="Plant.", args_schema=schema, func=lambda **given: str(given))

    agent = build([fetch, broken("seen")], deferred_tools=[broken("hidden")])
    provider.will(call("seen", n=1), call("tool_call", name="hidden", arguments={"n": 2}))
    agent.invoke(say("go"), THREAD)
    assert provider.requests[-1].results == ["{'n': 1}", "{'n': 2}"]
    assert [event["reason"] for event in events(agent, "warning")] == ["tool_schema"] * 2


@both_hosts
def test_the_events_of_a_step_that_failed_are_stored_once(build, provider):
    agent = build(max_retries=1)
    for given in (say("go"), None):
        provider.will(Refusal(500, "oops"), Refusal(400, {"error": {"message": "no"}}))
        with pytest.raises(openai.BadRequestError):
            agent.invoke(given, THREAD)
    assert (len(events(agent, "retry")), len(events(agent, "model_error"))) == (2, 2)
    agent.invoke(None, THREAD)
    agent.invoke(say("again"), THREAD)
    for reader in (agent, build()):
        kinds = [event["type"] for event in reader.get_state(THREAD).values["context_events"]]
        assert kinds == ["retry", "model_error"] * 2 + ["step"] * 2


@both_hosts
def test_an_engine_is_handed_only_the_state_that_it_made(build, provider):
    class Counting(ContextEngine):
        def on_session_start(self, thread_id):
            return {"mine": 0}

        def update_from_response(self, state, pressure):
            return {"mine": state["mine"] + 1, **{key: "foreign" for key in state if key != "mine"}}

        def compress(self, job):
            raise AssertionError

    agent = build(engine=Counting(), context_engine="masking")
    for engine in ("compressor", None, "compressor", None):
        agent.invoke(say("go"), THREAD, context={"context_engine": engine})
    assert agent.get_state(THREAD).values["context_meter"]["engine"] == {"mine": 2}


@both_hosts
@pytest.mark.slow
def test_with_no_checkpointer_a_finished_run_leaves_no_search_index(build, provider):
    def indexes():
        gc.collect()
        return sum(type(value) is TextIndex for value in gc.get_objects())

    agent, before = build(checkpointer=None), indexes()
    provider.will(*fetches(1, 30_000), call("recall", query="kumquat0"))
    agent.invoke(say("go"))
    assert "kumquat0" in provider.requests[-1].last
    assert indexes() <= before
