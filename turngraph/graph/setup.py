"""What the graph's nodes are given besides the state and the run, and how they say where the turn goes next."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Any, Unpack

from langgraph.config import get_config
from langgraph.runtime import get_runtime

from turngraph.core.effects import Steps
from turngraph.core.model_input import NextRequest, Sender
from turngraph.core.results import has_direct_answer
from turngraph.core.thread import Outcome, Run, Setup, ThreadState
from turngraph.graph.commands import state_for_hooks
from turngraph.graph.hooks import Hooks
from turngraph.graph.structured import ResponseFormat
from turngraph.models.tokens import count_messages
from turngraph.runtime.calls import ToolCaller
from turngraph.runtime.channels import PARENT_GOTO, StateUpdate, TurnState
from turngraph.runtime.model_hooks import ModelHooks, inside_hooks, masked_focus
from turngraph.runtime.run import state_update, thread_of
from turngraph.state.messages import encodable
from turngraph.state.records import Pass, Route, Trigger


@dataclass(frozen=True, eq=False)
class GraphSetup:
    """An agent's setup, with the parts that only the graph has."""

    setup: Setup
    tools: ToolCaller
    state_schema: type[Any] | None
    hooks: Hooks
    model_hooks: ModelHooks
    response_format: ResponseFormat
    reply_name: str | None

    def why_turn_is_over(self, state: Any, run: Run, thread: ThreadState) -> str:
        """Why the round that ends the transcript also ends the turn. Empty if it does not."""
        if has_direct_answer(run, thread):
            return "a tool with return_direct gave the answer"
        if any(key == PARENT_GOTO for key, _ in state.get("parent_updates") or ()):
            return "a tool passed the conversation to the parent graph"
        is_structured = self.response_format.strategy and state.get("structured_response") is not None
        if is_structured and thread.meter.get("turn_steps") and thread.transcript[-1].type == "tool":
            return "the model gave a structured response"
        return ""

    def masked(self, state: TurnState, run: Run, focus: str | None) -> Steps[str | None]:
        request = self.model_hooks.request(run, state_for_hooks(state), get_runtime())
        return masked_focus(self.model_hooks, request, run, get_config(), focus)

    def compacting(
        self, state: TurnState, run: Run, work: Callable[[Run, ThreadState, Sender], Steps[Outcome[Pass]]]
    ) -> Steps[Outcome[Pass]]:
        """Do a part of a compaction inside the caller's hooks, which may mask the messages or choose the model."""
        thread = thread_of(state)
        request = self.model_hooks.request(run, state_for_hooks(state), get_runtime())
        outcome = yield from inside_hooks(self.model_hooks, request, run, thread, get_config(), work)
        if outcome is None:
            unchanged = Pass(trigger=state.get("compaction_pass", {}).get("trigger", "manual"), changed=False)
            return Outcome(thread.noting(is_rewritten=True), unchanged, "a hook answered in the model's place")
        return Outcome(outcome.thread.with_transcript(thread.transcript), outcome.value, outcome.why)


def route(state: TurnState, run: Run, outcome: Outcome[Any], to: str, **writes: Unpack[StateUpdate]) -> StateUpdate:
    """Save the outcome, and say in a line where the turn goes, why, and how the next request's size has changed."""
    request = NextRequest(run, outcome.thread)
    added = [message for message in writes.get("messages", ()) if message.type != "remove"]
    after = request.scale.to_provider_tokens(request.counted + count_messages(added))
    before = state.get("context_route", {}).get("tokens", after)
    why = encodable(run.setup.redactor(outcome.why))
    decision = Route(to=to, why=f"{why} ({before:,} tokens before, {after:,} after)", tokens=after)
    return {**writes, **state_update(state, outcome.thread), "context_route": decision}


def route_to_prune(state: TurnState, run: Run, outcome: Outcome[Any], focus: str | None = None) -> StateUpdate:
    trigger: Trigger = outcome.value
    return route(state, run, outcome, "prune", compaction_pass={"trigger": trigger, "focus": focus, "why": outcome.why})
