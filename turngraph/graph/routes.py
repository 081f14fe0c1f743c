"""The routers. A node decides and writes why; its router reads that, and accepts any state, since edits re-run it."""

from typing import Any, Literal

from langchain_core.messages import AIMessage
from langgraph.graph import END
from langgraph.types import Send
from typing_extensions import TypedDict

from turngraph.runtime.channels import Transcript
from turngraph.state.messages import calls_of
from turngraph.state.records import Route
from turngraph.state.staging import open_round


class Routed(TypedDict, total=False):
    messages: Transcript
    context_route: Route
    staged_results: Any
    jump_to: Any


def _goes_to(state: Routed, node: str) -> bool:
    route = state.get("context_route")
    return route is not None and route.get("to") == node


def after_assemble_prompt(state: Routed) -> Literal["new turn", "manual"]:
    return "manual" if _goes_to(state, "prune") else "new turn"


def after_preflight_check(state: Routed) -> Literal["fits", "too large"]:
    return "too large" if _goes_to(state, "prune") else "fits"


def sends_for(state: Routed) -> list[Send]:
    """Tool calls are read from the messages, so that editing the reply at a breakpoint changes what runs."""
    staged = {entry["index"] for entry in state.get("staged_results") or ()}
    message, waiting = open_round(state.get("messages") or [])
    if message and (unrun := [index for index in waiting if index not in staged]):
        calls = calls_of(message)  # LangGraph's streams read the id, to say which call started a sub-agent.
        labels = [{"name": call["name"], "id": call["id"]} for call in calls]
        return [Send("run_tools", {"index": index, "tool_call": labels[index]}) for index in unrun]
    # With results staged, the state was edited after the calls had run, and the results have yet to be committed.
    return [Send("run_tools", {"index": -1})] if staged else []


def after_call_model(state: Routed) -> Literal["overflow", "steered", "late", "answer"] | list[Send]:
    """`steered` is any reason to ask the model again with no tool run, such as a round that a hook has answered."""
    if _goes_to(state, "prune"):
        return "overflow"
    if sends := sends_for(state):
        return sends
    if _goes_to(state, "budget_results"):
        return "late"
    reply = next((message for message in reversed(state.get("messages") or []) if message.type != "tool"), None)
    has_answer = reply is None or (isinstance(reply, AIMessage) and not calls_of(reply))
    return "answer" if has_answer or _goes_to(state, END) or "context_route" not in state else "steered"


def to_after_model(state: Routed) -> Literal["overflow", "reply", "steered", "answer"]:
    if _goes_to(state, "prune"):
        return "overflow"
    route = state.get("context_route")
    if route and route.get("has_reply"):
        return "reply"
    return "answer" if not route or _goes_to(state, END) else "steered"


def after_round(state: Routed) -> Literal["next step", "answer"]:
    return "answer" if _goes_to(state, END) else "next step"


def after_before_model(state: Routed) -> Literal["after a round", "next"]:
    return "after a round" if _goes_to(state, "should_compress") else "next"


def after_should_compress(state: Routed) -> Literal["time to compact", "not yet"]:
    return "time to compact" if _goes_to(state, "prune") else "not yet"


def after_prune(state: Routed) -> Literal["enough", "not enough"]:
    return "not enough" if _goes_to(state, "summarize") else "enough"


def after_rebuild_prompt(state: Routed) -> Literal["continue", "manual"]:
    return "manual" if _goes_to(state, END) else "continue"
