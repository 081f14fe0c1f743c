"""One step of the graph, inside the caller's `wrap_model_call` hooks and with its `response_format`."""

from dataclasses import dataclass, field, replace
from typing import Any

from langchain.agents.middleware import ModelRequest, ModelResponse
from langchain_core.messages import AIMessage, BaseMessage
from langgraph.config import get_config
from langgraph.runtime import get_runtime
from langgraph.types import Command

from turngraph.core import background
from turngraph.core.effects import Steps
from turngraph.core.model_input import NextRequest
from turngraph.core.responses import checked
from turngraph.core.step import ask, check_and_ask
from turngraph.core.thread import Outcome, Run, ThreadState
from turngraph.errors import SettingsError
from turngraph.graph.commands import state_for_hooks
from turngraph.graph.setup import GraphSetup
from turngraph.runtime.channels import StateUpdate, TurnState
from turngraph.runtime.hook_kinds import retries_the_model
from turngraph.runtime.model_hooks import LeaveHooks, as_requested, frame_update, through_hooks
from turngraph.runtime.models import direct_sender
from turngraph.runtime.run import thread_of
from turngraph.state.records import Trigger
from turngraph.tools.schemas import name_of_tool


@dataclass
class Step:
    """What came of a step. Its outcome's value is why to compact first, or None if the model answered."""

    outcome: Outcome[Trigger | None]
    messages: list[BaseMessage] = field(default_factory=list)
    writes: StateUpdate = field(default_factory=StateUpdate)
    commands: list[Command[Any]] = field(default_factory=list)


def take_step(state: TurnState, run: Run, graph: GraphSetup) -> Steps[Step]:
    if run.setup.keeps_frame:
        return (yield from _HookedStep(state, run, graph).steps())
    outcome = yield from ask(run, thread_of(state), direct_sender(get_config()))
    if isinstance(outcome.value, AIMessage):
        return Step(Outcome(outcome.thread, None), [_named(outcome.value, graph)])
    return Step(Outcome(outcome.thread, outcome.value, outcome.why))


def _named(reply: AIMessage, graph: GraphSetup) -> AIMessage:
    reply.name = graph.reply_name or reply.name
    return reply


class _HookedStep:
    """The hooks see the whole transcript and the caller's own prompt and tools. The view is made after them."""

    def __init__(self, state: TurnState, run: Run, graph: GraphSetup) -> None:
        self.state = state
        self.run = run
        self.graph = graph
        self.config = get_config()
        self.step = Step(Outcome(thread_of(state), None))
        self.replies: list[AIMessage] = []

    def steps(self) -> Steps[Step]:
        step = self.step
        hooks = self.graph.model_hooks
        request = hooks.request(self.run, state_for_hooks(self.state), get_runtime())
        response = yield through_hooks(hooks.before, request, self._send, step.commands)
        if response is None:
            return step
        thread = step.outcome.thread
        for message in response.result:
            is_a_hooks = isinstance(message, AIMessage) and not any(message is reply for reply in self.replies)
            step.messages.append(checked(self.run, thread, message) if is_a_hooks else message)
        if not self.replies:  # A hook answered by itself, which must not let a loop run for ever.
            thread = thread.counting("turn_steps")
        step.outcome = Outcome(thread, None)
        if response.structured_response is not None or self.graph.response_format.strategy:
            step.writes["structured_response"] = response.structured_response
        return step

    def _send(self, request: ModelRequest[Any]) -> Steps[ModelResponse[Any]]:
        response_format = self.graph.response_format
        stored = self.step.outcome.thread
        self._refuse_unknown_tools(request)
        run, thread = as_requested(self.run, stored, request, self.config)
        asking = response_format.asking(request, run.provider)
        options = {"tool_choice": request.tool_choice} if request.tool_choice else {}
        run = replace(run, tools=[*run.tools, *asking.tools], added_tokens=int)
        run = replace(run, provider=run.provider.with_options({**options, **dict(asking.options)}))
        if retries_the_model(self.graph.hooks.around_model):
            run = replace(run, settings=run.settings.model_copy(update={"max_retries": 0}))
        self.step.writes = frame_update(self.state, run, _added_tokens(run, thread, stored))
        if not thread.meter.get("turn_steps"):
            thread = background.without_lost_summary(run, thread)
        send = check_and_ask if thread.meter.get("is_rewritten") else ask
        # With an empty config, the call inherits any that a hook has set around it.
        outcome = yield from send(run, thread, direct_sender({}))
        thread = outcome.thread.with_transcript(stored.transcript)
        if not isinstance(outcome.value, AIMessage):
            self.step.outcome = Outcome(thread, outcome.value, outcome.why)
            raise LeaveHooks
        self.step.outcome = Outcome(thread, None)
        self.replies.append(_named(outcome.value, self.graph))
        return response_format.read(outcome.value, asking)

    def _refuse_unknown_tools(self, request: ModelRequest[Any]) -> None:
        known = self.run.setup.toolbox.core
        unknown = [
            name_of_tool(tool) for tool in request.tools if not isinstance(tool, dict) and tool.name not in known
        ]
        if unknown and not self.graph.hooks.around_tools:
            raise SettingsError(
                f"Middleware added tools that the agent doesn't know how to execute: {unknown}. "
                "Pass them as tools=, or run them in a wrap_tool_call hook."
            )


def _added_tokens(run: Run, thread: ThreadState, stored: ThreadState) -> int:
    """What the hooks have added to the messages, which the other nodes cannot see."""
    if not run.appended and thread.transcript is stored.transcript:
        return 0
    without = NextRequest(replace(run, appended=()), stored).counted
    return max(NextRequest(run, thread).counted - without, 0)
