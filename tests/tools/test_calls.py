import asyncio
import operator
import threading
from dataclasses import dataclass
from typing import Annotated

import pytest
from langchain_core.messages import ToolMessage
from langchain_core.tools import InjectedToolCallId, tool
from langgraph.graph import MessagesState
from langgraph.managed import RemainingSteps
from langgraph.prebuilt import InjectedState, InjectedStore, ToolRuntime
from langgraph.store.memory import InMemoryStore
from langgraph.types import Command, interrupt
from pydantic import BaseModel

from tests.support.provider import call, calls
from tests.support.talk import THREAD, fetch, say, transcript
from turngraph import SettingsError


def test_calls_run_at_once_and_their_results_keep_their_order(build, provider):
    both = threading.Barrier(2, timeout=20)

    def meet(name: str) -> str:
        both.wait()
        return name

    provider.will(calls(("meet", {"name": "a"}), ("meet", {"name": "b"})))
    build([meet]).invoke(say("go"), THREAD)
    assert provider.requests[-1].results == ["a", "b"]


@pytest.mark.parametrize("is_async", [False, True])
def test_async_tools_work_for_any_caller(build, provider, is_async):
    async def later(runtime: ToolRuntime) -> str:
        await asyncio.sleep(0)
        return f"saw {runtime.state['messages'][0].text}"

    agent = build([later])
    provider.will(call("later"))
    asyncio.run(agent.ainvoke(say("go"), THREAD)) if is_async else agent.invoke(say("go"), THREAD)
    assert provider.requests[-1].results == ["saw go"]


class Cart(MessagesState):
    items: Annotated[list[str], operator.add]
    owner: str
    remaining_steps: RemainingSteps


@dataclass
class Caller:
    region: str
    ephemeral_prompt: str = ""


def test_tools_get_state_context_and_store_and_update_state_by_command(build, provider):
    def add(
        item: str,
        owner: Annotated[str, InjectedState("owner")],
        store: Annotated[object, InjectedStore()],
        call_id: Annotated[str, InjectedToolCallId],
        runtime: ToolRuntime,
    ) -> Command:
        store.put(("seen",), item, {})
        said = ToolMessage(f"{owner} in {runtime.context.region}", tool_call_id=call_id)
        return Command(update={"items": [item], "messages": [said]})

    store = InMemoryStore()
    agent = build([add], state_schema=Cart, context_schema=Caller, store=store)
    provider.will(calls(("add", {"item": "tea"}), ("add", {"item": "jam", "owner": "forged"})))
    result = agent.invoke({**say("go"), "owner": "Ann"}, THREAD, context=Caller("eu", "It is raining."))
    assert result["items"] == ["tea", "jam"]
    assert provider.requests[-1].results == ["Ann in eu"] * 2
    assert provider.requests[-1].system.endswith("It is raining.")
    assert list(provider.requests[0].tools["add"]["parameters"]["properties"]) == ["item"]
    assert store.get(("seen",), "jam")


def test_a_pydantic_state_reaches_tools_with_its_defaults(build, provider):
    class Profile(BaseModel):
        tier: str = "free"

    def tier(runtime: ToolRuntime) -> str:
        return runtime.state.tier

    provider.will(call("tier"))
    build([tier], state_schema=Profile).invoke(say("go"), THREAD)
    assert provider.requests[-1].results == ["free"]


@pytest.mark.parametrize("answers", [True, False])
def test_an_approval_never_reruns_or_loses_a_finished_sibling(build, provider, answers):
    ran = []

    def free() -> str:
        ran.append(1)
        return "went"

    def guarded() -> str:
        return interrupt("may I?")

    provider.will(calls(("free", {}), ("guarded", {})))
    assert build([free, guarded]).invoke(say("go"), THREAD)["__interrupt__"]
    build([free, guarded]).invoke(Command(resume="approved") if answers else say("never mind"), THREAD)
    first, second = provider.requests[-1].results
    assert (ran, first) == ([1], "went")
    assert second == "approved" if answers else "interrupted" in second


@pytest.mark.parametrize("streams", [False, True])
@pytest.mark.parametrize(
    ("reply", "expected"),
    [
        (call("broken"), "ZeroDivisionError"),
        (call("nope"), "no tool named 'nope'. The tools are: fetch"),
        (call("fetch", page="many"), "page: Input should be a valid integer"),
        (calls(("fetch", '{"page": 1')), "not a JSON object"),
        (calls(("fetch", "[1]")), "not a JSON object"),
        (calls(("fetch", '{"page":' + "[" * 150 + "]" * 150 + "}")), "not a JSON object"),
        (calls(("fetch", {"page": 1}), finish_reason="length"), "cut off"),
    ],
)
@pytest.mark.slow
def test_a_bad_call_becomes_an_error_that_the_model_can_act_on(build, provider, reply, expected, streams):
    def broken() -> float:
        return 1 / 0

    agent = build([fetch, broken])
    provider.will(dict(reply))
    list(agent.stream(say("go"), THREAD, stream_mode="messages" if streams else "values"))
    assert expected in provider.requests[-1].last
    assert transcript(agent)[2].status == "error"


def test_return_direct_ends_the_turn(build, provider):
    @tool(return_direct=True)
    def final() -> str:
        """Answer."""
        return "42"

    provider.will(call("final"))
    assert build([final]).invoke(say("go"), THREAD)["messages"][-1].text == "42"
    assert len(provider.requests) == 1


def test_names_that_clash_or_that_providers_refuse_are_errors_at_build_time(build):
    def recall() -> str:
        return ""

    class Clashing(MessagesState):
        compaction: int

    for options, message in [
        ({"tools": [recall]}, "'recall'"),
        ({"deferred_tools": [fetch]}, "'fetch'"),
        ({"tools": [tool("a.b", description="x")(recall)]}, "'a.b'"),
        ({"builtin_tools": ["shell"]}, "choose from"),
        ({"state_schema": Clashing}, "compaction"),
    ]:
        with pytest.raises(SettingsError, match=message):
            build(**options)
