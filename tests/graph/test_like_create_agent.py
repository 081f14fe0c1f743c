"""The same scripts through `create_agent` and through our graph: the caller must see the same."""

import asyncio
import threading
from dataclasses import dataclass
from typing import Annotated, NotRequired

import pytest
from langchain.agents import create_agent
from langchain.agents import middleware as lc
from langchain.agents.middleware.types import PrivateStateAttr
from langchain.agents.structured_output import ProviderStrategy, ToolStrategy
from langchain_core.messages import AIMessage, SystemMessage, ToolMessage
from langchain_core.tools import tool
from langgraph.checkpoint.memory import InMemorySaver
from langgraph.types import Command, interrupt
from pydantic import BaseModel

from tests.support.provider import call, calls
from tests.support.talk import THREAD, events, fetch, say
from turngraph import InputError, SettingsError, create_context_agent


@tool
def add(a: int, b: int) -> str:
    """Add."""
    return str(a + b)


@tool
def broken() -> str:
    """Fail."""
    raise ValueError("no luck")


class Total(BaseModel):
    total: int


class Counted(lc.AgentState):
    seen: NotRequired[list[str]]
    secret: NotRequired[Annotated[str, PrivateStateAttr]]


class EveryHook(lc.AgentMiddleware):
    state_schema = Counted

    def _note(self, state, name):
        return {"seen": [*state.get("seen", []), f"{name}:{len(state['messages'])}"], "secret": name}

    def before_agent(self, state, runtime):
        return self._note(state, "before_agent")

    def before_model(self, state, runtime):
        return self._note(state, "before_model")

    def after_model(self, state, runtime):
        return self._note(state, "after_model")

    def after_agent(self, state, runtime):
        return self._note(state, f"after_agent {state['secret']}")


@lc.before_model(can_jump_to=["end"])
def stop_after_a_round(state, runtime):
    if isinstance(state["messages"][-1], ToolMessage):
        return {"jump_to": "end", "messages": [AIMessage("Enough.")]}
    return None


@lc.after_model
def answer_the_calls(state, runtime):
    made = state["messages"][-1].tool_calls
    return {"messages": [ToolMessage("from a hook", tool_call_id=c["id"], name=c["name"]) for c in made]}


ADD, BREAK = calls(("add", {"a": 1, "b": 2}, "c1")), calls(("broken", {}, "c2"))
BOTH = calls(("add", {"a": 1, "b": 2}, "c1"), ("add", {"a": 3, "b": 4}, "c3"))
EDIT = {"type": "edit", "edited_action": {"name": "add", "args": {"a": 10, "b": 2}}}
REJECT = {"type": "reject", "message": "Not now."}
SCRIPTS = {
    "a name": ([ADD], {"name": "adder"}),
    "every hook": ([BOTH], {"middleware": [EveryHook()]}),
    "a jump": ([ADD], {"middleware": [stop_after_a_round]}),
    "a round that a hook answers": ([BOTH], {"middleware": [answer_the_calls]}),
    "a limit on calls": ([BOTH, ADD], {"middleware": [lc.ToolCallLimitMiddleware(run_limit=1)]}),
    "a limit on steps": ([ADD], {"middleware": [lc.ModelCallLimitMiddleware(run_limit=1)]}),
    "a retried tool": ([BREAK], {"middleware": [lc.ToolRetryMiddleware(max_retries=1, initial_delay=0)]}),
    "a worded error": ([BREAK], {"middleware": [lc.ToolErrorMiddleware(lambda error, _: f"sorry: {error}")]}),
    "a to-do list": (
        [calls(("write_todos", {"todos": [{"content": "add", "status": "pending"}]}, "c4"))],
        {"middleware": [lc.TodoListMiddleware()]},
    ),
    "a tool for the answer": (
        [ADD, calls(("Total", {"total": "many"}, "c5")), calls(("Total", {"total": 3}, "c6"))],
        {"response_format": ToolStrategy(Total)},
    ),
    "the provider's format": ([ADD, '{"total": 3}'], {"response_format": ProviderStrategy(Total)}),
    "approve and edit": ([BOTH], {"decisions": [{"type": "approve"}, EDIT]}),
    "reject all": ([BOTH], {"decisions": [REJECT, REJECT]}),
}


def seen_by_the_caller(make, provider, model, script, options, is_async):
    options, provider.replies = dict(options), list(script)
    if decisions := options.pop("decisions", None):
        theirs = {"middleware": [lc.HumanInTheLoopMiddleware({"add": True})]}
        options = theirs if make is create_agent else {"interrupt_on": {"add": True}}
    agent = make(model, [add, broken], checkpointer=InMemorySaver(), **options)
    invoke = (
        (lambda given: asyncio.run(agent.ainvoke(given, THREAD))) if is_async else lambda g: agent.invoke(g, THREAD)
    )
    result = invoke(say("go"))
    asked = [pause.value for pause in result.get("__interrupt__", ())]
    if decisions:
        result = invoke(Command(resume={"decisions": decisions}))
    fields = {"type", "content", "name", "tool_calls", "tool_call_id", "status"}
    return asked, {**result, "messages": [message.model_dump(include=fields) for message in result["messages"]]}


@pytest.mark.parametrize("is_async", [False, True])
@pytest.mark.parametrize("name", SCRIPTS)
@pytest.mark.slow
def test_the_caller_sees_the_same(provider, model, name, is_async):
    theirs = seen_by_the_caller(create_agent, provider, model, *SCRIPTS[name], is_async)
    assert seen_by_the_caller(create_context_agent, provider, model, *SCRIPTS[name], is_async) == theirs


def test_only_hooks_add_nodes(build):
    assert len(build().get_graph().nodes) == 9 + 2
    assert len(build(middleware=[EveryHook()]).get_graph().nodes) == 9 + 2 + 4


def test_a_retry_middleware_that_is_told_to_raise_does(build, provider):
    provider.will(BREAK)
    with pytest.raises(ValueError, match="no luck"):
        build([broken], middleware=[lc.ToolRetryMiddleware(max_retries=0, on_failure="error")]).invoke(
            say("go"), THREAD
        )


def test_a_system_message_keeps_its_blocks(build, provider):
    block = {"type": "text", "text": "Be brief.", "cache_control": {"type": "ephemeral"}}
    build(system_prompt=SystemMessage([block])).invoke(say("go"), THREAD)
    assert block in provider.requests[0].messages[0]["content"]


def test_the_name_is_in_the_stream(build):
    chunks = list(build(name="adder").stream(say("go"), THREAD, stream_mode="messages"))
    assert {metadata["lc_agent_name"] for _, metadata in chunks} == {"adder"}


def test_a_result_is_streamed_once_and_before_its_slow_sibling_ends(build, provider):
    streamed = threading.Event()

    def slow() -> str:
        """Wait."""
        return f"saw it: {streamed.wait(20)}"

    provider.will(calls(("slow", {}), ("add", {"a": 1, "b": 2})))
    results = []
    for message, _ in build([slow, add]).stream(say("go"), THREAD, stream_mode="messages"):
        if isinstance(message, ToolMessage):
            results.append(message.content)
            streamed.set()
    assert results == ["3", "saw it: True"]


def test_the_typed_stream_names_calls_and_the_sub_agents_that_they_start(build, provider, model):
    child = create_context_agent(model, name="child")

    def delegate(task: str) -> str:
        """Hand over."""
        return child.invoke(say(task))["messages"][-1].text

    provider.will(calls(("delegate", {"task": "look"}, "c9")), "Looked.")
    run = build([delegate]).stream_events(say("go"), THREAD, version="v3")
    assert [(sub.name, sub.cause["tool_call_id"]) for sub in run.subagents] == [("child", "c9")]
    provider.will(ADD)
    run = build([add]).stream_events(say("go"), THREAD, version="v3")
    assert [made.tool_name for made in run.tool_calls] == ["add"]


def test_a_context_schema_of_the_callers_keeps_our_settings(build, provider):
    @dataclass
    class Context:
        user: str

    prompt = lc.dynamic_prompt(lambda request: f"Serve {request.runtime.context.user}.")
    agent = build(context_schema=Context, middleware=[prompt])
    agent.invoke(say("go"), THREAD, context={"user": "the clerk", "ephemeral_prompt": "It is late."})
    assert "Serve the clerk." in provider.requests[0].system
    assert provider.requests[0].system.endswith("It is late.")


def test_a_changed_system_prompt_holds_from_the_next_turn_and_files_stay_frozen(build, provider, project):
    (project / "AGENTS.md").write_text("Old rule.")
    build(system_prompt="Be brief.", cwd=project).invoke(say("one"), THREAD)
    (project / "AGENTS.md").write_text("New rule.")
    (agent := build(system_prompt="Be thorough.", cwd=project)).invoke(say("two"), THREAD)
    first, second = provider.requests
    assert second.system == first.system.replace("Be brief.", "Be thorough.")
    assert events(agent, "step")[-1]["miss"] == "system prompt changed"


def test_the_identity_and_the_history_tools_can_be_dropped_or_renamed(build, provider):
    provider.will(call("fetch", page=1, words=30_000), call("look_back", query="kumquat1"))
    usual = build().invoke(say("go"), {"configurable": {"thread_id": "usual"}}) and provider.requests[0].system
    provider.will(call("fetch", page=1, words=30_000), call("look_back", query="kumquat1"))
    build(identity="", history_tools={"recall": "look_back", "read_result": None}).invoke(say("go"), THREAD)
    last = provider.requests[-1]
    assert list(last.tools) == ["fetch", "look_back"]
    assert usual.split("\n")[0] not in last.text
    assert "read_result" not in last.text
    assert "kumquat1" in last.results[-1]


@pytest.mark.parametrize(("decision", "output"), [({"type": "approve"}, "one"), (REJECT, "Not now.")])
@pytest.mark.parametrize("options", [{}, {"interrupt_on": {"terminal": True}}])
@pytest.mark.slow
def test_terminal_takes_the_standard_answer_and_asks_once(build, provider, project, options, decision, output):
    provider.will(call("terminal", command="echo one"))
    agent = build(builtin_tools=["terminal"], cwd=project, **options)
    assert agent.invoke(say("go"), THREAD)["__interrupt__"]
    assert "__interrupt__" not in agent.invoke(Command(resume={"decisions": [decision]}), THREAD)
    assert output in provider.requests[-1].results[0]


def test_interrupt_on_stops_a_deferred_tool(build, provider):
    provider.will(call("tool_call", name="add", arguments={"a": 1, "b": 2}))
    agent = build([], deferred_tools=[add], interrupt_on={"add": True})
    assert agent.invoke(say("go"), THREAD)["__interrupt__"][0].value["action_requests"][0]["name"] == "add"
    agent.invoke(Command(resume={"decisions": [EDIT]}), THREAD)
    assert "12" in provider.requests[-1].results[0]


def test_a_turn_that_create_agent_paused_is_refused_and_can_still_be_resumed_there(model, provider):
    def confirm() -> str:
        """Ask."""
        return interrupt("Sure?")

    saver = InMemorySaver()
    theirs, ours = (make(model, [confirm], checkpointer=saver) for make in (create_agent, create_context_agent))
    provider.will(call("confirm"))
    theirs.invoke(say("Go."), THREAD)
    with pytest.raises(InputError, match="node 'tools' of another graph"):
        ours.invoke(Command(resume="yes"), THREAD)
    assert theirs.invoke(Command(resume="yes"), THREAD)["messages"][2].text == "yes"


@pytest.mark.parametrize(
    ("options", "words"),
    [
        ({"settings": {"context_window": 8000}}, "turngraph.Settings"),
        ({"builtin_tools": "terminal"}, "list of names"),
        ({"history_tools": False}, "must be a dict"),
        ({"context_window": 8000}, r"Settings\(context_window="),
    ],
)
def test_a_mistaken_argument_is_named(model, options, words):
    with pytest.raises((SettingsError, TypeError), match=words):
        create_context_agent(model, **options)


def test_a_misspelt_tool_in_interrupt_on_is_an_error(model):
    with pytest.raises(SettingsError, match="'fetsh'"):
        create_context_agent(model, [fetch], interrupt_on={"fetsh": True})
